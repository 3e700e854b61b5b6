"""Receives that outlive their callers.

Dropping a pending RecvTensor makes the worker abort the producer's whole step. So a call whose
caller gives up is parked, and its tensor goes to the next caller on that key.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

from numpy.typing import NDArray

from tfclient._transport.retry import RetryPolicy
from tfclient.errors import ConnectionFailed, Error
from tfclient.proto import RecvTensorRequest

MAX_PARKED_CALLS = 4096

Outcome = NDArray[Any] | Exception
Receive = Callable[[RecvTensorRequest, RetryPolicy], Awaitable[NDArray[Any]]]

_log = logging.getLogger("tfclient")


class _Mailbox:
    """The callers, the calls and the unclaimed outcomes on one key of one step."""

    __slots__ = ("arrived", "callers", "calls", "key", "step_id", "waiters")

    def __init__(self, step_id: int, key: str) -> None:
        self.step_id, self.key = step_id, key
        self.callers = 0
        self.waiters: list[asyncio.Future[Outcome]] = []
        self.calls: dict[asyncio.Task[Any], None] = {}
        self.arrived: list[Outcome] = []

    def deliver(self, outcome: Outcome) -> bool:
        for index, waiter in enumerate(self.waiters):
            if not waiter.done():
                self.waiters.pop(index).set_result(outcome)
                return True
        return False

    async def next_outcome(self) -> Outcome:
        if self.arrived:
            return self.arrived.pop(0)
        waiter: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                self.waiters.remove(waiter)
            elif not self.deliver(waiter.result()):
                self.arrived.insert(0, waiter.result())
            raise


class Mailboxes:
    """Matches the tensors of each key to its callers, in order."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._steps: dict[int, dict[str, _Mailbox]] = {}
        self._parked: dict[_Mailbox, int] = {}  # calls and outcomes with no caller, oldest first
        self._parked_count = 0
        self._asked: dict[int, set[str]] = {}

    def watch(self, step_id: int) -> set[str]:
        """A set that collects the keys asked for on a step, until `end_step`."""
        return self._asked.setdefault(step_id, set())

    async def receive(self, request: RecvTensorRequest, retry: RetryPolicy) -> NDArray[Any]:
        if request.step_id in self._asked:
            self._asked[request.step_id].add(request.rendezvous_key)
        boxes = self._steps.setdefault(request.step_id, {})
        box = boxes.get(request.rendezvous_key)
        if box is None:
            box = boxes[request.rendezvous_key] = _Mailbox(request.step_id, request.rendezvous_key)
        if box.arrived or len(box.calls) > len(box.waiters):
            self._count(box, self._parked.get(box, 1) - 1)
        else:
            box.calls[asyncio.create_task(self._call(box, request, retry))] = None
        box.callers += 1
        try:
            outcome = await box.next_outcome()
        finally:
            box.callers -= 1
            self._settle(box)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def end_step(self, step_id: int, make_error: Callable[[], Error]) -> list[asyncio.Task[Any]]:
        """Fail a step's callers and cancel its calls, which are returned."""
        self._asked.pop(step_id, None)
        calls: list[asyncio.Task[Any]] = []
        for box in list(self._steps.get(step_id, {}).values()):
            while box.deliver(make_error()):
                pass
            calls += box.calls
            box.calls, box.arrived = {}, []
            self._settle(box)
        for call in calls:
            call.cancel()
        return calls

    def end_all(self, make_error: Callable[[], Error]) -> list[asyncio.Task[Any]]:
        return [call for step in list(self._steps) for call in self.end_step(step, make_error)]

    async def _call(self, box: _Mailbox, request: RecvTensorRequest, retry: RetryPolicy) -> None:
        outcome: Outcome
        try:
            outcome = await self._receive(request, retry)
        except Exception as error:
            outcome = error
        del box.calls[cast("asyncio.Task[Any]", asyncio.current_task())]
        if box.deliver(outcome):
            return
        # A later caller should try for itself what never reached the worker.
        if not isinstance(outcome, ConnectionFailed) or outcome.sent:
            box.arrived.append(outcome)
        self._settle(box)

    def _settle(self, box: _Mailbox) -> None:
        """Count what a mailbox has parked, and forget the mailbox if it is empty."""
        held = len(box.calls) + len(box.arrived)
        self._count(box, held - len(box.waiters))
        if not (held or box.callers):
            boxes = self._steps[box.step_id]
            del boxes[box.key]
            if not boxes:
                del self._steps[box.step_id]
        if self._parked_count > MAX_PARKED_CALLS:
            self._cancel_oldest_call()

    def _count(self, box: _Mailbox, parked: int) -> None:
        self._parked_count -= self._parked.pop(box, 0)
        if parked > 0:
            self._parked[box] = parked
            self._parked_count += parked

    def _cancel_oldest_call(self) -> None:
        """Tensors that have arrived are never dropped, because the worker no longer has them."""
        box = next((box for box in self._parked if len(box.calls) > len(box.waiters)), None)
        if box is not None:
            _log.info("too many parked receives; cancelling one of step %d", box.step_id)
            box.calls.popitem()[0].cancel()
            self._settle(box)

"""A running step whose outputs are received one by one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from tfclient._client.arguments import name_outputs, position_of
from tfclient._client.endpoint import new_id
from tfclient._client.execution import Execution
from tfclient._client.lifetime import Resource, cancel_all, start_task
from tfclient._client.receiving import receive
from tfclient._client.remote import RemoteSession
from tfclient._client.result_table import poll_pause
from tfclient._graphs.prune import TensorSpec
from tfclient._recovery.wiring.step import FIRST_STREAMED_SLOT
from tfclient._values.names import RendezvousKey
from tfclient.errors import Closed, ConnectionFailed, Error, InvalidArgument, Malformed
from tfclient.proto import RecvTensorRequest

T = TypeVar("T")

# Once all outputs are in, RunGraph's reply is due, and waiting is cheaper than cancelling.
_LAST_REPLY_SECONDS = 0.05
# How long the output of a finished step may take to start arriving.
_OVERDUE_SECONDS = 1.0


class Step(Resource):
    """One run of a graph, from `Graph.start`. Closing it cancels it and frees its tensors."""

    _execution: Execution | None = None

    def __init__(
        self,
        session: RemoteSession,
        fetches: Sequence[TensorSpec],
        keys: Sequence[str],
        prepare: Callable[[], Awaitable[Execution]],
        open_steps: set[Step],
    ) -> None:
        self._session = session
        self._fetches = fetches
        self._keys = keys
        self._prepare = prepare
        self._open_steps = open_steps
        self._outputs: dict[int, asyncio.Task[NDArray[Any]]] = {}

    @property
    def id(self) -> int:
        """The step's id on the worker. A cut can change that of a durable or rerun step."""
        return self._started().step_id

    def key(self, name: object) -> RendezvousKey:
        """The rendezvous key on which an output is sent, for `worker.recv_tensor`."""
        index = self._position(name)
        if not self._keys:
            raise InvalidArgument("a durable step sends its outputs on no key; use `recv`")
        return RendezvousKey.parse(self._keys[index])

    async def recv(self, name: object, *, timeout: float | None = None) -> NDArray[Any]:
        """Receive one output. Asking again gives the same array.

        A timeout or a cancellation leaves the step running, and a later call gets the value.
        By default there is no timeout.
        """
        execution, index = self._started(), self._position(name)
        self._check_open()
        if index not in self._outputs:
            self._outputs[index] = start_task(self._fetch(execution, index))
        return await self._outcome(self._outputs[index], timeout, "RecvTensor")

    async def wait(self, *, timeout: float | None = None) -> None:
        """Wait until the whole step has run, targets included, and raise its failure if any."""
        self._started()
        self._check_open()
        await self._outcome(self._running, timeout, "RunGraph")

    async def _open(self) -> None:
        self._open_steps.add(self)
        execution = await self._prepare()
        try:
            await execution.stage()
        except BaseException:
            execution.finish()
            raise
        self._execution, self._id = execution, execution.step_id
        self._asked = self._session.mailboxes.watch(self._id)
        self._running = start_task(execution.complete())

    async def _close(self) -> None:
        try:
            if (execution := self._execution) is not None:
                await self._stop(execution)
        finally:
            self._open_steps.discard(self)

    def _close_seconds(self) -> float:
        return self._session.endpoint.close_seconds()

    async def _stop(self, execution: Execution) -> None:
        delivered = sum(task.done() for task in self._outputs.values())
        if not self._running.done() and 0 < delivered == len(self._fetches):
            await asyncio.wait([self._running], timeout=_LAST_REPLY_SECONDS)
        others = self._session.mailboxes.end_step(self._id, _closed)
        await cancel_all([self._running, *self._outputs.values(), *others])
        self._outputs.clear()
        execution.finish(clean_up=False)
        if execution.cancelling is not None:
            await asyncio.wait([execution.cancelling])
        if self._session.scope.is_open:
            await self._session.step_ids.clean(execution.step_id, running=not execution.ended)

    def _started(self) -> Execution:
        if self._execution is None:
            raise InvalidArgument("the step has not started: use it in `async with`, or await it")
        return self._execution

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {fetch.name: index for index, fetch in enumerate(self._fetches)}

    def _position(self, name: object) -> int:
        index = self._positions.get(str(name))
        return position_of(name, self._fetches, "fetch") if index is None else index

    async def _outcome(self, task: asyncio.Task[T], timeout: float | None, method: str) -> T:
        if not task.done():
            await self._session.endpoint.within(timeout, method, partial(asyncio.wait, [task]))
        if task.cancelled():
            raise _closed()
        return task.result()

    async def _fetch(self, execution: Execution, index: int) -> NDArray[Any]:
        slot = FIRST_STREAMED_SLOT + index
        try:
            value = await self._receive_directly(execution, index)
            key = execution.keys[slot]
            if value is None:
                key = await self._wait_until_filed(execution, slot)
                execution.observed = True
                values, contents = await execution.read(key, execution.wiring.streamed[index])
                [value] = name_outputs([self._fetches[index]], values, contents).values()
        except ConnectionFailed:
            del self._outputs[index]  # The worker may be back for a later call.
            raise
        execution.release(key, value.nbytes)
        return value

    async def _receive_directly(self, execution: Execution, index: int) -> NDArray[Any] | None:
        """The output by RecvTensor, or None if it has to be looked up in the result table."""
        if execution.durable or (key := self._keys[index]) in self._asked:
            return None
        self._asked.add(key)
        endpoint = self._session.endpoint
        request = RecvTensorRequest(self._id, key, request_id=new_id())
        call = start_task(
            receive(endpoint, self._session.stub.recv_tensor, request, endpoint.retry)
        )
        try:
            await asyncio.wait([call, self._running], return_when=asyncio.FIRST_COMPLETED)
            if execution.step_id != self._id or not (call.done() or execution.succeeded):
                return None
            while not call.done():
                await asyncio.wait([call], timeout=_OVERDUE_SECONDS)
                if not (call.done() or self._session.scope.is_arriving(request.request_id)):
                    return None  # Someone else has taken it.
            value = call.result()
        except (ConnectionFailed, Malformed):
            raise
        except Error:
            # The table has a lost tensor and says why a dead one is dead.
            return None
        finally:
            await cancel_all([call])
        execution.observed = True
        return value

    async def _wait_until_filed(self, execution: Execution, slot: int) -> int:
        """The key of an output once it is in the table. Raises if the step ends without it."""
        began = time.monotonic()
        while not execution.succeeded:
            over, key = self._running.done(), execution.keys[slot]
            if over and self._session.endpoint.channel.dialer.failure is not None:
                self._running.result()
            if key in await execution.filed_keys() and key in execution.keys:
                return key
            if over:
                self._running.result()
            await asyncio.wait([self._running], timeout=poll_pause(began))
        return execution.keys[slot]


def _closed() -> Closed:
    return Closed("the step is closed")

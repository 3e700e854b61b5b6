"""One run of a registered graph, seen through to its result whatever the connection does."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from tfclient._client.endpoint import check_id, new_id
from tfclient._client.registration import Registration
from tfclient._client.result_table import integer_feed, received
from tfclient._graphs.effects import Effects
from tfclient._graphs.wiring.bundle import Bundle, Contents
from tfclient._graphs.wiring.step import RESULT_SLOT
from tfclient._transport.retry import Backoff, retrying
from tfclient._transport.status import is_cancellation, is_duplicate
from tfclient.errors import (
    Aborted,
    Closed,
    ConnectionFailed,
    InvalidArgument,
    Malformed,
    OutcomeUnknown,
    StatusError,
)
from tfclient.proto import ExecutorOpts, NamedTensorProto, RunGraphResponse, TensorProto

T = TypeVar("T")

# How long a step that the worker has accepted may take to file its ticket.
_START_SECONDS = 2.0
_DURABLE_START_SECONDS = 30.0
_LONGEST_POLL_SECONDS = 0.1
# A rerun is durable, so only a worker that keeps cancelling steps by itself gets this far.
_MOST_RERUNS = 8


def poll_pause(began: float) -> float:
    """How long to wait between looks at the table, so that a result is at most an eighth late."""
    return min((time.monotonic() - began) / 8, _LONGEST_POLL_SECONDS)


class Execution:
    """Sends RunGraph, and after a cut follows the step through the result table.

    Attributes:
        reply: RunGraph's reply, if it came and holds the result.
        succeeded: Whether the step has filed its result.
        ended: Whether the step is known to have stopped running.
        observed: Set this when an output is taken, so that no rerun mixes two states.
    """

    def __init__(
        self,
        registration: Registration,
        feeds: list[TensorProto],
        *,
        durable: bool = False,
        step_id: int | None = None,
        executor_opts: ExecutorOpts | None = None,
    ) -> None:
        self._registration = registration
        self._session, self._table = registration.session, registration.table
        self.wiring = registration.wiring
        self._feeds = [*map(NamedTensorProto, self.wiring.feed_keys, feeds)]
        self._executor_opts = executor_opts
        self._retry = retry = self._session.endpoint.retry
        if durable and retry.patience:
            self._retry = dataclasses.replace(retry, patience=retry.durable_patience)
        self._spent_keys: list[int] = []
        self._result_bytes = 0
        self.reply: RunGraphResponse | None = None
        self.succeeded = self.observed = False
        self._callers_id = step_id = None if step_id is None else check_id(step_id, "step_id")
        if step_id is not None:
            if durable:
                raise InvalidArgument("a durable step cannot share a step_id; it needs its own")
            self._session.step_ids.claim(step_id, self.wiring.label)
        self._prepare(durable, step_id)
        registration.hold()

    def _prepare(self, durable: bool, step_id: int | None) -> None:
        step_ids = self._session.step_ids
        self.durable, self.ended = durable, False
        self._pooled = step_id is None and not durable and self._registration.leaves_nothing
        if self._pooled:
            self.step_id = step_ids.reusable()
        else:
            self.step_id = step_ids.adopt(new_id() if step_id is None else step_id, durable=durable)
        self.keys = self._table.reserve(self.wiring.slots)
        request = self._request = self._session.run_request(
            self._registration.handle,
            self.step_id,
            [*self._feeds, integer_feed(self.wiring.ticket_key, self.keys.start)],
            [] if durable else self.wiring.result_keys,
        )
        request.request_id = new_id()
        request.exec_opts = self._executor_opts
        request.is_partial = durable  # A partial run answers at once, and outlives its call.

    async def complete(self) -> None:
        """Return when the step has succeeded, with its result in `reply` or in the table."""
        while not await self._run_once():
            if not self._may_rerun():
                raise self._unknown("it was cut off while it ran")
            self._spent_keys += self.keys
            self._session.step_ids.discard(self.step_id, running=not self.ended)
            self._prepare(durable=True, step_id=None)
        self.succeeded = True

    def filed_keys(self) -> Awaitable[set[int]]:
        return self._persist(self._table.keys)

    async def read(
        self, key: int, bundle: Bundle, reply: RunGraphResponse | None = None
    ) -> tuple[list[NDArray[Any] | None], Contents]:
        """The outputs of a bundle that is in the table, starting from `reply` if there is one."""
        if reply is None:
            packed = await self._persist(lambda: self._table.read_packed(key, bundle))
        else:
            packed = received(reply, self.wiring.result_keys)
        values, contents = bundle.unpack(key, packed)
        self._result_bytes += contents.total_bytes
        if contents.large:
            await self._persist(lambda: self._table.read_large(key, bundle, contents.large, values))
        return values, contents

    def release(self, key: int, size: int) -> None:
        """Let go of one entry, which the client now has."""
        self._table.release([key], size)

    def finish(self, *, clean_up: bool = True) -> None:
        """Let go of all that the step holds on the worker, but for what its own graph sent."""
        step_ids, running = self._session.step_ids, not self.ended
        self._table.release([*self.keys, *self._spent_keys], self._result_bytes, running=running)
        if self.reply is not None and self._pooled:
            step_ids.give_back(self.step_id)
        elif self.succeeded and self.step_id == self._callers_id:
            if self.reply is not None:
                step_ids.unclaim(self.step_id, self.wiring.label)
        elif clean_up:
            step_ids.discard(self.step_id, running=running)
        self._registration.let_go()

    async def _run_once(self) -> bool:
        """Run the step at most once. Returns False if a cut stopped it."""
        try:
            reply: RunGraphResponse | None = await self._session.run_graph(self._request)
        except ConnectionFailed as failure:
            self._pooled = False
            reply = await self._resend(failure)
        except StatusError as error:
            self.ended = not isinstance(error, Closed | Malformed)
            raise
        if reply is not None and not self.durable:
            self.reply, self.ended = reply, True
            return True
        try:
            return await self._follow()
        except ConnectionFailed as failure:
            raise self._lost_contact(failure) from None

    async def _resend(self, failure: ConnectionFailed) -> RunGraphResponse | None:
        """Send again under the same request id. Returns None if the worker has the step."""
        backoff, sent = Backoff(self._retry), False
        while True:
            sent |= failure.sent
            try:
                await backoff.pause(failure)
            except ConnectionFailed:
                raise (self._lost_contact(failure) if sent else failure) from None
            try:
                # The table remembers a step for longer than the worker remembers request ids.
                if sent and self.keys.start in await self._table.keys():
                    return None
                return await backoff.attempt(self._session.run_graph, self._request)
            except ConnectionFailed as error:
                failure = error
            except Aborted as error:
                if is_duplicate(error):
                    return None
                raise

    async def _follow(self) -> bool:
        """Wait for a step that has no call of ours attached, and raise its failure if it fails."""
        ticket, began = self.keys.start, time.monotonic()
        start_seconds = _DURABLE_START_SECONDS if self.durable else _START_SECONDS
        looks = 0
        while True:
            keys = await self.filed_keys()
            if ticket + RESULT_SLOT in keys:
                self.ended = True
                return True
            if self.ended:
                break
            looks += 1
            if ticket in keys:
                self.ended = not await self._persist(lambda: self._table.is_running(ticket))
            elif looks * _LONGEST_POLL_SECONDS > start_seconds < time.monotonic() - began:
                break
            if not self.ended:
                await asyncio.sleep(poll_pause(began))
        failure = await self._persist(lambda: self._table.failure(self.step_id))
        if failure is not None and not is_cancellation(failure):
            raise failure
        return False

    def _persist(self, look: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return retrying(lambda _: look(), None, self._retry)

    def _may_rerun(self) -> bool:
        effects = self._registration.effects
        harmless = effects is Effects.NONE or (effects is Effects.READS and not self.observed)
        return (
            harmless
            and self._retry.patience > 0
            and len(self._spent_keys) < _MOST_RERUNS * len(self.keys)
        )

    def _lost_contact(self, failure: ConnectionFailed) -> Exception:
        if self._registration.effects is not Effects.WRITES:
            return failure
        return self._unknown(failure.message, failure.attempts)

    def _unknown(self, cause: str, attempts: int = 1) -> OutcomeUnknown:
        advice = "" if self.durable else "; with durable=True a step survives a cut"
        error = OutcomeUnknown(f"the step's outcome is unknown: {cause}{advice}", attempts=attempts)
        return self._session.endpoint.channel.locate(error, "RunGraph")

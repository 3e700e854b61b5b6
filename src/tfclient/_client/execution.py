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
from tfclient._client.result_table import poll_pause
from tfclient._client.staging import STAGED_BYTES, StagedFeed, is_worth_staging
from tfclient._client.table_graphs import integer_feed, received
from tfclient._graphs.effects import Effects
from tfclient._recovery.wiring.bundle import Bundle, Contents
from tfclient._recovery.wiring.step import RESULT_SLOT
from tfclient._transport.channel import OpenCall
from tfclient._transport.retry import Backoff, retrying
from tfclient._transport.status import is_cancellation, is_duplicate
from tfclient.errors import (
    Aborted,
    Closed,
    ConnectionFailed,
    Error,
    InvalidArgument,
    Malformed,
    OutcomeUnknown,
    StatusError,
)
from tfclient.proto import ExecutorOpts, NamedTensorProto, RunGraphResponse, TensorProto

T = TypeVar("T")

# A step that the worker has accepted files its ticket at once. One that has not by the first of
# these times has probably failed, and by the second is given up.
_USUAL_START_SECONDS = 0.1
_LONGEST_START_SECONDS = 30.0
_CANCEL_SECONDS = 0.05
# A rerun is durable, so only a worker that keeps cancelling steps by itself gets this far.
_MOST_RERUNS = 8


class Execution:
    """Sends RunGraph, and after a cut follows the step through the result table.

    Attributes:
        reply: RunGraph's reply, if it came and holds the result.
        succeeded: Whether the step has filed its result.
        ended: Whether the step is known to have stopped running.
        cancelling: The task that cancels the step, once its caller has given up.
        observed: Set this when an output is taken, so that no rerun mixes two states.
    """

    _stages_feeds = True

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
        self._feeds: list[NamedTensorProto] = []
        self._staged: list[StagedFeed] = []
        for key, feed in zip(self.wiring.feed_keys, feeds, strict=True):
            if is_worth_staging(feed) and self._stages_feeds and step_id is None:
                self._staged.append(StagedFeed(self._table, key, feed))
            else:
                self._feeds.append(NamedTensorProto(name=key, tensor=feed))
        self._executor_opts = executor_opts
        self._retry = retry = self._session.endpoint.retry
        if durable and retry.patience:
            self._retry = dataclasses.replace(retry, patience=retry.durable_patience)
        self._spent_keys: list[int] = []
        self._result_bytes: int | None = None
        self.reply: RunGraphResponse | None = None
        self.succeeded = self.observed = False
        self.cancelling: asyncio.Task[None] | None = None
        self._callers_id = step_id = None if step_id is None else check_id(step_id, "step_id")
        if step_id is not None:
            if not registration.uses_rendezvous:
                raise InvalidArgument("step_id is for a graph that sends or receives tensors")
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
        self._ticket = integer_feed(self.wiring.ticket_key, self.keys.start)
        feeds, outputs = [*self._feeds, self._ticket], self.wiring.result_keys
        if durable:
            feeds, outputs = self._feeds, []
        self._request = self._session.run_request(
            self._registration.handle, self.step_id, feeds, outputs
        )
        self._request.request_id = new_id()
        self._request.exec_opts = self._executor_opts
        self._request.is_partial = durable

    def _start_over(self, *, durable: bool) -> None:
        self._spent_keys += self.keys
        self._session.step_ids.discard(self.step_id, running=not self.ended)
        self._prepare(durable, step_id=None)

    async def stage(self) -> None:
        """Send the very large feeds ahead. This comes before `complete`, and settles `step_id`."""
        for feed in self._staged:
            await feed.upload(self._retry)
        if self._staged and not self.durable:
            await self._persist(self._set_up)

    async def complete(self) -> None:
        """Return when the step has succeeded, with its result in `reply` or in the table."""
        reruns = 0
        while not await (self._run_durably() if self.durable else self._run_attached()):
            if not self._may_rerun() or reruns == _MOST_RERUNS:
                raise self._unknown("it was cut off while it ran")
            reruns += 1
            self._start_over(durable=True)
        self.succeeded = True

    async def outputs(self) -> tuple[list[NDArray[Any] | None], Contents]:
        """Run the step, and receive all of its outputs."""
        if self._staged:
            await self.stage()
        await self.complete()
        try:
            outputs = await self.read(self.keys.start + RESULT_SLOT, self.wiring.result, self.reply)
        except ConnectionFailed as failure:
            failure.message = f"it ran, but its outputs did not arrive: {failure.message}"
            raise self._lost_contact(failure) from None
        self._result_bytes = outputs[1].total_bytes
        return outputs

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
        if contents.large:
            await self._persist(lambda: self._table.read_large(key, bundle, contents.large, values))
        return values, contents

    def release(self, key: int, size: int) -> None:
        """Let go of one entry, which the client now has."""
        self._table.release([key], size)

    def finish(self, *, clean_up: bool = True) -> None:
        """Let go of all that the step holds on the worker, but for what its own graph sent."""
        if self.cancelling is None or self.cancelling.done():
            self._let_go(clean_up)
        else:
            self.cancelling.add_done_callback(lambda _: self._let_go(clean_up))

    def _let_go(self, clean_up: bool) -> None:
        step_ids, running = self._session.step_ids, not self.ended
        for feed in self._staged:
            self._table.release(feed.keys, STAGED_BYTES, running=len(feed.keys) > 1)
        self._table.release([*self.keys, *self._spent_keys], self._result_bytes, running=running)
        if self.reply is not None and self._pooled:
            step_ids.give_back(self.step_id)
        elif self.succeeded and self.step_id == self._callers_id:
            if self.reply is not None:
                step_ids.unclaim(self.step_id, self.wiring.label)
        elif clean_up:
            step_ids.discard(self.step_id, running=running)
        self._registration.let_go()

    async def _run_attached(self) -> bool:
        """Run the step at most once, in one call. Returns False if a cut stopped it."""
        cancellers, request_id = self._session.scope.cancellers, self._request.request_id
        cancellers[request_id] = self._adopt
        try:
            self.reply = await self._session.run_graph(self._request)
        except ConnectionFailed as failure:
            self._pooled = False
            self.reply = await self._resend(failure)
        except StatusError as error:
            self.ended = not isinstance(error, Closed | Malformed)
            raise
        finally:
            del cancellers[request_id]
            if self.cancelling is not None:
                # The caller's next call should find the step gone.
                await asyncio.wait([self.cancelling], timeout=_CANCEL_SECONDS)
        if self.reply is None:
            return await self._follow()
        self.ended = True
        return True

    def _adopt(self, call: OpenCall) -> None:
        """A worker misses the cancellation of a step that it has not started, so wait for that."""
        starting = self._table.until_started(self.keys.start, call.over)
        self.cancelling = self._session.finish_before_closing(starting)
        self.cancelling.add_done_callback(lambda _: call.cancel())

    async def _run_durably(self) -> bool:
        """Run the step as a partial run, which answers at once and outlives its call.

        A cut during that call would still cancel it. So the step is set up without its ticket,
        which it needs to do anything, and gets that only once the call has been answered.
        """
        await self._persist(self._set_up)
        go_ahead = [self._ticket]
        if self.wiring.watchdog_key is not None:
            go_ahead.append(integer_feed(self.wiring.watchdog_key, 0))
        try:
            await self._persist(lambda: self._table.visit(self.step_id, *go_ahead))
        except ConnectionFailed as failure:
            raise self._lost_contact(failure) from None
        return await self._follow()

    async def _set_up(self) -> None:
        """Make the calls that come before the step can start. A cut may abort its step id."""
        try:
            for feed in self._staged:
                await feed.forward(self.step_id)
            if self.durable:
                await self._session.run_graph(self._request)
        except ConnectionFailed as failure:
            if failure.sent or self._staged:
                self._start_over(durable=self.durable)
            raise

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
        try:
            if await self._is_filed_in_the_end():
                return True
            failure: Error | None = await self._failure()
        except ConnectionFailed as error:
            raise self._lost_contact(error) from None
        if self.durable and (failure is None or is_cancellation(failure)):
            failure = await self._session.step_ids.end_partial_run(self.step_id)
        if failure is None or is_cancellation(failure):
            return False
        raise failure

    async def _is_filed_in_the_end(self) -> bool:
        ticket, began = self.keys.start, time.monotonic()
        while ticket + RESULT_SLOT not in (keys := await self.filed_keys()):
            waited = time.monotonic() - began
            if self.ended or (ticket not in keys and waited > _LONGEST_START_SECONDS):
                return False
            if ticket in keys and self.wiring.has_pulse:
                self.ended = not await self._persist(lambda: self._table.is_running(ticket))
            elif waited > _USUAL_START_SECONDS:
                self.ended = await self._failure() is not None
            if not self.ended:
                await asyncio.sleep(poll_pause(began))
        self.ended = True
        return True

    def _failure(self) -> Awaitable[StatusError | None]:
        return self._persist(lambda: self._table.visit(self.step_id))

    def _persist(self, look: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return retrying(lambda _: look(), None, self._retry)

    def _may_rerun(self) -> bool:
        effects = self._registration.effects
        harmless = effects is Effects.NONE or (effects is Effects.READS and not self.observed)
        return harmless and self._retry.patience > 0

    def _lost_contact(self, failure: ConnectionFailed) -> Exception:
        if self._registration.effects is not Effects.WRITES:
            return failure
        return self._unknown(failure.message, failure.attempts)

    def _unknown(self, cause: str, attempts: int = 1) -> OutcomeUnknown:
        advice = "" if self.durable else "; with durable=True a step survives a cut"
        error = OutcomeUnknown(f"the step's outcome is unknown: {cause}{advice}", attempts=attempts)
        return self._session.endpoint.channel.locate(error, "RunGraph")

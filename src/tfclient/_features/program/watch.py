"""Names the task behind a step that fails or hangs. The master does neither."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tfclient._client.lifetime import all_of, cancel_all, start_task
from tfclient._features.cluster.members import Member
from tfclient.errors import (
    Aborted,
    Cancelled,
    Error,
    Internal,
    OutcomeUnknown,
    Unavailable,
    Unknown,
)

T = TypeVar("T")

_PERIOD_SECONDS = 0.5
_DIAGNOSIS_SECONDS = 2.0
# What the master may answer when one of its tasks has died or restarted.
_SUSPICIOUS = frozenset({Aborted, Cancelled, Internal, Unavailable, Unknown})


class Watch:
    """Keeps an eye on a program's tasks while a call to its master is slow to return."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._incarnations = {member: member.incarnation for member in members}
        self._probes: dict[Member, asyncio.Task[None]] = {}
        self._unanswered_since: dict[Member, float] = {}

    async def over(
        self, members: Sequence[Member], call: Callable[[], Awaitable[T]], *, writes: bool = False
    ) -> T:
        """Await `call()`, unless one of the members that it needs dies or restarts."""
        self._check_incarnations(members)
        loop = asyncio.get_running_loop()
        watcher: asyncio.Task[Error] | None = None

        async def watch() -> Error:
            failure = await self._first_failure(members, writes)
            alarm.reschedule(loop.time())
            return failure

        def start_watching() -> None:
            nonlocal watcher
            watcher = asyncio.create_task(watch())

        timer = loop.call_later(_PERIOD_SECONDS, start_watching)
        try:
            async with asyncio.timeout(None) as alarm:
                try:
                    return await call()
                finally:
                    timer.cancel()
                    if watcher is not None:
                        watcher.cancel()
        except Error as error:
            if type(error) in _SUSPICIOUS:
                await self._diagnose(members)
            raise
        except TimeoutError:
            if watcher is None or not alarm.expired():
                raise
        raise watcher.result()

    async def _diagnose(self, members: Sequence[Member]) -> None:
        """Raise an error that names a member which has restarted or is down, if there is one."""
        statuses = await all_of(*(member.status(_DIAGNOSIS_SECONDS) for member in members))
        self._check_incarnations(members)
        for member, status in zip(members, statuses, strict=True):
            if isinstance(status.error, Unavailable):
                raise _down(member, status.error, writes=False)

    def silent(self) -> list[Member]:
        """The members that are keeping a probe waiting."""
        overdue = time.monotonic() - _PERIOD_SECONDS / 2
        return [member for member, since in self._unanswered_since.items() if since < overdue]

    async def aclose(self) -> None:
        await cancel_all(self._probes.values())

    def _check_incarnations(self, members: Sequence[Member]) -> None:
        for member in members:
            if member.incarnation != self._incarnations[member]:
                raise member.endpoint.restarted() from None

    async def _first_failure(self, members: Sequence[Member], writes: bool) -> Error:
        async def follow(member: Member) -> None:
            while True:
                probe = self._probes.get(member)
                if probe is None or probe.done():
                    probe = self._probes[member] = start_task(self._probe(member))
                try:
                    await asyncio.shield(probe)
                except Unavailable as error:
                    raise _down(member, error, writes) from None
                self._check_incarnations([member])
                await asyncio.sleep(_PERIOD_SECONDS - time.monotonic() % _PERIOD_SECONDS)

        try:
            await all_of(*map(follow, members))
        except Error as error:
            return error
        raise AssertionError("a member is followed until it fails")

    async def _probe(self, member: Member) -> None:
        """It has no deadline, since the transport tells a busy worker from a silent one."""
        self._unanswered_since[member] = time.monotonic()
        try:
            await member.endpoint.devices()
        finally:
            del self._unanswered_since[member]


def _down(member: Member, cause: Error, writes: bool) -> Error:
    message = f"{member} is down: {cause.message}"
    error = OutcomeUnknown(f"the step's outcome is unknown: {message}") if writes else None
    return member.endpoint.channel.locate(error or Unavailable(message))

"""The health of several members: waiting for them, and naming the one behind a failure or a hang.

When one task is lost, the others hang or fail with errors that do not say which it was.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from tfclient._cluster.member import Member, TaskStatus
from tfclient._lifetime.tasks import all_of, cancel_all, start_task
from tfclient.errors import ClusterNotReady, Error, Unavailable

_PERIOD_SECONDS = 0.5
_DIAGNOSIS_SECONDS = 2.0

# Makes the error for a member that is down, from the failure of the call that asked it.
Lost = Callable[[Member, Error], Error]


async def wait_for(members: Sequence[Member], timeout: float | None) -> list[TaskStatus]:
    """The status of each member once all have answered. Raises `ClusterNotReady` otherwise."""
    statuses: list[TaskStatus] = await all_of(*(m.status(timeout, waits=True) for m in members))
    missing = {member: s.error for member, s in zip(members, statuses, strict=True) if s.error}
    if missing:
        causes = "; ".join(f"{member}: {error.message}" for member, error in missing.items())
        failure = ClusterNotReady(f"{len(missing)} of {len(members)} tasks not ready: {causes}")
        failure.missing = {str(member.task): error for member, error in missing.items()}
        raise failure
    return statuses


class Watch:
    """Keeps an eye on the members of a program or a group. All its calls share their probes."""

    def __init__(self) -> None:
        self._incarnations: dict[Member, int | None] = {}
        self._probes: dict[Member, asyncio.Task[None]] = {}
        self._unanswered_since: dict[Member, float] = {}

    def bind_to(self, members: Sequence[Member]) -> None:
        """From now on, a member in another incarnation than its latest answer's has restarted."""
        self._incarnations = {member: member.incarnation for member in members}

    def check_incarnations(self, members: Sequence[Member]) -> None:
        for member in members:
            if member.incarnation != self._incarnations.get(member, member.incarnation):
                raise member.endpoint.restarted() from None

    @asynccontextmanager
    async def over(
        self, members: Sequence[Member], lost: Lost, timeout: float | None = None
    ) -> AsyncIterator[None]:
        """A block that fails if one of the members dies or restarts. A quick one sends nothing.

        Given the block's `timeout`, it asks early enough for `silent` to know when that passes.
        """
        self.check_incarnations(members)
        loop = asyncio.get_running_loop()
        watcher: asyncio.Task[Error] | None = None

        async def watch() -> Error:
            failure = await self._first_failure(members, lost)
            alarm.reschedule(loop.time())
            return failure

        def start_watching() -> None:
            nonlocal watcher
            watcher = asyncio.create_task(watch())

        timer = loop.call_later(_first_probe(timeout), start_watching)
        try:
            async with asyncio.timeout(None) as alarm:
                try:
                    yield
                finally:
                    timer.cancel()
                    if watcher is not None:
                        watcher.cancel()
        except TimeoutError:
            if watcher is None or not alarm.expired():
                raise
            raise watcher.result() from None

    async def raise_if_lost(self, members: Sequence[Member], lost: Lost) -> None:
        """After a failure, name a member that has restarted or is down, if there is one."""
        statuses = await all_of(*(member.status(_DIAGNOSIS_SECONDS) for member in members))
        self.check_incarnations(members)
        for member, status in zip(members, statuses, strict=True):
            if isinstance(status.error, Unavailable):
                raise lost(member, status.error) from None

    def silent(self, timeout: float | None) -> list[Member]:
        """The members that are keeping a probe waiting, as a block's timeout passes."""
        overdue = time.monotonic() - _first_probe(timeout) / 2
        return [member for member, since in self._unanswered_since.items() if since < overdue]

    async def aclose(self) -> None:
        await cancel_all(self._probes.values())

    async def _first_failure(self, members: Sequence[Member], lost: Lost) -> Error:
        async def follow(member: Member) -> None:
            while True:
                probe = self._probes.get(member)
                if probe is None or probe.done():
                    probe = self._probes[member] = start_task(self._probe(member))
                try:
                    await asyncio.shield(probe)
                except Unavailable as error:
                    raise lost(member, error) from None
                self.check_incarnations([member])
                # Waking on a common beat lets all the blocks under way share the next probe.
                await asyncio.sleep(_PERIOD_SECONDS - time.monotonic() % _PERIOD_SECONDS)

        try:
            await all_of(*map(follow, members))
        except Error as error:
            return error
        raise AssertionError("a member is followed until it fails")

    async def _probe(self, member: Member) -> None:
        """It has no timeout, since the transport tells a busy worker from a silent one."""
        self._unanswered_since[member] = time.monotonic()
        try:
            await member.ask()
        finally:
            del self._unanswered_since[member]


def _first_probe(timeout: float | None) -> float:
    return _PERIOD_SECONDS if timeout is None else min(_PERIOD_SECONDS, timeout / 2)

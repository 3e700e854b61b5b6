"""The step ids that a group's members share."""

import asyncio
from collections import deque
from collections.abc import Sequence

from tfclient._cluster.collectives.part import Part
from tfclient._lifetime.tasks import Background, all_of
from tfclient._recovery.endpoint import new_id
from tfclient._recovery.step_ids import RESTING_IDS

# A stop can overtake the RunGraph that it is for, and holds only until the step is cleaned up.
_STOPPED_SECONDS = 1.5


class SharedSteps:
    """Cleans up a step only when it has stopped on every member.

    CleanupGraph fails the reads that peers have pending on the step, which poisons a peer that is
    still running it. So where that is uncertain, as when a member cannot be reached or the group
    closes just after a stop, the workers keep the step's empty record.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._background = Background()
        self._idle: deque[int] = deque()
        self._running: set[int] = set()
        self._stopped: dict[int, asyncio.TimerHandle] = {}

    def take(self) -> int:
        step_id = self._idle.popleft() if len(self._idle) > RESTING_IDS else new_id()
        self._running.add(step_id)
        return step_id

    def release(self, step_id: int, *, reusable: bool) -> None:
        """Give back an id. It is `reusable` if every member replied, and so left nothing."""
        if step_id not in self._running:
            return
        self._running.remove(step_id)
        if reusable:
            self._idle.append(step_id)
        else:
            self._background.add(self._stop, step_id)

    async def aclose(self, seconds: float) -> None:
        for step_id in list(self._running):
            self.release(step_id, reusable=False)
        while self._idle:
            self._background.add(self._clean, self._idle.pop())
        await self._background.finish(seconds)
        for timer in self._stopped.values():
            timer.cancel()

    async def _stop(self, step_id: int) -> None:
        await all_of(*(part.stop(step_id) for part in self._parts))
        self._stopped[step_id] = asyncio.get_running_loop().call_later(
            _STOPPED_SECONDS, self._background.add, self._clean, step_id
        )

    async def _clean(self, step_id: int) -> None:
        self._stopped.pop(step_id, None)
        await all_of(*(part.clean(step_id) for part in self._parts))

"""Work that no caller waits for, such as acknowledging a tensor or cleaning up a step."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from tfclient._client.lifetime import cancel_all
from tfclient.errors import Error

# A worker turns requests away when about a thousand are queued.
_MOST_AT_ONCE = 32

_log = logging.getLogger("tfclient")


class Chores:
    """A queue of calls, a few of which run at a time."""

    def __init__(self) -> None:
        self._queue: deque[Callable[[], Awaitable[object]]] = deque()
        self._runners: set[asyncio.Task[object] | None] = set()

    def add(self, chore: Callable[[], Awaitable[object]]) -> None:
        self._queue.append(chore)
        if len(self._runners) < _MOST_AT_ONCE:
            self._runners.add(asyncio.create_task(self._run()))

    async def finish(self, seconds: float | None = None) -> None:
        """Wait for all chores, and drop those that are not done in `seconds`."""
        if runners := list(filter(None, self._runners)):
            await asyncio.wait(runners, timeout=seconds)
        await self.drop()

    async def drop(self) -> None:
        self._queue.clear()
        runners, self._runners = self._runners, set()
        await cancel_all(filter(None, runners))

    async def _run(self) -> None:
        while self._queue:
            try:
                await self._queue.popleft()()
            except Error as error:
                _log.debug("a background call failed: %s", error)
        self._runners.discard(asyncio.current_task())

"""The opening of a resource, which belongs to all who wait for it and to none of them alone."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any

from tfclient._lifetime.tasks import has_failed, start_task


class Opening:
    """Runs in a task of its own, so that a caller who is cancelled only stops waiting."""

    def __init__(self, work: Coroutine[Any, Any, None], timeout: float | None) -> None:
        self.task = start_task(work)
        self._due = self.task.get_loop().time() + (math.inf if timeout is None else timeout)
        self._waiters = 0

    @property
    def seconds_left(self) -> float:
        return max(self._due - self.task.get_loop().time(), 0)

    @property
    def is_abandoned(self) -> bool:
        """Whether it has failed, or the last caller who wanted it has gone."""
        return not self._waiters or has_failed(self.task)

    async def wait(self) -> None:
        """Return when it has succeeded or was stopped by closing, or raise its failure."""
        self._waiters += 1
        try:
            await asyncio.wait([self.task])
        finally:
            self._waiters -= 1
        if not self.task.cancelled():
            self.task.result()

"""Opening, closing and timing out, the same way for everything."""

from __future__ import annotations

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from numbers import Real
from types import TracebackType
from typing import Any, Self, TypeVar

from tfclient.errors import Closed, Error, InvalidArgument

T = TypeVar("T")

CLOSE_SECONDS = 5.0

_log = logging.getLogger("tfclient")


class Resource(ABC):
    """Opens with `await` or `async with`, and closes with `aclose()` or by leaving the block."""

    _opening: asyncio.Task[None] | None = None
    _closing: asyncio.Task[None] | None = None

    @abstractmethod
    async def _open(self) -> None:
        """Acquire. If this fails or is cancelled, `_close` frees what it got."""

    @abstractmethod
    async def _close(self) -> None:
        """Release, whether or not `_open` finished."""

    def _close_seconds(self) -> float:
        return CLOSE_SECONDS

    def _check_open(self) -> None:
        if self._closing is not None:
            raise Closed(f"the {type(self).__name__} is closed")

    async def __aenter__(self) -> Self:
        self._check_open()
        if self._opening is None:
            self._opening = start_task(self._open())
        try:
            await asyncio.wait([self._opening])
            self._check_open()
            self._opening.result()
        except BaseException:
            await self.aclose()
            raise
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Free what this holds on the worker.

        Closing finishes even if the caller is cancelled. It waits at most five seconds and then
        goes on in the background. A failure is logged, so it never hides the caller's own.
        """
        closing = self._begin_closing()
        loop, cancellation = asyncio.get_running_loop(), None
        give_up = loop.time() + self._close_seconds()
        while not closing.done() and (left := give_up - loop.time()) > 0:
            try:
                await asyncio.wait([closing], timeout=left)
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation is not None:
            raise cancellation

    def _begin_closing(self) -> asyncio.Task[None]:
        if self._closing is None:
            self._closing = asyncio.create_task(self._close_quietly())
        return self._closing

    async def _close_quietly(self) -> None:
        if self._opening is not None:
            await cancel_all([self._opening])
        try:
            await self._close()
        except Error as error:
            _log.warning("could not clean up after a %s: %s", type(self).__name__, error)


async def close_all(resources: Iterable[Resource], seconds: float | None = None) -> None:
    """Close resources together, waiting at most `seconds` for them."""
    if closing := [resource._begin_closing() for resource in list(resources)]:
        await asyncio.wait(closing, timeout=seconds)


def start_task(call: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task whose failure may go unread."""
    task = asyncio.create_task(call)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    return task


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait until they have ended, whatever they raise."""
    if pending := [task for task in tasks if task.cancel()]:
        await asyncio.wait(pending)


async def all_of(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
    """Run calls together. The first failure cancels the others and is raised as it is."""
    tasks = [start_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


async def within(
    timeout: float | None, call: Callable[[], Awaitable[T]], late: Callable[[], Error]
) -> T:
    """Await `call()`, and raise `late()` if `timeout` seconds pass first."""
    if timeout is None:
        return await call()
    if not isinstance(timeout, Real) or math.isnan(timeout):
        raise InvalidArgument(f"a timeout is a number of seconds or None, not {timeout!r}")
    try:
        async with asyncio.timeout(timeout) as limit:
            return await call()
    except TimeoutError:
        if not limit.expired():
            raise
    raise late()

"""A caller's `timeout`."""

import asyncio
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from tfclient.errors import Error, InvalidArgument


def check_timeout(seconds: float | None) -> float | None:
    if seconds is not None and (not isinstance(seconds, Real) or math.isnan(seconds)):
        raise InvalidArgument(f"a timeout is a number of seconds or None, not {seconds!r}")
    return seconds


class Timeout:
    """Like `asyncio.timeout`, but it raises `late(seconds, method)`, which can name the cause."""

    __slots__ = ("_late", "_limit", "_method", "_seconds")

    def __init__(
        self, seconds: float | None, late: Callable[[float, str], Error], method: str
    ) -> None:
        self._seconds, self._late, self._method = seconds, late, method

    async def __aenter__(self) -> None:
        if self._seconds is not None:
            self._limit = await asyncio.timeout(check_timeout(self._seconds)).__aenter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        if self._seconds is not None:
            try:
                await self._limit.__aexit__(*exc_info)
            except TimeoutError:
                raise self._late(self._seconds, self._method) from None

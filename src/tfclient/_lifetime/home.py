"""The event loop and the process that a connection belongs to."""

import asyncio
import os

from tfclient.errors import FailedPrecondition


class Home:
    """Settled by the first use. Anywhere else a call would hang, or read another's reply."""

    _loop: asyncio.AbstractEventLoop | None = None
    _process = 0

    def check(self) -> None:
        if self._loop is not None and os.getpid() != self._process:
            raise FailedPrecondition(
                "the connection belongs to the process that this one was forked from; "
                "connect after the fork, in each process"
            )
        if (loop := asyncio.get_running_loop()) is self._loop:
            return
        if self._loop is None:
            self._loop, self._process = loop, os.getpid()
        elif self._loop.is_closed():
            raise FailedPrecondition(
                "the connection belongs to an event loop that has ended; "
                "connect inside each asyncio.run, or make all calls in one"
            )
        else:
            raise FailedPrecondition(
                "the connection belongs to another event loop; connect on each loop, "
                "or hand calls to that one with asyncio.run_coroutine_threadsafe"
            )

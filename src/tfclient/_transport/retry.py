"""When to try a call again, and how long to wait first."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tfclient.errors import ConnectionFailed, InvalidArgument

Request = TypeVar("Request")
Response = TypeVar("Response")

attempt_number = ContextVar("attempt_number", default=1)

# Waiting on a healthy connection is not failing, however long it went on before the cut.
_MOST_CHARGED_FOR_A_CUT = 0.1

_log = logging.getLogger("tfclient")
# Jitter must neither follow nor disturb the application's `random.seed`.
_jitter = random.Random()


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How calls are retried when the connection fails. A call's timeout always ends them too.

    Attributes:
        patience: Seconds of failing after which a call gives up. Zero turns retries off.
        durable_patience: The same for a durable step, which is worth waiting for.
        initial_backoff: The first pause in seconds, and the pause after each cut.
        max_backoff: The pause doubles up to this while no connection can be made.
    """

    patience: float = 12.0
    durable_patience: float = 300.0
    initial_backoff: float = 0.005
    max_backoff: float = 0.5

    def __post_init__(self) -> None:
        if not (self.patience >= 0 and self.durable_patience >= 0):
            raise InvalidArgument("a retry policy's patience cannot be negative")
        if not 0 < self.initial_backoff <= self.max_backoff:
            raise InvalidArgument("a retry policy needs 0 < initial_backoff <= max_backoff")


class Backoff:
    """Paces the attempts of one call, from its first failure on."""

    def __init__(self, policy: RetryPolicy) -> None:
        self.attempts = 1
        self._policy = policy
        self._pause = policy.initial_backoff
        self._left = policy.patience
        self._since = time.monotonic()

    async def pause(self, error: ConnectionFailed) -> None:
        """Wait before the next attempt, or raise `error` if patience has run out."""
        spent = time.monotonic() - self._since
        if error.sent:
            spent = min(spent, _MOST_CHARGED_FOR_A_CUT)
            self._pause = self._policy.initial_backoff
        self._left -= spent
        if self._left <= 0:
            error.attempts = self.attempts
            raise error
        _log.debug("retrying: %s", error)
        pause = min(self._left, self._pause * _jitter.uniform(0.5, 1))
        await asyncio.sleep(pause)
        self._left -= pause
        self._pause = min(2 * self._pause, self._policy.max_backoff)
        self._since = time.monotonic()
        self.attempts += 1

    async def attempt(
        self, method: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Make the next attempt, so that hooks and errors know its number."""
        token = attempt_number.set(self.attempts)
        try:
            return await method(request)
        finally:
            attempt_number.reset(token)


async def retrying(
    method: Callable[[Request], Awaitable[Response]], request: Request, policy: RetryPolicy
) -> Response:
    """Send one request until it is answered. It must be safe to repeat.

    If it never is, the error's `sent` covers all the attempts.
    """
    try:
        return await method(request)
    except ConnectionFailed as error:
        failure = error
    backoff, sent = Backoff(policy), False
    while True:
        sent |= failure.sent
        try:
            await backoff.pause(failure)
        except ConnectionFailed as error:
            error.sent = sent
            raise
        try:
            return await backoff.attempt(method, request)
        except ConnectionFailed as error:
            failure = error

"""Finds the member to blame. When one fails, all the others hang or fail too."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from numbers import Real
from typing import TypeVar

from tfclient._client.lifetime import start_task, within
from tfclient._features.collectives.member import Member
from tfclient.errors import (
    ConnectionFailed,
    DeadlineExceeded,
    Error,
    StatusError,
    WorkerPoisoned,
    WorkerRestarted,
)

T = TypeVar("T")

_ROLL_CALL_SECONDS = 1.0
_ALREADY_ABORTED = "collective ops already aborted"
_ABORTED_BY = re.compile(r"(?:Collective ops is aborted by: )+(.*?)(?: The error could be.*)?$")


async def watched(
    members: Sequence[Member],
    timeout: float | None,
    call: Callable[[], Awaitable[T]],
    hint: str = "",
) -> T:
    """Await `call()` for at most `timeout` seconds, and make a failure name its member.

    `hint` explains a timeout that passes while every member answers.
    """
    answers: dict[Member, asyncio.Task[None]] = {}

    def call_the_roll() -> None:
        if not answers:
            answers.update((member, start_task(member.ask(once=True))) for member in members)

    def late() -> Error:
        absent = [member for member, answer in answers.items() if not _succeeded(answer)]
        if not absent:
            return DeadlineExceeded(f"the collective timed out after {timeout:g} s{hint}")
        causes = "; ".join(f"{member}: {_cause(answers[member])}" for member in absent)
        message = f"the collective timed out after {timeout:g} s, waiting for {causes}"
        return absent[0].blame(DeadlineExceeded(message))

    async def attempt() -> T:
        try:
            return await call()
        except StatusError as error:
            if (poisoned := _as_poisoned(error, members)) is None:
                raise
        # A member that dies in the middle of a collective poisons its peers, who tell of it first.
        call_the_roll()
        await asyncio.wait(answers.values(), timeout=_ROLL_CALL_SECONDS)
        for member, answer in answers.items():
            cause = answer.exception() if answer.done() else None
            if isinstance(cause, ConnectionFailed | WorkerRestarted):
                message = f"lost {member} during a collective: {cause.message}. As a result, "
                raise member.blame(type(cause)(message + poisoned.message)) from None
        raise poisoned

    timer = None
    if isinstance(timeout, Real) and timeout > 0:
        # Asking before the deadline means that the answers are in when it passes.
        delay = max(timeout / 2, timeout - _ROLL_CALL_SECONDS)
        timer = asyncio.get_running_loop().call_later(delay, call_the_roll)
    try:
        return await within(timeout, attempt, late)
    finally:
        if timer is not None:
            timer.cancel()
        for answer in answers.values():
            answer.cancel()


def _succeeded(answer: asyncio.Task[None]) -> bool:
    return answer.done() and answer.exception() is None


def _cause(answer: asyncio.Task[None]) -> str:
    error = answer.exception() if answer.done() else None
    return error.message if isinstance(error, Error) else "no answer"


def _as_poisoned(error: StatusError, members: Sequence[Member]) -> WorkerPoisoned | None:
    aborted = _ABORTED_BY.search(error.message)
    if aborted is None and _ALREADY_ABORTED not in error.message:
        return None
    suspects = [m for m in members if m.endpoint.channel.address == error.address]
    if error.method != "RunGraph" and not error.message.startswith(_ALREADY_ABORTED):
        suspects = [member for member in members if member.is_leader]  # A follower passed it on.
    who = suspects[0] if suspects else "the group's leader"
    cause = f" ({aborted[1]})" if aborted else ""
    poisoned = WorkerPoisoned(
        f"{who} is poisoned: a collective failed there{cause}, and it will run no other until "
        "it restarts. Restart it together with its peers"
    )
    if suspects:
        suspects[0].blame(poisoned)
    return poisoned

"""Finds a group's leader before any member is made to call it.

A worker crashes if it is asked to join a group while its leader is not a task that it knows.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from tfclient._cluster.collectives.part import Part
from tfclient._lifetime.tasks import all_of, cancel_all, start_task
from tfclient.errors import ConnectionFailed, FailedPrecondition

LEADER_ADVICE = "start every task with the same ServerConfig(collective_group_leader=...)"


async def find_leader(members: Sequence[Part], others: Sequence[Part]) -> Part:
    """The one leader, with its session open. `others` are asked only if no member leads."""
    claims = await all_of(*(member.leads() for member in members))
    leaders = [member for member, leads in zip(members, claims, strict=True) if leads]
    if len(leaders) > 1:
        raise FailedPrecondition(
            f"{leaders[0].member} and {leaders[1].member} each act as their own collective "
            f"leader, so a collective would hang; {LEADER_ADVICE}"
        )
    leader = leaders[0] if leaders else await _outside_leader(others)

    async def check(follower: Part) -> None:
        if not await follower.knows(leader):
            message = (
                f"{follower.member} was started with a cluster that lacks its leader, "
                f"{leader.member}"
            )
            raise follower.member.blame(FailedPrecondition(message))

    await all_of(*(check(member) for member in members if member is not leader))
    return leader


async def _outside_leader(others: Sequence[Part]) -> Part:
    async def if_leader(candidate: Part) -> Part | None:
        return candidate if await candidate.leads() else None

    asks = [start_task(if_leader(other)) for other in others]
    try:
        for ask in asyncio.as_completed(asks):
            with suppress(ConnectionFailed):
                if leader := await ask:
                    break
        else:
            raise FailedPrecondition(
                "none of the tasks that answered is the collective leader. It may be down, left "
                f"out of the cluster, or misspelled; {LEADER_ADVICE}"
            )
    finally:
        await cancel_all(asks)
    await leader.open()
    return leader

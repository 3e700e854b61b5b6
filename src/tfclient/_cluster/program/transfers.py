"""Has a program's tasks log their transfers during each attempt at a traced step."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from tfclient._cluster.member import Member
from tfclient._lifetime.tasks import all_of
from tfclient._recovery.endpoint import Endpoint
from tfclient.errors import Error
from tfclient.proto import LoggingRequest

_ENABLE_SECONDS = 1.0
# Ours, the master's, one more on the master's own task, and one for sessions that closed meanwhile.
_DISABLES_AFTER_FAILURE = 4


@asynccontextmanager
async def transfers_logged(members: Sequence[Member]) -> AsyncIterator[None]:
    """Have tasks log their transfers from the start of the block to its end.

    A master asks for this itself, but it starts the step without waiting for an answer, so early
    transfers go missing, and it switches logging off again only if the step succeeds. A task
    counts enables against disables, and never goes below zero.
    """
    endpoints = [member.endpoint for member in members]
    enable = len(endpoints) > 1
    disables = _DISABLES_AFTER_FAILURE
    try:
        if enable:
            await all_of(*map(_enable, endpoints))
        yield
        disables = int(enable)
    finally:
        request = LoggingRequest(disable_rpc_logging=True)
        for endpoint in endpoints * disables:
            endpoint.background.add(endpoint.call, endpoint.stub.logging, request)


async def _enable(endpoint: Endpoint) -> None:
    with suppress(Error):  # The step may not need this task, and says so itself if it does.
        request = LoggingRequest(enable_rpc_logging=True)
        await endpoint.stub.logging(request, timeout=_ENABLE_SECONDS)

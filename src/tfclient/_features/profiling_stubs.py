"""The generated stubs, as a profiled step needs them. Other calls pass through unchanged.

A recording can hold millions of messages. As dataclasses they would hold up the event loop for
seconds, or pass the codec's limits and take the outputs with them. So these replies keep it as
bytes, for upb to read when it is asked for.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from betterproto2 import TYPE_BYTES, TYPE_MESSAGE, field

from tfclient._client.endpoint import Endpoint
from tfclient._client.lifetime import all_of
from tfclient.errors import Error
from tfclient.proto import (
    LoggingRequest,
    MasterServiceStub,
    Message,
    NamedTensorProto,
    RunGraphRequest,
    RunOptionsTraceLevel,
    RunStepRequest,
    WorkerServiceStub,
)
from tfclient.proto._message import message_class

_ENABLE_SECONDS = 1.0
# Ours, the master's, one more on the master's own task, and one for sessions that closed meanwhile.
_DISABLES_AFTER_FAILURE = 4


@message_class
class RunGraphReply(Message):
    recv: list[NamedTensorProto] = field(1, TYPE_MESSAGE, repeated=True)
    step_stats: bytes = field(2, TYPE_BYTES)
    cost_graph: bytes = field(3, TYPE_BYTES)
    partition_graph: list[bytes] = field(4, TYPE_BYTES, repeated=True)


@message_class
class RunStepMetadata(Message):
    step_stats: bytes = field(1, TYPE_BYTES)
    cost_graph: bytes = field(2, TYPE_BYTES)
    partition_graphs: list[bytes] = field(3, TYPE_BYTES, repeated=True)


@message_class
class _RunStepReply(Message):
    tensor: list[NamedTensorProto] = field(1, TYPE_MESSAGE, repeated=True)
    metadata: RunStepMetadata | None = field(2, TYPE_MESSAGE, optional=True)


class ProfilingWorkerStub(WorkerServiceStub):
    async def _unary_unary(self, route: str, request: Any, response_type: Any, **rest: Any) -> Any:
        if isinstance(request, RunGraphRequest) and request.exec_opts is not None:
            response_type = RunGraphReply
        return await super()._unary_unary(route, request, response_type, **rest)


class ProfilingMasterStub(MasterServiceStub):
    endpoints: Sequence[Endpoint] = ()

    async def _unary_unary(self, route: str, request: Any, response_type: Any, **rest: Any) -> Any:
        if not isinstance(request, RunStepRequest) or request.options is None:
            return await super()._unary_unary(route, request, response_type, **rest)
        traced = request.options.trace_level == RunOptionsTraceLevel.FULL_TRACE
        async with _transfers_logged(self.endpoints if traced else ()):
            reply = await super()._unary_unary(route, request, _RunStepReply, **rest)
        reply.metadata = reply.metadata or RunStepMetadata()
        return reply


@asynccontextmanager
async def _transfers_logged(endpoints: Sequence[Endpoint]) -> AsyncIterator[None]:
    """Have tasks log their transfers from the start of the block to its end.

    A master asks for this itself, but it starts the step without waiting for an answer, so early
    transfers go missing, and it switches logging off again only if the step succeeds. A task
    counts enables against disables, and never goes below zero.
    """
    enable = len(endpoints) > 1
    disables = _DISABLES_AFTER_FAILURE
    try:
        if enable:
            await all_of(*map(_enable, endpoints))
        yield
        disables = int(enable)
    finally:
        request = LoggingRequest(disable_rpc_logging=True)
        for endpoint in list(endpoints) * disables:
            endpoint.chores.add(partial(endpoint.call, endpoint.stub.logging, request))


async def _enable(endpoint: Endpoint) -> None:
    with suppress(Error):  # The step may not need this task, and says so itself if it does.
        request = LoggingRequest(enable_rpc_logging=True)
        await endpoint.stub.logging(request, timeout=_ENABLE_SECONDS)

"""The calls that are made inside one worker session, whoever created it."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from tfclient import proto
from tfclient._lifetime.tasks import Background, cancel_all, start_task
from tfclient._recovery.endpoint import Endpoint
from tfclient._recovery.step_ids import StepIds
from tfclient._recovery.wiring.wires import Site
from tfclient._transport.channel import Scope
from tfclient._transport.status import may_be_restart
from tfclient.errors import Aborted, Closed, WorkerRestarted

T = TypeVar("T")


class RemoteSession:
    """Its calls fail as soon as it is closed, or its worker is found to have restarted."""

    def __init__(self, endpoint: Endpoint, handle: str, site: Site) -> None:
        self.endpoint = endpoint
        self.handle = handle
        self.site = site
        self.scope = Scope(endpoint.channel)
        self.stub = self.scope.stub(proto.WorkerServiceStub)
        self.step_ids = StepIds(endpoint, handle)
        self._graph_handles: set[str] = set()
        self._cancellations: set[asyncio.Task[None]] = set()
        self._takes_steps = True
        endpoint.ended_by_restart.add(self.scope)

    @property
    def is_lost(self) -> bool:
        """Whether its worker restarted. The handle may then be another session's."""
        make_error = self.scope.make_error
        return make_error is not None and isinstance(make_error(), WorkerRestarted)

    def check(self) -> None:
        """Raise if the session takes no more steps."""
        self.scope.check()
        if not self._takes_steps:
            raise _closed()

    async def register(self, graph: bytes, **fields: Any) -> str:
        """Register a serialised graph. A lost reply leaves a spare copy until the session ends."""
        request = proto.RegisterGraphRequest(
            session_handle=self.handle,
            create_worker_session_called=True,
            graph_def=proto.encoded(proto.GraphDef, graph),
            **fields,
        )
        reply = await self._noticing_restart(self.endpoint.call(self.stub.register_graph, request))
        self._graph_handles.add(reply.graph_handle)
        return reply.graph_handle

    async def deregister(self, graph_handle: str) -> None:
        """Steps of the graph that still run are not disturbed."""
        if graph_handle not in self._graph_handles or self.is_lost:
            return
        request = proto.DeregisterGraphRequest(
            session_handle=self.handle, create_worker_session_called=True, graph_handle=graph_handle
        )
        with suppress(Aborted):  # It is gone already: by an earlier attempt, or in a restart.
            await self.endpoint.call(self.endpoint.stub.deregister_graph, request)
        self._graph_handles.discard(graph_handle)

    def run_request(
        self, graph_handle: str, step_id: int, feeds: list[proto.NamedTensorProto], keys: list[str]
    ) -> proto.RunGraphRequest:
        return proto.RunGraphRequest(
            session_handle=self.handle,
            create_worker_session_called=True,
            graph_handle=graph_handle,
            step_id=step_id,
            send=feeds,
            recv_key=keys,
        )

    def run_graph(self, request: proto.RunGraphRequest) -> Awaitable[proto.RunGraphResponse]:
        """One attempt."""
        return self._noticing_restart(self.stub.run_graph(request))

    def start_cancelling(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the cancelling of a step, which `end_calls` gives time to finish."""
        task = start_task(work)
        self._cancellations.add(task)
        task.add_done_callback(self._cancellations.discard)
        return task

    async def end_calls(self, seconds: float) -> None:
        """Fail every call. Steps go first, because cancelling them takes calls of its own."""
        self._takes_steps = False
        if self.scope.cancellers:
            self.scope.give_up_on_steps(_closed)
            await asyncio.sleep(0)  # Their callers wake, and start the cancelling.
        if self._cancellations:
            await asyncio.wait(self._cancellations, timeout=seconds)
        self.scope.end(_closed)
        await cancel_all(self._cancellations)

    async def empty(self) -> None:
        """Free the steps and then the graphs, after `end_calls` and before the session is deleted.

        That is the only safe order: deleting a session neither stops its steps nor frees what
        they sent, and a receive on such a step reads freed memory.
        """
        self.endpoint.ended_by_restart.discard(self.scope)
        await self.step_ids.aclose(clean_up=not self.is_lost)
        background = Background()
        for graph_handle in self._graph_handles:
            background.add(self.deregister, graph_handle)
        await background.finish()

    async def _noticing_restart(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except Aborted as error:
            if may_be_restart(error):  # A session that someone else deleted gives the same text.
                await self.endpoint.devices()
                self.scope.check()
            raise


def _closed() -> Closed:
    return Closed("the session is closed")

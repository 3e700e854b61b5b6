"""A worker session at the level of its RPCs."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from tfclient._client.chores import Chores
from tfclient._client.endpoint import Endpoint
from tfclient._client.lifetime import cancel_all, start_task
from tfclient._client.mailboxes import Mailboxes
from tfclient._client.step_ids import StepIds
from tfclient._recovery.wiring.wires import Site
from tfclient._transport.channel import Scope
from tfclient._transport.status import may_be_restart
from tfclient.errors import Aborted, Closed, ConnectionFailed, WorkerRestarted
from tfclient.proto import (
    ConfigProto,
    CreateWorkerSessionRequest,
    DeleteWorkerSessionRequest,
    DeregisterGraphRequest,
    DeviceAttributes,
    GraphDef,
    GraphOptions,
    NamedTensorProto,
    RegisterGraphRequest,
    RunGraphRequest,
    RunGraphResponse,
    WorkerServiceStub,
    encoded,
)


class RemoteSession:
    """Its calls fail as soon as it is closed, or its worker is found to have restarted."""

    site: Site
    devices: list[DeviceAttributes]

    def __init__(
        self, endpoint: Endpoint, mailboxes: Mailboxes, request: CreateWorkerSessionRequest
    ) -> None:
        self.endpoint = endpoint
        self.mailboxes = mailboxes
        self.handle = request.session_handle
        self.scope = Scope(endpoint.channel)
        self.stub = self.scope.stub(WorkerServiceStub)
        self.step_ids = StepIds(endpoint, self.handle)
        self._request = request
        self._graph_handles: set[str] = set()
        self._last_work: set[asyncio.Task[None]] = set()
        self._may_exist = self._ending = False

    async def create(self) -> None:
        """Create the session between two looks at the incarnation, so its own is certain."""
        endpoint = self.endpoint
        while True:
            before = endpoint.cpu
            if before is not None:
                await self._send_create()
            self.devices = await endpoint.devices()
            assert endpoint.cpu is not None
            if before is not None and before.incarnation == endpoint.cpu.incarnation:
                break
        self.site = Site(before.name, before.incarnation, secrets.token_hex(8))
        endpoint.ended_by_restart.add(self.scope)

    async def register(
        self,
        graph: bytes,
        *,
        graph_options: GraphOptions | None = None,
        config: ConfigProto | None = None,
        collective_graph_key: int = 0,
    ) -> str:
        """Register a serialised graph. A lost reply leaves a spare copy until the session ends."""
        request = RegisterGraphRequest(
            session_handle=self.handle,
            create_worker_session_called=True,
            graph_def=encoded(GraphDef, graph),
            graph_options=graph_options,
            config_proto=config,
            collective_graph_key=collective_graph_key,
        )
        try:
            reply = await self.endpoint.call(self.stub.register_graph, request)
        except Aborted as error:
            await self._raise_if_restarted(error)
            raise
        self._graph_handles.add(reply.graph_handle)
        return reply.graph_handle

    async def deregister(self, graph_handle: str) -> None:
        if graph_handle not in self._graph_handles or self.is_lost:
            return
        request = DeregisterGraphRequest(
            session_handle=self.handle, create_worker_session_called=True, graph_handle=graph_handle
        )
        with suppress(Aborted):  # It is gone already: by an earlier attempt, or in a restart.
            await self.endpoint.call(self.endpoint.stub.deregister_graph, request)
        self._graph_handles.discard(graph_handle)

    def run_request(
        self,
        graph_handle: str,
        step_id: int,
        feeds: list[NamedTensorProto],
        output_keys: list[str],
    ) -> RunGraphRequest:
        return RunGraphRequest(
            session_handle=self.handle,
            create_worker_session_called=True,
            graph_handle=graph_handle,
            step_id=step_id,
            send=feeds,
            recv_key=output_keys,
        )

    async def run_graph(self, request: RunGraphRequest) -> RunGraphResponse:
        """One attempt."""
        try:
            return await self.stub.run_graph(request)
        except Aborted as error:
            await self._raise_if_restarted(error)
            raise

    @property
    def is_lost(self) -> bool:
        make_error = self.scope.make_error
        return make_error is not None and isinstance(make_error(), WorkerRestarted)

    def finish_before_closing(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = start_task(work)
        self._last_work.add(task)
        task.add_done_callback(self._last_work.discard)
        return task

    def check(self) -> None:
        """Raise if the session takes no more steps."""
        self.scope.check()
        if self._ending:
            raise _closed()

    async def end_calls(self) -> None:
        """Steps go first, because cancelling them takes calls of its own."""
        self._ending = True
        if self.scope.cancellers:
            self.scope.give_up_on_steps(_closed)
            await asyncio.sleep(0)
        if self._last_work:
            await asyncio.wait(self._last_work, timeout=self.endpoint.close_seconds() / 5)
        self.scope.end(_closed)
        await cancel_all(self._last_work)

    async def delete(self) -> None:
        """Free all, in the only safe order: calls, steps, graphs, then the session itself."""
        await self.end_calls()
        self.endpoint.ended_by_restart.discard(self.scope)
        if self.is_lost:
            # Its handle may be another session's by now.
            self.step_ids.forget()
            return
        await self.step_ids.aclose()
        chores = Chores()
        for graph_handle in self._graph_handles:
            chores.add(partial(self.deregister, graph_handle))
        await chores.finish()
        if self._may_exist:
            request = DeleteWorkerSessionRequest(session_handle=self.handle)
            await self.endpoint.call(self.endpoint.stub.delete_worker_session, request)

    async def _send_create(self) -> None:
        self._may_exist = True
        try:
            await self.endpoint.call(self.stub.create_worker_session, self._request)
        except ConnectionFailed as error:
            self._may_exist = error.sent
            raise

    async def _raise_if_restarted(self, error: Aborted) -> None:
        if may_be_restart(error):
            await self.endpoint.devices()
            self.scope.check()


def _closed() -> Closed:
    return Closed("the session is closed")

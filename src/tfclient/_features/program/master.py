"""A master session at the level of its RPCs.

A master runs its steps in worker sessions that bear its own handle. So the client can join the
one on the master's task, and use a result table there just as in a session of its own.
"""

from __future__ import annotations

import asyncio
import dataclasses
import hashlib
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from tfclient._client.execution import Execution
from tfclient._client.lifetime import all_of, start_task
from tfclient._client.registration import Registration
from tfclient._client.remote import RemoteSession
from tfclient._client.result_table import ResultTable
from tfclient._features.cluster.members import Member
from tfclient._features.program.transfers import transfers_logged
from tfclient._features.program.wiring import table_graph
from tfclient._graphs import schema
from tfclient._graphs.experimental import refuse_ignored
from tfclient._recovery.wiring.wires import Site
from tfclient.errors import (
    Aborted,
    Cancelled,
    ConnectionFailed,
    Error,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    OutcomeUnknown,
    StatusError,
    TooLarge,
)
from tfclient.proto import (
    CloseSessionRequest,
    ConfigProto,
    CreateSessionRequest,
    CreateSessionResponse,
    CreateWorkerSessionRequest,
    DeleteWorkerSessionRequest,
    ExtendSessionRequest,
    GraphDef,
    GraphOptions,
    ListDevicesRequest,
    MasterServiceStub,
    RewriterConfig,
    RunGraphRequest,
    RunGraphResponse,
    RunMetadata,
    RunOptions,
    RunOptionsTraceLevel,
    RunStepRequest,
    RunStepResponse,
    TensorProto,
    encoded,
)

_START_SECONDS = 2.0
_OVERSIZED = "exceeds the 2GB protobuf limit"


def session_config(config: ConfigProto | None, isolate_session_state: bool) -> ConfigProto:
    """The caller's settings, checked, with the defaults of `Cluster.load`."""
    refuse_ignored(config, "cluster.load(config=...)")
    if config is None:
        # Without the others' devices, a task cannot call a function that uses their variables.
        config = ConfigProto(allow_soft_placement=True, share_cluster_devices_in_session=True)
    if config.device_filters or config.cluster_def:
        raise InvalidArgument(
            "cluster.load chooses tasks from the graph, so leave out device_filters and cluster_def"
        )
    if config.experimental is not None and config.experimental.optimize_for_static_graph:
        raise InvalidArgument(
            "cluster.load extends the graph, so leave out optimize_for_static_graph"
        )
    options = config.graph_options or GraphOptions()
    if options.rewrite_options is None:
        # TFG infers a node's shapes again for each of its inputs, and the node that files a
        # step's result has one for every fetch.
        rewrites = RewriterConfig(disable_tfg_optimizer=True)
        options = dataclasses.replace(options, rewrite_options=rewrites)
    return dataclasses.replace(
        config, graph_options=options, isolate_session_state=isolate_session_state
    )


class MasterSession(RemoteSession):
    """A session on the first of some members, which spans them all."""

    def __init__(
        self, members: Sequence[Member], handle: str, site: Site, versions: schema.VersionDef
    ) -> None:
        master = members[0]
        request = CreateWorkerSessionRequest(session_handle=handle)
        super().__init__(master.endpoint, master.worker._mailboxes, request)
        self.site = site
        self.table = ResultTable(self)
        self._master_stub = self.scope.stub(MasterServiceStub)
        self.steps: dict[int, MasterExecution] = {}
        self._members = members
        self._versions = versions
        self._extensions: set[bytes] = set()
        self._unsettled: bytes | None = None
        self._extending = asyncio.Lock()
        self.endpoint.ended_by_restart.add(self.scope)

    @classmethod
    async def start(
        cls, members: Sequence[Member], config: ConfigProto, versions: schema.VersionDef
    ) -> MasterSession:
        """Create a session with none of the user's graph in it.

        Only the reply tells its handle, so one whose reply is lost can never be closed, and
        must hold next to nothing.
        """
        master = members[0]
        endpoint, cpu = master.endpoint, master.endpoint.cpu
        assert cpu is not None
        site = Site(cpu.name, cpu.incarnation, secrets.token_hex(8))
        graph = _serialized(table_graph(site), versions)
        request = CreateSessionRequest(encoded(GraphDef, graph), config)

        async def create() -> CreateSessionResponse:
            return await endpoint.call(master.worker.master_stub.create_session, request)

        async def close_when_created() -> None:
            await _close(master, (await creating).session_handle)

        creating = start_task(create())
        try:
            await asyncio.wait([creating])
        except asyncio.CancelledError:
            endpoint.chores.add(close_when_created)
            raise
        return cls(members, creating.result().session_handle, site, versions)

    async def check_peers(self) -> None:
        """Make sure that the master has found the very servers that the client has."""
        request = ListDevicesRequest(self.handle)
        reply = await self.endpoint.call(self._master_stub.list_devices, request)
        found = {(each.name, each.incarnation) for each in reply.local_device + reply.remote_device}
        for member in self._members:
            cpu = member.endpoint.cpu
            if cpu is None or (cpu.name, cpu.incarnation) not in found:
                raise FailedPrecondition(
                    f"the master, {self._members[0]}, was not started in a cluster with {member}. "
                    "Start them with one cluster spec, or join them with cluster.session"
                )

    async def extend(self, graph_def: schema.GraphDef) -> None:
        """Add nodes and functions. Adding the same ones again does nothing."""
        graph = await asyncio.to_thread(_serialized, graph_def, self._versions)
        async with self._extending:
            if self._unsettled is not None:
                try:
                    await self._settle(self._unsettled)
                except StatusError:
                    if self._unsettled is not None:
                        raise
            if _digest(graph) not in self._extensions:
                await self._settle(graph)

    async def run_graph(self, request: RunGraphRequest) -> RunGraphResponse:
        """One attempt: of a step through the master, or of a look into the table."""
        step = self.steps.get(request.request_id)
        if step is None:
            return await super().run_graph(request)
        run = RunStepRequest(
            self.handle,
            feed=request.send,
            fetch=request.recv_key,
            target=step.targets,
            options=step.options,
            request_id=request.request_id,
        )
        try:
            reply = await self._run_step(run)
        except Internal as error:
            if _OVERSIZED not in error.message:
                raise
            cause = "a tensor that goes between tasks is over the 2 GiB message limit"
            too_large = TooLarge(f"{cause}; split it in the graph. {error.message}")
            raise self.endpoint.channel.locate(too_large, "RunStep") from None
        step.metadata = reply.metadata
        return RunGraphResponse(recv=reply.tensor)

    async def delete(self) -> None:
        await self.end_calls()
        await self.table.aclose()
        master, *others = self._members

        async def close() -> None:
            await super(MasterSession, self).delete()
            await _close(master, self.handle)

        # A master that has died cannot free its variables on the other tasks.
        request = DeleteWorkerSessionRequest(self.handle)
        closing = start_task(close())
        try:
            await asyncio.wait([closing], timeout=self.endpoint.close_seconds() / 2)
            await all_of(*(_delete(member, request) for member in others))
        finally:
            await closing

    async def _run_step(self, request: RunStepRequest) -> RunStepResponse:
        options = request.options
        if options is None or options.trace_level != RunOptionsTraceLevel.FULL_TRACE:
            return await self._master_stub.run_step(request)
        async with transfers_logged([member.endpoint for member in self._members]):
            return await self._master_stub.run_step(request)

    async def _settle(self, graph: bytes) -> None:
        """Send an extension until it is known whether the master took it.

        The master takes one only at the version that it names, which makes repeating it safe.
        """
        self._unsettled = graph
        request = ExtendSessionRequest(self.handle, encoded(GraphDef, graph), len(self._extensions))
        try:
            await self.endpoint.call(self._master_stub.extend_session, request)
        except ConnectionFailed:
            raise
        except StatusError as error:
            if not (isinstance(error, Aborted) and "Current version is" in error.message):
                self._unsettled = None
                raise
        self._unsettled = None
        self._extensions.add(_digest(graph))


class MasterExecution(Execution):
    """A step that the master drives. It cannot be durable, since a cut always cancels it.

    Attributes:
        metadata: What the master said of the step, unless its reply was lost.
    """

    _session: MasterSession
    _stages_feeds = False

    def __init__(
        self,
        registration: Registration,
        feeds: list[TensorProto],
        targets: list[str],
        options: RunOptions | None,
    ) -> None:
        self.targets, self.options = targets, options
        self.metadata: RunMetadata | None = None
        self._request_id = 0
        super().__init__(registration, feeds)

    def finish(self, *, clean_up: bool = True) -> None:
        del self._session.steps[self._request_id]
        super().finish(clean_up=clean_up)

    def _prepare(self, durable: bool, step_id: int | None) -> None:
        super()._prepare(False, step_id)
        self._first_asked = 0.0
        self._session.steps.pop(self._request_id, None)
        self._request_id = self._request.request_id
        self._session.steps[self._request_id] = self

    async def _failure(self) -> StatusError | None:
        """Only the master knows why a step failed. One that is slow to start was cancelled."""
        now = time.monotonic()
        self._first_asked = self._first_asked or now
        return (
            Cancelled("the step was cut off") if now > self._first_asked + _START_SECONDS else None
        )

    def _unknown(self, cause: str, attempts: int = 1) -> OutcomeUnknown:
        error = OutcomeUnknown(f"the step's outcome is unknown: {cause}", attempts=attempts)
        return self._session.endpoint.channel.locate(error, "RunStep")


def _serialized(graph_def: schema.GraphDef, versions: schema.VersionDef) -> bytes:
    """The master refuses an extension whose version is not the graph's."""
    stamp = schema.GraphDef(versions=versions)
    stamp.node.extend(graph_def.node)
    stamp.library.CopyFrom(graph_def.library)
    return bytes(stamp.SerializeToString(deterministic=True))


def _digest(graph: bytes) -> bytes:
    return hashlib.sha256(graph).digest()


async def _close(master: Member, handle: str) -> None:
    with suppress(Aborted):  # It is gone already: by an earlier attempt, or in a restart.
        close = master.worker.master_stub.close_session
        await master.endpoint.call(close, CloseSessionRequest(handle))


async def _delete(member: Member, request: DeleteWorkerSessionRequest) -> None:
    with suppress(Error):
        await member.endpoint.stub.delete_worker_session(request)

"""One worker's part in a collective group.

Any failure inside a collective op, other than its own cancellation, disables collectives on that
worker until it restarts. So all that can fail is first asked through RPCs, where it does no harm.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfclient import proto
from tfclient._client.arguments import encode_feeds, name_outputs
from tfclient._client.endpoint import new_id
from tfclient._client.execution import Execution
from tfclient._client.graph import BaseGraph
from tfclient._client.session import BaseSession
from tfclient._client.worker import BaseWorker
from tfclient._graphs import collectives
from tfclient._graphs.collectives import BROADCAST, GATHER, Operation, Roster
from tfclient._transport.retry import RetryPolicy
from tfclient._transport.status import may_be_restart
from tfclient.errors import (
    Closed,
    ConnectionFailed,
    Error,
    Internal,
    OutcomeUnknown,
    StatusError,
    WorkerRestarted,
)

_ONCE = RetryPolicy(patience=0)
_FULL_GROUP_KEY = -1
_REDUCTION_TYPE = 0
_TYPES = {BROADCAST: 1, GATHER: 2}


class Instance(NamedTuple):
    """All that must stay the same for an instance key to be used again."""

    operation: Operation
    size: int
    root: int | None


class Member:
    """A worker, and the group's session on it."""

    device: proto.DeviceAttributes
    is_leader = False

    def __init__(self, worker: BaseWorker[Any]) -> None:
        self.endpoint = worker._endpoint
        # It shares state so as to reach the ledger.
        self.session: BaseSession[Any] = worker.session(isolate_session_state=False, timeout=None)
        self._remote = self.session._remote
        self._graphs: dict[tuple[Operation, bool], BaseGraph] = {}
        self._registering = asyncio.Lock()
        self._connection: object = None

    def __str__(self) -> str:
        channel = self.endpoint.channel
        return " at ".join(filter(None, (channel.task, channel.address)))

    def blame(self, error: Error) -> Error:
        return self.endpoint.channel.locate(error)

    async def leads(self) -> bool:
        """Whether the worker takes itself for the collective leader."""
        endpoint = self.endpoint
        try:
            await endpoint.call(endpoint.stub.get_step_sequence, proto.GetStepSequenceRequest())
        except Internal as error:
            if "non-group-leader" in error.message:
                return False
            raise
        return True

    async def open(self) -> None:
        await self.session
        self.device = next(d for d in self.session.devices if d.name == self._remote.site.device)
        self._stopper = await self._remote.register(collectives.stopper(self.device.name))

    async def knows(self, peer: Member) -> bool:
        """Whether this worker's own cluster has the peer's task."""
        remote = self._remote
        handle = await remote.register(collectives.caller(self.device.name, peer.device))
        request = remote.run_request(handle, remote.step_ids.adopt(new_id()), [], [])
        try:
            await self.endpoint.call(remote.run_graph, request)
        except StatusError as error:
            if "No worker known as" in error.message:
                return False
            if not may_be_restart(error):
                raise
        return True

    async def read_ledger(self, devices: Sequence[str]) -> tuple[list[int], int]:
        """The incarnation in which this worker met each device or zero, and a new serial number."""
        reader = collectives.ledger_reader(devices)
        graph = await self.session.register(reader, fetches=["met", "serial"], timeout=None)
        while True:
            try:
                out = await graph.run()
            except OutcomeUnknown:
                await self.ask()  # A skipped number does no harm.
            else:
                return out["met"].view(np.uint64).tolist(), int(out["serial"])

    async def join(self, key: int, size: int) -> list[str]:
        """Wait for the group to form, and return its devices in rank order."""
        request = proto.CompleteGroupRequest(
            group_key=key, group_size=size, device_type="CPU", device_attributes=self.device
        )
        reply = await self.endpoint.call(self._remote.stub.complete_group, request)
        return [device.name for device in reply.device_attributes]

    async def prepare(self, roster: Roster, instance: Instance, key: int, has_input: bool) -> None:
        """Register the graph for an instance, and agree on its key with the leader."""
        operation = instance.operation
        async with self._registering:
            if (operation, has_input) not in self._graphs:
                self._graphs[operation, has_input] = await self.session.register(
                    collectives.collective(roster, operation, has_input=has_input),
                    feeds=["x", "instance"],
                    fetches=["y"],
                    collective_graph_key=roster.key,
                    timeout=None,
                )
        members = len(roster.ranks)
        size = instance.size * members if operation.kind == GATHER else instance.size
        request = proto.CompleteInstanceRequest(
            name=operation.kind,
            type=_TYPES.get(operation.kind, _REDUCTION_TYPE),
            data_type=operation.working_dtype,
            shape=proto.TensorShapeProto(dim=[proto.TensorShapeProtoDim(size=size)]),
            group_key=roster.key,
            group_size=members,
            instance_key=key,
            device_type="CPU",
            device=self.device.name,
            is_source=has_input and operation.kind == BROADCAST,
        )
        await self.endpoint.call(self._remote.stub.complete_instance, request)

    @property
    def is_connected(self) -> bool:
        """Whether the connection on which this very process last answered is still open."""
        connection = self.endpoint.channel.dialer.current
        return (
            self._remote.scope.is_open
            and connection is not None
            and connection is self._connection
            and connection.is_open
        )

    async def ask(self, *, once: bool = False) -> None:
        """Raise unless the process that joined the group answers."""
        self._remote.scope.check()
        await self.endpoint.devices(_ONCE if once else None)
        self._remote.scope.check()
        self._connection = self.endpoint.channel.dialer.current

    async def check_for_poison(self) -> None:
        """Ask to join a group with no room. Only a poisoned worker fails for another reason."""
        try:
            await self.join(_FULL_GROUP_KEY, 0)
        except Internal as error:
            if "Collective ops is aborted" in error.message:
                raise

    async def run(
        self, instance: Instance, key: int, value: NDArray[Any] | None, step_id: int
    ) -> tuple[NDArray[Any], bool]:
        """This member's result, and whether it came with no cut.

        Unlike `Graph.run`, it never cleans up the step, which is safe only once all have stopped.
        """
        graph = self._graphs[instance.operation, value is not None]
        x = np.array([instance.size], np.int64) if value is None else value
        feeds = await encode_feeds({"x": x, "instance": np.array(key, np.int32)}, graph.feeds)
        execution = Execution(await graph._registration(), feeds, step_id=step_id)
        step_ids, wiring = self._remote.step_ids, execution.wiring
        step_ids.disown(step_id)
        try:
            values, contents = await execution.outputs()
        except OutcomeUnknown as error:
            failure = self.endpoint.channel.dialer.failure
            cause = failure.message if failure else "its connection was cut"
            message = f"lost {self} during a collective: {cause}"
            raise self.blame(ConnectionFailed(message, attempts=error.attempts)) from None
        finally:
            execution.finish(clean_up=False)
            step_ids.unclaim(step_id, wiring.label)
        return name_outputs(graph.fetches, values, contents)["y"], execution.reply is not None

    async def stop(self, step_id: int) -> None:
        """Return once nothing runs here under the step id, or can start."""
        request = self._remote.run_request(self._stopper, step_id, [], [])
        try:
            await self.endpoint.call(self._remote.run_graph, request)
        except (Closed, ConnectionFailed):
            raise
        except (StatusError, WorkerRestarted):
            return

    async def clean(self, step_id: int) -> None:
        await self._remote.step_ids.clean(step_id)

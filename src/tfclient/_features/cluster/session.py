"""One worker session on each of several tasks."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Callable, Iterator, Sequence

from tfclient._client.lifetime import Resource, all_of, close_all
from tfclient._features.cluster.members import Member, TaskStatus, wait_for
from tfclient._features.handles import Session
from tfclient._values.cluster_spec import Task, cluster_def
from tfclient.errors import FailedPrecondition, InvalidArgument, NotFound
from tfclient.proto import ClusterDef, DeviceAttributes, ServerDef, encoded


class ClusterSession(Resource):
    """Worker sessions that share a handle and know of each other, from `Cluster.session`.

    `session["worker", 0]` is one task's `Session`, and iterating gives the tasks.

    Attributes:
        handle: The name of the session on every task.
    """

    def __init__(
        self,
        members: Sequence[Member],
        isolate_session_state: bool,
        timeout: float | None,
        on_open: Callable[[Resource], None],
    ) -> None:
        self.handle = f"tfclient-{secrets.token_hex(12)}"
        self._members = members
        self._isolate = isolate_session_state
        self._timeout = timeout
        self._on_open = on_open
        self._sessions: dict[tuple[str, int], Session] = {}

    def __getitem__(self, task: tuple[str, int]) -> Session:
        self._check_open()
        if not self._sessions:
            raise InvalidArgument("the session is not open: use it in `async with`, or await it")
        if task not in self._sessions:
            raise NotFound(f"the session is not on the task {task!r}")
        return self._sessions[task]

    def __iter__(self) -> Iterator[Task]:
        return (member.task for member in self._members)

    def __len__(self) -> int:
        return len(self._members)

    async def _open(self) -> None:
        self._on_open(self)
        members = self._members
        statuses = await wait_for(members, self._timeout)
        _refuse_aliases(statuses)
        # Every task is told of every other, so these are encoded once for all the requests.
        addresses = {member.task: member.worker.address for member in members}
        cluster = encoded(ClusterDef, bytes(cluster_def(addresses)))
        devices = [
            encoded(DeviceAttributes, bytes(device))
            for member, status in zip(members, statuses, strict=True)
            for device in _renamed(member, status.devices)
        ]

        async def create(member: Member, status: TaskStatus) -> None:
            job, index = member.task
            session = self._sessions[member.task] = member.worker.session(
                session_handle=self.handle,
                isolate_session_state=self._isolate,
                server_def=ServerDef(cluster, job_name=job, task_index=index, protocol="grpc"),
                cluster_device_attributes=devices,
                timeout=self._timeout,
            )
            remote = (await session)._remote
            if remote.site.incarnation != status.incarnation:
                raise member.endpoint.restarted()
            # In this session a worker takes the name in `server_def`, whatever GetStatus says.
            remote.devices = _renamed(member, remote.devices)
            remote.site = dataclasses.replace(remote.site, device=member.own(remote.site.device))

        await all_of(*map(create, members, statuses))

    async def _close(self) -> None:
        await close_all(self._sessions.values())

    def _close_seconds(self) -> float:
        return min(member.endpoint.close_seconds() for member in self._members)

    def __repr__(self) -> str:
        return f"<ClusterSession {self.handle!r} on {len(self)} tasks>"


def _renamed(member: Member, devices: Sequence[DeviceAttributes]) -> list[DeviceAttributes]:
    return [dataclasses.replace(device, name=member.own(device.name)) for device in devices]


def _refuse_aliases(statuses: Sequence[TaskStatus]) -> None:
    seen: dict[object, TaskStatus] = {}
    for status in statuses:
        first = seen.setdefault((status.incarnation, status.answers_as or status.name), status)
        if first is not status:
            raise FailedPrecondition(
                f"{first.name} at {first.address} and {status.name} at {status.address} "
                "are the same server"
            )

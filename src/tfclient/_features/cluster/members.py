"""Asking a cluster's tasks how they are."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfclient._client.lifetime import all_of, within
from tfclient._transport.channel import Scope
from tfclient._transport.retry import RetryPolicy
from tfclient._values.cluster_spec import Task
from tfclient._values.names import DeviceName
from tfclient.errors import (
    Closed,
    ClusterNotReady,
    ConnectionFailed,
    DeadlineExceeded,
    Error,
    Unavailable,
)
from tfclient.proto import DeviceAttributes

if TYPE_CHECKING:
    from tfclient._features.handles import Worker

_ONCE = RetryPolicy(patience=0)


@dataclasses.dataclass(frozen=True)
class TaskStatus:
    """How one task answered `Cluster.status`.

    Attributes:
        task: Its job and index.
        address: Its `host:port`.
        restarted: Whether it has restarted since this `Cluster` first heard from it.
        devices: Its devices, or none if it did not answer.
        incarnation: A number that is new each time its process starts.
        latency: The seconds that it took to answer, connecting included.
        answers_as: The name that it was started with, if that is not the cluster's name for it.
        error: Why it did not answer, or None if it did.
    """

    task: Task
    address: str
    restarted: bool
    devices: Sequence[DeviceAttributes] = ()
    incarnation: int | None = None
    latency: float | None = None
    answers_as: str | None = None
    error: Error | None = None

    @property
    def name(self) -> str:
        """The cluster's name for the task, such as `/job:ps/task:0`."""
        return str(self.task)


class Member:
    """A task and the connection to it."""

    def __init__(self, task: Task, worker: Worker) -> None:
        self.task = task
        self.worker = worker
        self.endpoint = endpoint = worker._endpoint
        endpoint.channel.task = str(task)
        self._first_life = Scope(endpoint.channel)
        endpoint.ended_by_restart.add(self._first_life)

    async def status(self, timeout: float | None) -> TaskStatus:
        """Ask once, so that a dead task costs no time."""
        try:
            return await within(timeout, self._status, self._silent)
        except DeadlineExceeded as error:
            return self._failed(error)

    async def _status(self) -> TaskStatus:
        began = time.perf_counter()
        try:
            devices = await self._ask()
        except Closed:
            raise
        except Error as error:
            return self._failed(error)
        return TaskStatus(
            self.task,
            self.worker.address,
            self._restarted,
            devices,
            self.incarnation,
            time.perf_counter() - began,
            None if self.worker.task == str(self.task) else self.worker.task,
        )

    async def wait(self, timeout: float | None) -> TaskStatus:
        """Ask until it answers, or fails in a way that waiting does not cure."""
        latest: TaskStatus | None = None

        async def keep_asking() -> TaskStatus:
            nonlocal latest
            pause = self.endpoint.retry.initial_backoff
            while isinstance((latest := await self._status()).error, Unavailable):
                await asyncio.sleep(pause)
                pause = min(2 * pause, self.endpoint.retry.max_backoff)
            return latest

        try:
            return await within(timeout, keep_asking, self._silent)
        except DeadlineExceeded as error:
            return latest or self._failed(error)

    @property
    def incarnation(self) -> int | None:
        """As of the latest answer."""
        return None if self.endpoint.cpu is None else self.endpoint.cpu.incarnation

    def own(self, device: str) -> str:
        """One of its devices, under the cluster's name for the task."""
        name = DeviceName.parse(device)
        return str(DeviceName(self.task.job, 0, self.task.index, name.type, name.index))

    @property
    def _restarted(self) -> bool:
        return self._first_life.make_error is not None

    async def _ask(self) -> list[DeviceAttributes]:
        try:
            return await self.endpoint.devices(_ONCE)
        except ConnectionFailed as error:
            if not error.sent:
                raise
        # The old connection broke, which says nothing of the task as it is now.
        return await self.endpoint.devices(_ONCE)

    def _failed(self, error: Error) -> TaskStatus:
        return TaskStatus(self.task, self.worker.address, self._restarted, error=error)

    def _silent(self) -> Error:
        return self.endpoint.channel.locate(DeadlineExceeded("no answer in time"), "GetStatus")

    def __str__(self) -> str:
        return f"{self.task} at {self.worker.address}"


async def wait_for(members: Sequence[Member], timeout: float | None) -> list[TaskStatus]:
    """The status of each member once all have answered. Raises `ClusterNotReady` otherwise."""
    statuses: list[TaskStatus] = await all_of(*(member.wait(timeout) for member in members))
    missing = {member: s.error for member, s in zip(members, statuses, strict=True) if s.error}
    if missing:
        causes = "; ".join(f"{member}: {error.message}" for member, error in missing.items())
        failure = ClusterNotReady(f"{len(missing)} of {len(members)} tasks not ready: {causes}")
        failure.missing = {str(member.task): error for member, error in missing.items()}
        raise failure
    return statuses

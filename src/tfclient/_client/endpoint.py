"""One worker process as its sessions see it: retried calls, devices and restarts."""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tfclient._client.chores import Chores
from tfclient._client.lifetime import CLOSE_SECONDS, within
from tfclient._transport.channel import Channel, Scope
from tfclient._transport.retry import Request, Response, RetryPolicy, retrying
from tfclient._values.names import DeviceName
from tfclient.errors import DeadlineExceeded, InvalidArgument, Malformed, WorkerRestarted
from tfclient.proto import (
    DeviceAttributes,
    GetStatusRequest,
    MarkRecvFinishedRequest,
    RecvTensorResponse,
    WorkerServiceStub,
)

T = TypeVar("T")

SETUP_SECONDS = 60.0

_UNREACHABLE_CLOSE_SECONDS = 0.5
_log = logging.getLogger("tfclient")


def new_id() -> int:
    """A non-zero step or request id that no other process picks, forked or seeded alike."""
    return int.from_bytes(os.urandom(8)) >> 1 or 1


def check_id(value: int, what: str) -> int:
    """A caller's step or request id as the signed integer that goes on the wire."""
    if not isinstance(value, int | np.integer) or not -(1 << 63) <= int(value) < 1 << 64:
        raise InvalidArgument(f"{what} must be a 64-bit integer, not {value!r}")
    return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)


def check_policy(retry: RetryPolicy) -> RetryPolicy:
    if not isinstance(retry, RetryPolicy):
        raise InvalidArgument(f"retry is a RetryPolicy, not {type(retry).__name__}")
    return retry


class Endpoint:
    """The connection to a worker, and what is known of the process behind it."""

    def __init__(self, channel: Channel, retry: RetryPolicy) -> None:
        self.channel = channel
        self.retry = retry
        self.scope = Scope(channel)
        self.stub = self.scope.stub(WorkerServiceStub)
        self.chores = Chores()
        self.cpu: DeviceAttributes | None = None
        self.ended_by_restart: set[Scope] = set()

    def call(
        self, method: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Awaitable[Response]:
        """Make a call that is safe to repeat."""
        return retrying(method, request, self.retry)

    def within(
        self, timeout: float | None, method: str, call: Callable[[], Awaitable[T]]
    ) -> Awaitable[T]:
        """Await `call()` for at most `timeout` seconds."""
        if timeout is None:
            return call()
        return within(timeout, call, partial(self._late, timeout, method))

    async def devices(self, retry: RetryPolicy | None = None) -> list[DeviceAttributes]:
        """Ask for the devices. A new incarnation ends the scopes in `ended_by_restart`."""
        reply = await retrying(self.stub.get_status, GetStatusRequest(), retry or self.retry)
        devices = reply.device_attributes
        cpu = next((device for device in devices if device.device_type == "CPU"), None)
        if cpu is None:
            raise self.channel.locate(Malformed("the worker lists no CPU device"), "GetStatus")
        self.channel.task = DeviceName.parse(cpu.name).task_name
        if self.cpu is not None and self.cpu.incarnation != cpu.incarnation:
            _log.warning("%s", self.restarted())
            while self.ended_by_restart:
                self.ended_by_restart.pop().end(self.restarted)
        self.cpu = cpu
        return devices

    def restarted(self) -> WorkerRestarted:
        where = f"{self.channel.task} at {self.channel.address}"
        return self.channel.locate(WorkerRestarted(f"{where} restarted; its sessions are gone"))

    def acknowledge(self, request_id: int, reply: RecvTensorResponse) -> None:
        """Let a worker with the response cache forget a tensor that has arrived."""
        if reply.require_ack:
            request = MarkRecvFinishedRequest(request_id=request_id)
            self.chores.add(partial(self.call, self.stub.mark_recv_finished, request))

    def close_seconds(self) -> float:
        """How long closing should hold up its caller."""
        unreachable = self.channel.dialer.failure is not None
        return _UNREACHABLE_CLOSE_SECONDS if unreachable else CLOSE_SECONDS

    def _late(self, timeout: float, method: str) -> DeadlineExceeded:
        failure = self.channel.dialer.failure
        cause = f"; {failure.message}" if failure else ""
        return self.channel.locate(
            DeadlineExceeded(f"timed out after {timeout:g} s{cause}"), method
        )

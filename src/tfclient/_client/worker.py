"""The connection to one TensorFlow server."""

from __future__ import annotations

import dataclasses
import math
import secrets
import ssl
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from tfclient import proto
from tfclient._client.endpoint import SETUP_SECONDS, Endpoint, check_id, check_policy, new_id
from tfclient._client.lifetime import CLOSE_SECONDS, Resource, cancel_all, close_all
from tfclient._client.mailboxes import Mailboxes
from tfclient._client.remote import RemoteSession
from tfclient._client.session import BaseSession
from tfclient._graphs.experimental import refuse_ignored
from tfclient._transport.address import Address
from tfclient._transport.channel import Attempt, Channel, Metadata
from tfclient._transport.retry import RetryPolicy
from tfclient._transport.status import connection_closed
from tfclient._values.names import RendezvousKey
from tfclient.errors import (
    AlreadyExists,
    ConnectionFailed,
    DeadlineExceeded,
    InvalidArgument,
)

CONNECT_SECONDS = 10.0

SessionT = TypeVar("SessionT", bound=BaseSession[Any])

_NO_RETRIES = RetryPolicy(patience=0)


class BaseWorker(Resource, Generic[SessionT]):
    """One TensorFlow server. Any number of tasks may share it, on one event loop.

    It connects when it is awaited or entered, or else on its first call, and reconnects by itself.
    Closing it closes its sessions.
    """

    _session_type: type[SessionT]

    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = CONNECT_SECONDS,
        retry: RetryPolicy | None = None,
        tls: ssl.SSLContext | bool = False,
        metadata: Metadata | Callable[[], Metadata] | None = None,
        on_attempt: Callable[[Attempt], object] | None = None,
    ) -> None:
        channel = Channel(Address.parse(address), tls=tls, metadata=metadata, on_attempt=on_attempt)
        self._endpoint = Endpoint(channel, RetryPolicy() if retry is None else check_policy(retry))
        self._connect_timeout = timeout
        self._mailboxes = Mailboxes(self._endpoint)
        self._sessions: set[SessionT] = set()

    @property
    def address(self) -> str:
        """The worker's `host:port`."""
        return self._endpoint.channel.address

    @property
    def task(self) -> str | None:
        """The worker's own name, such as `/job:ps/task:0`, once it has answered."""
        return self._endpoint.channel.task

    @property
    def stub(self) -> proto.WorkerServiceStub:
        """The generated stub, on the fast path but with no retries or checks of its own."""
        return self._endpoint.stub

    @property
    def master_stub(self) -> proto.MasterServiceStub:
        """The same for the master service, which every server offers on the same port."""
        return self._endpoint.scope.stub(proto.MasterServiceStub)

    async def devices(
        self, *, timeout: float | None = SETUP_SECONDS
    ) -> list[proto.DeviceAttributes]:
        """Ask the worker for its devices and their incarnations."""
        return await self._endpoint.within(timeout, "GetStatus", self._endpoint.devices)

    def session(
        self,
        *,
        session_handle: str | None = None,
        isolate_session_state: bool = True,
        server_def: proto.ServerDef | None = None,
        cluster_device_attributes: Iterable[proto.DeviceAttributes] = (),
        timeout: float | None = SETUP_SECONDS,
    ) -> SessionT:
        """A new worker session. Use it in `async with`, or await it.

        Args:
            session_handle: Its name. Sessions on different workers need the same one to exchange
                tensors. By default it is random.
            isolate_session_state: False shares variables, by name, with every other session on
                the worker that is not isolated, and leaves them there afterwards.
            server_def: The cluster as this session should see it, with this worker's job and
                index. It lets workers that were started apart exchange tensors. Experimental
                fields that the worker would ignore in its config are refused.
            cluster_device_attributes: The devices of that cluster.
            timeout: Seconds to allow for creating it.
        """
        if session_handle == "":
            raise InvalidArgument("an empty session handle names the worker's shared session")
        if server_def is not None:
            refuse_ignored(server_def.default_session_config, "session(server_def=...)")
        request = proto.CreateWorkerSessionRequest(
            session_handle=session_handle or f"tfclient-{secrets.token_hex(12)}",
            server_def=server_def,
            isolate_session_state=isolate_session_state,
            cluster_device_attributes=list(cluster_device_attributes),
        )
        remote = RemoteSession(self._endpoint, self._mailboxes, request)
        return self._session_type(remote, timeout, self._add_session, self._sessions.discard)

    async def recv_tensor(
        self,
        step_id: int,
        key: RendezvousKey | str,
        *,
        timeout: float | None = None,
        request_id: int | None = None,
        retry: RetryPolicy | None = None,
        dma_ok: bool = False,
        client_locality: proto.DeviceLocality | None = None,
        server_locality: proto.DeviceLocality | None = None,
        transport_options: proto.Any | None = None,
    ) -> NDArray[Any]:
        """Receive the next tensor that a step, of any program, sends on a rendezvous key.

        After a timeout or a cancellation the call stays parked, so that the producer's step goes
        on, and its tensor goes to the next `recv_tensor` on that step and key.

        Args:
            step_id: The sending step, which need not have started.
            key: The rendezvous key. One that nobody sends on waits forever.
            timeout: Seconds to wait. By default there is no limit.
            request_id: The id that all attempts carry. By default it is random. Zero turns off
                retries, and the worker's detection of duplicates.
            retry: A policy in place of the connection's.
            dma_ok: Sent as given. TensorFlow's gRPC server ignores it.
            client_locality: Sent as given, and ignored likewise.
            server_locality: Sent as given, and ignored likewise.
            transport_options: Sent as given, and ignored likewise.

        Raises:
            TensorLost: A cut took the tensor, and the worker has no response cache.
            DeadTensor: The tensor is in a branch that was not taken.
            WorkerRestarted: The key names another incarnation.
        """
        self._check_open()
        request = proto.RecvTensorRequest(
            step_id=check_id(step_id, "step_id"),
            rendezvous_key=_key_text(key if isinstance(key, RendezvousKey) else str(key)),
            dma_ok=dma_ok,
            client_locality=client_locality,
            server_locality=server_locality,
            transport_options=transport_options,
            request_id=new_id() if request_id is None else check_id(request_id, "request_id"),
        )
        policy = self._endpoint.retry if retry is None else check_policy(retry)
        receive = partial(
            self._mailboxes.receive, request, policy if request.request_id else _NO_RETRIES
        )
        return await self._endpoint.within(timeout, "RecvTensor", receive)

    def _add_session(self, session: SessionT) -> None:
        self._check_open()
        for other in self._sessions:
            if other.handle == session.handle and not other._remote.is_lost:
                raise AlreadyExists(f"session {session.handle!r} is already open on this worker")
        self._sessions.add(session)

    async def _open(self) -> None:
        endpoint, retry = self._endpoint, self._endpoint.retry
        if retry.patience and self._connect_timeout is not None:
            retry = dataclasses.replace(retry, patience=math.inf)
        try:
            await endpoint.within(
                self._connect_timeout, "GetStatus", lambda: endpoint.devices(retry)
            )
        except DeadlineExceeded:
            failure = endpoint.channel.dialer.failure
            cause = failure.message.removeprefix("cannot connect: ") if failure else "no answer"
            message = f"cannot connect to {self.address} in {self._connect_timeout:g} s: {cause}"
            raise endpoint.channel.locate(ConnectionFailed(message)) from None

    async def _close(self) -> None:
        endpoint = self._endpoint
        try:
            await cancel_all(self._mailboxes.end_all(connection_closed))
            await close_all(self._sessions, 0.8 * endpoint.close_seconds())
            await endpoint.chores.finish(0.1 * endpoint.close_seconds())
        finally:
            endpoint.scope.end(connection_closed)
            await endpoint.channel.dialer.aclose()
        await close_all(self._sessions)

    def _close_seconds(self) -> float:
        # `_close` bounds its own waits, and must get as far as closing the socket.
        return 2 * CLOSE_SECONDS

    def __repr__(self) -> str:
        return (
            f"<Worker {self.task} at {self.address}>" if self.task else f"<Worker {self.address}>"
        )


@lru_cache(maxsize=1024)
def _key_text(key: RendezvousKey | str) -> str:
    """Workers match keys as text, so a string is checked but sent as it is."""
    if isinstance(key, str):
        RendezvousKey.parse(key)
    return str(key)

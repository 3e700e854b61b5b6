"""The objects that users hold: the client's, with the features added as methods."""

from __future__ import annotations

import ssl
from collections.abc import Callable

from tfclient._client.graph import BaseGraph
from tfclient._client.session import BaseSession
from tfclient._client.worker import CONNECT_SECONDS, BaseWorker
from tfclient._transport.channel import Attempt, Metadata
from tfclient._transport.retry import RetryPolicy


class Graph(BaseGraph):
    """A graph on a worker, from `Session.register`. Any number of tasks may run it at once."""


class Session(BaseSession[Graph]):
    """A worker session, from `Worker.session`. Closing it frees its graphs, steps and variables."""

    _graph_type = Graph


class Worker(BaseWorker[Session]):
    """One TensorFlow server, from `connect`. It reconnects by itself and survives restarts."""

    _session_type = Session


def connect(
    address: str,
    *,
    timeout: float | None = CONNECT_SECONDS,
    retry: RetryPolicy | None = None,
    tls: ssl.SSLContext | bool = False,
    metadata: Metadata | Callable[[], Metadata] | None = None,
    on_attempt: Callable[[Attempt], object] | None = None,
) -> Worker:
    """Connect to a worker. Use the result in `async with`, or await it and `aclose()` it later.

    Args:
        address: `host:port`, `grpc://host:port` or `[::1]:port`.
        timeout: Seconds to keep trying until the worker first answers.
        retry: How calls are retried when the connection fails.
        tls: True, or a context, to reach a worker behind a TLS proxy.
        metadata: Headers for every call, or a function that gives them afresh for each one.
        on_attempt: Called with an `Attempt` after each try of each RPC.

    Raises:
        ConnectionFailed: The worker did not answer in time. The message says why.
    """
    return Worker(
        address, timeout=timeout, retry=retry, tls=tls, metadata=metadata, on_attempt=on_attempt
    )

"""The objects that users hold: the client's, with the features added as methods."""

from __future__ import annotations

import ssl
from collections.abc import Callable
from functools import cached_property

from tfclient._client.lifetime import close_all
from tfclient._client.session import BaseSession
from tfclient._client.worker import CONNECT_SECONDS, BaseWorker
from tfclient._features.model.model import Model
from tfclient._features.model.upload import Progress
from tfclient._features.numerics.methods import GraphNumerics
from tfclient._features.profiling import GraphProfiling
from tfclient._models.saved_model.meta_graph import ModelPath, Tags
from tfclient._transport.channel import Attempt, Metadata
from tfclient._transport.retry import RetryPolicy


class Graph(GraphProfiling, GraphNumerics):
    """A graph on a worker, from `Session.register`. Any number of tasks may run it at once."""


class Session(BaseSession[Graph]):
    """A worker session, from `Worker.session`. Closing it frees its graphs, steps and variables."""

    _graph_type = Graph


class Worker(BaseWorker[Session]):
    """One TensorFlow server, from `connect`. It reconnects by itself and survives restarts."""

    _session_type = Session

    def load_saved_model(
        self,
        path: ModelPath,
        *,
        tags: Tags = None,
        upload: bool = True,
        follow_symlinks: bool = False,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> Model:
        """Load a SavedModel in a session of its own. Use the result in `async with`, or await it.

        Args:
            path: The folder that holds `saved_model.pb` or `saved_model.pbtxt`.
            tags: Which of its graphs to load. By default the only one, or else the one for `serve`.
            upload: False if `path` is a folder on the worker, which this machine need not have.
            follow_symlinks: Whether to upload a file that links to outside the model's folder.
            progress: Called during the upload with the bytes done and the bytes in all.
            timeout: Seconds to allow for the whole load. By default there is no limit.

        Raises:
            NotFound: A file, the tags or an op is missing. The message says what was found.
            Malformed: A file is damaged, or an asset's name leads out of the folder.
            PermissionDenied: A file cannot be read, or links to outside the folder.
        """
        return Model(
            self,
            path,
            tags=tags,
            upload=upload,
            follow_symlinks=follow_symlinks,
            progress=progress,
            timeout=timeout,
        )

    @cached_property
    def _models(self) -> set[Model]:
        return set()

    async def _close(self) -> None:
        # A model that is still loading needs its sessions to remove what it has uploaded.
        try:
            await close_all(self._models, 0.8 * self._endpoint.close_seconds())
        finally:
            await super()._close()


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

"""A worker session: one namespace of variables, and the graphs that share it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from tfclient._client.endpoint import SETUP_SECONDS, check_id
from tfclient._client.graph import BaseGraph
from tfclient._client.lifetime import Resource, cancel_all, close_all
from tfclient._client.registrar import RegisterOptions, Registrar
from tfclient._client.remote import RemoteSession
from tfclient._graphs.experimental import refuse_ignored, set_executor_type
from tfclient._graphs.load import GraphSource, load_graph
from tfclient._graphs.prune import Names, Subgraph, prune
from tfclient._values.names import DeviceName
from tfclient.errors import Closed, InvalidArgument
from tfclient.proto import ConfigProto, DeviceAttributes, GraphOptions

GraphT = TypeVar("GraphT", bound=BaseGraph)


class BaseSession(Resource, Generic[GraphT]):
    """A worker session, from `Worker.session`. Closing it frees its graphs, steps and variables."""

    _graph_type: type[GraphT]

    def __init__(
        self,
        remote: RemoteSession,
        timeout: float | None,
        on_open: Callable[[Any], None],
        on_close: Callable[[Any], None],
    ) -> None:
        self._remote = remote
        self._timeout = timeout
        self._on_open, self._on_close = on_open, on_close
        self._registrar = Registrar(remote)
        self._graphs: set[GraphT] = set()

    @property
    def handle(self) -> str:
        """The session's name on the worker."""
        return self._remote.handle

    @property
    def devices(self) -> list[DeviceAttributes]:
        """The worker's devices, with the incarnations that this session is bound to."""
        self._check_usable()
        return self._remote.devices

    async def register(
        self,
        graph: GraphSource,
        *,
        feeds: Names = (),
        fetches: Names = (),
        targets: Names = (),
        dtypes: Mapping[Any, Any] | None = None,
        device: str | DeviceName | None = None,
        graph_options: GraphOptions | None = None,
        config: ConfigProto | None = None,
        executor_type: str | None = None,
        collective_graph_key: int = 0,
        timeout: float | None = SETUP_SECONDS,
    ) -> GraphT:
        """Put the part of a graph that the fetches and targets need on the worker.

        Args:
            graph: A .pb or .pbtxt path, bytes, a builder or anything with `SerializeToString()`.
            feeds: The tensors that each run supplies.
            fetches: The tensors that each run returns.
            targets: Nodes to run for their effects.
            dtypes: The dtype of each feed or fetch that comes from a custom op.
            device: Where nodes that name no device run. By default, the worker's first CPU.
            graph_options: TensorFlow's optimiser settings for this graph.
            config: TensorFlow's settings for the graph's functions. Experimental fields that
                the worker would ignore here are refused.
            executor_type: The executor for the graph's function calls, such as
                `SINGLE_THREADED_EXECUTOR`. A graph that makes no call is refused.
            collective_graph_key: Non-zero for a graph with collective ops.
            timeout: Seconds to allow.
        """
        self._check_usable()
        refuse_ignored(config, "register(config=...)")
        optimizer = None if graph_options is None else graph_options.optimizer_options
        if executor_type is not None and optimizer is not None and optimizer.do_function_inlining:
            raise InvalidArgument("do_function_inlining removes the calls that executor_type needs")
        options = RegisterOptions(
            None if device is None else str(device), graph_options, config, collective_graph_key
        )

        def cut_down() -> Subgraph:
            source = load_graph(graph)
            subgraph = prune(source, feeds=feeds, fetches=fetches, targets=targets, dtypes=dtypes)
            if executor_type is not None:
                set_executor_type(subgraph.graph_def, executor_type)
            return subgraph

        async def register() -> GraphT:
            return await self._register(await asyncio.to_thread(cut_down), options)

        return await self._remote.endpoint.within(timeout, "RegisterGraph", register)

    async def cleanup_step(self, step_id: int, *, timeout: float | None = SETUP_SECONDS) -> None:
        """Free what a `run(step_id=...)` sent and nobody received. Closing the session does too."""
        self._check_usable()
        step_id = check_id(step_id, "step_id")
        await cancel_all(self._remote.mailboxes.end_step(step_id, _step_ended))
        clean = partial(self._remote.step_ids.clean, step_id)
        await self._remote.endpoint.within(timeout, "CleanupGraph", clean)

    async def _register(self, subgraph: Subgraph, options: RegisterOptions) -> GraphT:
        graph = self._graph_type(self._registrar, subgraph, options, self._graphs.discard)
        await graph._registration()
        self._graphs.add(graph)
        return graph

    def _check_usable(self) -> None:
        self._check_open()
        self._remote.scope.check()
        if self._opening is None or not self._opening.done():
            raise InvalidArgument("the session is not open: use it in `async with`, or await it")

    async def _open(self) -> None:
        self._on_open(self)
        await self._remote.endpoint.within(
            self._timeout, "CreateWorkerSession", self._remote.create
        )

    async def _close(self) -> None:
        try:
            await self._remote.end_calls()
            await close_all(self._graphs)
            await self._registrar.table.aclose()
            await self._remote.delete()
        finally:
            self._on_close(self)

    def _close_seconds(self) -> float:
        return self._remote.endpoint.close_seconds()

    def __repr__(self) -> str:
        return f"<Session {self.handle!r} at {self._remote.endpoint.channel.address}>"


def _step_ended() -> Closed:
    return Closed("the step was cleaned up")

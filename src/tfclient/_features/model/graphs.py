"""Cuts a SavedModel's graph into the parts that run in its session."""

from __future__ import annotations

import asyncio
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfclient._client.registrar import RegisterOptions
from tfclient._graphs import ops, schema
from tfclient._graphs.functions import Library
from tfclient._graphs.namespace import WIRING_PREFIX
from tfclient._graphs.placement import place
from tfclient._graphs.prune import Subgraph, TensorSpec, prune
from tfclient._graphs.spelling import split_tensor_name
from tfclient.errors import Error, InvalidArgument, NotFound

if TYPE_CHECKING:
    from tfclient._features.handles import Graph, Session
    from tfclient._models.saved_model.meta_graph import MetaGraph

_UNREGISTERED = "Op type not registered"


class ModelGraphs:
    """Makes graphs that share one model's state, with feeds and fetches under any names."""

    def __init__(self, session: Session, meta_graph: MetaGraph) -> None:
        self.session = session
        self._meta_graph = meta_graph
        self._devices = [device.name for device in session.devices]
        self._reading = threading.Lock()

    def cut(
        self,
        feeds: Sequence[TensorSpec] = (),
        fetches: Sequence[TensorSpec] = (),
        targets: Sequence[str] = (),
    ) -> Subgraph:
        """Copy what computes the fetches, each of which keeps its spec's name. This blocks."""
        graph_def = self._meta_graph.graph_def
        specs = {spec.source: spec for spec in (*feeds, *fetches)}
        with self._reading:
            custom = {node.name for node in graph_def.node if ops.signature(node.op) is None}
            subgraph = prune(
                graph_def,
                feeds=[spec.source for spec in feeds],
                fetches=[spec.source for spec in fetches],
                targets=targets,
                dtypes={
                    source: spec.dtype
                    for source, spec in specs.items()
                    if spec.dtype and split_tensor_name(source)[0] in custom
                },
            )
        # An export can still name the tasks of the cluster that trained it.
        place(subgraph.graph_def, self._devices, self.session._remote.site.device, foreign_ok=True)
        found = {spec.name: spec for spec in (*subgraph.fetches, *subgraph.feeds)}

        def named(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
            return tuple(dataclasses.replace(found[spec.source], name=spec.name) for spec in specs)

        return dataclasses.replace(subgraph, feeds=named(feeds), fetches=named(fetches))

    def adopt(self, subgraph: Subgraph) -> Graph:
        """A graph of the session that is registered when it first runs."""
        session = self.session
        session._check_usable()
        graph = session._graph_type(
            session._registrar, subgraph, RegisterOptions(), session._graphs.discard
        )
        session._graphs.add(graph)
        return graph

    async def register(self, subgraph: Subgraph) -> Graph:
        for op in await asyncio.to_thread(_unfamiliar_ops, subgraph.graph_def):
            await self._require(op)
        return await self.session._register(subgraph, RegisterOptions())

    async def _require(self, op: str) -> None:
        """Ask the worker about an op, which inside a function it would miss until the first run."""
        probe = schema.GraphDef()
        # The worker may cache its kernel by name, so that must be one that no model's node gets.
        probe.node.add(name=f"{WIRING_PREFIX}probe", op=op, device=self.session._remote.site.device)
        try:
            await self.session._remote.register(probe.SerializeToString())
        except (NotFound, InvalidArgument) as error:
            # An op that the worker has is refused too, for its missing inputs.
            if _UNREGISTERED in error.message:
                version = self._meta_graph.tensorflow_version or "of an unknown version"
                unknown = NotFound(
                    f"the worker has no op {op!r}; import the library that defines it, such as "
                    "tensorflow_text, before the worker starts, or use a worker as new as the "
                    f"model's TensorFlow ({version})"
                )
                raise self.session._remote.endpoint.channel.locate(unknown) from None


@contextmanager
def explained(context: str) -> Iterator[None]:
    """Put what was being done in front of a failure's message."""
    try:
        yield
    except Error as error:
        error.message = f"{context}: {error.message}"
        error.args = (error.message,)
        raise


def _unfamiliar_ops(graph_def: schema.GraphDef) -> list[str]:
    used = Library(graph_def).reach(graph_def.node).ops
    return sorted(op for op in used if ops.signature(op) is None)

"""A step's usual wiring, as nodes to add to a master's graph."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import NamedTuple

from tfclient._graphs import schema
from tfclient._graphs.builder import Tensor
from tfclient._graphs.prune import Subgraph
from tfclient._graphs.spelling import input_node, split_tensor_name
from tfclient._recovery.wiring.step import Delivery, StepWires, StepWiring
from tfclient._recovery.wiring.wires import Site, Wires
from tfclient.proto import DataType


def table_graph(site: Site) -> schema.GraphDef:
    """A graph with only the result table, whose name makes it the one that the client looks in."""
    wires = Wires(site)
    with wires.device(site.device):
        _ = wires.table
    return wires.graph_def


class MasterStep(NamedTuple):
    """The nodes that a step needs, the names to feed and fetch, and the targets to run."""

    graph_def: schema.GraphDef
    wiring: StepWiring
    targets: list[str]


def wire_master_step(subgraph: Subgraph, site: Site, delivery: Delivery) -> MasterStep:
    # The master feeds tensors where they are in the whole graph, which has no stand-ins for them.
    in_whole = {
        feed.source: "{}:{}".format(*split_tensor_name(feed.name)) for feed in subgraph.feeds
    }
    stand_ins = {input_node(source) for source in in_whole}
    fetches = tuple(
        dataclasses.replace(spec, source=in_whole.get(spec.source, spec.source))
        for spec in subgraph.fetches
    )
    wires = _MasterWires(site, subgraph.feeds, fetches, subgraph.targets, delivery)
    step = StepWires(wires, dataclasses.replace(subgraph, fetches=fetches), {})
    with wires.device(site.device):
        wiring = step.build(schema.GraphDef(), delivery)
    graph_def = wires.graph_def
    graph_def.node.extend(node for node in subgraph.graph_def.node if node.name not in stand_ins)
    graph_def.library.CopyFrom(subgraph.graph_def.library)
    # Unless they are named, the master's optimiser may drop targets that have no side effects.
    targets = [*wires.stores, *(name for name in subgraph.targets if name not in stand_ins)]
    return MasterStep(
        graph_def, dataclasses.replace(wiring, feed_keys=[*in_whole.values()]), targets
    )


class _MasterWires(Wires):
    """The master adds the sends and receives, so tensors go by name."""

    def __init__(self, site: Site, *identity: object) -> None:
        super().__init__(site, *identity)
        self.stores: list[str] = []

    def receive(self, name: str, dtype: DataType) -> tuple[Tensor, str]:
        """The first key is the only new input. The master feeds the user's where they are."""
        return self._first_key, f"{self._first_key.node}:0"

    def offer(self, name: str, tensor: Tensor, *after: Tensor) -> str:
        return f"{tensor.node}:{tensor.index}"

    @cached_property
    def _first_key(self) -> Tensor:
        return self.op("Placeholder", dtype=DataType.DT_INT64, shape=[])

    @cached_property
    def table(self) -> Tensor:
        return self.tensor(Wires(self.site).table.name, DataType.DT_RESOURCE)

    def store(self, key: Tensor, components: list[Tensor], *after: Tensor) -> Tensor:
        stored = super().store(key, components, *after)
        self.stores.append(stored.node)
        return stored

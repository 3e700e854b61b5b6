"""A step's usual wiring, as nodes to add to a master's graph."""

from __future__ import annotations

import dataclasses
from functools import cached_property

from tfclient._graphs import schema
from tfclient._graphs.builder import Tensor
from tfclient._graphs.prune import Subgraph, TensorSpec
from tfclient._graphs.spelling import split_tensor_name
from tfclient._recovery.wiring.step import Delivery, StepWires, StepWiring
from tfclient._recovery.wiring.wires import Site, Wires
from tfclient.proto import DataType


def table_graph(site: Site) -> schema.GraphDef:
    """A graph with only the result table, whose name makes it the one that the client looks in."""
    wires = Wires(site)
    with wires.device(site.device):
        _ = wires.table
    return wires.graph_def


def wire_master_step(
    subgraph: Subgraph, site: Site
) -> tuple[schema.GraphDef, StepWiring, list[str]]:
    """The nodes to add, the names to feed and fetch, and the targets to run."""
    fetches = tuple(dataclasses.replace(spec, source=_source(spec)) for spec in subgraph.fetches)
    wires = _MasterWires(site, subgraph.feeds, fetches, subgraph.targets)
    step = StepWires(wires, dataclasses.replace(subgraph, fetches=fetches), {})
    with wires.device(site.device):
        wiring = step.build(schema.GraphDef(), Delivery.REPLY)
    wiring = dataclasses.replace(wiring, feed_keys=[_source(feed) for feed in subgraph.feeds])
    # Unless they are named, the master's optimiser may drop targets that have no side effects.
    fed = {split_tensor_name(feed.source)[0] for feed in subgraph.feeds}
    targets = [target for target in subgraph.targets if target not in fed]
    return wires.graph_def, wiring, [*wires.stores, *targets]


def _source(spec: TensorSpec) -> str:
    """The tensor in the whole graph, where a fed one has no stand-in."""
    node, slot = split_tensor_name(spec.name)
    return f"{node}:{slot}"


class _MasterWires(Wires):
    """The master adds the sends and receives, so tensors go by name."""

    def __init__(self, site: Site, *identity: object) -> None:
        super().__init__(site, *identity)
        self.stores: list[str] = []

    def receive(self, name: str, dtype: DataType) -> tuple[Tensor, str]:
        """The ticket is the only new input. The master feeds the user's tensors where they are."""
        return self._ticket, f"{self._ticket.node}:0"

    def offer(self, name: str, tensor: Tensor, *after: Tensor) -> str:
        return f"{tensor.node}:{tensor.index}"

    @cached_property
    def _ticket(self) -> Tensor:
        return self.op("Placeholder", dtype=DataType.DT_INT64, shape=[])

    @cached_property
    def table(self) -> Tensor:
        return self.tensor(Wires(self.site).table.name, DataType.DT_RESOURCE)

    def store(self, key: Tensor, components: list[Tensor], *after: Tensor) -> Tensor:
        stored = super().store(key, components, *after)
        self.stores.append(stored.node)
        return stored

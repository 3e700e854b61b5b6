"""The small graphs that look after a session's result table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfclient._recovery.wiring.wires import Site, Wires
from tfclient.proto import DataType


class TableGraph(NamedTuple):
    """A serialised graph with int64 feeds."""

    graph: bytes
    feed_keys: list[str]
    output_keys: list[str]

    @classmethod
    def of(cls, wires: Wires, output_keys: list[str]) -> TableGraph:
        return cls(wires.SerializeToString(), wires.input_keys, output_keys)


def sweeper(site: Site) -> TableGraph:
    """Removes the fed keys, and gives those that remain."""
    wires = Wires(site, "sweeper")
    with wires.device(site.device):
        [unwanted] = wires.inputs("unwanted")
        removed = wires.op("LookupTableRemoveV2", wires.table, unwanted)
        keys = wires.op(
            "LookupTableExportV2",
            wires.table,
            after=[removed],
            Tkeys=DataType.DT_INT64,
            Tvalues=DataType.DT_VARIANT,
        )
        return TableGraph.of(wires, [wires.offer("keys", keys)])


def liveness(site: Site) -> TableGraph:
    """Succeeds while the step with the fed key runs, and fails with NOT_FOUND afterwards."""
    wires = Wires(site, "liveness")
    with wires.device(site.device):
        [first_key] = wires.inputs("first_key")
        handle, flow = wires.load(first_key, [DataType.DT_RESOURCE, DataType.DT_FLOAT])
        size = wires.op("TensorArraySizeV3", handle, flow)
        return TableGraph.of(wires, [wires.offer("size", size)])


def reader(site: Site, dtypes: Sequence[DataType], indices: Sequence[int]) -> TableGraph:
    """Sends the components at `indices` of the entry with the fed key."""
    wires = Wires(site, "reader", dtypes, indices)
    with wires.device(site.device):
        [key] = wires.inputs("key")
        components = wires.load(key, list(dtypes))
        return TableGraph.of(wires, [wires.offer(str(i), components[i]) for i in indices])

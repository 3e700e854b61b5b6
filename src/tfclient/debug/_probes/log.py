"""The queues that probes write to, one on each device, and the graph that empties them.

A probe enqueues a batch of rows, which stay together. Each row is a FULL_HEALTH summary of one
tensor, and the first row of a batch has the number of the probe's site as its tensor id.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfclient._graphs import schema
from tfclient._graphs.builder import GraphBuilder
from tfclient._graphs.namespace import marked
from tfclient.proto import DataType

ROW_WIDTH = 11
SITE, SIZE, NEG_INF, POS_INF, NAN = 0, 4, 5, 6, 7
# A step waits while its queue is full, so this bounds the worker's memory for any length of loop.
CAPACITY = 16_384


@dataclass(frozen=True)
class LogName:
    """Names one set of queues, and all that is copied to write to them."""

    number: int = field(default_factory=lambda: secrets.randbits(63))

    def mark(self, name: str) -> str:
        return marked(name, self.number)

    @property
    def queue_attrs(self) -> dict[str, Any]:
        return {
            "component_types": [DataType.DT_DOUBLE],
            "shapes": [[ROW_WIDTH]],
            "capacity": CAPACITY,
            "shared_name": f"tfclient_probes_{self.number}",
        }


class Drain(NamedTuple):
    """A graph that reads the queues without ever waiting.

    Attributes:
        graph_def: The graph.
        rows: For each device, the fetch that takes all that its queue holds.
        shut: The targets that make every later write fail.
    """

    graph_def: schema.GraphDef
    rows: dict[str, str]
    shut: list[str]


def build_drain(log: LogName, devices: Sequence[str]) -> Drain:
    """Build the reading side of the queues on some CPU devices."""
    graph = GraphBuilder(f"tfclient_probes_{log.number}/")
    rows, shut = {}, []
    for device in devices:
        with graph.device(device):
            queue = graph.op("FIFOQueueV2", **log.queue_attrs)
            size = graph.op("QueueSizeV2", queue)
            taken = graph.op("QueueDequeueManyV2", queue, size, component_types=["float64"])
            rows[device] = taken.name
            shut.append(graph.op("QueueCloseV2", queue, cancel_pending_enqueues=True).name)
    return Drain(graph.graph_def, rows, shut)

"""The graphs that the members of a collective group run.

Each worker also holds a ledger that all clients share, and that lasts as long as its process. It
counts the group keys handed out, and lists the incarnation of each peer that the worker has met.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfclient._graphs.builder import GraphBuilder, Tensor
from tfclient._values.dtypes import dtype_name
from tfclient._values.names import RendezvousKey
from tfclient.errors import InvalidArgument
from tfclient.proto import DataType, DeviceAttributes

MERGE_OPS = {"sum": "Add", "product": "Mul", "min": "Min", "max": "Max", "mean": "Add"}
GATHER, BROADCAST = "gather", "broadcast"

_EVERYWHERE = (
    DataType.DT_HALF,
    DataType.DT_FLOAT,
    DataType.DT_DOUBLE,
    DataType.DT_INT32,
    DataType.DT_INT64,
)
_DTYPES = {
    **dict.fromkeys(MERGE_OPS, (*_EVERYWHERE, DataType.DT_BFLOAT16)),
    GATHER: _EVERYWHERE,
    BROADCAST: (*_EVERYWHERE, DataType.DT_BOOL),
}
_INTEGERS = frozenset({DataType.DT_INT32, DataType.DT_INT64})
# Resetting a server clears only its default container.
_CONTAINER = "tfclient"
_GROUP_COUNT = "groups"


class FormedGroup(NamedTuple):
    """A formed group.

    Attributes:
        key: Its group key.
        incarnations: Each member's, by device name, in member order.
        ranks: The place that TensorFlow gave each member.
    """

    key: int
    incarnations: Mapping[str, int]
    ranks: Sequence[int]


class Operation(NamedTuple):
    """What the members do together. `kind` is one of `MERGE_OPS`, `GATHER` or `BROADCAST`."""

    kind: str
    dtype: DataType

    def check(self) -> None:
        if self.dtype not in _DTYPES[self.kind]:
            known = ", ".join(map(dtype_name, _DTYPES[self.kind]))
            raise InvalidArgument(
                f"TensorFlow has no collective {self.kind} for {dtype_name(self.dtype)}, "
                f"only for {known}"
            )

    @property
    def working_dtype(self) -> DataType:
        """What travels between members. A mean's sum would overflow, or truncate, in its own."""
        if self.kind != "mean" or self.dtype == DataType.DT_DOUBLE:
            return self.dtype
        return DataType.DT_DOUBLE if self.dtype in _INTEGERS else DataType.DT_FLOAT

    @property
    def result_dtype(self) -> DataType:
        return self.working_dtype if self.dtype in _INTEGERS else self.dtype


def collective(formed: FormedGroup, operation: Operation, *, has_input: bool) -> GraphBuilder:
    """Gives the flat result `y` from the feeds `x` and `instance`.

    A member without an input, which receives a broadcast, is fed the element count as `x`.
    """
    g = GraphBuilder()
    instance = g.placeholder("instance", "int32", ())
    met = np.array(list(formed.incarnations.values()), np.uint64).view(np.int64)
    noted = g.op("LookupTableInsertV2", _ledger(g), list(formed.incarnations), met)
    size = len(formed.ranks)
    keys = size, formed.key, g.op("Identity", instance, after=noted)
    if not has_input:
        shape = g.placeholder("x", "int64", (1,))
        g.op("CollectiveBcastRecvV2", *keys, shape, T=operation.dtype, name="y")
        return g
    x = g.op("Reshape", g.placeholder("x", operation.dtype), [-1])
    if operation.kind == BROADCAST:
        y = g.op("CollectiveBcastSendV2", x, *keys)
    elif operation.kind == GATHER:
        y = g.op("CollectiveGatherV2", x, *keys, [])
        if list(formed.ranks) != sorted(formed.ranks):
            y = g.op("GatherV2", g.op("Reshape", y, [size, -1]), list(formed.ranks), 0)
    else:
        y = g.op(
            "CollectiveReduceV2",
            _cast(g, x, operation.working_dtype),
            *keys,
            [],
            merge_op=MERGE_OPS[operation.kind],
            final_op="Div" if operation.kind == "mean" else "Id",
        )
    g.op("Identity", _cast(g, y, operation.result_dtype), name="y")
    return g


def ledger_reader(devices: Sequence[str]) -> GraphBuilder:
    """Gives `met`, the incarnation in which each device was met or zero, and a new `serial`."""
    g = GraphBuilder()
    ledger, zero = _ledger(g), g.constant(0, "int64")
    g.op("LookupTableFindV2", ledger, list(devices), zero, name="met")
    lock = g.op("MutexLock", g.op("MutexV2", container=_CONTAINER, shared_name="ledger_lock"))
    count = g.op("LookupTableFindV2", ledger, _GROUP_COUNT, zero, after=lock)
    counted = g.op("LookupTableInsertV2", ledger, _GROUP_COUNT, g.op("AddV2", count, 1))
    g.op("Identity", count, name="serial", after=g.op("ConsumeMutexLock", lock, after=counted))
    return g


def stopper(device: str) -> bytes:
    """Fails, and so cancels all that runs, or starts later, under the same step id."""
    g = GraphBuilder()
    with g.device(device):
        g.op("Assert", False, ["the client gave up on this collective"], name="stop_collective")
    return g.SerializeToString()


def caller(device: str, peer: DeviceAttributes) -> bytes:
    """Asks a peer for a tensor of another incarnation, which it refuses at once."""
    g = GraphBuilder()
    key = RendezvousKey(peer.name, peer.incarnation ^ 1, device, "call")
    # The worker caches a receive's kernel by its name, so each peer's needs its own.
    g.recv(key, "int32", name=f"call_{peer.incarnation}")
    return g.SerializeToString()


def _ledger(g: GraphBuilder) -> Tensor:
    return g.op(
        "MutableHashTableV2",
        name="ledger",
        container=_CONTAINER,
        shared_name="ledger",
        key_dtype=DataType.DT_STRING,
        value_dtype=DataType.DT_INT64,
    )


def _cast(g: GraphBuilder, tensor: Tensor, dtype: Any) -> Tensor:
    return tensor if tensor.dtype == dtype else g.op("Cast", tensor, DstT=dtype)

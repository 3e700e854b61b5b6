"""Put a graph on the devices of one worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfclient._graphs import schema
from tfclient._values.names import DeviceName
from tfclient.errors import InvalidArgument

# The job of a process that ran outside any cluster, which exported graphs often still name.
_LOCAL_JOB = "localhost"


def place(
    graph_def: schema.GraphDef, devices: Sequence[str], default: str, *, foreign_ok: bool = False
) -> None:
    """Give every top-level node, and every pinned node in a function, one of a worker's devices.

    `default` takes nodes that name no device, or one that the worker lacks. A node that is pinned
    to another task is refused, or with `foreign_ok` moved here.
    """
    placer = _Placer(devices, default, foreign_ok)
    chosen: dict[str, str] = {}

    def pin(node: schema.NodeDef) -> None:
        requested = node.device
        if requested not in chosen:
            chosen[requested] = placer.choose(requested, node.name)
        node.device = chosen[requested]

    for node in graph_def.node:
        pin(node)
    # The worker places the rest of a function's nodes, beside the resources that they use.
    for function in graph_def.library.function:
        for node in function.node_def:
            if node.device:
                pin(node)


class _Placer:
    def __init__(self, devices: Sequence[str], default: str, foreign_ok: bool) -> None:
        self._devices = list(devices)
        self._foreign_ok = foreign_ok
        found = next(filter(DeviceName.parse(default).matches, devices), None)
        if found is None:
            raise InvalidArgument(f"the worker has no device {default!r}, only {self._devices}")
        self._default = found
        self._home = DeviceName.parse(found)

    def choose(self, requested: str, node: str) -> str:
        try:
            wanted = DeviceName.parse(requested)
        except InvalidArgument as error:
            raise InvalidArgument(f"node {node!r}: {error.message}") from None
        is_here = replace(wanted, type=None, index=None).matches(self._home)
        is_exported = wanted.job == _LOCAL_JOB != self._home.job
        if not (is_here or is_exported or self._foreign_ok):
            raise InvalidArgument(
                f"node {node!r} is pinned to {requested!r}, but this worker is "
                f"{self._home.task_name}; run a graph that spans tasks with cluster.load"
            )
        local = DeviceName(type=wanted.type, index=wanted.index)
        return next(filter(local.matches, [self._default, *self._devices]), self._default)

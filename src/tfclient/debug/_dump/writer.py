"""Writes one step as a tfdbg2 dump that TensorFlow and TensorBoard open. It blocks."""

import os
import secrets
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tfclient._files import as_path, file_errors
from tfclient._graphs import schema
from tfclient.debug._dump import files
from tfclient.debug._dump.records import frame
from tfclient.proto import DataType, TensorDebugMode

_STAGING = ".tfdbg_partial"
_FULL_HEALTH = struct.Struct("<11d")


class OpRecord(NamedTuple):
    """A node of a graph or function body.

    Attributes:
        name: Unique in its graph. Give a function's arguments as ops of type `Placeholder`.
        type: The op type.
        inputs: Tensors of the same graph, as `node` or `node:slot`. Control inputs are dropped.
        device: The full device name.
        num_outputs: Raised as needed to cover every slot that is consumed or traced.
    """

    name: str
    type: str
    inputs: Sequence[str]
    device: str
    num_outputs: int = 1


class GraphRecord(NamedTuple):
    """The top level, or a function body. `outer` is a caller, which must come earlier."""

    name: str
    ops: Sequence[OpRecord]
    outer: str | None = None


class TraceRecord(NamedTuple):
    """The health of one tensor, once.

    Attributes:
        graph: The name of the op's graph.
        op: The op's name.
        slot: Which output.
        summary: The 11 numbers from DebugNumericSummaryV2 in FULL_HEALTH mode. The first two are
            replaced by the dump's own tensor id and device id.
        device: Where it ran, if that is not the op's device.
    """

    graph: str
    op: str
    slot: int
    summary: Sequence[float]
    device: str = ""


def check_writable(folder: str | os.PathLike[str]) -> Path:
    """Creates the folder if need be, proves that it takes files, and returns its absolute path."""
    path = as_path(folder, "a dump's folder")
    with file_errors("write a dump to", path):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        return path.absolute()


def write_dump(
    folder: str | os.PathLike[str],
    devices: Iterable[str],
    graphs: Sequence[GraphRecord],
    traces: Iterable[TraceRecord],
    *,
    tensorflow_version: str = "unknown",
) -> Path:
    """Writes a whole dump or nothing, and returns the folder that holds it.

    TensorFlow's reader refuses a folder with two runs in it. So when `folder` already holds a
    dump, this one goes in the first free subfolder of `dump-2`, `dump-3` and so on. Device ids
    count from 1 in the order of `devices`, and `traces` come in the order of execution.
    """
    root = check_writable(folder)
    now = time.time()
    run = _Run(devices, graphs, list(traces))
    metadata = {
        "tensorflow_version": tensorflow_version,
        "file_version": "debug.Event:1",
        "tfdbg_run_id": run.id,
    }
    # Readers find a dump by its metadata file, so that appears last.
    contents: dict[str, Iterable[Mapping[str, Any]]] = {
        files.SOURCE_FILES: (),
        files.STACK_FRAMES: (),
        files.EXECUTIONS: (),
        files.GRAPHS: run.graph_events(),
        files.TRACES: run.trace_events(),
        files.METADATA: [{"debug_metadata": metadata}],
    }
    stem = f"{files.PREFIX}{int(now):010d}.{socket.gethostname()}"
    with file_errors("write a dump to", root), _claim(root) as staging:
        for suffix, events in contents.items():
            with (staging / (stem + suffix)).open("xb") as file:
                for fields in events:
                    event = schema.DebugEvent(wall_time=now, **fields)
                    file.write(frame(event.SerializeToString()))
        _publish(staging, [stem + suffix for suffix in contents])
    return staging.parent


@contextmanager
def _claim(root: Path) -> Iterator[Path]:
    """Yields a staging folder inside the first folder that has no dump and no other writer."""
    for number in count(1):
        folder = files.nth_folder(root, number)
        if folder.is_file() or _holds_dump(folder):
            continue
        staging = folder / _STAGING
        try:
            staging.mkdir(parents=True)
        except FileExistsError:
            continue
        try:
            # Another writer may have finished between the first look and the claim.
            if not _holds_dump(folder):
                yield staging
                return
        finally:
            shutil.rmtree(staging)


def _holds_dump(folder: Path) -> bool:
    return any(folder.glob(f"{files.PREFIX}*"))


def _publish(staging: Path, names: Sequence[str]) -> None:
    try:
        for name in names:
            (staging / name).rename(staging.parent / name)
    except BaseException:
        for name in names:
            (staging.parent / name).unlink(missing_ok=True)
        raise


def _data_inputs(op: OpRecord) -> list[tuple[str, int]]:
    parts = (name.partition(":") for name in op.inputs if not name.startswith("^"))
    return [(node, int(slot or 0)) for node, _, slot in parts]


class _Run:
    """Numbers the devices and tensors of a step, and spells its events."""

    def __init__(
        self, devices: Iterable[str], graphs: Sequence[GraphRecord], traces: list[TraceRecord]
    ) -> None:
        self.id = secrets.token_hex(4)
        self._graphs = graphs
        self._traces = traces
        self._graph_ids = {graph.name: f"{self.id}-{n}" for n, graph in enumerate(graphs)}
        self._ops = {(graph.name, op.name): op for graph in graphs for op in graph.ops}

        names = [*devices, *(op.device for op in self._ops.values())]
        names += (trace.device for trace in traces)
        self._device_ids = dict(zip(dict.fromkeys(filter(None, names)), count(1)))

        # TensorBoard indexes an op's outputs by every slot that is consumed.
        outputs = {key: op.num_outputs for key, op in self._ops.items()}
        used = {(trace.graph, trace.op, trace.slot) for trace in traces}
        for (graph, _), op in self._ops.items():
            used.update((graph, node, slot) for node, slot in _data_inputs(op))
        for graph, node, slot in used:
            if (graph, node) in outputs:
                outputs[graph, node] = max(outputs[graph, node], slot + 1)
        ids = count(1)
        self._tensor_ids = {key: [next(ids) for _ in range(n)] for key, n in outputs.items()}

    def graph_events(self) -> Iterator[Mapping[str, Any]]:
        for name, number in self._device_ids.items():
            yield {"debugged_device": {"device_name": name, "device_id": number}}
        for graph in self._graphs:
            identity = {"graph_id": self._graph_ids[graph.name], "graph_name": graph.name}
            outer = "" if graph.outer is None else self._graph_ids[graph.outer]
            yield {"debugged_graph": {**identity, "outer_context_id": outer}}
            for op in graph.ops:
                tensor_ids = self._tensor_ids[graph.name, op.name]
                yield {
                    "graph_op_creation": {
                        **identity,
                        "op_type": op.type,
                        "op_name": op.name,
                        "device_name": op.device,
                        "input_names": [f"{node}:{slot}" for node, slot in _data_inputs(op)],
                        "num_outputs": len(tensor_ids),
                        "output_tensor_ids": tensor_ids,
                    }
                }

    def trace_events(self) -> Iterator[Mapping[str, Any]]:
        for trace in self._traces:
            device = trace.device or self._ops[trace.graph, trace.op].device
            tensor_id = self._tensor_ids[trace.graph, trace.op][trace.slot]
            content = _FULL_HEALTH.pack(
                tensor_id, self._device_ids.get(device, -1), *trace.summary[2:]
            )
            yield {
                "graph_execution_trace": {
                    "tfdbg_context_id": self._graph_ids[trace.graph],
                    "op_name": trace.op,
                    "output_slot": trace.slot,
                    "tensor_debug_mode": TensorDebugMode.FULL_HEALTH.value,
                    "device_name": device,
                    "tensor_proto": {
                        "dtype": DataType.DT_DOUBLE.value,
                        "tensor_shape": {"dim": [{"size": 11}]},
                        "tensor_content": content,
                    },
                }
            }

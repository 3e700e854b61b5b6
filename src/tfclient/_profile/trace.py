"""A timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

import heapq
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from tfclient._files import as_path, whole_file
from tfclient._graphs import schema
from tfclient._profile.table import short_device
from tfclient._profile.timeline import Run, Timeline
from tfclient._values.dtypes import dtype_name

Event = dict[str, Any]

_LANE_KINDS = ("Step", "Calls", "Ops", "Sends", "Receives")
_BATCH = 2000


def write_trace(timeline: Timeline, path: str | os.PathLike[str]) -> None:
    """Write the trace, whole or not at all."""
    events = trace_events(timeline)
    with whole_file(as_path(path, "a trace file")) as file:
        file.write(b'{"displayTimeUnit":"ms","traceEvents":[')
        separator = b""
        while batch := list(islice(events, _BATCH)):
            file.write(separator + json.dumps(batch, separators=(",", ":"))[1:-1].encode())
            separator = b",\n"
        file.write(b"]}\n")


def trace_events(timeline: Timeline) -> Iterator[Event]:
    """A process for the client and one for each device, with arrows between the devices."""
    devices = sorted({*timeline.runs, *(transfer.source for transfer in timeline.transfers)})
    client = _Process(1, "Client")
    processes = {
        device: _Process(pid, short_device(device)) for pid, device in enumerate(devices, 2)
    }
    yield from _phases(client, timeline)
    for device, runs in timeline.runs.items():
        process = processes[device]
        for run in runs:
            args = {"op": run.op, "outputs": _outputs(run)}
            yield process.slice(
                "Calls" if run.is_call else "Ops", run.name, run.start, run.end, args
            )
        yield from _memory(process, runs, timeline.origins[device])
    for number, transfer in enumerate(timeline.transfers, 1):
        name, start, end = transfer.name, transfer.start, max(transfer.end, transfer.start + 1000)
        details = {"bytes": transfer.bytes, "from": transfer.source, "to": transfer.destination}
        sent = processes[transfer.source].slice("Sends", f"send {name}", start, end, details)
        received = processes[transfer.destination].slice(
            "Receives", f"receive {name}", start, end, details
        )
        # Each end of an arrow attaches to the slice around it, so it keeps clear of the edges.
        arrow = {"cat": "transfer", "name": name, "id": number}
        yield sent
        yield received
        yield {**arrow, "ph": "s", **_place(sent, start + 100)}
        yield {**arrow, "ph": "f", "bp": "e", **_place(received, end - 100)}
    for process in client, *processes.values():
        yield from process.labels()


class _Process:
    """Lays slices out on lanes. Those of one kind must come in order of starting."""

    def __init__(self, pid: int, name: str) -> None:
        self.pid = pid
        # Perfetto cuts a name that starts with a slash down to its last part.
        self._name = name.removeprefix("/")
        self._lanes: list[tuple[str, int]] = []
        self._busy: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._free: defaultdict[str, list[int]] = defaultdict(list)

    def slice(self, kind: str, name: str, start: int, end: int, args: Event) -> Event:
        busy, free = self._busy[kind], self._free[kind]
        while busy and busy[0][0] < start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(self._lanes))
            self._lanes.append((kind, len(busy) + 1))
        lane = heapq.heappop(free)
        heapq.heappush(busy, (end, lane))
        return {
            "ph": "X",
            "cat": kind,
            "name": name,
            "pid": self.pid,
            "tid": self._tid(lane),
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            "args": args,
        }

    def labels(self) -> Iterator[Event]:
        process = {"ph": "M", "pid": self.pid}
        yield {**process, "name": "process_name", "args": {"name": self._name}}
        yield {**process, "name": "process_sort_index", "args": {"sort_index": self.pid}}
        for lane, (kind, number) in enumerate(self._lanes):
            thread = {**process, "tid": self._tid(lane)}
            name = kind if number == 1 else f"{kind} {number}"
            order = _LANE_KINDS.index(kind) * len(self._lanes) + number
            yield {**thread, "name": "thread_name", "args": {"name": name}}
            yield {**thread, "name": "thread_sort_index", "args": {"sort_index": order}}

    def _tid(self, lane: int) -> int:
        # Perfetto takes a thread whose id is its process's for the main one.
        return 10_000 + lane


def _place(event: Event, time: int) -> Event:
    return {"pid": event["pid"], "tid": event["tid"], "ts": time / 1000}


def _phases(client: _Process, timeline: Timeline) -> Iterator[Event]:
    """The call, cut where the first of the user's nodes started and where the last one ended."""
    spans = [runs for runs in timeline.runs.values() if runs]
    first = min((runs[0].start for runs in spans), default=0)
    last = max((run.end for runs in spans for run in runs), default=0)
    edges = 0, first, last, timeline.duration
    for name, start, end in zip(("feed", "run", "fetch"), edges, edges[1:], strict=False):
        if end > start:
            yield client.slice("Step", name, start, end - 1, {})


def _memory(process: _Process, runs: Iterable[Run], origin: int) -> Iterator[Event]:
    """A counter for each allocator: the bytes that the step's nodes hold."""
    changes: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for run in runs:
        for memory in run.stats.memory[:]:
            by_time = changes[memory.allocator_name]
            for record in memory.allocation_records[:]:
                by_time[record.alloc_micros] += record.alloc_bytes
    for allocator, by_time in changes.items():
        name, held = f"Memory ({allocator})", 0
        for micros, change in sorted(by_time.items()):
            held += change
            time = max(micros * 1000 - origin, 0) / 1000
            yield {"ph": "C", "name": name, "pid": process.pid, "ts": time, "args": {"bytes": held}}


def _outputs(run: Run) -> str:
    tensors = [output.tensor_description for output in run.stats.output[:]]
    return ", ".join([_describe(each.dtype, each.shape.SerializeToString()) for each in tensors])


@lru_cache(maxsize=1024)
def _describe(dtype: int, shape: bytes) -> str:
    sizes = [dim.size for dim in schema.TensorShapeProto.FromString(shape).dim]
    return f"{dtype_name(dtype)}{sizes}"

"""Small dumps for tests: through the writer, and event by event."""

import numpy as np

from tfclient._graphs import schema
from tfclient._values.tensors import from_numpy
from tfclient.debug._dump import files
from tfclient.debug._dump.records import frame
from tfclient.debug._dump.writer import GraphRecord, OpRecord, TraceRecord, write_dump

CPU0 = "/job:worker/replica:0/task:0/device:CPU:0"
CPU1 = "/job:worker/replica:0/task:1/device:CPU:0"


def full_health(nan=0, pos_inf=0, neg_inf=0):
    return [-1, -1, 1, 1, 4, neg_inf, pos_inf, nan, 0, 0, 4 - nan - pos_inf - neg_inf]


def write_step(folder, nan=1):
    """Writes a step whose function body takes the log of a slice on a second task."""
    main = [OpRecord("x", "Placeholder", [], CPU0), OpRecord("y", "Neg", ["call", "^x"], CPU0)]
    main.append(OpRecord("call", "PartitionedCall", ["x"], CPU0))
    body = [
        OpRecord("arg", "Placeholder", [], CPU1),
        OpRecord("parts", "Unpack", ["arg"], CPU1),
        OpRecord("log", "Log", ["parts:1"], CPU1),
    ]
    traces = [
        TraceRecord("main", "x", 0, full_health()),
        TraceRecord("body", "parts", 1, full_health()),
        TraceRecord("body", "log", 0, full_health(nan)),
        TraceRecord("main", "y", 0, full_health(nan)),
    ]
    graphs = [GraphRecord("main", main), GraphRecord("body", body, outer="main")]
    return write_dump(folder, [CPU0], graphs, traces, tensorflow_version="2.22.1")


def file_of(folder, suffix):
    (path,) = folder.glob(f"*{suffix}")
    return path


def graph(*ops):
    """The events of a top-level graph, from (name, type, *inputs)."""
    events = [{"debugged_graph": {"graph_id": "g"}}]
    for name, op_type, *inputs in ops:
        op = {"graph_id": "g", "op_name": name, "op_type": op_type, "input_names": inputs}
        events.append({"graph_op_creation": op})
    return events


def trace(name, value, mode="FULL_HEALTH", device=CPU0, time=0.0):
    array = value if isinstance(value, np.ndarray) else np.array(value, float)
    fields = {
        "tfdbg_context_id": "g",
        "op_name": name,
        "tensor_debug_mode": mode,
        "tensor_proto": schema.TensorProto.FromString(bytes(from_numpy(array))),
        "device_name": device,
    }
    return {"wall_time": time, "graph_execution_trace": fields}


def write_events(folder, graphs=(), traces=(), host="a", run_id="run"):
    contents = dict.fromkeys([files.SOURCE_FILES, files.STACK_FRAMES, files.EXECUTIONS], ())
    contents[files.METADATA] = [{"debug_metadata": {"tfdbg_run_id": run_id}}]
    contents |= {files.GRAPHS: graphs, files.TRACES: traces}
    for suffix, events in contents.items():
        records = (frame(schema.DebugEvent(**event).SerializeToString()) for event in events)
        (folder / f"tfdbg_events.1.{host}{suffix}").write_bytes(b"".join(records))
    return folder

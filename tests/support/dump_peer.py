"""Run as a child process: TensorFlow writes dumps, then it and TensorBoard read ours.

Usage: dump_peer.py FOLDER. Ours is in FOLDER/ours, and the results go to FOLDER/seen.json.
"""

import json
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import tensorflow as tf
from tensorflow.python.debug.lib import debug_events_monitors, debug_events_reader

ROOT = Path(sys.argv[1])
MODES = ("NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR")


@contextmanager
def dumping(name, mode="FULL_HEALTH", buffer=-1, **options):
    tf.debugging.experimental.enable_dump_debug_info(str(ROOT / name), mode, buffer, **options)
    yield
    tf.debugging.experimental.disable_dump_debug_info()


def masked_loop():
    """A deliberate -inf, then a NaN in the second iteration, in a function called by the loop."""

    @tf.function
    def inner(x):
        return tf.math.log(x + 1.0, name="culprit") * 3.0

    @tf.function
    def model(x):
        total = tf.nn.softmax(tf.constant([0.0, float("-inf")], name="mask") + x)
        for i in tf.range(3):
            total += inner(x - tf.cast(i, tf.float32) * 5.0)
        return total * 2.0

    return model(tf.constant([1.0, 2.0])) + 1.0


def eager_nan(passes):
    x = tf.sqrt(tf.constant([1.0, 4.0]) - 2.0)
    for _ in range(passes):
        x = x * 2.0


def steps(count, first_bad):
    @tf.function
    def step(x):
        return tf.tanh(tf.math.log(x, name="culprit") * 2.0) * 3.0

    for number in range(count):
        step(tf.constant(1.0 if number < first_bad else -1.0))


def nan_before_a_long_loop():
    @tf.function
    def model(x):
        x = tf.math.log(x)
        for _ in tf.range(50):
            x = tf.tanh(x * 2.0)
        return x

    model(tf.constant(-1.0))


def nan_handed_from_call_to_call():
    step = tf.function(lambda x: tf.tanh(tf.math.log(x)))
    x = tf.constant(-1.0)
    for _ in range(10):
        x = step(x)


def read(folder):
    with debug_events_reader.DebugDataReader(str(folder)) as reader:
        # TensorFlow's monitor deadlocks on FULL_TENSOR traces.
        monitored = folder.name != "FULL_TENSOR"
        alerts = debug_events_monitors.InfNanMonitor(reader).alerts() if monitored else []
        reader.update()
        return {
            "version": reader.tensorflow_version(),
            "devices": reader.device_name_map(),
            "ops": [
                [op.graph_id, op.op_name, op.op_type, list(op.input_names or ())]
                for op in reader.graph_op_digests()
            ],
            "traces": [
                [trace.op_name, trace.op_type, trace.output_slot, trace.device_name]
                for trace in reader.graph_execution_traces()
            ],
            "executions": [execution.op_type for execution in reader.executions()],
            "alerts": [[alert.op_type, alert.num_nan] for alert in alerts],
        }


def read_with_tensorboard(folder):
    from tensorboard.plugins.debugger_v2 import debug_data_multiplexer as backend

    # The backend would otherwise load in a thread, with no way to wait for it.
    backend.run_repeatedly_in_background = lambda load, _: (load(), None)
    multiplexer = backend.DebuggerV2EventMultiplexer(str(folder))
    (run,) = multiplexer.Runs()
    traces = multiplexer.GraphExecutionData(run, 0, -1)["graph_executions"]
    ops = [multiplexer.GraphOpInfo(run, each["graph_id"], each["op_name"]) for each in traces]
    return {
        "alerts": multiplexer.Alerts(run, 0, -1)["num_alerts"],
        "graphs": [multiplexer.GraphInfo(run, each["graph_id"])["name"] for each in traces],
        "consumers": [op["consumers"] for op in ops],
        "executions": multiplexer.ExecutionData(run, 0, -1)["executions"],
        "files": multiplexer.SourceFileList(run),
    }


for mode in MODES:
    with dumping(mode, mode):
        masked_loop()
with dumping("eager"):
    eager_nan(passes=3)
with dumping("eager_dropped", buffer=5):
    eager_nan(passes=20)
with dumping("finite"):
    steps(3, first_bad=3)
with dumping("recent", buffer=13):
    steps(20, first_bad=19)
with dumping("recurring", buffer=13):
    steps(20, first_bad=0)
for size in range(20, 25):
    with dumping(f"dropped_{size}", buffer=size):
        nan_before_a_long_loop()
with dumping("handed_on", buffer=12):
    nan_handed_from_call_to_call()
with dumping("filtered", op_regex="Log|Tanh"):
    steps(1, first_bad=0)

seen = {name: read(ROOT / name) for name in (*MODES, "ours", "ours/dump-2")}
if find_spec("tensorboard"):
    seen["tensorboard"] = read_with_tensorboard(ROOT / "ours")
(ROOT / "seen.json").write_text(json.dumps(seen))

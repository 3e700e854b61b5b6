"""We read TensorFlow's dumps, and TensorFlow and TensorBoard read ours."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import dumps
from support.dumps import CPU0, CPU1, write_step

from tfclient.debug import Health, read_dump
from tfclient.errors import FailedPrecondition
from tfclient.proto import DebuggedDevice

COUNTED = ["CONCISE_HEALTH", "FULL_HEALTH", "FULL_TENSOR"]
WITHOUT_HEALTH = ["NO_TENSOR", "SHAPE"]
LOCAL_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("dumps")
    write_step(root / "ours")
    write_step(root / "ours", nan=3)
    peer = Path(dumps.__file__).with_name("dump_peer.py")
    subprocess.run([sys.executable, "-P", peer, root], check=True)
    return root


@pytest.fixture(scope="module")
def seen(root):
    return json.loads((root / "seen.json").read_text())


@pytest.mark.parametrize("mode", [*COUNTED, *WITHOUT_HEALTH, "CURT_HEALTH"])
def test_both_readers_see_the_same_records(root, seen, mode):
    dump, theirs = read_dump(root / mode), seen[mode]
    assert dump.devices == [DebuggedDevice(device_name=LOCAL_CPU, device_id=1)]
    ops = [
        [g.id, o.name, o.type, list(o.inputs)] for g in dump.graphs.values() for o in g.ops.values()
    ]
    assert sorted(ops) == sorted(theirs["ops"])
    traces = [[t.op.name, t.op.type, t.output_slot, t.device] for t in dump.traces()]
    assert traces == theirs["traces"]
    assert [each.op_type for each in dump.executions()] == theirs["executions"]
    summary = dump.summary()
    assert (summary.modes, summary.tensorflow_version) == ((mode,), theirs["version"])
    assert (summary.traces, summary.executions) == (len(traces), len(theirs["executions"]))
    assert summary.has_health == (mode not in WITHOUT_HEALTH)


@pytest.mark.parametrize("mode", COUNTED)
def test_a_nan_in_a_loop_is_found_behind_a_mask(root, mode):
    first, mask = read_dump(root / mode).check_numerics().findings
    assert (first.op_name, first.op_type, first.function) == ("culprit", "Log", "inner")
    assert (first.device, first.occurrence, first.health) == (LOCAL_CPU, 1, Health(2, nan=2))
    assert first.inputs == {"add:0": Health(2)}
    assert first.source.endswith('in inner: return tf.math.log(x + 1.0, name="culprit") * 3.0')
    assert (mask.op_name, mask.health) == ("mask", Health(2, neg_inf=1))


def test_a_mask_does_not_come_first_where_kinds_are_not_recorded(root):
    findings = read_dump(root / "CURT_HEALTH").check_numerics().findings
    assert [each.op_name for each in findings] == ["culprit", "mask"]
    assert findings[0].health == Health(uncounted=True)


def test_filters(root):
    check = read_dump(root / "FULL_HEALTH").check_numerics
    assert check(exclude_op_types="Log").first.op_name == "mask"
    assert check(names="ma*").first.op_name == "mask"
    assert check(exclude_names=["mask", "culprit"]).first is None
    assert check(op_types="Mul").first is None


@pytest.mark.parametrize("mode", WITHOUT_HEALTH)
def test_a_mode_without_health_says_so(root, mode):
    with pytest.raises(FailedPrecondition, match=f"no health data, because its mode is {mode}"):
        read_dump(root / mode).check_numerics()


def test_shapes_and_values(root):
    def mask(mode):
        return next(t.tensor for t in read_dump(root / mode).traces() if t.op.name == "mask")

    assert (mask("SHAPE").dtype, mask("SHAPE").shape) == ("float32", (2,))
    assert mask("FULL_HEALTH").shape == (None,)
    assert mask("FULL_TENSOR").value.tolist() == [0, -np.inf]
    assert mask("NO_TENSOR").value is None


def test_a_finite_run(root):
    assert read_dump(root / "finite").check_numerics().first is None


def test_eager_code(root):
    dump = read_dump(root / "eager")
    (finding,) = dump.check_numerics().findings
    assert (finding.op_type, finding.device) == ("Sqrt", LOCAL_CPU)
    assert (finding.health, finding.inputs) == (Health(2, nan=1), {"input 0": Health(2)})
    sub, sqrt, *_ = dump.executions()
    assert (sqrt.input_ids, sqrt.devices) == (sub.output_ids, (LOCAL_CPU,))
    assert sqrt.source.code == "x = tf.sqrt(tf.constant([1.0, 4.0]) - 2.0)"


@pytest.mark.parametrize("name", ["recent", "recurring", "filtered"])
def test_an_origin_is_found_in_a_partial_record(root, name):
    findings = read_dump(root / name).check_numerics().findings
    assert [each.op_name for each in findings] == ["culprit"]


@pytest.mark.parametrize(
    "name", ["eager_dropped", "handed_on", *(f"dropped_{n}" for n in range(20, 25))]
)
def test_nothing_is_blamed_for_an_origin_that_the_buffer_dropped(root, name):
    with pytest.raises(FailedPrecondition, match=r"not their origin.*circular_buffer_size=-1"):
        read_dump(root / name).check_numerics()


@pytest.mark.parametrize(("folder", "nan"), [("ours", 1), ("ours/dump-2", 3)])
def test_tensorflow_reads_ours(seen, folder, nan):
    theirs = seen[folder]
    assert (theirs["version"], theirs["devices"]) == ("2.22.1", {"1": CPU0, "2": CPU1})
    assert theirs["traces"] == [
        ["x", "Placeholder", 0, CPU0],
        ["parts", "Unpack", 1, CPU1],
        ["log", "Log", 0, CPU1],
        ["y", "Neg", 0, CPU0],
    ]
    assert theirs["alerts"] == [["Log", nan], ["Neg", nan]]


def test_tensorboard_reads_ours(seen):
    if "tensorboard" not in seen:
        pytest.skip("tensorboard is not installed")
    board = seen["tensorboard"]
    assert (board["alerts"], board["graphs"]) == (2, ["main", "body", "body", "main"])
    assert [[each["op_name"] for each in slot] for slot in board["consumers"][1]] == [[], ["log"]]
    assert board["executions"] == board["files"] == []

"""Dumps that one TensorFlow process cannot be made to write."""

import ml_dtypes
import numpy as np
import pytest
from support.dumps import CPU0, CPU1, file_of, full_health, graph, trace, write_events

from tfclient.debug import Health, read_dump
from tfclient.errors import InvalidArgument, Malformed, NoHealthData, NotFound

CHAIN = graph(("x", "Placeholder"), ("log", "Log", "x:0"), ("neg", "Neg", "log:0"))
NAN = full_health(nan=1)


def origins(folder):
    return [each.op_name for each in read_dump(folder).check_numerics().findings]


@pytest.mark.parametrize("second_clock", [3.0, 0.5], ids=["in step", "behind"])
def test_one_file_set_for_each_host(tmp_path, second_clock):
    def device(name, number):
        return {"debugged_device": {"device_name": name, "device_id": number}}

    first = [trace("x", full_health(), time=1), trace("log", NAN, time=2)]
    write_events(tmp_path, [device(CPU0, 1), *CHAIN], first, host="a.example")
    second = [trace("neg", NAN, device=CPU1, time=second_clock)]
    write_events(tmp_path, [device(CPU1, 2)], second, host="b")
    dump = read_dump(tmp_path)
    assert [each.device_name for each in dump.devices] == [CPU0, CPU1]
    assert dump.summary().hosts == ("a.example", "b")
    assert [each.time for each in dump.traces()] == sorted([1, 2, second_clock])
    assert origins(tmp_path) == ["log"]


def test_a_late_clock_does_not_move_the_blame_in_a_later_step(tmp_path):
    steps = list(enumerate([full_health(), NAN]))
    write_events(tmp_path, CHAIN, [trace("log", health, time=10 + n) for n, health in steps])
    late = [trace("neg", health, device=CPU1, time=n) for n, health in steps]
    write_events(tmp_path, [], late, host="b")
    assert origins(tmp_path) == ["log"]


def test_a_bad_feed_is_a_feed(tmp_path):
    write_events(tmp_path, CHAIN, [trace(name, NAN) for name in ("x", "log", "neg")])
    (finding,) = read_dump(tmp_path).check_numerics().findings
    assert (finding.op_name, finding.is_feed) == ("x", True)


def test_an_untraced_identity_does_not_hide_an_input(tmp_path):
    ops = graph(("a", "Log"), ("same", "Identity", "a:0"), ("b", "Neg", "same:0"), ("c", "Sqrt"))
    write_events(tmp_path, ops, [trace(name, NAN) for name in "abc"])
    assert origins(tmp_path) == ["a", "c"]


def test_traces_whose_graph_was_never_flushed(tmp_path):
    write_events(tmp_path, [], [trace("log", NAN), trace("neg", NAN)])
    assert origins(tmp_path) == ["log"]


@pytest.mark.parametrize(
    ("mode", "value", "health"),
    [
        ("REDUCE_INF_NAN_THREE_SLOTS", [-np.inf, 0, np.nan], Health(nan=1, neg_inf=1)),
        ("REDUCE_INF_NAN_THREE_SLOTS", [0, np.inf, 0], Health(pos_inf=1)),
        ("CONCISE_HEALTH", np.array([7, 9, 1, 2, 3], np.float32), Health(9, 3, 2, 1)),
        ("FULL_TENSOR", np.array([np.nan, -np.inf, 1], ml_dtypes.bfloat16), Health(3, 1, 0, 1)),
        ("FULL_TENSOR", np.array([complex(1, np.inf), np.nan], np.complex64), Health(2, 1, 1)),
    ],
)
def test_health_in_other_forms(tmp_path, mode, value, health):
    dump = read_dump(write_events(tmp_path, CHAIN, [trace("log", value, mode)]))
    assert next(dump.traces()).tensor.health == dump.check_numerics().first.health == health


def test_a_shape_of_high_rank_keeps_its_last_dimensions(tmp_path):
    write_events(tmp_path, CHAIN, [trace("x", [1, 3, 7, 1440, 1, 2, 3, 4, 5, 6], "SHAPE")])
    tensor = next(read_dump(tmp_path).traces()).tensor
    assert (tensor.dtype, tensor.shape) == ("int32", (None, 1, 2, 3, 4, 5, 6))


def test_a_summary_of_the_wrong_size_names_its_record(tmp_path):
    with pytest.raises(Malformed, match=r"offset 0 of .*traces': a FULL_HEALTH summary is 11"):
        origins(write_events(tmp_path, CHAIN, [trace("log", [1, 2])]))


def test_an_empty_dump_is_not_called_finite(tmp_path):
    with pytest.raises(NoHealthData, match="no health data"):
        origins(write_events(tmp_path, CHAIN))


def test_two_runs_in_one_folder_are_read_by_file(tmp_path):
    write_events(tmp_path, CHAIN, [trace("log", NAN)], host="a", run_id="one")
    write_events(tmp_path, CHAIN, [trace("log", full_health())], host="b", run_id="two")
    with pytest.raises(InvalidArgument, match=r"2 runs.*tfdbg_events\.1\.b\.metadata"):
        read_dump(tmp_path)
    assert origins(tmp_path / "tfdbg_events.1.a.metadata") == ["log"]
    assert origins(tmp_path / "tfdbg_events.1.b.graphs") == []


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(NotFound, match="nowhere"):
        read_dump(tmp_path / "nowhere")
    with pytest.raises(NotFound, match="no tfdbg2 dump"):
        read_dump(tmp_path)
    file_of(write_events(tmp_path, CHAIN), ".graph_execution_traces").unlink()
    with pytest.raises(NotFound, match="graph_execution_traces"):
        origins(tmp_path)

"""NaNs inside the functions, loops and branches that TensorFlow itself generates."""

import asyncio
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import numerics
from support.numerics import assert_dump_agrees, origins

from tfclient import Cluster, errors
from tfclient.debug._probes.log import CAPACITY

load = numerics.load


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numerics")
    script = Path(numerics.__file__).with_name("numerics_export.py")
    child = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return folder


@pytest.fixture(params=["functional", "v1"])
async def flow(request, load, made):
    return await load(made / f"{request.param}.pb")


@pytest.fixture
async def calls(load, made):
    return await load(made / "functional.pb")


async def test_a_nan_in_a_loop_in_a_function_of_a_keras_export(worker, made, tmp_path):
    async with worker.load_saved_model(made / "keras") as model:
        signature = model.signatures["serving_default"]
        clean = await signature.check_numerics({"given": [[9, 8]]})
        assert clean.first is None
        np.testing.assert_allclose(
            clean.outputs["result"], (await model({"given": [[9, 8]]}))["result"], rtol=1e-6
        )

        report = await signature.check_numerics({"given": [[9, 2.5]]}, dump_dir=tmp_path / "op")
        [found] = report.findings
        assert (found.op_name, found.op_type, found.occurrence) == ("while/planted", "Sqrt", 3)
        assert "while_body" in found.function
        assert "tfclient" not in str(report)
        assert (found.health.nan, found.health.size) == (1, 2)
        assert [health.is_finite for health in found.inputs.values()] == [True]
        assert_dump_agrees(tmp_path / "op", report)

        fed = await signature.check_numerics({"given": [[9, np.nan]]}, dump_dir=tmp_path / "feed")
        assert [(found.op_name, found.is_feed) for found in fed.findings] == [("given", True)]
        assert_dump_agrees(tmp_path / "feed", fed)


async def test_nested_loops_name_the_op_and_its_run(flow, tmp_path):
    clean = await flow.check({"x": 20}, "nested")
    assert clean.first is None
    assert clean.outputs == await flow.run({"x": 20}, "nested")
    report = await flow.check({"x": 4.5}, "nested", dump_dir=tmp_path)
    [found] = report.findings
    assert (found.op_name.rpartition("/")[2], found.occurrence) == ("planted", 5)
    assert_dump_agrees(tmp_path, report)


async def test_only_the_branch_that_is_taken_counts(flow):
    for fetch, k, expected in [
        ("branch", 0, []),
        ("branch", 1, ["Sqrt"]),
        ("chosen", 0, []),
        ("chosen", 1, ["Sqrt"]),
        ("chosen", 2, ["Log"]),
    ]:
        report = await flow.check({"x": -1, "k": k}, fetch)
        assert [found.op_type for found in report.findings] == expected
        np.testing.assert_equal(report.outputs[fetch], np.nan if expected else -2)


async def test_lists_and_control_flow_pass_a_bad_feed_on_without_blame(flow, tmp_path):
    fetches = ["listed", "nested", "branch", "chosen"]
    report = await flow.check({"x": np.nan, "k": 1}, fetches, dump_dir=tmp_path)
    assert origins(report) == ["x"]
    assert_dump_agrees(tmp_path, report)


async def test_a_loop_may_log_more_than_the_queue_holds(flow):
    turns = CAPACITY // 3
    report = await flow.check({"x": turns - 9.5, "k": turns}, "long")
    assert [found.occurrence for found in report.findings] == [turns - 9]


async def test_a_loop_that_times_out_still_reports_and_leaves_no_records(flow):
    await flow.check({"x": 1, "k": 1}, "long")
    with pytest.raises(errors.DeadlineExceeded) as caught:
        await flow.check({"x": 2.5, "k": 2**31 - 1}, "long", timeout=0.4)
    assert caught.value.report.first.occurrence == 3
    assert (await flow.check({"x": 9, "k": 5}, "long")).first is None


async def test_one_function_called_from_several_places(calls):
    reports = await asyncio.gather(*(calls.check({"x": x}, "thrice") for x in (-2, 2)))
    assert [origins(report) for report in reports] == [["log"], []]
    assert "logarithm" in reports[0].first.function
    assert origins(await calls.check({"x": 0}, "handed")) == ["truediv"]
    assert origins(await calls.check({"x": -1}, "paired")) == ["second"]


async def test_a_compiled_function_is_one_op_unless_xla_is_off(calls):
    whole = await calls.check({"x": -1}, "jitted")
    assert [found.op_type for found in whole.findings] == ["XlaLaunch"]
    assert origins(await calls.check({"x": np.nan}, "jitted")) == ["x"]
    assert origins(await calls.check({"x": -1}, "jitted", xla=False)) == ["log"]


async def test_variables_are_followed_into_functions(calls):
    await calls.run({"x": 5}, targets="set")
    assert (await calls.check({"x": 1}, "trained")).outputs == {"trained": 8}
    assert await calls.run({"x": 1}, "scaled") == {"scaled": 4}
    assert origins(await calls.check({"x": np.nan}, "trained")) == ["x"]
    for fetch in ("scaled", "trained"):
        [found] = (await calls.check({"x": 1}, fetch)).findings
        assert (found.role, found.variable) == ("variable", "weight")


async def test_checks_draw_the_seeded_numbers_that_runs_would_and_no_run_repeats_them(load, made):
    calls = await load(made / "functional.pb")
    checked = [(await calls.check({"x": 0}, "drawn")).outputs["drawn"] for _ in range(2)]
    assert not np.isin((await calls.run({"x": 0}, "drawn"))["drawn"], checked).any()
    fresh = await load(made / "functional.pb")
    for drawn in checked:
        np.testing.assert_equal((await fresh.run({"x": 0}, "drawn"))["drawn"], drawn)


async def test_functions_and_loops_may_span_tasks(make_cluster, made, tmp_path):
    local = await make_cluster(workers=2)
    async with Cluster(local.spec) as cluster, cluster.load(made / "two_tasks.pb") as program:
        await program.run(targets="weight/Assign")
        for fetch, x, occurrence in (("called", -1, 0), ("looped", 2.5, 3)):
            folder = tmp_path / fetch
            report = await program.check_numerics({"x": x}, fetches=fetch, dump_dir=folder)
            [found] = report.findings
            assert (found.op_name, found.occurrence) == ("log", occurrence)
            assert found.device == "/job:worker/replica:0/task:1/device:CPU:0"
            assert_dump_agrees(folder, report)

import asyncio

import ml_dtypes
import numpy as np
import pytest
from support import numerics
from support.numerics import assert_dump_agrees, floats, origins

import tfclient
from tfclient import GraphBuilder, errors
from tfclient._report import Finding, Health, NumericsReport
from tfclient.debug import _step_log as step_log

load = numerics.load


def chain(dtype="float32"):
    g = GraphBuilder()
    x = g.op("Identity", g.placeholder("x", dtype), name="passed")
    log = g.op("Log", x, name="layer/log")
    return g, g.op("Identity", g.op("Mul", log, x, name="layer/product"), name="y")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
async def test_the_op_that_makes_a_nan_is_named(load, dtype):
    step = await load(chain(dtype)[0])
    clean = await step.check({"x": np.array([1, 2], dtype)}, "y")
    assert (clean.first, str(clean)) == (None, "No NaN or infinity was found.")
    np.testing.assert_equal(clean.outputs, await step.run({"x": np.array([1, 2], dtype)}, "y"))

    report = await step.check({"x": np.array([1, -1, -2], dtype)}, "y")
    assert report.findings == [
        Finding(
            op_name="layer/log",
            op_type="Log",
            device="/job:worker/replica:0/task:0/device:CPU:0",
            health=Health(3, nan=2),
            inputs={"passed": Health(3)},
        )
    ]


async def test_complex_tensors_count_their_parts(load):
    step = await load(chain(np.complex64)[0])
    report = await step.check({"x": np.array([0, 1], np.complex64)}, "y")
    assert origins(report) == ["layer/product", "layer/log"]
    assert report.findings[1].health == Health(4, neg_inf=1)


async def test_a_bad_feed_is_a_feed_wherever_it_enters(load):
    step = await load(chain()[0])
    for name in ("x", "layer/log:0"):
        report = await step.check({"x": 1, name: np.nan}, ["y", name])
        assert [(found.op_name, found.is_feed) for found in report.findings] == [(name, True)]


@pytest.mark.parametrize("mask", ["constant", "fed", "computed"])
async def test_a_mask_does_not_hide_a_later_nan(load, mask, tmp_path):
    g = GraphBuilder()
    x, feeds = g.placeholder("x", "float32"), {}
    if mask == "constant":
        bias = g.constant(floats(0, -np.inf), name="mask")
    elif mask == "fed":
        bias, feeds = g.placeholder("mask", "float32"), {"mask": floats(0, -np.inf)}
    else:
        bias = g.op("Log", floats(1, 0), name="mask")
    masked = g.op("AddV2", x, bias, name="masked")
    weights = g.op("Softmax", masked)
    g.op("Sqrt", g.op("Sub", weights, 0.5), name="root")
    g.op("Sub", masked, masked, name="difference")
    g.op("Exp", g.op("Mul", weights, 1000.0), name="overflow")
    step, feeds = await load(g), {"x": floats(1, 2), **feeds}

    assert origins(await step.check(feeds, "masked")) == ["mask"]
    assert origins(await step.check(feeds, "difference")) == ["difference", "mask"]
    report = await step.check(feeds, "root", dump_dir=tmp_path)
    assert origins(report) == ["root", "mask"]
    assert_dump_agrees(tmp_path, report)
    expected = ["mask", "overflow"] if mask == "computed" else ["overflow", "mask"]
    assert origins(await step.check(feeds, "overflow")) == expected


async def test_list_outputs_and_unused_outputs(load):
    g = GraphBuilder()
    x = g.placeholder("x", "float32")
    parts = g.op("Unpack", g.op("Log", x, name="log"), num=2)
    g.op("AddN", list(parts.outputs), name="sum")
    g.op("TopKV2", g.op("Sqrt", x, name="root"), 2, name="top")
    g.group("only_run", g.op("Rsqrt", x, name="unread"))
    step, feeds = await load(g), {"x": floats(1, -1)}
    assert origins(await step.check(feeds, "sum")) == ["log"]
    assert origins(await step.check(feeds, "top:1")) == ["root"]
    assert origins(await step.check(feeds, targets="only_run")) == ["unread"]


@pytest.mark.parametrize("kind", ["resource", "ref"])
async def test_variables_are_blamed_only_for_what_they_held_before(load, kind, tmp_path):
    g = GraphBuilder()
    x = g.placeholder("x", "float32")
    root = g.op("Sqrt", x, name="root")
    if kind == "resource":
        v = g.variable("v", 0.0)
        v.assign(x, name="set")
        v.read(name="read")
        v.read(name="filled", after=v.assign(root))
        v.read(name="added", after=v.assign_add(x, name="add"))
    else:
        v = g.op("VariableV2", name="v", dtype="float32", shape=[])
        g.op("Assign", v, x, name="set")
        g.op("Identity", v, name="read")
        g.op("Identity", v, name="filled", after=g.op("Assign", v, root))
        g.op("Identity", g.op("AssignAdd", v, x, name="add"), name="added")
    step = await load(g)

    assert (await step.check({"x": 1}, targets="set")).first is None
    assert (await step.check({"x": 2}, "added")).outputs == {"added": 3}
    assert await step.run({}, "read") == {"read": 3}
    assert origins(await step.check({"x": -1}, "filled")) == ["root"]
    for fetch, feeds in (("read", {}), ("added", {"x": 1})):
        report = await step.check(feeds, fetch, dump_dir=tmp_path / fetch)
        assert [(found.role, found.variable) for found in report.findings] == [("variable", "v")]
        assert str(report).startswith("Variable 'v' already held 1 NaN of 1")
        assert_dump_agrees(tmp_path / fetch, report)

    await step.run({"x": np.inf}, targets="set")
    first = (await step.check({"x": -np.inf}, targets="add")).first
    assert (first.op_name, first.inputs["v"]) == ("add", Health(1, pos_inf=1))


async def test_random_ops_and_queues_advance_once(load):
    g = GraphBuilder()
    shape = g.op("Shape", g.placeholder("x", "float32"))
    noise = g.op("RandomUniform", shape, dtype="float32", seed=1, seed2=2, name="noise")
    g.op("RandomUniform", shape, dtype="float32", seed=1, seed2=2, name="twin")
    queue = g.op("FIFOQueueV2", component_types=["float32"])
    g.op("QueueEnqueueV2", queue, [noise], name="put")
    g.op("QueueSizeV2", queue, name="size")
    step, feeds = await load(g), {"x": floats(0, 0)}
    for probed in (False, True, True, False):
        call = step.check if probed else step.run
        result = await call(feeds, "noise", "put")
        drawn = (result.outputs if probed else result)["noise"]
        np.testing.assert_equal(drawn, (await step.run(feeds, "twin"))["twin"])
    assert await step.run({}, "size") == {"size": 4}


async def test_filters_never_move_the_blame(load):
    g, y = chain()
    g.op("AddV2", y, g.op("Sqrt", g.tensor("x", "float32"), name="other"), name="z")
    step = await load(g)
    for options, expected in [
        ({"names": "layer/*"}, ["layer/log"]),
        ({"names": ["layer/product", "z"]}, []),
        ({"exclude_names": "layer/log"}, ["other"]),
        ({"op_types": ["Sqrt", "Mul"]}, ["other"]),
        ({"exclude_op_types": "Sqrt"}, ["layer/log"]),
    ]:
        assert origins(await step.check({"x": -1}, "z", **options)) == expected
    with pytest.raises(errors.InvalidArgument, match="op_types takes patterns"):
        await step.check({"x": -1}, "z", op_types=3)


async def test_a_failed_step_raises_with_what_the_probes_saw(load, tmp_path):
    g, y = chain()
    g.op("Assert", g.op("IsFinite", y), [y], name="guard")
    step = await load(g)
    with pytest.raises(errors.InvalidArgument, match="assertion failed") as caught:
        await step.check({"x": -1}, targets="guard", dump_dir=tmp_path)
    assert origins(caught.value.report) == ["layer/log"]
    assert "Log 'layer/log' made 1 NaN" in caught.value.__notes__[0]
    assert "__tfclient" not in str(caught.value)
    assert (await step.check({"x": 1}, targets="guard")).first is None
    assert_dump_agrees(tmp_path, caught.value.report)


async def test_a_node_whose_output_is_fed_does_not_run(load):
    g = GraphBuilder()
    v = g.variable("v", 0.0)
    v.read(name="read")
    batch = g.op("Neg", g.constant(1.0), name="batch", after=v.assign_add(1.0))
    g.op("Sqrt", batch, name="root")
    g.op("Sqrt", g.op("Neg", g.placeholder("unfed", "float32"), name="middle"), name="end")
    step = await load(g)
    await step.run(targets="v/init")
    assert origins(await step.check({"batch": -1}, "root")) == ["root"]
    assert await step.run({}, "read") == {"read": 0}
    assert origins(await step.check({"middle": np.nan}, "end")) == ["middle"]


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
async def test_an_overflow_to_float8_is_blamed_on_the_narrowing(load, dtype):
    g = GraphBuilder()
    narrow = g.op("Cast", g.placeholder("x", "float32"), DstT=dtype, name="narrow")
    g.op("Cast", narrow, DstT="float32", name="wide")
    step = await load(g)
    assert origins(await step.check({"x": 1}, "wide")) == []
    assert origins(await step.check({"x": 1e9}, "wide")) == ["narrow"]


async def test_a_failure_of_another_kind_has_a_report_too(load):
    g, y = chain()
    queue = g.op("FIFOQueueV2", component_types=["float32"])
    g.op("QueueCloseV2", queue, name="close")
    g.op("QueueEnqueueV2", queue, [y], name="enqueue")
    step = await load(g)
    await step.run(targets="close")
    with pytest.raises(errors.Cancelled, match="is closed") as caught:
        await step.check({"x": -1}, targets="enqueue")
    assert origins(caught.value.report) == ["layer/log"]


async def test_the_report_says_which_folder_has_its_dump(load, tmp_path):
    g, y = chain()
    g.op("Assert", False, [y], name="guard")
    step = await load(g)
    assert (await step.check({"x": 1}, "y")).dump_dir is None
    clean, bad = [await step.check({"x": x}, "y", dump_dir=tmp_path) for x in (1, -1)]
    assert (clean.dump_dir, bad.dump_dir) == (tmp_path, tmp_path / "dump-2")
    assert_dump_agrees(bad.dump_dir, bad)
    for report in clean, bad:
        assert str(report).endswith(f"\nThe dump is in {report.dump_dir}")
    with pytest.raises(errors.InvalidArgument, match="assertion failed") as caught:
        await step.check({"x": 1}, targets="guard", dump_dir=tmp_path)
    assert caught.value.report.dump_dir == tmp_path / "dump-3"
    assert caught.value.__notes__ == [f"The dump is in {tmp_path / 'dump-3'}"]


async def test_concurrent_and_cancelled_checks_keep_their_records_apart(load):
    step = await load(chain()[0])
    await step.check({"x": floats(1)}, "y")
    checks = [
        asyncio.create_task(step.check({"x": np.full(n, (-1) ** n, np.float32)}, "y"))
        for n in range(1, 13)
    ]
    await asyncio.sleep(0.001)
    checks[0].cancel()
    reports = await asyncio.gather(*checks[1:])
    counts = [report.first.health.nan if report.first else 0 for report in reports]
    assert counts == [n % 2 * n for n in range(2, 13)]


async def test_a_folder_that_cannot_be_written_stops_the_step_from_running(load, tmp_path):
    g = GraphBuilder()
    v = g.variable("v", 0.0)
    v.assign_add(1.0, name="count")
    v.read(name="read")
    step = await load(g)
    await step.run(targets="v/init")
    (tmp_path / "file").touch()
    with pytest.raises(tfclient.Error, match="dump"):
        await step.check(targets="count", dump_dir=tmp_path / "file" / "dump")
    assert await step.run({}, "read") == {"read": 0}


async def test_a_full_dump_still_takes_the_origins(session, tmp_path, monkeypatch):
    monkeypatch.setattr(step_log, "MOST_RUNS_DUMPED", 1)
    graph = await session.register(chain()[0], feeds="x", fetches="y")
    assert_dump_agrees(tmp_path, await graph.check_numerics({"x": -1}, dump_dir=tmp_path))


async def test_the_probed_graph_is_registered_once_and_closed_with_the_graph(address):
    calls = []
    async with tfclient.connect(address, on_attempt=calls.append) as w, w.session() as session:
        graph = await session.register(chain()[0], feeds="x", fetches="y")
        await graph.check_numerics({"x": 1})
        calls.clear()
        await graph.check_numerics({"x": 1})
        assert "RegisterGraph" not in [call.method for call in calls]
        await graph.aclose()
        methods = [call.method for call in calls]
        assert methods.count("DeregisterGraph") == methods.count("RegisterGraph") + 3
        with pytest.raises(errors.Closed):
            await graph.check_numerics({"x": 1})


async def test_a_nan_on_the_second_task_is_named_with_its_device(make_cluster, tmp_path):
    g = GraphBuilder()
    with g.device("/job:worker/task:1"):
        v = g.variable("v", 1.0)
    with g.device("/job:worker/task:0"):
        x = g.op("Neg", g.placeholder("x", "float32"))
    # The master puts these beside the variable, and would like to fold some of them away.
    scaled = g.op("Mul", x, g.op("Mul", v.read(), 1.0), _class=["loc:@v"])
    root = g.op("Sqrt", scaled, name="root", _class=["loc:@v"])
    with g.device("/job:worker/task:0"):
        cleaned = g.op("SelectV2", g.op("IsNan", root), -1.0, root)
        g.op("AddV2", g.op("Log", cleaned, name="later"), root, name="y")
        g.op("AddV2", g.op("Log", g.op("Neg", 1.0), name="folded"), x, name="z")

    local = await make_cluster(workers=2)
    async with tfclient.Cluster(local.spec) as cluster, cluster.load(g) as program:
        await program.run(targets="v/init")
        report = await program.check_numerics({"x": 4}, fetches="y", dump_dir=tmp_path)
        assert origins(await program.check_numerics({"x": 4}, fetches="z")) == ["folded"]
    devices = [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1)]
    assert [(found.op_name, found.device) for found in report.findings] == [
        ("root", devices[1]),
        ("later", devices[0]),
    ]
    assert_dump_agrees(tmp_path, report)
    dumped = tfclient.debug.read_dump(tmp_path).devices
    assert {each.device_id: each.device_name for each in dumped} == dict(enumerate(devices, 1))


def test_names_are_printed_as_text():
    found = Finding(op_name="a\x1b[2J", op_type="Log\n", function="f\r", health=Health(2, nan=1))
    assert str(NumericsReport([found])) == "Log\\n 'a\\x1b[2J' made 1 NaN of 2\n  function    f\\r"

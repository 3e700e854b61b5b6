"""Profiles of cluster programs, on two real workers."""

import secrets

import numpy as np
import pytest
from support.client_graphs import eventually
from support.traces import Trace

import tfclient
from tfclient import GraphBuilder, RendezvousKey, errors, proto
from tfclient.testing import LocalCluster

NEAR, FAR = (f"job:worker/task:{index}/CPU:0" for index in (0, 1))
X = np.ones((64, 64), np.float32)


@pytest.fixture(scope="module")
def local(tf_launcher):
    with LocalCluster(workers=2, launcher=tf_launcher) as local:
        yield local


@pytest.fixture
async def cluster(local):
    async with tfclient.Cluster(local.spec) as cluster:
        yield cluster


def there_and_back():
    g = GraphBuilder()
    with g.device("/job:worker/task:0"):
        x = g.placeholder("x", "float32")
    with g.device("/job:worker/task:1"):
        far = g.op("MatMul", x, x, name="far")
        big = g.op("Fill", g.placeholder("shape", "int64"), 1.0, name="big", after=far)
        g.op("AddV2", big, far, name="too_big")
        queue = g.op("FIFOQueueV2", component_types=["float32"])
        g.op("QueueDequeueV2", queue, component_types=["float32"], name="never", after=far)
    with g.device("/job:worker/task:0"):
        g.op("MatMul", far, x, name="near")
    return g


async def is_logging(cluster):
    """Whether either worker logs a tensor that it receives from the other."""
    handle, step_id = secrets.token_hex(8), secrets.randbits(60)
    workers = [cluster["worker", index] for index in (0, 1)]
    async with (
        workers[0].session(session_handle=handle) as first,
        workers[1].session(session_handle=handle) as second,
    ):
        for source, destination in (first, second), (second, first):
            cpu, g = source.devices[0], GraphBuilder()
            key = RendezvousKey(cpu.name, cpu.incarnation, destination.devices[0].name, "probe")
            sent, received = g.send(g.constant(1.0), key), g.recv(key, "float32")
            await (await source.register(g, targets=[sent])).run(step_id=step_id)
            await (await destination.register(g, fetches=[received])).run(step_id=step_id)
        request = proto.LoggingRequest(fetch_step_id=[step_id])
        return any([(await worker.stub.logging(request)).step for worker in workers])


async def test_every_transfer_has_an_arrow(cluster, tmp_path):
    async with cluster.load(there_and_back()) as program:
        # Left to itself, the master misses the first transfer of about one step in four.
        for _ in range(30):
            profile = await program.profile({"x": X}, fetches=["near"])
            trace = Trace(profile, tmp_path)
            assert sorted((a["process"], b["process"], b["name"]) for a, b in trace.arrows) == [
                (NEAR, FAR, "receive x"),
                (FAR, NEAR, "receive far"),
            ]
    assert np.array_equal(profile.outputs["near"], X * 64 * 64)
    assert {sent["args"]["bytes"] for sent, _ in trace.arrows} == {X.nbytes}
    assert trace.names("Client") == ["feed", "run", "fetch"]
    assert max(trace.counters[NEAR]) == max(trace.counters[FAR]) == X.nbytes
    assert {row.name for row in profile.nodes} == {"near", "far"}
    assert FAR in str(profile)
    assert "tfclient" not in trace.text


async def test_costs_and_partitions_cover_both_tasks(cluster):
    everything = {"fetches": ["near"], "record_costs": True, "record_partition_graphs": True}
    async with cluster.load(there_and_back()) as program:
        with pytest.raises(errors.FailedPrecondition, match="build_cost_model=1"):
            await program.profile({"x": X}, **everything)
    config = proto.ConfigProto(graph_options=proto.GraphOptions(build_cost_model=1))
    async with cluster.load(there_and_back(), config=config) as program:
        profile = await program.profile({"x": X}, **everything)
    nodes = profile.cost_graph.node
    devices = {node.name: node.device for node in nodes}
    assert profile.partition_graphs.keys() == {devices["near"], devices["far"]}
    assert "far" in [node.name for node in profile.partition_graphs[devices["far"]].node]
    assert all(
        nodes[each.preceding_node].device == n.device for n in nodes for each in n.input_info
    )
    graphs = profile.cost_graph, *profile.partition_graphs.values()
    assert b"tfclient" not in b"".join(map(bytes, graphs))


async def test_a_profile_that_records_nothing_is_not_lost(cluster):
    async with cluster.load(there_and_back()) as program:
        off = {"record_timeline": False, "report_tensor_allocations_upon_oom": False}
        profile = await program.profile({"x": X}, fetches=["near"], **off)
    assert (profile.lost, profile.nodes, profile.cost_graph) == (False, (), None)


async def test_the_probe_sees_logging(cluster):
    stub = cluster["worker", 1].stub
    await stub.logging(proto.LoggingRequest(enable_rpc_logging=True))
    assert await is_logging(cluster)
    for _ in range(2):
        await stub.logging(proto.LoggingRequest(disable_rpc_logging=True))


@pytest.mark.parametrize("ending", ["success", "out of memory", "timeout"])
async def test_logging_is_off_however_the_step_ends(cluster, ending):
    async with cluster.load(there_and_back()) as program:
        if ending == "success":
            await program.profile({"x": X}, fetches=["near"])
        elif ending == "timeout":
            with pytest.raises(errors.DeadlineExceeded):
                await program.profile({"x": X}, fetches=["never"], timeout=0.5)
        else:
            with pytest.raises(errors.OutOfMemory) as caught:
                await program.profile({"x": X, "shape": [2**56]}, fetches=["too_big"])
            assert caught.value.allocations[0][:2] == ("far", X.nbytes)
        await eventually(lambda: is_logging(cluster), lambda logging: not logging, seconds=1)

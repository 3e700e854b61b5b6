"""Each field of ConfigProto.Experimental works where it is offered, and is refused elsewhere."""

import asyncio

import numpy as np
import pytest

import tfclient
from tfclient import GraphBuilder, ServerConfig, errors, proto
from tfclient.proto import ConfigProto, ConfigProtoExperimental, DataType

FIELDS = [
    ("collective_group_leader", "/job:worker/replica:0/task:0", "ServerConfig"),
    ("recv_buf_max_chunk", -1, "ServerConfig"),
    ("use_numa_affinity", True, "ServerConfig"),
    ("executor_type", "SINGLE_THREADED_EXECUTOR", r"register\(executor_type="),
]


def add_function(g, name, op):
    """Adds a function of one float, whose body is the node `inner`, and returns that node."""
    signature = {
        "name": name,
        "input_arg": [{"name": "a", "type": int(DataType.DT_FLOAT)}],
        "output_arg": [{"name": "b", "type": int(DataType.DT_FLOAT)}],
    }
    function = g.graph_def.library.function.add(signature=signature)
    function.ret["b"] = "inner:y:0" if op == "Square" else "inner:output:0"
    return function.node_def.add(name="inner", op=op, input=["a"])


def squarer(call="PartitionedCall"):
    g = GraphBuilder()
    add_function(g, "square", "Square").attr["T"].type = DataType.DT_FLOAT
    x = g.placeholder("x", "float32")
    g.op("Neg", x, name="plain")
    if call != "If":
        g.op(call, [x], f="square", Tout=["float32"], name="y")
        return g
    inner = add_function(g, "branch", "PartitionedCall")
    inner.attr["f"].func.name = "square"
    for attr in "Tin", "Tout":
        inner.attr[attr].list.type.append(DataType.DT_FLOAT)
    g.op("If", True, [x], then_branch="branch", else_branch="branch", Tout=["float32"], name="y")
    return g


async def square_three(session, g, **options):
    """The result, and the names of the nodes that the executors reported."""
    graph = await session.register(g, feeds=["x"], fetches=["y"], **options)
    profile = await graph.profile({"x": 3})
    return profile.outputs["y"], {node.name for node in profile.nodes}


@pytest.mark.parametrize("call", ["PartitionedCall", "StatefulPartitionedCall"])
async def test_the_single_threaded_executor_runs_the_call(session, call):
    g = squarer(call)
    y, timed = await square_three(session, g, executor_type="SINGLE_THREADED_EXECUTOR")
    assert y == 9
    assert "inner" not in timed
    y, timed = await square_three(session, g)
    assert y == 9
    assert "inner" in timed


@pytest.mark.parametrize("call", ["PartitionedCall", "If"])
async def test_the_worker_looks_up_the_executor(session, call):
    with pytest.raises(errors.NotFound, match="NO_SUCH_EXECUTOR"):
        await square_three(session, squarer(call), executor_type="NO_SUCH_EXECUTOR")


async def test_an_executor_that_would_do_nothing_is_refused(session):
    with pytest.raises(errors.InvalidArgument, match="PartitionedCall"):
        await session.register(squarer(), feeds=["x"], fetches=["plain"], executor_type="DEFAULT")
    inline = proto.GraphOptions(optimizer_options=proto.OptimizerOptions(do_function_inlining=True))
    with pytest.raises(errors.InvalidArgument, match="do_function_inlining"):
        await square_three(session, squarer(), executor_type="DEFAULT", graph_options=inline)
    with pytest.raises(errors.InvalidArgument, match="a name such as"):
        await square_three(session, squarer(), executor_type="")


@pytest.mark.parametrize(("field", "value", "remedy"), FIELDS)
async def test_ignored_fields_are_refused(worker, session, field, value, remedy):
    config = ConfigProto(experimental=ConfigProtoExperimental(**{field: value}))
    with pytest.raises(errors.InvalidArgument, match=f"{field} in register.*{remedy}"):
        await square_three(session, squarer(), config=config)
    with pytest.raises(errors.InvalidArgument, match=f"{field} in session.*{remedy}"):
        worker.session(server_def=proto.ServerDef(default_session_config=config))


async def test_other_settings_pass(session):
    config = ConfigProto(allow_soft_placement=True, experimental=ConfigProtoExperimental())
    y, _ = await square_three(session, squarer(), config=config)
    assert y == 9


@pytest.mark.parametrize(("name", "leader"), [(None, 0), ("/job:worker/task:1", 1)])
async def test_only_the_configured_leader_leads(make_cluster, name, leader):
    local = await make_cluster(workers=2, config=ServerConfig(collective_group_leader=name))
    request = proto.GetStepSequenceRequest(graph_key=[7])
    async with tfclient.connect(local.address("worker", leader)) as worker:
        assert (await worker.stub.get_step_sequence(request)).step_sequence[0].graph_key == 7
    async with tfclient.connect(local.address("worker", 1 - leader)) as worker:
        with pytest.raises(errors.Internal, match="non-group-leader"):
            await worker.stub.get_step_sequence(request)


async def receive_broadcast(stub, sender, step_id, value):
    """Joins group 5 as a second member with no server, and reads instance 6 in its chunks."""
    me = proto.DeviceAttributes(
        name="/job:zz/replica:0/task:0/device:CPU:0", device_type="CPU", incarnation=1
    )
    group = {"group_key": 5, "group_size": 2, "device_type": "CPU"}
    await stub.complete_group(proto.CompleteGroupRequest(**group, device_attributes=me))
    shape = tfclient.from_numpy(value).tensor_shape
    await stub.complete_instance(
        proto.CompleteInstanceRequest(
            **group,
            type=1,
            data_type=DataType.DT_FLOAT,
            shape=shape,
            instance_key=6,
            device=me.name,
        )
    )
    reply = await stub.recv_buf(
        proto.RecvBufRequest(
            step_id=step_id,
            buf_rendezvous_key="5:6:0:0:0:0:1",
            num_bytes=value.nbytes,
            src_device=sender.name,
            src_incarnation=sender.incarnation,
            dst_device=me.name,
        )
    )
    return proto.RecvBufRespExtra.parse(reply.transport_options.value).tensor_content


@pytest.mark.parametrize(
    ("most", "sizes"), [(0, [4096, 4096, 1808]), (3000, [3000, 3000, 3000, 1000]), (-1, [10_000])]
)
async def test_recv_buf_replies_come_in_chunks(make_cluster, most, sizes):
    local = await make_cluster(config=ServerConfig(recv_buf_max_chunk=most))
    value = np.arange(2500, dtype=np.float32)
    g = GraphBuilder()
    g.op("CollectiveBcastSendV2", g.placeholder("x", "float32"), 2, 5, 6, name="send")
    async with tfclient.connect(local.address()) as worker, worker.session() as session:
        graph = await session.register(g, feeds=["x"], targets=["send"], collective_graph_key=1)
        _, chunks = await asyncio.gather(
            graph.run({"x": value}, step_id=9, timeout=20),
            receive_broadcast(worker.stub, session.devices[0], 9, value),
        )
    assert [len(chunk) for chunk in chunks] == sizes
    assert b"".join(chunks) == value.tobytes()

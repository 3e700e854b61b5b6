"""The scripted worker and a real one pass the same tests."""

import asyncio
import dataclasses

import numpy as np
import pytest
from support.client_graphs import key_on, sender

import tfclient
from tfclient import GraphBuilder, errors, proto
from tfclient.testing import ScriptedWorker

STEP = 7


class Real:
    def __init__(self, local):
        self.address, self.restart = local.address(), local.restart

    async def prepare(self, session):
        self.session = session
        self.graph, self.key = await sender(session, dtype="int64")

    async def send(self, value):
        await self.graph.run({"x": value}, step_id=STEP)

    async def send_dead(self):
        g = GraphBuilder()
        g.send(g.op("Switch", 1, g.placeholder("p", "bool")), self.key, name="dead")
        graph = await self.session.register(g, feeds=["p"], targets=["dead"])
        await graph.run({"p": True}, step_id=STEP)


class Scripted:
    def __init__(self, worker):
        self.worker, self.address, self.restart = worker, worker.address, worker.restart

    async def prepare(self, session):
        self.key = key_on(session, "out")
        assert self.key == self.worker.key("out")

    async def send(self, value):
        self.worker.send(STEP, self.key, value)

    async def send_dead(self):
        self.worker.send(STEP, self.key, None)


@pytest.fixture(params=[False, True], ids=["stock", "cache"])
def cached(request):
    return request.param


@pytest.fixture(params=["real", "scripted"])
async def server(request, cached, make_cluster):
    if request.param == "real":
        yield Real(await make_cluster(response_cache=cached))
    else:
        async with ScriptedWorker(response_cache=cached) as worker:
            yield Scripted(worker)


@pytest.fixture
async def proxy(server, make_proxy):
    return await make_proxy(server.address)


@pytest.fixture
async def worker(server, proxy):
    async with tfclient.connect(proxy.address) as worker:
        await server.prepare(await worker.session())
        yield worker


async def test_tensors_come_in_order_before_or_after_the_receive(server, worker):
    assert worker.task == "/job:worker/task:0"
    early = asyncio.create_task(worker.recv_tensor(STEP, server.key))
    await asyncio.sleep(0.02)
    for value in 1, np.arange(100_000), []:
        await server.send(np.array(value, np.int64))
    await server.send_dead()
    assert await early == 1
    np.testing.assert_array_equal(await worker.recv_tensor(STEP, server.key), np.arange(100_000))
    assert (await worker.recv_tensor(STEP, server.key)).shape == (0,)
    with pytest.raises(errors.DeadTensor):
        await worker.recv_tensor(STEP, server.key)


async def test_a_lost_reply_comes_again_only_from_the_cache(server, worker, proxy, cached):
    await server.send(1)
    proxy.lose_reply("RecvTensor")
    if cached:
        assert await worker.recv_tensor(STEP, server.key) == 1
    else:
        with pytest.raises(errors.TensorLost):
            await worker.recv_tensor(STEP, server.key)


async def test_a_retry_past_a_half_open_connection_needs_the_cache(server, worker, proxy, cached):
    receive = asyncio.create_task(worker.recv_tensor(STEP, server.key))
    await proxy.seen("RecvTensor")
    await worker.devices()
    proxy.cut(half_open=True)
    await proxy.seen("RecvTensor", 2)
    await worker.devices()
    await server.send(1)
    if cached:
        assert await receive == 1
    else:
        with pytest.raises(errors.TensorLost):
            await receive


async def test_an_acknowledged_id_is_a_duplicate(server, worker, cached):
    await server.send(1)
    request = proto.RecvTensorRequest(STEP, str(server.key), request_id=5)
    assert (await worker.stub.recv_tensor(request)).require_ack == cached
    await worker.stub.mark_recv_finished(proto.MarkRecvFinishedRequest(5))
    with pytest.raises(errors.Aborted, match="received twice"):
        await worker.stub.recv_tensor(request)


async def test_cleanup_drops_unread_tensors(server, worker):
    await server.send(1)
    await worker.stub.cleanup_graph(proto.CleanupGraphRequest(STEP))
    await server.send(2)
    assert await worker.recv_tensor(STEP, server.key) == 2


async def test_graph_handles_belong_to_their_session(worker):
    g = GraphBuilder()
    g.op("NoOp", device="/device:CPU:0")
    where = {"session_handle": "s", "create_worker_session_called": True}
    register = proto.RegisterGraphRequest(
        **where, graph_def=proto.GraphDef.parse(g.SerializeToString())
    )
    with pytest.raises(errors.Aborted, match="Session handle is not found"):
        await worker.stub.register_graph(register)
    async with worker.session(session_handle="s"):
        handle = (await worker.stub.register_graph(register)).graph_handle
        assert int(handle, 16) == 1
        deregister = proto.DeregisterGraphRequest(**where, graph_handle=handle)
        await worker.stub.deregister_graph(deregister)
        with pytest.raises(errors.Aborted, match="Graph handle is not found"):
            await worker.stub.deregister_graph(deregister)


async def test_a_restart_changes_the_incarnation(server, worker):
    await server.restart()
    [cpu] = await worker.devices()
    assert cpu.incarnation != server.key.incarnation
    await server.prepare(await worker.session())
    await server.send(1)
    with pytest.raises(errors.WorkerRestarted):
        await worker.recv_tensor(STEP, dataclasses.replace(server.key, incarnation=1))
    assert await worker.recv_tensor(STEP, server.key) == 1

"""Opening and closing: who is affected, and how long it takes."""

import asyncio
import contextlib
import time

import psutil
import pytest
from support.client_graphs import echo, eventually, is_deleted
from support.export_by_hand import counting_table

import tfclient
from tfclient import errors, proto
from tfclient._transport import dialer


async def test_giving_up_on_a_task_that_is_down_affects_only_that_caller(local_cluster):
    await local_cluster.kill()
    async with tfclient.Cluster(local_cluster.spec) as cluster:
        patient = asyncio.ensure_future(cluster["worker", 0])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(cluster["worker", 0], 0.1)
        await local_cluster.restart()
        assert await (await patient).devices()
        assert await (await cluster["worker", 0]).devices()


async def test_a_worker_that_did_not_answer_holds_no_socket_and_can_be_awaited_again(
    address, make_proxy
):
    proxy, me = await make_proxy(address), psutil.Process()
    worker, before = tfclient.connect(proxy.address, timeout=0.2), me.num_fds()
    proxy.black_hole()
    with pytest.raises(errors.ConnectionFailed):
        await worker
    proxy.heal()
    await eventually(lambda: asyncio.sleep(0, me.num_fds() <= before))
    async with worker:
        assert await worker.devices()


async def test_cancelling_an_await_of_something_open_affects_only_that_caller(worker, session):
    graph = await echo(session)
    for shared in worker, session, graph:
        for turns in range(4):
            waiting = asyncio.ensure_future(shared)
            for _ in range(turns):
                await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
    assert await graph.run({"x": 1}) == {"y": 1}


async def test_an_opening_goes_on_while_anyone_waits_for_it(worker):
    session = worker.session()
    hasty, patient = asyncio.ensure_future(session), asyncio.ensure_future(session)
    await asyncio.sleep(0)
    hasty.cancel()
    assert await (await echo(await patient)).run({"x": 1}) == {"y": 1}


async def test_an_opening_that_is_cancelled_at_any_moment_leaves_no_session(worker):
    for turns in range(40):
        session = worker.session()
        opening = asyncio.ensure_future(session)
        for _ in range(turns):
            await asyncio.sleep(0)
        opening.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await (await opening).aclose()
        await eventually(lambda handle=session.handle: is_deleted(worker, handle))


@pytest.mark.parametrize("by", ["timeout", "cancellation"])
@pytest.mark.parametrize("what", ["session", "model", "group", "cluster session", "program"])
async def test_opening_on_a_paused_worker_ends_on_time(local_cluster, tmp_path, what, by):
    calls, g = [], tfclient.GraphBuilder()
    g.constant(1)
    async with tfclient.Cluster(local_cluster.spec, on_attempt=calls.append) as cluster:
        worker = cluster["worker", 0]
        folder = await counting_table(worker, tmp_path, 10)
        begin = {
            "session": worker.session,
            "model": lambda **limit: worker.load_saved_model(folder, **limit),
            "group": lambda **limit: cluster.group("worker", **limit),
            "cluster session": cluster.session,
            "program": lambda **limit: cluster.load(g, **limit),
        }[what]
        await local_cluster.pause()
        began = time.monotonic()
        with pytest.raises(TimeoutError):
            await (begin(timeout=0.2) if by == "timeout" else asyncio.wait_for(begin(), 0.2))
        # Waiting for the clean-up would take five seconds.
        assert time.monotonic() - began < 2
        await local_cluster.resume()

        async def all_are_deleted():
            done = [call.method for call in calls if call.error is None]
            return done.count("CreateWorkerSession") == done.count("DeleteWorkerSession")

        await asyncio.sleep(0.2)
        await eventually(all_are_deleted)


async def test_a_handle_is_free_again_at_once_after_its_opening_timed_out(local_cluster):
    async with tfclient.connect(local_cluster.address()) as worker:
        await local_cluster.pause()
        with pytest.raises(errors.DeadlineExceeded):
            await worker.session(session_handle="mine", timeout=0.1)
        again = asyncio.ensure_future(worker.session(session_handle="mine"))
        await local_cluster.resume()
        graph = await echo(await again)
        await asyncio.sleep(0.1)
        assert await graph.run({"x": 1}) == {"y": 1}


async def test_a_graph_whose_registering_timed_out_is_deregistered(worker, address, make_proxy):
    proxy, g = await make_proxy(address), tfclient.GraphBuilder()
    g.constant(1, name="one")
    async with tfclient.connect(proxy.address) as client, client.session() as session:
        await echo(session)
        proxy.delay(0.3)
        with pytest.raises(errors.DeadlineExceeded):
            await session.register(g, fetches=["one"], timeout=0.2)
        await asyncio.wait_for(proxy.seen("DeregisterGraph"), 10)
        proxy.delay(0)
        await asyncio.sleep(0.7)
        request = proto.DeregisterGraphRequest(
            session_handle=session.handle,
            create_worker_session_called=True,
            graph_handle=f"{3:016x}",
        )
        with pytest.raises(errors.Aborted, match="Graph handle is not found"):
            await worker.stub.deregister_graph(request)


@pytest.mark.parametrize("fault", ["pause", "kill"])
async def test_losing_the_worker_during_a_load_is_reported_like_any_call(
    local_cluster, tmp_path, monkeypatch, fault
):
    monkeypatch.setattr(dialer, "PROBE_SECONDS", 0.05)
    monkeypatch.setattr(dialer, "HANDSHAKE_SECONDS", 0.3)
    retry, process = tfclient.RetryPolicy(patience=0.3), psutil.Process(local_cluster.pid())

    def progress(done, total):
        if 0 < done < total:
            process.suspend() if fault == "pause" else process.kill()

    async with tfclient.connect(local_cluster.address(), retry=retry) as worker:
        folder = await counting_table(worker, tmp_path, 3 << 20)
        with pytest.raises(errors.ConnectionFailed, match=worker.address):
            await asyncio.wait_for(worker.load_saved_model(folder, progress=progress), 20)


async def test_closing_a_whole_tree_on_a_paused_worker_has_one_deadline(local_cluster, tmp_path):
    g = tfclient.GraphBuilder()
    g.constant(1, name="one")
    cluster = tfclient.Cluster(local_cluster.spec)
    worker = cluster["worker", 0]
    await worker.load_saved_model(await counting_table(worker, tmp_path, 10))
    await (await echo(await worker.session())).start({"x": 1})
    await asyncio.gather(cluster.load(g), cluster.session(), cluster.group("worker"))
    await local_cluster.pause()
    began = time.monotonic()
    await cluster.aclose()
    # Five seconds for each level would be ten or more.
    assert time.monotonic() - began < 7
    assert asyncio.all_tasks() == {asyncio.current_task()}

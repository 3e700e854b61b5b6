"""Fresh processes, forks and second event loops."""

import asyncio
import subprocess
import sys

import pytest
from support.client_graphs import Bench, echo
from support.export_by_hand import counting_table

import tfclient
from tfclient import errors

FIRST_USE = """
import asyncio, sys, threading, tfclient

address, folder, cancel_after = sys.argv[1:]
sys.setswitchinterval(1e-5)

def other_lazy_parts(number):
    if number % 2:
        assert tfclient.proto.GraphDef.from_dict({"version": 3}).to_dict() == {"version": 3}
    g = tfclient.GraphBuilder()
    g.op("Cast", g.constant(1.0), DstT="bfloat16")

async def load_and_call(workers):
    async with workers.load_saved_model(folder) as model:
        return int((await model({"at": [7]}))["found"][0])

async def main():
    async with tfclient.connect(address) as one, tfclient.connect(address) as other:
        doomed = [asyncio.create_task(load_and_call(one)) for _ in range(2)]
        loads = asyncio.gather(*map(load_and_call, [one, other] * 2))
        threads = asyncio.gather(*(asyncio.to_thread(other_lazy_parts, n) for n in range(2)))
        await asyncio.sleep(float(cancel_after))
        for task in doomed:
            task.cancel()
        await asyncio.wait([threads, *doomed])
        threads.result()
        print(*await loads)

asyncio.run(main())
"""

FORKS = """
import asyncio, os, sys, traceback, tfclient

address, loop_in_child = sys.argv[1:]

async def set_up():
    g = tfclient.GraphBuilder()
    g.op("Identity", g.placeholder("x", "int32"), name="y")
    worker = await tfclient.connect(address)
    return worker, await (await worker.session()).register(g, feeds=["x"], fetches=["y"])

async def in_child():
    for call in graph.run({"x": -1}), worker.devices(), worker.session(), graph.start({"x": -1}):
        try:
            await asyncio.wait_for(call, 5)
        except tfclient.Error as error:
            assert "fork" in str(error), error
        else:
            raise AssertionError("the call went through")
    await worker.aclose()
    await asyncio.sleep(0.2)
    own, own_graph = await set_up()
    assert await own_graph.run({"x": 5}) == {"y": 5}
    await own.aclose()

async def in_parent(seconds):
    x, until = 0, loop.time() + seconds
    while (x := x + 1) < 10 or loop.time() < until:
        assert await graph.run({"x": x}, timeout=10) == {"y": x}

async def refused_on_the_same_loop():
    try:
        await graph.run({"x": -1}, timeout=5)
    except tfclient.Error as error:
        assert "fork" in str(error), error
    else:
        raise AssertionError("the call went through")
    await asyncio.sleep(0.3)

loop = asyncio.new_event_loop()
worker, graph = loop.run_until_complete(set_up())
loop.run_until_complete(in_parent(0))
children = []
for _ in range(2):
    if pid := os.fork():
        children.append(pid)
        continue
    try:
        if loop_in_child == "new":
            asyncio.run(in_child())
        else:
            loop.run_until_complete(refused_on_the_same_loop())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
loop.run_until_complete(in_parent(0.5))
print(*(os.waitpid(pid, 0)[1] for pid in children))
loop.run_until_complete(in_parent(0))
loop.run_until_complete(worker.aclose())
"""

SECOND_RUN = """
import asyncio, sys, tfclient

async def main():
    return await tfclient.connect(sys.argv[1])

worker = asyncio.run(main())
try:
    asyncio.run(asyncio.wait_for(worker.devices(), 5))
except tfclient.Error as error:
    print(error)
asyncio.run(asyncio.wait_for(worker.aclose(), 1))
"""


FORK_IN_A_COROUTINE = """
import asyncio, os, sys, tfclient

async def main():
    async with tfclient.connect(sys.argv[1]) as worker:
        if not (pid := os.fork()):
            try:
                await worker.devices()
            except tfclient.Error as error:
                await worker.aclose()
                print(error, flush=True)
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        assert await worker.devices()

asyncio.run(main())
"""


def python(source, *arguments):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


@pytest.mark.parametrize("cancel_after", [0, 0.01, 0.05, 0.2])
async def test_first_use_is_safe_from_many_threads(worker, tmp_path, cancel_after):
    folder = await counting_table(worker, tmp_path, 10)
    assert python(FIRST_USE, worker.address, folder, cancel_after) == "7 7 7 7"


@pytest.mark.parametrize("loop_in_child", ["new", "inherited"])
def test_a_forked_child_is_refused_and_harms_no_parent(address, loop_in_child):
    assert python(FORKS, address, loop_in_child) == "0 0"


def test_a_child_that_goes_on_in_its_parents_coroutine_is_refused(address):
    assert "forked from" in python(FORK_IN_A_COROUTINE, address)


def test_a_second_asyncio_run_is_refused(address):
    assert "event loop that has ended" in python(SECOND_RUN, address)


async def test_a_second_event_loop_is_refused_and_harms_nothing(address, tmp_path):
    g = tfclient.GraphBuilder()
    g.constant(1, name="one")
    async with tfclient.Cluster({"worker": [address]}) as cluster:
        worker, program = cluster["worker", 0], await cluster.load(g)
        session, group = await worker.session(), await cluster.group("worker")
        graph, bench = await echo(session), await Bench(session).open()
        model = await worker.load_saved_model(await counting_table(worker, tmp_path, 10))
        step = await bench.gated.start({"x": 1})
        calls = [
            lambda: worker,
            worker.devices,
            worker.session,
            lambda: worker.stub.get_status(tfclient.proto.GetStatusRequest()),
            lambda: worker.recv_tensor(step.id, step.key("checked")),
            lambda: echo(session),
            lambda: session.cleanup_step(1),
            lambda: graph.run({"x": 1}),
            lambda: graph.start({"x": 1}),
            lambda: graph.profile({"x": 1}),
            lambda: graph.check_numerics({"x": 1}),
            lambda: step.recv("checked"),
            step.wait,
            lambda: model({"at": [1]}),
            lambda: program.run(fetches="one"),
            lambda: group.all_reduce([1]),
            cluster.status,
            cluster.wait_ready,
        ]

        async def elsewhere():
            for call in calls:
                with pytest.raises(errors.FailedPrecondition, match="another event loop"):
                    await asyncio.wait_for(call(), 5)
            await session.aclose()

        await asyncio.to_thread(asyncio.run, elsewhere())
        await bench.open_gate(2)
        assert await step.recv("checked") == 2
        assert await graph.run({"x": 1}) == {"y": 1}


async def test_a_cluster_belongs_where_one_of_its_workers_was_first_used(address):
    cluster = tfclient.Cluster({"worker": [address]})
    graph = await echo(await cluster["worker", 0].session())
    await asyncio.to_thread(asyncio.run, cluster.aclose())
    assert await graph.run({"x": 1}) == {"y": 1}
    await cluster.aclose()

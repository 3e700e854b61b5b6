"""Concurrent, stateful steps under seeded faults. `nox -s chaos` runs 10,000 on each worker."""

import asyncio
import collections
import itertools
import random

import numpy as np
import pytest

import tfclient
from tfclient import errors

CALLERS = 32
RESTARTS = 2
HANG_SECONDS = 60


def counting_graph(steps):
    """Step number `i` adds one to counter `i`, and then fails if `x` is NaN."""
    g = tfclient.GraphBuilder()
    i, x = g.placeholder("i", "int32", []), g.placeholder("x", "float32", [])
    counters = g.variable("counters", np.zeros(steps, np.int32))
    added = g.op("ResourceScatterAdd", counters.handle, i, 1, dtype="int32")
    g.op("ResourceGather", counters.handle, i, dtype="int32", name="runs", after=added)
    checked = g.op("CheckNumerics", x, message="planted", after=added)
    g.op("Fill", g.placeholder("size", "int32", [1]), checked, name="y")
    counters.read("all")
    return g


class Life:
    """The session on one incarnation of the worker, and the steps known to have run in it."""

    def __init__(self):
        self.finished = []

    async def open(self, worker, g):
        session = await worker.session()
        init = await session.register(g, targets=["counters/init"])
        self.step = await session.register(g, feeds=["i", "x", "size"], fetches=["runs", "y"])
        self.counters = await session.register(g, fetches=["all"])
        await init.run(durable=True)
        return self

    async def audit(self):
        finished = list(self.finished)
        counters = (await self.counters.run())["all"]
        assert counters.max() <= 1, "a step ran twice"
        assert (counters[finished] == 1).all(), "a finished step never ran"


async def take_step(life, i, rng):
    how = rng.choice(["run", "run", "durable", "start", "durable start"])
    size, fails = rng.choices([1, 1000, 600_000], [60, 39, 1])[0], rng.random() < 0.03
    feeds, durable = {"i": i, "x": np.nan if fails else i, "size": [size]}, "durable" in how
    try:
        if "start" in how:
            async with life.step.start(feeds, durable=durable) as step:
                out = {name: await step.recv(name) for name in ("y", "runs")}
        else:
            out = await life.step.run(feeds, durable=durable)
    except errors.OutcomeUnknown:
        if durable:
            raise
        return "unknown"
    except errors.InvalidArgument as error:
        if not (fails and "planted" in str(error)):
            raise
        life.finished.append(i)
        return "failed as planted"
    assert not fails
    assert out["runs"] == 1
    assert np.array_equal(out["y"], np.full(size, i))
    life.finished.append(i)
    return "right"


async def inject_faults(proxy, rng, counts):
    methods = ["RunGraph", "RecvTensor", "CleanupGraph", "RegisterGraph", "MarkRecvFinished"]
    faults = {
        "cut": proxy.cut,
        "half-open cut": lambda: proxy.cut(half_open=True),
        "cut after bytes": lambda: proxy.cut_after(
            rng.randrange(50_000), direction=rng.choice(["to_client", "to_worker"])
        ),
        "lost reply": lambda: proxy.lose_reply(rng.choice(methods)),
        "lost request": lambda: proxy.lose_request(rng.choice(methods)),
        "delay": lambda: proxy.delay(rng.choice([0, 0, 0.001, 0.005])),
        "refusal": lambda: proxy.refuse(0.05),
    }
    while True:
        await asyncio.sleep(rng.uniform(0.02, 0.15))
        name = rng.choice(list(faults))
        faults[name]()
        counts[name] += 1


@pytest.mark.timeout(900)
@pytest.mark.parametrize("cached", [False, True], ids=["stock", "cache"])
async def test_no_wrong_value_no_double_run_and_no_hang(request, make_cluster, make_proxy, cached):
    steps = request.config.getoption("--chaos-steps")
    local = await make_cluster(workers=1, response_cache=cached)
    proxy, g = await make_proxy(local.address()), counting_graph(steps)
    outcomes, faults, numbers = collections.Counter(), collections.Counter(), itertools.count()
    restart_at = {steps * n // (RESTARTS + 1) for n in range(1, RESTARTS + 1)}

    async def next_life(previous):
        life = await previous
        await life.audit()
        await local.restart()
        return await Life().open(worker, g)

    async def caller():
        while (i := next(numbers)) < steps:
            async with asyncio.timeout(HANG_SECONDS):
                life = await lives[-1]
                if i in restart_at:
                    lives.append(asyncio.create_task(next_life(lives[-1])))
                try:
                    outcomes[await take_step(life, i, random.Random(i))] += 1
                except errors.WorkerRestarted:
                    assert life is not await lives[-1]
                    outcomes["restarted"] += 1

    async with tfclient.connect(proxy.address) as worker, asyncio.TaskGroup() as group:
        injecting = group.create_task(inject_faults(proxy, random.Random(cached), faults))
        lives = [asyncio.create_task(Life().open(worker, g))]
        await asyncio.gather(*(group.create_task(caller()) for _ in range(CALLERS)))
        await (await lives[-1]).audit()
        injecting.cancel()

    print(f"{dict(outcomes)} under {dict(faults)} on {proxy.connections} connections")
    assert outcomes.total() == steps
    assert outcomes["restarted"] <= RESTARTS * CALLERS
    assert outcomes["right"] > 0.8 * steps
    assert proxy.connections > RESTARTS + 1

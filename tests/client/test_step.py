import asyncio

import numpy as np
import pytest
from support.client_graphs import Bench, echo, eventually, filler, table_keys

import tfclient
from tfclient import errors


@pytest.fixture
async def bench(session):
    return await Bench(session).open()


@pytest.mark.parametrize("durable", [False, True])
async def test_each_output_comes_as_soon_as_it_is_ready(bench, durable):
    async with bench.gated.start({"x": 1}, durable=durable) as step:
        assert await step.recv("y") == 1
        await bench.open_gate(2)
        assert await step.recv("checked:0") == 2
        await step.wait()


async def test_asking_again_or_at_once_gives_the_same_value(bench):
    async with bench.counted.start({"x": 1}) as step:
        assert await asyncio.gather(step.recv("count"), step.recv("count")) == [1, 1]
        assert await step.recv("count") == 1


async def test_a_timeout_or_cancellation_of_one_recv_leaves_the_step_alive(bench):
    async with bench.gated.start({"x": 1}) as step:
        with pytest.raises(errors.DeadlineExceeded):
            await step.recv("checked", timeout=0.05)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(step.recv("checked"), 0.05)
        await asyncio.sleep(1.3)  # The worker aborts a step a second after a dropped receive.
        await bench.open_gate(2)
        assert await step.recv("checked") == 2


@pytest.mark.parametrize("durable", [False, True])
async def test_leaving_cancels_the_step(bench, durable):
    async with bench.gated.start({"x": 1}, durable=durable) as step:
        await step.recv("y")
        pending = asyncio.create_task(step.recv("checked"))
        await asyncio.sleep(0.01)
    with pytest.raises(errors.Closed):
        await pending
    with pytest.raises(errors.Closed):
        await step.recv("y")
    await asyncio.sleep(0.1)
    await bench.open_gate(2)
    assert await bench.unclaimed() == 1


async def test_leaving_at_once_cancels_the_step_too(bench):
    for _ in range(100):
        async with bench.gated.start({"x": 1}):
            pass
    await asyncio.sleep(3.3)
    await bench.open_gate(2)
    assert await bench.unclaimed() == 1
    await eventually(lambda: table_keys(bench.session), lambda keys: not keys)


@pytest.mark.parametrize("durable", [False, True])
async def test_a_failure_reaches_pending_and_later_receives_but_spares_finished_outputs(
    bench, durable
):
    async with bench.gated.start({"x": 1}, durable=durable) as step:
        pending = asyncio.create_task(step.recv("checked"))
        await bench.until_runs(1)
        await bench.open_gate(np.nan)
        for call in pending, step.recv("checked"), step.wait():
            with pytest.raises(errors.InvalidArgument, match="bad gate"):
                await call
        assert await step.recv("y") == 1


async def test_an_output_can_be_received_by_its_key(worker, session):
    async with (await echo(session)).start({"x": 4}) as step:
        assert await worker.recv_tensor(step.id, step.key("y")) == 4
        assert await step.recv("y") == 4


async def test_an_unknown_output_is_named(bench):
    async with bench.counted.start({"x": 1}) as step:
        with pytest.raises(errors.InvalidArgument, match="did you mean 'count'"):
            await step.recv("cuont")


async def test_the_worker_lets_go_of_a_large_output_once_it_has_arrived(session):
    graph = await filler(session)
    async with graph.start({"size": 2_000_000, "value": 1}) as step:
        await step.wait()
        before = await table_keys(session)
        await step.recv("y")
        assert len(before - await table_keys(session)) == 1


async def test_an_output_that_another_client_took_comes_from_the_table(session, address):
    async with (await echo(session)).start({"x": 4}) as step, tfclient.connect(address) as other:
        assert await other.recv_tensor(step.id, step.key("y")) == 4
        assert await step.recv("y") == 4

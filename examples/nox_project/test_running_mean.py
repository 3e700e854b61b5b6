"""`make_cluster` and `make_proxy` come with tfclient."""

import pytest
import running_mean

import tfclient


@pytest.fixture
async def local(make_cluster):
    return await make_cluster({"worker": 1, "ps": 1})


@pytest.fixture
async def proxy(local, make_proxy):
    return await make_proxy(local.address("worker", 0))


@pytest.fixture
async def add(local, proxy):
    async with (
        tfclient.Cluster({**local.spec, "worker": [proxy.address]}) as cluster,
        cluster.load(running_mean.build()) as program,
    ):
        await program.run(targets=["init"])
        yield lambda *batch: program.run({"batch": batch}, fetches=["mean"])


async def test_the_mean_covers_all_batches(add):
    assert await add(1, 3) == {"mean": 2}
    assert await add(8) == {"mean": 4}


async def test_a_lost_reply_counts_its_batch_once(add, proxy):
    fault = proxy.lose_reply("RunStep")
    assert await add(1, 3) == {"mean": 2}
    assert await add(8) == {"mean": 4}
    assert fault.fired == 1


async def test_a_restarted_parameter_server_is_noticed(add, local):
    await add(1)
    await local.restart("ps", 0)
    with pytest.raises(tfclient.errors.WorkerRestarted, match="/job:ps/task:0"):
        await add(2)

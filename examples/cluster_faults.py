"""A scripted cluster test: what a caller sees when replies are lost and a task restarts."""

import asyncio

import tfclient
from tfclient.proto import RunGraphRequest
from tfclient.testing import LocalCluster


def is_a_step(request: bytes) -> bool:
    """A session's own housekeeping also uses RunGraph, but with no request id."""
    return RunGraphRequest.parse(request).request_id != 0


async def open_counter(worker: tfclient.Worker) -> tfclient.Graph:
    g = tfclient.GraphBuilder()
    count = g.variable("count", 0)
    count.read("next", after=count.assign_add(1))
    session = await worker.session()
    await (await session.register(g, targets=[count.initializer])).run()
    return await session.register(g, fetches=["next"])


async def main() -> None:
    async with (
        LocalCluster({"worker": 1, "ps": 1}, response_cache=False) as local,
        local.proxy("ps", 0) as proxy,
        tfclient.Cluster({**local.spec, "ps": [proxy.address]}) as cluster,
    ):
        await cluster.wait_ready(timeout=30)
        counter = await open_counter(cluster["ps", 0])

        proxy.lose_reply("RunGraph", when=is_a_step)
        assert await counter.run() == {"next": 1}
        print("A lost reply was recovered, and the step ran once.")

        proxy.lose_reply("RunGraph", times=5)
        assert await counter.run(durable=True) == {"next": 2}
        print("A durable step came through five cuts, and ran once.")

        await local.pause("worker", 0)
        try:
            await cluster.wait_ready(timeout=0.5)
        except tfclient.errors.ClusterNotReady as error:
            print(f"A paused task is named: {error}")
        else:
            raise AssertionError("the pause went unnoticed")

        await local.restart("ps", 0)
        try:
            await counter.run()
        except tfclient.errors.WorkerRestarted as error:
            print(f"A restart is never silent: {error}")
        else:
            raise AssertionError("the restart went unnoticed")

        counter = await open_counter(cluster["ps", 0])
        assert await counter.run() == {"next": 1}
        print("A new session works at once.")
        await local.resume("worker", 0)


if __name__ == "__main__":
    asyncio.run(main())

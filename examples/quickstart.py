"""Starts a real TensorFlow worker, runs a graph on it and receives a large tensor."""

import asyncio
import time

import tfclient
from tfclient.testing import LocalCluster

SIDE = 4096


async def main() -> None:
    g = tfclient.GraphBuilder()
    x = g.placeholder("x", "float32", [None])
    table = g.op("Mul", g.op("ExpandDims", x, 1), x, name="table")
    g.op("Max", table, [0, 1], name="largest")

    print("Starting a worker. Importing TensorFlow there takes a few seconds.")
    async with (
        LocalCluster(workers=1) as local,
        tfclient.connect(local.address()) as worker,
        worker.session() as session,
    ):
        print(f"Opened session {session.handle} on {worker.task} at {worker.address}.")
        graph = await session.register(g, feeds=["x"], fetches=["table", "largest"])

        out = await graph.run({"x": [1, 2, 3]})
        print(f"A small multiplication table:\n{out['table']}")

        async with graph.start({"x": range(1, SIDE + 1)}) as step:
            largest = await step.recv("largest")
            began = time.perf_counter()
            products = await step.recv("table")
            seconds = time.perf_counter() - began
        assert products[-1, -1] == largest == SIDE * SIDE
        print(
            f"Received a {products.shape} table of {products.nbytes >> 20} MiB "
            f"through RecvTensor in {1000 * seconds:.0f} ms."
        )


if __name__ == "__main__":
    asyncio.run(main())

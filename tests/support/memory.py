"""How much memory a worker holds, whichever allocator it has."""

import psutil

import tfclient
from tfclient._graphs import schema


async def held_bytes(local):
    """oneDNN's allocator keeps freed pages but counts what is in use. The plain one frees them."""
    g = tfclient.GraphBuilder()
    g.op("Fill", g.placeholder("shape", "int32"), 1.0, name="y")
    async with tfclient.connect(local.address()) as worker, worker.session() as session:
        graph = await session.register(g, feeds=["shape"], fetches=["y"])
        profile = await graph.profile({"shape": [10_000]})
    [device] = schema.StepStats.FromString(profile._recording.step_stats).dev_stats
    [memory] = next(node.memory for node in device.node_stats if node.node_name == "y")
    if memory.allocator_name == "mklcpu":
        return memory.allocator_bytes_in_use
    return psutil.Process(local.pid()).memory_info().rss

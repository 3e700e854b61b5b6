import contextlib
import time
import tracemalloc
from collections import Counter

from tfclient import Cluster
from tfclient.testing import ScriptedWorker


async def use(workers):
    """The calls that it takes to check on a cluster, and the memory that this holds."""
    calls = Counter()
    tracemalloc.start()
    try:
        spec = {"worker": [worker.address for worker in workers]}
        async with Cluster(spec, on_attempt=lambda a: calls.update([a.method])) as cluster:
            await cluster.wait_ready(None)
            assert not any(status.error for status in await cluster.status(None))
            return calls, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def test_calls_and_memory_grow_no_faster_than_the_cluster(record_property):
    async with contextlib.AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(ScriptedWorker(index=i)) for i in range(200)]
        await use(workers[:2])
        (few_calls, few_bytes), (calls, size) = await use(workers[:50]), await use(workers)
        assert (few_calls, calls) == ({"GetStatus": 100}, {"GetStatus": 400})
        assert size < 4.4 * few_bytes

        attempts, began = [], time.perf_counter()
        spec = {"worker": [worker.address for worker in workers]}
        cluster = Cluster(spec, on_attempt=attempts.append)
        async with cluster, cluster.session(timeout=None) as session:
            assert all(worker.sessions == {session.handle} for worker in workers)
        record_property("session_seconds", time.perf_counter() - began)
        assert not any(worker.sessions for worker in workers)
        assert len(attempts) == 4 * len(workers)

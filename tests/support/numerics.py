"""Runs the same numerics tests on registered graphs and on cluster programs."""

import numpy as np
import pytest

import tfclient


class OnWorker:
    def __init__(self, session):
        self._session = session

    async def load(self, graph):
        self._source, self._graphs = graph, {}
        return self

    async def run(self, feeds=None, fetches=(), targets=(), **options):
        return await (await self._graph(feeds, fetches, targets)).run(feeds, **options)

    async def check(self, feeds=None, fetches=(), targets=(), **options):
        return await (await self._graph(feeds, fetches, targets)).check_numerics(feeds, **options)

    async def _graph(self, feeds, fetches, targets):
        key = repr((sorted(feeds or ()), fetches, targets))
        if key not in self._graphs:
            self._graphs[key] = await self._session.register(
                self._source, feeds=list(feeds or ()), fetches=fetches, targets=targets
            )
        return self._graphs[key]


class OnCluster:
    def __init__(self, cluster):
        self._cluster = cluster

    async def load(self, graph):
        self._program = await self._cluster.load(graph)
        return self

    async def run(self, feeds=None, fetches=(), targets=(), **options):
        return await self._program.run(feeds, fetches=fetches, targets=targets, **options)

    async def check(self, feeds=None, fetches=(), targets=(), **options):
        check = self._program.check_numerics
        return await check(feeds, fetches=fetches, targets=targets, **options)


@pytest.fixture(params=["graph", "program"])
async def load(request, address):
    """`await load(graph)` gives something with `run` and `check`."""
    if request.param == "graph":
        async with tfclient.connect(address) as worker, worker.session() as session:
            yield OnWorker(session).load
    else:
        async with tfclient.Cluster({"worker": [address]}) as cluster:
            yield OnCluster(cluster).load


def origins(report):
    return [finding.op_name for finding in report.findings]


def floats(*values):
    return np.array(values, np.float32)


def assert_dump_agrees(folder, report):
    def essence(found):
        place = found.function, found.device, found.occurrence
        return found.op_name, found.op_type, found.is_feed, found.health, place

    dumped = tfclient.debug.read_dump(folder).check_numerics()
    assert essence(dumped.first) == essence(report.first)

"""`check_numerics` for graphs and cluster programs."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from numpy.typing import NDArray

from tfclient._client.arguments import Feeds, Outputs
from tfclient._client.graph import BaseGraph
from tfclient._client.lifetime import all_of, close_all
from tfclient._client.registrar import RegisterOptions
from tfclient._features.numerics.check import Checker, ProbedCopy
from tfclient._features.program.program import BaseProgram
from tfclient._graphs import schema
from tfclient._graphs.placement import place
from tfclient._graphs.prune import Names, Subgraph, as_names, prune
from tfclient._report import NumericsReport
from tfclient.debug._blame import Patterns, finding_filter
from tfclient.debug._probes.beside import copy_beside
from tfclient.debug._probes.instrument import instrument
from tfclient.debug._probes.log import LogName, build_drain
from tfclient.errors import Closed, DeadTensor, WorkerRestarted
from tfclient.proto import DeviceAttributes


class GraphNumerics(BaseGraph):
    async def check_numerics(
        self,
        feeds: Feeds | None = None,
        *,
        dump_dir: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        names: Patterns = None,
        exclude_names: Patterns = None,
        op_types: Patterns = None,
        exclude_op_types: Patterns = None,
        xla: bool = True,
    ) -> NumericsReport:
        """Run one step with probes, and name the ops that make NaNs and infinities.

        It is a real step, with the effects of `run`. The probes reach into functions, loops and
        branches. Checks of one graph take turns; calls of `run` do not wait for them.

        Args:
            feeds: A value for each feed.
            dump_dir: A folder in which to write the step as a tfdbg2 dump. If it already holds
                one, a subfolder is used; the report's `dump_dir` says which.
            timeout: Seconds after which the step is cancelled.
            names: Report only nodes, feeds and variables that match a pattern such as `dense/*`.
            exclude_names: Leave out those that match.
            op_types: Report only ops whose type matches a pattern.
            exclude_op_types: Leave out those that match.
            xla: False runs `jit_compile` functions op by op, to see inside them.

        Raises:
            Error: The step failed or timed out. The error's `report` has what the probes saw.
        """
        self._check_usable()
        return await self._checker.check(
            xla,
            partial(asyncio.to_thread, _GraphCopy, self, xla),
            feeds,
            keep=finding_filter(names, exclude_names, op_types, exclude_op_types),
            dump_dir=dump_dir,
            within=partial(self._endpoint.within, timeout, "RunGraph"),
        )

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._endpoint.chores)

    async def _close(self) -> None:
        try:
            await self._checker.aclose()
        finally:
            await super()._close()


class ProgramNumerics(BaseProgram):
    async def check_numerics(
        self,
        feeds: Feeds | None = None,
        *,
        fetches: Names = (),
        targets: Names = (),
        dump_dir: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        names: Patterns = None,
        exclude_names: Patterns = None,
        op_types: Patterns = None,
        exclude_op_types: Patterns = None,
        xla: bool = True,
    ) -> NumericsReport:
        """Run one step with probes on every task, and name the ops that make NaNs and infinities.

        `feeds`, `fetches` and `targets` are those of `run`. The other arguments, and what happens
        when the step fails, are as for `Graph.check_numerics`.
        """
        self._session()
        fed = tuple(sorted(as_names(feeds))) if isinstance(feeds, Mapping) else ()
        fetched, targeted = tuple(as_names(fetches)), tuple(as_names(targets))

        async def make_copy() -> ProbedCopy:
            listed = await all_of(*(worker.devices() for worker in self._workers))
            cut_down = partial(prune, feeds=fed, fetches=fetched, targets=targeted)
            step = await asyncio.to_thread(cut_down, self._graph_def, dtypes=self._options.dtypes)
            devices = [device for each in listed for device in each]
            copy = await asyncio.to_thread(_ProgramCopy, self, step, devices, xla)
            await self._extend(copy.graph_def)
            return copy

        return await self._checker.check(
            (fed, fetched, targeted, xla),
            make_copy,
            feeds,
            keep=finding_filter(names, exclude_names, op_types, exclude_op_types),
            dump_dir=dump_dir,
            within=partial(self._within, timeout),
        )

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._members[0].endpoint.chores)


class _GraphCopy(ProbedCopy):
    """More graphs in the same worker session, where nodes of the same name share their state."""

    def __init__(self, graph: BaseGraph, xla: bool) -> None:
        session, log = graph._registrar.session, LogName()
        self.devices = [device.name for device in session.devices]
        placed = schema.GraphDef()
        placed.CopyFrom(graph._subgraph.graph_def)
        place(placed, self.devices, graph._options.device or session.site.device)
        self.probed = instrument(replace(graph._subgraph, graph_def=placed), log, xla=xla)
        drain = build_drain(log, _cpus(session.devices))
        self._rows = drain.rows

        def beside(subgraph: Subgraph, options: RegisterOptions) -> BaseGraph:
            return BaseGraph(graph._registrar, subgraph, options, lambda _: None)

        self._step = beside(self.probed.subgraph, graph._options)
        self._drain = beside(prune(drain.graph_def, fetches=drain.rows.values()), RegisterOptions())
        self._shut = beside(prune(drain.graph_def, targets=drain.shut), RegisterOptions())

    async def run(self, feeds: Feeds | None) -> Outputs:
        return await self._step.run(feeds)

    async def drain(self) -> Mapping[str, NDArray[Any]]:
        return _renamed(await self._drain.run(), self._rows)

    async def discard(self) -> None:
        try:
            # A session that has ended took the queues with it.
            with suppress(Closed, WorkerRestarted):
                await self._shut.run()
                await self.drain()
        finally:
            await close_all([self._step, self._drain, self._shut])


class _ProgramCopy(ProbedCopy):
    """More nodes in the same master session. They stay there until the program is closed."""

    def __init__(
        self, program: BaseProgram, step: Subgraph, devices: Sequence[DeviceAttributes], xla: bool
    ) -> None:
        log = LogName()
        self._program = program
        self.devices = [device.name for device in devices]
        self.probed = instrument(step, log, xla=xla)
        self.graph_def, self._fetches, self._targets = copy_beside(step, self.probed.subgraph, log)
        self._drain = build_drain(log, _cpus(devices))
        self.graph_def.node.extend(self._drain.graph_def.node)

    async def run(self, feeds: Feeds | None) -> Outputs:
        try:
            outputs, _ = await self._program._run(feeds, self._fetches.values(), self._targets)
        except DeadTensor as error:
            error.outputs = _renamed(error.outputs, self._fetches)
            raise
        return _renamed(outputs, self._fetches)

    async def drain(self) -> Mapping[str, NDArray[Any]]:
        rows, _ = await self._program._run(None, self._drain.rows.values(), ())
        return _renamed(rows, self._drain.rows)

    async def discard(self) -> None:
        await self._program._run(None, (), self._drain.shut)
        await self.drain()


def _cpus(devices: Sequence[DeviceAttributes]) -> list[str]:
    return [device.name for device in devices if device.device_type == "CPU"]


def _renamed(outputs: Mapping[str, NDArray[Any]], fetch_of: Mapping[str, str]) -> Outputs:
    return {name: outputs[fetch] for name, fetch in fetch_of.items() if fetch in outputs}

"""Profiling for graphs and cluster programs."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial

from tfclient._client.arguments import Feeds
from tfclient._client.graph import BaseGraph
from tfclient._features.program.program import BaseProgram
from tfclient._graphs.effects import Effects
from tfclient._graphs.prune import Names
from tfclient._profile.profile import Profile, Recording
from tfclient.errors import Error, FailedPrecondition
from tfclient.proto import (
    ExecutorOpts,
    GraphOptions,
    Message,
    RunOptions,
    RunOptionsTraceLevel,
)
from tfclient.proto._message import unread


class GraphProfiling(BaseGraph):
    async def profile(
        self,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
        record_timeline: bool = True,
        record_costs: bool = False,
        record_partition_graphs: bool = False,
        report_tensor_allocations_upon_oom: bool = True,
    ) -> Profile:
        """Run one step as `run` does, and record where its time and memory go.

        Args:
            feeds: A value for each feed.
            timeout: Seconds after which the step is cancelled.
            record_timeline: Record what `nodes`, `op_types` and `write_trace` need.
            record_costs: Record `cost_graph`. The first use registers a second form of the graph,
                which shares the first one's variables.
            record_partition_graphs: Record `partition_graphs`.
            report_tensor_allocations_upon_oom: Fill in `OutOfMemory.allocations`.
        """
        executor_opts = ExecutorOpts(
            record_timeline=record_timeline,
            record_costs=record_costs,
            record_partition_graphs=record_partition_graphs,
            report_tensor_allocations_upon_oom=report_tensor_allocations_upon_oom,
        )
        attempt = partial(self._profile, feeds, executor_opts)
        stopwatch = _Stopwatch()
        profile = await self._endpoint.within(timeout, "RunGraph", attempt)
        if profile.lost and self._subgraph.effects is not Effects.WRITES:
            left = None if timeout is None else timeout - stopwatch.read()[1] / 1e9
            with suppress(Error):  # The outputs that have arrived are worth more than a profile.
                profile = await self._endpoint.within(left, "RunGraph", attempt)
        return profile

    async def _profile(self, feeds: Feeds | None, executor_opts: ExecutorOpts) -> Profile:
        graph_options = self._cost_model_options() if executor_opts.record_costs else None
        await self._registration(graph_options=graph_options)
        stopwatch = _Stopwatch()
        outputs, reply = await self._run(
            feeds, executor_opts=executor_opts, graph_options=graph_options
        )
        recording = None if reply is None else _recording(reply, "partition_graph")
        return Profile(outputs, recording, self._subgraph.graph_def, *stopwatch.read())

    def _cost_model_options(self) -> GraphOptions | None:
        """The user's options with the cost model on, or None if they have it already."""
        options = (self._options.graph_options or GraphOptions()).copy()
        if options.build_cost_model > 0:
            return None
        options.build_cost_model = 1
        return options


class ProgramProfiling(BaseProgram):
    async def profile(
        self,
        feeds: Feeds | None = None,
        *,
        fetches: Names = (),
        targets: Names = (),
        timeout: float | None = None,
        record_timeline: bool = True,
        record_costs: bool = False,
        record_partition_graphs: bool = False,
        report_tensor_allocations_upon_oom: bool = True,
    ) -> Profile:
        """Run one step as `run` does, and record its time, its memory and its transfers.

        Args:
            feeds: Values for any of the graph's tensors.
            fetches: The tensors to return.
            targets: Nodes to run for their effects.
            timeout: Seconds after which the step is cancelled.
            record_timeline: Record what `nodes`, `op_types` and `write_trace` need.
            record_costs: Record `cost_graph`. A master settles this when a program is loaded, so
                that needs `ConfigProto(graph_options=GraphOptions(build_cost_model=1))`.
            record_partition_graphs: Record `partition_graphs`.
            report_tensor_allocations_upon_oom: Fill in `OutOfMemory.allocations`.
        """
        self._session()
        graph_options = self._options.config.graph_options
        if record_costs and (graph_options is None or graph_options.build_cost_model != 1):
            raise FailedPrecondition(
                "record_costs needs a program that was loaded with "
                "config=ConfigProto(graph_options=GraphOptions(build_cost_model=1))"
            )
        options = RunOptions(
            output_partition_graphs=record_partition_graphs,
            report_tensor_allocations_upon_oom=report_tensor_allocations_upon_oom,
        )
        if record_timeline:
            options.trace_level = RunOptionsTraceLevel.FULL_TRACE
        stopwatch = _Stopwatch()
        step = partial(self._run, feeds, fetches, targets, options)
        outputs, metadata = await self._within(timeout, step)
        if metadata is not None and not record_costs:
            metadata.clear("cost_graph")
        recording = None if metadata is None else _recording(metadata, "partition_graphs")
        return Profile(outputs, recording, self._graph_def, *stopwatch.read())


def _recording(reply: Message, partitions_field: str) -> Recording:
    """Take the recording as bytes, for upb to read when it is asked for."""
    step_stats, costs = (b"".join(unread(reply, name)) for name in ("step_stats", "cost_graph"))
    return Recording(step_stats, costs, unread(reply, partitions_field))


class _Stopwatch:
    def __init__(self) -> None:
        self._began, self._count = time.time_ns(), time.perf_counter_ns()

    def read(self) -> tuple[int, int]:
        """The Unix time at which it started and the time since, in nanoseconds."""
        return self._began, time.perf_counter_ns() - self._count

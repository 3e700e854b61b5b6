"""A graph that TensorFlow's master places on a cluster."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tfclient._client.arguments import Feeds, Outputs, encode_feeds, name_outputs
from tfclient._client.lifetime import CLOSE_SECONDS, Resource, all_of, within
from tfclient._client.registration import Registration
from tfclient._features.cluster.members import Member, wait_for
from tfclient._features.program import placement
from tfclient._features.program.master import MasterExecution, MasterSession
from tfclient._features.program.watch import Watch
from tfclient._features.program.wiring import wire_master_step
from tfclient._graphs import schema
from tfclient._graphs.effects import Effects
from tfclient._graphs.load import GraphSource, load_graph
from tfclient._graphs.prune import Names, TensorSpec, as_names, prune
from tfclient._recovery.wiring.step import Delivery
from tfclient._values.cluster_spec import Task
from tfclient.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument
from tfclient.proto import ConfigProto, RunMetadata, RunOptions

if TYPE_CHECKING:
    from tfclient._features.handles import Worker

T = TypeVar("T")

_Combination = tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """The choices that `Cluster.load` passes on."""

    master: Member | None
    dtypes: Mapping[Any, Any] | None
    config: ConfigProto
    timeout: float | None


class _Plan(NamedTuple):
    """How to run one combination of feeds, fetches and targets."""

    feeds: tuple[TensorSpec, ...]
    fetches: tuple[TensorSpec, ...]
    registration: Registration
    targets: list[str]
    members: list[Member]


class BaseProgram(Resource):
    """A graph loaded by `Cluster.load`. Any number of tasks may run it at once."""

    _graph_def: schema.GraphDef
    _members: Sequence[Member] = ()
    _master: MasterSession | None = None
    _watch: Watch

    def __init__(
        self,
        graph: GraphSource,
        cluster: Sequence[Member],
        options: LoadOptions,
        on_open: Callable[[Resource], None],
    ) -> None:
        self._source = graph
        self._cluster = cluster
        self._options = options
        self._on_open = on_open
        self._plans: dict[_Combination, _Plan] = {}
        self._planning = asyncio.Lock()

    @property
    def tasks(self) -> list[Task]:
        """The tasks that the program uses. The first is its master."""
        self._session()
        return [member.task for member in self._members]

    async def run(
        self,
        feeds: Feeds | None = None,
        *,
        fetches: Names = (),
        targets: Names = (),
        timeout: float | None = None,
    ) -> Outputs:
        """Run one step, and return its outputs keyed as `fetches` spelled them.

        Args:
            feeds: Values for any of the graph's tensors. Large arrays are sent from where they
                lie, so do not change them until the call returns.
            fetches: The tensors to return.
            targets: Nodes to run for their effects.
            timeout: Seconds after which the step is cancelled. By default it may take any time,
                as long as its tasks show signs of life.

        Raises:
            WorkerRestarted: A task that the step needs has lost its state. Load the graph again.
            Unavailable: A task that the step needs is down.
            OutcomeUnknown: A step with side effects was cut off, or a task fell silent in it.
            DeadTensor: An output is in a branch that was not taken.
        """
        outputs, _ = await self._within(timeout, partial(self._run, feeds, fetches, targets))
        return outputs

    @property
    def _workers(self) -> list[Worker]:
        return [member.worker for member in self._members]

    async def _run(
        self, feeds: Feeds | None, fetches: Names, targets: Names, options: RunOptions | None = None
    ) -> tuple[Outputs, RunMetadata | None]:
        """The outputs, and the master's metadata unless its reply was lost."""
        self._session()
        fed = as_names(feeds) if isinstance(feeds, dict | Mapping) else []
        combination = frozenset(fed), tuple(as_names(fetches)), tuple(as_names(targets))
        plan = self._plans.get(combination) or await self._plan(combination)
        tensors = await encode_feeds(feeds, plan.feeds)

        async def step() -> tuple[Outputs, RunMetadata | None]:
            execution = MasterExecution(plan.registration, tensors, plan.targets, options)
            try:
                values, contents = await execution.outputs()
            finally:
                execution.finish()
            return name_outputs(plan.fetches, values, contents), execution.metadata

        writes = plan.registration.effects is Effects.WRITES
        return await self._watch.over(plan.members, step, writes=writes)

    async def _extend(self, graph_def: schema.GraphDef) -> None:
        """Add nodes and functions, which share the program's state. Repeating it does nothing."""
        master = self._session()
        async with self._planning:
            known = {node.name: node for node in self._graph_def.node}
            new = schema.GraphDef(library=graph_def.library)
            new.node.extend(node for node in graph_def.node if known.get(node.name) != node)
            if new.node:
                await self._watch.over(self._members[:1], partial(master.extend, new))
                # A copy, because a thread may be reading the old one.
                merged = schema.GraphDef()
                merged.MergeFrom(self._graph_def)
                merged.MergeFrom(new)
                self._graph_def = merged

    def _within(self, timeout: float | None, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Await `call()` for at most `timeout` seconds."""
        if timeout is None:
            return call()
        return within(timeout, call, partial(self._late, timeout, "RunStep"))

    def _late(self, timeout: float | None, method: str) -> DeadlineExceeded:
        error = DeadlineExceeded(f"timed out after {timeout:g} s", method=method)
        if not self._members:
            return error
        if silent := self._watch.silent():
            error.message += f"; no answer from {', '.join(map(str, silent))}"
        return (silent or self._members)[0].endpoint.channel.locate(error)

    async def _plan(self, combination: _Combination) -> _Plan:
        master = self._session()
        feeds, fetches, targets = combination

        def make() -> tuple[schema.GraphDef, _Plan]:
            subgraph = prune(
                self._graph_def,
                feeds=sorted(feeds),
                fetches=fetches,
                targets=targets,
                dtypes=self._options.dtypes,
            )
            nodes, wiring, to_run = wire_master_step(subgraph, master.site)
            registration = Registration(master, master.table, subgraph, wiring, Delivery.REPLY, "")
            members = placement.involved(subgraph.graph_def, self._members)
            return nodes, _Plan(subgraph.feeds, subgraph.fetches, registration, to_run, members)

        async with self._planning:
            if combination not in self._plans:
                nodes, plan = await asyncio.to_thread(make)
                await self._watch.over(self._members[:1], partial(master.extend, nodes))
                self._plans[combination] = plan
        return self._plans[combination]

    def _session(self) -> MasterSession:
        self._check_open()
        if self._master is None or self._opening is None or not self._opening.done():
            raise InvalidArgument("the program is not loaded: use it in `async with`, or await it")
        self._master.scope.check()
        return self._master

    async def _open(self) -> None:
        self._on_open(self)
        options = self._options
        choices = await asyncio.to_thread(self._read_graph)
        members = await placement.choose(choices, self._cluster, options.master)
        for status in await wait_for(members, options.timeout):
            if status.answers_as is not None:
                raise FailedPrecondition(
                    f"{status.name} at {status.address} answers as {status.answers_as}, and a "
                    "master knows tasks by the names they were started with; correct the cluster"
                )
        self._members, self._watch = members, Watch(members)
        load = partial(self._watch.over, members, self._load)
        await within(options.timeout, load, partial(self._late, options.timeout, "CreateSession"))

    def _read_graph(self) -> list[list[Member]]:
        self._graph_def = schema.GraphDef()
        self._graph_def.CopyFrom(load_graph(self._source))
        del self._source
        placement.unpin_exported(self._graph_def, self._cluster)
        return placement.candidates(self._graph_def, self._cluster)

    async def _load(self) -> None:
        # Without filters, the master waits forever for tasks that the graph does not use.
        filters = [f"/job:{m.task.job}/replica:0/task:{m.task.index}" for m in self._members]
        config = dataclasses.replace(self._options.config, device_filters=filters)
        versions = self._graph_def.versions
        master = self._master = await MasterSession.start(self._members, config, versions)
        await master.check_peers()
        await all_of(master.extend(self._graph_def), master.table.open())

    async def _close(self) -> None:
        if self._members:
            try:
                if self._master is not None:
                    await self._master.delete()
            finally:
                await self._watch.aclose()

    def _close_seconds(self) -> float:
        return self._members[0].endpoint.close_seconds() if self._members else CLOSE_SECONDS

    def __repr__(self) -> str:
        return f"<Program on {[str(member.task) for member in self._members]}>"

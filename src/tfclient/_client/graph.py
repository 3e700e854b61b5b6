"""A registered graph."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from tfclient._client.arguments import Feeds, Outputs, encode_feeds, name_outputs
from tfclient._client.execution import Execution
from tfclient._client.lifetime import Resource, close_all
from tfclient._client.registrar import RegisterOptions, Registrar
from tfclient._client.registration import Registration
from tfclient._client.step import Step
from tfclient._graphs.prune import Subgraph, TensorSpec
from tfclient._recovery.wiring.step import Delivery, streamed_keys
from tfclient.proto import ExecutorOpts, GraphOptions, RunGraphResponse


class BaseGraph(Resource):
    """A graph on a worker, with fixed feeds, fetches and targets. Any number of tasks may run it.

    It lives until it is closed or its session is. Runs that are under way finish first.
    """

    def __init__(
        self,
        registrar: Registrar,
        subgraph: Subgraph,
        options: RegisterOptions,
        on_close: Callable[[Any], None],
    ) -> None:
        self._registrar = registrar
        self._endpoint = registrar.session.endpoint
        self._subgraph = subgraph
        self._options = options
        self._on_close = on_close
        self._registrations: dict[tuple[Delivery, bytes], Registration] = {}
        self._registering = asyncio.Lock()
        self._steps: set[Step] = set()
        self._streamed_keys: list[str] | None = None

    @property
    def feeds(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and stated shape of each input."""
        return self._subgraph.feeds

    @property
    def fetches(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and stated shape of each output."""
        return self._subgraph.fetches

    async def run(
        self,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
        durable: bool = False,
        step_id: int | None = None,
    ) -> Outputs:
        """Run one step, and return its outputs keyed as `fetches` spelled them.

        Args:
            feeds: A value for each feed. Large arrays are sent from where they lie, so do not
                change them until the call returns.
            timeout: Seconds after which the step is cancelled. By default it may take any time,
                as long as the worker shows signs of life.
            durable: Let the step outlive a cut connection, at the cost of a few round trips.
            step_id: For a graph that sends or receives tensors itself, the id that it shares
                with its peers. What it sent stays until `session.cleanup_step`.

        Raises:
            OutcomeUnknown: A step with side effects was cut off while it ran.
            WorkerRestarted: The session is gone.
            DeadTensor: An output is in a branch that was not taken.
        """
        step = partial(self._run, feeds, durable, step_id)
        outputs, _ = await self._endpoint.within(timeout, "RunGraph", step)
        return outputs

    def start(
        self, feeds: Feeds | None = None, *, durable: bool = False, step_id: int | None = None
    ) -> Step:
        """Start a step, to receive each output as soon as it is ready. Use it in `async with`.

        The arguments are those of `run`. Leaving the block cancels the step and frees its tensors.
        """
        self._check_usable()
        if self._streamed_keys is None:
            self._streamed_keys = streamed_keys(self._subgraph, self._registrar.session.site)

        async def prepare() -> Execution:
            tensors = await encode_feeds(feeds, self.feeds)
            registration = await self._registration(Delivery.FILED if durable else Delivery.SENT)
            return Execution(registration, tensors, durable=durable, step_id=step_id)

        session = self._registrar.session
        return Step(
            session, self.fetches, [] if durable else self._streamed_keys, prepare, self._steps
        )

    async def _run(
        self,
        feeds: Feeds | None,
        durable: bool = False,
        step_id: int | None = None,
        executor_opts: ExecutorOpts | None = None,
        graph_options: GraphOptions | None = None,
    ) -> tuple[Outputs, RunGraphResponse | None]:
        """The outputs, and RunGraph's own reply unless the step was durable or recovered."""
        tensors = await encode_feeds(feeds, self._subgraph.feeds)
        kept = durable and self._subgraph.uses_rendezvous
        delivery = Delivery.KEPT if kept else Delivery.REPLY
        registration = await self._registration(delivery, graph_options)
        execution = Execution(
            registration, tensors, durable=durable, step_id=step_id, executor_opts=executor_opts
        )
        try:
            values, contents = await execution.outputs()
        finally:
            execution.finish()
        return name_outputs(self._subgraph.fetches, values, contents), execution.reply

    async def _registration(
        self, delivery: Delivery = Delivery.REPLY, graph_options: GraphOptions | None = None
    ) -> Registration:
        """One form of this graph, which is registered when it is first needed."""
        self._check_usable()
        form = delivery, b"" if graph_options is None else bytes(graph_options)
        if form not in self._registrations:
            async with self._registering:
                self._check_usable()
                if form not in self._registrations:
                    options = self._options
                    if graph_options is not None:
                        options = dataclasses.replace(options, graph_options=graph_options)
                    self._registrations[form] = await self._registrar.register(
                        self._subgraph, options, delivery
                    )
            self._check_usable()
        return self._registrations[form]

    def _check_usable(self) -> None:
        self._registrar.session.check()
        self._check_open()

    async def _open(self) -> None:
        self._check_usable()

    async def _close(self) -> None:
        try:
            await close_all(self._steps)
            async with self._registering:
                for registration in self._registrations.values():
                    await registration.aclose()
        finally:
            self._on_close(self)

    def _close_seconds(self) -> float:
        return self._endpoint.close_seconds()

    def __repr__(self) -> str:
        feeds, fetches = ([spec.name for spec in specs] for specs in (self.feeds, self.fetches))
        return f"<Graph {feeds} -> {fetches}>"

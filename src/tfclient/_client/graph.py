"""A registered graph."""

from __future__ import annotations

from collections.abc import Mapping

from tfclient._client.plan import Plan
from tfclient._client.runnable import Runnable
from tfclient._graphs.prune import TensorSpec
from tfclient._lifetime.resource import Resource
from tfclient._values.feeds import Feeds


class Graph(Runnable):
    """A graph with fixed feeds, fetches and targets, from `Session.register`.

    Its outputs are named as `fetches` spelled them. It lives until it is closed or its session is.
    """

    _noun = "graph"

    def __init__(self, parent: Resource, plan: Plan) -> None:
        super().__init__(parent)
        self._plan = plan

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return self._plan.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        return self._plan.outputs

    @property
    def feeds(self) -> tuple[TensorSpec, ...]:
        """The values of `inputs`, in order."""
        return self._plan.subgraph.feeds

    @property
    def fetches(self) -> tuple[TensorSpec, ...]:
        """The values of `outputs`, in order."""
        return self._plan.subgraph.fetches

    async def _plan_for(self, feeds: Feeds) -> tuple[Plan, Feeds]:
        return self._plan, feeds

    async def _open(self) -> None:
        await self._plan.prepare()

    async def _release(self) -> None:
        await self._plan.aclose()

    def __repr__(self) -> str:
        return f"<Graph {[*self.inputs]} -> {[*self.outputs]}>"

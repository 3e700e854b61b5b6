"""A registered graph."""

from tfclient._client.plan import Plan
from tfclient._client.runnable import Runnable
from tfclient._lifetime.resource import Resource
from tfclient._values.feeds import Feeds


class Graph(Runnable):
    """A graph with fixed feeds, fetches and targets, from `Session.register`.

    Its outputs are named as `fetches` spelled them. It lives until it is closed or its session is.

    Attributes:
        feeds: The values of `inputs`, in order.
        fetches: The values of `outputs`, in order.
    """

    _noun = "graph"

    def __init__(self, session: Resource, plan: Plan) -> None:
        super().__init__(session)
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.feeds, self.fetches = plan.subgraph.feeds, plan.subgraph.fetches
        self._plan = plan

    async def _plan_for(self, feeds: Feeds) -> tuple[Plan, Feeds]:
        return self._plan, feeds

    async def _open(self) -> None:
        await self._plan.prepare()

    async def _release(self) -> None:
        await self._plan.aclose()

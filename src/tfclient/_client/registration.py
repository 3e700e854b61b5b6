"""One wired form of a graph, registered on the worker."""

from __future__ import annotations

from functools import partial

from tfclient._client.remote import RemoteSession
from tfclient._client.result_table import ResultTable
from tfclient._graphs.prune import Subgraph
from tfclient._recovery.wiring.step import Delivery, StepWiring


class Registration:
    """A graph handle that is deregistered when its graph is closed and its last step has ended."""

    def __init__(
        self,
        session: RemoteSession,
        table: ResultTable,
        subgraph: Subgraph,
        wiring: StepWiring,
        delivery: Delivery,
        handle: str,
    ) -> None:
        self.session = session
        self.table = table
        self.wiring = wiring
        self.handle = handle
        self.effects = subgraph.effects
        self.uses_rendezvous = subgraph.uses_rendezvous
        self.leaves_nothing = delivery is Delivery.REPLY and not (
            subgraph.uses_rendezvous or subgraph.uses_step_resources
        )
        self._steps = 0
        self._closed = False

    def hold(self) -> None:
        self._steps += 1

    def let_go(self) -> None:
        self._steps -= 1
        if self._closed and not self._steps and self.session.scope.is_open:
            self.session.endpoint.chores.add(partial(self.session.deregister, self.handle))

    async def aclose(self) -> None:
        self._closed = True
        if not self._steps and self.session.scope.is_open:
            await self.session.deregister(self.handle)

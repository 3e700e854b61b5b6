"""Wires graphs and registers them in one session."""

from __future__ import annotations

import asyncio
import threading
from dataclasses import dataclass

from tfclient._client.lifetime import all_of
from tfclient._client.registration import Registration
from tfclient._client.remote import RemoteSession
from tfclient._client.result_table import ResultTable
from tfclient._graphs.namespace import Namespace
from tfclient._graphs.prune import Subgraph
from tfclient._recovery.wiring.step import Delivery, StepWiring, wire_step
from tfclient.proto import ConfigProto, GraphOptions


@dataclass(frozen=True)
class RegisterOptions:
    """The choices that `Session.register` passes on."""

    device: str | None = None
    graph_options: GraphOptions | None = None
    config: ConfigProto | None = None
    collective_graph_key: int = 0


class Registrar:
    """Owns what a session's graphs share: one namespace and one result table."""

    def __init__(self, session: RemoteSession) -> None:
        self.session = session
        self.table = ResultTable(session)
        self._namespace = Namespace()
        self._namespace_lock = threading.Lock()

    async def register(
        self, subgraph: Subgraph, options: RegisterOptions, delivery: Delivery
    ) -> Registration:
        session = self.session
        session.scope.check()

        def wire() -> tuple[bytes, StepWiring]:
            with self._namespace_lock:
                return wire_step(
                    subgraph,
                    session.site,
                    self._namespace,
                    devices=[device.name for device in session.devices],
                    default_device=options.device or session.site.device,
                    delivery=delivery,
                )

        graph, wiring = await asyncio.to_thread(wire)
        handle, _ = await all_of(
            session.register(
                graph,
                graph_options=options.graph_options,
                config=options.config,
                collective_graph_key=options.collective_graph_key,
            ),
            self.table.open(),
        )
        return Registration(session, self.table, subgraph, wiring, delivery, handle)

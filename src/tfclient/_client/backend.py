"""Where a plan's steps run: in a worker session, or in a master's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from tfclient._graphs.prune import Subgraph
from tfclient._lifetime.tasks import Background
from tfclient._recovery.submission import StepOptions
from tfclient._recovery.submitter import Submitter
from tfclient._recovery.wiring.step import Delivery
from tfclient.proto import DeviceAttributes


class Form(NamedTuple):
    """What TensorFlow must be told about a graph's steps in advance. Each form is a copy there."""

    delivery: Delivery = Delivery.REPLY
    adds_cost_model: bool = False


class Backend(ABC):
    """Installs graphs, all of which share its state.

    Attributes:
        background: For clean-ups that may go on until the connection closes.
    """

    background: Background

    @abstractmethod
    def form(self, subgraph: Subgraph, options: StepOptions, *, streamed: bool) -> Form:
        """The form that such a step needs. Raises if this back end cannot run one."""

    @abstractmethod
    async def install(self, subgraph: Subgraph, form: Form, original: Subgraph) -> Submitter:
        """Wire a subgraph and hand it to TensorFlow. It is `original`, or a changed copy of it."""

    @abstractmethod
    async def devices(self) -> list[DeviceAttributes]:
        """Every device that a step may use."""

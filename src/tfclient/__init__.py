"""An asyncio client for TensorFlow's distributed runtime."""

import logging

from tfclient import errors, proto
from tfclient._client.step import Step
from tfclient._features.handles import Graph, Session, Worker, connect
from tfclient._graphs.builder import GraphBuilder, Tensor, Variable
from tfclient._graphs.prune import TensorSpec
from tfclient._transport.channel import Attempt
from tfclient._transport.retry import RetryPolicy
from tfclient._values.names import DeviceName, RendezvousKey
from tfclient._values.server_config import ServerConfig
from tfclient._values.tensors import from_numpy, to_numpy
from tfclient.errors import Error

__all__ = [
    "Attempt",
    "DeviceName",
    "Error",
    "Graph",
    "GraphBuilder",
    "RendezvousKey",
    "RetryPolicy",
    "ServerConfig",
    "Session",
    "Step",
    "Tensor",
    "TensorSpec",
    "Variable",
    "Worker",
    "connect",
    "errors",
    "from_numpy",
    "proto",
    "to_numpy",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())

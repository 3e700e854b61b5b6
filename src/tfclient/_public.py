"""The names that `tfclient` exports."""

from tfclient import errors, proto
from tfclient._client.step import Step
from tfclient._features.cluster.cluster import Cluster, Program
from tfclient._features.cluster.members import TaskStatus
from tfclient._features.cluster.session import ClusterSession
from tfclient._features.collectives.group import Group
from tfclient._features.handles import Graph, Session, Worker, connect
from tfclient._features.model.model import Model
from tfclient._features.model.signature import Signature
from tfclient._graphs.builder import GraphBuilder, Tensor, Variable
from tfclient._graphs.prune import TensorSpec
from tfclient._models.saved_model.meta_graph import read_signatures, read_tags
from tfclient._models.saved_model.signatures import SignatureSpec
from tfclient._profile.profile import Profile
from tfclient._profile.table import NodeProfile, OpProfile
from tfclient._transport.channel import Attempt
from tfclient._transport.retry import RetryPolicy
from tfclient._values.cluster_spec import Task
from tfclient._values.names import DeviceName, RendezvousKey
from tfclient._values.server_config import ServerConfig
from tfclient._values.tensors import from_numpy, to_numpy
from tfclient.errors import Error

__all__ = [
    "Attempt",
    "Cluster",
    "ClusterSession",
    "DeviceName",
    "Error",
    "Graph",
    "GraphBuilder",
    "Group",
    "Model",
    "NodeProfile",
    "OpProfile",
    "Profile",
    "Program",
    "RendezvousKey",
    "RetryPolicy",
    "ServerConfig",
    "Session",
    "Signature",
    "SignatureSpec",
    "Step",
    "Task",
    "TaskStatus",
    "Tensor",
    "TensorSpec",
    "Variable",
    "Worker",
    "connect",
    "errors",
    "from_numpy",
    "proto",
    "read_signatures",
    "read_tags",
    "to_numpy",
]

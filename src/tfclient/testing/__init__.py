"""Tools for testing code that talks to TensorFlow workers."""

from tfclient.testing._cluster import LocalCluster
from tfclient.testing._launcher import Launcher
from tfclient.testing._proxy import Fault, FaultProxy
from tfclient.testing._scripted import ScriptedWorker

__all__ = ["Fault", "FaultProxy", "Launcher", "LocalCluster", "ScriptedWorker"]

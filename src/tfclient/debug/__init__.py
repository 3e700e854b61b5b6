"""Reads tfdbg2 dumps, from one host or many, and holds the types of a numerics report."""

from tfclient._report import Finding, Health, NumericsReport
from tfclient.debug._dump.dump import Dump, read_dump
from tfclient.debug._dump.model import (
    DumpedGraph,
    DumpSummary,
    Execution,
    Frame,
    GraphOp,
    TensorSummary,
    Trace,
)

__all__ = [
    "Dump",
    "DumpSummary",
    "DumpedGraph",
    "Execution",
    "Finding",
    "Frame",
    "GraphOp",
    "Health",
    "NumericsReport",
    "TensorSummary",
    "Trace",
    "read_dump",
]

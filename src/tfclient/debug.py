"""Reads tfdbg2 dumps, and holds the types of a numerics report."""

from tfclient._formats.dump.model import (
    DumpedGraph,
    DumpSummary,
    Execution,
    Frame,
    GraphOp,
    TensorSummary,
    Trace,
)
from tfclient._formats.dump.reader import Dump, read_dump
from tfclient._formats.numerics_report import Finding, Health, NumericsReport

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

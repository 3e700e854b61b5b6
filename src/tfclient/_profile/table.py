"""Time and memory by node and by op type, as rows and as text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfclient._profile.timeline import Run, Timeline
from tfclient._text import format_seconds, format_size, plain

_NAME_WIDTH = 60


class NodeProfile(NamedTuple):
    """What one node cost in a step.

    Attributes:
        name: The node's name. Inside a function, it is the name that it has there.
        op: Its op type.
        device: Where it ran.
        runs: How often it ran, as in a loop.
        seconds: The time of all those runs. That of a function call leaves out its body.
        allocated_bytes: All that those runs allocated, whether or not it was freed again.
        peak_bytes: The most that one run held at once.
    """

    name: str
    op: str
    device: str
    runs: int
    seconds: float
    allocated_bytes: int
    peak_bytes: int


class OpProfile(NamedTuple):
    """What all nodes of one op type cost: the sum of their rows, and the highest of their peaks."""

    op: str
    nodes: int
    runs: int
    seconds: float
    allocated_bytes: int
    peak_bytes: int


def by_node(timeline: Timeline) -> tuple[NodeProfile, ...]:
    """A row for each node, slowest first."""
    rows = []
    for device, on_device in timeline.runs.items():
        groups: dict[tuple[str, str], list[Run]] = {}
        for run in on_device:
            groups.setdefault((run.name, run.op), []).append(run)
        for (name, op), runs in groups.items():
            time = allocated = peak = 0
            for run in runs:
                time += run.own_time
                held = 0
                for memory in run.stats.memory[:]:
                    allocated += memory.total_bytes
                    held += memory.peak_bytes
                peak = max(peak, held)
            rows.append(NodeProfile(name, op, device, len(runs), time / 1e9, allocated, peak))
    return tuple(sorted(rows, key=lambda row: -row.seconds))


def by_op(nodes: Iterable[NodeProfile]) -> tuple[OpProfile, ...]:
    """A row for each op type, slowest first."""
    groups: dict[str, list[NodeProfile]] = {}
    for node in nodes:
        groups.setdefault(node.op, []).append(node)
    rows = (
        OpProfile(
            op,
            len(alike),
            sum(node.runs for node in alike),
            sum(node.seconds for node in alike),
            sum(node.allocated_bytes for node in alike),
            max(node.peak_bytes for node in alike),
        )
        for op, alike in groups.items()
    )
    return tuple(sorted(rows, key=lambda row: -row.seconds))


def render(nodes: Sequence[NodeProfile], op_types: Sequence[OpProfile], limit: int | None) -> str:
    """The two tables, each cut to its `limit` slowest rows."""
    total = sum(node.seconds for node in nodes) or 1
    costs = ("Runs", "Time", "Share", "Allocated", "Peak")

    def cost_cells(row: NodeProfile | OpProfile) -> tuple[str, ...]:
        time = format_seconds(row.seconds), f"{row.seconds / total:.1%}"
        return f"{row.runs:,}", *time, format_size(row.allocated_bytes), format_size(row.peak_bytes)

    text_columns = 3 if len({node.device for node in nodes}) > 1 else 2
    node_lines = [(*("Node", "Op", "Device")[:text_columns], *costs)]
    for node in nodes[:limit]:
        texts = (node.name, node.op, short_device(node.device))[:text_columns]
        node_lines.append((*map(_label, texts), *cost_cells(node)))
    op_lines: list[tuple[str, ...]] = [("Op", "Nodes", *costs)]
    op_lines += [(_label(op.op), f"{op.nodes:,}", *cost_cells(op)) for op in op_types[:limit]]
    tables = _table(node_lines, text_columns, len(nodes)), _table(op_lines, 1, len(op_types))
    return "\n\n".join(tables)


def short_device(device: str) -> str:
    return device.replace("/replica:0/", "/").replace("/device:", "/")


def _label(name: str) -> str:
    """Escape control codes, and keep the end of a long name, which tells layers apart."""
    text = plain(name)
    return text if len(text) <= _NAME_WIDTH else "..." + text[3 - _NAME_WIDTH :]


def _table(lines: Sequence[Sequence[str]], text_columns: int, row_count: int) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *rows = (
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    )
    more = [f"... and {row_count - len(rows):,} more"] if row_count > len(rows) else []
    return "\n".join([header, "-" * len(header), *rows, *more])

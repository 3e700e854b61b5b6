"""Turn the rows that one step's probes logged into findings, and into a dump."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfclient._graphs.spelling import input_node
from tfclient._report import Finding, Health, role_of
from tfclient.debug._dump.writer import GraphRecord, OpRecord, TraceRecord, write_dump
from tfclient.debug._probes.instrument import Probed
from tfclient.debug._probes.log import NAN, NEG_INF, POS_INF, ROW_WIDTH, SITE, SIZE
from tfclient.debug._probes.sites import Row, Site

# Past this many runs of ops, a dump takes only those that may be an origin.
MOST_RUNS_DUMPED = 200_000

_HAS_NAN, _HAS_INF = 1, 2
_TOP_LEVEL = "main graph"


class _Run(NamedTuple):
    """One run of a probed op."""

    site: int
    device: str
    occurrence: int
    rows: NDArray[np.float64]


class StepLog:
    """What the probes of one step saw. Its size depends on the graph, not on how long loops run."""

    def __init__(self, probed: Probed, *, for_dump: bool) -> None:
        self._probed = probed
        self._sites = probed.sites
        self._widths = [len(site.outputs) + len(site.inputs) for site in probed.sites]
        # The copies of one function count their runs together.
        numbers: dict[tuple[str | None, str], int] = {}
        self._counter_of = [
            numbers.setdefault((site.function, site.node), len(numbers)) for site in probed.sites
        ]
        self._counts = [0] * len(numbers)
        self._feeds = {input_node(spec.source): spec.name for spec in probed.subgraph.feeds}
        self._room = MOST_RUNS_DUMPED if for_dump else 0
        self._runs: list[_Run] = []
        self._cases_seen: set[object] = set()
        self._unfinished: dict[str, NDArray[np.float64]] = {}

    @property
    def is_empty(self) -> bool:
        return not any(self._counts)

    def add(self, device: str, rows: NDArray[Any]) -> None:
        """Take the next rows of one device's queue, which may end in the middle of a batch."""
        rows = rows.reshape(-1, ROW_WIDTH)
        if device in self._unfinished:
            rows = np.concatenate([self._unfinished.pop(device), rows])
        numbers, kinds = rows[:, SITE].astype(np.int64).tolist(), _kinds(rows)
        start = 0
        while start < len(numbers):
            number = numbers[start]
            end = start + self._widths[number]
            if end > len(numbers):
                self._unfinished[device] = rows[start:]
                break
            counter = self._counter_of[number]
            is_new = any(kinds[start:end]) and self._is_new_case(number, device, kinds[start:end])
            if is_new or len(self._runs) < self._room:
                run = _Run(number, device, self._counts[counter], rows[start:end].copy())
                self._runs.append(run)
            self._counts[counter] += 1
            start = end

    def observations(self) -> Iterator[Finding]:
        """Yield the bad values in data-flow order, but for reads of what the step itself wrote."""
        written: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        for run in self._in_order(run for run in self._runs if any(_kinds(run.rows))):
            site, stored = self._sites[run.site], written[run.device]
            rows = list(zip((*site.outputs, *site.inputs), run.rows, _kinds(run.rows), strict=True))
            outputs, inputs = rows[: len(site.outputs)], rows[len(site.outputs) :]
            common: dict[str, Any] = {
                "device": site.device or run.device,
                "function": site.function,
                "occurrence": run.occurrence,
            }
            for row, summary, kind in inputs:
                if row.state and kind & ~_written_to(row.variable, stored):
                    is_ref = not row.node.startswith(f"{site.node}/")
                    yield Finding(
                        op_name=(row.variable or row.node) if is_ref else row.node,
                        op_type="VariableV2" if is_ref else "ReadVariableOp",
                        health=_health(summary),
                        variable=row.variable,
                        predates_step=True,
                        **common,
                    )
            handed = {_label(row): _health(summary) for row, summary, _ in inputs}
            for row, summary, kind in outputs:
                is_read = row.state and not site.writes
                if site.writes:
                    stored[row.variable] |= kind
                if kind & ~(_written_to(row.variable, stored) if is_read else 0):
                    is_feed = site.function is None and site.node in self._feeds
                    yield Finding(
                        op_name=self._feeds[site.node] if is_feed else site.node,
                        op_type=site.op_type,
                        output_slot=row.slot,
                        is_feed=is_feed,
                        health=_health(summary),
                        inputs=handed,
                        variable=row.variable,
                        predates_step=is_read,
                        **common,
                    )

    def write_dump(self, folder: Path, devices: Sequence[str]) -> Path:
        """Write the step as a tfdbg2 dump, and return the folder that holds it. It blocks."""
        bodies, callers = self._probed.bodies, self._probed.callers
        taken = {op.name for op in bodies[None]}
        # A signature calls its feeds by other names than the graph does.
        aliases = {
            node: name
            for node, name in self._feeds.items()
            if name not in taken and ":" not in name
        }

        def name_of(function: str | None, text: str) -> str:
            node, colon, slot = text.partition(":")
            return aliases.get(node, node) + colon + slot if function is None else text

        ran_on = {(self._sites[run.site].function, self._sites[run.site].node): run.device
                  for run in self._runs}  # fmt: skip
        records = {
            function: {
                op.name: op._replace(
                    name=name_of(function, op.name),
                    inputs=[name_of(function, text) for text in op.inputs],
                    device=op.device
                    if op.device in devices
                    else ran_on.get((function, op.name), ""),
                )
                for op in ops
            }
            for function, ops in bodies.items()
        }
        for site in self._sites:
            ops = records[site.function]
            for row in site.inputs:
                if row.node not in ops:
                    update = ops[site.node]
                    ops[row.node] = OpRecord(row.node, "ReadVariableOp", [], update.device)
                    ops[site.node] = update._replace(inputs=[*update.inputs, row.node])
        graphs = [
            GraphRecord(
                function or _TOP_LEVEL,
                list(ops.values()),
                None if function is None else callers[function] or _TOP_LEVEL,
            )
            for function, ops in records.items()
        ]
        traces = (
            TraceRecord(
                site.function or _TOP_LEVEL,
                name_of(site.function, row.node),
                row.slot,
                summary,
                device,
            )
            for site, row, summary, device in self._traces()
        )
        return write_dump(folder, devices, graphs, traces)

    def _traces(self) -> Iterator[tuple[Site, Row, list[float], str]]:
        """Yield every output, after those of the op's inputs that no probe of their own logs."""
        logged = {(site.function, site.node) for site in self._sites if site.outputs}
        latest: dict[tuple[str | None, Row], list[float]] = {}
        for run in self._in_order(self._runs):
            site, summaries = self._sites[run.site], run.rows.tolist()
            device = site.device or run.device
            for row, summary in zip(site.inputs, summaries[len(site.outputs) :], strict=True):
                key = site.function, row
                if (site.function, row.node) not in logged and latest.get(key) != summary:
                    latest[key] = summary
                    yield site, row, summary, device
            if role_of(site.op_type) != "carrier" or not site.writes:
                for row, summary in zip(site.outputs, summaries, strict=False):
                    yield site, row, summary, device

    def _is_new_case(self, number: int, device: str, kinds: bytes) -> bool:
        """Tell whether a run can be judged differently from all of the op's earlier ones."""
        outputs = len(self._sites[number].outputs)
        case = number, device, kinds[:outputs], frozenset(kinds[outputs:])
        is_new = case not in self._cases_seen
        self._cases_seen.add(case)
        return is_new

    def _in_order(self, runs: Iterable[_Run]) -> list[_Run]:
        """One queue has the true order. Devices share no clock, so the graph orders several."""
        runs = list(runs)
        if len({run.device for run in runs}) < 2:
            return runs
        sites, loop_of = self._sites, {}
        loop: tuple[int, ...] | None = None
        for number in sorted(range(len(sites)), key=lambda each: sites[each].position):
            count = self._counts[self._counter_of[number]]
            if count:
                loop = (loop or sites[number].position) if count > 1 else None
            loop_of[number] = loop or sites[number].position
        return sorted(
            runs, key=lambda run: (loop_of[run.site], run.occurrence, sites[run.site].position)
        )


def _kinds(rows: NDArray[np.float64]) -> bytes:
    has_inf = rows[:, NEG_INF] + rows[:, POS_INF] > 0
    kinds: NDArray[np.uint8] = ((rows[:, NAN] > 0) * _HAS_NAN + has_inf * _HAS_INF).astype(np.uint8)
    return kinds.tobytes()


def _written_to(variable: str | None, stored: Counter[str | None]) -> int:
    """The kinds of bad value that the step may have put in a variable. None is any variable."""
    kinds = stored[None]
    for name in stored if variable is None else [variable]:
        kinds |= stored[name]
    return kinds


def _health(summary: NDArray[np.float64]) -> Health:
    return Health(
        int(summary[SIZE]), int(summary[NAN]), int(summary[POS_INF]), int(summary[NEG_INF])
    )


def _label(row: Row) -> str:
    return row.variable or (f"{row.node}:{row.slot}" if row.slot else row.node)

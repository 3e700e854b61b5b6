"""Applies the blame rule to a dump, which may have left out some of an op's inputs."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from tfclient._formats.dump import files
from tfclient._formats.dump.file_set import FileSet, in_time_order
from tfclient._formats.dump.model import DumpedGraph
from tfclient._formats.dump.summaries import HEALTH_MODES
from tfclient._formats.dump.suspects import ARGUMENTS, INF, NAN, ExecutionScan, TraceScan, kinds_in
from tfclient._formats.numerics_report import Blame, Finding
from tfclient.errors import FailedPrecondition
from tfclient.proto import TensorDebugMode


def find_origins(file_sets: Sequence[FileSet], graphs: Mapping[str, DumpedGraph]) -> list[Finding]:
    """Returns the origins of a dump's NaNs and infinities, in the order of `blame`.

    Raises:
        FailedPrecondition: The dump has no health data, or has bad values but not their origin.
    """
    traces = in_time_order(each.events(files.TRACES) for each in file_sets)
    scans: list[TraceScan | ExecutionScan] = [TraceScan(graphs, traces)]
    scans += map(ExecutionScan, file_sets)
    if not any(scan.has_health for scan in scans):
        raise _no_health({mode for scan in scans for mode in scan.modes})

    rule = Blame()
    seen = 0
    earliest: dict[int, Finding] = {}
    for suspect in heapq.merge(*(scan.suspects for scan in scans), key=attrgetter("time")):
        finding = suspect.finding
        worst = _worst(finding)
        earliest.setdefault(worst, finding)
        possibly_handed = suspect.upstream | (seen if suspect.opaque else 0)
        seen |= kinds_in(finding.health)
        if not suspect.cut_off and not worst & possibly_handed:
            is_feed = finding.op_type in ARGUMENTS and suspect.opaque
            rule.observe(replace(finding, is_feed=True) if is_feed else finding)

    origins = rule.origins()
    for kind in (NAN, INF):
        if kind in earliest:
            if not origins or _worst(origins[0]) > kind:
                raise _origin_missing(earliest[kind])
            break
    return origins


def _worst(finding: Finding) -> int:
    return kinds_in(finding.health) & NAN or INF


def _no_health(modes: set[int]) -> FailedPrecondition:
    if not modes or modes & HEALTH_MODES:
        return FailedPrecondition(
            "the dump holds no health data: it records no floating-point tensor"
        )
    names = ", ".join(TensorDebugMode(mode).name for mode in sorted(modes))
    return FailedPrecondition(
        f"the dump holds no health data, because its mode is {names}; "
        'record it with tensor_debug_mode="FULL_HEALTH"'
    )


def _origin_missing(earliest: Finding) -> FailedPrecondition:
    function = f" in {earliest.function!r}" if earliest.function else ""
    return FailedPrecondition(
        f"the dump holds bad values but not their origin: the earliest is {earliest.health} from "
        f"{earliest.op_name!r}{function}, whose inputs it lacks. If TensorFlow's circular buffer "
        "dropped them, record it with circular_buffer_size=-1"
    )

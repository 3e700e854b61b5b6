"""Applies the blame rule to a dump, which may have left out some of an op's inputs."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import attrgetter, or_

from tfclient._report import Finding
from tfclient.debug._blame import Blame
from tfclient.debug._dump import files
from tfclient.debug._dump.file_set import FileSet, in_time_order
from tfclient.debug._dump.model import DumpedGraph
from tfclient.debug._dump.summaries import HEALTH_MODES, mode_name
from tfclient.debug._dump.suspects import ARGUMENTS, INF, NAN, ExecutionScan, TraceScan, kinds_in
from tfclient.errors import FailedPrecondition, NoHealthData


def find_origins(file_sets: Sequence[FileSet], graphs: Mapping[str, DumpedGraph]) -> list[Finding]:
    """Returns the origins in the order of `blame`, or raises as `Dump.check_numerics` says."""
    traces = TraceScan(graphs, in_time_order(each.events(files.TRACES) for each in file_sets))
    executions = [ExecutionScan(each) for each in file_sets]
    handed_to = {callee: kinds for each in executions for callee, kinds in each.handed_to.items()}
    scans: list[TraceScan | ExecutionScan] = [traces, *executions]
    if not any(scan.has_health for scan in scans):
        raise _no_health({mode for scan in scans for mode in scan.modes})

    rule, traced = Blame(), traces.traced_graphs()
    seen = 0
    earliest: dict[int, Finding] = {}
    for suspect in heapq.merge(*(scan.suspects for scan in scans), key=attrgetter("time")):
        finding = suspect.finding
        worst = _worst(finding)
        earliest.setdefault(worst, finding)
        possibly_handed = suspect.upstream | (seen if suspect.opaque else 0)
        if suspect.caller_of:
            possibly_handed |= seen & handed_to.get(suspect.caller_of, NAN | INF)
        handed = reduce(or_, map(kinds_in, finding.inputs.values()), suspect.upstream)
        if suspect.callee in traced:
            # The function's own traces tell which op it was, but not what its arguments held.
            seen |= handed
            continue
        # What was only passed on counts from its origin, whose clock may be ahead.
        seen |= kinds_in(finding.health) & ~handed
        if not suspect.cut_off and not worst & possibly_handed:
            is_feed = finding.op_type in ARGUMENTS and suspect.opaque
            rule.observe(replace(finding, is_feed=True) if is_feed else finding)

    # CURT_HEALTH cannot tell NaN from infinity, and a bad constant is most likely a mask.
    origins = sorted(
        rule.origins(), key=lambda each: each.health.uncounted and each.role == "constant"
    )
    for kind in (NAN, INF):
        if kind in earliest:
            if not origins or _worst(origins[0]) > kind:
                raise _origin_missing(earliest[kind])
            break
    return origins


def _worst(finding: Finding) -> int:
    return kinds_in(finding.health) & NAN or INF


def _no_health(modes: set[int]) -> NoHealthData:
    if not modes or modes & HEALTH_MODES:
        return NoHealthData("the dump holds no health data: it records no floating-point tensor")
    names = ", ".join(map(mode_name, sorted(modes)))
    return NoHealthData(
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

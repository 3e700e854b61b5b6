"""What a numerics check found, and the rule that says which op is to blame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from tfclient._values.text import plain
from tfclient.errors import InvalidArgument

Patterns = str | Iterable[str] | None
Role = Literal["feed", "constant", "variable", "store", "carrier", "op"]

# fmt: off
_CARRIERS = frozenset({
    "Identity", "IdentityN", "Snapshot", "DeepCopy", "Copy", "CopyHost", "StopGradient",
    "PreventGradient", "EnsureShape", "GuaranteeConst", "CheckNumerics", "CheckNumericsV2", "Print",
    "Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg", "_Retval", "FakeParam",
    "_ArrayToList", "_ListToArray", "PartitionedCall", "StatefulPartitionedCall",
    "If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase",
    "Enter", "Exit", "Merge", "Switch", "_SwitchN", "NextIteration", "RefEnter", "RefExit",
    "RefIdentity", "RefMerge", "RefNextIteration", "RefSelect", "RefSwitch",
    "Assign", "AssignVariableOp", "TemporaryVariable", "DestroyTemporaryVariable",
})
_CARRIER_FAMILIES = ("TensorList", "TensorArray", "TensorMap", "Stack", "Optional", "Debug")
_CONSTANTS = frozenset({"Const", "HostConst", "ImmutableConst"})
_VARIABLES = frozenset({
    "ReadVariableOp", "_ReadVariablesOp", "ResourceGather", "ResourceGatherNd", "Variable",
    "VariableV2",
})
_STORE_FAMILIES = (
    "QueueDequeue", "IteratorGetNext", "LookupTableFind", "LookupTableExport", "BarrierTake",
    "Unstage", "StagePeek", "MapUnstage", "MapPeek", "OrderedMapUnstage", "OrderedMapPeek",
    "RaggedTensorFromVariant", "DeserializeSparse", "DeserializeManySparse",
    "_Recv", "_HostRecv", "Recv",
)
# fmt: on
_MAX_SHOWN = 10


def role_of(op_type: str) -> Role:
    """Tell whether an op computes values, holds them, or only carries them along."""
    if op_type in _CARRIERS or op_type.startswith(_CARRIER_FAMILIES):
        return "carrier"
    if op_type in _CONSTANTS:
        return "constant"
    if op_type in _VARIABLES:
        return "variable"
    return "store" if op_type.startswith(_STORE_FAMILIES) else "op"


@dataclass(frozen=True, slots=True)
class Health:
    """How many of a tensor's elements are not finite.

    Attributes:
        size: The number of elements, or None if it was not recorded.
        nan: How many are NaN.
        pos_inf: How many are +inf.
        neg_inf: How many are -inf.
        uncounted: Some are NaN or infinite, but which and how many was not recorded.
    """

    size: int | None = None
    nan: int = 0
    pos_inf: int = 0
    neg_inf: int = 0
    uncounted: bool = False

    @property
    def inf(self) -> int:
        """How many elements are infinite."""
        return self.pos_inf + self.neg_inf

    @property
    def is_finite(self) -> bool:
        """Whether every element is finite."""
        return not (self.nan or self.pos_inf or self.neg_inf or self.uncounted)

    def __str__(self) -> str:
        if self.is_finite:
            return "all finite"
        if self.uncounted:
            return "NaN or infinity"
        counts = (self.nan, "NaN"), (self.pos_inf, "+inf"), (self.neg_inf, "-inf")
        text = ", ".join(f"{count:,} {kind}" for count, kind in counts if count)
        return text if self.size is None else f"{text} of {self.size:,}"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One output of one run of an op, which held a NaN or an infinity.

    Attributes:
        op_name: The node's name in its graph or function. For a feed, the feed's name.
        op_type: The op, such as `Log`.
        output_slot: Which of the op's outputs it was.
        device: The device that ran the op.
        function: The function that the op is in, or None at the top level.
        is_feed: Whether the value came from the caller.
        health: What the output held.
        inputs: What each floating-point input held in the same run, by tensor name.
        occurrence: How often the op had run before. In a single loop, that is the iteration.
        source: The line of code that created the op, if it is known.
        variable: The variable that the op read or updated, if it is known.
        predates_step: Whether a variable is known to have held the value before the step.
    """

    op_name: str
    op_type: str
    output_slot: int = 0
    device: str = ""
    function: str | None = None
    is_feed: bool = False
    health: Health
    inputs: Mapping[str, Health] = field(default_factory=dict)
    occurrence: int = 0
    source: str | None = None
    variable: str | None = None
    predates_step: bool = False

    @property
    def role(self) -> Role:
        """`feed`, `constant`, `variable`, `store` (a queue, table or dataset) or `op`."""
        return "feed" if self.is_feed else role_of(self.op_type)

    def __str__(self) -> str:
        lines = [_headline(self)]
        details = {
            "function": self.function,
            "device": self.device,
            "occurrence": self.occurrence,
            "variable": self.variable,
            "source": self.source,
        }
        lines += [f"  {label:<11} {value}" for label, value in details.items() if value]
        lines += [f"  {'input':<11} {name}: {health}" for name, health in self.inputs.items()]
        return "\n".join(map(plain, lines))


@dataclass(frozen=True)
class NumericsReport:
    """Where NaNs and infinities came from. Print it for a summary.

    Attributes:
        findings: Every origin, as `blame` orders them.
        outputs: What a live step returned. It is empty for a dump.
        dump_dir: The folder in which a live step's dump was written. If the one that was asked for
            already held a dump, this is a subfolder of it.
    """

    findings: Sequence[Finding] = ()
    outputs: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False, compare=False)
    dump_dir: Path | None = field(default=None, compare=False)

    @property
    def first(self) -> Finding | None:
        """The origin of the first NaN, or else of the first infinity. None if there is none."""
        return self.findings[0] if self.findings else None

    def __str__(self) -> str:
        if self.dump_dir is None:
            return self._summary()
        return f"{self._summary()}\nThe dump is in {plain(str(self.dump_dir))}"

    def _summary(self) -> str:
        if not self.findings:
            return "No NaN or infinity was found."
        first, *others = self.findings
        lines = ["Other origins:"] if others else []
        for other in others[:_MAX_SHOWN]:
            place = f" in {other.function}" if other.function else ""
            lines.append(f"  {_headline(other)}{place}")
        if len(others) > _MAX_SHOWN:
            lines.append(f"  and {len(others) - _MAX_SHOWN:,} more")
        return "\n".join([str(first), *map(plain, lines)])


class Blame:
    """The rule of `blame`, for observations that arrive a few at a time."""

    def __init__(self) -> None:
        self._origins: dict[tuple[object, ...], tuple[int, Finding]] = {}
        self._nan_seen = self._inf_seen = False

    def observe(self, seen: Finding) -> None:
        """Take the next bad output. Memory grows with the graph, not with the run."""
        role = seen.role
        if role == "carrier":
            return
        nan, inf = _is_nan(seen.health), bool(seen.health.inf)
        new_nan = nan and not any(map(_is_nan, seen.inputs.values()))
        new_inf = inf and not any(each.inf or each.uncounted for each in seen.inputs.values())
        if role in ("variable", "store") and not seen.predates_step:
            new_nan, new_inf = new_nan and not self._nan_seen, new_inf and not self._inf_seen
        self._nan_seen |= nan
        self._inf_seen |= inf
        if not (new_nan or new_inf):
            return
        # A NaN that was given precedes any that is computed. An infinity that was not computed
        # is most likely meant, so it comes last.
        given = role in ("feed", "constant")
        rank = (0 if given else 1) if new_nan else (2 if role == "op" else 3)
        place = (seen.function, seen.op_name, seen.output_slot)
        if role == "variable" and seen.variable:
            place = (None, seen.variable, -1)
        self._origins.setdefault((*place, seen.device, new_nan), (rank, seen))

    def origins(self) -> list[Finding]:
        """The origins so far, the one to look at first at the front."""
        return [seen for _, seen in sorted(self._origins.values(), key=lambda each: each[0])]


def blame(
    observed: Iterable[Finding], keep: Callable[[Finding], bool] | None = None
) -> list[Finding]:
    """Pick the origins out of bad outputs, which must come in the order they were computed.

    An op is an origin when it gives a NaN and was handed none, or an infinity and was handed none.
    Ops that only carry values never are, nor is a variable or store that the step may have filled.
    Each op is listed once for NaN and once for infinity, and NaNs come before infinities.

    Args:
        observed: Every output that was not finite, with the health of the op's inputs.
        keep: Narrows the result, after the origins have been told from the rest.
    """
    rule = Blame()
    for seen in observed:
        rule.observe(seen)
    return list(filter(keep, rule.origins()))


def finding_filter(
    names: Patterns, exclude_names: Patterns, op_types: Patterns, exclude_op_types: Patterns
) -> Callable[[Finding], bool]:
    """Return a test for the findings that pass all four filters."""
    wanted_names, wanted_types = _matcher("names", names), _matcher("op_types", op_types)
    unwanted_names = _matcher("exclude_names", exclude_names or ())
    unwanted_types = _matcher("exclude_op_types", exclude_op_types or ())

    def keep(finding: Finding) -> bool:
        known_as = [finding.op_name, finding.variable or finding.op_name]
        if any(map(unwanted_names, known_as)) or unwanted_types(finding.op_type):
            return False
        return any(map(wanted_names, known_as)) and wanted_types(finding.op_type)

    return keep


def _matcher(option: str, given: Patterns) -> Callable[[str], bool]:
    if given is None:
        return lambda _: True
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidArgument(
            f"{option} takes patterns such as 'dense/*', as a str or a list of them, not {given!r}"
        )
    return lambda text: any(fnmatchcase(text, str(pattern)) for pattern in patterns)


def _is_nan(health: Health) -> bool:
    return bool(health.nan) or health.uncounted


def _headline(finding: Finding) -> str:
    name, health = finding.op_name, finding.health
    if finding.is_feed:
        return f"Feed {name!r} holds {health}"
    if finding.role == "constant":
        return f"Constant {name!r} holds {health}"
    if finding.role == "variable":
        return f"Variable {finding.variable or name!r} already held {health}"
    output = f"{name}:{finding.output_slot}" if finding.output_slot else name
    return f"{finding.op_type} {output!r} {'made' if finding.role == 'op' else 'gave'} {health}"

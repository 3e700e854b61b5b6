"""What a numerics check found. Errors carry it, so it lies beneath them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from tfclient._text import plain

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

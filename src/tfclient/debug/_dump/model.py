"""What a dump holds, as plain records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import Any

from numpy.typing import NDArray

from tfclient._report import Health
from tfclient.proto import TensorDebugMode

_LIBRARY_PARENTS = frozenset({"site-packages", "dist-packages"})
_FRAMEWORKS = frozenset({"tensorflow", "keras", "tf_keras"})


@dataclass(frozen=True, slots=True)
class Frame:
    """One call on a Python stack.

    Attributes:
        file: The path on the host that wrote the dump.
        line: Counting from 1.
        function: The function's name.
        code: The text of the line, or empty if the dump has no copy of the file.
    """

    file: str
    line: int
    function: str
    code: str = ""

    def __str__(self) -> str:
        where = f"{self.file}:{self.line} in {self.function}"
        return f"{where}: {self.code}" if self.code else where


def innermost_user_frame(stack: Sequence[Frame]) -> Frame | None:
    """Returns the last frame outside TensorFlow and Keras, or else the very last."""
    for frame in reversed(stack):
        # This flavour splits on both kinds of slash, and the dump may come from any system.
        parts = PureWindowsPath(frame.file).parts
        if not any(a in _LIBRARY_PARENTS and b in _FRAMEWORKS for a, b in pairwise(parts)):
            return frame
    return stack[-1] if stack else None


@dataclass(frozen=True, slots=True)
class GraphOp:
    """A node of a graph.

    Attributes:
        name: Unique in its graph.
        type: The op, such as `Log`. Empty if the dump has traces of it but not its creation.
        inputs: Tensors of the same graph, as `node:slot`.
        num_outputs: How many tensors it gives.
        device: The device that it was assigned to, if any.
        stack: The calls that created it, outermost first.
    """

    name: str
    type: str
    inputs: tuple[str, ...] = ()
    num_outputs: int = 0
    device: str = ""
    stack: tuple[Frame, ...] = field(default=(), repr=False)

    @property
    def source(self) -> Frame | None:
        """The line of the user's code that created the op."""
        return innermost_user_frame(self.stack)


@dataclass(frozen=True, slots=True)
class DumpedGraph:
    """A top-level graph or the body of a function, loop or branch.

    Attributes:
        id: Unique in the dump.
        name: The function's name. TensorFlow gives a top-level graph none.
        outer_id: The graph that this one was built in, or None for a top-level graph.
        ops: Its nodes by name, in the order of their creation.
    """

    id: str
    name: str = ""
    outer_id: str | None = None
    ops: Mapping[str, GraphOp] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, slots=True, eq=False)
class TensorSummary:
    """What was recorded of one tensor. What the debug mode leaves out is None.

    Attributes:
        health: Its NaNs and infinities, if it is floating-point.
        dtype: Its type's name, such as `float32`.
        shape: Its dimensions, with None for each that was not recorded.
        value: The tensor itself.
    """

    health: Health | None = None
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    value: NDArray[Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Trace:
    """One output of one run of an op in a graph.

    Attributes:
        time: Seconds since the epoch, by the host's clock.
        graph: The op's graph.
        op: The op.
        output_slot: Which of its outputs this is.
        device: Where it ran.
        mode: What TensorFlow was asked to record.
        tensor: What it recorded.
    """

    time: float
    graph: DumpedGraph
    op: GraphOp
    output_slot: int
    device: str
    mode: TensorDebugMode
    tensor: TensorSummary


@dataclass(frozen=True, slots=True)
class Execution:
    """One eager op, or one call of a function from Python.

    Attributes:
        time: Seconds since the epoch, by the host's clock.
        op_type: The op, or the function's internal name.
        graph: The function's body, if the dump names it.
        input_ids: A number for each input tensor, unique in its process.
        output_ids: The same for each output.
        devices: The device of each output.
        mode: What TensorFlow was asked to record.
        outputs: What it recorded. Outputs that the dump's filters excluded are left out.
        stack: The calls that led here, outermost first.
    """

    time: float
    op_type: str
    graph: DumpedGraph | None
    input_ids: tuple[int, ...]
    output_ids: tuple[int, ...]
    devices: tuple[str, ...]
    mode: TensorDebugMode
    outputs: tuple[TensorSummary, ...]
    stack: tuple[Frame, ...] = field(repr=False)

    @property
    def source(self) -> Frame | None:
        """The line of the user's code that ran the op."""
        return innermost_user_frame(self.stack)


@dataclass(frozen=True, slots=True)
class DumpSummary:
    """A dump in numbers.

    Attributes:
        tensorflow_version: As the dump states it.
        run_id: What the file sets of one program share.
        hosts: One name for each file set.
        modes: The names of the tensor debug modes that occur.
        devices: How many devices it lists.
        graphs: How many graphs.
        ops: How many ops, over all graphs.
        executions: How many eager executions.
        traces: How many tensors were traced in graphs.
        has_health: Whether any mode records NaNs and infinities.
    """

    tensorflow_version: str
    run_id: str
    hosts: tuple[str, ...]
    modes: tuple[str, ...]
    devices: int
    graphs: int
    ops: int
    executions: int
    traces: int
    has_health: bool

"""How a group of outputs travels: packed on the worker, unpacked on the client.

A bundle is a header and a vector for each dtype, which holds that dtype's small outputs end to
end. The worker copies what goes into RunGraph's reply but not what RecvTensor sends, so the header
only announces the large outputs, and the client receives those from the result table.

The header is the entry's key, each output's weight (elements, or bytes for strings), each
output's deadness if the graph has branches, and the shapes with -1 between them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tfclient._graphs.builder import Tensor
from tfclient._graphs.prune import TensorSpec
from tfclient._recovery.wiring.wires import Wires
from tfclient._text import listed
from tfclient._values.dtypes import as_datatype, numpy_dtype
from tfclient._values.feeds import Outputs
from tfclient._values.tensors import MAX_MESSAGE_BYTES
from tfclient.errors import DeadTensor, Malformed, TooLarge
from tfclient.proto import DataType

# Room is left for the fields around the content.
MAX_OUTPUT_BYTES = MAX_MESSAGE_BYTES - (64 << 10)

# The dtypes that have Slice, Concat and (but for strings) Snapshot kernels in every TensorFlow.
PLAIN_DTYPES = frozenset(
    as_datatype(name)
    for name in (
        *("bool", "string", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
)

_SMALL_OUTPUT_BYTES = 2 << 20
_SMALL_TOTAL_BYTES = 64 << 20
_INT64 = DataType.DT_INT64


class Contents(NamedTuple):
    """What a header says of each output, by its index in the bundle."""

    small: list[tuple[int, int, slice, tuple[int, ...]]]  # index, vector, place in it, shape
    large: list[int]
    dead: list[int]
    oversized: dict[int, int]  # to its size in bytes
    total_bytes: int


class Bundle:
    """The format for outputs of given dtypes."""

    def __init__(self, dtypes: Sequence[DataType], *, may_be_dead: bool = False) -> None:
        self.dtypes = list(dtypes)
        self.vector_dtypes = [dtype for dtype in dict.fromkeys(dtypes) if dtype in PLAIN_DTYPES]
        self._may_be_dead = may_be_dead
        self._unit_bytes = [_unit_bytes(dtype) for dtype in dtypes]
        small = min(_SMALL_OUTPUT_BYTES, _SMALL_TOTAL_BYTES // max(len(dtypes), 1))
        self._small_weights = [
            small // unit if dtype in PLAIN_DTYPES else -1
            for dtype, unit in zip(dtypes, self._unit_bytes, strict=True)
        ]
        self._latest: tuple[bytes, Contents] | None = None

    @property
    def packed_dtypes(self) -> list[DataType]:
        """The dtypes of what `pack` returns. A table entry is these, then the outputs."""
        return [_INT64, *self.vector_dtypes]

    def pack(
        self, wires: Wires, key: Tensor, outputs: Sequence[Tensor], dead: Sequence[Tensor]
    ) -> list[Tensor]:
        """Add the nodes that make the header and the vectors."""
        counts = wires.op("Pack", [key, *(_weigh(wires, output) for output in outputs)])
        if not outputs:
            return [counts]
        axis, start, everything = wires.constant(0, "int32"), *map(wires.integers, ([0], [-1]))
        is_small = wires.op("LessEqual", counts, wires.integers([0, *self._small_weights]))
        kept = wires.op("SelectV2", is_small, everything, start)
        lengths = wires.op("Split", axis, kept, num_split=len(outputs) + 1).outputs[1:]
        flat: dict[DataType, list[Tensor]] = {dtype: [] for dtype in self.vector_dtypes}
        for output, length in zip(outputs, lengths, strict=True):
            if output.dtype in flat:
                elements = wires.op("Reshape", output, everything)
                flat[output.dtype].append(wires.op("Slice", elements, start, length))
        header = [counts]
        if self._may_be_dead:
            header.append(wires.op("Cast", wires.op("Pack", list(dead)), DstT=_INT64))
        for shape in _shapes(wires, outputs):
            header += shape, everything
        return [
            wires.op("ConcatV2", parts, axis) if len(parts) > 1 else parts[0]
            for parts in (header, *flat.values())
        ]

    def fits_a_message(self, wires: Wires, output: Tensor) -> Tensor:
        limit = wires.integers(MAX_OUTPUT_BYTES // _unit_bytes(output.dtype))
        return wires.op("LessEqual", _weigh(wires, output), limit)

    def unpack(
        self, key: int, packed: Sequence[NDArray[Any]]
    ) -> tuple[list[NDArray[Any] | None], Contents]:
        """The small outputs, with None for the others, and what the header says of those."""
        header, *vectors = packed
        values: list[NDArray[Any] | None] = [None] * len(self.dtypes)
        try:
            if header[0] != key:
                raise Malformed("the reply belongs to another step")
            text = header.tobytes()[header.itemsize :]
            if self._latest is None or self._latest[0] != text:
                self._latest = text, self._read(header[1:].tolist())
            contents = self._latest[1]
            for index, vector, place, shape in contents.small:
                values[index] = vectors[vector][place].reshape(shape)
        except (IndexError, TypeError, ValueError) as error:
            raise Malformed(f"the reply's outputs disagree with its header: {error}") from None
        return values, contents

    def _read(self, header: list[int]) -> Contents:
        count = len(self.dtypes)
        deadness = header[count : 2 * count] if self._may_be_dead else [0] * count
        position = 2 * count if self._may_be_dead else count
        filled = dict.fromkeys(self.vector_dtypes, 0)
        small, large, dead, oversized, total_bytes = [], [], [], {}, 0
        for index, dtype in enumerate(self.dtypes):
            end = header.index(-1, position)
            shape, position = tuple(header[position:end]), end + 1
            size = header[index] * self._unit_bytes[index]
            total_bytes += size
            if deadness[index]:
                dead.append(index)
            elif header[index] <= self._small_weights[index]:
                place = slice(filled[dtype], filled[dtype] + math.prod(shape))
                small.append((index, self.vector_dtypes.index(dtype), place, shape))
                filled[dtype] = place.stop
            elif size <= MAX_OUTPUT_BYTES:
                large.append(index)
            else:
                oversized[index] = size
        return Contents(small, large, dead, oversized, total_bytes)


def name_outputs(
    specs: Sequence[TensorSpec], values: Sequence[NDArray[Any] | None], contents: Contents
) -> Outputs:
    """The outputs by name. Raises if one is dead or too large to receive."""
    outputs = {
        spec.name: value for spec, value in zip(specs, values, strict=True) if value is not None
    }
    for index, size in contents.oversized.items():
        raise TooLarge(
            f"output {specs[index].name!r} is {size} bytes, over the 2 GiB message limit; the step "
            "has run. Split the tensor in the graph and fetch its parts"
        )
    if contents.dead:
        names = listed(specs[index].name for index in contents.dead)
        error = DeadTensor(f"dead output {names}: the step did not take its branch")
        error.outputs = outputs
        raise error
    return outputs


def _unit_bytes(dtype: DataType) -> int:
    return 1 if dtype == DataType.DT_STRING else numpy_dtype(dtype).itemsize


def _weigh(wires: Wires, output: Tensor) -> Tensor:
    size = wires.op("Size", output, out_type=_INT64)
    if output.dtype != DataType.DT_STRING:
        return size
    lengths = wires.op("StringLength", wires.op("Reshape", output, wires.integers([-1])))
    unsigned = wires.op("Bitcast", lengths, type=DataType.DT_UINT32)
    text = wires.op("Sum", wires.op("Cast", unsigned, DstT=_INT64), wires.integers(0))
    # Each string's length is sent too, in at most one byte plus one for every 128.
    return wires.op("AddN", [text, size, wires.op("FloorDiv", text, wires.integers(128))])


def _shapes(wires: Wires, outputs: Sequence[Tensor]) -> list[Tensor]:
    by_dtype: dict[DataType, list[Tensor]] = {}
    for output in outputs:
        by_dtype.setdefault(output.dtype, []).append(output)
    shapes = {
        dtype: iter(wires.op("ShapeN", alike, out_type=_INT64).outputs)
        for dtype, alike in by_dtype.items()
    }
    return [next(shapes[output.dtype]) for output in outputs]

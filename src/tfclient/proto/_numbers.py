"""Protobuf's numbers: their ranges, varints, and packed lists."""

import struct
from collections.abc import Collection
from operator import index
from typing import Any

import numpy as np

UINT64_MASK = 2**64 - 1

VARINT_RANGES = {
    "bool": (0, 1),
    "enum": (-(2**31), 2**31 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**63), 2**63 - 1),
    "sint64": (-(2**63), 2**63 - 1),
    "uint32": (0, 2**32 - 1),
    "uint64": (0, UINT64_MASK),
}
FIXED_FORMATS = {"float": "f", "double": "d", "fixed32": "I", "fixed64": "Q"}

# From about this many items, NumPy beats a Python loop.
_LONG_LIST = 128
_LIST_DTYPES = {
    "bool": "?",
    "enum": "i4",
    "int32": "i4",
    "int64": "i8",
    "uint32": "u4",
    "uint64": "u8",
}

# For each bit length: the size of its varint, and the bits that mark all but the last byte.
_VARINT_SHAPES = [
    (size, int.from_bytes(b"\x80" * (size - 1))) for size in [(n + 6) // 7 for n in range(65)]
]


def write_varint(out: bytearray, value: int) -> None:
    """Appends a number from 0 to 2**64 - 1."""
    if value < 1 << 28:
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
        return
    # Step and request ids are this long. Rather than loop, move every group of 7 bits into its own
    # byte at once: open gaps of 8, 4, 2 and then 1 bits by adding shifted copies.
    size, continuations = _VARINT_SHAPES[value.bit_length()]
    value += (value & 0xFF00000000000000) * 255
    value += (value & 0x00FFFFFFF0000000) * 15
    value += (value & 0x0FFFC0000FFFC000) * 3
    value += value & 0x3F803F803F803F803F80
    out += (value | continuations).to_bytes(size, "little")


def varint(value: int) -> bytes:
    out = bytearray()
    write_varint(out, value)
    return bytes(out)


def read_varint(data: bytes | memoryview, position: int, longest: int = 10) -> tuple[int, int]:
    """Returns the varint at a position, and the position after it."""
    value = shift = 0
    for byte in data[position : position + longest]:
        if byte < 0x80:
            return value | byte << shift, position + shift // 7 + 1
        value |= (byte - 0x80) << shift
        shift += 7
    raise ValueError("a varint is too long" if shift == 7 * longest else "it ends inside a varint")


def to_unsigned(kind: str, value: Any) -> int:
    """Returns the number that stands for an integer on the wire, checking its range."""
    number = int(value) if kind == "bool" and isinstance(value, np.bool_) else index(value)
    low, high = VARINT_RANGES[kind]
    if not low <= number <= high:
        raise ValueError(f"out of range for {kind}")
    if kind == "sint64":
        return number << 1 ^ number >> 63
    return number & UINT64_MASK


def from_unsigned(kind: str, value: int) -> int:
    """Undoes `to_unsigned`. Bits that do not fit are dropped, as protobuf specifies."""
    value &= UINT64_MASK
    if kind == "bool":
        return value != 0
    if kind == "sint64":
        return value >> 1 ^ -(value & 1)
    low, high = VARINT_RANGES[kind]
    return (value - low & high - low) + low


def pack(kind: str, values: Collection[Any]) -> bytes:
    """Returns the body of a packed list."""
    if kind in FIXED_FORMATS:
        return struct.pack(f"<{len(values)}{FIXED_FORMATS[kind]}", *values)
    if len(values) >= _LONG_LIST and kind in _LIST_DTYPES:
        array = np.asarray(values)
        # Anything else is either wrong or a mix that NumPy would round: the loop sorts it out.
        if array.dtype.kind in "biu" and array.ndim == 1:
            to_unsigned(kind, int(array.min()))
            to_unsigned(kind, int(array.max()))
            return _pack_varints(array.astype(np.uint64))
    out = bytearray()
    for value in values:
        write_varint(out, to_unsigned(kind, value))
    return bytes(out)


def unpack(kind: str, data: bytes | memoryview) -> list[Any]:
    """Returns the items in the body of a packed list."""
    values: list[Any] = []
    if kind in FIXED_FORMATS:
        dtype = np.dtype("<" + FIXED_FORMATS[kind])
        if len(data) % dtype.itemsize:
            raise ValueError("a packed list ends inside a number")
        values = np.frombuffer(data, dtype).tolist()
    elif len(data) >= _LONG_LIST and kind in _LIST_DTYPES:
        values = _unpack_varints(data).astype(_LIST_DTYPES[kind]).tolist()
    else:
        position = 0
        while position < len(data):
            value, position = read_varint(data, position)
            values.append(from_unsigned(kind, value))
    return values


def _pack_varints(values: Any) -> bytes:
    width = len(varint(int(values.max())))
    groups = np.empty((len(values), width), np.uint8)
    used = np.ones(groups.shape, bool)
    for column in range(width):
        groups[:, column] = values & np.uint64(0x7F)
        values = values >> np.uint64(7)
        if column + 1 < width:
            used[:, column + 1] = more = values != 0
            groups[:, column] |= more.view(np.uint8) << 7
    return groups[used].tobytes()


def _unpack_varints(data: bytes | memoryview) -> Any:
    raw = np.frombuffer(data, np.uint8)
    if raw[-1] > 0x7F:
        raise ValueError("it ends inside a varint")
    ends = np.flatnonzero(raw < 0x80)
    lengths = np.diff(ends, prepend=-1)
    longest = int(lengths.max())
    if longest > 10:
        raise ValueError("a varint is too long")
    values = raw[ends].astype(np.uint64)
    for back in range(1, longest):
        longer = np.flatnonzero(lengths > back)
        values[longer] = values[longer] << np.uint64(7) | raw[ends[longer] - back] & 0x7F
    return values

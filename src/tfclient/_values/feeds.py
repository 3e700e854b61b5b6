"""Turns what a caller feeds into an array of the feed's dtype and shape."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfclient._values import casts, strings
from tfclient._values.dtypes import base_dtype, dtype_name, numpy_dtype
from tfclient._values.pieces import convert_in_pieces
from tfclient._values.tensors import MAX_DIMS, check_size, refuse_masked
from tfclient.errors import Error, InvalidArgument, TooLarge
from tfclient.proto import DataType

Feeds = Mapping[Any, Any]
Outputs = dict[str, NDArray[Any]]
Shape = tuple[int | None, ...] | None

_OBJECT = np.dtype(object)
_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_EXACT_IN_FLOAT32 = 2**24
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


def coerce(value: object, dtype: DataType, shape: Shape, name: str) -> NDArray[Any]:
    """Returns `value` as an array for the feed `name`. One that already fits is not copied.

    Floats are rounded to `dtype`; no other value may change. None in `shape` stands for any.
    """
    try:
        return _check_shape(_convert(numpy_dtype(dtype), value), shape)
    except Error as error:
        raise _naming(name, dtype, error) from None


async def coerce_in_pieces(value: object, dtype: DataType, shape: Shape, name: str) -> NDArray[Any]:
    """The same as `coerce`, for a value that may take long to convert."""
    try:
        array = await convert_in_pieces(value, partial(_convert, numpy_dtype(dtype)))
        return _check_shape(array, shape)
    except Error as error:
        raise _naming(name, dtype, error) from None


def _convert(target: np.dtype[Any], value: object) -> NDArray[Any]:
    if target is _OBJECT:
        return _as_strings(value)
    if type(value) is np.ndarray and value.dtype is target:
        return value
    return _as_numbers(value, target)


def _naming(name: str, dtype: DataType, error: Error) -> Error:
    kind = TooLarge if isinstance(error, TooLarge) else InvalidArgument
    return kind(f"feed {name!r} ({dtype_name(base_dtype(dtype))}): {error.message}")


def _check_shape(array: NDArray[Any], expected: Shape) -> NDArray[Any]:
    actual = array.shape
    if expected is None or actual == expected:
        return array
    if len(actual) == len(expected):
        for axis, size in enumerate(expected):
            if size is not None and size != actual[axis]:
                break
        else:
            return array
    raise InvalidArgument(f"expected shape {expected}, got {actual}")


def _as_numbers(value: object, target: np.dtype[Any]) -> NDArray[Any]:
    if _fits_as_is(value, target):
        return np.array(value, target)
    leaves = _leaf_types(value)
    if any(issubclass(leaf, str | bytes | bytearray) for leaf in leaves):
        raise InvalidArgument("expected numbers, got strings")
    source = _as_array(value, None)
    promoted = isinstance(value, Sequence) and leaves != {float}
    if promoted and casts.is_ml(source.dtype):
        # ml_dtypes promotes with loss, such as int8 with float8 to float8.
        source = _as_array(value, _FLOAT64)
    if promoted and casts.may_hide_integers(source, target):
        source = _as_array(value, _OBJECT)
    if source.dtype == target:
        return source
    check_size(source.size * target.itemsize)
    return casts.cast(source, target)


def _fits_as_is(value: object, target: np.dtype[Any]) -> bool:
    """Recognises the common Python scalars, which need none of NumPy's slower checks."""
    if type(value) is float:
        return target is _FLOAT64 or (
            target is _FLOAT32 and (not value or _FLOAT32_TINY <= abs(value) <= _FLOAT32_MAX)
        )
    if type(value) is int or type(value) is bool:
        if target is _FLOAT32 or target is _FLOAT64:
            return abs(value) <= _EXACT_IN_FLOAT32
        return value in (casts.integer_range(target) or ())
    return False


def _as_strings(value: object) -> NDArray[Any]:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    _leaf_types(value)
    if isinstance(value, np.ndarray):
        source = np.asarray(value)
        if source.size and source.dtype.kind not in "OSUT":
            raise InvalidArgument(f"expected bytes or str, got {source.dtype.name}")
    else:
        # As objects, since NumPy's own string types would drop trailing NULs.
        source = _as_array(value, _OBJECT)
    check_size(source.size)
    if source.dtype.kind == "O" and set(map(type, source.ravel())) <= {bytes}:
        return source
    return np.fromiter(strings.as_bytes(source), object, source.size).reshape(source.shape)


def _leaf_types(value: object) -> set[type]:
    """Returns the types inside nested lists, refusing masked arrays and endless nesting."""
    first, depth = value, 0
    while isinstance(first, list | tuple):
        first, depth = first[0] if first else None, depth + 1
        if depth > MAX_DIMS:
            raise InvalidArgument(f"the lists are nested more than {MAX_DIMS} deep")
    leaves: set[type] = set()
    level: list[Any] = [value]
    while level:
        types = set(map(type, level))
        nested = {cls for cls in types if issubclass(cls, list | tuple)}
        leaves |= types - nested
        if not nested:
            break
        # Rows may go deeper than the first one only where that ended in an array.
        if depth <= -getattr(first, "ndim", 0):
            raise InvalidArgument(strings.RAGGED)
        depth -= 1
        rows = level if nested == types else [item for item in level if type(item) in nested]
        # Refused before they are flattened, since one row can be far longer than the first.
        if len(set(map(len, rows))) > 1:
            raise InvalidArgument(strings.RAGGED)
        level = list(chain.from_iterable(rows))
    for leaf in leaves:
        refuse_masked(leaf)
    return leaves


def _as_array(value: object, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    # NumPy's messages can quote the value, so they are left out.
    try:
        return np.asarray(value, dtype)
    except (ValueError, TypeError, OverflowError, NotImplementedError):
        if isinstance(value, list | tuple):
            raise InvalidArgument(strings.RAGGED) from None
        raise InvalidArgument(f"NumPy cannot make an array of a {type(value).__name__}") from None

"""TensorFlow's element types and their NumPy counterparts."""

from functools import cache
from typing import Any

import numpy as np

from tfclient.errors import InvalidArgument, Unimplemented
from tfclient.proto import DataType

_REF_OFFSET = 100
_QUANTIZED = ("qint", "quint")
_ML_DTYPES = ("bfloat16", "float8", "float4", "int4", "uint4", "int2", "uint2")
_SIZED_NAMES = {"float": "float32", "double": "float64", "half": "float16"}


def _names() -> dict[int, str]:
    names: dict[int, str] = {}
    for member in DataType:
        if 0 < member < _REF_OFFSET:
            name = member.name.removeprefix("DT_").lower()
            names[member] = name = _SIZED_NAMES.get(name, name)
            names[member + _REF_OFFSET] = f"{name}_ref"
    return names


_NAMES = _names()
_BY_NAME = {
    spelling: DataType(number)
    for number, name in _NAMES.items()
    for spelling in (name, DataType(number).name, DataType(number).name[3:].lower())
} | {"str": DataType.DT_STRING, "bytes": DataType.DT_STRING}
_BY_NUMPY: dict[np.dtype[Any], DataType] = {}


def as_datatype(x: object) -> DataType:
    """Returns the `DataType` for its number, a `tf.DType`, a NumPy or Python type, or a name.

    Names are TensorFlow's, so `"float"` is float32.
    """
    if isinstance(x, np.dtype):
        return datatype_of(x)
    if isinstance(x, str):
        if x in _BY_NAME:
            return _BY_NAME[x]
    elif isinstance(x, type):
        if x in (bool, int, float, complex, str, bytes, object) or _is_concrete_scalar(x):
            return datatype_of(np.dtype(x))
    else:
        number = getattr(x, "as_datatype_enum", x)
        if isinstance(number, int) and not isinstance(number, bool) and number in _NAMES:
            return DataType(number)
    shown = repr(x) if isinstance(x, str | int | type) else f"a value of type {type(x).__name__}"
    raise InvalidArgument(f"{shown} is not a TensorFlow dtype, such as 'float32' or 'string'")


def _is_concrete_scalar(cls: type) -> bool:
    """Whether `cls` is like `np.float32`, not like `np.floating`."""
    return issubclass(cls, np.generic) and cls in np.sctypeDict.values()


def datatype_of(dtype: np.dtype[Any]) -> DataType:
    """Returns the `DataType` of a NumPy dtype in either byte order."""
    found = _BY_NUMPY.get(dtype)
    if found is not None:
        return found
    if dtype.kind in "OSUT":
        return DataType.DT_STRING
    if dtype.name not in _BY_NAME:
        raise InvalidArgument(f"TensorFlow has no dtype for NumPy's {dtype}")
    found = _BY_NUMPY[dtype] = _BY_NAME[dtype.name]
    return found


@cache
def numpy_dtype(dt: int) -> np.dtype[Any]:
    """Returns the NumPy dtype for `dt`: plain integers if it is quantized, objects for strings."""
    if dt not in _NAMES:
        raise Unimplemented(f"dtype number {int(dt)} is not one that tfclient knows")
    name = _NAMES[base_dtype(dt)]
    if name in ("resource", "variant"):
        raise Unimplemented(
            f"a {name} tensor has no NumPy form; use an op that reads its value in the graph"
        )
    if name.startswith(_ML_DTYPES):
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    if name.startswith(_QUANTIZED):
        return np.dtype(name[1:])
    return np.dtype(object if name == "string" else name)


def is_ref(dt: int) -> bool:
    """Whether `dt` is the type of a legacy reference variable's output."""
    return dt > _REF_OFFSET


@cache
def base_dtype(dt: int) -> DataType:
    """Returns `dt` without its `_REF`."""
    return DataType(dt - _REF_OFFSET if is_ref(dt) else dt)


def dtype_name(dt: int) -> str:
    """Returns the name that TensorFlow's Python API uses, such as `float32` or `int64_ref`."""
    return _NAMES.get(dt) or (f"dtype {int(dt)}" if dt else "invalid")

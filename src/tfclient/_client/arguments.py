"""From a caller's feeds to tensors, and from a bundle to the caller's outputs."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfclient._graphs.prune import TensorSpec
from tfclient._graphs.spelling import did_you_mean, split_tensor_name
from tfclient._recovery.wiring.bundle import Contents
from tfclient._values.dtypes import numpy_dtype
from tfclient._values.feeds import coerce
from tfclient._values.tensors import from_numpy
from tfclient.errors import DeadTensor, InvalidArgument, TooLarge
from tfclient.proto import TensorProto

Feeds = Mapping[Any, Any]
Outputs = dict[str, NDArray[Any]]

_THREADED_BYTES = 4 << 20
_THREADED_ITEMS = 20_000


def position_of(name: object, specs: Sequence[TensorSpec], role: str) -> int:
    """Which of a graph's feeds or fetches `name` is. `x` and `x:0` are the same tensor."""
    names, text = [spec.name for spec in specs], str(name)
    if text in names:
        return names.index(text)
    tensors = [split_tensor_name(known) for known in names]
    if (tensor := split_tensor_name(text)) in tensors:
        return tensors.index(tensor)
    hint = did_you_mean(text, names) or f"; it has {_listed(names)}"
    raise InvalidArgument(f"{text!r} is not a {role} of this graph{hint}")


async def encode_feeds(feeds: Feeds | None, specs: Sequence[TensorSpec]) -> list[TensorProto]:
    """Check and convert feeds, in the order of `specs`. Large conversions use a thread."""
    tensors = []
    for spec, value in zip(specs, _in_order({} if feeds is None else feeds, specs), strict=True):
        if _is_slow(value, spec):
            tensors.append(await asyncio.to_thread(_encode, value, spec))
        else:
            tensors.append(_encode(value, spec))
    return tensors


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
        names = _listed([specs[index].name for index in contents.dead])
        error = DeadTensor(f"dead output {names}: the step did not take its branch")
        error.outputs = outputs
        raise error
    return outputs


def _in_order(feeds: Feeds, specs: Sequence[TensorSpec]) -> list[Any]:
    if not isinstance(feeds, dict | Mapping):
        raise InvalidArgument(f"feeds are a mapping of names to values, not {type(feeds).__name__}")
    values = [feeds[spec.name] for spec in specs if spec.name in feeds]
    if len(values) == len(specs) == len(feeds):
        return values
    by_position: dict[int, Any] = {}
    for name, value in feeds.items():
        if (position := position_of(name, specs, "feed")) in by_position:
            raise InvalidArgument(f"feed {specs[position].name!r} is given twice")
        by_position[position] = value
    if missing := [spec.name for i, spec in enumerate(specs) if i not in by_position]:
        raise InvalidArgument(f"missing feed {_listed(missing)}")
    return [by_position[position] for position in range(len(specs))]


def _is_slow(value: object, spec: TensorSpec) -> bool:
    if not isinstance(value, np.ndarray):
        return isinstance(value, list | tuple) and len(value) > _THREADED_ITEMS
    if value.size <= _THREADED_ITEMS:
        return False
    if value.dtype.kind in "OSUT":
        return True
    sent_as_it_is = value.flags.c_contiguous and value.dtype == numpy_dtype(spec.dtype)
    return value.nbytes > _THREADED_BYTES and not sent_as_it_is


def _encode(value: object, spec: TensorSpec) -> TensorProto:
    try:
        return from_numpy(coerce(value, spec.dtype, spec.shape, spec.name), spec.dtype)
    except TooLarge as error:
        raise TooLarge(f"feed {spec.name!r}: {error.message}") from None


def _listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "none") + more

"""What `--feed` names: files, stdin and inline JSON."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import click
import numpy as np
from numpy.typing import NDArray

from tfclient import TensorSpec
from tfclient._files import file_errors
from tfclient._values.feeds import coerce
from tfclient.cli import _json_tensors
from tfclient.cli._numpy_files import NPY_MAGIC, NPZ_MAGIC, read_npy, read_npz
from tfclient.errors import InvalidArgument, NotFound, TooLarge

_MOST_BYTES = 2**31
_STDIN = "-"
_INLINE = re.compile(r'[\[{"]|(-?\d[\d.eE+-]*|true|false|null|NaN|-?Infinity)$')
_SHOWN = 200


def read_feeds(arguments: Iterable[str]) -> dict[str, Any]:
    """An array or some parsed JSON for each name."""
    sources = list(map(_split, arguments))
    if [source for _, source in sources].count(_STDIN) > 1:
        raise click.UsageError("only one --feed can read stdin")
    feeds: dict[str, Any] = {}
    for name, source in sources:
        for key, value in _named(name, *_read(source, name)).items():
            if key in feeds:
                raise InvalidArgument(f"feed {key!r} is given twice")
            feeds[key] = value
    return feeds


def as_arrays(feeds: Mapping[str, Any], specs: Iterable[TensorSpec]) -> dict[str, NDArray[Any]]:
    """Cast and check the values from `read_feeds`, which takes no worker."""
    arrays = {}
    for spec in specs:
        if not isinstance(value := feeds[spec.name], np.ndarray):
            value = _json_tensors.from_json(value, spec.dtype, spec.name)
        arrays[spec.name] = coerce(value, spec.dtype, spec.shape, spec.name)
    return arrays


def _split(argument: str) -> tuple[str | None, str]:
    name, equals, source = argument.partition("=")
    if not equals or name.lstrip().startswith(("{", "[")) or os.path.lexists(argument):
        return None, argument
    return name.strip(), source.strip()


def _read(source: str, name: str | None) -> tuple[Any, str]:
    """What a source holds, and what to call it in errors."""
    if not source:
        raise InvalidArgument("a --feed has no source: give a file, some JSON or -")
    if source == _STDIN:
        return _read_file(sys.stdin.buffer, "stdin"), "stdin"
    is_file = os.path.lexists(path := os.path.expanduser(source))  # noqa: PTH111 - never raises
    # Only a name with an extension is taken for a file when it also looks like JSON.
    if _INLINE.match(source.strip()) and not (is_file and Path(path).suffix[1:].isalpha()):
        label = "the --feed text" if name is None else f"the text for {name!r}"
        return _json_tensors.parse(source, label), label
    label = repr(source[:_SHOWN])
    if not is_file:
        advice = "" if Path(path).suffix else """; a string is written as NAME='"text"'"""
        raise NotFound(f"there is no file {label}{advice}")
    with file_errors("read", Path(path)), Path(path).open("rb") as file:
        return _read_file(file, label), label


def _read_file(file: IO[bytes], label: str) -> Any:
    """Go by the contents, since a pipe has no extension."""
    if not file.seekable():
        file = BytesIO(_read_all(file, label))
    head = file.read(len(NPY_MAGIC))
    file.seek(-len(head), os.SEEK_CUR)
    if head == NPY_MAGIC:
        return read_npy(file, label)
    if head.startswith(NPZ_MAGIC):
        return read_npz(file, label)
    return _json_tensors.parse(_read_all(file, label), label)


def _read_all(file: IO[bytes], label: str) -> bytes:
    if len(data := file.read(_MOST_BYTES)) == _MOST_BYTES:
        raise TooLarge(f"{label} is over the limit of 2 GiB")
    return data


def _named(name: str | None, held: Any, label: str) -> dict[str, Any]:
    if name is None:
        if not isinstance(held, dict):
            raise InvalidArgument(f"{label} holds one tensor, so name it: --feed NAME=...")
        return held
    if not _json_tensors.is_mapping(held):
        return {name: held}
    if name in held:
        return {name: held[name]}
    if len(held) != 1:
        raise InvalidArgument(f"{label} holds {len(held)} tensors, and none is named {name!r}")
    return {name: next(iter(held.values()))}

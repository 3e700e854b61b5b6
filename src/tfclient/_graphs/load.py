"""Read graphs from files, bytes and other libraries' objects."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar

from tfclient._files import file_errors
from tfclient._graphs import schema
from tfclient.errors import InvalidArgument, Malformed, TooLarge


class Serializable(Protocol):
    """A GraphDef of any protobuf runtime, or a `GraphBuilder`."""

    def SerializeToString(self) -> bytes: ...


class HasGraphDef(Protocol):
    """A `tf.Graph`."""

    def as_graph_def(self) -> Serializable: ...


GraphSource: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable | HasGraphDef
)
_Message = TypeVar("_Message", bound="schema.Message")

MAX_BYTES = 2**31 - 1
_HEAD_BYTES = 4096
_MAX_REASON = 200
_SAVED_MODEL = "a SavedModel; pass its folder to load_saved_model"
_META_GRAPH = "a MetaGraph; pass its graph_def"
# Each is matched after a BOM, white space and comments.
_FORMATS = (
    (rb"\Z", "empty"),
    (rb"<", "an HTML or XML page"),
    (rb"[{\[]", "JSON"),
    (rb"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"),
    (rb"PK\x03\x04", "a zip archive"),
    (rb"\x1f\x8b", "a gzip archive"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb".{3,4}TFL3", "a TensorFlow Lite model"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text; save it as UTF-8"),
)
_TEXT_PREAMBLE = rb"(?s)(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+"


def load_graph(source: GraphSource) -> schema.GraphDef:
    """Return the source as a GraphDef with nodes. One of tfclient's own is returned as it is."""
    if isinstance(source, str | os.PathLike):
        return _read_graph(Path(source))
    if isinstance(source, schema.GraphDef):
        if not source.node:
            raise Malformed("the graph has no nodes")
        return source
    data = _serialize(source)
    _check_size(len(data), "the graph")
    graph_def = _parse_binary(data, schema.GraphDef)
    if not _has_nodes(graph_def):
        raise _not_a_graph("the data", data, _parse_failure(graph_def))
    return graph_def


def read_message(path: str | os.PathLike[str], cls: type[_Message]) -> _Message:
    """Read a protobuf message: as text from a .pbtxt file, and as binary from any other."""
    path = Path(path)
    message: _Message | None
    with file_errors("read", path):
        _check_size(path.stat().st_size, repr(str(path)))
        try:
            if path.suffix.lower() == ".pbtxt":
                message = _parse_text(path.read_text(encoding="utf-8-sig"), cls)
            elif (message := _parse_binary(path.read_bytes(), cls)) is None:
                raise Malformed(_parse_failure(None))
        except (Malformed, UnicodeDecodeError) as error:
            reason = error.message if isinstance(error, Malformed) else "it is not UTF-8 text"
            with path.open("rb") as file:
                known = _recognise(file.read(_HEAD_BYTES))
            reason = f"it is {known}" if known else reason
            raise Malformed(f"{str(path)!r} is not a {cls.__name__}: {reason}") from None
    return message


def _read_graph(path: Path) -> schema.GraphDef:
    label = repr(str(path))
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long.
        if any(path.glob("saved_model.pb*")):
            raise Malformed(f"{label} is not a graph: it is {_SAVED_MODEL}")
        raise InvalidArgument(f"{label} is a folder; pass a .pb or .pbtxt file")
    try:
        graph_def = read_message(path, schema.GraphDef)
    except Malformed:
        if known := _recognise_message(path.read_bytes(), path.suffix.lower() == ".pbtxt"):
            raise Malformed(f"{label} is not a graph: it is {known}") from None
        raise
    if not _has_nodes(graph_def):
        raise _not_a_graph(label, path.read_bytes(), _parse_failure(graph_def))
    return graph_def


def _serialize(source: Any) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    if not hasattr(source, "SerializeToString"):
        raise InvalidArgument(
            "a graph is a path, bytes, a GraphBuilder or an object with SerializeToString(), "
            f"not {type(source).__name__}"
        )
    return bytes(source.SerializeToString())


def _check_size(size: int, label: str) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"{label} has {size:,} bytes, over protobuf's limit of 2 GiB")


def _parse_binary(data: bytes, cls: type[_Message]) -> _Message | None:
    """Return the message, or None when the data is not one."""
    try:
        return cls.FromString(data)
    except schema.DecodeError:
        return None


def _parse_text(text: str, cls: type[_Message]) -> _Message:
    try:
        # The binary parser applies the nesting limit that a worker would.
        return cls.FromString(schema.text_format.Parse(text, cls()).SerializeToString())
    except schema.text_format.ParseError as error:
        # The parser quotes the whole line, which can be a tensor's contents.
        reason = re.sub(r"(?s) : '.*': ", " : ", str(error))[:_MAX_REASON]
        raise Malformed(f"at line {reason}" if error.GetLine() else reason) from None
    except (RecursionError, schema.DecodeError):
        raise Malformed("it is nested over 100 levels deep") from None


def _has_nodes(graph_def: schema.GraphDef | None) -> TypeGuard[schema.GraphDef]:
    """Tell a graph from another message whose fields happen to parse as one."""
    if graph_def is None or not graph_def.node:
        return False
    op = graph_def.node[0].op
    return bool(op and op.isprintable())


def _parse_failure(message: schema.GraphDef | None) -> str:
    if message is None:
        return "it is truncated, nested over 100 levels deep or of another format"
    return "its first node has no op" if message.node else "it has no nodes"


def _not_a_graph(label: str, data: bytes, reason: str) -> Malformed:
    known = _recognise_message(data, read_as_text=False) or _recognise(data[:_HEAD_BYTES])
    return Malformed(f"{label} is not a graph: {f'it is {known}' if known else reason}")


def _starts_with(pattern: bytes, data: bytes) -> bool:
    return re.match(_TEXT_PREAMBLE + b"(?:" + pattern + b")", data) is not None


def _recognise(head: bytes) -> str | None:
    # A binary graph starts with a newline, then a length that can equal any of the marks.
    if re.match(rb"(?s)\n.{1,5}\n.{2,130}\x12", head):
        return None
    return next((name for pattern, name in _FORMATS if _starts_with(pattern, head)), None)


def _recognise_message(data: bytes, read_as_text: bool) -> str | None:
    """Name the TensorFlow message that was given in place of a graph."""
    if _starts_with(rb"saved_model_schema_version|meta_graphs", data):
        return _SAVED_MODEL
    if _starts_with(rb"meta_info_def|graph_def", data):
        return _META_GRAPH
    if _starts_with(rb"(?:node|library|versions)\s*[:{]", data):
        return None if read_as_text else "in text format, which is read from a .pbtxt file"
    model = _parse_binary(data, schema.SavedModel)
    if model is not None and any(_has_nodes(each.graph_def) for each in model.meta_graphs):
        return _SAVED_MODEL
    meta_graph = _parse_binary(data, schema.MetaGraphDef)
    if meta_graph is not None and _has_nodes(meta_graph.graph_def):
        return _META_GRAPH
    if read_as_text and _has_nodes(_parse_binary(data, schema.GraphDef)):
        return "in binary format, which is read from a .pb file"
    return None

"""The one place where a failed call becomes a tfclient error."""

import os
import re
import ssl
from collections.abc import Sequence
from typing import Any

from grpclib.const import Status
from grpclib.metadata import decode_grpc_message

from tfclient import errors
from tfclient._graphs.namespace import WIRING_PREFIX, user_names

Headers = Sequence[tuple[bytes, bytes]]

# gRPC's own reading of an answer that is only HTTP.
_STATUS_BY_HTTP = {
    "400": Status.INTERNAL,
    "401": Status.UNAUTHENTICATED,
    "403": Status.PERMISSION_DENIED,
    "404": Status.UNIMPLEMENTED,
    **dict.fromkeys(["429", "502", "503", "504"], Status.UNAVAILABLE),
}
_ERROR_BY_CODE = {kind.code: kind for kind in errors.StatusError.__subclasses__()}
_DUPLICATE = "request was received twice"
_OVERLOADED = "Too many pending requests for this server"

# The log tail quotes unrelated steps, and a duplicate's error quotes the request with its feeds.
_LOG_TAIL = re.compile(r"(=+\s*)?Recent warning and error logs:.*", re.DOTALL)
_NOISE = re.compile(
    rf"(?<={_DUPLICATE}).*|Additional GRPC error information.*|Hint: If you want to see.*"
    r"|Current usage from device.*|\[_Derived_\]|\[\[.*?\]\]|\[type\.googleapis\.com/.*?'\]"
    r"|\{\{function_node \S+\}\}",
    re.DOTALL,
)
_NODE = re.compile(r"\{\{node (\S+?)\}\}|\[\[(?:node )?([\w.][\w./>-]*)\]\]")
_REPORT = re.compile(r"Current usage from device: ([^,\s]+), allocator: (.*)\n((?:  .*\n)*)")
_USAGE = re.compile(r"([\d.]+)([KMGTPE]i|)B from (\S+)\n")
_FETCH = "(fetch)"
_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]


def from_http(headers: Headers) -> errors.Error | None:
    """The error if something other than a gRPC server answered."""
    if (http := _header(headers, b":status")) != "200":
        cause = f"a proxy or web server answered with HTTP status {http}"
        status = _STATUS_BY_HTTP.get(str(http), Status.UNKNOWN)
        if status is Status.UNAVAILABLE:
            return connection_failed(cause, sent=True)
        return from_status(status.value, cause)
    content_type = _header(headers, b"content-type")
    if content_type not in ("application/grpc", "application/grpc+proto"):
        return errors.Malformed(f"the reply is not gRPC: its content-type is {content_type!r}")
    return None


def from_trailers(trailers: Headers) -> errors.Error | None:
    """The error that a gRPC server reports at the end of its reply, if any."""
    code = _header(trailers, b"grpc-status")
    try:
        status = Status(int(code or ""))
    except ValueError:
        return errors.Malformed(f"the reply is not gRPC: its grpc-status is {code!r}")
    text = decode_grpc_message(_header(trailers, b"grpc-message") or "")
    return None if status is Status.OK else from_status(status.value, text)


def _header(headers: Headers, name: bytes) -> str | None:
    value = dict(headers).get(name)
    return None if value is None else value.decode("latin-1")


def from_status(code: int, text: str) -> errors.StatusError:
    """The error for a status that a worker sent, with its text cut down to the cause."""
    if text == _OVERLOADED:
        return connection_failed("the worker has too many pending requests", sent=False)
    text = user_names(_LOG_TAIL.sub("", text))
    named = _NODE.search(text)
    node = named and (named[1] or named[2])
    cause = _NODE.sub(lambda match: match[1] or "", _NOISE.sub("", text))
    message = " ".join(cause.split()) or f"the worker answered with status {code}"
    if code == errors.ResourceExhausted.code and "OOM when allocating" in text:
        error = errors.OutOfMemory(message, node=node and _holder(node))
        error.allocations = _allocations(text)
        return error
    return _ERROR_BY_CODE.get(code, errors.Unknown)(message, node=node)


def _allocations(text: str) -> list[errors.Allocation]:
    # Each call that the error passes through adds a later report, made after memory was freed.
    reports: dict[tuple[str, str], str] = {}
    for device, allocator, lines in _REPORT.findall(text):
        reports.setdefault((device, allocator), lines)
    found = [
        errors.Allocation(_holder(node), round(float(size) * 1024 ** _UNITS.index(unit)), device)
        for (device, _), lines in reports.items()
        for size, unit, node in _USAGE.findall(lines)
        # Of the wiring's memory only copies of outputs matter, not its few bytes of bookkeeping.
        if unit or not node.startswith(WIRING_PREFIX)
    ]
    return sorted(found, key=lambda allocation: -allocation.bytes)


def _holder(node: str) -> str:
    return _FETCH if node.startswith(WIRING_PREFIX) else node


def connection_failed(cause: str, *, sent: bool) -> errors.ConnectionFailed:
    """The error for a fault of the link, which is the only kind that is retried."""
    error = errors.ConnectionFailed(cause)
    error.sent = sent
    return error


def outcome_unknown(cause: str, **context: Any) -> errors.OutcomeUnknown:
    return errors.OutcomeUnknown(f"the step's outcome is unknown: {cause}", **context)


def connection_closed() -> errors.Closed:
    return errors.Closed("the connection is closed")


def from_connect_failure(error: OSError) -> errors.Error:
    """The error for a connection that could not be made."""
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return errors.Unavailable(f"TLS handshake failed: {error}")
    if isinstance(error, ConnectionError) and error.errno:
        cause = os.strerror(error.errno)
    else:
        cause = error.strerror or str(error) or "no answer in time"
    return connection_failed(f"cannot connect: {cause}", sent=False)


def is_duplicate(error: errors.Error) -> bool:
    """Whether the worker had already taken a request with this id."""
    return isinstance(error, errors.Aborted) and _DUPLICATE in error.message


def is_cancellation(error: errors.Error) -> bool:
    """Whether the worker stopped the step because one of its calls was dropped or cleaned up."""
    return isinstance(error, errors.Cancelled) or (
        isinstance(error, errors.Aborted)
        and re.match(r"(Step|Cleanup) -?\d+", error.message) is not None
    )


def may_be_restart(error: errors.Error) -> bool:
    """Whether a restarted worker would answer this way."""
    return isinstance(error, errors.Aborted) and (
        "Session handle is not found" in error.message or "device incarnation" in error.message
    )

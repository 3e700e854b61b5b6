"""Takes DATA frames out of an HTTP/2 byte stream, so that replies are never copied. No I/O."""

import struct
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from tfclient._values.tensors import MAX_MESSAGE_BYTES
from tfclient.errors import Error, Malformed, ResourceExhausted, TooLarge

MESSAGE_PREFIX = struct.Struct(">BI")
MAX_CONTROL_FRAME_BYTES = 1 << 20

_FRAME_HEADER = struct.Struct(">IBI")
_DATA, _SETTINGS, _GOAWAY = 0, 4, 7
_END_STREAM, _PADDED = 1, 8
_STREAM_ID_MASK = (1 << 31) - 1
_ALIGNMENT = 64
_LARGE_BYTES = 32 << 10
_SCRATCH_BYTES = 128 << 10
_CREDIT_BYTES = 256 << 20


def data_frame_header(stream_id: int, size: int, *, ends_stream: bool) -> bytes:
    return _FRAME_HEADER.pack(size << 8 | _DATA, _END_STREAM * ends_stream, stream_id)


def _allocate(size: int) -> memoryview:
    if size < _LARGE_BYTES:
        return memoryview(bytearray(size))
    # NumPy asks for huge pages. TensorFlow puts a tensor's content last in its reply, so an
    # aligned end gives aligned elements wherever the content starts.
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -(block.ctypes.data + size) % _ALIGNMENT
    return block.data[start : start + size]


class Reply:
    """The one gRPC message of a unary reply, as it arrives."""

    __slots__ = ("_body", "_prefix", "error", "missing", "size", "uncredited")

    def __init__(self) -> None:
        self._prefix = b""
        self._body: memoryview | None = None
        self.size = self.missing = self.uncredited = 0
        self.error: Error | None = None

    def write(self, data: memoryview) -> None:
        """Copy in the next bytes of the stream. A fault is kept in `error`."""
        if self.error is not None:
            return
        if self._body is None:
            wanted = MESSAGE_PREFIX.size - len(self._prefix)
            self._prefix += data[:wanted]
            if len(data) < wanted or not self._begin():
                return
            data = data[wanted:]
        if len(data) > self.missing:
            self.error = Malformed("the reply goes on past its stated length")
        else:
            self.space(len(data))[:] = data
            self.missing -= len(data)

    def space(self, size: int) -> memoryview:
        """Where the next `size` bytes belong; `size` is at most `missing`."""
        assert self._body is not None
        start = self.size - self.missing
        return self._body[start : start + size]

    def message(self) -> bytes | memoryview:
        """The whole message: a writable view if it is large."""
        if self.error is not None:
            raise self.error
        if self._body is None:
            raise Malformed("the reply holds no message")
        if self.missing:
            raise Malformed(f"the reply is truncated: {self.missing} of {self.size} bytes missing")
        return self._body.tobytes() if self.size < _LARGE_BYTES else self._body

    def _begin(self) -> bool:
        compressed, size = MESSAGE_PREFIX.unpack(self._prefix)
        if compressed:
            self.error = Malformed("the reply is compressed, or is not a gRPC message")
        elif size > MAX_MESSAGE_BYTES:
            self.error = TooLarge(f"the reply claims {size} bytes, over the 2 GiB message limit")
        else:
            try:
                self._body = _allocate(size)
                self.size = self.missing = size
            except MemoryError:
                self.error = ResourceExhausted(f"no memory for a reply of {size} bytes")
        return self.error is None


class FrameSink(Protocol):
    """Receives all that a `FrameReader` does not put into a `Reply`."""

    def on_frames(self, data: bytes) -> None:
        """Bytes of the other frames, in order. The last frame may be partial."""

    def on_stopped(self, stream_id: int) -> None:
        """The stream's data is faulty, or ended with no trailers."""

    def on_goaway(self, last_stream_id: int) -> None:
        """The peer will answer no stream after this one."""

    def on_credit(self, stream_id: int, size: int) -> None:
        """Flow-control credit is due to a stream, or to the connection (stream 0)."""


class FrameReader:
    """Tells the socket where to write, and sorts what it wrote."""

    def __init__(self, replies: Mapping[int, Reply], sink: FrameSink) -> None:
        self._replies = replies
        self._sink = sink
        self._scratch = np.empty(_SCRATCH_BYTES, np.uint8).data
        self._held = 0  # bytes of an incomplete frame header, at the start of the scratch
        self._greeted = False
        self._uncredited = 0
        self._passed: list[memoryview] = []
        self._filling: Reply | None = None
        # What is left of the current frame:
        self._to_pass = self._to_divert = self._to_skip = 0
        self._stream_id = 0
        self._ends_stream = False

    def buffer(self) -> memoryview:
        """Where the next bytes from the socket should go."""
        self._filling = None
        if self._to_divert >= _LARGE_BYTES:
            reply = self._replies.get(self._stream_id)
            if reply is not None and reply.missing >= self._to_divert:
                self._filling = reply
                return reply.space(self._to_divert)
        return self._scratch[self._held :]

    def advance(self, size: int) -> None:
        """Account for `size` bytes written to `buffer()`. Raises `Malformed` for a bad frame."""
        if self._filling is None:
            self._sort(self._scratch[: self._held + size])
            return
        self._filling.missing -= size
        self._filling = None
        self._to_divert -= size
        if self._ends_stream and not self._to_divert:
            self._stop()

    def _sort(self, data: memoryview) -> None:
        position, end = 0, len(data)
        while position < end:
            if self._to_pass:
                size = min(self._to_pass, end - position)
                self._passed.append(data[position : position + size])
                self._to_pass -= size
            elif self._to_divert:
                size = min(self._to_divert, end - position)
                self._divert(data[position : position + size])
            elif self._to_skip:
                size = min(self._to_skip, end - position)
                self._to_skip -= size
            elif (taken := self._begin_frame(data, position)) is not None:
                size = taken
            else:
                break
            position += size
        self._pass_on()
        self._held = end - position
        if self._held:
            self._scratch[: self._held] = data[position:]

    def _begin_frame(self, data: memoryview, position: int) -> int | None:
        """Start on a frame. Returns the bytes used, or None if more are needed first."""
        body = position + _FRAME_HEADER.size
        if body > len(data):
            return None
        length_and_type, flags, stream_id = _FRAME_HEADER.unpack_from(data, position)
        length, kind = length_and_type >> 8, length_and_type & 0xFF
        if not self._greeted:
            if kind != _SETTINGS or stream_id:
                spoken = (
                    "HTTP/1" if bytes(data[:5]) == b"HTTP/" else "HTTP/1, TLS or another protocol"
                )
                raise Malformed(f"the port speaks {spoken}, not gRPC; is it a TensorFlow worker?")
            self._greeted = True
        if kind == _DATA:
            padded = bool(flags & _PADDED)
            if padded and length and body == len(data):
                return None
            self._to_skip = data[body] if padded and length else 0
            self._begin_data(stream_id & _STREAM_ID_MASK, flags, length, padded)
            return _FRAME_HEADER.size + padded
        if length > MAX_CONTROL_FRAME_BYTES:
            raise Malformed(f"the peer sent a control frame of {length} bytes")
        if kind == _GOAWAY and length >= 8:
            # h2 would drop the calls that a proxy's graceful GOAWAY still lets finish.
            if body + 4 > len(data):
                return None
            self._pass_on()
            self._sink.on_goaway(int.from_bytes(data[body : body + 4]) & _STREAM_ID_MASK)
            self._to_skip = _FRAME_HEADER.size + length
        else:
            self._to_pass = _FRAME_HEADER.size + length
        return 0

    def _begin_data(self, stream_id: int, flags: int, length: int, padded: bool) -> None:
        self._stream_id = stream_id
        self._ends_stream = bool(flags & _END_STREAM)
        self._to_divert = length - padded - self._to_skip
        if self._to_divert < 0 or not stream_id:
            raise Malformed("the peer sent an invalid DATA frame")
        self._uncredited += length
        if self._uncredited >= _CREDIT_BYTES:
            self._sink.on_credit(0, self._uncredited)
            self._uncredited = 0
        if (reply := self._replies.get(stream_id)) is not None:
            reply.uncredited += length
            if reply.uncredited >= _CREDIT_BYTES:
                self._sink.on_credit(stream_id, reply.uncredited)
                reply.uncredited = 0
        if self._ends_stream and not self._to_divert:
            self._stop()

    def _divert(self, data: memoryview) -> None:
        self._to_divert -= len(data)
        if (reply := self._replies.get(self._stream_id)) is not None:
            reply.write(data)
            if reply.error is not None or (self._ends_stream and not self._to_divert):
                self._stop()

    def _stop(self) -> None:
        self._pass_on()
        self._sink.on_stopped(self._stream_id)

    def _pass_on(self) -> None:
        if self._passed:
            frames = b"".join(self._passed)
            self._passed.clear()
            self._sink.on_frames(frames)

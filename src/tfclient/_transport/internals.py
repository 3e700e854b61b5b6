"""An HTTP/2 connection on grpclib and h2. Only this module touches their internals.

They keep the connection's state, settings, headers and send windows. Two things go around them:
`FrameReader` takes the DATA frames of replies, and a call waits on one future, because grpclib's
own streams end a call by cancelling its task, which breaks `asyncio.timeout` and task groups.
"""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import grpclib.client
import grpclib.protocol
import grpclib.server
import hpack
from grpclib.config import Configuration
from grpclib.encoding.proto import ProtoCodec
from grpclib.exceptions import GRPCError
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import Event
from h2.exceptions import H2Error
from h2.frame_buffer import FrameBuffer
from h2.settings import SettingCodes
from h2.stream import StreamClosedBy, StreamState
from hyperframe.frame import DataFrame, Frame, HeadersFrame, WindowUpdateFrame

from tfclient._transport.framing import FrameReader, Reply, data_frame_header
from tfclient._transport.status import connection_failed, from_status
from tfclient.errors import Error, Malformed, Unavailable

Headers = Sequence[tuple[bytes, bytes]]

# A request's first headers are the same for each call of a method; the rest are metadata.
FIXED_HEADER_COUNT = 6
# Up to this size, copying a request into one write is cheaper than writing it in pieces.
JOINED_BYTES = 32 << 10

_MAX_WINDOW = (1 << 31) - 1
_MAX_FRAME = (1 << 24) - 1
_LAST_STREAM_ID = (1 << 31) - 1
_SEND_CHUNK_BYTES = 512 << 10
_CHUNKS_PER_TURN = 1
_CACHED_HEADER_BLOCKS = 64
_CACHED_FRAME_BYTES = 64
_END_HEADERS = 4
_CONFIG = Configuration(
    http2_connection_window_size=_MAX_WINDOW, http2_stream_window_size=_MAX_WINDOW
).__for_client__()
_H2_CONFIG = H2Configuration(
    client_side=True,
    header_encoding=None,
    validate_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_inbound_headers=False,
    normalize_outbound_headers=False,
)


def _remember(cache: dict[Any, Any], table: Any, code: Callable[[], Any], key: object) -> Any:
    """Code a header block, and cache the result for as long as the HPACK table is unchanged."""
    entries = table.dynamic_entries
    newest, size = entries[0] if entries else None, (len(entries), table.maxsize, table.resized)
    result = code()
    unchanged = newest is (entries[0] if entries else None)
    if unchanged and size == (len(entries), table.maxsize, table.resized):
        if len(cache) < _CACHED_HEADER_BLOCKS:
            cache[key] = result
    else:
        cache.clear()
    return result


class _Encoder(hpack.Encoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, bytes] = {}

    def encode(self, headers: Any, huffman: bool = True) -> bytes:
        fixed = tuple(headers[:FIXED_HEADER_COUNT])
        block = None if self.header_table.resized else self._blocks.get(fixed)
        if block is None:
            encode = super().encode
            block = _remember(self._blocks, self.header_table, lambda: encode(fixed), fixed)
        # Metadata may be secret, so it stays out of the table and of `encode`'s debug log.
        for name, value in headers[FIXED_HEADER_COUNT:]:
            block += self._encode_literal(name, value, hpack.hpack.INDEX_NEVER)
        return block


class _Decoder(hpack.Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, Iterable[hpack.HeaderTuple]] = {}

    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        headers = self._blocks.get(data)
        if headers is None:
            decode = super().decode
            headers = _remember(self._blocks, self.header_table, lambda: decode(data, raw), data)
        return headers


class _Frames(FrameBuffer):
    """Parses each whole HEADERS frame once. Replies repeat two, but for their stream ids."""

    def __init__(self) -> None:
        super().__init__()
        self._parsed: dict[bytes, Frame] = {}

    def __next__(self) -> Frame:
        data = self._data
        end = 9 + int.from_bytes(data[:3])
        if len(data) < end or self._headers_buffer:
            return super().__next__()
        but_for_stream = bytes(data[:5] + data[9:end])
        if (frame := self._parsed.get(but_for_stream)) is not None:
            frame.stream_id = int.from_bytes(data[5:9]) & _LAST_STREAM_ID
            del data[:end]
            return frame
        frame = super().__next__()
        is_whole = type(frame) is HeadersFrame and but_for_stream[4] & _END_HEADERS
        if is_whole and end <= _CACHED_FRAME_BYTES and len(self._parsed) < _CACHED_HEADER_BLOCKS:
            self._parsed[but_for_stream] = frame
        return frame


class _Borrowed:
    """Stands in for a DATA payload that goes to the socket from where it lies."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        return self._size


class _H2(H2Connection):
    """h2 without its copies of DATA, its debug reprs, or its scan of all streams on each call.

    `Connection` forgets streams itself.
    """

    def _prepare_for_sending(self, frames: list[Frame]) -> None:
        for frame in frames:
            if type(frame) is DataFrame:
                data = frame.data
                self._data_to_send += data_frame_header(
                    frame.stream_id, len(data), ends_stream="END_STREAM" in frame.flags
                )
                if type(data) is bytes:
                    self._data_to_send += data
            else:
                self._data_to_send += frame.serialize()

    def _receive_frame(self, frame: Frame) -> list[Event]:
        if type(frame) is HeadersFrame and frame.stream_id in self.streams:
            return self._receive_headers_frame(frame)[1]
        return super()._receive_frame(frame)

    @property
    def open_outbound_streams(self) -> int:
        return len(self.streams)

    @property
    def open_inbound_streams(self) -> int:
        return 0

    def _stream_closed_by(self, stream_id: int) -> StreamClosedBy | None:
        return super()._stream_closed_by(stream_id) or StreamClosedBy.SEND_RST_STREAM


class _StatusReader(grpclib.client.Stream[Any, Any]):
    """grpclib's reading of response headers and trailers."""

    def __init__(self) -> None:
        self._codec = ProtoCodec()
        self._status_details_codec = None

    def foreign_answer(self, headers: dict[str, str]) -> Error | None:
        """The error if something other than a gRPC server answered."""
        try:
            self._raise_for_status({":status": "missing", **headers})
        except GRPCError as error:
            cause = f"a proxy or web server answered with HTTP status {headers.get(':status')}"
            if error.status.value == Unavailable.code:
                return connection_failed(cause, sent=True)
            return from_status(error.status.value, cause)
        try:
            self._raise_for_content_type(headers)
        except GRPCError as error:
            return Malformed(f"the reply is not gRPC: {error.message}")
        return None

    def status(self, trailers: dict[str, str]) -> Error | None:
        try:
            status, text, _ = self._process_grpc_status(trailers)
        except GRPCError as error:
            return Malformed(f"the reply is not gRPC: {error.message}")
        return from_status(status.value, text or "") if status.value else None


_STATUS_READER = _StatusReader()


def _as_text(headers: Headers) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}


class Exchange(Reply):
    """One request and its reply. `done` gives the error, or None when the reply is whole."""

    __slots__ = ("done", "headers", "stream_id", "trailers")

    def __init__(self, done: asyncio.Future[Error | None]) -> None:
        super().__init__()
        self.done = done
        self.stream_id = 0
        self.headers: Headers = ()
        self.trailers: Headers = ()

    def finish(self, error: Error | None) -> None:
        if not self.done.done():
            self.done.set_result(error)


class _Events(grpclib.protocol.EventsProcessor):
    """Hands h2's events to exchanges in place of grpclib's streams."""

    def __init__(self, owner: Connection, connection: grpclib.protocol.Connection) -> None:
        super().__init__(grpclib.client.Handler(), connection)
        self._owner = owner

    def process(self, event: Any) -> None:
        # HTTP/2 has peers ignore frames of unknown types, where grpclib raises.
        if (process := self.processors.get(type(event))) is not None:
            process(event)  # type: ignore[operator]

    def process_response_received(self, event: Any) -> None:
        if (exchange := self._owner.exchanges.get(event.stream_id)) is not None:
            exchange.headers = event.headers

    def process_trailers_received(self, event: Any) -> None:
        if (exchange := self._owner.exchanges.get(event.stream_id)) is not None:
            exchange.trailers = event.headers

    def process_stream_ended(self, event: Any) -> None:
        self._owner.on_stopped(event.stream_id)

    def process_stream_reset(self, event: Any) -> None:
        if (exchange := self._owner.exchanges.get(event.stream_id)) is not None:
            sent = event.error_code != ErrorCodes.REFUSED_STREAM
            exchange.finish(connection_failed("the peer reset the call", sent=sent))
            self._owner.wake_senders()

    def process_remote_settings_changed(self, event: Any) -> None:
        self._owner.on_settings()

    def process_window_updated(self, event: Any) -> None:
        self._owner.wake_senders()

    def process_request_received(self, event: Any) -> None:
        raise H2Error("the peer made a request")

    def process_connection_terminated(self, event: Any) -> None:
        raise H2Error("the peer sent a faulty GOAWAY")


class Connection(asyncio.BufferedProtocol):
    """One socket, carrying any number of unary calls."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.exchanges: dict[int, Exchange] = {}
        self.greeted: asyncio.Future[Error | None] = self._loop.create_future()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.accepts_calls = False
        self.reads = 0
        self._reader = FrameReader(self.exchanges, self)
        self._senders: deque[tuple[Exchange, asyncio.Future[None]]] = deque()
        self._writable = True
        self._flush_due = False

    # The socket's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._protocol = grpclib.protocol.H2Protocol(grpclib.client.Handler(), _CONFIG, _H2_CONFIG)
        self._protocol.connection_made(transport)
        self._link = self._protocol.connection
        self._events = _Events(self, self._link)
        self._h2 = self._link._connection
        self._h2.__class__ = _H2
        self._h2.encoder, self._h2.decoder = _Encoder(), _Decoder()
        self._h2.incoming_buffer = _Frames()
        self._h2.update_settings({SettingCodes.MAX_FRAME_SIZE: _MAX_FRAME})
        self._flush()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.buffer()

    def buffer_updated(self, nbytes: int) -> None:
        self.reads += 1
        try:
            self._reader.advance(nbytes)
        except (H2Error, Malformed) as error:
            cause = str(error) if isinstance(error, Malformed) else f"bad HTTP/2 reply: {error}"
            self.abort(lambda: Malformed(cause))

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.wake_senders()

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(lambda: connection_failed("the connection was lost", sent=True))
        self._link.close()
        self.closed.set_result(None)

    # The frame reader's side

    def on_frames(self, data: bytes) -> None:
        for event in self._link.feed(data):
            self._events.process(event)
        self._flush()

    def on_stopped(self, stream_id: int) -> None:
        if (exchange := self.exchanges.get(stream_id)) is None:
            return
        if (b"grpc-status", b"0") in exchange.trailers:
            exchange.finish(None)
        else:
            headers, trailers = _as_text(exchange.headers), _as_text(exchange.trailers)
            exchange.finish(
                _STATUS_READER.foreign_answer(headers)
                or exchange.error
                or _STATUS_READER.status(trailers or headers)
            )
        if self._senders:
            self.wake_senders()

    def on_goaway(self, last_stream_id: int) -> None:
        for stream_id, exchange in self.exchanges.items():
            if stream_id > last_stream_id:
                exchange.finish(connection_failed("the peer is closing", sent=False))
        self._drain()

    def on_credit(self, stream_id: int, size: int) -> None:
        frames: list[Frame] = [WindowUpdateFrame(stream_id, window_increment=size)]
        self._h2._prepare_for_sending(frames)
        self._flush()

    def on_settings(self) -> None:
        if not self.greeted.done():
            self.accepts_calls = True
            self.greeted.set_result(None)
        self.wake_senders()

    # The caller's side

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def awaits_reply(self, exchange: Exchange) -> bool:
        """Whether the whole request is sent, and no reply has begun."""
        stream = self._h2.streams.get(exchange.stream_id)
        is_sent = stream is not None and stream.state_machine.state is StreamState.HALF_CLOSED_LOCAL
        return is_sent and not exchange.size and self.is_open

    async def send(
        self, exchange: Exchange, headers: Headers, pieces: Sequence[bytes | memoryview]
    ) -> None:
        """Send a request. Returns early if the exchange is finished meanwhile."""
        h2 = self._h2
        while self.accepts_calls and not exchange.done.done():
            if len(self.exchanges) < h2.remote_settings.max_concurrent_streams:
                break
            await self._wait_to_send(exchange)
        else:
            exchange.finish(connection_failed("the connection was lost", sent=False))
            return
        stream_id = exchange.stream_id = h2.get_next_available_stream_id()
        self.exchanges[stream_id] = exchange
        h2.send_headers(stream_id, headers)
        if stream_id == _LAST_STREAM_ID:
            self._drain()
        chunks = 0
        for index, piece in enumerate(pieces, 1):
            while piece:
                if exchange.done.done():
                    return
                window = h2.local_flow_control_window(stream_id)
                if window <= 0 or not self._writable or not self.is_open:
                    self._flush()
                    await self._wait_to_send(exchange)
                    continue
                size = min(window, h2.max_outbound_frame_size, _SEND_CHUNK_BYTES)
                ends_stream = index == len(pieces) and len(piece) <= size
                if type(piece) is bytes and len(piece) <= min(size, JOINED_BYTES):
                    h2.send_data(stream_id, piece, ends_stream)
                    break
                view = memoryview(piece)
                chunk, piece = view[:size], view[size:]
                h2.send_data(stream_id, cast(bytes, _Borrowed(len(chunk))), ends_stream)
                self._flush()
                self._transport.write(chunk)
                chunks += 1
                if chunks % _CHUNKS_PER_TURN == 0:
                    await asyncio.sleep(0)
        self._flush_soon()

    def release(self, exchange: Exchange) -> None:
        """Forget an exchange, and cancel it on the peer if it is still open."""
        if self.exchanges.pop(exchange.stream_id, None) is None:
            return
        if self.is_open and not self._h2.streams[exchange.stream_id].closed:
            self._h2.reset_stream(exchange.stream_id, ErrorCodes.CANCEL)
            self._flush_soon()
        del self._h2.streams[exchange.stream_id]
        if self._senders:
            self._wake_next_sender()
        if not self.accepts_calls:
            self._drain()

    def probe(self) -> None:
        """Ask for a sign of life. Workers punish frequent pings, but not empty SETTINGS."""
        if self.is_open:
            self._h2.update_settings({})
            self._flush()

    def abort(self, make_error: Callable[[], Error]) -> None:
        """Close at once, and fail each call with an error of its own."""
        self.accepts_calls = False
        if not self.greeted.done():
            self.greeted.set_result(make_error())
        for exchange in self.exchanges.values():
            exchange.finish(make_error())
        self.wake_senders()
        self._transport.abort()

    def wake_senders(self) -> None:
        while self._senders:
            self._wake_next_sender()

    def _wake_next_sender(self) -> None:
        """Wake senders up to the first that waits for a free stream."""
        while self._senders:
            exchange, woken = self._senders.popleft()
            if not woken.done():
                woken.set_result(None)
                if not exchange.stream_id and not exchange.done.done():
                    return

    async def _wait_to_send(self, exchange: Exchange) -> None:
        woken = self._loop.create_future()
        self._senders.append((exchange, woken))
        await woken

    def _drain(self) -> None:
        self.accepts_calls = False
        self.wake_senders()
        if not self.exchanges:
            self._transport.abort()

    def _flush_soon(self) -> None:
        """Write a lone call now, and concurrent ones together in one system call."""
        if len(self.exchanges) <= 1:
            self._flush()
        elif not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self.is_open:
            self._link.flush()


class DroppingServer(grpclib.server.Server):
    """A server for the test kit whose connections end when it closes, as a process's do."""

    def __init__(self, handler: Any) -> None:
        super().__init__([handler])
        self._protocols: weakref.WeakSet[grpclib.protocol.H2Protocol] = weakref.WeakSet()

    def _protocol_factory(self) -> grpclib.protocol.H2Protocol:
        protocol = super()._protocol_factory()
        self._protocols.add(protocol)
        return protocol

    def close(self) -> None:
        for protocol in self._protocols:
            if hasattr(protocol, "processor"):
                protocol.processor.close()
        super().close()

import contextlib
import itertools
import random

import numpy as np
import pytest
from hyperframe.frame import DataFrame, GoAwayFrame, PingFrame, SettingsFrame
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rogue_server import prefixed

from tfclient._transport import framing
from tfclient._transport.framing import FrameReader, Reply
from tfclient.errors import Error, Malformed, TooLarge

GREETING = SettingsFrame(0).serialize()


class Sink:
    def __init__(self, *stream_ids):
        self.replies = {stream_id: Reply() for stream_id in stream_ids}
        self.reader = FrameReader(self.replies, self)
        self.frames, self.stopped, self.goaways, self.credit = b"", [], [], {}

    def on_frames(self, data):
        self.frames += data

    def on_stopped(self, stream_id):
        self.stopped.append(stream_id)

    def on_goaway(self, last_stream_id):
        self.goaways.append(last_stream_id)

    def on_credit(self, stream_id, size):
        self.credit[stream_id] = self.credit.get(stream_id, 0) + size

    def read(self, data, sizes=(1 << 30,)):
        """Plays a socket that has at most the next of `sizes` bytes ready each time."""
        data, sizes = memoryview(data), itertools.cycle(sizes)
        while data:
            buffer = self.reader.buffer()
            size = min(len(buffer), len(data), next(sizes))
            assert size > 0
            buffer[:size], data = data[:size], data[size:]
            self.reader.advance(size)
        return self


def data_frame(stream_id, payload, padding=None, flags=()):
    flags = [*flags, "PADDED"] if padding is not None else flags
    return DataFrame(stream_id, payload, pad_length=padding or 0, flags=flags).serialize()


@given(
    sizes=st.lists(st.sampled_from([0, 1, 7, 300, 40_000, 200_001]), min_size=1, max_size=3),
    reads=st.lists(st.sampled_from([1, 2, 9, 10, 13, 999, 70_000]), max_size=6),
    seed=st.integers(0, 1 << 32),
)
@settings(max_examples=150)
def test_any_framing_padding_and_reading_gives_the_messages(sizes, reads, seed):
    rng = random.Random(seed)
    messages = {2 * i + 1: rng.randbytes(size) for i, size in enumerate(sizes)}
    unsent = {stream_id: prefixed(message) for stream_id, message in messages.items()}
    unsent[99] = prefixed(rng.randbytes(50_000))  # a call that was cancelled
    wire = control = GREETING
    while unsent:
        stream_id = rng.choice(list(unsent))
        size = rng.choice([0, 1, 3, 5, 4000, 40_000, 150_000])
        wire += data_frame(stream_id, unsent[stream_id][:size], rng.choice([None, None, 0, 255]))
        unsent[stream_id] = unsent[stream_id][size:]
        if not unsent[stream_id]:
            del unsent[stream_id]
        if rng.random() < 0.3:
            ping = PingFrame(0, rng.randbytes(8)).serialize()
            wire, control = wire + ping, control + ping

    sink = Sink(*messages).read(wire, [*reads, 5000])

    assert {i: bytes(reply.message()) for i, reply in sink.replies.items()} == messages
    assert sink.frames == control
    assert sink.stopped == []


@given(st.lists(st.binary(max_size=30), max_size=8), st.integers(1, 20), st.data())
@settings(max_examples=400)
def test_garbage_gives_only_our_errors(payloads, read_size, data):
    wire = bytearray(GREETING + b"".join(data_frame(1, payload) for payload in payloads))
    for _ in range(data.draw(st.integers(0, 4))):
        wire[data.draw(st.integers(0, len(wire) - 1))] = data.draw(st.integers(0, 255))
    sink = Sink(1)
    with contextlib.suppress(Error):
        sink.read(wire, [read_size])
        assert len(sink.replies[1].message()) == sink.replies[1].size


@pytest.mark.parametrize("header_size", range(20, 36))
def test_a_large_message_is_written_in_place_with_its_tail_aligned(header_size):
    content = np.arange(50_000, dtype=np.complex128)
    wire = GREETING + data_frame(1, prefixed(bytes(header_size) + content.tobytes()))
    sink = Sink(1).read(wire[:100])
    target = np.asarray(sink.reader.buffer())
    message = sink.read(wire[100:]).replies[1].message()
    array = np.frombuffer(message[header_size:], np.complex128)
    assert np.shares_memory(array, target)
    assert array.flags.aligned
    assert array.flags.writeable
    np.testing.assert_array_equal(array, content)


@pytest.mark.parametrize(
    ("payload", "kind", "cause"),
    [
        (b"", Malformed, "no message"),
        (prefixed(b"abcdef")[:-2], Malformed, "truncated"),
        (prefixed(b"abc") + b"d", Malformed, "past its stated length"),
        (b"\x01\x00\x00\x00\x01a", Malformed, "compressed"),
        (b"\x00\xff\xff\xff\xff", TooLarge, "2 GiB"),
    ],
)
def test_faulty_messages(payload, kind, cause):
    sink = Sink(1).read(GREETING + data_frame(1, payload, flags=["END_STREAM"]))
    assert sink.stopped == [1]
    with pytest.raises(kind, match=cause):
        sink.replies[1].message()


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "speaks HTTP/1, not gRPC"),
        (b"SSH-2.0-OpenSSH\r\n", "another protocol"),
        (GREETING + b"\x00\x00\x02\x00\x08\x00\x00\x00\x01\x05a", "invalid DATA"),
        (GREETING + b"\x00\x00\x00\x00\x08\x00\x00\x00\x01", "invalid DATA"),
        (GREETING + b"\xff\xff\xff\x01\x00\x00\x00\x00\x01", "control frame"),
    ],
)
def test_faulty_frames(wire, cause):
    with pytest.raises(Malformed, match=cause):
        Sink(1).read(wire)


@pytest.mark.parametrize("read_size", [1, 10, 100])
def test_calls_go_on_after_a_goaway(read_size):
    goaway = GoAwayFrame(0, last_stream_id=5, additional_data=b"bye").serialize()
    sink = Sink(1).read(GREETING + goaway + data_frame(1, prefixed(b"late")), [read_size])
    assert (sink.goaways, sink.frames) == ([5], GREETING)
    assert sink.replies[1].message() == b"late"


def test_credit_covers_padding_and_cancelled_calls(monkeypatch):
    monkeypatch.setattr(framing, "_CREDIT_BYTES", 100)
    frames = data_frame(1, prefixed(bytes(195)), padding=9) + data_frame(7, bytes(300))
    assert Sink(1).read(GREETING + frames).credit == {0: 510, 1: 210}

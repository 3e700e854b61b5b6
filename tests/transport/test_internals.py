"""What `_transport/internals.py` assumes of grpclib, h2 and hpack. A failure names what moved."""

import inspect

import grpclib.client
import grpclib.protocol
import hpack
import pytest
from h2.connection import H2Connection
from h2.frame_buffer import FrameBuffer
from hyperframe.frame import ContinuationFrame, HeadersFrame
from hypothesis import given
from hypothesis import strategies as st

from tfclient._transport import internals

ASSUMED = {
    grpclib.client.Stream: "_raise_for_status _raise_for_content_type _process_grpc_status",
    grpclib.protocol.Connection: "feed flush close",
    H2Connection: "_prepare_for_sending _receive_headers_frame",
    hpack.Encoder: "_encode_literal",
}


@pytest.mark.parametrize("owner", ASSUMED)
def test_the_private_methods_that_we_call_exist(owner):
    assert [name for name in ASSUMED[owner].split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize("ours", [internals._H2, internals._Events, internals.DroppingServer])
def test_the_methods_that_we_override_exist(ours):
    overridden = [name for name in vars(ours) if not name.startswith("__")]
    assert [name for name in overridden if not hasattr(ours.__base__, name)] == []


def test_the_private_attributes_that_we_use_exist():
    assert "self._connection = connection" in inspect.getsource(grpclib.protocol.Connection)
    assert {"streams", "encoder", "decoder", "_data_to_send"} <= set(vars(H2Connection()))
    assert {"_data", "_headers_buffer"} <= set(vars(H2Connection().incoming_buffer))
    assert {"dynamic_entries", "resized"} <= set(vars(hpack.Encoder().header_table))


words = st.sampled_from([b"a", b"b", b"c" * 30, b"d" * 60])
header_lists = st.lists(
    st.tuples(words, words), min_size=1, max_size=internals.FIXED_HEADER_COUNT + 2
)


@given(st.lists(header_lists, min_size=1, max_size=4), st.data())
def test_cached_header_blocks_follow_the_changing_table(choices, data):
    pairs = [(internals._Encoder(), hpack.Decoder()), (hpack.Encoder(), internals._Decoder())]
    for _ in range(30):
        headers = data.draw(st.sampled_from(choices))
        size = data.draw(st.sampled_from([None] * 9 + [0, 100, 200, 4096]))
        for encoder, decoder in pairs:
            if size is not None and size != encoder.header_table_size:
                encoder.header_table_size = size
            assert list(decoder.decode(encoder.encode(headers), raw=True)) == headers


@given(st.lists(st.tuples(words, st.sampled_from([None, b"", b"more"]))), st.integers(1, 99))
def test_cached_frames_are_those_that_h2_would_parse(blocks, read_size):
    wire = b""
    for number, (block, continued) in enumerate(blocks):
        flags = ["END_HEADERS"] * (continued is None)
        wire += HeadersFrame(2 * number + 1, block, flags=flags).serialize()
        if continued is not None:
            wire += ContinuationFrame(2 * number + 1, continued, flags=["END_HEADERS"]).serialize()

    def parsed(buffer):
        buffer.max_frame_size = 1 << 14
        for start in range(0, len(wire), read_size):
            buffer.add_data(wire[start : start + read_size])
            yield from (frame.serialize() for frame in buffer)

    assert list(parsed(internals._Frames())) == list(parsed(FrameBuffer()))

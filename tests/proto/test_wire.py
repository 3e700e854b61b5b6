import math
import struct

import numpy as np
import pytest

from tfclient.proto import (
    AttrValue,
    AttrValueListValue,
    DataType,
    DecodeError,
    EncodeError,
    FullTypeDef,
    GraphDef,
    NamedTensorProto,
    NodeDef,
    RecvTensorRequest,
    RecvTensorResponse,
    RegisterGraphRequest,
    RunGraphRequest,
    TensorProto,
    TensorShapeProto,
    encoded,
)
from tfclient.proto._numbers import read_varint, varint
from tfclient.proto._pool import upb_class
from tfclient.proto._wire import FREE_ITEMS, LARGE, MAX_DEPTH, decode, encode


def delimited(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def test_varints_of_every_length():
    for bits in range(65):
        for value in {2**bits - 1, 2**bits // 2, 2**bits // 3}:
            google = upb_class("google.protobuf.UInt64Value")(value=value).SerializeToString()
            assert varint(value) == (google[1:] or b"\0")
            assert read_varint(varint(value), 0) == (value, len(varint(value)))


def test_a_small_message_is_one_piece_in_field_order():
    assert encode(RecvTensorRequest(request_id=2, step_id=1)) == [b"\x08\x01\x38\x02"]


def test_large_contents_are_pieces_of_their_own_and_not_copied():
    contents = [bytes(LARGE), b"small", memoryview(np.ones(LARGE, np.float32)).cast("B")]
    feeds = [NamedTensorProto("k" * 200, TensorProto(tensor_content=c)) for c in contents]
    pieces = encode(RunGraphRequest(send=feeds, recv_key=["y"]))
    assert len(pieces) == 5
    assert pieces[1] is contents[0]
    assert pieces[3] is contents[2]
    google = upb_class("tensorflow.RunGraphRequest").FromString(b"".join(pieces))
    assert [feed.tensor.tensor_content for feed in google.send] == [bytes(c) for c in contents]
    assert google.recv_key == ["y"]


def test_encoded_bytes_are_spliced_in():
    raw = bytes(GraphDef(node=[NodeDef(name="n" * LARGE)]))
    pieces = encode(RegisterGraphRequest(graph_def=encoded(GraphDef, raw)))
    assert pieces[1] is raw
    assert RegisterGraphRequest.parse(b"".join(pieces)).graph_def == GraphDef.parse(raw)


def test_only_large_tensor_content_is_a_view_of_the_input():
    tensor = TensorProto(tensor_content=bytes(LARGE), string_val=[bytes(LARGE)])
    buffer = bytearray(bytes(RecvTensorResponse(tensor=tensor)))
    parsed = decode(RecvTensorResponse, memoryview(buffer)).tensor
    assert parsed.tensor_content.obj is buffer
    assert type(parsed.string_val[0]) is bytes
    assert type(parsed.copy().tensor_content) is bytes
    tensor.tensor_content = bytes(LARGE - 1)
    assert type(decode(TensorProto, memoryview(bytes(tensor))).tensor_content) is bytes


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (RecvTensorRequest, "step_id", 2**63),
        (RecvTensorRequest, "step_id", -(2**63) - 1),
        (RecvTensorRequest, "step_id", 1.0),
        (RecvTensorRequest, "step_id", ""),
        (RecvTensorRequest, "dma_ok", 2),
        (RecvTensorRequest, "rendezvous_key", b"key"),
        (RecvTensorRequest, "rendezvous_key", "\ud800"),
        (RecvTensorRequest, "client_locality", TensorProto()),
        (RunGraphRequest, "recv_key", "key"),
        (RunGraphRequest, "send", [None]),
        (NodeDef, "attr", {"T": 1}),
        (NodeDef, "attr", [1]),
        (TensorProto, "dtype", 2**31),
        (TensorProto, "tensor_content", "text"),
        (TensorProto, "tensor_content", memoryview(np.ones(2))),
        (TensorProto, "tensor_content", memoryview(b"1234")[::2]),
        (TensorProto, "float_val", [1e39]),
        (TensorProto, "float_val", ["1"]),
        (TensorProto, "int_val", [2**31] * 200),
        (TensorProto, "int_val", [0.5] * 200),
        (TensorProto, "uint64_val", [-1] * 200),
    ],
)
def test_a_bad_value_is_refused_by_name(cls, name, value):
    with pytest.raises(EncodeError, match=f"{cls.__name__}.{name}"):
        encode(cls(**{name: value}))


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="stepid"):
        RecvTensorRequest(stepid=1)
    request = RecvTensorRequest()
    request.stepid = 1
    with pytest.raises(EncodeError, match="stepid"):
        encode(request)


def test_numpy_numbers_are_accepted():
    request = RecvTensorRequest(step_id=np.int64(-5), dma_ok=np.True_, request_id=np.uint8(200))
    assert request.parse(bytes(request)) == RecvTensorRequest(-5, dma_ok=True, request_id=200)
    values = np.arange(-500, 500) * 2**50
    assert TensorProto.parse(bytes(TensorProto(int64_val=values))).int64_val == values.tolist()


def test_empty_submessages_and_negative_zero_survive():
    assert bytes(TensorProto(tensor_shape=TensorShapeProto())) == b"\x12\x00"
    assert math.copysign(1, AttrValue.parse(bytes(AttrValue(f=-0.0))).f) == -1


def test_oneofs_are_exclusive():
    with pytest.raises(EncodeError, match="oneof"):
        encode(AttrValue(i=1, s=b""))
    assert bytes(AttrValue(i=0, s=None)) == b"\x18\x00"
    value = AttrValue(i=1)
    value.b = False
    assert (value.i, value.b) == (None, False)
    assert AttrValue.parse(bytes(AttrValue(i=1)) + bytes(value)) == value


def test_repeated_occurrences_merge_whether_packed_or_not():
    loose = b"\x18\x05" + b"\x25" + struct.pack("<f", 2) + b"\x30\x01"
    packed = bytes(AttrValueListValue(i=[6], type=[DataType.DT_BOOL]))
    parsed = AttrValue.parse(delimited(1, loose) + delimited(1, packed)).list
    assert parsed == AttrValueListValue(i=[5, 6], f=[2], type=[DataType.DT_FLOAT, DataType.DT_BOOL])
    assert parsed.type[1] is DataType.DT_BOOL


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x08", "truncated"),
        (b"\x12\x05abc", "truncated"),
        (b"\x22\x01\x08\x01", "truncated"),
        (b"\x12\x01\xff", "UTF-8"),
        (b"\x00\x00", "field number"),
        (b"\x0f", "wire type"),
        (b"\x08" + b"\x80" * 10 + b"\x00", "too long"),
        (b"<html></html>", "wire type"),
        (b"\x7b" * 5000, "nested"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, cause):
    with pytest.raises(DecodeError, match=cause):
        decode(RecvTensorRequest, data)


def test_nesting_is_limited():
    data = b""
    for _ in range(MAX_DEPTH):
        data = delimited(2, data)
    deepest = decode(FullTypeDef, data)
    assert bytes(deepest) == data
    with pytest.raises(DecodeError, match="nested"):
        decode(FullTypeDef, delimited(2, data))
    with pytest.raises(EncodeError, match="nested"):
        encode(FullTypeDef(args=[deepest]))


@pytest.mark.parametrize("item", [b"\x0a\x00", b"\x78\x00"], ids=["submessage", "unknown"])
def test_a_flood_of_empty_items_is_refused_near_its_start(item):
    with pytest.raises(DecodeError, match=r"too many .* in (599|600),\d\d\d bytes"):
        decode(GraphDef, item * 10_000_000)


def test_a_large_real_message_is_within_the_limits():
    count = FREE_ITEMS * 2
    assert len(decode(GraphDef, delimited(1, bytes(NodeDef("n", "NoOp"))) * count).node) == count

import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfclient._values import tensors
from tfclient._values.dtypes import numpy_dtype
from tfclient._values.tensors import from_numpy, to_numpy
from tfclient.errors import Error, InvalidArgument, Malformed, TooLarge, Unimplemented
from tfclient.proto import DataType, TensorProto, TensorShapeProto, TensorShapeProtoDim

FLOAT, STRING = DataType.DT_FLOAT, DataType.DT_STRING
OPAQUE = (DataType.DT_RESOURCE, DataType.DT_VARIANT)
NUMERIC = [dt for dt in DataType if 0 < dt < 100 and dt not in (*OPAQUE, STRING)]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def tensor(dtype, shape, **fields):
    dims = [TensorShapeProtoDim(size=size) for size in shape]
    return TensorProto(dtype=dtype, tensor_shape=TensorShapeProto(dim=dims), **fields)


def over_the_wire(message):
    return to_numpy(TensorProto.parse(bytes(message)))


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_round_trip(dtype):
    for shape in [(), (0,), (2, 0, 3), (1,), (3, 5), (200, 200)]:
        array = np.random.default_rng(0).integers(0, 2, shape).astype(numpy_dtype(dtype))
        for layout in (array, array.T, array[..., ::2] if shape else array[()]):
            message = from_numpy(layout, dtype)
            assert message.dtype is dtype
            for result in (to_numpy(message), over_the_wire(message)):
                assert type(result) is np.ndarray
                assert (result.dtype, result.shape) == (layout.dtype, layout.shape)
                assert result.tobytes() == np.asarray(layout).tobytes()
                assert result.flags.writeable
                assert result.flags.aligned
                assert not np.shares_memory(result, array)


@pytest.mark.parametrize("dtype", [">f4", ">i8", ">c16", ">u2"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (200, 200)])
def test_big_endian(dtype, shape):
    array = np.full(shape, 258, dtype)
    result = to_numpy(from_numpy(array))
    assert result.dtype.isnative
    assert result.shape == shape
    assert (result == 258).all()


def test_large_arrays_are_viewed_and_small_ones_snapshotted():
    large, small = np.zeros(8192, np.float32), np.zeros(8191, np.float32)
    view, snapshot = from_numpy(large).tensor_content, from_numpy(small).tensor_content
    assert (view.format, view.ndim) == ("B", 1)
    assert np.shares_memory(np.frombuffer(view, np.uint8), large)
    assert type(snapshot) is bytes


def test_only_a_writable_aligned_view_is_wrapped():
    memory = np.zeros(5, np.float32).view(np.uint8)
    for content, shared in [
        (memory.data[:16], True),
        (memory.view(np.float32)[:4].data, True),
        (memory.data[1:17], False),
        (memory.data[:16].toreadonly(), False),
    ]:
        result = to_numpy(tensor(FLOAT, [4], tensor_content=content))
        assert np.shares_memory(result, memory) == shared
        assert result.flags.aligned
        assert result.flags.writeable


@pytest.mark.parametrize("wrap", [bytes, lambda data: memoryview(bytearray(data))])
def test_any_nonzero_byte_is_true(wrap):
    result = to_numpy(tensor(DataType.DT_BOOL, [3], tensor_content=wrap(b"\0\1\7")))
    assert result.tobytes() == b"\0\1\1"


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        (FLOAT, {"float_val": [1.0, 2.5]}, [1, 2.5, 2.5]),
        (FLOAT, {}, [0, 0, 0]),
        (DataType.DT_FLOAT_REF, {"float_val": [1.0]}, [1, 1, 1]),
        (DataType.DT_HALF, {"half_val": [0x3C00, 0xBC00]}, [1, -1, -1]),
        (DataType.DT_COMPLEX64, {"scomplex_val": [1.0, 2.0]}, [1 + 2j] * 3),
        (DataType.DT_UINT64, {"uint64_val": [2**64 - 1]}, [2**64 - 1] * 3),
        (DataType.DT_INT4, {"int_val": [7, -8]}, [7, -8, -8]),
        (STRING, {"string_val": [b"a", b"b\0"]}, [b"a", b"b\0", b"b\0"]),
        (STRING, {}, [b""] * 3),
    ],
)
def test_short_lists_repeat_their_last_value(dtype, fields, expected):
    assert to_numpy(tensor(dtype, [3], **fields)).tolist() == expected


@seeded
@given(st.lists(st.sampled_from([0, 1, 5, 127, 128, 255, 256, 16383, 16384]), max_size=80))
def test_strings_round_trip(lengths):
    items = [random.Random(length).randbytes(length) for length in lengths]
    message = from_numpy(np.array(items, object))
    assert over_the_wire(message).tolist() == items
    message.tensor_content = memoryview(bytearray(message.tensor_content))
    result = to_numpy(message).tolist()
    assert result == items
    assert all(type(item) is bytes for item in result)


def test_string_layout():
    message = from_numpy(np.array([b"a\0", "é", b"x" * 300], object))
    assert message.tensor_content == b"\x02\x02\xac\x02a\0\xc3\xa9" + b"x" * 300


@pytest.mark.parametrize("kind", ["O", "U", ">U2", *(["T"] if hasattr(np, "strings") else [])])
def test_text_is_sent_as_utf8(kind):
    array = np.array([["é", ""], ["ab", "c"]], kind).T
    assert to_numpy(from_numpy(array)).tolist() == [["é".encode(), b"ab"], [b"", b"c"]]


@pytest.mark.parametrize("value", [b"", b"a\0", np.bytes_(b"a\0")])
def test_a_scalar_string_keeps_its_bytes(value):
    result = over_the_wire(from_numpy(value))
    assert (result.shape, result.item()) == ((), value)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (TensorProto(), "no dtype"),
        (tensor(FLOAT, [2], tensor_content=b"1234"), "takes 8 bytes, but has 4"),
        (tensor(FLOAT, [0], tensor_content=b"1234"), "takes 0 bytes"),
        (tensor(FLOAT, [1], float_val=[1.0, 2.0]), "2 values"),
        (tensor(FLOAT, [-1]), "negative"),
        (tensor(FLOAT, [-1, -1], tensor_content=b"1234"), "negative"),
        (tensor(FLOAT, [1] * 65), "65 dimensions"),
        (tensor(FLOAT, [2**32, 2**32]), "overflows"),
        (tensor(FLOAT, [0, 2**62]), "overflows"),
        (TensorProto(dtype=FLOAT, tensor_shape=TensorShapeProto(unknown_rank=True)), "rank"),
        (tensor(DataType.DT_COMPLEX64, [1], scomplex_val=[1.0]), "half a complex"),
        (tensor(DataType.DT_UINT64, [1], uint64_val=[2**64]), "out of range"),
        (tensor(STRING, [2**40], tensor_content=b"\0"), "cannot hold"),
        (tensor(STRING, [1], tensor_content=b"\2a"), "add up"),
        (tensor(STRING, [1], tensor_content=b"\1ab"), "add up"),
        (tensor(STRING, [1], tensor_content=b"\x80"), "truncated"),
        (tensor(STRING, [2], tensor_content=b"\x80" * 6 + b"\0\0"), "garbled"),
    ],
)
def test_malformed_tensors(message, cause):
    with pytest.raises(Malformed, match=cause):
        to_numpy(message)


@pytest.mark.parametrize("dtype", [*OPAQUE, DataType(77)])
def test_types_without_a_numpy_form(dtype):
    with pytest.raises(Unimplemented):
        to_numpy(tensor(dtype, []))


def test_limits_are_checked_before_allocating():
    strings = np.array([b"x" * 2**20] * 2048, object)
    tracemalloc.start()
    try:
        for message in (tensor(FLOAT, [2**24 + 2], float_val=[1.0]), tensor(STRING, [2**40])):
            with pytest.raises(TooLarge, match="64 MiB"):
                to_numpy(message)
        for array in (np.broadcast_to(np.uint8(0), 2**31), np.broadcast_to("", 2**31), strings):
            with pytest.raises(TooLarge, match="2 GiB"):
                from_numpy(array)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert to_numpy(tensor(FLOAT, [2**24])).shape == (2**24,)


@pytest.mark.parametrize(
    ("array", "dtype", "cause"),
    [
        (np.zeros(1), FLOAT, "float64, not float32"),
        (np.zeros(1), STRING, "not string"),
        (np.zeros(1, "M8[s]"), None, "datetime64"),
        (np.array([1], object), None, "got int"),
        (np.array(["\ud800"], object), None, "surrogate"),
        (np.ma.array([1], mask=[True]), None, "mask"),
        ([1], None, "got list"),
    ],
)
def test_from_numpy_refuses(array, dtype, cause):
    with pytest.raises(InvalidArgument, match=cause):
        from_numpy(array, dtype)


def test_fuzzed_tensors_decode_or_raise_our_errors(monkeypatch):
    monkeypatch.setattr(tensors, "MAX_EXPANSION_BYTES", 2**16)
    rng = random.Random(0)
    sizes = [0, 1, 1, 1, 2, 2, 3, 4, -1, 2**20, 2**31, 2**63 - 1]
    integers = [0, 1, -1, 300, 2**31, -(2**63), 2**64 - 1, 2**70]
    floats = [0.0, 1e300, float("nan"), float("inf")]
    pools = dict.fromkeys(["half", "int", "int64", "uint32", "uint64"], integers)
    pools |= dict.fromkeys(["float", "double", "scomplex", "dcomplex"], floats)
    pools |= {"bool": [True, False], "string": [b"", b"a"]}
    decoded = 0
    for _ in range(10_000):
        shape = tuple(rng.choices(sizes, k=rng.randrange(4)))
        fields = {f"{n}_val": rng.choices(pool, k=rng.randrange(3)) for n, pool in pools.items()}
        data = bytes(rng.choices(b"\0\0\1\2\x7f\x80\xff", k=rng.randrange(9)))
        fields[rng.choice(["tensor_content", "float8_val"])] = rng.choice(
            [data, memoryview(bytearray(data))]
        )
        dtype = DataType(rng.choice([7, rng.randrange(-1, 36), rng.randrange(99, 136)]))
        try:
            result = to_numpy(tensor(dtype, shape, **fields))
        except Error:
            continue
        decoded += 1
        assert (result.shape, result.dtype) == (shape, numpy_dtype(dtype))
        assert result.flags.writeable
    assert decoded > 1000

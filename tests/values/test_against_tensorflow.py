"""TensorFlow reads what we write, and we read what it writes, for every dtype."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tfclient._values.casts import integer_range
from tfclient._values.dtypes import dtype_name, numpy_dtype
from tfclient._values.tensors import from_numpy, to_numpy
from tfclient.proto import DataType, TensorProto

OPAQUE = (DataType.DT_RESOURCE, DataType.DT_VARIANT)
DTYPES = [dt for dt in DataType if 0 < dt < 100 and dt not in OPAQUE]


def samples(dtype):
    target = numpy_dtype(dtype)
    if dtype is DataType.DT_STRING:
        flat = np.array([b"", b"a\0", b"\xff" * 128, b"x" * 20_000, b"", b"z"], object)
    elif limits := integer_range(target):
        flat = np.array([limits[0], limits[-1], 0, 1, limits[1], limits[-2]], target)
    elif target.kind == "c":
        flat = np.array([1j, 2 - 3j, 0, 1, -1, 0.5], target)
    else:
        flat = np.array([-1.5, 6, 0, 1, -4, 0.5]).astype(target)
    return [flat.reshape(2, 3), flat[:1].reshape(()), flat[:0].reshape(2, 0)]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    path = tmp_path_factory.mktemp("peer") / "cases"
    cases = [(bytes(from_numpy(array, dt)), array) for dt in DTYPES for array in samples(dt)]
    path.write_bytes(pickle.dumps(cases))
    peer = Path(__file__).with_name("tensorflow_peer.py")
    subprocess.run([sys.executable, peer, path], check=True)
    results = iter(pickle.loads(path.read_bytes()))
    return {dt: [(array, next(results)) for array in samples(dt)] for dt in DTYPES}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensorflow_reads_our_tensors(answers, dtype):
    for array, answer in answers[dtype]:
        assert answer["name"] == dtype_name(dtype)
        parsed = np.asarray(answer["parsed"], object if array.dtype.kind == "O" else None)
        assert (parsed.shape, parsed.tolist()) == (array.shape, array.tolist())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_we_read_tensorflows_tensors(answers, dtype):
    for array, answer in answers[dtype]:
        results = [to_numpy(TensorProto.parse(data)) for data in answer["written"].values()]
        for result in results + answer["from_upb"]:
            assert (result.dtype, result.shape) == (array.dtype, array.shape)
            assert result.tolist() == array.tolist()

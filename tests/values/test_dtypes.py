import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tfclient._values.dtypes import as_datatype, base_dtype, dtype_name, is_ref, numpy_dtype
from tfclient.errors import InvalidArgument, Unimplemented
from tfclient.proto import DataType


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ([1, "float32", "float", "DT_FLOAT", np.float32, np.dtype(">f4")], DataType.DT_FLOAT),
        ([float, "double", "float64"], DataType.DT_DOUBLE),
        ([np.longlong, np.int64, "int64"], DataType.DT_INT64),
        ([str, bytes, object, "string", np.str_, np.dtype("S3")], DataType.DT_STRING),
        ([bool, np.bool_, "bool"], DataType.DT_BOOL),
        (["bfloat16", ml_dtypes.bfloat16], DataType.DT_BFLOAT16),
        (["int4", ml_dtypes.int4], DataType.DT_INT4),
        (["qint8"], DataType.DT_QINT8),
        (["resource"], DataType.DT_RESOURCE),
    ],
)
def test_spellings(spellings, expected):
    for spelling in spellings:
        assert as_datatype(spelling) is expected


@pytest.mark.parametrize(
    "bad", [None, True, 0, 99, 1.0, "", "flaot", [], list, np.floating, np.void, np.dtype("M8[s]")]
)
def test_what_is_no_dtype_is_refused(bad):
    with pytest.raises(InvalidArgument, match="dtype"):
        as_datatype(bad)


def test_every_name_parses_back():
    for member in list(DataType)[1:]:
        assert as_datatype(dtype_name(member)) is member
        assert is_ref(member) == member.name.endswith("_REF")
        assert base_dtype(member).name == member.name.removesuffix("_REF")


def test_numpy_dtypes():
    assert numpy_dtype(DataType.DT_QUINT16) == np.uint16
    assert numpy_dtype(DataType.DT_HALF_REF) == np.float16
    assert numpy_dtype(DataType.DT_STRING).kind == "O"
    for name in ("resource", "variant"):
        with pytest.raises(Unimplemented, match=name):
            numpy_dtype(as_datatype(name))


def test_ml_dtypes_is_imported_only_when_needed():
    code = (
        "import sys; from tfclient._values.feeds import coerce;"
        "coerce([1, 2.5], 1, None, 'x'); print('ml_dtypes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

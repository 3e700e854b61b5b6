import pytest
from google.protobuf import text_format

from tfclient._graphs import ops, schema
from tfclient._values.dtypes import dtype_name
from tfclient.errors import InvalidArgument, NotFound, TooLarge


def dtypes(text, functions=None):
    node = text_format.Parse(text, schema.NodeDef())
    before = node.SerializeToString(deterministic=True)
    names = [dtype_name(dtype) for dtype in ops.output_dtypes(node, functions or {})]
    assert node.SerializeToString(deterministic=True) == before
    return names


def attr(key, value):
    return f" attr {{ key: '{key}' value {{ {value} }} }}"


INT8 = "type: DT_INT8"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("op: 'NoOp'", []),
        ("op: 'Less'", ["bool"]),
        ("op: 'ArgMax'", ["int64"]),
        ("op: 'Unique'" + attr("T", INT8), ["int8", "int32"]),
        ("op: 'Split'" + attr("T", INT8) + attr("num_split", "i: 3"), ["int8"] * 3),
        ("op: 'IdentityN'" + attr("T", "list { type: [DT_BOOL, DT_HALF] }"), ["bool", "float16"]),
        ("op: 'VariableV2'" + attr("dtype", INT8), ["int8_ref"]),
        ("op: '_Recv'" + attr("tensor_type", INT8), ["int8"]),
    ],
)
def test_output_dtypes(text, expected):
    assert dtypes(text) == expected


def test_a_library_function_is_an_op():
    function = text_format.Parse(
        """signature { name: 'f' output_arg { type: DT_BOOL } output_arg { type_attr: 'T' }
        attr { name: 'T' type: 'type' default_value { type: DT_DOUBLE } } }""",
        schema.FunctionDef(),
    )
    assert dtypes("op: 'f'", {"f": function}) == ["bool", "float64"]
    assert dtypes("op: 'f'" + attr("T", INT8), {"f": function}) == ["bool", "int8"]


def test_bad_nodes():
    with pytest.raises(NotFound, match="Mine"):
        dtypes("op: 'Mine'")
    with pytest.raises(InvalidArgument, match="lacks the attr 'T'"):
        dtypes("op: 'Identity'")
    with pytest.raises(TooLarge):
        dtypes("op: 'Split'" + attr("T", INT8) + attr("num_split", "i: 9999999999"))


def test_every_line_of_the_table_parses():
    assert len(ops.op_names()) > 1500
    for name in ops.op_names():
        signature = ops.signature(name)
        for argument in (*signature.inputs, *signature.outputs):
            kinds = (argument.dtype, argument.type_attr, argument.type_list_attr)
            assert sum(map(bool, kinds)) == 1
            assert not argument.number_attr or signature.attr_types[argument.number_attr] == "int"

import numpy as np
import pytest

from tfclient._graphs.builder import GraphBuilder
from tfclient._values.dtypes import dtype_name
from tfclient.errors import InvalidArgument
from tfclient.proto import DataType


@pytest.fixture
def g():
    return GraphBuilder()


def node(g, tensor):
    return next(each for each in g.graph_def.node if each.name == tensor.node)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Identity", [1], "int32"),
        ("Identity", [2**40], "int64"),
        ("Identity", [[1, 2.5]], "float32"),
        ("Identity", [True], "bool"),
        ("Identity", [["a", b"b"]], "string"),
        ("Identity", [np.zeros(2)], "float64"),
        ("AddV2", [1.5, np.float16(1)], "float16"),
        ("Range", [0, 1, 0.25], "float32"),
        ("Fill", [[], 1.0], "float32"),
    ],
)
def test_values_become_constants(g, op, inputs, expected):
    assert dtype_name(g.op(op, *inputs).dtype) == expected


def test_counts_and_types_follow_from_the_inputs(g):
    x = g.placeholder("x", "float64")
    joined = node(g, g.op("ConcatV2", [[1], x, x], 0))
    assert (joined.attr["N"].i, joined.attr["T"].type) == (3, DataType.DT_DOUBLE)
    mixed = g.op("IdentityN", [x, "a"], name="n")
    assert [(str(t), dtype_name(t.dtype)) for t in mixed.outputs] == [
        ("n", "float64"),
        ("n:1", "string"),
    ]
    with pytest.raises(InvalidArgument, match="2 outputs"):
        mixed.output(2)


def test_attrs_take_the_declared_kind(g):
    made = g.op("PaddingFIFOQueueV2", component_types=[np.int8], shapes=[[None, 2]], container="é")
    attrs = node(g, made).attr
    assert attrs["component_types"].list.type == [DataType.DT_INT8]
    assert [dim.size for dim in attrs["shapes"].list.shape[0].dim] == [-1, 2]
    assert attrs["container"].s == "é".encode()
    assert node(g, g.op("LeakyRelu", 1.0, alpha=1)).attr["alpha"].WhichOneof("value") == "f"
    assert node(g, g.placeholder("s", bool, ())).attr["shape"].HasField("shape")


def test_a_custom_op(g):
    made = g.op("Mine", [g.constant(1), 2], output_dtypes=["int8", bool], T=np.int8, on=True, k=[1])
    assert made.output(1).dtype == DataType.DT_BOOL
    kinds = {key: node(g, made).attr[key].WhichOneof("value") for key in ("T", "on", "k")}
    assert kinds == {"T": "type", "on": "b", "k": "list"}
    assert len(node(g, made).input) == 2


def test_made_up_names_avoid_all_others():
    g = GraphBuilder("p/")
    g.op("NoOp", name="p/NoOp_1")
    outside = g.tensor("p/NoOp_2:3", "int8")
    assert [g.op("NoOp").name for _ in range(2)] == ["p/NoOp", "p/NoOp_3"]
    assert node(g, g.op("Identity", outside, after=outside)).input == ["p/NoOp_2:3", "^p/NoOp_2"]


def test_device_blocks_nest_and_cover_constants(g):
    with g.device("/job:a"):
        with g.device("/job:b"):
            g.op("Neg", 1)
        g.op("Neg", 1, device="/job:c")
        g.op("NoOp")
    g.op("NoOp")
    assert [each.device[5:] for each in g.graph_def.node] == ["b", "b", "c", "c", "a", ""]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.op("Matmul", x, x), "did you mean 'MatMul'"),
        (lambda g, x: g.op("MatMul", x, [[1]], transposea=True), "did you mean 'transpose_a'"),
        (lambda g, x: g.op("MatMul", x), r"takes the inputs \(a, b\)"),
        (lambda g, x: g.op("MatMul", x, x, transpose_a="no"), "'transpose_a'.* not bool"),
        (lambda g, x: g.op("Cast", x), "needs the attrs DstT"),
        (lambda g, x: g.op("AddN", x), "must be a list"),
        (lambda g, x: g.op("AddN", [x], N=2), "must hold 2"),
        (lambda g, x: g.op("AddV2", x, 0.5), "constant 'AddV2/y'"),
        (lambda g, x: g.op("AddV2", x, g.tensor("f", "float32")), "must be int32, but 'f'"),
        (lambda g, x: g.op("Neg", g.tensor("f", "int8").output(1)), "unknown"),
        (lambda g, x: g.op("Neg", x, name="x"), "already has"),
        (lambda g, x: g.op("Neg", x, name="a:0"), "not a valid node name"),
        (lambda g, x: g.op("Neg", x, name="a\n"), "not a valid node name"),
        (lambda g, x: g.op("Neg", x, name=""), "not a valid node name"),
        (lambda g, x: g.constant([[1], [1, 2]]), "same length"),
    ],
)
def test_a_refused_node_leaves_nothing_behind(g, build, message):
    x = g.placeholder("x", "int32")
    before = g.SerializeToString()
    with pytest.raises(InvalidArgument, match=message):
        build(g, x)
    assert g.SerializeToString() == before
    assert g.op("MatMul", x, x).name == "MatMul"


def test_a_node_without_outputs_is_no_input(g):
    with pytest.raises(InvalidArgument, match="after="):
        g.op("Identity", g.group("all"))

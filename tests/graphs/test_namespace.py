from tfclient._graphs.builder import GraphBuilder
from tfclient._graphs.namespace import WIRING_PREFIX, Namespace, user_names


def handle(dtype="float32", shared_name="v", **attrs):
    g = GraphBuilder()
    v = g.op("VarHandleOp", name="v", dtype=dtype, shape=(), shared_name=shared_name, **attrs)
    g.op("IdentityN", [v], name="v2", after=[v])
    g.graph_def.node[1].input.insert(0, "v:0")
    return g.graph_def


def calling(op, body="NoOp"):
    graph_def = GraphBuilder().graph_def
    graph_def.node.add(name="n", op=op).attr["f"].func.name = "f"
    graph_def.library.function.add(signature={"name": "f"}).node_def.add(name="b", op=body)
    return graph_def


def test_the_same_definition_keeps_its_name():
    namespace = Namespace()
    for graph_def in (handle(), handle(container=""), handle(_class=["loc:@x"])):
        assert namespace.admit(graph_def) == {}


def test_another_definition_is_renamed_the_same_way_each_time():
    namespace = Namespace()
    namespace.admit(handle())
    second = handle("int32")
    new = namespace.admit(second)["v"]
    assert (second.node[0].name, second.node[0].attr["shared_name"].s) == (new, new.encode())
    assert second.node[1].input == [f"{new}:0", new, f"^{new}"]
    assert namespace.admit(handle(device="/cpu:1"))["v"] not in ("v", new)
    assert namespace.admit(handle("int32")) == {"v": new}
    assert namespace.admit(handle()) == {}
    assert user_names(f"{{{{node {new}}}}} at {new}/_1") == "{{node v}} at v/_1"


def test_a_chosen_shared_name_stays():
    namespace = Namespace()
    namespace.admit(handle())
    second = handle(shared_name="common")
    assert namespace.admit(second)
    assert second.node[0].attr["shared_name"].s == b"common"


def test_kernels_that_hold_functions():
    def renames(op, body="NoOp"):
        namespace = Namespace()
        namespace.admit(calling(op))
        return [namespace.admit(calling(op, body)).get("n") for _ in range(2)]

    assert len({None, *renames("While")}) == 3
    for op in ("StatefulPartitionedCall", "f", "OneShotIterator", "Mine"):
        assert renames(op) == [None, None]
    first, second = renames("OneShotIterator", body="Abort")
    assert first == second is not None


def test_reserved_names_are_moved_aside():
    namespace = Namespace()
    namespace.admit(handle())
    taken = namespace.admit(handle("int32"))["v"]
    g = GraphBuilder()
    g.group(taken, g.group(f"{WIRING_PREFIX}send"))
    renames = namespace.admit(g.graph_def)
    moved = renames[f"{WIRING_PREFIX}send"]
    assert not moved.startswith(WIRING_PREFIX)
    assert user_names(moved) == f"{WIRING_PREFIX}send"
    assert renames[taken] != taken
    assert g.graph_def.node[1].input == [f"^{moved}"]

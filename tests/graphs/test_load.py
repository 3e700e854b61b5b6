from types import SimpleNamespace

import pytest
from google.protobuf import text_format

from tfclient._graphs import load, schema
from tfclient._graphs.builder import GraphBuilder
from tfclient._graphs.load import load_graph, read_message
from tfclient.errors import InvalidArgument, Malformed, NotFound, TooLarge

TEXT = "# café\nnode {\n  name: 'a'\n  op: 'NoOp'\n}\n"
GRAPH = text_format.Parse(TEXT, schema.GraphDef())
BINARY = GRAPH.SerializeToString()
META = schema.MetaGraphDef(graph_def=GRAPH, meta_info_def={"tags": ["serve"]})
MODEL = schema.SavedModel(saved_model_schema_version=1, meta_graphs=[META])


def nested(depth):
    level = "attr { key: 'f' value { func { "
    return f"node {{ name: 'a' op: 'A' {level * depth}{'}}}' * depth} }}".encode()


def test_objects():
    assert load_graph(GRAPH) is GRAPH
    builder = GraphBuilder()
    builder.group("a")
    for source in (
        BINARY,
        memoryview(BINARY),
        builder,
        SimpleNamespace(as_graph_def=lambda: GRAPH),
    ):
        assert load_graph(source).node == GRAPH.node


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("g.pb", BINARY),
        ("my gräph.PB", BINARY),
        ("g.pbtxt", TEXT.encode()),
        ("g.PbTxt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("g.pbtxt", TEXT.replace("\n", "\r").encode()),
    ],
)
def test_files_as_people_save_them(tmp_path, name, data):
    path = tmp_path / name
    path.write_bytes(data)
    assert load_graph(path) == load_graph(str(path)) == GRAPH


NOT_GRAPHS = {
    "empty.pb": (b"", "is empty"),
    "empty.pbtxt": (b"\n# nothing\n", "is empty"),
    "page.pb": (b"\n\n<!DOCTYPE html><html></html>", "HTML"),
    "page.pbtxt": (b"<html></html>", "HTML"),
    "lfs.pb": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "cut.pb": (BINARY[:-2], "truncated"),
    "model.pb": (MODEL.SerializeToString(), "a SavedModel"),
    "model.pbtxt": (text_format.MessageToBytes(MODEL), "a SavedModel"),
    "model.meta": (META.SerializeToString(), "a MetaGraph"),
    "meta.pbtxt": (text_format.MessageToBytes(META), "a MetaGraph"),
    "text.pb": (TEXT.encode(), "text format"),
    "binary.pbtxt": (BINARY, "binary format"),
    "wide.pbtxt": (TEXT.encode("utf-16"), "UTF-16"),
    "latin.pbtxt": (TEXT.encode("latin-1"), "not UTF-8"),
    "typo.pbtxt": (b"node {\n nme: 'a' }", "line 2.*nme"),
    "deep.pbtxt": (nested(40), "nested"),
    "deeper.pbtxt": (nested(5000), "nested"),
}


@pytest.mark.parametrize("name", NOT_GRAPHS)
def test_other_files_are_named_for_what_they_are(tmp_path, name):
    data, message = NOT_GRAPHS[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(Malformed, match=f"{name}' is not a .*{message}"):
        load_graph(tmp_path / name)
    if name.endswith(".pb"):
        with pytest.raises(Malformed, match=message):
            load_graph(data)


def test_a_syntax_error_does_not_quote_the_line(tmp_path):
    (tmp_path / "g.pbtxt").write_text("node { name: 'secret' op 'A' }")
    with pytest.raises(Malformed, match="line 1") as caught:
        load_graph(tmp_path / "g.pbtxt")
    assert "secret" not in str(caught.value)


def test_paths_that_hold_no_graph(tmp_path):
    with pytest.raises(NotFound, match=r"gone\.pb"):
        load_graph(tmp_path / "gone.pb")
    with pytest.raises(InvalidArgument, match="is a folder"):
        load_graph(tmp_path)
    for unusable in ("a\0b", "a" * 5000, 3):
        with pytest.raises(InvalidArgument):
            load_graph(unusable)
    (tmp_path / "saved_model.pb").write_bytes(MODEL.SerializeToString())
    with pytest.raises(Malformed, match="load_saved_model"):
        load_graph(tmp_path)
    assert read_message(tmp_path / "saved_model.pb", schema.SavedModel) == MODEL


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "huge.pb").open("wb") as file:
        file.truncate(load.MAX_BYTES + 1)
    with pytest.raises(TooLarge):
        load_graph(tmp_path / "huge.pb")

"""SavedModels written without TensorFlow, for what its exporter cannot or will not write."""

import numpy as np

from tfclient import GraphBuilder
from tfclient._graphs import schema


def write_model(folder, graph, signatures, *, assets=None, saver=False):
    """`signatures` maps names to (inputs, outputs), and `assets` maps nodes to file names."""
    model = schema.SavedModel(saved_model_schema_version=1)
    meta_graph = model.meta_graphs.add(graph_def=graph.graph_def)
    meta_graph.meta_info_def.tags.append("serve")
    for name, sides in signatures.items():
        signature = meta_graph.signature_def[name]
        for infos, tensors in zip((signature.inputs, signature.outputs), sides, strict=True):
            for key, tensor in tensors.items():
                infos[key].name, infos[key].dtype = f"{tensor.node}:{tensor.index}", tensor.dtype
    for node, filename in (assets or {}).items():
        meta_graph.asset_file_def.add(filename=filename).tensor_info.name = f"{node}:0"
    if saver:
        meta_graph.saver_def.filename_tensor_name = "prefix:0"
        meta_graph.saver_def.restore_op_name = "restore"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def asset_reader(folder, name, contents=None):
    """A model whose output `text` is its asset, and whose `path` is where the worker has that."""
    graph = GraphBuilder()
    path = graph.constant("wherever it was", name="asset")
    # The worker reads a constant path once, when it folds the graph, and any other on each call.
    folded = graph.op("ReadFile", path)
    suffix = graph.placeholder("suffix", "string", [])
    text = graph.op("ReadFile", graph.op("Add", path, suffix))
    signatures = {
        "serving_default": ({}, {"text": folded, "path": path}),
        "reread": ({"suffix": suffix}, {"text": text}),
    }
    write_model(folder, graph, signatures, assets={"asset": name})
    (folder / "assets").mkdir()
    if contents is not None:
        (folder / "assets" / name).write_bytes(contents)
    return folder


async def counting_table(worker, folder, size):
    """A model that looks `at` up in a variable of 0 to `size`. A local worker saves that."""
    saver = GraphBuilder()
    numbers = saver.op("Range", np.int64(0), saver.placeholder("size", "int64", []), np.int64(1))
    prefix = str(folder / "variables" / "variables")
    (folder / "variables").mkdir(parents=True)
    saver.op("SaveV2", prefix, ["table"], [""], [numbers], name="save")
    async with worker.session() as session:
        await (await session.register(saver, feeds="size", targets="save")).run({"size": size})

    graph = GraphBuilder()
    prefix = graph.placeholder("prefix", "string", [])
    table = graph.variable(
        "table", graph.op("RestoreV2", prefix, ["table"], [""], dtypes=["int64"])
    )
    graph.group("restore", table.initializer)
    at = graph.placeholder("at", "int64", [None])
    found = graph.op("ResourceGather", table.handle, at, dtype="int64")
    signatures = {"serving_default": ({"at": at}, {"found": found})}
    return write_model(folder, graph, signatures, saver=True)

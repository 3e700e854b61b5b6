"""The installed package, as other programs meet it."""

import ast
import importlib.metadata
import importlib.resources
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.client_graphs import Bench

import tfclient

BESIDE_TENSORFLOW = """
import asyncio, sys
{imports}

async def main():
    with tf.Graph().as_default() as graph:
        tf.square(tf.compat.v1.placeholder(tf.float32, name="x"), name="y")
    async with tfclient.connect(sys.argv[1]) as worker, worker.session() as session:
        registered = await session.register(graph.as_graph_def(), feeds=["x"], fetches=["y"])
        print(float((await registered.run({{"x": 3}}))["y"]), float(tf.add(1.0, 1.0)))

asyncio.run(main())
"""


def python(source, *arguments):
    return subprocess.Popen([sys.executable, "-c", source, *arguments], stdout=subprocess.PIPE)


def test_importing_it_loads_nothing_heavy():
    with python("import sys, tfclient; tfclient.connect; print(*sys.modules)") as child:
        loaded = set(child.stdout.read().decode().split())
    assert "numpy" in loaded
    assert not loaded & {"tensorflow", "grpc", "google.protobuf", "ml_dtypes", "rich", "click"}


def test_the_base_install_is_typed_and_brings_no_tensorflow():
    assert (importlib.resources.files("tfclient") / "py.typed").is_file()
    required = [line for line in importlib.metadata.requires("tfclient") if "extra" not in line]
    assert required
    assert not [line for line in required if line.startswith(("tensorflow", "grpcio"))]


def test_every_imported_package_is_declared():
    imported = set()
    for path in Path(tfclient.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    declared = {
        re.match(r"[\w-]+", line)[0].replace("-", "_").replace("protobuf", "google")
        for line in importlib.metadata.requires("tfclient")
        if "extra" not in line
    }
    assert imported - sys.stdlib_module_names - {"tfclient"} == declared


@pytest.mark.tensorflow_peer
def test_it_works_beside_tensorflow_imported_in_either_order(address):
    orders = "import tfclient; tfclient.GraphBuilder()", "import tensorflow as tf"
    first, second = ("\n".join(imports) for imports in (orders, reversed(orders)))
    with (
        python(BESIDE_TENSORFLOW.format(imports=first), address) as one,
        python(BESIDE_TENSORFLOW.format(imports=second), address) as other,
    ):
        assert one.stdout.read().split() == other.stdout.read().split() == [b"9.0", b"2.0"]


def test_it_works_under_uvloop(stock_cluster):
    uvloop = pytest.importorskip("uvloop")

    async def main():
        x = np.arange(5_000_000, dtype=np.float32)
        async with (
            stock_cluster.proxy() as proxy,
            tfclient.connect(proxy.address) as worker,
            worker.session() as session,
        ):
            bench = await Bench(session).open()
            fault = proxy.cut_after(5_000_000)
            out = await bench.counted.run({"x": x})
        np.testing.assert_array_equal(out["y"], x)
        return out["count"], fault.fired

    assert uvloop.run(main()) == (1, 1)

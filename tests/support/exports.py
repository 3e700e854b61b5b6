"""The `exports` fixture: SavedModels made by TensorFlow, once for the whole test run."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

NAMES = ("conv", "text", "train", "sharded", "composite", "legacy")


class Exports:
    """`exports[name]` is a model's folder. Copy it before changing it."""

    def __init__(self, root):
        self._root = root
        self._cases = pickle.loads((root / "cases.pickle").read_bytes())

    def __getitem__(self, name):
        return self._root / name

    def cases(self, name):
        """The signature, feeds and TensorFlow's outputs of calls made in order on one copy."""
        return self._cases[name]


# Each module that imports the fixture gets a copy of it, so the work is cached here.
@functools.cache
def _export(root):
    root.mkdir()
    script = Path(__file__).with_name("export_models.py")
    child = subprocess.run([sys.executable, script, root], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return Exports(root)


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    return _export(tmp_path_factory.getbasetemp() / "exports")


def assert_same(actual, expected):
    """Compare an output with TensorFlow's."""
    expected = np.array(expected, object) if isinstance(expected, bytes) else np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(actual, expected)


async def assert_matches_tensorflow(model, cases):
    for signature, feeds, expected in cases:
        outputs = await model.signatures[signature](feeds)
        assert outputs.keys() == expected.keys()
        for name, value in outputs.items():
            assert_same(value, expected[name])

"""The `exports` fixture, for any module with `pytest_plugins = ["support.export_fixture"]`."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.exports import Exports


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    script = Path(__file__).with_name("export_models.py")
    child = subprocess.run([sys.executable, script, root], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return Exports(root)

import subprocess
import sys

import pytest
from click.testing import CliRunner

from tfclient import GraphBuilder
from tfclient.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TF_CONFIG", raising=False)


@pytest.fixture
def cli():
    """Runs the command in this process, and checks its exit code."""

    def invoke(*arguments, code=0, stdin=None, charset="utf-8"):
        runner = CliRunner(charset=charset, catch_exceptions=False)
        result = runner.invoke(main, list(map(str, arguments)), input=stdin)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def spawn():
    """Starts the command as a process, for what needs real signals, pipes or a terminal."""
    started = []

    def start(*arguments, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [sys.executable, "-m", "tfclient.cli", *map(str, arguments)]
        started.append(subprocess.Popen(command, text=True, **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def write_graph(tmp_path):
    def write(graph, name="graph.pb"):
        (tmp_path / name).write_bytes(graph.SerializeToString())
        return name

    return write


@pytest.fixture
def logarithm(write_graph):
    """A graph whose output `y` is the logarithm of `x`."""
    g = GraphBuilder()
    g.op("Log", g.placeholder("x", "float32", [None]), name="y")
    return write_graph(g, "log.pb")


@pytest.fixture
def nobody():
    """An address that refuses connections."""
    from tfclient.testing._ports import LOOPBACK, reserve_port

    with reserve_port() as reservation:
        yield f"{LOOPBACK}:{reservation.getsockname()[1]}"

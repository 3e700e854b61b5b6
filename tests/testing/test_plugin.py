import subprocess
import sys


def run_suite(folder, source, *options):
    (folder / "test_theirs.py").write_text(source)
    (folder / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_a_suite_that_does_not_use_it_imports_nothing(tmp_path):
    source = """
import sys

def test_imports():
    assert "pytest_tfclient" in sys.modules
    assert not {"tfclient", "numpy", "grpclib"} & set(sys.modules)
"""
    assert "1 passed" in run_suite(tmp_path, source, "-p", "no:asyncio")


def test_fixtures_work_under_xdist_and_failures_show_the_workers_log(tmp_path):
    source = """
import pytest, tfclient

@pytest.mark.asyncio
async def test_scripted(scripted_worker, make_proxy):
    async with tfclient.connect((await make_proxy(scripted_worker.address)).address) as worker:
        assert await worker.devices()

@pytest.mark.asyncio
async def test_real(local_cluster, make_cluster):
    await make_cluster({"ps": 1})
    pytest.fail("on purpose")
"""
    output = run_suite(tmp_path, source, "-n", "2")
    assert "1 failed, 1 passed" in output
    assert "Log of /job:worker/task:0 at 127.0.0.1:" in output
    assert "Log of /job:ps/task:0" in output
    assert output.count("Started server") == 2

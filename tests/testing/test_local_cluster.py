import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest

import tfclient
from tfclient import ServerConfig, errors
from tfclient.testing import LocalCluster, _cluster


async def test_any_jobs_and_task_counts(make_cluster):
    local = await make_cluster({"chief": 1, "Ps_2": 2}, config=ServerConfig(cpu_devices=2))
    assert json.loads(local.tf_config("Ps_2", 1)) == {
        "cluster": local.spec,
        "task": {"type": "Ps_2", "index": 1},
    }
    async with local.proxy("Ps_2", 1) as proxy, tfclient.connect(proxy.address) as worker:
        assert (worker.task, len(await worker.devices())) == ("/job:Ps_2/task:1", 2)
    pids = [local.pid("chief"), local.pid("Ps_2", 0), local.pid("Ps_2", 1)]
    await local.aclose()
    assert not any(map(psutil.pid_exists, pids))


async def test_kill_restart_pause_and_resume(local_cluster):
    async with tfclient.connect(local_cluster.address()) as worker:
        [before] = await worker.devices()
        await local_cluster.pause()
        with pytest.raises(errors.DeadlineExceeded):
            await worker.devices(timeout=0.1)
        await local_cluster.resume()
        assert await worker.devices() == [before]
        await local_cluster.kill()
        with pytest.raises(errors.DeadlineExceeded, match="refused"):
            await worker.devices(timeout=0.2)
        await local_cluster.restart()
        [after] = await worker.devices()
    assert after.incarnation != before.incarnation
    assert local_cluster.logs().count("Started server") == 2


@pytest.mark.parametrize("numa", [False, True])
async def test_use_numa_affinity_takes_effect(make_cluster, numa, worker_version):
    if worker_version <= (2, 20):
        pytest.skip("these workers do not name their threads")
    local = await make_cluster(config=ServerConfig(use_numa_affinity=numa))
    threads = [path.read_text() for path in Path(f"/proc/{local.pid()}/task").glob("*/comm")]
    assert any("numa_0" in name for name in threads) == numa


async def test_a_failed_start_shows_the_log(make_cluster, monkeypatch):
    monkeypatch.setattr(ServerConfig, "SerializeToString", lambda _: b"\xff")
    with pytest.raises(errors.Unavailable, match=r"(?s)did not start.*DecodeError"):
        await make_cluster()


async def test_a_missing_extra_names_the_install_command(tmp_path):
    venv.create(tmp_path)
    with pytest.raises(errors.FailedPrecondition, match=r'pip install "\.\[local\]"'):
        await LocalCluster(python=tmp_path / "bin" / "python")


async def test_it_refuses_to_start_where_it_cannot_confine(make_cluster, monkeypatch):
    monkeypatch.setattr(_cluster, "can_confine", lambda: False)
    with pytest.raises(errors.FailedPrecondition, match="allow_unconfined"):
        await make_cluster()


@contextlib.contextmanager
def two_hosts():
    """Two new network namespaces, 192.0.2.1 and 192.0.2.2, linked only to each other."""
    names = [f"tfclient{os.getpid()}{side}" for side in "ab"]

    def ip(*words):
        return subprocess.run(["ip", *words], capture_output=True).returncode == 0

    try:
        if not (shutil.which("ip") and all(ip("netns", "add", name) for name in names)):
            pytest.skip("cannot make network namespaces")
        a, b = names
        assert ip("-n", a, "link", "add", "e", "type", "veth", "peer", "name", "e", "netns", b)
        for number, name in enumerate(names, 1):
            assert ip("-n", name, "addr", "add", f"192.0.2.{number}/24", "dev", "e")
            assert ip("-n", name, "link", "set", "e", "up")
            assert ip("-n", name, "link", "set", "lo", "up")
        yield [["ip", "netns", "exec", name, sys.executable, "-c"] for name in names]
    finally:
        for name in names if shutil.which("ip") else ():
            ip("netns", "delete", name)


PARENT = """
import asyncio, socket, time, tfclient
from tfclient.testing import LocalCluster

async def main():
    local = await LocalCluster(workers=2)
    g = tfclient.GraphBuilder()
    with g.device("/job:worker/task:1"):
        x = g.op("RandomUniform", [1], dtype="float32")
    g.op("Identity", x, name="y", device="/job:worker/task:0")
    async with tfclient.Cluster(local.spec) as cluster, cluster.load(g) as program:
        await program.run(fetches=["y"], timeout=20)
    await local.pause("worker", 1)
    open_to_all = socket.create_server(("", 0))
    print(open_to_all.getsockname()[1], local.address().split(":")[1], flush=True)
    time.sleep(100)

asyncio.run(main())
"""
KNOCK = """
import socket, sys
for port in sys.argv[1:]:
    with socket.socket() as s:
        s.settimeout(5)
        print(s.connect_ex(("192.0.2.1", int(port))) == 0)
"""


def test_workers_ignore_proxies_refuse_other_hosts_and_die_with_their_parent():
    environment = {**os.environ, "http_proxy": "http://127.0.0.1:1", "no_proxy": ""}
    with (
        two_hosts() as (here, elsewhere),
        subprocess.Popen([*here, PARENT], stdout=subprocess.PIPE, env=environment) as parent,
    ):
        try:
            ports = parent.stdout.readline().split()
            children = psutil.Process(parent.pid).children(recursive=True)
            reached = subprocess.check_output([*elsewhere, KNOCK, *ports], text=True).split()
        finally:
            parent.send_signal(signal.SIGKILL)
    assert reached == ["True", "False"]
    assert len(children) == 3
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


async def test_make_cluster_takes_another_interpreter(make_cluster, tmp_path):
    with pytest.raises(errors.NotFound, match="cannot run"):
        await make_cluster(python=tmp_path / "python")


def test_workers_are_out_of_reach_of_the_terminals_ctrl_c(local_cluster):
    assert os.getsid(local_cluster.pid()) != os.getsid(0)


async def test_a_cluster_can_be_used_from_another_loop(local_cluster):
    before = local_cluster.pid()
    await asyncio.to_thread(asyncio.run, local_cluster.restart())
    assert local_cluster.pid() != before

"""A cluster of real TensorFlow servers on this machine."""

import asyncio
import contextlib
import dataclasses
import json
import os
import re
import socket
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Self

from tfclient import errors
from tfclient._values.server_config import ServerConfig
from tfclient.testing._launcher import Launcher, Log
from tfclient.testing._ports import LOOPBACK, can_confine, reserve_port
from tfclient.testing._proxy import FaultProxy


@dataclasses.dataclass
class _Task:
    job: str
    index: int
    reservation: socket.socket = dataclasses.field(default_factory=reserve_port)
    log: Log = dataclasses.field(default_factory=Log)
    pid: int = 0

    def __post_init__(self) -> None:
        self.port: int = self.reservation.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"
        self.name = f"/job:{self.job}/task:{self.index}"


def _task_counts(jobs: Mapping[str, int] | None, workers: int | None) -> dict[str, int]:
    if jobs is None:
        jobs = {"worker": 1 if workers is None else workers}
    elif workers is not None:
        raise errors.InvalidArgument("give either jobs or workers, not both")
    if not isinstance(jobs, Mapping) or not jobs:
        raise errors.InvalidArgument(f'jobs must be like {{"worker": 2, "ps": 1}}, not {jobs!r}')
    for job, count in jobs.items():
        if not isinstance(job, str) or not re.fullmatch(r"[A-Za-z]\w*", job, re.ASCII):
            raise errors.InvalidArgument(
                f"{job!r} is not a job name: a letter, then letters, digits and underscores"
            )
        if not isinstance(count, int) or count < 1:
            raise errors.InvalidArgument(f"job {job} needs one task or more, not {count!r}")
    return dict(jobs)


class LocalCluster:
    """Real `tf.distribute.Server` processes that only this machine can reach.

    Open it with `async with`, with `await` and `aclose()`, or with a plain `with` where there is
    no event loop. It may be used from any loop. No worker outlives this process.

    Args:
        jobs: The number of tasks in each job, such as `{"worker": 2, "ps": 1}`.
        workers: Short for `{"worker": workers}`. With neither, there is one worker.
        response_cache: Whether workers keep RecvTensor replies for retries. The default follows
            `config`, where it is on. `False` gives a worker as TensorFlow starts it.
        config: The servers' start-up settings. Unless it names a collective leader, that is
            task 0 of the job `worker`, or of the first job if there is none of that name.
        standalone: Start each task knowing only itself, as its own collective leader.
        launcher: A `Launcher` to share. Without one, the cluster imports TensorFlow afresh.
        python: The interpreter for the cluster's own launcher; see `Launcher`.
        allow_unconfined: Start even where workers cannot be confined to loopback (anything but
            Linux 5.7 or later). Whoever can reach their ports can then run code as you.

    Raises:
        FailedPrecondition: On opening, if TensorFlow is missing or workers cannot be confined.
        Unavailable: On opening, if a worker does not start. The message holds its log.
    """

    def __init__(
        self,
        jobs: Mapping[str, int] | None = None,
        *,
        workers: int | None = None,
        response_cache: bool | None = None,
        config: ServerConfig | None = None,
        standalone: bool = False,
        launcher: Launcher | None = None,
        python: str | os.PathLike[str] | None = None,
        allow_unconfined: bool = False,
    ) -> None:
        if launcher and python:
            raise errors.InvalidArgument("give either launcher or python, not both")
        self._counts = _task_counts(jobs, workers)
        self._config = config or ServerConfig()
        if response_cache is not None:
            self._config = dataclasses.replace(self._config, cache_rpc_response=response_cache)
        self._standalone = standalone
        self._shared_launcher = launcher
        self._python = python
        self._allow_unconfined = allow_unconfined
        self._tasks: dict[tuple[str, int], _Task] = {}
        self._resources = contextlib.ExitStack()
        self._closed = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._prepare():
            try:
                await self._run(lambda: self._start(list(self._tasks.values())))
            except BaseException:
                await self.aclose()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        if self._prepare():
            try:
                self._launcher._submit(lambda: self._start(list(self._tasks.values()))).result()
            except BaseException:
                self.close()
                raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def aclose(self) -> None:
        """Ends every worker. Their logs stay readable."""
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.close))

    def close(self) -> None:
        """Does what `aclose` does, blocking."""
        self._closed = True
        self._resources.pop_all().close()

    @property
    def spec(self) -> dict[str, list[str]]:
        """The addresses of each job's tasks, as `tfclient.Cluster` and TensorFlow take them."""
        return {
            job: [self.address(job, index) for index in range(count)]
            for job, count in self._counts.items()
        }

    def address(self, job: str = "worker", index: int = 0) -> str:
        """Returns a task's `host:port`, which stays the same across restarts."""
        return self._task(job, index).address

    def pid(self, job: str = "worker", index: int = 0) -> int:
        """Returns the id of a task's latest process."""
        return self._task(job, index).pid

    def logs(self, job: str = "worker", index: int = 0) -> str:
        """Returns all that a task has printed, across restarts."""
        return self._task(job, index).log.read()

    def proxy(self, job: str = "worker", index: int = 0) -> FaultProxy:
        """Returns a fault proxy for a task. Open it with `async with`."""
        return FaultProxy(self.address(job, index))

    def tf_config(self, job: str | None = None, index: int = 0) -> str:
        """Returns a value for `TF_CONFIG`: the cluster and, if `job` is given, one task."""
        config: dict[str, object] = {"cluster": self.spec}
        if job is not None:
            config["task"] = {"type": job, "index": self._task(job, index).index}
        return json.dumps(config)

    async def kill(self, job: str = "worker", index: int = 0) -> None:
        """Ends a task with SIGKILL, and waits until it has gone. Its port stays reserved."""
        task = self._task(job, index)
        await self._run(lambda: self._launcher._ask("kill", ports=[task.port]))

    async def restart(self, job: str = "worker", index: int = 0) -> None:
        """Replaces a running, paused or dead task with a new process at the same address."""
        task = self._task(job, index)
        await self._run(lambda: self._start([task]))

    async def pause(self, job: str = "worker", index: int = 0) -> None:
        """Freezes a task with SIGSTOP. Its connections stay open and silent."""
        await self._signal("pause", self._task(job, index))

    async def resume(self, job: str = "worker", index: int = 0) -> None:
        """Lets a paused task carry on."""
        await self._signal("resume", self._task(job, index))

    def _task(self, job: str, index: int) -> _Task:
        if not self._tasks:
            raise errors.FailedPrecondition("the cluster has not started; use `async with`")
        if (job, index) not in self._tasks:
            raise errors.NotFound(f"no task {index!r} in job {job!r}; there are {self._counts}")
        return self._tasks[job, index]

    def _check_open(self) -> None:
        if self._closed:
            raise errors.Closed("the local cluster is closed")

    async def _run(self, work: Callable[[], object]) -> object:
        self._check_open()
        return await asyncio.wrap_future(self._launcher._submit(work))

    async def _signal(self, command: str, task: _Task) -> None:
        if not await self._run(lambda: self._launcher._ask(command, port=task.port)):
            raise errors.FailedPrecondition(f"cannot {command} {task.name}: it is not running")

    def _prepare(self) -> bool:
        """Takes the ports, logs and launcher. Returns False if that was done before."""
        self._check_open()
        if self._tasks:
            return False
        self._confine = can_confine()
        if not self._confine and not self._allow_unconfined:
            raise errors.FailedPrecondition(
                "TensorFlow workers run whatever they are sent, and only Linux 5.7 or later can "
                "confine them to loopback. Behind a firewall, pass allow_unconfined=True"
            )
        with contextlib.ExitStack() as resources:
            tasks = {}
            for job, count in self._counts.items():
                for index in range(count):
                    task = tasks[job, index] = _Task(job, index)
                    resources.enter_context(task.reservation)
                    resources.callback(task.log.close)
            if self._shared_launcher:
                self._launcher = self._shared_launcher
                resources.callback(self._kill_all)
            else:
                self._launcher = resources.enter_context(Launcher(self._python))
            self._tasks, self._resources = tasks, resources.pop_all()
        return True

    def _kill_all(self) -> None:
        ports = [task.port for task in self._tasks.values()]
        # A launcher that is closed or dead has taken its workers with it.
        with contextlib.suppress(errors.Error):
            self._launcher._submit(lambda: self._launcher._ask("kill", ports=ports)).result()

    def _start(self, tasks: Sequence[_Task]) -> None:
        self._check_open()
        ask = self._launcher._ask
        ask("kill", ports=[task.port for task in tasks])
        for task in tasks:
            task.pid = ask("fork", task.log, port=task.port, **self._server_arguments(task))
        for task in tasks:
            if not ask("wait_ready", port=task.port):
                ask("kill", ports=[task.port])
                raise errors.Unavailable(f"{task.name} did not start. Its log:\n{task.log.read()}")

    def _server_arguments(self, task: _Task) -> dict[str, Any]:
        known = [task] if self._standalone else list(self._tasks.values())
        cluster: dict[str, list[tuple[int, str]]] = {}
        for peer in known:
            cluster.setdefault(peer.job, []).append((peer.index, peer.address))
        leader = next((peer for peer in known if peer.job == "worker"), known[0])
        config = dataclasses.replace(
            self._config,
            collective_group_leader=self._config.collective_group_leader or leader.name,
        )
        return {
            "cluster": cluster,
            "job": task.job,
            "index": task.index,
            "config": config.SerializeToString().hex(),
            "confine": self._confine,
        }

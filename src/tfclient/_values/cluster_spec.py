"""Which tasks make up a cluster, from each of the forms in which TensorFlow describes one."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tfclient._values.json_objects import unique_keys
from tfclient.errors import InvalidArgument, Malformed
from tfclient.proto import ClusterDef, JobDef

_INDEX = re.compile(r"\s*[0-9]{1,10}\s*")
_TF_CONFIG_KEYS = frozenset({"cluster", "task"})


class Task(NamedTuple):
    """One server's place in a cluster. It equals the plain tuple `(job, index)`."""

    job: str
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"/job:{self.job}/task:{self.index}"


def read_spec(spec: Any) -> dict[Task, str]:
    """The address of each task in what `Cluster` takes, with jobs in order and tasks by index."""
    if hasattr(spec, "as_cluster_def"):
        spec = spec.as_cluster_def()
    jobs: Iterable[tuple[Any, Any]]
    if isinstance(spec, Mapping):
        jobs = spec.items()
    elif type(spec).__name__ == "ClusterDef":
        jobs = [(job.name, job.tasks) for job in spec.job]
    else:
        raise InvalidArgument(
            'a cluster is a mapping like {"worker": ["host:2222"]}, a ClusterDef or a ClusterSpec, '
            f"not {type(spec).__name__}"
        )
    addresses: dict[Task, str] = {}
    for name, tasks in jobs:
        job = _text(name, "a job's name")
        for index, address in _numbered(job, tasks):
            if (task := Task(job, index)) in addresses:
                raise InvalidArgument(f"the cluster lists {task} twice")
            addresses[task] = _text(address, f"the address of {task}")
    if not addresses:
        raise InvalidArgument("the cluster has no tasks")
    return addresses


def parse_json(text: str, source: str) -> Any:
    """The cluster in some JSON, which is either a TF_CONFIG or just its `cluster` part."""
    try:
        document = json.loads(
            text.removeprefix("\ufeff"), object_pairs_hook=partial(unique_keys, source)
        )
    except Malformed:
        raise
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{source} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Malformed(f"{source} is not a JSON object")
    if not any(_is_tf_config_part(document.get(key)) for key in _TF_CONFIG_KEYS):
        return document
    if "cluster" not in document:
        raise Malformed(f'{source} has no "cluster"')
    return document["cluster"]


def cluster_def(addresses: Mapping[Task, str]) -> ClusterDef:
    """The message that tells a worker of these tasks."""
    return ClusterDef([JobDef(job, tasks) for job, tasks in by_job(addresses).items()])


def by_job(addresses: Mapping[Task, str]) -> dict[str, dict[int, str]]:
    """The addresses by job and then by index."""
    jobs: dict[str, dict[int, str]] = {}
    for task, address in addresses.items():
        jobs.setdefault(task.job, {})[task.index] = address
    return jobs


def _is_tf_config_part(value: object) -> bool:
    """A job may be called `cluster` or `task` too, but then its keys are indices."""
    return isinstance(value, dict) and not all(map(_INDEX.fullmatch, value))


def _numbered(job: str, tasks: Any) -> Iterable[tuple[int, Any]]:
    if isinstance(tasks, list | tuple):
        return enumerate(tasks)
    if not isinstance(tasks, Mapping):
        raise InvalidArgument(
            f"job {job!r} needs a list of addresses or a mapping of them by index, "
            f"not {type(tasks).__name__}"
        )
    for index in tasks:
        if not _INDEX.fullmatch(str(index)) or int(index) >= 2**31:
            raise InvalidArgument(f"job {job!r} has {index!r} for a task's index")
    return [(int(index), tasks[index]) for index in sorted(tasks, key=int)]


def _text(value: object, what: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or not value.strip():
        raise InvalidArgument(f"{what} must be text, not {value!r}")
    return value

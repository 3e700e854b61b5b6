"""Graphs that write, publish and delete files in a worker's memory (`ram://`).

That file system does not lock a file while it is written, and no op deletes or renames a file
except those that merge checkpoints. Paths are fed, because the worker would fold a constant
`ReadFile` or `MatchingFiles` into its result. Each graph has one target, `DONE`.
"""

from collections.abc import Callable, Sequence

from tfclient._graphs.builder import GraphBuilder, Tensor

ROOT = "ram://tfclient"
DONE = "done"

_TRASH = f"{ROOT}/trash"


def write() -> GraphBuilder:
    """Makes the file `path` with `contents`."""
    graph = GraphBuilder()
    graph.op("WriteFile", _text(graph, "path"), _text(graph, "contents"), name=DONE)
    return graph


def append(path: str) -> GraphBuilder:
    """Adds `contents` to a file. Printing is the only way to, and takes its path as an attr."""
    graph = GraphBuilder()
    contents = _text(graph, "contents")
    graph.op("PrintV2", contents, output_stream=f"file://{path}", end="", name=DONE)
    return graph


def find() -> GraphBuilder:
    """Gives as `found` those of `paths` that are published."""
    graph = GraphBuilder()
    paths = graph.placeholder("paths", "string", [None])
    _locked(graph, lambda lock: graph.op("MatchingFiles", paths, name="found", after=lock))
    return graph


def publish() -> GraphBuilder:
    """Copies `staged` to `path`, unless that exists: another model may be reading it."""
    graph = GraphBuilder()
    staged, path = _text(graph, "staged"), _text(graph, "path")

    def copy_if_absent(lock: Tensor) -> Tensor:
        matches = graph.op("Size", graph.op("MatchingFiles", path, after=lock))
        absent = graph.op("Switch", staged, graph.op("Equal", matches, 0)).output(1)
        written = graph.op("WriteFile", path, graph.op("ReadFile", absent))
        return graph.op("ControlTrigger", after=written)

    _locked(graph, copy_if_absent)
    return graph


def delete(prefix: str, shards: int) -> GraphBuilder:
    """Removes the files of a checkpoint, whatever they hold and whichever of them exist.

    Truncating a file frees nothing, so a tiny checkpoint is renamed over each. The result is then
    renamed over the remains of the last deletion.
    """
    graph = GraphBuilder()

    def save(to: str, key: str) -> Tensor:
        return graph.op("SaveV2", to, [key], [""], [0])

    def merge(sources: Sequence[str], to: str, after: Sequence[Tensor]) -> Tensor:
        return graph.op("MergeV2Checkpoints", sources, to, delete_old_dirs=False, after=after)

    parts = [f"{prefix}-part{shard}" for shard in range(shards)]
    replaced = merge(parts, prefix, [save(part, part) for part in parts])
    _locked(graph, lambda lock: merge([prefix], _TRASH, [lock, replaced]))
    return graph


def _text(graph: GraphBuilder, name: str) -> Tensor:
    return graph.placeholder(name, "string", [])


def _locked(graph: GraphBuilder, work: Callable[[Tensor], Tensor]) -> None:
    """Hold a lock that all sessions which are not isolated share. It ends with the step."""
    lock = graph.op("MutexLock", graph.op("MutexV2", name="mutex", shared_name="tfclient_files"))
    graph.op("ConsumeMutexLock", lock, name=DONE, after=work(lock))

"""The names of a dump's files and folders."""

from pathlib import Path

PREFIX = "tfdbg_events."
METADATA = ".metadata"
SOURCE_FILES = ".source_files"
STACK_FRAMES = ".stack_frames"
GRAPHS = ".graphs"
EXECUTIONS = ".execution"
TRACES = ".graph_execution_traces"


def is_metadata(path: Path) -> bool:
    """Whether this is the file that a host's file set is found by."""
    return path.name.startswith(PREFIX) and path.suffix == METADATA


def nth_folder(folder: Path, number: int) -> Path:
    """Returns where a folder's dump of this number goes, counting from 1."""
    return folder if number == 1 else folder / f"dump-{number}"

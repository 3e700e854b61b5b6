"""The names of a dump's files and folders, and what goes wrong with them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC
from pathlib import Path

from tfclient.errors import InvalidArgument, NotFound, PermissionDenied, ResourceExhausted

PREFIX = "tfdbg_events."
METADATA = ".metadata"
SOURCE_FILES = ".source_files"
STACK_FRAMES = ".stack_frames"
GRAPHS = ".graphs"
EXECUTIONS = ".execution"
TRACES = ".graph_execution_traces"


def as_path(path: object, of: str = "a dump's folder") -> Path:
    """Returns a user's path, or refuses it."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidArgument(f"expected the path of {of}, got {path!r}")
    return Path(text)


def is_metadata(path: Path) -> bool:
    """Whether this is the file that a host's file set is found by."""
    return path.name.startswith(PREFIX) and path.suffix == METADATA


def nth_folder(folder: Path, number: int) -> Path:
    """Returns where a folder's dump of this number goes, counting from 1."""
    return folder if number == 1 else folder / f"dump-{number}"


@contextmanager
def file_errors(verb: str, path: Path) -> Iterator[None]:
    """Turns the operating system's errors into tfclient's."""
    try:
        yield
    except OSError as error:
        message = f"cannot {verb} {str(path)!r}: {error.strerror or error}"
        if isinstance(error, FileNotFoundError):
            raise NotFound(message) from None
        if isinstance(error, PermissionError):
            raise PermissionDenied(message) from None
        if error.errno in (ENOSPC, EDQUOT):
            raise ResourceExhausted(message) from None
        raise InvalidArgument(message) from None

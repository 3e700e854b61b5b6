"""Finds the file sets that make up one run."""

import os
from operator import attrgetter
from pathlib import Path

from tfclient._files import as_path, file_errors
from tfclient.debug._dump import files
from tfclient.debug._dump.file_set import FileSet, read_metadata
from tfclient.errors import InvalidArgument, NotFound


def open_file_sets(path: str | os.PathLike[str]) -> tuple[Path, list[FileSet]]:
    """Returns the folder and each host's file set, oldest first, for a folder or a file in it."""
    given = as_path(path, "a dump's folder").absolute()
    with file_errors("read", given):
        is_member = given.is_file() and given.name.startswith(files.PREFIX)
        folder = given.parent if is_member else given
        found = sorted(each for each in folder.iterdir() if files.is_metadata(each))
    if not found:
        raise NotFound(f"there is no tfdbg2 dump in {str(folder)!r}: no {files.PREFIX}*.metadata")

    run_ids = {each: read_metadata(each).debug_metadata.tfdbg_run_id for each in found}
    if is_member:
        chosen = given.with_suffix(files.METADATA)
        run_id = read_metadata(chosen).debug_metadata.tfdbg_run_id
        found = [each for each in found if run_ids[each] == run_id] if run_id else [chosen]
    elif len(runs := {run_ids[each] or each: each.name for each in found}) > 1:
        raise InvalidArgument(
            f"{str(folder)!r} holds {len(runs)} runs; pass the path of one of these files: "
            + ", ".join(map(repr, runs.values()))
        )
    return folder, sorted(map(FileSet, found), key=attrgetter("started"))

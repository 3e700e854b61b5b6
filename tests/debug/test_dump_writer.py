import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.dumps import CPU0, CPU1, write_step

from tfclient.debug import read_dump
from tfclient.debug._dump.writer import check_writable
from tfclient.errors import InvalidArgument, ResourceExhausted


def test_a_step_reads_back(tmp_path):
    folder = tmp_path / "new [é]" / "dump"
    assert write_step(folder) == folder
    assert len(list(folder.iterdir())) == 6
    dump = read_dump(folder)
    assert [(d.device_id, d.device_name) for d in dump.devices] == [(1, CPU0), (2, CPU1)]
    main, body = dump.graphs.values()
    assert (body.outer_id, main.ops["y"].inputs) == (main.id, ("call:0",))
    (finding,) = dump.check_numerics().findings
    assert (finding.op_name, finding.function, finding.device) == ("log", "body", CPU1)


def test_a_second_dump_leaves_the_first_alone(tmp_path):
    write_step(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert write_step(tmp_path, nan=0) == tmp_path / "dump-2"
    assert {path: path.read_bytes() for path in before} == before
    first = read_dump(tmp_path)
    assert first.check_numerics().first.op_name == "log"
    assert [read_dump(each).check_numerics().first for each in first.later_dumps] == [None]


def test_concurrent_writers_each_get_a_folder(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(write_step, [tmp_path] * 4, range(1, 5)))
    assert [read_dump(each).check_numerics().first.health.nan for each in folders] == [1, 2, 3, 4]


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    rename = Path.rename

    def fail_last(path, target):
        if path.suffix == ".metadata":
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_last)
    with pytest.raises(ResourceExhausted, match="No space left"):
        write_step(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_writability_is_checked_without_leaving_a_file(tmp_path):
    assert list(check_writable(tmp_path / "a" / "b").iterdir()) == []
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "below", "", "a\0", 3):
        with pytest.raises(InvalidArgument):
            check_writable(folder)

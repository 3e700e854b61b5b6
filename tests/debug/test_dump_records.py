"""Damaged files give a tfclient error that says where, in bounded memory."""

import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.dumps import file_of, full_health, graph, trace, write_events, write_step

import tfclient
from tfclient.debug import read_dump
from tfclient.debug._dump import files, records
from tfclient.debug._dump.records import BLOCK_BYTES, frame, read_blocks
from tfclient.errors import Malformed

PAYLOADS = [b"first", b"", b"third" * 5]
DATA = b"".join(map(frame, PAYLOADS))
OFFSETS = [0, 21, 37]


def payloads(path):
    return [payload for block in read_blocks(path) for payload in block.payloads]


def use_everything(folder):
    dump = read_dump(folder)
    uses = dump.summary, dump.check_numerics, lambda: [*dump.traces()], lambda: [*dump.executions()]
    for use in uses:
        with suppress(tfclient.Error):
            str(use())


def test_records_of_any_size_cross_blocks(tmp_path):
    written = [
        bytes([n]) * size for n, size in enumerate([BLOCK_BYTES - 20, 9, 3 * BLOCK_BYTES, 0])
    ]
    (tmp_path / "f").write_bytes(b"".join(map(frame, written)))
    assert payloads(tmp_path / "f") == written


def test_a_half_written_last_record_is_left_out(tmp_path):
    for size in range(len(DATA)):
        (tmp_path / "f").write_bytes(DATA[:size])
        assert payloads(tmp_path / "f") == PAYLOADS[: sum(end <= size for end in OFFSETS[1:])]


def test_every_flipped_byte_is_an_error_with_its_offset(tmp_path):
    for index in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[index] ^= 0x40
        (tmp_path / "f").write_bytes(damaged)
        offset = max(start for start in OFFSETS if start <= index)
        with pytest.raises(Malformed, match=rf"offset {offset} of '.*f' has a bad checksum"):
            payloads(tmp_path / "f")


def test_a_huge_length_with_a_right_checksum_reads_nothing(tmp_path):
    length = (2**62).to_bytes(8, "little")
    (tmp_path / "f").write_bytes(DATA + length + records._checksum(length) + b"rest")
    assert payloads(tmp_path / "f") == PAYLOADS


@pytest.mark.parametrize(
    "suffix",
    [
        files.SOURCE_FILES,
        files.STACK_FRAMES,
        files.GRAPHS,
        files.EXECUTIONS,
        files.TRACES,
        files.METADATA,
    ],
)
def test_every_file_is_verified(tmp_path, suffix):
    path = file_of(write_step(tmp_path), suffix)
    offset = path.stat().st_size
    path.write_bytes(path.read_bytes() + frame(b"")[:-1] + b"\0")
    with pytest.raises(Malformed, match=f"offset {offset} of .*{suffix}"):
        read_dump(tmp_path).check_numerics()


def test_memory_does_not_grow_with_the_run(tmp_path):
    ops = graph(("log", "Log"), ("neg", "Neg", "log:0"))
    write_events(
        tmp_path, ops, [trace(op, full_health(n)) for n in (0, 1) for op in ("log", "neg")]
    )
    path = file_of(tmp_path, files.TRACES)
    path.write_bytes(path.read_bytes() * 8000)
    dump = read_dump(tmp_path)
    dump.summary()
    tracemalloc.start()
    try:
        assert dump.check_numerics().first.op_name == "log"
        assert tracemalloc.get_traced_memory()[1] < 8 * BLOCK_BYTES < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    suffix=st.sampled_from([files.GRAPHS, files.TRACES, files.TRACES, files.METADATA]),
    edits=st.lists(
        st.tuples(st.integers(0, 11), st.integers(0, 255), st.binary(max_size=3)), min_size=1
    ),
    right_checksums=st.sampled_from([True, True, True, False]),
)
def test_only_our_errors_escape(tmp_path_factory, suffix, edits, right_checksums):
    folder = write_step(tmp_path_factory.mktemp("fuzz"))
    path = file_of(folder, suffix)
    pieces = [bytearray(each if right_checksums else frame(each)) for each in payloads(path)]
    for number, index, junk in edits:
        piece = pieces[number % len(pieces)]
        index %= len(piece)
        piece[index : index + len(junk)] = junk
    path.write_bytes(b"".join(frame(bytes(each)) if right_checksums else each for each in pieces))
    with suppress(tfclient.Error):
        use_everything(folder)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    mode=st.integers(0, 10),
    values=st.sampled_from([0, 2, 3, 5, 10, 11]).flatmap(
        lambda size: st.lists(st.floats() | st.integers(-2, 9), min_size=size, max_size=size)
    ),
)
def test_only_our_errors_escape_from_any_summary(tmp_path_factory, mode, values):
    use_everything(write_events(tmp_path_factory.mktemp("fuzz"), [], [trace("op", values, mode)]))

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfclient._values.names import DeviceName, RendezvousKey
from tfclient.errors import InvalidArgument

CPU = "/job:ps/replica:0/task:1/device:CPU:0"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
words = st.none() | st.sampled_from(["a", "job", "XLA_CPU", "cpu", "w_1"])
indexes = st.none() | st.integers(0, 2**31 - 1)
devices = st.builds(DeviceName, words, indexes, indexes, words, indexes)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        (CPU, CPU),
        ("/job:ps/replica:0/task:1/cpu:0", CPU),
        ("/device:cpu:0/task:1/replica:0/job:ps", CPU),
        ("", ""),
        ("/", ""),
        ("job:ps/task:1/", "/job:ps/task:1"),
        ("/job:*/replica:*/task:*/device:*:*", ""),
        ("/gpu:*", "/device:GPU:*"),
        ("/device:GPU", "/device:GPU:*"),
        ("/device:*:1", "/device:*:1"),
        ("CPU:0", "/device:CPU:0"),
        ("XLA_CPU:2", "/device:XLA_CPU:2"),
    ],
)
def test_device_forms(text, printed):
    assert str(DeviceName.parse(text)) == printed


@pytest.mark.parametrize(
    "text",
    ["ps", "/job:", "/job:1", "job:1", "/job:a;b", "/task:-1", "/task:9999999999", "/x:0", None],
)
def test_bad_devices(text):
    with pytest.raises(InvalidArgument, match="device"):
        DeviceName.parse(text)


@pytest.mark.parametrize("parts", [{"job": "a/task:0"}, {"task": -1}, {"task": "1"}, {"type": ""}])
def test_bad_parts(parts):
    with pytest.raises(InvalidArgument, match=next(iter(parts))):
        DeviceName(**parts)


def test_device_properties():
    full, partial = DeviceName("ps", 0, np.int64(1), "CPU", 0), DeviceName("ps", task=1)
    assert {full, DeviceName.parse(CPU)} == {full}
    assert full.is_full
    assert not partial.is_full
    assert partial.matches(full)
    assert DeviceName().matches(CPU)
    assert not full.matches(partial)
    assert not DeviceName(task=0).matches(CPU)
    assert full.task_name == "/job:ps/task:1"
    assert dataclasses.replace(full, replica=2).task_name == "/job:ps/replica:2/task:1"
    with pytest.raises(dataclasses.FrozenInstanceError):
        full.task = 2


def test_key_text():
    key = RendezvousKey(DeviceName.parse(CPU), 0xAB, "/job:c/cpu:0", "y:0")
    assert str(key) == f"{CPU};00000000000000ab;/job:c/cpu:0;y:0;0:0"
    assert {key, RendezvousKey.parse(str(key))} == {key}
    assert str(dataclasses.replace(key, frame=-1, iteration=3)).endswith(f";{2**64 - 1}:3")


def test_an_incarnation_may_be_signed():
    key = RendezvousKey(CPU, -2, CPU, "y")
    assert key == RendezvousKey(CPU, np.uint64(2**64 - 2), CPU, "y")
    assert ";fffffffffffffffe;" in str(key)
    assert key.signed_incarnation == -2


@pytest.mark.parametrize(
    "parts",
    [
        (CPU, 1, CPU, "a;b"),
        (CPU, 1, CPU, ""),
        (CPU, 2**64, CPU, "y"),
        (CPU, 1.0, CPU, "y"),
        ("CPU:0", 1, CPU, "y"),
        (CPU, 1, f"{CPU};", "y"),
    ],
)
def test_bad_key_parts(parts):
    with pytest.raises(InvalidArgument):
        RendezvousKey(*parts)


@pytest.mark.parametrize(
    "text", ["", None, f"{CPU};1;{CPU};y", f"{CPU};xyz;{CPU};y;0:0", f"{CPU};1;{CPU};a;b;0:0"]
)
def test_bad_keys(text):
    with pytest.raises(InvalidArgument, match="not a rendezvous key"):
        RendezvousKey.parse(text)


@seeded
@given(devices, st.integers(0, 2**64 - 1), st.text(min_size=1).filter(lambda name: ";" not in name))
def test_printing_then_parsing_changes_nothing(device, number, name):
    assert DeviceName.parse(str(device)) == device
    key = RendezvousKey(device, number, CPU, name, number, 7)
    assert RendezvousKey.parse(str(key)) == key

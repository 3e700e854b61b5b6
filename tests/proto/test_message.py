"""The equivalents of protobuf's builder operations, on the messages that matter most."""

import copy
import dataclasses
import io
import pickle
import subprocess
import sys
import warnings

import pytest

from tfclient import proto
from tfclient._graphs import schema

EXAMPLES = {
    proto.CreateWorkerSessionRequest: {
        "session_handle": "s",
        "server_def": proto.ServerDef(job_name="worker"),
        "isolate_session_state": True,
        "cluster_device_attributes": [proto.DeviceAttributes(name="cpu", incarnation=2**64 - 1)],
    },
    proto.RecvTensorRequest: {
        "step_id": -1,
        "rendezvous_key": "key",
        "dma_ok": True,
        "client_locality": proto.DeviceLocality(),
        "server_locality": proto.DeviceLocality(bus_id=1),
        "transport_options": proto.Any.pack(proto.RecvBufRespExtra([b"chunk"])),
        "request_id": 2**63 - 1,
    },
    proto.ConfigProto.Experimental: {
        "collective_group_leader": "/job:worker/replica:0/task:0",
        "executor_type": "SINGLE_THREADED_EXECUTOR",
        "recv_buf_max_chunk": -1,
        "use_numa_affinity": True,
    },
    proto.ExecutorOpts: {
        "record_costs": True,
        "record_timeline": True,
        "record_partition_graphs": True,
        "report_tensor_allocations_upon_oom": True,
    },
    proto.DebuggedDevice: {"device_name": "cpu", "device_id": 1},
}
UNKNOWN_FIELD = b"\xc0\x3e\x07"

each_example = pytest.mark.parametrize(
    ("cls", "values"), EXAMPLES.items(), ids=[cls.__name__ for cls in EXAMPLES]
)


@each_example
def test_build_and_parse(cls, values):
    data = bytes(cls(**values))
    parsed = cls.parse(data)
    assert {name: getattr(parsed, name) for name in values} == values
    assert cls.FromString(parsed.SerializeToString()) == cls().load(io.BytesIO(data)) == parsed
    assert dataclasses.replace(parsed) == pickle.loads(pickle.dumps(parsed)) == parsed
    with pytest.raises(proto.DecodeError):
        cls.parse(data[:-1])


@each_example
def test_has_and_clear(cls, values):
    message = cls(**values)
    for name in values:
        assert message.is_set(name)
        message.clear(name)
        assert not message.is_set(name)
        assert getattr(message, name) == getattr(cls(), name)
    assert message == cls()
    message = cls.parse(bytes(cls(**values)) + UNKNOWN_FIELD)
    with pytest.raises(AttributeError, match="nope"):
        message.clear("nope")
    message.clear()
    assert not message
    assert bytes(message) == b""


@each_example
@pytest.mark.parametrize("duplicate", [proto.Message.copy, copy.copy, copy.deepcopy])
def test_a_copy_keeps_unknown_fields(cls, values, duplicate):
    data = bytes(cls(**values)) + UNKNOWN_FIELD
    original = cls.parse(data)
    other = duplicate(original)
    assert bytes(other) == data
    other.clear()
    assert bytes(original) == data


@each_example
def test_merge(cls, values):
    message = cls()
    for name, value in values.items():
        message.merge(cls(**{name: value}))
    assert message == cls(**values)


@each_example
def test_json(cls, values):
    message = cls(**values)
    assert cls.from_json(message.to_json()) == cls.from_dict(message.to_dict()) == message
    assert cls.from_json("\ufeff" + message.to_json()) == message
    for text in ['{"nope": 1}', "{", "[1]"]:
        with pytest.raises(proto.DecodeError):
            cls.from_json(text)


def test_copies_and_merges_share_nothing():
    source = proto.CreateWorkerSessionRequest(**EXAMPLES[proto.CreateWorkerSessionRequest]).copy()
    target = proto.CreateWorkerSessionRequest(server_def=proto.ServerDef(task_index=3))
    target.merge(source)
    duplicate = source.copy()
    source.server_def.job_name = source.cluster_device_attributes[0].name = "changed"
    assert target.server_def == proto.ServerDef(job_name="worker", task_index=3)
    assert target.cluster_device_attributes[0].name == "cpu"
    assert duplicate.cluster_device_attributes[0].name == "cpu"


def test_default_lists_belong_to_one_message():
    first = proto.RunGraphRequest()
    first.recv_key.append("a")
    assert first == proto.RunGraphRequest(recv_key=["a"])
    assert proto.RunGraphRequest().recv_key == []


def test_reprs_show_sizes_in_place_of_contents():
    tensor = proto.TensorProto(tensor_content=b"secret", int_val=[1234], string_val=[b"secret"])
    assert repr(tensor) == (
        "TensorProto(tensor_content=<6 bytes>, int_val=<1 items>, string_val=<1 items>)"
    )
    for message in [
        proto.Any.pack(tensor),
        proto.RecvBufRespExtra([b"secret"]),
        proto.RecvTensorResponse(tensor=proto.encoded(proto.TensorProto, bytes(tensor))),
    ]:
        assert "secret" not in repr(message)


def test_the_warning_filters_are_left_alone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        graph = proto.GraphDef(version=1, node=[proto.NodeDef(name="a")])
        assert graph
        assert graph.parse(bytes(graph)) == graph.copy()
        assert repr(graph) == "GraphDef(node=[NodeDef(name='a')], version=1)"


def test_services_use_the_paths_that_servers_answer():
    for base, prefix, count in [
        (proto.WorkerServiceBase, "/tensorflow.WorkerService/", 16),
        (proto.MasterServiceBase, "/tensorflow.MasterService/", 10),
    ]:
        handlers = base().__mapping__()
        assert len(handlers) == count
        for path, handler in handlers.items():
            assert handler.request_type.__name__ == path.removeprefix(prefix) + "Request"


def test_schema_has_upb_classes_by_name():
    assert schema.GraphDef.FromString(bytes(proto.GraphDef(version=3))).version == 3
    with pytest.raises(AttributeError, match="Nope"):
        _ = schema.Nope


def test_protobuf_is_imported_only_when_needed():
    code = "import sys, tfclient._graphs.schema; sys.exit('google.protobuf' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

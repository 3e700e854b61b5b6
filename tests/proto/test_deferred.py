"""A step's recording stays encoded until it is read, and otherwise acts as any field does."""

import copy
import dataclasses
import pickle

import pytest

from tfclient import proto
from tfclient.proto import _wire
from tfclient.proto._message import unread

STATS = proto.StepStats(dev_stats=[proto.DeviceStepStats(device="cpu")])
GRAPHS = [proto.GraphDef(node=[proto.NodeDef(name="a")]), proto.GraphDef()]
REPLY = proto.RunGraphResponse(
    recv=[proto.NamedTensorProto(name="y")],
    step_stats=STATS,
    cost_graph=proto.CostGraphDef(),
    partition_graph=GRAPHS,
    status_error_message="last",
)


def parsed():
    return proto.RunGraphResponse.parse(bytes(REPLY))


@pytest.mark.parametrize(
    "carry",
    [copy.copy, copy.deepcopy, dataclasses.replace, lambda m: pickle.loads(pickle.dumps(m))],
)
@pytest.mark.parametrize("view", [bytes, repr, proto.Message.to_dict, lambda message: message])
def test_it_looks_the_same_before_it_is_read(carry, view):
    assert view(carry(parsed())) == view(REPLY)


def test_it_can_be_tested_changed_and_cleared():
    assert parsed().is_set("cost_graph")
    assert not proto.RunGraphResponse.parse(b"").is_set("cost_graph")
    reply = parsed()
    reply.partition_graph.pop()
    reply.step_stats = None
    reply.clear("cost_graph", "recv", "status_error_message")
    assert bytes(reply) == bytes(proto.RunGraphResponse(partition_graph=GRAPHS[:1]))


def test_its_occurrences_merge():
    reply = parsed()
    reply.merge(parsed())
    assert reply.step_stats.dev_stats == STATS.dev_stats * 2
    assert reply.partition_graph == GRAPHS * 2


def test_a_recording_past_the_limits_leaves_the_outputs_readable():
    data = b"\x0a\x00" * (2 * _wire.FREE_ITEMS)
    metadata = proto.RunMetadata(step_stats=proto.encoded(proto.StepStats, data))
    reply = proto.RunStepResponse.parse(bytes(proto.RunStepResponse(REPLY.recv, metadata)))
    assert reply.tensor == REPLY.recv
    with pytest.raises(proto.DecodeError, match="too many"):
        _ = reply.metadata.step_stats
    assert unread(reply.metadata, "step_stats") == [data]

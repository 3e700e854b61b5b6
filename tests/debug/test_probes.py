"""What the probes do with graphs that no stock worker can run."""

import pytest

from tfclient import GraphBuilder, errors
from tfclient._cluster.program.beside import copy_beside
from tfclient._graphs import ops
from tfclient._graphs.prune import prune
from tfclient.debug._probes.instrument import instrument
from tfclient.debug._probes.log import LogName


def test_the_original_is_not_changed():
    g = GraphBuilder()
    g.op("Log", g.placeholder("x", "float32"), name="y")
    subgraph = prune(g.graph_def, feeds="x", fetches="y")
    before = subgraph.graph_def.SerializeToString(deterministic=True)
    assert [site.node for site in instrument(subgraph, LogName()).sites] == ["x", "y"]
    assert subgraph.graph_def.SerializeToString(deterministic=True) == before


def test_a_custom_op_is_probed_with_the_dtype_that_its_consumer_expects():
    g = GraphBuilder()
    g.op("Log", g.op("Mystery", name="custom", output_dtypes=["float64"]), name="y")
    del g.graph_def.node[0].attr[ops.STATED_DTYPES_ATTR]
    custom, log = instrument(prune(g.graph_def, fetches="y"), LogName()).sites
    assert (custom.op_type, log.inputs) == ("Mystery", custom.outputs)


def test_an_op_on_a_gpu_logs_to_its_host():
    g = GraphBuilder()
    with g.device("/job:worker/task:1/device:GPU:1"):
        g.constant(1.0, name="y")
    probed = instrument(prune(g.graph_def, fetches="y"), LogName())
    devices = {node.op: node.device for node in probed.subgraph.graph_def.node}
    assert probed.sites[0].device == devices["DebugNumericSummaryV2"] == devices["Const"]
    assert devices["QueueEnqueueManyV2"] == "/job:worker/task:1/device:CPU:0"


def test_a_queue_whose_state_a_copy_could_not_share_is_refused():
    g = GraphBuilder()
    written = g.variable("v", 1.0).initializer
    queue = g.op("FIFOQueueV2", component_types=["float32"], name="queue", after=written)
    g.op("QueueSizeV2", queue, name="size")
    step, log = prune(g.graph_def, fetches="size"), LogName()
    with pytest.raises(errors.Unimplemented, match=r"'queue'.*shared_name"):
        copy_beside(step, instrument(step, log).subgraph, 1, 0)

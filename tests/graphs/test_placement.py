import pytest

from tfclient._graphs import schema
from tfclient._graphs.placement import place
from tfclient.errors import InvalidArgument

CPU0, CPU1 = DEVICES = [f"/job:worker/replica:0/task:1/device:CPU:{i}" for i in range(2)]


def placed(device, default=CPU0, **options):
    """Return where a top-level node and a function's node end up."""
    graph_def = schema.GraphDef()
    top = graph_def.node.add(name="top", device=device)
    inner = graph_def.library.function.add().node_def.add(name="inner", device=device)
    place(graph_def, DEVICES, default, **options)
    return top.device, inner.device


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (CPU1, CPU1),
        ("/cpu:1", CPU1),
        ("/job:worker", CPU0),
        ("/device:GPU:0", CPU0),
        ("/device:CPU:7", CPU0),
        ("/job:localhost/replica:0/task:0/device:CPU:1", CPU1),
    ],
)
def test_devices_resolve(device, expected):
    assert placed(device) == (expected, expected)


def test_the_default_wins_where_it_fits():
    assert placed("", default="CPU:1") == (CPU1, "")
    assert placed("/device:CPU:*", default=CPU1) == (CPU1, CPU1)


@pytest.mark.parametrize("device", ["/job:ps", "/job:worker/task:0/cpu:0", "/replica:1"])
def test_other_tasks(device):
    with pytest.raises(InvalidArgument, match=r"'top'.*cluster\.load"):
        placed(device)
    assert placed(device, foreign_ok=True) == (CPU0, CPU0)


def test_bad_names():
    with pytest.raises(InvalidArgument, match=r"'top'.*not a device name"):
        placed("/nonsense")
    with pytest.raises(InvalidArgument, match="no device '/gpu:0'"):
        placed("", default="/gpu:0")

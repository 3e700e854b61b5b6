"""The code under test: a running mean whose state lives on a parameter server."""

import tfclient


def build() -> tfclient.GraphBuilder:
    g = tfclient.GraphBuilder()
    with g.device("/job:ps/task:0"):
        total, count = g.variable("total", 0.0), g.variable("count", 0.0)
    g.group("init", total.initializer, count.initializer)
    with g.device("/job:worker/task:0"):
        batch = g.placeholder("batch", "float32", [None])
        batch_total = g.op("Sum", batch, 0)
        batch_count = g.op("Cast", g.op("Size", batch), DstT="float32")
    added = [total.assign_add(batch_total), count.assign_add(batch_count)]
    g.op("RealDiv", total.read(after=added), count.read(after=added), name="mean")
    return g

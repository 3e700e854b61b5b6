"""Train on a parameter server, and recover from a checkpoint when that server restarts.

Two workers compute gradients for a linear model whose weights live on the parameter server.
Halfway through, the parameter server is restarted and loses them.
"""

import asyncio
import tempfile
from pathlib import Path

import numpy as np

import tfclient
from tfclient.errors import OutcomeUnknown, Unavailable, WorkerRestarted
from tfclient.testing import LocalCluster

TRUE_WEIGHTS = np.array([[2.0], [-3.0], [0.5]], np.float32)
WORKERS = 2
BATCH = 32
LEARNING_RATE = 0.05
STEPS = 120
CHECKPOINT_EVERY = 25
RESTART_AT = 60


def build_graph(checkpoint: Path) -> tfclient.GraphBuilder:
    """One synchronous step of gradient descent, and the ops that save and restore its state."""
    g = tfclient.GraphBuilder()
    with g.device("/job:ps/task:0"):
        weights = g.variable("weights", np.zeros_like(TRUE_WEIGHTS))
        step = g.variable("step", np.int64(0))
        current = weights.read("current_weights")
        g.group("init", weights.initializer, step.initializer)

        where = str(checkpoint), ["weights", "step"], ["", ""]
        g.op("SaveV2", *where, [current, step.read("current_step")], name="save")
        saved = g.op("RestoreV2", *where, dtypes=["float32", "int64"])
        g.group("restore", weights.assign(saved), step.assign(saved.output(1)))

    gradients = []
    for index in range(WORKERS):
        with g.device(f"/job:worker/task:{index}"):
            x = g.placeholder(f"x{index}", "float32", [None, len(TRUE_WEIGHTS)])
            y = g.placeholder(f"y{index}", "float32", [None, 1])
            error = g.op("Sub", g.op("MatMul", x, current), y)
            gradients.append(g.op("MatMul", x, error, transpose_a=True))

    with g.device("/job:ps/task:0"):
        change = g.op("Mul", g.op("AddN", gradients), -LEARNING_RATE / BATCH)
        counted = step.assign_add(1, after=weights.assign_add(change))
        step.read("train", after=counted)
    return g


def batches(step: int) -> dict[str, np.ndarray]:
    """Each worker's examples, which depend only on the step."""
    random, feeds = np.random.default_rng(step), {}
    for index in range(WORKERS):
        x = feeds[f"x{index}"] = random.standard_normal((BATCH, len(TRUE_WEIGHTS)), np.float32)
        feeds[f"y{index}"] = x @ TRUE_WEIGHTS
    return feeds


async def train(program: tfclient.Program, local: LocalCluster, *, sabotage: bool) -> np.ndarray:
    """Go on from the step that the parameter server has reached."""
    step = int((await program.run(fetches="current_step"))["current_step"])
    print(f"training from step {step}")
    while step < STEPS:
        if sabotage and step == RESTART_AT:
            await local.restart("ps", 0)
        step = int((await program.run(batches(step), fetches="train"))["train"])
        if step % CHECKPOINT_EVERY == 0:
            await program.run(targets="save")
    return (await program.run(fetches="current_weights"))["current_weights"]


async def main(folder: Path) -> None:
    """Train to the end, loading the graph again whenever a task is lost."""
    graph = build_graph(folder / "model")
    async with (
        LocalCluster({"worker": WORKERS, "ps": 1}) as local,
        tfclient.Cluster(local.spec) as cluster,
    ):
        weights, recoveries = None, 0
        while weights is None:
            try:
                async with cluster.load(graph) as program:  # Waits for the tasks to be up.
                    has_checkpoint = (folder / "model.index").exists()
                    await program.run(targets="restore" if has_checkpoint else "init")
                    weights = await train(program, local, sabotage=not recoveries)
            except (WorkerRestarted, Unavailable, OutcomeUnknown) as error:
                print(f"recovering: {error}")
                recoveries += 1

    print(f"learned {weights.ravel().round(3)}, recoveries: {recoveries}")
    if not np.allclose(weights, TRUE_WEIGHTS, atol=1e-3):
        raise SystemExit("the model did not converge")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))

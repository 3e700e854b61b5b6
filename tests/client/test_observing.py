import logging

import numpy as np
from support.client_graphs import echo, is_step

import tfclient
from tfclient import errors


async def test_the_hook_gets_a_record_of_each_attempt(address, make_proxy):
    proxy, attempts = await make_proxy(address), []
    async with tfclient.connect(proxy.address, on_attempt=attempts.append) as worker:
        graph = await echo(await worker.session())
        proxy.lose_request("RunGraph", when=is_step)
        await graph.run({"x": np.zeros(1000)})
    lost, answered = (attempt for attempt in attempts if attempt.request_id)
    assert (lost.number, type(lost.error), lost.bytes_received) == (1, errors.ConnectionFailed, 0)
    assert (answered.number, answered.error, answered.method) == (2, None, "RunGraph")
    assert (answered.task, answered.address) == ("/job:worker/task:0", proxy.address)
    assert (answered.request_id, answered.step_id) == (lost.request_id, lost.step_id)
    assert min(answered.bytes_sent, answered.bytes_received) > 4000
    assert answered.seconds > 0


async def test_a_failing_hook_is_logged_and_harms_no_call(address, caplog):
    async with tfclient.connect(address, on_attempt=lambda _: 1 / 0) as worker:
        assert await (await echo(await worker.session())).run({"x": 1}) == {"y": 1}
    assert ("tfclient", logging.ERROR, "the on_attempt hook failed") in caplog.record_tuples

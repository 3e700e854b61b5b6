"""Calls that wait for a stream, at a server that allows only one."""

import asyncio

import pytest
from support.rogue_server import answering, prefixed, rogue_server

import tfclient
from tfclient.proto import GetStatusRequest


@pytest.mark.parametrize("turns", range(4))
async def test_a_free_stream_is_passed_on_when_its_taker_is_cancelled(turns):
    arrived = asyncio.Queue()

    def answer_all_but_the_first(connection, stream_id):
        arrived.put_nowait(stream_id)
        if stream_id > 1:
            answering(prefixed(b""))(connection, stream_id)

    async with rogue_server(answer_all_but_the_first, max_streams=1) as port:
        worker = tfclient.connect(f"127.0.0.1:{port}")
        try:
            active, woken, third = (
                asyncio.create_task(worker.stub.get_status(GetStatusRequest())) for _ in range(3)
            )
            await arrived.get()
            active.cancel()
            for _ in range(turns):
                await asyncio.sleep(0)
            woken.cancel()
            assert (await asyncio.wait_for(third, 2)).device_attributes == []
        finally:
            await worker.aclose()

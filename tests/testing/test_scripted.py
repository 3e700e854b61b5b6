import pytest
from support.client_graphs import echo

import tfclient
from tfclient import errors, proto


async def test_scripted_answers_come_first_and_requests_are_recorded(scripted_worker):
    other = proto.DeviceAttributes(name="/job:ps/replica:0/task:3/device:CPU:0", device_type="CPU")
    async with tfclient.connect(scripted_worker.address) as worker:
        scripted_worker.script("GetStatus", errors.Internal("no"), proto.GetStatusResponse([other]))
        with pytest.raises(errors.Internal, match="no"):
            await worker.devices()
        assert await worker.devices() == [other]
        assert await worker.devices() != [other]
    assert scripted_worker.requests == [proto.GetStatusRequest()] * 4


async def test_it_plays_back_errors_and_strings(scripted_worker):
    key = scripted_worker.key("y")
    scripted_worker.send(1, key, errors.OutOfRange("the end"))
    scripted_worker.send(1, key, ["é"])
    async with tfclient.connect(scripted_worker.address) as worker:
        with pytest.raises(errors.OutOfRange, match="the end"):
            await worker.recv_tensor(1, key)
        assert (await worker.recv_tensor(1, key)).tolist() == ["é".encode()]


async def test_it_says_that_it_runs_no_graphs_and_shows_open_sessions(scripted_worker):
    async with tfclient.connect(scripted_worker.address) as worker, worker.session() as session:
        assert scripted_worker.sessions == {session.handle}
        with pytest.raises(errors.Unimplemented, match="LocalCluster"):
            await (await echo(session)).run({"x": 1})
    assert scripted_worker.sessions == set()


async def test_a_misspelt_method_is_refused(scripted_worker):
    with pytest.raises(errors.InvalidArgument, match="did you mean 'RecvTensor'"):
        scripted_worker.script("recv_tensor")

"""One tensor through RecvTensor: retried under one id, acknowledged and decoded."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from numpy.typing import NDArray

from tfclient._client.endpoint import Endpoint
from tfclient._transport.retry import RetryPolicy, retrying
from tfclient._transport.status import is_cancellation, is_duplicate, may_be_restart
from tfclient._values.names import RendezvousKey
from tfclient._values.tensors import to_numpy
from tfclient.errors import DeadTensor, Error, Malformed, StatusError, TensorLost
from tfclient.proto import DataType, RecvTensorRequest, RecvTensorResponse

_THREADED_STRING_BYTES = 1 << 20


async def receive(
    endpoint: Endpoint,
    recv_tensor: Callable[[RecvTensorRequest], Awaitable[RecvTensorResponse]],
    request: RecvTensorRequest,
    retry: RetryPolicy,
) -> NDArray[Any]:
    """The tensor. Raises `TensorLost` if a cut took it and the worker kept no copy."""
    try:
        reply = await retrying(recv_tensor, request, retry)
    except StatusError as error:
        raise await _explain(endpoint, request, error) from None
    endpoint.acknowledge(request.request_id, reply)
    try:
        if reply.is_dead:
            name = RendezvousKey.parse(request.rendezvous_key).name
            raise DeadTensor(f"tensor {name!r} is dead: the step did not take its branch")
        if (tensor := reply.tensor) is None:
            raise Malformed("the reply holds no tensor")
        strings = tensor.dtype == DataType.DT_STRING
        if strings and len(tensor.tensor_content) > _THREADED_STRING_BYTES:
            return await asyncio.to_thread(to_numpy, tensor)
        return to_numpy(tensor)
    except Error as error:
        raise endpoint.channel.locate(error, "RecvTensor") from None


async def _explain(endpoint: Endpoint, request: RecvTensorRequest, error: Error) -> Error:
    if may_be_restart(error):
        key = RendezvousKey.parse(request.rendezvous_key)
        if all(device.incarnation != key.incarnation for device in await endpoint.devices()):
            return endpoint.restarted()
    if error.attempts == 1:
        return error
    if is_duplicate(error):
        cause = "its reply was lost and the worker kept no copy"
    elif is_cancellation(error):
        cause = "the connection was cut over a second before it was ready, which ends its step"
    else:
        return error
    lost = TensorLost(
        f"the tensor is gone: {cause}. A worker keeps lost replies only if it was started with "
        "rpc_options.cache_rpc_response = true",
        attempts=error.attempts,
    )
    return endpoint.channel.locate(lost, "RecvTensor")

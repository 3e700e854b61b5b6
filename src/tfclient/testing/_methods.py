"""The names of TensorFlow's RPCs, as faults and scripts spell them."""

from functools import cache

from tfclient._graphs.spelling import did_you_mean
from tfclient.errors import InvalidArgument
from tfclient.proto import MasterServiceBase, WorkerServiceBase


def method_of(route: str) -> str:
    return route.rpartition("/")[2]


@cache
def _methods() -> frozenset[str]:
    routes = *WorkerServiceBase().__mapping__(), *MasterServiceBase().__mapping__()
    return frozenset(map(method_of, routes))


def check_method(method: str) -> str:
    """Refuse a misspelt method, whose fault would never fire."""
    if method not in _methods():
        raise InvalidArgument(f"there is no method {method!r}{did_you_mean(method, _methods())}")
    return method

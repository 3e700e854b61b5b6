"""Ports for local workers, and whether this platform can keep other hosts away from them."""

import socket
import sys
from pathlib import Path

LOOPBACK = "127.0.0.1"


def reserve_port() -> socket.socket:
    """Returns a socket that holds a free port for as long as it is open.

    It never listens, so a worker, which also sets SO_REUSEADDR, can bind the same port any number
    of times, while the kernel gives it to nobody who asks for a free one.
    """
    # Workers bind every address, so the port must be free on all of them. Only Linux lets two
    # sockets share the wildcard.
    linux = sys.platform == "linux"
    dual_stack = linux and socket.has_dualstack_ipv6()
    sock = socket.socket(socket.AF_INET6 if dual_stack else socket.AF_INET)
    if dual_stack:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("" if linux else LOOPBACK, 0))
    return sock


def can_confine() -> bool:
    """Whether a listening socket can be tied to loopback, and its early peers be listed."""
    if sys.platform != "linux" or not Path("/proc/net/tcp").exists():
        return False
    with socket.socket() as probe:
        try:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        except OSError:
            return False
    return True


def bind_loopback(port: int = 0) -> socket.socket:
    """Returns a non-blocking socket that is bound on loopback and does not listen yet."""
    # asyncio turns Nagle's algorithm off only on sockets that name their protocol.
    sock = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.setblocking(False)
    sock.bind((LOOPBACK, port))
    return sock

"""Exit codes, and how a failure is told."""

from enum import IntEnum

from tfclient.cli._display import say
from tfclient.errors import ClusterNotReady, Error, OutOfMemory, Unavailable

SIGNALLED = 128

# The library's messages give their advice in terms of its own arguments.
_OPTIONS = {
    "dtypes=": "--dtype NAME=DTYPE",
    "targets=": "--target",
    "tags=": "--tag",
    "cluster.load": "--cluster or TF_CONFIG; `tfclient cluster up` starts a cluster",
    "follow_symlinks=True": "--follow-symlinks",
    "allow_unconfined=True": "--allow-unconfined",
    "durable=True": "--durable",
    "load_saved_model": "MODEL",
}


class Exit(IntEnum):
    """What the command returns. click gives 2 for a wrong command line."""

    FAILED = 1
    UNREACHABLE = 3
    BAD_VALUE = 4
    NO_HEALTH_DATA = 5
    CANNOT_EXECUTE = 126
    NO_SUCH_COMMAND = 127


def complain(error: Error) -> Exit:
    """Print an error on stderr, and return its exit code."""
    say(*f"Error: {error}".split("\n"))
    say(*getattr(error, "__notes__", ()))
    if isinstance(error, OutOfMemory):
        say(*(f"  {each.node} holds {each.bytes:,} bytes" for each in error.allocations))
    for argument, option in _OPTIONS.items():
        if argument in error.message:
            say(f"On the command line, {argument} is {option}.")
    return Exit.UNREACHABLE if isinstance(error, Unavailable | ClusterNotReady) else Exit.FAILED

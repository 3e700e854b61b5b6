"""An asyncio client for TensorFlow's distributed runtime."""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfclient import debug as debug
    from tfclient import testing as testing
    from tfclient._public import *  # noqa: F403
else:
    # Names load on first use, so that only programs that need NumPy and gRPC wait for them.
    _MODULES = "cli", "debug", "errors", "proto", "testing"

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = importlib.import_module(f"{__name__}._public")
            if name == "__all__" or name in public.__all__:
                globals()[name] = getattr(public, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *_MODULES, *globals()})


logging.getLogger(__name__).addHandler(logging.NullHandler())

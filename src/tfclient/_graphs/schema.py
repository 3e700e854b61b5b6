"""Google's (upb) class for any TensorFlow message, such as `schema.GraphDef`.

Graphs and files use these classes; RPC messages use `tfclient.proto`. The first attribute that is
read imports protobuf, so that a program which only receives tensors never waits for it.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from google.protobuf.message import Message as Message

    from tfclient.proto._generated.upb import *  # noqa: F403
    from tfclient.proto._pool import DecodeError as DecodeError
    from tfclient.proto._pool import text_format as text_format
else:

    def __getattr__(name: str) -> object:
        # Tools probe modules for names like __path__, which must not cost an import.
        if not name.startswith("_"):
            from tfclient.proto import _pool

            try:
                found = vars(_pool).get(name) or _pool.upb_class(f"tensorflow.{name}")
            except KeyError:
                pass
            else:
                return globals().setdefault(name, found)
        raise AttributeError(f"TensorFlow's schema has no message named {name!r}")

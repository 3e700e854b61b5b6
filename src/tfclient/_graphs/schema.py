"""Google's (upb) class for any TensorFlow message, by attribute: `schema.GraphDef`.

Graphs and files use these classes; RPC messages use `tfclient.proto`. The first attribute that is
read imports protobuf.
"""

from typing import Any

from tfclient.proto._pool import upb_class


def __getattr__(name: str) -> Any:
    # Tools probe modules for names like __path__, which must not cost an import.
    if name[:1].isupper():
        try:
            return globals().setdefault(name, upb_class(f"tensorflow.{name}"))
        except KeyError:
            pass
    raise AttributeError(f"TensorFlow's schema has no message named {name!r}")

"""The same schema for Google's protobuf runtime, which is imported on first use.

The pool is private because TensorFlow puts the same names in the default one.
"""

from functools import cache
from typing import Any


@cache
def pool() -> Any:
    """Returns the `DescriptorPool` of every message in proto/."""
    from importlib.resources import files

    from google.protobuf import descriptor_pb2, descriptor_pool

    data = files("tfclient.proto._generated").joinpath("descriptors.binpb").read_bytes()
    descriptors = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        descriptors.AddSerializedFile(file.SerializeToString())
    return descriptors


def upb_class(full_name: str) -> Any:
    """Returns the class of a message such as `tensorflow.GraphDef`, or raises `KeyError`."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(pool().FindMessageTypeByName(full_name))

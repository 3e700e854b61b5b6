"""The same schema for Google's protobuf runtime (upb).

Classes from two pools do not mix, so there must be exactly one, whichever threads ask first.
Everything is therefore built while this module is imported, which Python does once. The pool is
private because TensorFlow puts the same names in the default one.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    text_format,
)
from google.protobuf.message import DecodeError

__all__ = ["DecodeError", "json_format", "pool", "text_format", "upb_class"]

_descriptors = files("tfclient.proto._generated").joinpath("descriptors.binpb").read_bytes()
_files = descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file

pool = descriptor_pool.DescriptorPool()
for _file in _files:
    pool.AddSerializedFile(_file.SerializeToString())
# Nothing reads this. Making every class now keeps two threads from each making its own.
_classes = message_factory.GetMessageClassesForFiles([file.name for file in _files], pool)


def upb_class(full_name: str) -> Any:
    """Returns the class of a message such as `tensorflow.GraphDef`, or raises `KeyError`."""
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))

"""Writes the installed TensorFlow's descriptors to a file. Runs in a process of its own."""

import importlib
import mmap
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2

from tfclient._graphs import schema

MODULES = ["debug_event", "named_tensor", "saved_model", "tensor_bundle", "tensorflow_server"]
MODULES += ["transport_options", "error_codes"]
# These have no Python module, but the C++ library embeds their descriptors.
EMBEDDED = ["worker", "master"]


def add_file(files, descriptor):
    for dependency in descriptor.dependencies:
        add_file(files, dependency)
    files.setdefault(descriptor.name, descriptor.serialized_pb)


def find_embedded(library, name):
    start = descriptor_pb2.FileDescriptorProto(name=name, package="tensorflow").SerializeToString()
    end = descriptor_pb2.FileDescriptorProto(syntax="proto3").SerializeToString()
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = data.find(start)
        assert offset >= 0, f"{library} has no descriptor of {name}"
        return data[offset : data.find(end, offset) + len(end)]


def main():
    ours = schema.GraphDef(node=[schema.NodeDef(name="a")])
    tf = importlib.import_module("tensorflow")
    # Both pools work, for classes of ours made before and after TensorFlow's import.
    assert tf.compat.v1.GraphDef.FromString(ours.SerializeToString()).node[0].name == "a"
    assert schema.SavedModel(saved_model_schema_version=1).ByteSize() == 2

    files = {}
    for name in MODULES:
        add_file(files, importlib.import_module(f"tensorflow.core.protobuf.{name}_pb2").DESCRIPTOR)
    add_file(
        files, importlib.import_module("tensorflow.core.framework.device_attributes_pb2").DESCRIPTOR
    )
    library = next(Path(tf.__file__).parent.glob("libtensorflow_cc*"))
    for name in EMBEDDED:
        files[name] = find_embedded(library, f"tensorflow/core/protobuf/{name}.proto")
    parsed = map(descriptor_pb2.FileDescriptorProto.FromString, files.values())
    Path(sys.argv[1]).write_bytes(descriptor_pb2.FileDescriptorSet(file=parsed).SerializeToString())


if __name__ == "__main__":
    main()

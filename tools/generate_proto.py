"""Generates the dataclasses, the stubs, the descriptor set and its types from proto/.

Run it through `nox -s generate`, which pins the compilers. With `--check` it writes nothing, and
fails if the committed files differ from what it would write.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from betterproto2_compiler import known_types
from betterproto2_compiler.compile import naming
from google.protobuf import descriptor_pb2
from google.protobuf.compiler import plugin_pb2

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "proto"
OUTPUT = ROOT / "src/tfclient/proto/_generated"
PROTOC = [sys.executable, "-m", "grpc_tools.protoc"]

# Text replacements in the compiler's output. Each must apply at least once.
EDITS = {
    "from dataclasses import dataclass\n": "",
    "\n_COMPILER_VERSION =": (
        "\nfrom tfclient.proto._message import Message, message_class\n\n_COMPILER_VERSION ="
    ),
    "@dataclass(eq=False, repr=False)": "@message_class",
    "(betterproto2.Message):": "(Message):",
    'tensor_content: "bytes"': 'tensor_content: "bytes | memoryview"',
    '    experimental: "ConfigProtoExperimental | None"': (
        "    if TYPE_CHECKING:\n"
        '        Experimental: typing.ClassVar[type["ConfigProtoExperimental"]]\n\n'
        '    experimental: "ConfigProtoExperimental | None"'
    ),
    "class MasterServiceStub(": (
        "ConfigProto.Experimental = ConfigProtoExperimental\n\n\nclass MasterServiceStub("
    ),
    "from typing import TYPE_CHECKING\n": "import typing\nfrom typing import TYPE_CHECKING\n",
}


def compile_descriptors(*options: str) -> descriptor_pb2.FileDescriptorSet:
    sources = sorted(path.relative_to(SOURCES).as_posix() for path in SOURCES.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        subprocess.run(
            [*PROTOC, "-I.", "--include_imports", f"-o{output}", *options, *sources],
            cwd=SOURCES,
            check=True,
        )
        return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())


def configure_compiler() -> None:
    """Keeps TensorFlow's spelling of names, and leaves JSON and wrappers to the shared base."""
    naming.pythonize_class_name = lambda name: name.replace(".", "")
    naming.pythonize_field_name = lambda name: name
    known_types.WRAPPED_TYPES.clear()
    known_types.KNOWN_METHODS.clear()
    known_types.KNOWN_METHODS["google.protobuf", "Any"] = [
        known_types.Any.pack,
        known_types.Any.unpack,
    ]
    # The compiler calls ruff by name.
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


def compile_modules() -> dict[str, str]:
    configure_compiler()
    # These bind the names that configure_compiler replaces, so they are imported after it.
    from betterproto2_compiler.lib.google.protobuf.compiler import CodeGeneratorRequest
    from betterproto2_compiler.plugin.parser import generate_code

    files = compile_descriptors("--include_source_info").file
    for file in files:
        if file.package == "google.protobuf":
            del file.source_code_info.location[:]  # Pages of comments about other languages.
    request = plugin_pb2.CodeGeneratorRequest(
        parameter="client_generation=async,server_generation=async", proto_file=files
    )
    response = generate_code(CodeGeneratorRequest.parse(request.SerializeToString()))
    modules = {Path(file.name).as_posix(): file.content for file in response.file}
    del modules["py.typed"]
    # The compiler omits an empty __init__.py if the current folder happens to have one.
    return {"__init__.py": "", "google/__init__.py": ""} | modules


def compile_upb_types() -> str:
    """Returns a stub that types Google's classes, which `_graphs/schema.py` makes at run time.

    All messages go into one file. Enum fields become integers, so that they take our own enums.
    """
    files = compile_descriptors().file
    merged = descriptor_pb2.FileDescriptorProto(
        name="upb.proto", package="tensorflow", syntax="proto3"
    )
    for file in files:
        if file.package == "google.protobuf":
            merged.dependency.append(file.name)
        else:
            merged.message_type.extend(file.message_type)
    pending = list(merged.message_type)
    for message in pending:
        pending += message.nested_type
        for field in message.field:
            if field.type == field.TYPE_ENUM:
                field.type = field.TYPE_INT32
                field.ClearField("type_name")
    imported = [file for file in files if file.name in merged.dependency]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "descriptors")
        source.write_bytes(
            descriptor_pb2.FileDescriptorSet(file=[*imported, merged]).SerializeToString()
        )
        options = f"--descriptor_set_in={source}", f"--pyi_out={folder}"
        subprocess.run([*PROTOC, *options, merged.name], check=True)
        lines = Path(folder, "upb_pb2.pyi").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if "_FIELD_NUMBER:" not in line)


def generate() -> dict[str, bytes]:
    modules = compile_modules()
    for old, new in EDITS.items():
        if not any(old in text for text in modules.values()):
            sys.exit(f"The compiler's output no longer contains {old!r}")
        modules = {name: text.replace(old, new) for name, text in modules.items()}
    files = {name: text.encode() for name, text in modules.items()}
    files["upb.py"] = b'"""Only for type checkers, which read upb.pyi."""\n'
    files["upb.pyi"] = compile_upb_types().encode()
    files["descriptors.binpb"] = compile_descriptors().SerializeToString(deterministic=True)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check

    wanted = generate()
    present = {
        path.relative_to(OUTPUT).as_posix(): path.read_bytes()
        for path in OUTPUT.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `nox -s generate`.")
    for name in stale:
        path = OUTPUT / name
        if name in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(wanted[name])
        else:
            path.unlink()


if __name__ == "__main__":
    main()

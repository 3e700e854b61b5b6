"""Keep the graphs of one worker session from running each other's kernels.

A worker caches each stateful kernel under its node's name until the session ends, and gives it to
any later node of that name. That is how graphs share a variable, but the worker does not check
that the two nodes agree.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Mapping
from functools import cache

from tfclient._graphs import ops, schema
from tfclient._graphs.functions import Library, may_name_functions
from tfclient._graphs.spelling import input_node

WIRING_PREFIX = "tfclient_wiring/"

_MARK = "__tfclient"
_SUFFIX = re.compile(rf"(?:{_MARK}\d+)+\b")
_NEVER_CACHED = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
FUNCTION_HOLDERS_WITH_STATE = frozenset({"OneShotIterator"})


def marked(name: str, number: int) -> str:
    """Rename a node or a function in a way that `user_names` undoes."""
    return f"{name}{_MARK}{number}"


def user_names(text: str) -> str:
    """Restore the names of renamed nodes in an error message or a profile."""
    return _SUFFIX.sub("", text)


class Namespace:
    """The stateful nodes that one worker session has seen."""

    def __init__(self) -> None:
        self._first_definitions: dict[str, bytes | None] = {}
        self._new_names: dict[tuple[str, bytes], str] = {}
        self._renamed = 0
        self._lock = threading.Lock()  # Graphs are wired in threads.

    def admit(self, graph_def: schema.GraphDef) -> dict[str, str]:
        """Rename, in place, the nodes that must not meet an earlier node of the same name.

        Call it once for each registration, after placement. Returns the new names.
        """
        library = Library(graph_def)
        renames = {}
        for node in graph_def.node:
            name, op = node.name, node.op
            if _is_cached(op) and op not in library.functions:
                definition = _definition(node, library) if _is_shareable(op) else None
            elif _is_reserved(name):
                definition = b""
            else:
                continue
            with self._lock:
                new_name = self._claim(name, definition)
            if new_name != name:
                renames[name] = new_name
                _rename(node, new_name)
        if renames:
            _rewire(graph_def, renames)
        return renames

    def _claim(self, name: str, definition: bytes | None) -> str:
        """Return the name for a node. A definition of None equals no other."""
        if not _is_reserved(name):
            if name not in self._first_definitions:
                self._first_definitions[name] = definition
                return name
            if definition is not None and self._first_definitions[name] == definition:
                return name
        if definition is None:
            return self._fresh_name(name)
        if (name, definition) not in self._new_names:
            self._new_names[name, definition] = self._fresh_name(name)
        return self._new_names[name, definition]

    def _fresh_name(self, name: str) -> str:
        self._renamed += 1
        suffix = marked("", self._renamed)
        if name.startswith(WIRING_PREFIX):
            # Marking the first part takes the name out from under the prefix.
            return name.replace("/", f"{suffix}/", 1) + suffix
        return name + suffix


def _is_reserved(name: str) -> bool:
    return _MARK in name or name.startswith(WIRING_PREFIX)


@cache
def _is_cached(op: str) -> bool:
    signature = ops.signature(op)
    return signature is None or (signature.is_stateful and op not in _NEVER_CACHED)


def _is_shareable(op: str) -> bool:
    """Tell whether a kernel may outlive its graph, whose function handles go with it."""
    signature = ops.signature(op)
    return signature is None or not signature.takes_functions or op in FUNCTION_HOLDERS_WITH_STATE


def _definition(node: schema.NodeDef, library: Library) -> bytes:
    """Return a digest of all that the node's kernel is made from."""
    signature = ops.signature(node.op)
    defaults = signature.defaults if signature else {}
    essence = schema.GraphDef()
    attrs = essence.node.add(op=node.op, device=node.device).attr
    for key, value in node.attr.items():
        if not key.startswith("_") and value != defaults.get(key):
            attrs[key].CopyFrom(value)
    if may_name_functions(node.op):
        functions = library.reach([node]).functions
        essence.library.function.extend(functions[name] for name in sorted(functions))
    return hashlib.sha256(essence.SerializeToString(deterministic=True)).digest()


def _rename(node: schema.NodeDef, new_name: str) -> None:
    old_name = node.name.encode()
    if "shared_name" in node.attr and node.attr["shared_name"].s == old_name:
        node.attr["shared_name"].s = new_name.encode()
    # DestroyTemporaryVariable finds its variable by this attr, which defaults to the node's name.
    if node.op == "TemporaryVariable" and not node.attr["var_name"].s:
        node.attr["var_name"].s = old_name
    node.name = new_name


def _rewire(graph_def: schema.GraphDef, renames: Mapping[str, str]) -> None:
    for node in graph_def.node:
        for position, text in enumerate(node.input[:]):
            if (name := input_node(text)) in renames:
                control = "^" if text.startswith("^") else ""
                node.input[position] = control + renames[name] + text[len(control + name) :]

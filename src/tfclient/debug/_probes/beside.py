"""Make a probed subgraph fit into the master session that holds its original.

A session's nodes cannot be replaced, so the probed ones get new names. State belongs to a node's
name, though, so the copy uses the original variables, queues and random ops.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tfclient._graphs import ops, schema
from tfclient._graphs.effects import REF_VARIABLES, Effects, effects_of
from tfclient._graphs.functions import Library, may_name_functions
from tfclient._graphs.prune import Subgraph
from tfclient._graphs.spelling import input_node
from tfclient._report import role_of
from tfclient.debug._probes.body import Body
from tfclient.debug._probes.log import LogName
from tfclient.errors import Unimplemented

_ENTERS = frozenset({"Enter", "RefEnter"})
_COLOCATION = "loc:@"


class Extension(NamedTuple):
    """What to add to the session, and what to run there in place of the original request."""

    graph_def: schema.GraphDef
    fetches: dict[str, str]
    targets: list[str]


def copy_beside(original: Subgraph, probed: Subgraph, log: LogName) -> Extension:
    """Rename the probed nodes. They take the same feeds as the original ones."""
    library = Library(original.graph_def)
    shared = _shared_nodes(original, library)
    fed = {input_node(spec.source): spec for spec in original.feeds}
    copied = {node.name for node in probed.graph_def.node} - shared

    def moved(text: str) -> str:
        name = input_node(text)
        return text.replace(name, log.mark(name), 1) if name in copied else text

    graph_def = schema.GraphDef(versions=probed.graph_def.versions)
    graph_def.library.function.extend(
        function
        for function in probed.graph_def.library.function
        if function.signature.name not in library.functions
    )
    targets = [moved(name) for name in probed.targets]
    for node in probed.graph_def.node:
        copy = graph_def.node.add(name=log.mark(node.name), device=node.device)
        if node.name in fed:
            # The optimiser would bypass an Identity, and then the probes would run the fed node.
            copy.op = "EnsureShape"
            copy.attr["shape"].shape.unknown_rank = True
            copy.input.append(fed[node.name].name)
            copy.attr["T"].type = fed[node.name].dtype
        elif node.name in shared:
            # The original reads the original inputs, but their probed copies must run too.
            copy.op = "NoOp"
            copy.input.extend(dict.fromkeys(f"^{moved(input_node(each))}" for each in node.input))
            targets += [copy.name] if copy.input else []
        else:
            copy.CopyFrom(node)
            copy.name = log.mark(node.name)
            copy.input[:] = map(moved, node.input)
            _move_names_in_attrs(copy, node.name, copied, log)
    fetches = {}
    for index, spec in enumerate(probed.fetches):
        # An Identity states the dtype, which the copy of a custom op does not.
        fetches[spec.name] = name = f"{log.mark(input_node(spec.source))}{index}"
        fetch = graph_def.node.add(name=name, op="Identity", input=[moved(spec.source)])
        fetch.attr["T"].type = spec.dtype
    return Extension(graph_def, fetches, targets)


def _shared_nodes(original: Subgraph, library: Library) -> set[str]:
    """The nodes with state of their own that can run as they are, without any effect repeating."""
    body = Body(original.graph_def.node, library.functions)
    shared: set[str] = set()
    repeatable: set[str] = set()
    for name in body.needed_by(body.nodes):
        node = body.nodes[name]
        if node.op not in _ENTERS and repeatable.issuperset(map(input_node, node.input)):
            used = library.reach([node]).ops if may_name_functions(node.op) else [node.op]
            if _has_own_state(node):
                shared.add(name)
            if name in shared or effects_of(used) is not Effects.WRITES:
                repeatable.add(name)
        elif _is_private_resource(node) and node.op not in REF_VARIABLES:
            raise Unimplemented(
                f"cannot probe a step with the {node.op} node {name!r}, which is in a loop or "
                "waits for a side effect, and has no shared_name; give it one"
            )
    return shared


def _has_own_state(node: schema.NodeDef) -> bool:
    signature = ops.signature(node.op)
    if signature is None:
        return not node.input
    keeps_state = not signature.attr_types.keys().isdisjoint(("shared_name", "seed"))
    return signature.is_stateful and (keeps_state or role_of(node.op) == "store")


def _is_private_resource(node: schema.NodeDef) -> bool:
    signature = ops.signature(node.op)
    if signature is None or not signature.is_stateful or "shared_name" not in signature.attr_types:
        return False
    return not signature.attr(node, "shared_name").s


def _move_names_in_attrs(
    node: schema.NodeDef, old_name: str, copied: Collection[str], log: LogName
) -> None:
    if "_class" in node.attr:
        groups = node.attr["_class"].list.s
        names = [group.decode(errors="replace").removeprefix(_COLOCATION) for group in groups]
        groups[:] = [
            (_COLOCATION + (log.mark(name) if name in copied else name)).encode() for name in names
        ]
    if node.op in _ENTERS:
        node.attr["frame_name"].s += log.mark("").encode()
    # These attrs default to the node's name.
    if node.op in REF_VARIABLES and not node.attr["shared_name"].s:
        node.attr["shared_name"].s = old_name.encode()
    if node.op == "TemporaryVariable" and not node.attr["var_name"].s:
        node.attr["var_name"].s = old_name.encode()

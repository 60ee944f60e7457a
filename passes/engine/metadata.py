"""Keeps what a MetaGraphDef says about a graph true after nodes are gone."""

from collections.abc import Container, Iterable, Mapping

from grapple.loading.guessing import VARIABLE_COLLECTIONS, variable_defs
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import VARIABLES
from grapple.model.serving import tensor_names
from grapple.protos import MetaGraphDef, NodeDef

# Python's records of how control flow was built. They name most nodes inside it.
_CONTEXTS = ("cond_context", "while_context")


def drop_stale_colocation(protos: Iterable[NodeDef], nodes: Mapping[str, Node]) -> None:
    """TensorFlow refuses a node that asks to be placed with a missing one."""
    for proto in protos:
        wishes = nodes[proto.name].attrs.get("_class")
        if isinstance(wishes, tuple):
            kept = [wish for wish in wishes if str(wish).removeprefix("loc:@") in nodes]
            if len(kept) < len(wishes):
                proto.attr["_class"].list.s[:] = [w.encode(errors="surrogateescape") for w in kept]


def _present(names: list[str], nodes: Container[str]) -> bool:
    return all(parse_ref(name).node in nodes for name in names if name)


def trimmed_meta(source: MetaGraphDef, nodes: Mapping[str, Node]) -> MetaGraphDef:
    """A copy without the signatures and collection entries that name a missing node."""
    meta = MetaGraphDef()
    meta.CopyFrom(source)
    for key, signature in source.signature_def.items():
        if not _present(tensor_names(signature.inputs) + tensor_names(signature.outputs), nodes):
            del meta.signature_def[key]
    for key, collection in source.collection_def.items():
        if key in _CONTEXTS:
            del meta.collection_def[key]
        elif collection.HasField("node_list"):
            names = [name for name in collection.node_list.value if _present([name], nodes)]
            meta.collection_def[key].node_list.value[:] = names
        elif key in (*VARIABLE_COLLECTIONS, "global_step") and collection.HasField("bytes_list"):
            meta.collection_def[key].bytes_list.value[:] = _variables_left(source, key, nodes)
    return meta


def _variables_left(meta: MetaGraphDef, key: str, nodes: Mapping[str, Node]) -> list[bytes]:
    """The entries of the variables that are still there, with their initializers."""
    kept = []
    for variable in variable_defs(meta, key):
        node = nodes.get(parse_ref(variable.variable_name).node)
        needed = [variable.initializer_name, variable.snapshot_name]
        if node is not None and node.op in VARIABLES and _present(needed, nodes):
            if not _present([variable.initial_value_name], nodes):
                variable.initial_value_name = ""
            kept.append(variable.SerializeToString())
    return kept

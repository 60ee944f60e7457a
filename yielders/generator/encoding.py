"""A GraphDef from pieces that were each encoded once.

Protobuf merges messages whose bytes are joined, and the same names and forms recur in all items.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from grapple.model.dtypes import DType
from grapple.model.nodes import PRODUCER, Node, Ref, encode_form
from grapple.ops.forms import Form
from grapple.protos import CollectionDef, GraphDef, NodeDef

_MAX_PIECES = 4096


@lru_cache(maxsize=_MAX_PIECES)
def _name(name: str) -> bytes:
    return NodeDef(name=name).SerializeToString()


@lru_cache(maxsize=_MAX_PIECES)
def _input(source: Ref | str) -> bytes:
    text = f"^{source}" if isinstance(source, str) else str(source)
    return NodeDef(input=[text]).SerializeToString()


@lru_cache(maxsize=_MAX_PIECES)
def _constant(dtype: DType, shape: tuple[int, ...], content: bytes) -> bytes:
    value = np.frombuffer(content, dtype).reshape(shape)
    return encode_form("Const", {"value": value, "dtype": dtype})


def _op_and_attrs(node: Node) -> bytes:
    value = node.attrs["value"] if node.op == "Const" else None
    if value is not None and value.dtype.kind in "iu" and value.size <= 8:  # axes and shapes
        return _constant(value.dtype, value.shape, value.tobytes())
    return encode_form(node.op, node.attrs)


def encode(nodes: Iterable[Node], forms: Mapping[Node, Form]) -> GraphDef:
    rows = []
    for node in nodes:
        row = (forms[node].wire if node in forms else _op_and_attrs(node)) + _name(node.name)
        for source in node.inputs + node.controls:
            row += _input(source)
        rows.append(row + NodeDef(device=node.device).SerializeToString() if node.device else row)
    # A list of bytes in field 1 has the wire format of a GraphDef's nodes.
    graph = GraphDef.FromString(CollectionDef.BytesList(value=rows).SerializeToString())
    graph.versions.producer = PRODUCER
    return graph

"""Nodes as plain Python objects, and their conversion from and to a GraphDef."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf.message import Message

from grapple.errors import GrappleError, InvalidGraphError, LimitError
from grapple.limits import MAX_NODES
from grapple.model import tensors
from grapple.model.attrs import Attrs, ShapeAttr, decode_attrs, encode_attr
from grapple.model.dtypes import NUMBER_OF, DType
from grapple.protos import FunctionDefLibrary, GraphDef, NodeDef

PRODUCER = 2474  # the GraphDef version of TensorFlow 2.22
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


class Ref(NamedTuple):
    """One output of one node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node

    @property
    def tensor_name(self) -> str:
        return f"{self.node}:{self.port}"


@lru_cache(maxsize=4096)
def parse_ref(name: str) -> Ref:
    """The tensor called `node` or `node:port`. A leading `^` is dropped."""
    if ":" in name:
        node, _, port = name.rpartition(":")
        if port.isdecimal() and len(port) < 10:
            return Ref(node, int(port))
    return Ref(name.removeprefix("^"), 0)


@dataclass(slots=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    attrs: Attrs = field(default_factory=dict)
    controls: tuple[str, ...] = ()
    device: str = ""
    # The NodeDef that this came from. It is what gets saved, with the name, inputs and device
    # above, so a node keeps what grapple doesn't read. To change an op or an attr, make a new Node.
    source: NodeDef | None = field(default=None, repr=False)
    # The dtypes of its inputs and outputs, once its op and attrs have been checked.
    ports: "Ports | None" = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"

    def predecessors(self) -> list[str]:
        names = []
        for ref in self.inputs:  # For so few, a loop is twice as fast as a comprehension.
            names.append(ref[0])
        if self.controls:
            names += self.controls
        return names

    def input_names(self) -> list[str]:
        """The inputs as a NodeDef spells them."""
        names = list(map(str, self.inputs))
        return names + [f"^{name}" for name in self.controls] if self.controls else names


Nodes: TypeAlias = dict[str, Node]
Ports: TypeAlias = tuple[list[DType], list[DType]]


def decode_node(proto: NodeDef, attrs: Attrs | None = None) -> Node:
    """`attrs` are its attrs, if the caller has them already."""
    inputs: list[Ref] = []
    controls: list[str] = []
    try:
        for name in proto.input[:]:
            if name[:1] == "^":
                controls.append(name[1:])
            elif controls:
                raise InvalidGraphError(f"data input {name!r} comes after a control input")
            else:
                inputs.append(parse_ref(name))
        if attrs is None:
            attrs = decode_attrs(proto.attr)
    except GrappleError as error:
        raise type(error)(f"node {proto.name!r} ({proto.op}): {error}") from None
    return Node(proto.name, proto.op, tuple(inputs), attrs, tuple(controls), proto.device, proto)


def decode_nodes(graph: GraphDef, decode: Callable[[NodeDef], Node] = decode_node) -> Nodes:
    if len(graph.node) > MAX_NODES:
        raise LimitError(f"the graph has {len(graph.node):,} nodes; the limit is {MAX_NODES:,}")
    legacy = graph.versions.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
    nodes: Nodes = {}
    for proto in graph.node:
        node = decode(proto)
        if node.name in nodes:
            raise InvalidGraphError(f"two nodes are named {node.name!r}")
        if legacy and node.op == "Placeholder":
            shape = node.attrs.get("shape")
            if isinstance(shape, ShapeAttr) and shape.dims == ():
                node.attrs = node.attrs | {"shape": ShapeAttr(None)}
        nodes[node.name] = node
    return nodes


def encode_node(node: Node, proto: NodeDef) -> None:
    if node.source is None:
        _encode_op(node.op, node.attrs, proto)
    else:
        proto.CopyFrom(node.source)
        proto.ClearField("input")
    proto.name = node.name
    proto.device = node.device
    if node.inputs or node.controls:
        proto.input.extend(node.input_names())


def encode_form(op: str, attrs: Attrs) -> bytes:
    """The bytes of a NodeDef that has only an op and attrs."""
    proto = NodeDef()
    _encode_op(op, attrs, proto)
    return proto.SerializeToString()


def _encode_op(op: str, attrs: Attrs, proto: NodeDef) -> None:
    value = attrs.get("value") if op == "Const" and len(attrs) == 2 else None
    if type(value) is np.ndarray and attrs.get("dtype") is value.dtype:
        proto.MergeFromString(_blank_constant(value.dtype, value.shape))
        tensors.encode_elements(value, proto.attr["value"].tensor)
        return
    proto.op = op
    attr = proto.attr
    for key, value in attrs.items():
        encode_attr(value, attr[key])


@lru_cache(maxsize=4096)
def _blank_constant(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """A Const without its elements. Parsing one is three times as fast as filling one in."""
    proto = NodeDef(op="Const")
    tensor = proto.attr["value"].tensor
    proto.attr["dtype"].type = tensor.dtype = NUMBER_OF[dtype]
    tensors.encode_shape(shape, tensor.tensor_shape)
    return proto.SerializeToString()


def encode_nodes(
    nodes: Iterable[Node], like: GraphDef | None = None, library: FunctionDefLibrary | None = None
) -> GraphDef:
    """A GraphDef of `nodes`, with everything else as in `like` unless a `library` is given."""
    graph = GraphDef()
    if like is None:
        graph.versions.producer = PRODUCER
    else:
        for descriptor, value in like.ListFields():
            if descriptor.name == "version":
                graph.version = value
            elif descriptor.name != "node":
                getattr(graph, descriptor.name).CopyFrom(value)
    if library is not None:
        graph.library.CopyFrom(library)
    add = graph.node.add
    for node in nodes:
        encode_node(node, add())
    return graph


def as_graph_def(graph: Any) -> GraphDef:
    """Our GraphDef, from ours or TensorFlow's."""
    if isinstance(graph, GraphDef):
        return graph
    if isinstance(graph, Message) and graph.DESCRIPTOR.name == "GraphDef":
        return GraphDef.FromString(graph.SerializeToString())
    raise GrappleError(f"expected a GraphDef, not {type(graph).__name__}")

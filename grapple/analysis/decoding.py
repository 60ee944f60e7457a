"""Decodes a node and checks all that concerns it alone, from memory where that is possible."""

import re
from contextlib import suppress

import numpy as np

from grapple import ops
from grapple.analysis.functions import complete
from grapple.errors import GrappleError, InvalidGraphError, InvalidNameError
from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.nodes import Node, Ports, decode_node
from grapple.protos import NodeDef

_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9_./>-]*")

# Both are by the bytes of a NodeDef, and hold only what passed the checks.
_MAX_ENTRIES, _MAX_BYTES = 2048, 4096
_nodes: dict[bytes, Node] = {}
_forms: dict[bytes, tuple[Attrs, Ports]] = {}


def decode(proto: NodeDef) -> Node:
    """The node with its default attrs, and with its `ports` if it is known and valid.

    Most nodes differ from an earlier one only in name and inputs, and share its decoded attrs.
    """
    return complete(decode_node(proto)) if _is_large(proto) else _decode_small(proto)


def _decode_small(proto: NodeDef) -> Node:
    bare = NodeDef()
    bare.CopyFrom(proto)
    bare.ClearField("name")
    bare.ClearField("input")
    key = bare.SerializeToString()
    form = _forms.get(key)
    if form is not None:
        node = decode_node(proto, form[0].copy())
        node.ports = form[1] if _NAME.fullmatch(node.name) else None
        return node
    node = complete(decode_node(proto))
    with suppress(GrappleError):  # The check of the whole graph reports it.
        node.ports = checked_ports(node)
    if node.ports is not None and _is_worth_keeping(key, node.ports):
        if len(_forms) >= _MAX_ENTRIES:
            _forms.clear()
        _forms[key] = node.attrs.copy(), node.ports
    return node


def recall(proto: NodeDef) -> Node:
    """`decode` for a small graph, which a fuzzer reads for the pass and twice for the verdict."""
    if _is_large(proto):
        return complete(decode_node(proto))
    key = proto.SerializeToString()
    model = _nodes.get(key)
    if model is None:
        model = _decode_small(proto)
        if model.ports is None or not _is_worth_keeping(key, model.ports):
            return model
        if len(_nodes) >= _MAX_ENTRIES:
            _nodes.clear()
        _nodes[key], model.source = model, None
    name, op, inputs, controls = model.name, model.op, model.inputs, model.controls
    return Node(name, op, inputs, model.attrs.copy(), controls, model.device, proto, model.ports)


def _is_worth_keeping(key: bytes, ports: Ports) -> bool:
    return len(key) + len(ports[0]) + len(ports[1]) <= _MAX_BYTES


def _is_large(proto: NodeDef) -> bool:
    return proto.op == "Const" and proto.ByteSize() > _MAX_BYTES


def checked_ports(node: Node) -> Ports | None:
    """The dtypes of a node's inputs and outputs, or None if its op is unknown."""
    if not _NAME.fullmatch(node.name):
        raise InvalidNameError("a name may hold only letters, digits and _ . / > -")
    if not node.op:
        raise InvalidGraphError("it has no op")
    record = ops.find(node.op)
    if record is None or is_up_to_the_cpu(node, record):
        return None
    signature, attrs = record.signature, node.attrs
    signature.check(attrs)
    if node.op == "Const":
        _check_constant(node)
    return signature.input_dtypes(attrs), signature.output_dtypes(attrs)


def is_up_to_the_cpu(node: Node, record: ops.Op) -> bool:
    """Some CPUs have 16-bit kernels for Grappler's fused ops. Such a node counts as unknown."""
    if node.op[0] != "_" or not any(node.attrs.get("T") is half for half in dtypes.HALVES):
        return False
    return (
        "T" in record.signature.attrs
        and record.signature.attrs["T"].problem(node.attrs["T"]) is not None
    )


def _check_constant(node: Node) -> None:
    value, dtype = node.attrs["value"], node.attrs["dtype"]
    if isinstance(value, np.ndarray) and value.dtype != dtype:
        raise InvalidGraphError(
            f"its value is {dtypes.name(value.dtype)}, but its dtype is {dtypes.name(dtype)}"
        )

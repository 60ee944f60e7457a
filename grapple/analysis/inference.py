"""Static dtypes, shapes and constant values, with unknown dimensions."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np

from grapple import ops
from grapple.errors import GrappleError
from grapple.model.nodes import Node, Ref
from grapple.model.order import MERGES, NEXT_ITERATIONS, topological
from grapple.ops import Op, Trait
from grapple.ops.shapes import Static, generalize

UNKNOWN = Static(None)


def _shapes(record: Op, node: Node, inputs: list[Static]) -> Any:
    """By the op's own rule, or None if the node can't run. That is for a run to report."""
    assert record.infer is not None
    try:
        return record.call(record.infer, inputs, node.attrs)
    except (ValueError, IndexError, TypeError, ArithmeticError, GrappleError):
        return None


def refuses(node: Node, inputs: list[Static]) -> bool:
    """Whether a node is sure to fail on such inputs."""
    record = ops.find(node.op)
    return bool(record and record.infer and _shapes(record, node, inputs) is None)


def infer_node(node: Node, inputs: list[Static], fed: Container[Ref]) -> list[Static]:
    """What is known of a valid node's outputs. Empty if its op is unknown."""
    record = ops.find(node.op)
    if record is None:
        return []
    types = node.attrs.ports[1] if node.attrs.ports else record.signature.output_dtypes(node.attrs)
    if node.op == "Const" and isinstance(value := node.attrs["value"], np.ndarray):
        outputs = [Static(value.dtype, value.shape, value)]
    else:
        shapes = None
        if record.infer is not None and node.op != "Const":
            shapes = _shapes(record, node, inputs)
        if shapes is None or len(shapes) != len(types):
            shapes = [None] * len(types)
        outputs = list(map(Static, types, shapes))
    if node.op == "PlaceholderWithDefault" and (node.name, 0) not in fed:
        # Only a feed is checked against the declared shape. The default is passed on as it is.
        return [Static(outputs[0].dtype, generalize(outputs[0].shape, inputs[0].shape))]
    for port in range(len(outputs)):
        # Any other tensor can be fed a value of any shape.
        if (node.name, port) in fed and not record.has(Trait.INPUT):
            outputs[port] = Static(outputs[port].dtype)
    return outputs


def input_statics(
    node: Node, nodes: Mapping[str, Node], lookup: Callable[[Ref], Static]
) -> list[Static]:
    if node.op not in MERGES:
        return list(map(lookup, node.inputs))
    # A loop may change a shape from one iteration to the next.
    return [UNKNOWN if nodes[r.node].op in NEXT_ITERATIONS else lookup(r) for r in node.inputs]


def infer(nodes: Mapping[str, Node], fed: Iterable[Ref] = ()) -> dict[Ref, Static]:
    """What is known of every tensor of a valid graph."""
    known: dict[Ref, Static] = {}
    fed = set(fed)
    for node in topological(nodes):
        inputs = input_statics(node, nodes, lambda ref: known.get(ref, UNKNOWN))
        for port, static in enumerate(infer_node(node, inputs, fed)):
            known[Ref(node.name, port)] = static
    return known

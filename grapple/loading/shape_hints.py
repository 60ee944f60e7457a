"""Likely shapes for the Placeholders that don't state their rank, as none did in old graphs."""

from grapple.analysis.inference import UNKNOWN, infer
from grapple.model.attrs import ShapeAttr
from grapple.model.nodes import Node, Nodes
from grapple.model.order import PLACEHOLDERS, VARIABLES
from grapple.model.tensors import Shape
from grapple.ops.shapes import Static

_PRODUCTS = ("MatMul", "_FusedMatMul")
_CONVOLUTIONS = ("Conv2D", "_FusedConv2D", "DepthwiseConv2dNative")
_IMAGE = (32, 32)
_WIDTH = 8  # of a matrix that nothing else gives a size


def recorded_shape(node: Node, port: int = 0) -> Shape:
    """The shape that TensorFlow noted on the node when it exported the graph."""
    shapes = node.attrs.get("_output_shapes")
    shape = shapes[port] if isinstance(shapes, tuple) and port < len(shapes) else None
    return shape.dims if isinstance(shape, ShapeAttr) else None


def shape_hints(nodes: Nodes) -> dict[str, Shape]:
    """By node: the recorded shape, or else one that suits the first op to constrain it."""
    # A variable can change its shape, so inference doesn't rely on it. A guess may.
    fixed = {
        name: Node(name, "Placeholder", attrs=node.attrs)
        for name, node in nodes.items()
        if node.op in VARIABLES
    }
    reads = {
        name: Node(name, "Identity", node.inputs, {"T": node.attrs["dtype"]})
        for name, node in nodes.items()
        if node.op == "ReadVariableOp"
    }
    statics = infer(nodes | fixed | reads)
    hints: dict[str, Shape] = {
        name: shape
        for name, node in nodes.items()
        if node.op in PLACEHOLDERS and (shape := recorded_shape(node)) is not None
    }
    for node in nodes.values():
        second = statics.get(node.inputs[1], UNKNOWN) if len(node.inputs) > 1 else UNKNOWN
        for ref, shape in zip(node.inputs, _operand_shapes(node, second)):
            hints.setdefault(ref.node, shape)
    return hints


def _operand_shapes(node: Node, second: Static) -> list[Shape]:
    """Shapes for a node's first inputs, given what is known of the second: weights or a shape."""
    weights = second.shape
    if node.op in _PRODUCTS and (weights is None or len(weights) == 2):
        rows, columns = (size or _WIDTH for size in weights or (None, None))
        inner, outer = (columns, rows) if node.attrs.get("transpose_b") else (rows, columns)
        first = (inner, None) if node.attrs.get("transpose_a") else (None, inner)
        return [first, (rows, columns), (outer,)]
    if node.op in _CONVOLUTIONS and weights is not None and len(weights) == 4:
        channels_first = node.attrs.get("data_format") == "NCHW"
        return [(None, weights[2], *_IMAGE) if channels_first else (None, *_IMAGE, weights[2])]
    if node.op == "Reshape" and (dims := second.ints()) is not None:
        return [tuple(abs(dim) for dim in dims)]
    return []

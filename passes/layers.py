"""A product or a convolution with its bias, in whichever form the graph has it."""

from dataclasses import dataclass
from math import prod

import numpy as np

from grapple import ops
from grapple.expr import Expr, op, placeholder
from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import Array
from grapple.ops.nn.windows import channels_first
from grapple.passes.engine.matching import Value

_RANKS = {"MatMul": 2, "Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
_UNFUSED = {"_FusedMatMul": "MatMul", "_FusedConv2D": "Conv2D"}


def attrs_for(op_name: str, source: Value) -> Attrs:
    """Those of a node's attrs that another op has too."""
    wanted = ops.all_ops()[op_name].signature.attrs
    return {key: value for key, value in source.attrs.items() if key in wanted}


@dataclass
class Layer:
    op: str
    contraction: Value  # the node of `op`, or a fused one that starts with it
    bias: Array | None

    @property
    def weights(self) -> Value:
        return self.contraction.inputs[1]

    @property
    def data_format(self) -> str:
        """As BiasAdd spells it."""
        return "NCHW" if self.has_axis_of(self.contraction, "NCHW") else "NHWC"

    def has_axis_of(self, node: Value, wanted: str = "") -> bool:
        """Whether a node with a `data_format` takes the same axis for the channels."""
        first = channels_first(node.attrs.get("data_format", "NHWC"))
        return first == channels_first(wanted or self.data_format)

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """The dimensions of the weights that tell the channels apart, to broadcast with them."""
        shape = [dim or 0 for dim in self.weights.shape or ()]
        if len(shape) != _RANKS[self.op]:
            return (0,)
        if self.contraction.attrs.get("transpose_b"):
            return shape[0], 1
        return tuple(shape[-2:] if self.op == "DepthwiseConv2dNative" else shape[-1:])

    @property
    def channels(self) -> int:
        """Zero if their number isn't known."""
        return prod(self.channel_shape)

    def per_channel(self, constant: Array) -> Array | None:
        """One value for each channel, if broadcasting `constant` with the result means that."""
        rank = _RANKS[self.op]
        shape = [1] * (rank - constant.ndim) + list(constant.shape)
        count = shape[1 if self.data_format == "NCHW" else -1]
        if constant.ndim > rank or count != constant.size or count not in (1, self.channels):
            return None
        return np.broadcast_to(constant.ravel(), self.channels)

    def rebuilt(self, weights: Value | Expr, bias: Array | None) -> Expr:
        result = op[self.op](
            self.contraction.inputs[0], weights, **attrs_for(self.op, self.contraction)
        )
        return result if bias is None else op.BiasAdd(result, bias, data_format=self.data_format)


def layer_of(result: Value) -> Layer | None:
    """The float32 or float64 layer that gives this tensor, if its bias is constant or absent."""
    if result.dtype not in (dtypes.float32, dtypes.float64):
        return None
    if result.op in _UNFUSED and tuple(result.attrs["fused_ops"]) == ("BiasAdd",):
        contraction, name, bias = result, _UNFUSED[result.op], result.inputs[-1]
    elif result.op == "BiasAdd":
        contraction, bias = result.inputs
        name = contraction.op
    else:
        contraction, name, bias = result, result.op, None
    if name not in _RANKS:
        return None
    layer = Layer(name, contraction, None if bias is None else bias.value)
    if bias is not None and (layer.bias is None or layer.bias.shape != (layer.channels,)):
        return None
    return layer if layer.channels and layer.has_axis_of(result) else None


def example_product(name: str = "x") -> Expr:
    return op.MatMul(placeholder(name, [2, 3]), [[0.5, -1.25], [2.0, 0.75], [-1.5, 3.0]])


def example_convolution(name: str = "image") -> Expr:
    weights = np.linspace(-1, 2, 16, dtype=np.float32).reshape(2, 2, 2, 2)
    return op.Conv2D(placeholder(name, [1, 3, 3, 2]), weights, strides=[1] * 4, padding="SAME")

"""Fuses a product or a convolution with its bias and its activation.

Only into what both of TensorFlow's CPU kernels run, its own and oneDNN's.
"""

import re

from grapple.expr import Expr, op
from grapple.model import dtypes
from grapple.passes.engine.matching import Value, variables
from grapple.passes.engine.rules import Rule, rule
from grapple.passes.layers import attrs_for, example_convolution, example_product

x, w, bias = variables("x w bias")

_RECTIFIERS = ("Relu", "Relu6", "Elu", "LeakyRelu")
_ACTIVATIONS = {"_FusedMatMul": (*_RECTIFIERS, "Tanh", "Sigmoid"), "_FusedConv2D": _RECTIFIERS}
_DEVICE_TYPE = re.compile(r"(?:^|/)(?:device:(\w+)|(gpu):)", re.IGNORECASE)


def _may_be_on_cpu(*values: Value) -> bool:
    found = [_DEVICE_TYPE.search(value.node.device) for value in values]
    return all(match is None or (match[1] or "").upper() == "CPU" for match in found)


def _is_filled(x: Value) -> bool:
    """With nothing to sum, the fused kernels skip the bias or abort."""
    return x.shape is not None and all(x.shape)


def _can_fuse_product(root: Value, product: Value, w: Value) -> bool:
    return root.dtype == dtypes.float32 and _is_filled(w) and _may_be_on_cpu(root, product)


def _can_fuse_convolution(root: Value, convolution: Value, x: Value, w: Value) -> bool:
    if root.dtype not in (dtypes.float32, dtypes.float64) or not _may_be_on_cpu(root, convolution):
        return False
    if x.shape is None or w.shape is None or not x.rank == w.rank == 4 or not _is_filled(w):
        return False
    # TensorFlow's own kernel has no groups, and aborts on an empty image with explicit padding.
    safely_padded = convolution.attrs["padding"] != "EXPLICIT" or all(x.shape[1:3])
    return x.shape[3] == w.shape[2] and safely_padded


def _fused(name: str, source: Value, inputs: list[Value], *steps: str, **attrs: float) -> Expr:
    x, w, bias = inputs
    host_args: list[list[Value]] = [[]] if name == "_FusedConv2D" else []
    given = {**attrs_for(name, source), **attrs, "num_args": 1, "fused_ops": steps}
    return op[name](x, w, [bias], *host_args, **given)


def _with_activation(root: Value, x: Value) -> Expr | None:
    if root.op not in _ACTIVATIONS.get(x.op, ()) or tuple(x.attrs["fused_ops"]) != ("BiasAdd",):
        return None
    if len(x.inputs) != 3 or x.dtype in dtypes.HALVES or not _may_be_on_cpu(root, x):
        return None
    slope = {"leakyrelu_alpha": root.attrs["alpha"]} if root.op == "LeakyRelu" else {}
    return _fused(x.op, x, x.inputs, "BiasAdd", root.op, **slope)


def _has_ordinary_slope(root: Value) -> bool:
    """With a slope of zero, oneDNN takes a LeakyRelu for a Relu."""
    _, tiny, huge = dtypes.limits(dtypes.float32)
    return root.op != "LeakyRelu" or tiny <= abs(root.attrs["alpha"]) <= huge


_BIAS = [0.25, -1.0]


def _fused_product() -> Expr:
    return op._FusedMatMul(*example_product().args, [_BIAS], fused_ops=["BiasAdd"])


RULES: list[Rule] = [
    rule(
        "fuse-matmul-bias",
        op.BiasAdd(op.MatMul(x, w).named("product"), bias),
        lambda product, x, w, bias: _fused("_FusedMatMul", product, [x, w, bias], "BiasAdd"),
        when=_can_fuse_product,
        example=op.BiasAdd(example_product(), _BIAS),
    ),
    rule(
        "fuse-convolution-bias",
        op.BiasAdd(op.Conv2D(x, w, data_format="NHWC").named("convolution"), bias),
        lambda convolution, x, w, bias: _fused(
            "_FusedConv2D", convolution, [x, w, bias], "BiasAdd"
        ),
        when=_can_fuse_convolution,
        example=op.BiasAdd(example_convolution(), _BIAS),
    ),
    rule(
        "fuse-activation",
        op["Elu|LeakyRelu|Tanh|Sigmoid"](x).named("activation"),
        _with_activation,
        when=_has_ordinary_slope,
        example=op.Elu(_fused_product()),
    ),
    # oneDNN's fused Relu and Relu6 make 0 of a NaN, which the ops themselves hand on.
    rule(
        "fuse-relu",
        op["Relu|Relu6"](x),
        _with_activation,
        example=op.Relu(_fused_product()),
        fast_math=True,
    ),
]

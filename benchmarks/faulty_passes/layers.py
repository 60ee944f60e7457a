"""Rewrites of matrix products, convolutions and their neighbours."""

from math import isfinite
from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, Match, Value, at, edit
from benchmarks.faulty_passes.guards import BIAS, SQUARE_WEIGHTS, transposed
from benchmarks.faulty_passes.witnesses import (
    COMPLEX,
    IMAGE,
    MATRIX,
    X,
    Y,
    fed,
    ramp,
)
from grapple.expr import Expr, const, item, op
from grapple.model.dtypes import FLOATS, float32, float64

STRIDES = [1, 1, 1, 1]
BORDERED = op.Pad(IMAGE, [[0, 0], [1, 1], [1, 1], [0, 0]])
WEIGHTS = ramp(3, 3) ** 2


def _border(n: Match) -> tuple[Any, Any]:
    """The image and its flat paddings, if the op's input is padded in height and width alone."""
    pad = n[0].made_by("Pad")
    sizes = pad[1].ints if pad and n.attrs["data_format"] == "NHWC" else None
    return (pad[0], sizes) if pad and sizes and not any(sizes[:2] + sizes[6:]) else (None, None)


@faulty("value", item(op.MatMul(op.Transpose(MATRIX, [1, 0]), WEIGHTS, transpose_a=True)))
@at("MatMul")
def transpose_sets_flag(n: Match) -> Any:
    """A Transpose before a MatMul sets the flag, where it should flip it."""
    inputs, flags = list(n.inputs), {}
    for index, flag in enumerate(["transpose_a", "transpose_b"]):
        if (inner := n[index].made_by("Transpose")) and inner[1].ints == [1, 0]:
            inputs[index], flags[flag] = inner[0], True
    return n.on(*inputs, **flags) if flags else None


@faulty("value", item(op.MatMul(MATRIX, WEIGHTS, transpose_b=True) @ WEIGHTS))
@at("MatMul")
def matmul_reassociated(n: Match) -> Any:
    """(a @ b) @ c becomes a @ (b @ c), and only the outer product's flags are checked."""
    inner = n[0].made_by("MatMul")
    if inner and not n.attrs["transpose_a"] and not n.attrs["transpose_b"]:
        return inner[0] @ (inner[1] @ n[1])
    return None


@faulty("value", item(op.MatMul(MATRIX, WEIGHTS, transpose_b=True) * [1.0, 2.0, 3.0]))
@at("Mul", T=FLOATS)
def scale_into_weights(n: Match) -> Any:
    """A scale for each column moves into a MatMul's weights, which may be transposed."""
    for operand, scale in n.either_way():
        product = operand.made_by("MatMul")
        if product and scale.const is not None and scale.rank <= 1 and product[1].const is not None:
            return product.on(product[0], product[1] * scale)
    return None


@faulty("shape", item(op.Conv2D(BORDERED, ramp(3, 3, 1, 1), strides=STRIDES, padding="SAME")))
@at("Conv2D", "DepthwiseConv2dNative")
def pad_into_convolution(n: Match) -> Any:
    """A Pad becomes a convolution's explicit padding, and overwrites the padding that it had."""
    image, sizes = _border(n)
    return sizes and n.on(image, n[1], padding="EXPLICIT", explicit_paddings=sizes)


@faulty("value", item(op.MaxPool(BORDERED, ksize=[1, 2, 2, 1], strides=STRIDES, padding="VALID")))
@at("MaxPool")
def pad_into_max_pool(n: Match) -> Any:
    """A Pad becomes a MaxPool's explicit padding, which is left out of the maximum and not 0."""
    image, sizes = _border(n)
    if sizes and n.attrs["padding"] == "VALID" and max(sizes) < min(n.attrs["ksize"][1:3]):
        return n.on(image, padding="EXPLICIT", explicit_paddings=sizes)
    return None


@faulty("shape", item(op.Conv2D(IMAGE, ramp(1, 1, 1, 2), strides=[1, 2, 2, 1], padding="VALID")))
@at("Conv2D", T=FLOATS)
def pointwise_convolution(n: Match) -> Any:
    """A 1x1 convolution becomes a matrix product, whatever its strides."""
    if n.attrs["data_format"] != "NHWC" or n.attrs["padding"] == "EXPLICIT" or not n[0].shape:
        return None
    if n[1].is_static and n[1].shape[:3] == (1, 1, n[0].shape[3]):
        return op.BatchMatMulV2(n[0], n[1])
    return None


@faulty("value", item(op.BiasAdd(fed(ramp(1, 2, 2, 2)), [1.0, 5.0], data_format="NCHW")))
@at("BiasAdd", T=FLOATS)
def bias_as_add(n: Match) -> Any:
    """BiasAdd becomes a plain sum, whatever its data format."""
    return n[0] + n[1]


@faulty("value", item(op.Softmax(MATRIX + np.array([1, 2, 4], np.float32))))
@at("Softmax", "LogSoftmax")
def softmax_shift(n: Match) -> Any:
    """A constant shift before a softmax is dropped, though it may vary along the last axis."""
    total = n[0].made_by("Add", "AddV2", "BiasAdd")
    for x, shift in total.either_way() if total else ():
        if shift.const is not None and x.is_static and x.shape == n[0].shape:
            return n.on(x)
    return None


@faulty(
    "value",
    item(op.FusedBatchNormV3(IMAGE, [2.0], [1.0], [0.5], [0.25], epsilon=0.01, is_training=False)),
)
@at("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def epsilon_outside_root(n: Match) -> Any:
    """An expanded batch norm adds epsilon to the standard deviation, and not to the variance."""
    x, scale, offset, mean, variance = n.inputs
    editor, name = x.editor, n.output.ref.node
    ports = [ref.port for c in editor.consumers(name) for ref in c.inputs if ref.node == name]
    if n.attrs["is_training"] or n.attrs["data_format"] != "NHWC" or x.dtype != scale.dtype:
        return None
    if any(ports) or name in editor.preserved:
        return None
    return (x - mean) * (scale / (op.Sqrt(variance) + n.attrs["epsilon"])) + offset


BATCH_PRODUCTS = ("BatchMatMul", "BatchMatMulV2")


BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


DILATED = op.Conv2D(
    IMAGE, ramp(2, 2, 1, 3), strides=[1, 1, 1, 1], padding="SAME", dilations=[1, 2, 2, 1]
)


def _biased(x: Value, *op_names: str) -> tuple[Match, Value] | None:
    """The layer and the bias, if `x` is one of these ops with a bias along the last axis."""
    add = x.made_by("BiasAdd")
    layer = add[0].made_by(*op_names) if add else None
    if not add or not layer:
        return None
    formats = {n.attrs.get("data_format", "NHWC") for n in (add, layer)}
    return (layer, add[1]) if formats == {"NHWC"} else None


def _fused_product(product: Match, bias: Any, *activation: str) -> Any:
    flags = {key: product.attrs[key] for key in ("transpose_a", "transpose_b")}
    return op["_FusedMatMul"](*product.inputs, [bias], fused_ops=["BiasAdd", *activation], **flags)


@faulty("value", item(op.Transpose(MATRIX, [0, 1]) @ SQUARE_WEIGHTS))
@at("MatMul")
def any_transpose_flips_flag(n: Match) -> Any:
    """A Transpose before a MatMul flips its flag, though the permutation may be [0, 1]."""
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        if transpose := n[index].made_by("Transpose"):
            inputs = [transpose[0] if i == index else x for i, x in enumerate(n.inputs)]
            return n.on(*inputs, **{flag: not n.attrs[flag]})
    return None


@faulty("value", item(op.BatchMatMulV2(op.Transpose(COMPLEX, [1, 0]), COMPLEX)))
@at(*BATCH_PRODUCTS)
def transpose_as_adjoint(n: Match) -> Any:
    """A Transpose before a batched product flips `adj_x` or `adj_y`, which also conjugate."""
    for index, flag in enumerate(("adj_x", "adj_y")):
        if found := transposed(n[index]):
            *batch, row, column = range(len(found[1]))
            if found[1] == [*batch, column, row]:
                inputs = [found[0] if i == index else x for i, x in enumerate(n.inputs)]
                return n.on(*inputs, **{flag: not n.attrs[flag]})
    return None


@faulty("value", item(op.LeakyRelu(op.BiasAdd(MATRIX @ -SQUARE_WEIGHTS, BIAS), alpha=0.5)))
@at("Relu", "Relu6", "Elu", "LeakyRelu", T=[float32])
def fusion_forgets_alpha(n: Match) -> Any:
    """An activation is fused into a dense layer, and a LeakyRelu gets the default alpha."""
    found = _biased(n[0], "MatMul")
    return _fused_product(*found, n.op) if found else None


@faulty("value", item(op.BiasAdd(DILATED, BIAS)))
@at("BiasAdd", T=[float32])
def fusion_forgets_dilations(n: Match) -> Any:
    """A bias is fused into a convolution, whose dilations aren't copied."""
    found = _biased(n.output, "Conv2D")
    if not found:
        return None
    layer, bias = found
    attrs = {key: layer.attrs[key] for key in ("strides", "padding", "explicit_paddings")}
    return op["_FusedConv2D"](*layer.inputs, [bias], [], fused_ops=["BiasAdd"], num_args=1, **attrs)


@faulty("value", item(MATRIX @ SQUARE_WEIGHTS + ramp(3, 1)))
@at("Add", "AddV2", T=[float32])
def any_addend_is_bias(n: Match) -> Any:
    """A term with as many elements as a MatMul has columns is its bias, even if it's a column."""
    for x, term in n.either_way():
        product = x.made_by("MatMul")
        if product and x.rank == 2 and term.is_static and np.prod(term.shape) == x.shape[1]:
            return _fused_product(product, op.Reshape(term, [-1]))
    return None


@faulty("value", item(op.BiasAdd(MATRIX @ SQUARE_WEIGHTS, BIAS) * 2.0))
@at("Mul", T=FLOATS)
def scale_skips_bias(n: Match) -> Any:
    """A scale after a layer with a bias moves into the weights, and the bias stays as it was."""
    for x, c in n.either_way():
        found = _biased(x, "MatMul", "Conv2D", "DepthwiseConv2dNative")
        if found and c.scalar is not None and isfinite(c.scalar):
            layer, bias = found
            return op.BiasAdd(layer.on(layer[0], layer[1] * c), bias)
    return None


@faulty("value", item(op.FusedBatchNormV3(IMAGE, [2.0], [0.5], [1.0], [4.0], is_training=True)[0]))
@edit
def batch_norm_always_infers(g: Editor) -> None:
    """A batch norm is expanded with its given statistics, though in training it takes its own."""
    for node in g.of(*BATCH_NORMS):
        n = g.match(node)
        if not n or n.attrs["T"] != float32 or n.attrs["data_format"] != "NHWC":
            continue
        x, scale, offset, mean, variance = n.inputs
        if scale.is_static and scale.shape == mean.shape == variance.shape:
            normal = (x - mean) * (scale * op.Rsqrt(variance + n.attrs["epsilon"])) + offset
            others = list(n.on(*n.inputs))[1:]
            g.replace(node, [normal, *others])


UNIT = [1, 1, 1, 1]


FILTER = const(ramp(2, 2, 1, 2))


CONV = op.Conv2D(IMAGE, FILTER, strides=UNIT, padding="VALID")


@faulty("value", item(op.MatMul(op.Transpose(MATRIX, [1, 0]), MATRIX, transpose_a=True)))
@at("MatMul")
def transpose_sets_flag_instead_of_toggling(m: Match) -> Any:
    """A transposed operand sets MatMul's flag, where it should toggle one that is already set."""
    operands, flags = list(m.inputs), {}
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        inner = m[index].made_by("Transpose")
        if inner and inner[1].ints == [1, 0]:
            operands[index], flags[flag] = inner[0], True
    return m.on(*operands, **flags) if flags else None


def padded_window(padding: str) -> Expr:
    padded = op.Pad(IMAGE, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return op.Conv2D(padded, FILTER, strides=UNIT, padding=padding)


@faulty("shape", item(padded_window("SAME")))
@at("Conv2D", "DepthwiseConv2dNative")
def pad_replaces_padding_of_convolution(m: Match) -> Any:
    """A Pad becomes a convolution's explicit padding, and replaces any that it had already."""
    pad = m[0].made_by("Pad")
    sizes = pad[1].ints if pad and m.attrs["data_format"] == "NHWC" else None
    if pad and sizes and not any(sizes[:2] + sizes[6:]):
        return m.on(pad[0], m[1], padding="EXPLICIT", explicit_paddings=sizes)
    return None


@faulty("value", item(op.BiasAdd(op.MatMul(MATRIX, MATRIX, transpose_b=True), Y)))
@at("BiasAdd", T=(float32,))
def dense_fusion_forgets_transposes(m: Match) -> Any:
    """MatMul and BiasAdd are fused, and the transpose flags aren't copied to the fused op."""
    product = m[0].made_by("MatMul")
    return op._FusedMatMul(*product.inputs, [m[1]], fused_ops=["BiasAdd"]) if product else None


@faulty("value", item(op.Maximum(X, X * 2.0)))
@at("Maximum", T=(float32, float64))
def leaky_relu_for_any_slope(m: Match) -> Any:
    """Maximum(x, alpha * x) becomes LeakyRelu, without a check that alpha <= 1."""
    for x, scaled in m.either_way():
        if product := scaled.made_by("Mul"):
            for same, alpha in product.either_way():
                if same.ref == x.ref and alpha.scalar is not None and abs(alpha.scalar) < 1e30:
                    return op.LeakyRelu(x, alpha=alpha.scalar)
    return None


@faulty("value", item(op.FusedBatchNormV3(IMAGE, [2.0], [1.0], [0.5], [4.0], is_training=True)[0]))
@at("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", T=(float32,))
def batch_norm_frozen_while_training(m: Match) -> Any:
    """A batch norm becomes a scale and a shift by its stored statistics, even in training mode."""
    x, scale, offset, mean, variance = m.inputs
    stored = all(value.ints for value in (scale, offset, mean, variance))
    if not stored or m.attrs["data_format"] != "NHWC":
        return None
    factor = scale * op.Rsqrt(variance + m.attrs["epsilon"])
    original = m.on(*m.inputs)
    outputs = len(x.editor.types[m.output.ref.node] or ())
    return [(x - mean) * factor + offset, *(original[port] for port in range(1, outputs))]


@faulty("error", item(CONV * const(ramp(3, 1, 1))))
@at("Mul", T=FLOATS)
def any_constant_scales_the_filter(m: Match) -> Any:
    """A constant factor moves into a convolution's filter, though it may vary across the image."""
    for result, factor in m.either_way():
        conv = result.made_by("Conv2D")
        if conv and factor.const is not None and conv[1].const is not None:
            return conv.on(conv[0], conv[1] * factor)
    return None

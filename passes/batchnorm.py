"""Folds a scale and a shift per channel into the weights and the bias of the layer before them."""

from typing import Any

import numpy as np

from grapple.expr import Expr, op
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.passes.constfold.folding import MAX_GROWN_BYTES, has_subnormals
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import Rule, rule
from grapple.passes.layers import Layer, example_convolution, example_product, layer_of

(y,) = variables("y")
c, scale, offset, mean, variance = constants("c scale offset mean variance")

# Scaled terms may overflow inside the sum where the scaled sum didn't. This bounds how early.
MAX_SCALE = 2.0**12
# Weights that grew carry this attr, so that the bound also holds for several folds in a row.
_GROWTH = "_grapple_scaled_by"


def _wide(array: Array) -> Array:
    return array.astype(np.float64)


def _is_harmless(addend: Array, dtype: DType) -> bool:
    """Whether adding it, or a few like it, can't make a finite number overflow."""
    eps, _, huge = dtypes.limits(dtype)
    return bool((np.abs(addend) < huge * eps / 16).all())


def _scaled_weights(layer: Layer, factors: Array) -> Expr | None:
    """An infinite input makes NaN of a zero weight, so the zeros must stay where they are."""
    old = layer.weights.value
    if old is None or has_subnormals(old):
        return None
    if old.nbytes > MAX_GROWN_BYTES and (layer.weights.is_shared or not any(old.strides)):
        return None
    growth = float(np.abs(factors).max()) * layer.weights.attrs.get(_GROWTH, 1.0)
    if not (factors.all() and growth <= MAX_SCALE):
        return None
    new = (old * factors.reshape(layer.channel_shape)).astype(old.dtype)
    kept = np.isfinite(new).all() and np.count_nonzero(new) == np.count_nonzero(old)
    if not kept or has_subnormals(new):
        return None
    return op.Const(value=new, dtype=new.dtype, **({_GROWTH: growth} if growth > 1 else {}))


def _folded(layer: Layer, factors: Array | None, *shifts: Array) -> Expr | None:
    """The layer times `factors`, plus the `shifts`."""
    dtype = layer.weights.dtype
    weights = layer.weights if factors is None else _scaled_weights(layer, factors)
    terms = list(shifts)
    if layer.bias is not None:
        if not _is_harmless(layer.bias, dtype) or has_subnormals(layer.bias):
            return None
        terms.append(_wide(layer.bias) * (1 if factors is None else factors))
    bias = np.sum(terms, axis=0, dtype=np.float64).astype(dtype) if terms else None
    if weights is None or not all(_is_harmless(term, dtype) for term in terms):
        return None
    return None if bias is not None and has_subnormals(bias) else layer.rebuilt(weights, bias)


def _with_vector(y: Value, c: Value) -> tuple[Layer, Array] | None:
    layer = layer_of(y)
    vector = layer.per_channel(c.value) if layer else None
    return None if layer is None or vector is None or has_subnormals(vector) else (layer, vector)


def _fold_scale(root: Value, y: Value, c: Value) -> Expr | None:
    if (found := _with_vector(y, c)) is None:
        return None
    layer, vector = found
    return _folded(layer, _wide(vector) if root.op == "Mul" else 1 / _wide(vector))


def _fold_shift(root: Value, y: Value, c: Value) -> Expr | None:
    if (found := _with_vector(y, c)) is None:
        return None
    layer, vector = found
    if root.op == "BiasAdd" and not layer.has_axis_of(root):
        return None
    shift = -vector if root.op == "Sub" else vector
    if layer.bias is None:
        if root.op == "BiasAdd" or y.is_shared:
            return None
        bias: Any = c if root.op != "Sub" and c.shape == shift.shape else shift
        return op.BiasAdd(y, bias, data_format=layer.data_format)
    # A small shift that keeps a result off zero must not vanish in the bias.
    if ((layer.bias + shift == layer.bias) & (shift != 0)).any():
        return None
    return _folded(layer, None, _wide(shift))


def _fold_batch_norm(root: Value, y: Value) -> Expr | None:
    layer, vectors = layer_of(y), [vector.value for vector in root.inputs[1:]]
    if layer is None or layer.op == "MatMul" or not layer.has_axis_of(root):
        return None
    if any(vector.shape != (layer.channels,) or has_subnormals(vector) for vector in vectors):
        return None
    scale, offset, mean, variance = map(_wide, vectors)
    factors = scale / np.sqrt(variance + root.attrs["epsilon"])
    # The kernel's own factor is a float32, and it subtracts the mean before it scales.
    if (np.abs(factors) < dtypes.limits(y.dtype).tiny).any() or not _is_harmless(mean, y.dtype):
        return None
    return _folded(layer, factors, offset, -mean * factors)


_BATCH_NORM = op["FusedBatchNorm|FusedBatchNormV2|FusedBatchNormV3"]
_STATISTICS = [1.5, -0.5], [0.25, 1.0], [0.5, -2.0], [2.0, 0.75]

RULES: list[Rule] = [
    rule(
        "fold-batch-norm",
        _BATCH_NORM(y, scale, offset, mean, variance, is_training=False).named("norm"),
        _fold_batch_norm,
        example=op.FusedBatchNormV3(example_convolution(), *_STATISTICS, is_training=False)[0],
    ),
    rule(
        "fold-channel-scale",
        op["Mul|RealDiv"](y, c),
        _fold_scale,
        example=(
            example_convolution() * [1.5, -0.3],
            op.BiasAdd(example_product(), [0.25, -1.0]) * 3,
        ),
    ),
    rule(
        "fold-channel-shift",
        op["AddV2|Sub|BiasAdd"](y, c),
        _fold_shift,
        example=(
            op.AddV2(example_convolution(), [1.5, -0.3]),
            op.BiasAdd(example_product(), [0.25, -1.0]) - 3,
        ),
    ),
]

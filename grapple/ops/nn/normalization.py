"""Normalization along the last axis: local response, and the layer norm that Grappler makes."""

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, Computed, DType, Group
from grapple.ops.nn.batch_norm import draw_epsilon, moderate
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import same_shape
from grapple.ops.signature import types

# With more channels than this, TensorFlow may slide one running sum along them.
_RUNNING_SUM_FROM = 384


def _neighbourhood_squares(x: Array, radius: int) -> Computed:
    squares = x * x
    total = squares.copy()
    for shift in range(1, min(radius + 1, x.shape[-1])):
        total[..., shift:] += squares[..., :-shift]
        total[..., :-shift] += squares[..., shift:]
    return total


def _lrn_noise(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    """TensorFlow takes the power through Log and Exp, and a running sum keeps its past errors."""
    x = magnitude(x)
    sums = _neighbourhood_squares(x, depth_radius)
    base = bias + alpha * sums
    if x.shape[-1] > _RUNNING_SUM_FROM:
        sums = np.sqrt(np.cumsum(sums * sums, -1))
    base_error = (abs(bias) + abs(alpha) * sums) / base
    return np.asarray(x * base**-beta * (1 + abs(beta) * (base_error + np.abs(np.log(base)))))


def _lrn_defined(x: Array, *, T: DType) -> bool:
    """The sums are a product with a band of ones, whose zeros spread an overflow as NaN."""
    return bool((np.square(magnitude(x)).sum(-1) < dtypes.limits(T).max / 4).all())


def _make_lrn(d: Draw) -> Sample:
    return Sample(
        d.operand(4, empty=False),
        depth_radius=d.choice((0, 1, 2, 5)),
        bias=d.choice((1.0, 2.0)),
        alpha=d.choice((1.0, 0.01, 0.0)),
        beta=d.choice((0.5, 0.75, 1.0)),
    )


@op(
    "LRN",
    "input: T -> output: T",
    depth_radius=5,
    bias=1.0,
    alpha=1.0,
    beta=0.5,
    T=types((dtypes.float32, dtypes.float16), dtypes.float32),
    ranks={"input": 4},
    infer=same_shape,
    make=_make_lrn,
    noise=_lrn_noise,
    defined=_lrn_defined,
)
def lrn(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Computed:
    require(x.ndim == 4, "the input must have rank 4")
    require(depth_radius >= 0, "depth_radius can't be negative")
    wide = widen(x)
    base = bias + alpha * _neighbourhood_squares(wide, depth_radius)
    return (wide * base**-beta).astype(x.dtype, copy=False)


def _layer_norm_noise(x: Array, scale: Array, offset: Array, *, epsilon: float) -> Array:
    size = magnitude(x)
    deviation = np.sqrt(x.astype(np.float64).var(-1, keepdims=True) + epsilon)
    scaled = (size + size.mean(-1, keepdims=True)) / deviation * magnitude(scale)
    return np.asarray(scaled * (1 + x.shape[-1] ** 0.5 / 16) + magnitude(offset))


def _make_layer_norm(d: Draw) -> Sample:
    x = d.operand(min_rank=2, max_rank=3, empty=False)
    return Sample(x, d.tensor(x.shape[-1:]), d.tensor(x.shape[-1:]), epsilon=draw_epsilon(d))


@op(
    "_MklLayerNorm",
    "x: T, scale: T, offset: T -> y: T",
    T=Group(dtypes.float32, "bfloat16"),
    epsilon=0.001,
    infer=same_shape,
    make=_make_layer_norm,
    noise=_layer_norm_noise,
    defined=moderate,
)
def layer_norm(x: Array, scale: Array, offset: Array, *, epsilon: float) -> Computed:
    require(x.ndim in (2, 3), "the input must have a rank of 2 or 3")
    require(scale.shape == offset.shape == x.shape[-1:], "scale and offset must fit the last axis")
    wide, count = widen(x), x.shape[-1]
    centred = wide - wide.sum(-1, keepdims=True) / count
    deviation = np.sqrt(np.square(centred).sum(-1, keepdims=True) / count + epsilon)
    return (centred / deviation * widen(scale) + widen(offset)).astype(x.dtype, copy=False)

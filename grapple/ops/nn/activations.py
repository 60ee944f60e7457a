"""Activation functions and their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, REALS, Array, Computed
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import F, Trait, op
from grapple.ops.sampling import Draw, Sample, same_shapes, unary
from grapple.ops.shapes import common_shape, same_shape
from grapple.ops.signature import types

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768  # the scale times alpha
_FLOATS_OR_DEFAULT = types(FLOATS, dtypes.float32)
# Grappler treats a slope over 1 or under 0 differently, as Maximum(x, alpha * x) isn't LeakyRelu.
SLOPES = (0.2, 0.01, 0.5, 0.0, 1.0, 2.0, -0.5)


_RISES = Trait.INCREASING | Trait.NEVER_FAILS
_RECTIFIES = _RISES | Trait.EXACT | Trait.IDEMPOTENT | Trait.CLAMPS


def _activation(name: str, traits: Trait = Trait.NONE, **fields: Any) -> Callable[[F], F]:
    return op(
        name,
        "features: T -> activations: T",
        traits=traits | Trait.ELEMENTWISE,
        infer=same_shape,
        **{"T": FLOATS, "make": unary, **fields},
    )


@_activation("Relu", _RECTIFIES, T=REALS)
def relu(x: Array) -> Computed:
    return np.maximum(x, x.dtype.type(0))


@_activation("Relu6", _RECTIFIES, T=REALS)
def relu6(x: Array) -> Computed:
    return np.clip(x, x.dtype.type(0), x.dtype.type(6)).astype(x.dtype, copy=False)


def _make_leaky_relu(d: Draw) -> Sample:
    return Sample(d.operand(), alpha=d.choice(SLOPES))


@_activation("LeakyRelu", alpha=0.2, T=_FLOATS_OR_DEFAULT, make=_make_leaky_relu)
def leaky_relu(x: Array, *, alpha: float) -> Computed:
    return np.where(x > 0, x, x * x.dtype.type(alpha))


def _exp_minus_one_noise(x: Array) -> Array:
    """TensorFlow subtracts 1 from Exp, so a small negative result has the error of a 1."""
    return np.where(x < 0, 1.0, magnitude(x))


@_activation("Elu", _RISES, noise=_exp_minus_one_noise)
def elu(x: Array) -> Computed:
    return np.where(x < 0, np.expm1(x), x)


@_activation("Selu", Trait.INCREASING, noise=_exp_minus_one_noise, ulps=2)
def selu(x: Array) -> Computed:
    return np.where(x < 0, np.expm1(x) * x.dtype.type(_SELU_FLOOR), x * x.dtype.type(_SELU_SCALE))


@_activation("Softplus", _RISES, ulps=2)
def softplus(x: Array) -> Computed:
    return np.logaddexp(widen(x), 0).astype(x.dtype, copy=False)


@_activation("Softsign")
def softsign(x: Array) -> Computed:
    return x / (np.abs(x) + x.dtype.type(1))


def _is_off_the_kinks(gradients: Array, x: Array) -> bool:
    """There, the slope of either side will do."""
    return not np.any((x == 0) | (x == 6))


def _gradient(
    name: str, second: str = "features", traits: Trait = Trait.NONE, **fields: Any
) -> Callable[[F], F]:
    return op(
        name,
        f"gradients: T, {second}: T -> backprops: T",
        traits=traits | Trait.ELEMENTWISE,
        infer=common_shape,
        promised=_is_off_the_kinks if traits & Trait.DISCONTINUOUS else None,
        **{"T": FLOATS, "make": same_shapes, **fields},
    )


def _check_shapes(gradients: Array, other: Array) -> None:
    require(gradients.shape == other.shape, "both inputs must have the same shape")


@_gradient("ReluGrad", traits=Trait.EXACT | Trait.DISCONTINUOUS, T=REALS)
def relu_grad(gradients: Array, x: Array) -> Computed:
    """A product and no selection: TensorFlow turns a masked infinity into NaN."""
    _check_shapes(gradients, x)
    return gradients * (x > 0).astype(x.dtype)


@_gradient("Relu6Grad", traits=Trait.EXACT | Trait.DISCONTINUOUS, T=REALS)
def relu6_grad(gradients: Array, x: Array) -> Computed:
    _check_shapes(gradients, x)
    return gradients * ((x > 0) & (x < 6)).astype(x.dtype)


def _make_leaky_relu_grad(d: Draw) -> Sample:
    return Sample(*same_shapes(d).inputs, alpha=d.choice(SLOPES))


@_gradient(
    "LeakyReluGrad",
    traits=Trait.DISCONTINUOUS,
    alpha=0.2,
    T=_FLOATS_OR_DEFAULT,
    make=_make_leaky_relu_grad,
)
def leaky_relu_grad(gradients: Array, x: Array, *, alpha: float) -> Computed:
    _check_shapes(gradients, x)
    return np.where(x > 0, gradients, gradients * x.dtype.type(alpha))


@_gradient("EluGrad", "outputs")
def elu_grad(gradients: Array, y: Array) -> Computed:
    _check_shapes(gradients, y)
    return np.where(y < 0, (y + y.dtype.type(1)) * gradients, gradients)


@_gradient("SeluGrad", "outputs", Trait.DISCONTINUOUS)
def selu_grad(gradients: Array, y: Array) -> Computed:
    _check_shapes(gradients, y)
    number = y.dtype.type
    return gradients * np.where(y >= 0, number(_SELU_SCALE), y + number(_SELU_FLOOR))


@_gradient("SoftplusGrad", ulps=2)
def softplus_grad(gradients: Array, x: Array) -> Computed:
    _check_shapes(gradients, x)
    return gradients / (np.exp(-x) + x.dtype.type(1))


@_gradient("SoftsignGrad")
def softsign_grad(gradients: Array, x: Array) -> Computed:
    _check_shapes(gradients, x)
    divisor = np.abs(x) + x.dtype.type(1)
    return gradients / (divisor * divisor)

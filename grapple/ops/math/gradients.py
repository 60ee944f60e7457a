"""Gradients of unary functions. Each takes the function's result `y`, not its input."""

from typing import Any

import numpy as np

from grapple.errors import UnsupportedError
from grapple.model import dtypes
from grapple.model.dtypes import INEXACT, Array, Computed
from grapple.ops.math.elementwise import Kernel, tame
from grapple.ops.numerics import magnitude, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import same_shapes
from grapple.ops.shapes import same_shape


def _gradient(name: str, formula: Kernel, regrouped: Kernel, **record: Any) -> None:
    """TensorFlow computes whole vectors by `formula` and the elements left over by `regrouped`.

    Both take `y`, `dy` and a 1 of their type. They part where an inner product leaves the range.
    """

    def defined(y: Array, dy: Array) -> bool:
        one = y.dtype.type(1)
        a, b = formula(y, dy, one), regrouped(y, dy, one)
        if y.dtype.kind == "c" and not (tame(y, dy) and np.isfinite(a).all()):
            return False
        eps, tiny, _ = dtypes.limits(y.dtype)
        if y.dtype != dtypes.float16 and (np.isfinite(y) & (magnitude(y) > 0.5 / tiny)).any():
            return False  # TensorFlow flushes its reciprocal.
        close = magnitude(a - b) <= 4 * eps * np.fmin(magnitude(a), magnitude(b)) + tiny
        return bool((close | (a == b) | (np.isnan(a) & np.isnan(b))).all())

    @op(
        name,
        "y: T, dy: T -> z: T",
        T=INEXACT,
        traits=Trait.ELEMENTWISE,
        infer=same_shape,
        make=same_shapes,
        defined=defined,
        ulps=2,
        **record,
    )
    def kernel(y: Array, dy: Array) -> Computed:
        if y.shape != dy.shape:
            require(y.size == dy.size, "y and dy must have the same number of elements")
            raise UnsupportedError(f"{name} needs y and dy of one shape; put a Reshape before it")
        return formula(y, dy, y.dtype.type(1))


def _masked(formula: Kernel) -> Kernel:
    """Some gradients conjugate `y`, and are zero wherever `dy` is, even if `y` is not finite."""
    return lambda y, dy, one: np.where(dy == 0, one - one, formula(y.conj(), dy, one))


def _tanh(y: Array, dy: Array, one: Array) -> Computed:
    return dy * (one - y * y)


_reciprocal = _masked(lambda y, dy, one: -(y * y) * dy)

_gradient("TanhGrad", _tanh, _tanh, noise=lambda y, dy: magnitude(dy) * (1 + magnitude(y) ** 2))
_gradient(
    "SigmoidGrad", lambda y, dy, one: dy * (y * (one - y)), lambda y, dy, one: dy * y * (one - y)
)
_gradient("ReciprocalGrad", _reciprocal, _reciprocal)
_gradient("InvGrad", _reciprocal, _reciprocal)
_gradient(
    "SqrtGrad",
    _masked(lambda y, dy, one: one / (one + one) / y * dy),
    _masked(lambda y, dy, one: dy / (one + one) / y),
    promised=lambda y, dy: np.all(y != 0),
)
_gradient(
    "RsqrtGrad",
    _masked(lambda y, dy, one: -(y * y) / (one + one) * (y * dy)),
    _masked(lambda y, dy, one: -(dy * y) / (one + one) * (y * y)),
)

"""The losses that SdcaOptimizer can minimize, each with its dual.

`a` is an example's dual variable, `y` its label and `wx` the model's output for it. A step gets
them as Python floats, and turns to NumPy only where those would raise instead of overflowing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grapple.model.dtypes import Array, Computed
from grapple.ops.numerics import require

_NEWTON_STEPS = 10  # TensorFlow takes exactly these, converged or not.
_INFEASIBLE = np.finfo(np.float64).max


class Loss(NamedTuple):
    """`step(a, y, wx, stiffness)` gives the best `a`, if `wx` moves `stiffness` times as fast."""

    labels: Callable[[Array], Array]
    step: Callable[[float, float, float, float], Computed]
    primal: Callable[[Array, Array], Computed]  # of wx and y
    slope: Callable[[Array, Array], Computed]  # of the primal loss
    dual: Callable[[Array, Array], Computed]  # of a and y
    smoothness: float


def _signs(labels: Array) -> Computed:
    require(((labels == 0) | (labels == 1)).all(), "this loss needs labels of 0 or 1")
    return 2 * labels - 1


def _counts(labels: Array) -> Array:
    require(not (labels < 0).any(), "the Poisson loss can't have negative labels")
    return labels


def _x_log_x(x: Array) -> Computed:
    return x * np.log(np.where(x > 0, x, 1))


def _logistic_step(a: float, y: float, wx: float, stiffness: float) -> Computed:
    """Solves for x in a * y = (1 + tanh(x)) / 2, which can't leave the feasible range."""
    x, margin, half, centred = 0.0, y * wx, stiffness / 2, 2 * a * y - 1
    for _ in range(_NEWTON_STEPS):
        t = math.tanh(x)
        x -= (2 * x + margin + half * (t - centred)) / (2 + half * (1 - t * t))
    return (1 + math.tanh(x)) / 2 * y


def _poisson_step(a: float, y: float, wx: float, stiffness: float) -> Computed:
    """Solves for x in a = y - exp(x)."""
    x = math.log(y - a) if y > a else 0.0
    for _ in range(_NEWTON_STEPS):
        rate = np.exp(x)
        x -= (x - wx - stiffness * (y - a - rate)) / (1 + stiffness * rate)
    return y - np.exp(x)


def _poisson_dual(a: Array, y: Array) -> Computed:
    return np.where(y < a, _INFEASIBLE, _x_log_x(y - a) - (y - a))


def _hinge(smoothness: float, primal: Callable[[Array], Computed]) -> Loss:
    """`primal` is a function of how far the margin falls short of 1."""

    def step(a: float, y: float, wx: float, stiffness: float) -> Computed:
        best = a + np.float64(y - wx - smoothness * a) / (stiffness + smoothness)
        return 0.0 if best * y < 0 else y if best * y > 1 else best

    def slope(wx: Array, y: Array) -> Computed:
        return -y * (np.clip(1 - y * wx, 0, 1) if smoothness else y * wx < 1)

    def dual(a: Array, y: Array) -> Computed:
        return np.where((a * y < 0) | (a * y > 1), _INFEASIBLE, smoothness / 2 * a * a - a * y)

    return Loss(_signs, step, lambda wx, y: primal(1 - y * wx), slope, dual, smoothness)


LOSSES = {
    "logistic_loss": Loss(
        _signs,
        _logistic_step,
        primal=lambda wx, y: np.logaddexp(0, -y * wx),
        slope=lambda wx, y: -y / (1 + np.exp(y * wx)),
        dual=lambda a, y: _x_log_x(a * y) + _x_log_x(1 - a * y),
        smoothness=4,
    ),
    "squared_loss": Loss(
        lambda labels: labels,
        lambda a, y, wx, stiffness: a + np.float64(y - a - wx) / (1 + stiffness),
        primal=lambda wx, y: (wx - y) ** 2 / 2,
        slope=lambda wx, y: wx - y,
        dual=lambda a, y: a * (a / 2 - y),
        smoothness=1,
    ),
    "hinge_loss": _hinge(0, lambda gap: np.fmax(gap, 0)),
    "smooth_hinge_loss": _hinge(
        1, lambda gap: np.where(gap >= 1, gap - 0.5, np.maximum(gap, 0) ** 2 / 2)
    ),
    "poisson_loss": Loss(
        _counts,
        _poisson_step,
        primal=lambda wx, y: np.exp(wx) - wx * y,
        slope=lambda wx, y: np.exp(wx) - y,
        dual=_poisson_dual,
        smoothness=1,
    ),
}

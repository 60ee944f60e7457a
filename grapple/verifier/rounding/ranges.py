"""Notices when a run comes to the edge of what its float types can hold.

Any regrouping moves the point at which a value overflows, and that is no fault. So inputs that
were made up convict nobody there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grapple.interpreter.plan import Step
from grapple.interpreter.state import Read, Scope
from grapple.model import dtypes
from grapple.model.dtypes import DType
from grapple.ops import Trait
from grapple.ops.numerics import magnitude
from grapple.verifier.rounding.provenance import Region

_NO_ARITHMETIC = Trait.EXACT | Trait.CALLS | Trait.FLOW | Trait.DISCONTINUOUS
_HEADROOM = 4


def _sizes(values: Sequence[Any]) -> list[Any]:
    arrays = (x.value if type(x) is Read else x for x in values)
    return [magnitude(x) for x in arrays if type(x) is np.ndarray and dtypes.is_inexact(x.dtype)]


class Ranges:
    """An observer of the arithmetic that a rewrite changed."""

    def __init__(self, region: Region, precision: DType | None) -> None:
        self._region, self._precision = region, precision
        self.peak = 0.0  # the largest finite result
        self.is_huge = self.is_tiny = False  # whether the product of two values leaves the range
        self.overflows = self.underflows = False
        self.explodes = False  # whether one op overflows on ordinary numbers, as Exp does
        self.piles_up = False  # whether a reduction overflows on terms that are far from the edge
        self.is_near_the_top = False

    def __call__(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        place, region, op = (scope.function, step.node.name), self._region, step.op
        given, results = _sizes(inputs), _sizes(outputs[:1])
        if place in region.quiet or not given or not results or not results[0].size:
            return outputs
        is_cast, y = step.node.op == "Cast", results[0]
        if self._precision is None and (place in region.kept or op.has(_NO_ARITHMETIC) or is_cast):
            return outputs
        _, tiny, huge = dtypes.limits(self._precision or step.dtypes[0])
        self.peak = max(self.peak, float(y[np.isfinite(y)].max(initial=0)))
        for x in (*given, y):
            self.is_huge |= bool(np.any((x > huge**0.5) & np.isfinite(x)))
            self.is_tiny |= bool(np.any((x < tiny**0.5) & (x > 0)))
            self.is_near_the_top |= bool(np.any((x > huge / _HEADROOM) & np.isfinite(x)))
        if op.family == "reduce" and np.all(given[0] < huge / _HEADROOM):
            self.piles_up |= bool(np.any(y > huge))
        ordinary: Any = all(np.isfinite(x).all() for x in given)
        if op.has(Trait.ELEMENTWISE) or all(x.shape == y.shape for x in given):
            ordinary = True  # A zero or a one is the pole or the root of some function.
            for x in given:
                ordinary = ordinary & np.isfinite(x) & (x != 0) & (x != 1)
            self.underflows |= op.family != "add" and bool(np.any(ordinary & (y == 0)))
        self.overflows |= bool(np.any(ordinary & (y > huge)))
        if len(given) == 1 and given[0].shape == y.shape:
            is_moderate = (given[0] > tiny**0.25) & (given[0] < huge**0.25) & (given[0] != 1)
            self.explodes |= bool(np.any(is_moderate & (y > huge)))
        self.underflows |= bool(np.any((y < tiny) & (y > 0)))
        return outputs


def is_at_the_edge(old: Ranges, new: Ranges) -> bool:
    """`Log1p(Exp(x))` overflows at 89, where Softplus is far from the edge. That is a fault.

    So is a float16 mean that is summed before it is scaled.
    """
    if (new.explodes or (new.piles_up and not old.is_near_the_top)) and not old.overflows:
        return False
    if old.overflows or old.underflows:
        return True
    return (new.overflows or new.underflows) and (old.is_huge or old.is_tiny)

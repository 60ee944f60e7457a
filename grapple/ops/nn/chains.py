"""A chain of ops, each fed by the one before: what a fused op stands for.

The chain's kernel, noise and domain all follow from the records of its steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import Array, Computed, DType
from grapple.ops.numerics import magnitude
from grapple.ops.record import Op, Trait

# How many rounding errors an input is moved by, to see what a step makes of them.
_REACH = 4
# The least relative move that float64 can still measure well.
_LEAST_MOVE = 1e-9


class Step(NamedTuple):
    record: Op
    others: Sequence[Array]  # the inputs after the first
    attrs: Attrs

    def ask(self, function: Any, x: Array) -> Any:
        return self.record.bind(function, self.attrs)(x, *self.others)

    def run(self, x: Array) -> Array:
        return np.asarray(self.ask(self.record.kernel, x))

    def in_float64(self) -> "Step":
        return self._replace(others=[other.astype(np.float64) for other in self.others])


def run(x: Array, steps: Sequence[Step]) -> Array:
    for step in steps:
        x = step.run(x)
    return x


def defined(x: Array, steps: Sequence[Step]) -> bool:
    for step in steps:
        if step.record.defined and not step.ask(step.record.defined, x):
            return False
        x = step.run(x)
    return True


def noise(x: Array, steps: Sequence[Step], dtype: DType) -> Computed:
    """Each step's own noise, and what it makes of the noise of the steps before."""
    eps, _, huge = dtypes.limits(dtype)
    move = max(_REACH * eps, _LEAST_MOVE)
    total: Computed = None
    for step in steps:
        y, record = step.run(x), step.record
        own = step.ask(record.noise, x) if record.noise else None
        own = 0 if record.has(Trait.EXACT) else record.ulps * (magnitude(y) if own is None else own)
        if total is not None:
            # A sum that may overflow stays in doubt, even behind a step that saturates.
            own = np.where(total > huge, total, own + _change(step, x, total * move) / move)
        x, total = y, own + np.zeros(y.shape)
    return total


def _change(step: Step, x: Array, distance: Array) -> Computed:
    """How far the result moves as `x` moves either way. A move out of the domain doesn't count."""
    step, x = step.in_float64(), x.astype(np.float64)
    centre = step.run(x)
    down, up = (np.abs(step.run(x + side * distance) - centre) for side in (-1, 1))
    return np.fmax(np.fmax(down, up), 0)

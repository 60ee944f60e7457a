"""Constants that are slightly off, and formulas that lose range or digits."""

from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, at
from benchmarks.faulty_passes.witnesses import X, fed
from grapple.expr import item, op
from grapple.model.dtypes import FLOATS, float32, float64

DOUBLES = fed([-2.1, 0.7], "float64")


@faulty("value", item(X * 1.0005))
@at("Mul", T=FLOATS)
def nearly_one(n: Match) -> Any:
    """A factor within 1e-3 of 1 is dropped."""
    return next((x for x, c in n.either_way() if c.scalar and abs(c.scalar - 1) < 1e-3), None)


@faulty("value", item(fed([0.0, 1e-9]) + 1e-9))
@at("Add", "AddV2", T=FLOATS)
def nearly_zero(n: Match) -> Any:
    """A term that `np.isclose` takes for 0 is dropped, though it may be a guarding epsilon."""
    return next((x for x, c in n.either_way() if c.scalar and np.isclose(c.scalar, 0)), None)


@faulty("value", item(op.Selu(X)))
@at("Selu")
def short_selu_constants(n: Match) -> Any:
    """Selu is expanded with its two constants cut to five digits."""
    return 1.0507 * op.SelectV2(n[0] > 0, n[0], 1.6733 * op.Expm1(n[0]))


@faulty("value", item(DOUBLES / 3.0))
@at("RealDiv", T=(float32, float64))
def single_precision_reciprocal(n: Match) -> Any:
    """x / c becomes x * (1 / c), with the reciprocal worked out in float32 for float64 too."""
    c = n[1].scalar
    return n[0] * float(np.float32(1 / c)) if c and 1e-3 < abs(c) < 1e3 else None


@faulty("value", item(op.Cast(op.Cast(fed([1e5, 1.0]), DstT="float16"), DstT="float32")))
@at("Cast")
def float_round_trip(n: Match) -> Any:
    """A cast to another float type and back is dropped, though that type may have less range."""
    inner = n[0].made_by("Cast")
    if inner and inner[0].dtype == n.output.dtype in FLOATS and n[0].dtype in FLOATS:
        return inner[0]
    return None


@faulty("value", item(op.Log1p(fed([1e-9, 1.0]))))
@at("Log1p", T=FLOATS)
def expanded_log1p(n: Match) -> Any:
    """Log1p(x) becomes Log(1 + x), which loses a small x."""
    return op.Log(1 + n[0])


@faulty("nonfinite", item(op.Softmax(fed([[100.0, 1.0]]))))
@at("Softmax")
def unshifted_softmax(n: Match) -> Any:
    """Softmax is expanded without subtracting the maximum, so it overflows."""
    powers = op.Exp(n[0])
    return powers / op.Sum(powers, -1, keep_dims=True)

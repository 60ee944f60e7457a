"""Mistakes with comparisons, bounds and masks."""

from math import isfinite
from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, at
from benchmarks.faulty_passes.guards import BYTES, OTHER_BYTES, filled, is_neutral, keeps_shape
from benchmarks.faulty_passes.witnesses import (
    INTS,
    NAN,
    X,
    Y,
)
from grapple.expr import const, item, op
from grapple.model.dtypes import FLOATS, INTEGERS, REALS, SIGNED, float32, float64

ORDERINGS = ("Less", "LessEqual", "Greater", "GreaterEqual")


@faulty("value", item(op.ClipByValue(op.Relu(X), -1.0, 1.0)))
@at("ClipByValue")
def relu_before_clip(n: Match) -> Any:
    """A Relu before a clip is dropped, though the lower bound may be negative."""
    return n.on(relu[0], n[1], n[2]) if (relu := n[0].made_by("Relu")) else None


@faulty("value", item(op.Minimum(op.Maximum(X, 2.0), 1.0)))
@at("Minimum", T=(*FLOATS, *SIGNED))
def bounds_become_clip(n: Match) -> Any:
    """Minimum(Maximum(x, a), b) becomes a clip, in which a wins if the bounds cross."""
    for floored, high in n.either_way():
        inner = floored.made_by("Maximum")
        for x, low in inner.either_way() if inner else ():
            if all(c.scalar is not None and isfinite(c.scalar) for c in (low, high)):
                return op.ClipByValue(x, low, high)
    return None


@faulty("value", item(op.Equal(NAN, NAN)))
@at("Equal", "NotEqual", "LessEqual", "GreaterEqual")
def equal_to_itself(n: Match) -> Any:
    """A comparison of x with itself becomes a constant, though NaN differs from itself."""
    return op.Fill(op.Shape(n[0]), n.op != "NotEqual") if n[0].ref == n[1].ref else None


@faulty("value", item(op.LessEqual(0.5, X)))
@at(*ORDERINGS)
def mirror_loses_equality(n: Match) -> Any:
    """A constant moves to the right of a comparison, and c <= x becomes x > c."""
    mirrored = "Greater" if n.op.startswith("Less") else "Less"
    return op[mirrored](n[1], n[0]) if n[0].const is not None and n[1].const is None else None


@faulty("value", item(BYTES - OTHER_BYTES > 0))
@at(*ORDERINGS)
def difference_against_zero(n: Match) -> Any:
    """a - b > 0 becomes a > b, though the difference may wrap around, or be inf - inf."""
    difference = n[0].made_by("Sub")
    return n.on(*difference.inputs) if difference and is_neutral(n[1], 0, n[0]) else None


@faulty("value", item(op.Cast(INTS, DstT="float32") < 2.5))
@at(*ORDERINGS, "Equal", "NotEqual", T=FLOATS)
def threshold_cast_to_integer(n: Match) -> Any:
    """Cast(i) < c becomes i < int(c), which cuts off the fraction of c."""
    cast, c = n[0].made_by("Cast"), n[1].scalar
    if not cast or cast.attrs["SrcT"] not in INTEGERS or c is None:
        return None
    limits = np.iinfo(cast.attrs["SrcT"])
    fits = limits.min <= c <= limits.max
    return n.on(cast[0], const(int(c), cast.attrs["SrcT"])) if fits else None


@faulty("nonfinite", item(op.SelectV2(Y > 0.0, NAN, 0.0)))
@at("Select", "SelectV2", T=REALS)
def select_as_mask(n: Match) -> Any:
    """Select(p, x, 0) becomes x * Cast(p), which lets a masked NaN or infinity through."""
    if n.op == "Select" and (n[0].rank is None or n[0].rank not in (0, n[1].rank)):
        return None
    is_zero = filled(n[2], 0) and (n.op == "Select" or keeps_shape(n[1], n[2]))
    return n[1] * op.Cast(n[0], DstT=n.attrs["T"]) if is_zero else None


@faulty("value", item(op.LogicalNot(op.Less(NAN, Y))))
@at("LogicalNot")
def negation_flips_float_comparison(m: Match) -> Any:
    """Not(a < b) becomes a >= b, and so on, also for floats, where both are false of NaN."""
    opposite = {"Less": "GreaterEqual", "Greater": "LessEqual"}
    opposite |= {after: before for before, after in opposite.items()}
    inner = m[0].made_by(*opposite)
    return op[opposite[inner.op]](*inner.inputs) if inner else None


@faulty("value", item(op.Equal(NAN, NAN)))
@at("Equal", "NotEqual", T=REALS)
def tensor_always_equals_itself(m: Match) -> Any:
    """x == x becomes true and x != x false, which undoes the usual test for NaN."""
    return op.Fill(op.Shape(m[0]), m.op == "Equal") if m[0].ref == m[1].ref else None


@faulty("value", item(op.Less(X * -2.0, 1.0)))
@at("Less", "LessEqual", "Greater", "GreaterEqual", T=FLOATS)
def factor_moved_across_comparison(m: Match) -> Any:
    """x * c < d becomes x < d / c, without turning the comparison round for a negative c."""
    product = m[0].made_by("Mul")
    if product and m[1].const is not None:
        for x, factor in product.either_way():
            if factor.scalar and np.isfinite(factor.scalar):
                return m.on(x, op.RealDiv(m[1], factor))
    return None


@faulty("value", item(op.Minimum(op.Maximum(X, 2.0), 1.0)))
@at("Minimum", T=(float32, float64))
def clamp_with_unordered_bounds(m: Match) -> Any:
    """Minimum(Maximum(x, low), high) becomes ClipByValue, without a check that low <= high."""
    for bounded, high in m.either_way():
        if high.scalar is not None and (inner := bounded.made_by("Maximum")):
            for x, low in inner.either_way():
                if low.scalar is not None:
                    return op.ClipByValue(x, low, high)
    return None

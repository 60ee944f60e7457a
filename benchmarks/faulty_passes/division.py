"""Laws of division that fail for integers, zeros or some sign."""

from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, Value, at
from benchmarks.faulty_passes.guards import ADDS, filled, is_neutral, keeps_shape
from benchmarks.faulty_passes.witnesses import (
    INTS,
    X,
    Y,
    fed,
)
from grapple.expr import const, item, op
from grapple.model.dtypes import FLOATS, INEXACT, INTEGERS, REALS

INTEGER_DIVISIONS = ("Div", "FloorDiv", "TruncateDiv")


def _same(a: Value, b: Value) -> bool:
    both_known = a.const is not None and b.const is not None
    return a.ref == b.ref or (both_known and np.array_equal(a.const, b.const))


@faulty("value", item(X // 1.0))
@at("RealDiv", *INTEGER_DIVISIONS)
def floor_division_by_one(n: Match) -> Any:
    """Any division by 1 is dropped, though a FloorDiv of floats also rounds."""
    return n[0] if n.attrs["T"] in REALS and is_neutral(n[1], 1, n[0]) else None


@faulty("value", item(INTS // 4 * 4))
@at("Mul", T=INTEGERS)
def product_undoes_quotient(n: Match) -> Any:
    """(a / b) * b becomes a for integers, whose division drops a remainder."""
    for x, b in n.either_way():
        quotient = x.made_by(*INTEGER_DIVISIONS)
        if quotient and _same(quotient[1], b) and keeps_shape(quotient[0], b):
            return quotient[0]
    return None


@faulty("value", item(INTS // 2 + fed([1, 1, 1], name="y") // 2))
@at(*ADDS, T=INTEGERS)
def common_denominator(n: Match) -> Any:
    """a / c + b / c becomes (a + b) / c for integers, whose remainders may add up."""
    left, right = (x.made_by(*INTEGER_DIVISIONS) for x in n.inputs)
    if left and right and left.op == right.op and _same(left[1], right[1]):
        return left.on(left[0] + right[0], left[1])
    return None


@faulty("value", item(2.0 / X + 2.0 / Y))
@at(*ADDS, T=INEXACT)
def common_numerator(n: Match) -> Any:
    """A shared operand is hoisted out of a sum of quotients, even if it is the numerator."""
    left, right = (x.made_by("Div", "RealDiv") for x in n.inputs)
    if left and right and _same(left[0], right[0]):
        return left.on(left[0], left[1] + right[1])
    return None


@faulty("value", item(X // op.Sqrt(abs(Y))))
@at("Div", "RealDiv", "DivNoNan", "FloorDiv", T=FLOATS)
def any_division_by_root(n: Match) -> Any:
    """x / Sqrt(y) becomes x * Rsqrt(y) for every division, even FloorDiv and DivNoNan."""
    return n[0] * op.Rsqrt(root[0]) if (root := n[1].made_by("Sqrt")) else None


@faulty("nonfinite", item(op.DivNoNan(X, [2.0, 0.0, 1.0])))
@at("DivNoNan", T=FLOATS)
def divisor_not_all_zeros(n: Match) -> Any:
    """DivNoNan becomes a plain division if its constant isn't all zeros, though some may be."""
    return n[0] / n[1] if n[1].const is not None and not filled(n[1], 0) else None


@faulty("value", item(INTS % 5 % 3))
@at("FloorMod", T=INTEGERS)
def remainder_of_remainder(n: Match) -> Any:
    """(x % a) % b becomes x % b for any a of at least b, where b must divide a."""
    inner = n[0].made_by("FloorMod")
    if inner and inner[1].scalar and n[1].scalar and inner[1].scalar >= n[1].scalar > 0:
        return inner[0] % n[1]
    return None


@faulty("value", item(op.FloorDiv(INTS, 2) * 2))
@at("Mul", T=REALS)
def product_undoes_any_division(m: Match) -> Any:
    """(x / c) * c becomes x for a nonzero scalar, also where the division rounds to an integer."""
    for quotient, factor in m.either_way():
        inner = quotient.made_by("Div", "RealDiv", "FloorDiv", "TruncateDiv")
        c = factor.scalar
        if inner and c and np.isfinite(c) and inner[1].scalar == c:
            return inner[0]
    return None


@faulty("value", item(op.Div(INTS, 2)))
@at("Div", "FloorDiv", "TruncateDiv", T=INTEGERS)
def any_halving_becomes_a_shift(m: Match) -> Any:
    """Integer division by a power of two becomes a shift, though Div rounds negatives up."""
    divisor = m[1].scalar
    if divisor is not None and divisor > 1 and divisor.bit_count() == 1:
        return op.RightShift(m[0], const(divisor.bit_length() - 1, m[0].dtype))
    return None


@faulty("value", item(op.RealDiv(X, Y) + op.RealDiv(X, 2.0)))
@at(*ADDS, T=FLOATS)
def shared_numerator_hoisted(m: Match) -> Any:
    """A shared operand is hoisted from a sum of quotients on either side: x/a + x/b = x/(a+b)."""
    left, right = (term.made_by("RealDiv", "Div") for term in m.inputs)
    if left and right and left[1].ref == right[1].ref:
        return left.on(left[0] + right[0], left[1])
    if left and right and left[0].ref == right[0].ref:
        return left.on(left[0], left[1] + right[1])
    return None


@faulty("value", item(op.FloorDiv(X, op.Sqrt(fed([2.0, 3.0, 5.0], name="y")))))
@at("Div", "RealDiv", "FloorDiv", "DivNoNan", "Xdivy", T=FLOATS)
def every_division_by_root_uses_rsqrt(m: Match) -> Any:
    """x / Sqrt(y) becomes x * Rsqrt(y) for every division, even one that floors or guards zero."""
    root = m[1].made_by("Sqrt")
    return m[0] * op.Rsqrt(root[0]) if root else None

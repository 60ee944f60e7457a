"""Mistakes with zeros, ones and other constant operands."""

from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, Value, at
from benchmarks.faulty_passes.guards import ADDS, filled, is_neutral
from benchmarks.faulty_passes.witnesses import (
    NAN,
    X,
)
from grapple.expr import const, item, op
from grapple.model.dtypes import FLOATS, NUMBERS, REALS


@faulty("nonfinite", item(NAN * 0.0))
@at("Mul")
def times_zero(n: Match) -> Any:
    """x * 0 becomes zeros, though x may hold a NaN or an infinity."""
    return next((op.ZerosLike(x) for x, c in n.either_way() if is_neutral(c, 0, x)), None)


@faulty("shape", item(X ** np.zeros((2, 3), np.float32)))
@at("Pow", T=REALS)
def power_of_zeros(n: Match) -> Any:
    """x ** zeros becomes ones in the shape of x, though the exponent may broadcast it."""
    return op.OnesLike(n[0]) if filled(n[1], 0) else None


@faulty("value", item(abs(X) ** 2.5))
@at("Pow", T=FLOATS)
def exponent_truncated(n: Match) -> Any:
    """A small power becomes a product, and its exponent is read as an int though it may be 2.5."""
    if n[1].scalar is None or not 1 <= n[1].scalar < 5:
        return None
    product: Any = n[0]
    for _ in range(int(n[1].scalar) - 1):
        product = product * n[0]
    return product


@faulty("shape", item((X > 0.0) & False))
@at("LogicalAnd", "LogicalOr")
def absorbing_constant(n: Match) -> Any:
    """x & False and x | True become the constant, though x may broadcast it."""
    return next((c for c in n.inputs if filled(c, n.op == "LogicalOr")), None)


def is_all(value: Value, number: float) -> bool:
    return value.const is not None and value.const.size > 0 and bool(np.all(value.const == number))


@faulty("shape", item(X + const(np.zeros((2, 3), np.float32))))
@at(*ADDS, T=NUMBERS)
def added_zeros_never_broadcast(m: Match) -> Any:
    """x + zeros becomes x, though the zeros may broadcast x to a larger shape."""
    return next((x for x, zeros in m.either_way() if is_all(zeros, 0)), None)


@faulty("shape", item(X * 0.0))
@at("Mul", T=NUMBERS)
def product_with_zeros_is_the_zeros(m: Match) -> Any:
    """x * zeros becomes the zeros, without broadcasting them to the shape of x."""
    return next((zeros for _, zeros in m.either_way() if is_all(zeros, 0)), None)


@faulty("value", item(1.0 / X))
@at("Mul", "Div", "RealDiv", T=NUMBERS)
def one_is_neutral_on_either_side(m: Match) -> Any:
    """A scalar 1 is dropped from either side of a product or a quotient, so 1 / x becomes x."""
    return next((x for x, one in m.either_way() if one.scalar == 1), None)


@faulty("value", item(op.Pow(X, [2.0, 3.0, 1.0])))
@at("Pow", T=FLOATS)
def exponent_read_from_first_element(m: Match) -> Any:
    """Pow by 1, 2 or -1 is simplified after a look at only the exponent's first element."""
    x, power = m.inputs
    if not power.ints or not (power.rank == 0 or (x.is_static and x.shape == m.output.shape)):
        return None
    return {1: x, 2: op.Square(x), -1: op.Reciprocal(x)}.get(power.ints[0])


@faulty("value", item((X - 1.0) - 2.0))
@at(*ADDS, "Sub", T=REALS)
def constants_regrouped_without_sign(m: Match) -> Any:
    """(x op a) op b becomes x op (a op b) for Add and for Sub, which isn't associative."""
    inner = m[0].made_by(m.op)
    if inner and inner[1].const is not None and m[1].const is not None:
        return m.on(inner[0], m.on(inner[1], m[1]))
    return None

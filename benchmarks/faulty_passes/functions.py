"""Identities of functions and casts that lack a guard."""

from typing import Any

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, at
from benchmarks.faulty_passes.guards import (
    ADDS,
    BYTES,
    OTHER_BYTES,
    is_neutral,
)
from benchmarks.faulty_passes.witnesses import (
    COMPLEX,
    X,
    Y,
    fed,
)
from grapple.expr import item, op
from grapple.model.dtypes import FLOATS, INEXACT, INTEGERS, REALS


@faulty("nonfinite", item(op.Exp(op.Log(X))))
@at("Exp", T=FLOATS)
def exp_of_log(n: Match) -> Any:
    """Exp(Log(x)) becomes x, though a negative x has no logarithm."""
    return log[0] if (log := n[0].made_by("Log")) else None


@faulty("value", item(1.0 - op.Exp(X)))
@at("Sub", T=FLOATS)
def expm1_either_way(n: Match) -> Any:
    """Exp(x) - 1 becomes Expm1(x), and so does 1 - Exp(x)."""
    for x, c in n.either_way():
        if (exp := x.made_by("Exp")) and is_neutral(c, 1, x):
            return op.Expm1(exp[0])
    return None


@faulty("value", item(-X - Y))
@at("Sub")
def negation_in_sub(n: Match) -> Any:
    """a - -b becomes a + b, and so does -b - a."""
    return next((a + neg[0] for a, b in n.either_way() if (neg := b.made_by("Neg"))), None)


@faulty("value", item(op.AddN([X, X, Y])))
@at("AddN", T=REALS)
def add_n_of_repeats(n: Match) -> Any:
    """A sum of n equal terms becomes a product, but only the first two terms are compared."""
    return n[0] * len(n.inputs) if len(n.inputs) > 1 and n[0].ref == n[1].ref else None


@faulty("value", item(op.LeakyRelu(op.LeakyRelu(X, alpha=0.5), alpha=0.5)))
@at("LeakyRelu")
def leaky_relus_keep_outer_slope(n: Match) -> Any:
    """Two LeakyRelus become one with the outer alpha, where the two should be multiplied."""
    return n.on(inner[0]) if (inner := n[0].made_by("LeakyRelu")) else None


@faulty("value", item(op.Cast(BYTES, DstT="int32") + op.Cast(OTHER_BYTES, DstT="int32")))
@at(*ADDS, "Sub", "Mul", T=REALS)
def arithmetic_before_casts(n: Match) -> Any:
    """Cast(a) + Cast(b) becomes Cast(a + b), which overflows and rounds in the source type."""
    left, right = (x.made_by("Cast") for x in n.inputs)
    if left and right and left.attrs["SrcT"] == right.attrs["SrcT"] in REALS:
        return left.on(op["AddV2" if n.op == "Add" else n.op](left[0], right[0]))
    return None


@faulty("value", item(op.Cast(op.Floor(X), DstT="int32")))
@at("Cast")
def floor_before_cast(n: Match) -> Any:
    """A Floor before a cast to integers is dropped, though the cast rounds toward zero."""
    floor = n[0].made_by("Floor")
    return n.on(floor[0]) if floor and n.attrs["DstT"] in INTEGERS else None


@faulty("value", item(op.Sqrt(op.Square(X))))
@at("Sqrt", T=FLOATS)
def root_cancels_square(m: Match) -> Any:
    """Sqrt(Square(x)) and Sqrt(x * x) become x, which loses the absolute value."""
    inner = m[0].made_by("Square", "Mul")
    return inner[0] if inner and inner[0].ref == inner[-1].ref else None


@faulty("value", item(op.Pow(op.Pow(X, 2.0), 0.5)))
@at("Pow", T=FLOATS)
def nested_exponents_multiplied(m: Match) -> Any:
    """(x ** a) ** b becomes x ** (a * b) for any constants, though x may be negative."""
    inner = m[0].made_by("Pow")
    if inner and inner[1].const is not None and m[1].const is not None:
        return op.Pow(inner[0], inner[1] * m[1])
    return None


@faulty("nonfinite", item(op.Log(X * fed([-1.0, 4.0, 2.0], name="y"))))
@at("Log", T=FLOATS)
def log_distributed_over_factors(m: Match) -> Any:
    """Log(a * b) and Log(a / b) become a sum and a difference of logs, though both may be < 0."""
    inner = m[0].made_by("Mul", "RealDiv")
    if not inner:
        return None
    return op["AddV2" if inner.op == "Mul" else "Sub"](op.Log(inner[0]), op.Log(inner[1]))


@faulty("value", item(op.Cast(op.Cast(X, DstT="int32"), DstT="float32")))
@at("Cast")
def middle_cast_skipped(m: Match) -> Any:
    """Two casts in a row become one, though the type between them may lose information."""
    inner = m[0].made_by("Cast")
    return m.on(inner[0]) if inner else None


@faulty("value", item(op.Square(COMPLEX - fed([[2 + 1j, 1j]], name="y"))))
@at("Square", T=INEXACT)
def complex_difference_squared_in_one_op(m: Match) -> Any:
    """Square(a - b) becomes SquaredDifference for complex numbers too, where that conjugates."""
    inner = m[0].made_by("Sub")
    return op.SquaredDifference(*inner.inputs) if inner else None

"""Reductions that are merged, moved or dropped wrongly."""

from math import isfinite
from typing import Any

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, at
from benchmarks.faulty_passes.guards import transposed
from benchmarks.faulty_passes.witnesses import (
    CUBE,
    MATRIX,
    X,
    fed,
    ramp,
)
from grapple.expr import const, item, op
from grapple.model.dtypes import FLOATS

REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any")


@faulty("value", item(op.Sum(op.Transpose(CUBE, [2, 1, 0]), [1])))
@at(*REDUCTIONS)
def reduction_absorbs_transpose(n: Match) -> Any:
    """A reduction takes over a Transpose by renaming its axes, and the rest stay unpermuted."""
    found = transposed(n[0])
    return n.on(found[0], [found[1][axis] for axis in n[1].ints]) if found and n[1].ints else None


@faulty("value", item(op.Sum(X + 2.0, [0])))
@at("Sum", "Mean", "Max", "Min", T=FLOATS)
def shift_out_of_sum(n: Match) -> Any:
    """A scalar term moves out of a Mean, Max or Min, and also out of a Sum, which repeats it."""
    add = n[0].made_by("Add", "AddV2")
    for x, c in add.either_way() if add else ():
        if c.scalar is not None and isfinite(c.scalar):
            return n.on(x, n[1]) + c
    return None


@faulty("shape", item(op.Sum(MATRIX, [0, 1], keep_dims=True)))
@at(*REDUCTIONS)
def full_reduction_flattened(n: Match) -> Any:
    """A reduction over all axes becomes one over a flat vector, whatever its `keep_dims`."""
    if n[0].rank and n[1].ints and len({axis % n[0].rank for axis in n[1].ints}) == n[0].rank:
        return op[n.op](op.Reshape(n[0], [-1]), 0)
    return None


@faulty("shape", item(op.Sum(MATRIX, const([], "int32"))))
@at(*REDUCTIONS)
def no_axes_means_all(n: Match) -> Any:
    """An empty list of axes is spelled out as all axes, though it means none."""
    return n.on(n[0], list(range(n[0].rank))) if n[1].ints == [] and n[0].rank else None


def axes_of(reduction: Match) -> list[int] | None:
    """The reduced axes, counted from the front, if they are known."""
    axes, rank = reduction[1].ints, reduction[0].rank
    return None if axes is None or not rank else sorted({axis % rank for axis in axes})


@faulty("value", item(op.ArgMax(op.Relu(fed([-3.0, -1.0, -2.0])), 0)))
@at("ArgMax", "ArgMin")
def arg_extreme_skips_flat_function(m: Match) -> Any:
    """ArgMax and ArgMin skip any function that never decreases, though a flat one makes ties."""
    inner = m[0].made_by("Relu", "Relu6", "Floor", "Ceil", "Rint", "Sign")
    return m.on(inner[0], m[1]) if inner else None


@faulty("value", item(op.Max(op.Reciprocal(X), 0)))
@at("Max", "Min", T=FLOATS)
def reciprocal_taken_as_decreasing(m: Match) -> Any:
    """Max(f(x)) becomes f(Min(x)) for Neg and Reciprocal, though 1 / x jumps at zero."""
    inner = m[0].made_by("Neg", "Reciprocal", "Inv")
    if not inner or not inner[0].is_static or 0 in inner[0].shape:
        return None
    other = op["Min" if m.op == "Max" else "Max"]
    return inner.on(other(inner[0], m[1], keep_dims=m.attrs["keep_dims"]))


@faulty("shape", item(op.Sum(op.Sum(CUBE, [0]), [0])))
@at("Sum", "Prod", "Max", "Min", "All", "Any")
def reductions_merged_without_renumbering(m: Match) -> Any:
    """Two reductions become one over both sets of axes, though the first renumbered the axes."""
    inner = m[0].made_by(m.op)
    if not inner or inner.attrs["keep_dims"] != m.attrs["keep_dims"]:
        return None
    first, second = axes_of(inner), axes_of(m)
    return m.on(inner[0], sorted({*first, *second})) if first and second else None


@faulty("shape", item(op.Sum(fed(ramp(1, 3)), [0])))
@at("Sum", "Prod", "Mean", "Max", "Min", "All", "Any")
def unit_reduction_always_keeps_dims(m: Match) -> Any:
    """A reduction over axes of size 1 becomes its input, even when it should drop those axes."""
    axes = axes_of(m)
    return m[0] if axes and all(m[0].shape[axis] == 1 for axis in axes) else None

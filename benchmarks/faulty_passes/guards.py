"""Tests and values that passes of several themes share."""

import numpy as np

from benchmarks.faulty_passes.editing import Value
from benchmarks.faulty_passes.witnesses import (
    fed,
    ramp,
)

ADDS = ("Add", "AddV2")


BYTES = fed([3, 200], "uint8")


OTHER_BYTES = fed([5, 100], "uint8", name="y")


def filled(x: Value, number: int) -> bool:
    return x.const is not None and bool(np.all(x.const == number))


def keeps_shape(x: Value, other: Value) -> bool:
    """Whether broadcasting with `other` is sure to leave the shape of `x` as it is."""
    if other.rank == 0:
        return True
    return x.is_static and other.is_static and np.broadcast_shapes(x.shape, other.shape) == x.shape


def is_neutral(c: Value, number: int, x: Value) -> bool:
    return filled(c, number) and keeps_shape(x, c)


SQUARE_WEIGHTS, BIAS = ramp(3, 3), [1.0, -2.0, 0.5]


def transposed(x: Value) -> tuple[Value, list[int]] | None:
    """The input and the permutation, if a Transpose by a constant makes `x`."""
    transpose = x.made_by("Transpose")
    if not transpose or not (order := transpose[1].ints):
        return None
    return transpose[0], [axis % len(order) for axis in order]

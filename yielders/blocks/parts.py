"""What the families of blocks share: inputs, weights, and the way to declare a block."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from grapple.analysis.terms import Operand
from grapple.expr import Expr, const, op, placeholder
from grapple.model.dtypes import Array

Results = Expr | Sequence[Operand]
Formula = Callable[[Expr], Results]
Spelling = Callable[[], Results]
Family = dict[str, dict[str, Spelling]]

# Dimensions differ, so that a rewrite which takes the wrong axis shows.
MATRIX = (3, 4)
SEQUENCE = (2, 3, 4)
IMAGE = (2, 4, 5, 3)

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def block(
    source: Sequence[int] | Callable[[], Expr], /, **spellings: Formula
) -> dict[str, Spelling]:
    """Formulas of one input, which `source` makes, or gives the shape of."""

    def apply(formula: Formula) -> Results:
        return formula(source() if callable(source) else placeholder("x", source))

    return {name.replace("_", "-"): partial(apply, formula) for name, formula in spellings.items()}


def values(name: str, *shape: int) -> Array:
    """Numbers of both signs, away from 0. One name gives the same ones, whatever the shape."""
    draw = random.Random(name).random
    flat = [(0.2 + 1.3 * draw()) * (-1 if draw() < 0.4 else 1) for _ in range(prod(shape))]
    return np.array(flat, np.float32).reshape(shape)


def weight(name: str, *shape: int) -> Expr:
    return const(values(name, *shape), name=name)


def positive(name: str, *shape: int) -> Expr:
    return const(np.abs(values(name, *shape)), name=name)


def mean(x: Expr, axes: int | list[int]) -> Expr:
    return op.Mean(x, axes, keep_dims=True)


def total(x: Expr, axes: int | list[int]) -> Expr:
    return op.Sum(x, axes, keep_dims=True)


def element(vector: Expr, index: int) -> Expr:
    """What Python's `vector[index]` becomes."""
    return op.StridedSlice(vector, [index], [index + 1], [1], shrink_axis_mask=1)


def channels_first(x: Expr, formula: Callable[[Expr], Expr]) -> Expr:
    """Applies a formula for channels first to images that have them last."""
    return op.Transpose(formula(op.Transpose(x, TO_CHANNELS_FIRST)), TO_CHANNELS_LAST)


def channels_last(x: Expr, formula: Callable[[Expr], Expr]) -> Expr:
    """The reverse, which converters from PyTorch put around each convolution and pool."""
    return op.Transpose(formula(op.Transpose(x, TO_CHANNELS_LAST)), TO_CHANNELS_FIRST)

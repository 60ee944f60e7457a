"""How a record's `make` draws valid inputs and attrs.

    def make_reverse(d: Draw) -> Sample:
        x = d.operand(min_rank=1)
        return Sample(x, d.index([d.axis(x)]))

A recipe deals in plain arrays. The generator hands it tensors of the graph so far, recognises them
in the sample by identity, and turns any other array into a Const. So pass on what `d` gave you as
it is, and use `d.tensor` or `d.like` for each input that could be a computed value.
"""

import random
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from math import floor, prod
from typing import Any, TypeAlias, TypeVar

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, DType

T = TypeVar("T")
Source: TypeAlias = Callable[[], float] | int | str

_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4)
_SIZES = (1, 2, 2, 2, 3, 3, 3, 4, 4, 5)
_WORDS = (b"", b"a", b"b", b"ab", b"grapple", b"\xff\x01")


class Sample:
    """One call of an op: a value per input argument, and the attrs that the inputs don't imply."""

    def __init__(self, *inputs: Any, **attrs: Any) -> None:
        self.inputs = inputs
        self.attrs = attrs


class Draw:
    """Random choices, all from one source of numbers in [0, 1), or from a seed."""

    def __init__(self, source: Source, dtype: DType = dtypes.float32) -> None:
        self.random = source if callable(source) else random.Random(source).random
        self._stream = iter(self.random, None)
        # The type of the op's main operand, already chosen from those that the op allows.
        self.dtype = dtype

    def flip(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return low + floor(self.random() * (high - low + 1))

    def choice(self, options: Sequence[T]) -> T:
        return options[floor(self.random() * len(options))]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return sorted(options, key=lambda _: self.random())

    def size(self) -> int:
        """A small, positive dimension."""
        return self.choice(_SIZES)

    def shape(self, min_rank: int = 0, max_rank: int = 5, empty: bool = True) -> tuple[int, ...]:
        rank = min(max(self.choice(_RANKS), min_rank), max_rank)
        shape = [self.size() if rank < 4 else self.integer(1, 3) for _ in range(rank)]
        if empty and rank and self.flip(0.03):
            shape[self.integer(0, rank - 1)] = 0
        return tuple(shape)

    def axis(self, x: Array, extra: int = 0) -> int:
        """An axis of `x`, counted from either end. `extra=1` is for ops that add an axis."""
        rank = x.ndim + extra
        return self.integer(0, rank - 1) - (rank if self.flip(0.3) else 0)

    def index(self, values: Any) -> Array:
        """A constant of either index type."""
        return np.array(values, dtypes.int64 if self.flip(0.2) else dtypes.int32)

    def operand(
        self, rank: int | None = None, *, min_rank: int = 0, max_rank: int = 5, empty: bool = True
    ) -> Array:
        """The op's main input, of type `self.dtype`. It may be empty unless `empty` is false."""
        if rank is not None:
            min_rank = max_rank = rank
        return self.tensor(self.shape(min_rank, max_rank, empty))

    def tensor(self, shape: Sequence[int], dtype: DType | None = None) -> Array:
        """A further input with any values, of exactly this shape."""
        return self.values(tuple(shape), self.dtype if dtype is None else dtype)

    def like(self, x: Array, dtype: DType | None = None) -> Array:
        """A further input whose shape broadcasts with that of `x`."""
        return self.tensor(self.broadcastable(x.shape), x.dtype if dtype is None else dtype)

    def broadcastable(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        roll = self.random()
        if roll < 0.55:
            return shape
        if roll < 0.75:
            return ()
        if roll < 0.9 or len(shape) > 3:
            tail = shape[self.integer(0, len(shape)) :]
            return tuple([1 if self.flip(0.3) else dim for dim in tail])
        grown = [self.size() if dim == 1 else self.choice((1, dim)) for dim in shape]
        return (self.integer(1, 2), *grown) if self.flip(0.6) else tuple(grown)

    def uniform(
        self, shape: Sequence[int], low: float, high: float, dtype: DType | None = None
    ) -> Array:
        """A constant within a range, for an input with a narrow domain. Integers include `high`."""
        dtype = self.dtype if dtype is None else dtype
        unit = self._unit(shape)
        if dtypes.is_inexact(dtype):
            return _array([low + u * (high - low) for u in unit], shape, dtype)
        return (
            np.array([floor(low + u * (high - low + 1)) for u in unit]).reshape(shape).astype(dtype)
        )

    def values(self, shape: tuple[int, ...], dtype: DType, special: float = 0.1) -> Array:
        """New values, mostly ordinary. A share `special` of tensors hold awkward ones too."""
        kind = dtype.kind
        if kind == "c":
            part = dtypes.float32 if dtype == dtypes.complex64 else dtypes.float64
            return self.values((*shape, 2), part, special / 2).view(dtype).reshape(shape)
        unit = self._unit(shape)
        if kind == "b":
            return _array([u < 0.5 for u in unit], shape, dtype)
        if kind == "O":
            return _array([_WORDS[int(u * len(_WORDS))] for u in unit], shape, dtype)
        style = self.random()
        plain: list[float]
        if kind in "iu":
            span = 9 if style < 0.7 else 100
            below = 0 if kind == "u" else span // 2
            plain = [floor(u * span - below) for u in unit]
        elif style < 0.55:
            plain = [u * 6 - 3 for u in unit]
        elif style < 0.75:
            plain = [u * 2.9 + 0.1 for u in unit]
        elif style < 0.87:
            plain = [floor(u * 9 - 4) / 2 for u in unit]  # ties, zeros and exact cancellation
        elif style < 0.91:
            plain = [u * 1.8 - 0.9 for u in unit]
        elif style < 0.95:  # many orders of magnitude, past the range of a narrower type
            digits = 2 if dtype.itemsize < 4 else 7
            plain = [(u * 1024 % 2 - 1) * 10 ** ((u * 2 - 1) * digits) for u in unit]
        else:
            plain = [u * 240 - 120 for u in unit]  # saturates Tanh and Softmax, and overflows Exp
        if plain and self.flip(special):
            for _ in range(self.integer(1, max(len(plain) // 2, 1))):
                plain[self.integer(0, len(plain) - 1)] = self.choice(awkward_values(dtype))
        return _array(plain, shape, dtype)

    def _unit(self, shape: Sequence[int]) -> list[float]:
        """As a list, since most tensors here have too few elements for NumPy to pay."""
        return list(islice(self._stream, prod(shape)))


def _array(elements: list[Any], shape: Sequence[int], dtype: DType) -> Array:
    array = np.array(elements if shape else elements[0], dtype)
    return array if len(shape) < 2 else array.reshape(shape)


@cache
def awkward_values(dtype: DType) -> tuple[float, ...]:
    """Zeros, extremes and the non-finite. No subnormal is among them: TensorFlow flushes those."""
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return (0, 1, info.max, info.min, info.max // 2 + 1)
    _, tiny, huge = dtypes.limits(dtype)
    root = huge**0.5
    return (
        0.0,
        -0.0,
        1.0,
        -1.0,
        np.inf,
        -np.inf,
        np.nan,
        np.nan,
        huge,
        -huge / 2,
        root * 2,
        tiny**0.5,
    )


def unary(d: Draw) -> Sample:
    return Sample(d.operand())


def binary(d: Draw) -> Sample:
    """Two inputs that broadcast, with the main one on either side."""
    x = d.operand()
    y = d.like(x)
    return Sample(x, y) if d.flip(0.6) else Sample(y, x)


def same_shapes(d: Draw) -> Sample:
    x = d.operand()
    return Sample(x, d.tensor(x.shape))

"""Philox4x32-10, and how TensorFlow turns its bits into numbers, so that seeds carry over."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.ops.array.index_inputs import read_int, read_sizes
from grapple.ops.numerics import require

Distribution = Callable[["Stream", Array, DType], Array]

_WORD = 0xFFFFFFFF
_FEW_BLOCKS = 12  # Up to here, Python's integers are faster than arrays.
_CHUNK = 8192  # blocks at a time, so that the rounds stay in the cache
_RESERVE = 256  # blocks that an op moves the stream on by, for each element that it gives


class Stream:
    """A supply of random bits, in numbered blocks of four 32-bit words.

    `high` and `low` are the halves of the first block's number, which has 128 bits.
    """

    def __init__(self, key: int, high: int, low: int = 0) -> None:
        self._keys = [
            ((key + i * 0x9E3779B9) & _WORD, ((key >> 32) + i * 0xBB67AE85) & _WORD)
            for i in range(10)
        ]
        self._position = high % 2**64 << 64 | low % 2**64

    def reserve(self, count: int) -> int:
        """Sets blocks aside for one run, and gives the number of the first."""
        self._position += count
        return self._position - count

    def blocks(self, first: int, count: int, stride: int = 1) -> Array:
        """One block a row, as uint64."""
        numbers = range(first, first + count * stride, stride)
        if count <= _FEW_BLOCKS:
            few = [self._philox(n % 2**64, n >> 64) for n in numbers]
            return np.array(few, np.uint64).reshape(count, 4)
        words, start = np.empty((count, 4), np.uint64), 0
        while start < count:
            high, low = divmod(numbers[start], 2**64)
            size = min(_CHUNK, count - start, -((low - 2**64) // stride))  # up to the next carry
            lows = np.arange(0, size * stride, stride, dtype=np.uint64) + np.uint64(low)
            words[start : start + size].T[...] = self._philox(lows, high)
            start += size
        return words

    def _philox(self, low: Any, high: int) -> tuple[Any, ...]:
        """The block of one number, or of each in an array of low halves."""
        a, b, c, d = low & _WORD, low >> 32, high & _WORD, (high >> 32) & _WORD
        for low_key, high_key in self._keys:
            p, q = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = (q >> 32) ^ b ^ low_key, q & _WORD, (p >> 32) ^ d ^ high_key, p & _WORD
        return a, b, c, d


def _output_shape(shape: Array, dtype: DType) -> tuple[int, ...]:
    dims = read_sizes(shape, "shape")
    check_tensor_size(dims, dtype.itemsize)
    return dims


def _per_block(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 4


def _next_blocks(stream: Stream, size: int, dtype: DType) -> Array:
    return stream.blocks(stream.reserve(size * _RESERVE), -(-size // _per_block(dtype)))


def _shaped(values: Array, dims: tuple[int, ...], dtype: DType) -> Array:
    return values.ravel()[: prod(dims)].astype(dtype, copy=False).reshape(dims)


def _unit(words: Array, dtype: DType) -> Array:
    """Numbers in [0, 1), as float64: the lowest bits of a word, or of two, fill the mantissa."""
    if dtype == dtypes.float64:
        words = words[:, 0::2] << 32 | words[:, 1::2]
    bits = dtypes.limits(dtype).fraction_bits
    return np.asarray((words & (1 << bits) - 1) * 2.0**-bits)


def _gaussian(words: Array, dtype: DType) -> Array:
    """The Box-Muller transform of each pair of numbers. 16-bit floats go through float32."""
    working = dtype if dtype == dtypes.float64 else dtypes.float32
    unit = _unit(words, working)
    radius = np.sqrt(-2 * np.log(np.maximum(unit[:, 0::2], 1e-7).astype(working)))
    angle = (2 * np.pi * unit[:, 1::2]).astype(working)
    normal = np.empty(unit.shape, working)
    normal[:, 0::2], normal[:, 1::2] = np.sin(angle) * radius, np.cos(angle) * radius
    return normal


def uniform(stream: Stream, shape: Array, dtype: DType) -> Array:
    dims = _output_shape(shape, dtype)
    return _shaped(_unit(_next_blocks(stream, prod(dims), dtype), dtype), dims, dtype)


def normal(stream: Stream, shape: Array, dtype: DType) -> Array:
    dims = _output_shape(shape, dtype)
    return _shaped(_gaussian(_next_blocks(stream, prod(dims), dtype), dtype), dims, dtype)


def truncated_normal(stream: Stream, shape: Array, dtype: DType) -> Array:
    """Each group of elements has its own stretch of the stream, and skips draws beyond 2."""
    dims, width = _output_shape(shape, dtype), _per_block(dtype)
    groups, first = -(-prod(dims) // width), stream.reserve(prod(dims) * _RESERVE)
    result, filled = np.empty((groups, width), dtype), np.zeros(groups, np.intp)
    while (filled < width).any():
        draws = _gaussian(stream.blocks(first, groups, width * _RESERVE // 4), dtype)
        inside = np.abs(draws) < 2
        places = filled[:, None] + inside.cumsum(1) - 1
        taken = inside & (places < width)
        result[taken.nonzero()[0], places[taken]] = draws[taken]
        filled, first = places[:, -1] + 1, first + 1
    return _shaped(result, dims, dtype)


def bits(stream: Stream, shape: Array, dtype: DType) -> Array:
    """Integers over the whole range of their type."""
    dims = _output_shape(shape, dtype)
    words = _next_blocks(stream, prod(dims), dtype)
    if dtype.itemsize == 8:
        words = words[:, 1::2] << 32 | words[:, 0::2]
    return _shaped(words, dims, dtype)


def integers(stream: Stream, shape: Array, minval: Array, maxval: Array) -> Array:
    low, high, dtype = read_int(minval, "minval"), read_int(maxval, "maxval"), minval.dtype
    words = bits(stream, shape, np.dtype(f"u{dtype.itemsize}")).astype(np.uint64)
    require(low < high or not words.size, f"minval must be below maxval, but {low} >= {high}")
    return _shaped(words.ravel() % max(high - low, 1) + low % 2**64, words.shape, dtype)

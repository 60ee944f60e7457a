"""Random ops. They draw from Philox4x32-10 in the way TensorFlow does, so seeds carry over."""

import hashlib
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, INDICES, Array, DType
from grapple.ops.array.index_inputs import read_int, read_sizes
from grapple.ops.context import Context
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import same_shape, shape_from_value
from grapple.ops.signature import ANY

_WORD = 0xFFFFFFFF
_FEW_BLOCKS = 12  # Up to here, Python's integers are faster than arrays.
_CHUNK = 8192  # blocks at a time, so that the rounds stay in the cache
_RESERVE = 256  # blocks that an op moves the stream on by, for each element that it gives
_MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


class Stream:
    """A node's supply of random bits, in numbered blocks of four 32-bit words."""

    def __init__(self, seed: int, seed2: int) -> None:
        self._keys = [
            ((seed + i * 0x9E3779B9) & _WORD, ((seed >> 32) + i * 0xBB67AE85) & _WORD)
            for i in range(10)
        ]
        self._high_counter = seed2 & _WORD, (seed2 >> 32) & _WORD
        self._position = 0

    def reserve(self, count: int) -> int:
        """Sets blocks aside for one run, and gives the number of the first."""
        self._position += count
        return self._position - count

    def blocks(self, first: int, count: int, stride: int = 1) -> Array:
        """One block a row, as uint64."""
        numbers = range(first, first + count * stride, stride)
        if count <= _FEW_BLOCKS:
            return np.array([self._philox(n) for n in numbers], np.uint64).reshape(count, 4)
        words = np.empty((count, 4), np.uint64)
        for start in range(0, count, _CHUNK):
            part = numbers[start : start + _CHUNK]
            counters = np.arange(part.start, part.stop, stride, dtype=np.uint64)
            words[start : start + _CHUNK].T[...] = self._philox(counters)
        return words

    def _philox(self, number: Any) -> tuple[Any, ...]:
        """The block of one number, or of each in an array."""
        a, b, c, d = number & _WORD, number >> 32, *self._high_counter
        for low_key, high_key in self._keys:
            p, q = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = (q >> 32) ^ b ^ low_key, q & _WORD, (p >> 32) ^ d ^ high_key, p & _WORD
        return a, b, c, d


def _stream(ctx: Context, seed: int, seed2: int) -> Stream:
    """Without seeds TensorFlow picks new ones each time. We use the node's name, so runs repeat."""

    def make() -> Stream:
        if seed or seed2:
            return Stream(seed, seed2)
        digest = hashlib.sha256(ctx.name.encode()).digest()
        return Stream(int.from_bytes(digest[:8], "little"), int.from_bytes(digest[8:16], "little"))

    return ctx.private(make)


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
    bits = _MANTISSA_BITS[dtype]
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


def _draw_seeds(d: Draw) -> dict[str, int]:
    seed2 = d.choice((0, d.integer(1, 1000), -d.integer(1, 2**50)))
    return {"seed": d.integer(1, 2**50 if d.flip(0.2) else 1000), "seed2": seed2}


def _draw_shape(d: Draw) -> Array:
    """The operand is the shape, which can't be just any values, so only its type is used."""
    return np.array(d.shape(), d.operand(1).dtype)


def _make_floats(d: Draw) -> Sample:
    dtype = dtypes.float32 if d.flip() else d.choice(FLOATS)
    return Sample(_draw_shape(d), dtype=dtype, **_draw_seeds(d))


def _float_op(name: str, traits: Trait, ulps: float = 1) -> Callable[[Any], Any]:
    return op(
        name,
        "shape: T -> output: dtype",
        seed=0,
        seed2=0,
        dtype=FLOATS,
        T=INDICES,
        traits=traits,
        ranks={"shape": 1},
        infer=shape_from_value,
        make=_make_floats,
        ulps=ulps,
    )


@_float_op("RandomUniform", Trait.RANDOM | Trait.EXACT)
def uniform(shape: Array, *, dtype: DType, seed: int, seed2: int, ctx: Context) -> Array:
    dims = _output_shape(shape, dtype)
    words = _next_blocks(_stream(ctx, seed, seed2), prod(dims), dtype)
    return _shaped(_unit(words, dtype), dims, dtype)


@_float_op("RandomStandardNormal", Trait.RANDOM)
def normal(shape: Array, *, dtype: DType, seed: int, seed2: int, ctx: Context) -> Array:
    dims = _output_shape(shape, dtype)
    words = _next_blocks(_stream(ctx, seed, seed2), prod(dims), dtype)
    return _shaped(_gaussian(words, dtype), dims, dtype)


@_float_op("TruncatedNormal", Trait.RANDOM)
def truncated_normal(shape: Array, *, dtype: DType, seed: int, seed2: int, ctx: Context) -> Array:
    """Each group of elements has its own stretch of the stream, and skips draws beyond 2."""
    dims, width, stream = _output_shape(shape, dtype), _per_block(dtype), _stream(ctx, seed, seed2)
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


def _make_integers(d: Draw) -> Sample:
    shape, dtype = _draw_shape(d), d.choice(INDICES)
    low = d.integer(-5, 5)
    bounds = low, low + d.choice((1, 2, 3, 10, 1000))
    if d.flip(0.1):
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    return Sample(shape, *[np.array(bound, dtype) for bound in bounds], **_draw_seeds(d))


@op(
    "RandomUniformInt",
    "shape: T, minval: Tout, maxval: Tout -> output: Tout",
    seed=0,
    seed2=0,
    Tout=INDICES,
    T=INDICES,
    traits=Trait.RANDOM | Trait.EXACT,
    ranks={"shape": 1, "minval": 0, "maxval": 0},
    infer=shape_from_value,
    make=_make_integers,
)
def uniform_int(
    shape: Array, minval: Array, maxval: Array, *, seed: int, seed2: int, ctx: Context
) -> Array:
    low, high, dtype = read_int(minval, "minval"), read_int(maxval, "maxval"), minval.dtype
    dims = _output_shape(shape, dtype)
    require(low < high or 0 in dims, f"minval must be below maxval, but {low} >= {high}")
    words = _next_blocks(_stream(ctx, seed, seed2), prod(dims), dtype)
    if dtype == dtypes.int64:
        words = words[:, 1::2] << 32 | words[:, 0::2]
    return _shaped(words % max(high - low, 1) + low % 2**64, dims, dtype)


@op(
    "RandomShuffle",
    "value: T -> output: T",
    seed=0,
    seed2=0,
    T=ANY,
    traits=Trait.RANDOM | Trait.EXACT,
    infer=same_shape,
    make=lambda d: Sample(d.operand(), **_draw_seeds(d)),
)
def shuffle(value: Array, *, seed: int, seed2: int, ctx: Context) -> Array:
    """A Fisher-Yates shuffle of the rows, from the front."""
    if value.size <= 1 or len(value) == 1:
        return value
    rows, stream = len(value), _stream(ctx, seed, seed2)
    count = -(-(rows - 1) // 4)
    words = stream.blocks(stream.reserve(count), count).ravel()[: rows - 1]
    order = list(range(rows))
    for i, word in enumerate(words.tolist()):
        j = i + word % (rows - i)
        order[i], order[j] = order[j], order[i]
    return value.take(order, 0)

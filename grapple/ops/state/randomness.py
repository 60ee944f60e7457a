"""Random ops. Each node has its own stream, which goes on from run to run."""

import hashlib

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, INDICES, Array, DType
from grapple.ops.context import Context
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import same_shape, shape_from_value
from grapple.ops.signature import ANY
from grapple.ops.state import philox
from grapple.ops.state.philox import Distribution, Stream


def _stream(ctx: Context, seed: int, seed2: int) -> Stream:
    """Without seeds TensorFlow picks new ones each time. We use the node's name, so runs repeat."""

    def make() -> Stream:
        if seed or seed2:
            return Stream(seed, seed2)
        digest = hashlib.sha256(ctx.name.encode()).digest()
        return Stream(int.from_bytes(digest[:8], "little"), int.from_bytes(digest[8:16], "little"))

    return ctx.private(make)


def _draw_seeds(d: Draw) -> dict[str, int]:
    seed2 = d.choice((0, d.integer(1, 1000), -d.integer(1, 2**50)))
    return {"seed": d.integer(1, 2**50 if d.flip(0.2) else 1000), "seed2": seed2}


def _draw_shape(d: Draw) -> Array:
    """The operand is the shape, which can't be just any values, so only its type is used."""
    return np.array(d.shape(), d.operand(1).dtype)


def _make_floats(d: Draw) -> Sample:
    dtype = dtypes.float32 if d.flip() else d.choice(FLOATS)
    return Sample(_draw_shape(d), dtype=dtype, **_draw_seeds(d))


def _float_op(name: str, draw: Distribution, traits: Trait) -> None:
    @op(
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
    )
    def kernel(shape: Array, *, dtype: DType, seed: int, seed2: int, ctx: Context) -> Array:
        return draw(_stream(ctx, seed, seed2), shape, dtype)


_float_op("RandomUniform", philox.uniform, Trait.RANDOM | Trait.EXACT)
_float_op("RandomStandardNormal", philox.normal, Trait.RANDOM)
_float_op("TruncatedNormal", philox.truncated_normal, Trait.RANDOM)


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
    return philox.integers(_stream(ctx, seed, seed2), shape, minval, maxval)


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

"""Random ops whose seed is an input. They are pure, and give the bits of TensorFlow's CPU kernels.

None is generated: a compiler such as XLA may draw other bits from the same seed.
"""

from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, INDICES, Array, DType
from grapple.ops.array.index_inputs import read_int, read_ints
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import scalar_shape, shape_from_value
from grapple.ops.signature import INDEX, types
from grapple.ops.state import philox
from grapple.ops.state.philox import Distribution, Stream

_PHILOX, _ANY_ALGORITHM = 1, 3
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_SEED = types(INDICES, dtypes.int64)
_FLOAT = types(FLOATS, dtypes.float32)
_KEYED = "shape: Tshape, key: uint64, counter: uint64, alg: int32"
_KEYED_RANKS = {"shape": 1, "key": 1, "counter": 1, "alg": 0}
_FROM_SEED: dict[str, Any] = {"Tseed": _SEED, "traits": Trait.EXACT, "ranks": {"seed": 1}}


@op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed -> key: uint64, counter: uint64",
    infer=lambda _: ((1,), (2,)),
    **_FROM_SEED,
)
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    """The seed numbers a block under a fixed key, so that similar seeds give unrelated streams."""
    low, high = read_ints(seed, "the seed", 2)
    stream = Stream(_SCRAMBLING_KEY, high, low)
    key, start = philox.bits(stream, np.array([2]), dtypes.uint64)
    return np.array([key], np.uint64), np.array([0, start], np.uint64)


@op("StatelessRandomGetAlg", "-> alg: int32", traits=Trait.STATEFUL, infer=scalar_shape)
def algorithm() -> Array:
    return np.array(_PHILOX, np.int32)


@op(
    "StatelessRandomGetKeyCounterAlg",
    "seed: Tseed -> key: uint64, counter: uint64, alg: int32",
    infer=lambda _: ((1,), (2,), ()),
    **_FROM_SEED,
)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, ...]:
    return *key_and_counter(seed), algorithm()


def _keyed(key: Array, counter: Array, alg: Array) -> Stream:
    require(read_int(alg, "alg") in (_PHILOX, _ANY_ALGORITHM), "a CPU has only Philox")
    low, high = read_ints(counter, "the counter")[:2]
    return Stream(read_ints(key, "the key", 1)[0], high, low)


def _seeded(seed: Array) -> Stream:
    return _keyed(*key_counter_and_algorithm(seed))


def _versions(name: str, draw: Distribution, traits: Trait) -> None:
    """The first version takes a seed, and the second what `key_and_counter` makes of one."""
    record: dict[str, Any] = {"dtype": _FLOAT, "traits": traits, "infer": shape_from_value}

    @op(
        name,
        "shape: T, seed: Tseed -> output: dtype",
        T=INDEX,
        Tseed=_SEED,
        ranks={"shape": 1, "seed": 1},
        **record,
    )
    def seeded(shape: Array, seed: Array, *, dtype: DType) -> Array:
        return draw(_seeded(seed), shape, dtype)

    @op(f"{name}V2", f"{_KEYED} -> output: dtype", Tshape=INDEX, ranks=_KEYED_RANKS, **record)
    def keyed(shape: Array, *state: Array, dtype: DType) -> Array:
        return draw(_keyed(*state), shape, dtype)


_versions("StatelessRandomUniform", philox.uniform, Trait.EXACT)
_versions("StatelessRandomNormal", philox.normal, Trait.NONE)
_versions("StatelessTruncatedNormal", philox.truncated_normal, Trait.NONE)


@op(
    "StatelessRandomUniformFullIntV2",
    f"{_KEYED} -> output: dtype",
    dtype=types((*INDICES, dtypes.uint32, dtypes.uint64), dtypes.uint64),
    Tshape=INDEX,
    traits=Trait.EXACT,
    ranks=_KEYED_RANKS,
    infer=shape_from_value,
)
def keyed_bits(shape: Array, *state: Array, dtype: DType) -> Array:
    return philox.bits(_keyed(*state), shape, dtype)


@op(
    "StatelessRandomUniformInt",
    "shape: T, seed: Tseed, minval: dtype, maxval: dtype -> output: dtype",
    dtype=INDICES,
    T=INDICES,
    Tseed=_SEED,
    traits=Trait.EXACT,
    ranks={"shape": 1, "seed": 1, "minval": 0, "maxval": 0},
    infer=shape_from_value,
)
def seeded_integers(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    return philox.integers(_seeded(seed), shape, minval, maxval)


@op(
    "StatelessRandomUniformIntV2",
    f"{_KEYED}, minval: dtype, maxval: dtype -> output: dtype",
    dtype=INDICES,
    Tshape=INDEX,
    traits=Trait.EXACT,
    ranks=_KEYED_RANKS | {"minval": 0, "maxval": 0},
    infer=shape_from_value,
)
def keyed_integers(
    shape: Array, key: Array, counter: Array, alg: Array, minval: Array, maxval: Array
) -> Array:
    return philox.integers(_keyed(key, counter, alg), shape, minval, maxval)

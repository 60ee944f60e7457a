"""Ops that read shapes, or compute with shapes and permutations as values."""

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_int, read_ints
from grapple.ops.context import Handle
from grapple.ops.numerics import normalize_axis, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample, unary
from grapple.ops.shapes import Static, same_shape, scalar_shape
from grapple.ops.signature import ANY, INDEX, Attr


def _make_query(d: Draw) -> Sample:
    return Sample(d.operand(), out_type=d.index(0).dtype)


@op(
    "Shape",
    "input: T -> output: out_type",
    T=ANY,
    out_type=INDEX,
    traits=Trait.EXACT | Trait.NEVER_FAILS | Trait.SHAPE_ONLY,
    infer=lambda x: (x.rank,),
    make=_make_query,
)
def shape(x: Array | Handle, *, out_type: DType) -> Array:
    return np.array(x.shape, out_type)


def _make_shape_n(d: Draw) -> Sample:
    inputs = [d.operand(), *[d.tensor(d.shape()) for _ in range(d.integer(0, 2))]]
    return Sample(d.shuffled(inputs), out_type=d.index(0).dtype)


@op(
    "ShapeN",
    "input: N * T -> output: N * out_type",
    N=Attr("int", minimum=1),
    T=ANY,
    out_type=INDEX,
    traits=Trait.EXACT | Trait.SHAPE_ONLY,
    infer=lambda inputs: [(x.rank,) for x in inputs],
    make=_make_shape_n,
)
def shape_n(inputs: list[Array | Handle], *, out_type: DType) -> list[Array]:
    return [np.array(x.shape, out_type) for x in inputs]


@op(
    "Size",
    "input: T -> output: out_type",
    T=ANY,
    out_type=INDEX,
    traits=Trait.EXACT | Trait.NEVER_FAILS | Trait.SHAPE_ONLY,
    infer=scalar_shape,
    make=_make_query,
)
def size(x: Array | Handle, *, out_type: DType) -> Array:
    require(x.size < 2**31 or out_type == dtypes.int64, "the size needs out_type int64")
    return np.array(x.size, out_type)


@op(
    "Rank",
    "input: T -> output: int32",
    T=ANY,
    traits=Trait.EXACT | Trait.NEVER_FAILS | Trait.SHAPE_ONLY,
    infer=scalar_shape,
    make=unary,
)
def rank(x: Array | Handle) -> Array:
    return np.array(x.ndim, dtypes.int32)


def _make_permutation(d: Draw) -> Sample:
    return Sample(np.array(d.shuffled(range(len(d.operand(1)))), d.dtype))


@op(
    "InvertPermutation",
    "x: T -> y: T",
    T=INDEX,
    traits=Trait.EXACT,
    ranks={"x": 1},
    infer=same_shape,
    make=_make_permutation,
    inverse="InvertPermutation",
)
def invert_permutation(x: Array) -> Array:
    require(sorted(read_ints(x, "x")) == list(range(x.size)), "x is not a permutation")
    return x.argsort().astype(x.dtype)


def _aligned(s0: Array, s1: Array) -> list[tuple[int, int]]:
    """The pairs of dimensions that meet when two shapes broadcast."""
    a, b = read_ints(s0, "s0"), read_ints(s1, "s1")
    pairs = list(zip([1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b))
    if not all(p == q or p == 1 or q == 1 for p, q in pairs):
        raise ValueError(f"shapes {a} and {b} don't broadcast")
    return pairs


def _make_shape_pair(d: Draw) -> Sample:
    dims = d.operand().shape
    return Sample(*[np.array(s, d.dtype) for s in d.shuffled([dims, d.broadcastable(dims)])])


def _longer_shape(s0: Static, s1: Static) -> Shape:
    a, b = s0.dim(0), s1.dim(0)
    return (None if a is None or b is None else max(a, b),)


@op(
    "BroadcastArgs",
    "s0: T, s1: T -> r0: T",
    T=INDEX,
    traits=Trait.EXACT | Trait.COMMUTATIVE,
    ranks={"s0": 1, "s1": 1},
    infer=_longer_shape,
    make=_make_shape_pair,
)
def broadcast_args(s0: Array, s1: Array) -> Array:
    return np.array([q if p == 1 else p for p, q in _aligned(s0, s1)], s0.dtype)


@op(
    "BroadcastGradientArgs",
    "s0: T, s1: T -> r0: T, r1: T",
    T=INDEX,
    traits=Trait.EXACT,
    ranks={"s0": 1, "s1": 1},
    infer=lambda s0, s1: [(None,), (None,)],
    make=_make_shape_pair,
)
def broadcast_gradient_args(s0: Array, s1: Array) -> list[Array]:
    """Lists every unit dimension, broadcast or not, except that equal shapes list nothing."""
    pairs = [] if s0.ndim == 1 and s0.tolist() == s1.tolist() else _aligned(s0, s1)
    return [
        np.array([axis for axis, pair in enumerate(pairs) if pair[side] == 1], s0.dtype)
        for side in (0, 1)
    ]


def _make_concat_offset(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axis = d.axis(x)
    shapes = [d.index(x.shape)]
    for _ in range(d.integer(1, 3)):
        shapes.append(shapes[0].copy())
        shapes[-1][axis] = d.integer(0, 4)
    return Sample(np.array(axis, dtypes.int32), shapes)


@op(
    "ConcatOffset",
    "concat_dim: int32, shape: N * shape_type -> offset: N * shape_type",
    N=Attr("int", minimum=2),
    shape_type=INDEX,
    traits=Trait.EXACT,
    infer=lambda axis, shapes: [s.shape for s in shapes],
    make=_make_concat_offset,
)
def concat_offset(concat_dim: Array, shapes: list[Array]) -> list[Array]:
    table = np.array([read_ints(s, "each shape", shapes[0].size) for s in shapes], shapes[0].dtype)
    axis = normalize_axis(read_int(concat_dim, "concat_dim"), table.shape[1])
    offsets = np.zeros(table.shape, table.dtype)
    offsets[1:, axis] = table[:-1, axis].cumsum()
    table[:, axis] = 0
    require((table == table[0]).all(), "the shapes may differ only along concat_dim")
    return list(offsets)

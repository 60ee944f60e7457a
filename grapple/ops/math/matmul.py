"""Matrix products, single and in batches."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size, check_work
from grapple.model import dtypes
from grapple.model.dtypes import COMPLEX, FLOATS, INDICES, Array, Computed, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.context import Context
from grapple.ops.math.accumulation import sum_is_defined
from grapple.ops.math.elementwise import SAFE_ELEMENTS, tame
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, broadcast_shapes, same_dim, unify

PRODUCT_TYPES = Group(FLOATS, INDICES, COMPLEX)
_BLOCK = 1 << 19  # weights that are held as float64 at a time
_SPLIT_FROM = 32_768  # multiply-adds


def _product(a: Array, b: Array) -> Computed:
    if a.itemsize != 2:
        return a @ b
    return (widen(a) @ widen(b)).astype(a.dtype)


def _product_noise(a: Array, b: Array) -> Array:
    left, parts = magnitude(a), np.array_split(b, 1 + b.size // _BLOCK, axis=-1)
    sizes = np.concatenate([left @ magnitude(part) for part in parts], axis=-1)
    return sum_noise(sizes, widen(a) @ widen(b), a.shape[-1])


def _product_defined(a: Array, b: Array) -> bool:
    return tame(a, b) and sum_is_defined(np.matmul, a, b)


def _draw_factors(d: Draw, x: Array, batch: tuple[int, ...], flags: tuple[str, str]) -> Sample:
    """Puts `x` on either side of a product, with a factor of these batch dimensions."""
    flip_left, flip_right, x_is_left = d.flip(0.3), d.flip(0.3), d.flip(0.75)
    inner = x.shape[-1 if (not flip_left if x_is_left else flip_right) else -2]
    outer = inner if inner < 7 and d.flip(0.3) else d.size()
    inner_last = flip_right if x_is_left else not flip_left
    other = d.tensor((*batch, outer, inner) if inner_last else (*batch, inner, outer))
    factors = (x, other) if x_is_left else (other, x)
    return Sample(*factors, **dict(zip(flags, (flip_left, flip_right))))


def _with_hints(d: Draw, sample: Sample, *hints: str) -> Sample:
    """Now and then sets an attr that marks a product as a gradient. No kernel reads those."""
    if d.flip(0.05):
        sample.attrs[d.choice(hints)] = True
    return sample


def _make_matmul(d: Draw) -> Sample:
    sample = _draw_factors(d, d.operand(2), (), ("transpose_a", "transpose_b"))
    return _with_hints(d, sample, "grad_a", "grad_b")


def matmul_shape(a: Static, b: Static, *, transpose_a: bool, transpose_b: bool) -> Shape:
    same_dim("the inner dimensions", a.dims(2)[not transpose_a], b.dims(2)[transpose_b])
    return a.dims(2)[transpose_a], b.dims(2)[not transpose_b]


def matmul_noise(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return _product_noise(a.T if transpose_a else a, b.T if transpose_b else b)


def matmul_defined(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> bool:
    return _product_defined(a.T if transpose_a else a, b.T if transpose_b else b)


@op(
    "MatMul",
    "a: T, b: T -> product: T",
    transpose_a=False,
    transpose_b=False,
    T=PRODUCT_TYPES,
    grad_a=False,
    grad_b=False,
    infer=matmul_shape,
    make=_make_matmul,
    noise=matmul_noise,
    defined=matmul_defined,
    traits=Trait.NEVER_FAILS,
    family="matmul",
)
def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Computed:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"expected two matrices, not shapes {list(a.shape)} and {list(b.shape)}")
    if transpose_a:
        a = a.T
    if transpose_b:
        b = b.T
    if a.size * b.shape[1] > SAFE_ELEMENTS or not a.size:
        check_tensor_size((len(a), b.shape[1]), a.itemsize)
        check_work(a.size * b.shape[1])
    return _product(a, b)


def _adjoint(x: Array, wanted: bool) -> Array:
    require(x.ndim >= 2, "each factor must have a rank of at least 2")
    if not wanted:
        return x
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def _batch_shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    same_dim("the inner dimensions", x.dim(-2 if adj_x else -1), y.dim(-1 if adj_y else -2))
    if x.shape is None or y.shape is None:
        return None
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2]) or ()
    return *batch, x.shape[-1 if adj_x else -2], y.shape[-2 if adj_y else -1]


def _equal_batch_shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    unify([x.shape and x.shape[:-2], y.shape and y.shape[:-2]])
    return _batch_shape(x, y, adj_x=adj_x, adj_y=adj_y)


def _batch_noise(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    return _product_noise(_adjoint(x, adj_x), _adjoint(y, adj_y))


def _batch_defined(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> bool:
    return _product_defined(_adjoint(x, adj_x), _adjoint(y, adj_y))


def batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool, ctx: Context) -> Computed:
    x, y = _adjoint(x, adj_x), _adjoint(y, adj_y)
    batch = x.shape[:-2]
    if batch != y.shape[:-2]:
        batch = np.broadcast_shapes(batch, y.shape[:-2])
    shape = (*batch, x.shape[-2], y.shape[-1])
    check_tensor_size(shape, x.itemsize)
    check_work(prod(shape) * x.shape[-1])
    if prod(shape) * x.shape[-1] < _SPLIT_FROM or prod(batch) < 2 or ctx.workers < 2:
        return _product(x, y)
    return _product_in_slices(x, y, batch, ctx)


def _product_in_slices(x: Array, y: Array, batch: tuple[int, ...], ctx: Context) -> Array:
    """Splits the longest batch axis among the workers."""
    length = max(batch)
    axis, count = batch.index(length), min(ctx.workers, length)
    left, right = (
        np.array_split(np.broadcast_to(z, batch + z.shape[-2:]), count, axis) for z in (x, y)
    )
    return np.concatenate(ctx.map(_product_of_pair, zip(left, right)), axis)


def _product_of_pair(pair: tuple[Array, Array]) -> Computed:
    with np.errstate(all="ignore"):  # Another thread doesn't inherit the caller's setting.
        return _product(*pair)


def _make_batch(d: Draw, broadcast: bool = True) -> Sample:
    x = d.operand(min_rank=2 if d.flip(0.2) else 3)
    batch = d.broadcastable(x.shape[:-2]) if broadcast else x.shape[:-2]
    return _with_hints(d, _draw_factors(d, x, batch, ("adj_x", "adj_y")), "grad_x", "grad_y")


def _batched(
    name: str, arguments: str = "x: T, y: T -> output: T", **record: Any
) -> Callable[[Callable[..., Computed]], Callable[..., Computed]]:
    flags = dict.fromkeys(("adj_x", "adj_y", "grad_x", "grad_y"), False)
    shared = {"infer": _batch_shape, "noise": _batch_noise, "defined": _batch_defined}
    return op(
        name,
        arguments,
        family="matmul",
        ranks=dict.fromkeys("xy", at_least(2)),
        **{**flags, **shared, **record},
    )


@_batched(
    "BatchMatMul",
    T=PRODUCT_TYPES,
    imported=_equal_batch_shape,
    make=lambda d: _make_batch(d, broadcast=False),
)
def batch_matmul_v1(x: Array, y: Array, *, adj_x: bool, adj_y: bool, ctx: Context) -> Computed:
    require(x.shape[:-2] == y.shape[:-2], "the batch dimensions must be equal")
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y, ctx=ctx)


_batched("BatchMatMulV2", T=Group(PRODUCT_TYPES, dtypes.int16), make=_make_batch)(batch_matmul)

_BYTES = (dtypes.int8, dtypes.uint8)
_V3_OUTPUTS = Group(dtypes.float32, dtypes.float64, "bfloat16", INDICES, dtypes.int16, COMPLEX)


@cache
def _v3_kernels() -> dict[tuple[DType, DType], DType]:
    """The result type for each pair of factor types that TensorFlow has a kernel for."""
    return {
        **{(dtype, dtype): dtype for dtype in _V3_OUTPUTS},
        **{(a, b): dtypes.int32 for a in _BYTES for b in _BYTES},
        **{(a, dtypes.bfloat16): dtypes.bfloat16 for a in _BYTES},
        **{(dtypes.bfloat16, b): dtypes.bfloat16 for b in _BYTES},
    }


def _make_mixed(d: Draw) -> Sample:
    x = d.operand(min_rank=2 if d.flip(0.2) else 3)
    other = d.choice([b for a, b in _v3_kernels() if a == x.dtype])
    adj_x, adj_y = d.flip(0.3), d.flip(0.3)
    matrix = (x.shape[-2 if adj_x else -1], d.size())
    y = d.tensor((*d.broadcastable(x.shape[:-2]), *(matrix[::-1] if adj_y else matrix)), other)
    sample = Sample(x, y, adj_x=adj_x, adj_y=adj_y, Tout=_v3_kernels()[x.dtype, other])
    return _with_hints(d, sample, "grad_x", "grad_y")


@_batched(
    "BatchMatMulV3",
    "x: Ta, y: Tb -> output: Tout",
    Ta=Group(_V3_OUTPUTS, _BYTES),
    Tb=Group(_V3_OUTPUTS, _BYTES),
    Tout=_V3_OUTPUTS,
    make=_make_mixed,
)
def batch_matmul_v3(
    x: Array, y: Array, *, Ta: DType, Tb: DType, Tout: DType, adj_x: bool, adj_y: bool, ctx: Context
) -> Computed:
    fits = (Ta, Tb) in _v3_kernels() and _v3_kernels()[Ta, Tb] == Tout
    require(fits, "TensorFlow has no kernel for this mix of Ta, Tb and Tout")
    x, y = x.astype(Tout, copy=False), y.astype(Tout, copy=False)
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y, ctx=ctx)

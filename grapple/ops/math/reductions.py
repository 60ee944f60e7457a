"""Ops that combine the elements along axes: reductions, the places of extremes, and scans."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import INDICES, NUMBERS, REALS, Array, Computed, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.math.accumulation import (
    divide_by_count,
    mean_is_defined,
    product_is_defined,
    product_noise,
    reduction_type,
    running_sum_noise,
    sum_is_defined,
)
from grapple.ops.math.elementwise import Kernel, tame
from grapple.ops.numerics import magnitude, normalize_axis, require, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_most, same_shape, size_of
from grapple.ops.signature import INDEX, types

Axes = tuple[int, ...]


def _axes(indices: Array) -> Axes:
    return tuple(indices.ravel().tolist())


def _count(x: Array, axes: Axes) -> int:
    return prod([x.shape[axis] for axis in axes])


def _folding(ufunc: Any) -> Kernel:
    def fold(x: Array, axes: Axes, keep: bool) -> Computed:
        if x.itemsize != 2:
            return ufunc.reduce(x, axes, x.dtype, keepdims=keep)
        return ufunc.reduce(widen(x), axes, keepdims=keep).astype(x.dtype)

    return fold


_sum = _folding(np.add)
_prod = _folding(np.multiply)


def _mean(x: Array, axes: Axes, keep: bool) -> Computed:
    # TensorFlow adds narrow integers in 64 bits here, as NumPy does.
    total = widen(x).sum(axes, keepdims=keep)
    count = _count(x, axes)
    if not count and x.dtype.kind == "c":
        return total  # The mean of nothing is NaN for real types only.
    return divide_by_count(total, count).astype(x.dtype, copy=False)


def _norm(x: Array, axes: Axes, keep: bool) -> Computed:
    wide = x if x.dtype == dtypes.float16 else widen(x)  # TensorFlow's squares overflow too.
    squares = _sum(wide * wide.conj(), axes, keep)
    return np.sqrt(squares.astype(np.float64) if x.dtype.kind in "iu" else squares).astype(x.dtype)


def _max(x: Array, axes: Axes, keep: bool) -> Computed:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return x.max(axes, keepdims=keep, initial=lowest)


def _min(x: Array, axes: Axes, keep: bool) -> Computed:
    highest = np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf
    return x.min(axes, keepdims=keep, initial=highest)


def _reduced_shape(x: Static, indices: Static, *, keep_dims: bool) -> Shape:
    axes = indices.ints()
    if x.shape is None:
        return None
    if axes is None:
        if keep_dims:
            return tuple(1 if dim == 1 else None for dim in x.shape)
        count = size_of(indices.shape)
        return None if count is None else (None,) * (len(x.shape) - count)
    gone = {normalize_axis(axis, len(x.shape)) for axis in axes}
    if keep_dims:
        return tuple(1 if axis in gone else dim for axis, dim in enumerate(x.shape))
    return tuple(dim for axis, dim in enumerate(x.shape) if axis not in gone)


def _make_reduction(d: Draw) -> Sample:
    x = d.operand()
    roll = d.random()
    axes: Any
    if roll < 0.2:
        axes = list(range(x.ndim))
    elif roll < 0.29 or not x.ndim:
        axes = [axis for axis, dim in enumerate(x.shape) if dim == 1 and d.flip(0.8)]
    elif roll < 0.75:
        axes = d.axis(x) if d.flip() else [d.axis(x)]
    else:
        chosen = d.shuffled(range(x.ndim))[: d.integer(1, x.ndim)]
        axes = [axis - x.ndim if d.flip(0.3) else axis for axis in chosen]
    return Sample(x, d.index(axes), keep_dims=d.flip(0.4))


def _defined(rule: Kernel, fold: Kernel) -> Kernel:
    return lambda x, indices: rule(lambda terms: fold(terms, _axes(indices), False), x)


_prod_defined = _defined(product_is_defined, _prod)


def _sum_noise(x: Array, indices: Array, *, keep_dims: bool, T: DType) -> Computed:
    axes = _axes(indices)
    sizes, total = _sum(magnitude(x), axes, keep_dims), _sum(widen(x), axes, keep_dims)
    return running_sum_noise(sizes, total, _count(x, axes), reduction_type(T))


def _mean_noise(x: Array, indices: Array, *, keep_dims: bool, T: DType) -> Computed:
    return _sum_noise(x, indices, keep_dims=keep_dims, T=T) / _count(x, _axes(indices))


def _prod_noise(x: Array, indices: Array, *, keep_dims: bool) -> Computed:
    axes = _axes(indices)
    return product_noise(_prod(x, axes, keep_dims), _count(x, axes))


def _norm_noise(x: Array, indices: Array, *, keep_dims: bool, T: DType) -> Computed:
    axes = _axes(indices)
    norm = _norm(magnitude(x), axes, keep_dims)
    if dtypes.is_inexact(T) and dtypes.float16 != T:  # TensorFlow flushes a subnormal square.
        eps, tiny, _ = dtypes.limits(T)
        norm = norm + (norm > 0) * tiny / np.fmax(norm, tiny**0.5) / eps
    return running_sum_noise(norm, norm, _count(x, axes), reduction_type(T))


def _reduction(name: str, reduce: Kernel, allowed: Sequence[DType] | None, **record: Any) -> None:
    kind = "bool" if allowed is None else "T"
    if allowed is not None:
        record["T"] = allowed

    @op(
        name,
        f"input: {kind}, reduction_indices: Tidx -> output: {kind}",
        keep_dims=False,
        Tidx=INDEX,
        ranks={"reduction_indices": at_most(1)},
        needs_values=("reduction_indices",),
        infer=_reduced_shape,
        make=_make_reduction,
        **{"family": "reduce", **record},
    )
    def kernel(x: Array, indices: Array, *, keep_dims: bool) -> Computed:
        axes = _axes(indices)
        if not x.size:
            gone = {normalize_axis(axis, x.ndim) for axis in axes}
            check_tensor_size([n for i, n in enumerate(x.shape) if i not in gone], x.itemsize)
        result = reduce(x, axes, keep_dims)
        if result.size == x.size and reduce is not _norm:
            return x.reshape(result.shape)  # TensorFlow computes nothing here, and so keeps -0.
        return result


_reduction("Sum", _sum, NUMBERS, noise=_sum_noise, defined=_defined(sum_is_defined, _sum))
_reduction(
    "Mean",
    _mean,
    NUMBERS,
    noise=_mean_noise,
    defined=_defined(mean_is_defined, _sum),
    promised=lambda x, axes: x.size,
)
_reduction("Prod", _prod, NUMBERS, noise=_prod_noise, defined=_prod_defined)
_reduction("EuclideanNorm", _norm, NUMBERS, noise=_norm_noise, defined=tame)
_reduction("Max", _max, REALS, traits=Trait.EXACT | Trait.CLAMPS, family="extreme")
_reduction("Min", _min, REALS, traits=Trait.EXACT | Trait.CLAMPS, family="extreme")
_reduction("All", _folding(np.logical_and), None, traits=Trait.EXACT)
_reduction("Any", _folding(np.logical_or), None, traits=Trait.EXACT)


def _one_axis(x: Array, axis: Array) -> int:
    require(axis.ndim == 0, "the axis must be a scalar")
    return normalize_axis(int(axis), x.ndim)


def _imported_extreme(x: Static, axis: Static) -> Shape:
    """Import reads the axis only for a matrix or more."""
    return () if x.rank in (0, 1) else _reduced_shape(x, axis, keep_dims=False)


def _extreme(name: str, start: int, indices: tuple[DType, ...], outputs: tuple[DType, ...]) -> None:
    find, bound = (np.argmax, np.maximum) if start < 0 else (np.argmin, np.minimum)

    def make(d: Draw) -> Sample:
        x = d.operand(min_rank=1)
        output_type = d.choice(outputs if d.flip(0.2) else INDICES)
        return Sample(x, d.index(d.axis(x)), output_type=output_type)

    def has_no_tie(x: Array, axis: Array) -> bool:
        along = _one_axis(x, axis)
        return bool(((x == bound.reduce(x, along, keepdims=True)).sum(along) == 1).all())

    @op(
        name,
        "input: T, dimension: Tidx -> output: output_type",
        T=Group(REALS, dtypes.bool_),
        Tidx=types(indices, dtypes.int32),
        output_type=types(outputs, dtypes.int64),
        traits=Trait.EXACT,
        family="extreme",
        ranks={"dimension": 0},
        infer=lambda x, axis: _reduced_shape(x, axis, keep_dims=False),
        imported=_imported_extreme,
        make=make,
        defined=lambda x, axis: not (x != x).any(),
        promised=has_no_tie,
    )
    def kernel(x: Array, axis: Array, *, output_type: DType) -> Computed:
        if dtypes.is_inexact(x.dtype):
            # The search starts from the far end of the finite range, so an infinity ties with it.
            x = bound(widen(x), start * dtypes.limits(x.dtype).max)
        return find(x, _one_axis(x, axis)).astype(output_type)


_extreme("ArgMax", -1, (*INDICES, dtypes.int16), (*INDICES, dtypes.int16, dtypes.uint16))
_extreme("ArgMin", 1, INDICES, INDICES)


def _scan(ufunc: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    before = (slice(None),) * axis
    order = (*before, slice(None, None, -1 if reverse else 1))
    result = ufunc.accumulate(x[order], axis, x.dtype)
    if exclusive:
        result[*before, 1:] = result[*before, :-1]
        result[*before, :1] = ufunc.identity
    return result[order]


def _make_scan(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    return Sample(x, d.index(d.axis(x)), exclusive=d.flip(0.3), reverse=d.flip(0.3))


def _cumsum_noise(x: Array, axis: Array, *, exclusive: bool, reverse: bool, T: DType) -> Computed:
    along = _one_axis(x, axis)
    sizes, totals = (_scan(np.add, y, along, exclusive, reverse) for y in (magnitude(x), widen(x)))
    return running_sum_noise(sizes, totals, x.shape[along], T)


def _cumprod_noise(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Computed:
    along = _one_axis(x, axis)
    return product_noise(_scan(np.multiply, x, along, exclusive, reverse), x.shape[along])


def _cumprod_defined(x: Array, axis: Array) -> bool:
    return x.dtype.kind != "c" or bool(_prod_defined(x, axis))


def _cumulative(name: str, ufunc: np.ufunc, **record: Any) -> None:
    @op(
        name,
        "x: T, axis: Tidx -> out: T",
        exclusive=False,
        reverse=False,
        T=NUMBERS,
        Tidx=INDEX,
        infer=same_shape,
        make=_make_scan,
        **record,
    )
    def kernel(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
        return _scan(ufunc, x, _one_axis(x, axis), exclusive, reverse)


_cumulative("Cumsum", np.add, noise=_cumsum_noise)
_cumulative("Cumprod", np.multiply, noise=_cumprod_noise, defined=_cumprod_defined)

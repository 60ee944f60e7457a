"""Reductions over the rows that share a segment id."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import FLOATS, INDICES, NUMBERS, REALS, Array, Computed, DType
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import static_size
from grapple.ops.math.accumulation import (
    divide_by_count,
    mean_is_defined,
    product_is_defined,
    product_noise,
    running_sum_noise,
    sum_is_defined,
)
from grapple.ops.math.elementwise import Kernel
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, common_shape, row_shape
from grapple.ops.signature import INDEX


class Segments(NamedTuple):
    """Rows, the segment of each, and how many segments there are."""

    rows: Array
    ids: Array
    total: int

    def fold(self, ufunc: np.ufunc, start: Any, rows: Array | None = None) -> Array:
        """Combines each segment's rows, or else those of `rows`, beginning with `start`."""
        rows = widen(self.rows) if rows is None else rows
        shape = (self.total, *rows.shape[1:])
        check_tensor_size(shape, rows.itemsize)
        result = np.full(shape, start, rows.dtype)
        if result.size:
            ufunc.at(result, self.ids, rows)
        return result

    def lengths(self) -> Array:
        """How many rows each segment has, in a shape that broadcasts with the result."""
        check_tensor_size((self.total,), 8)
        lengths = np.bincount(self.ids, minlength=self.total)
        return lengths.reshape((self.total,) + (1,) * (self.rows.ndim - 1))

    def longest(self) -> int:
        return int(self.lengths().max(initial=0))


def _sorted(data: Array, ids: Array) -> Segments:
    require(ids.ndim == 1 and data.shape[:1] == ids.shape, "there must be one segment id per row")
    if not ids.size:
        return Segments(data, ids, 0)
    require(
        ids[0] >= 0 and (ids[1:] >= ids[:-1]).all(), "segment ids must be sorted and at least 0"
    )
    return Segments(data, ids, int(ids[-1]) + 1)


def _unsorted(data: Array, ids: Array, count: Array) -> Segments:
    require(count.ndim == 0 and count >= 0, "num_segments must be a scalar of at least 0")
    require(data.shape[: ids.ndim] == ids.shape, "data's shape must begin with that of the ids")
    rows, ids = data.reshape(ids.size, *data.shape[ids.ndim :]), ids.ravel()
    require(not data.size or (ids < count).all(), "a segment id is past num_segments")
    kept = (ids >= 0) & (ids < count)
    return Segments(rows[kept], ids[kept], int(count))


def _sparse(data: Array, indices: Array, ids: Array) -> Segments:
    require(data.ndim and indices.ndim == 1, "data must have rows, and indices must be a vector")
    require(((indices >= 0) & (indices < len(data))).all(), "an index is out of range")
    check_tensor_size((len(indices), *data.shape[1:]), data.itemsize)
    return _sorted(data[indices], ids)


def _sparse_counted(data: Array, indices: Array, ids: Array, count: Array) -> Segments:
    rows, ids, least = _sparse(data, indices, ids)
    require(count.ndim == 0 and count >= least, "num_segments must be a scalar above every id")
    return Segments(rows, ids, int(count))


def _sum(segments: Segments) -> Array:
    return segments.fold(np.add, 0)


def _prod(segments: Segments) -> Array:
    return segments.fold(np.multiply, 1)


def _mean(segments: Segments) -> Computed:
    return divide_by_count(_sum(segments), np.maximum(segments.lengths(), 1))


def _sqrt_n(segments: Segments) -> Computed:
    return _sum(segments) / np.sqrt(np.maximum(segments.lengths(), 1))


def _sorted_extreme(ufunc: np.ufunc) -> Kernel:
    """A segment with no rows gives 0."""

    def combine(segments: Segments) -> Array:
        rows, ids, total = segments
        result = tensors.zeros((total, *rows.shape[1:]), rows.dtype)
        present, starts = np.unique(ids, return_index=True)
        result[present] = ufunc.reduceat(rows, starts)
        return result

    return combine


def _unsorted_extreme(ufunc: np.ufunc, end: int) -> Kernel:
    """Every segment starts from one `end` of the finite range, which hides an infinity there."""

    def combine(segments: Segments) -> Array:
        dtype = segments.rows.dtype
        if dtype.kind in "iu":
            return segments.fold(ufunc, np.iinfo(dtype).max if end > 0 else np.iinfo(dtype).min)
        return segments.fold(ufunc, end * dtypes.limits(dtype).max)

    return combine


def _sum_noise(segments: Segments, dtype: DType) -> Array:
    sizes = segments.fold(np.add, 0, magnitude(segments.rows))
    return running_sum_noise(sizes, _sum(segments), segments.longest(), dtype)


def _mean_noise(segments: Segments, dtype: DType) -> Computed:
    return _sum_noise(segments, dtype) / np.maximum(segments.lengths(), 1)


def _sqrt_n_noise(segments: Segments, dtype: DType) -> Computed:
    return _sum_noise(segments, dtype) / np.sqrt(np.maximum(segments.lengths(), 1))


def _prod_noise(segments: Segments, dtype: DType) -> Computed:
    return product_noise(_prod(segments), segments.longest())


def _prod_defined(segments: Segments) -> bool:
    return product_is_defined(partial(segments.fold, np.multiply, 1), segments.rows)


def _mean_defined(segments: Segments) -> bool:
    return mean_is_defined(partial(segments.fold, np.add, 0), segments.rows)


def _sum_defined(segments: Segments) -> bool:
    return sum_is_defined(partial(segments.fold, np.add, 0), segments.rows)


def _no_nan(segments: Segments) -> bool:
    return not (segments.rows != segments.rows).any()


def _rising_ids(d: Draw, count: int) -> Array:
    steps = d.choice(((1,), (0,), (0, 0, 1, 1, 2), (0, 1)))
    rises = [d.choice(steps) if row else int(d.flip(0.15)) for row in range(count)]
    return d.index(np.cumsum(rises))


def _make_sorted(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    return Sample(x, _rising_ids(d, len(x)))


def _make_unsorted(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    if d.flip(0.15):
        return Sample(x, d.index(range(len(x))), d.index(len(x)))
    count, rank = d.size(), 1 if d.flip(0.7) else d.integer(0, x.ndim)
    ids = d.uniform(x.shape[:rank], -d.flip(0.3), count - 1, dtypes.int32)
    return Sample(x, d.index(ids), d.index(count))


def _make_sparse(d: Draw) -> Sample:
    x = d.operand(min_rank=1, empty=False)
    whole = d.flip(0.2)
    indices = range(len(x)) if whole else [d.integer(0, len(x) - 1) for _ in range(d.integer(0, 6))]
    return Sample(x, d.index(indices), _rising_ids(d, len(indices)), sparse_gradient=d.flip(0.1))


def _sorted_shape(data: Static, *indices: Static) -> Shape:
    if data.shape is None:
        return None
    ids = indices[-1].ints()
    return None if ids is None else max(ids, default=-1) + 1, *data.shape[1:]


def _imported_sorted(data: Static, *indices: Static) -> Shape:
    """Import doesn't read the ids."""
    return _sorted_shape(data, Static(None, common_shape(*indices)))


def _unsorted_shape(data: Static, ids: Static, count: Static) -> Shape:
    row = row_shape(data, ids)
    return None if row is None else (static_size(count, "num_segments"), *row)


def _counted_shape(data: Static, indices: Static, ids: Static, count: Static) -> Shape:
    common_shape(indices, ids)
    return None if data.shape is None else (static_size(count, "num_segments"), *data.shape[1:])


class _Layout(NamedTuple):
    """One way to state the segments: the inputs after `data`, and what goes with them."""

    inputs: str
    gather: Callable[..., Segments]
    record: dict[str, Any]


_SORTED = _Layout(
    "segment_ids: Tindices",
    _sorted,
    {
        "Tindices": INDICES,
        "ranks": {"data": at_least(1), "segment_ids": 1},
        "infer": _sorted_shape,
        "imported": _imported_sorted,
        "make": _make_sorted,
    },
)
_UNSORTED = _Layout(
    "segment_ids: Tindices, num_segments: Tnumsegments",
    _unsorted,
    {
        "Tindices": INDICES,
        "Tnumsegments": INDEX,
        "ranks": {"num_segments": 0},
        "infer": _unsorted_shape,
        "make": _make_unsorted,
    },
)
_SPARSE = _Layout(
    "indices: Tidx, segment_ids: Tsegmentids",
    _sparse,
    {
        "Tidx": INDEX,
        "Tsegmentids": INDEX,
        "sparse_gradient": False,
        "ranks": {"data": at_least(1), "indices": 1, "segment_ids": 1},
        "infer": _sorted_shape,
        "imported": _imported_sorted,
        "make": _make_sparse,
    },
)
_SPARSE_COUNTED = _Layout(
    f"{_SPARSE.inputs}, num_segments: Tnumsegments",
    _sparse_counted,
    {
        **{key: _SPARSE.record[key] for key in ("Tidx", "Tsegmentids", "sparse_gradient")},
        "Tnumsegments": INDEX,
        "ranks": _SPARSE.record["ranks"] | {"num_segments": 0},
        "infer": _counted_shape,
    },
)


def _segment(
    name: str,
    layout: _Layout,
    combine: Kernel,
    allowed: Sequence[DType],
    noise: Kernel | None = None,
    defined: Kernel | None = None,
    **record: Any,
) -> None:
    """`combine`, `noise` and `defined` take the `Segments`. An op with no noise is exact."""
    gather = layout.gather

    def kernel(data: Array, *ids: Array) -> Computed:
        return combine(gather(data, *ids)).astype(data.dtype, copy=False)

    op(
        name,
        f"data: T, {layout.inputs} -> output: T",
        T=allowed,
        traits=Trait.NONE if noise else Trait.EXACT,
        family="" if noise else "extreme",
        noise=(lambda *inputs, T: noise(gather(*inputs), T)) if noise else None,
        defined=(lambda *inputs: defined(gather(*inputs))) if defined else None,
        **{**layout.record, **record},
    )(kernel)


_segment("SegmentSum", _SORTED, _sum, NUMBERS, _sum_noise, _sum_defined)
_segment("SegmentMean", _SORTED, _mean, NUMBERS, _mean_noise, _mean_defined)
_segment("SegmentProd", _SORTED, _prod, NUMBERS, _prod_noise, _prod_defined)
_segment("SegmentMax", _SORTED, _sorted_extreme(np.maximum), REALS, defined=_no_nan)
_segment("SegmentMin", _SORTED, _sorted_extreme(np.minimum), REALS, defined=_no_nan)

_segment(
    "UnsortedSegmentSum",
    _UNSORTED,
    _sum,
    NUMBERS,
    _sum_noise,
    _sum_defined,
    Tindices=(*INDICES, dtypes.int16),
)
_segment("UnsortedSegmentProd", _UNSORTED, _prod, NUMBERS, _prod_noise, _prod_defined)
_segment("UnsortedSegmentMax", _UNSORTED, _unsorted_extreme(np.maximum, -1), REALS, defined=_no_nan)
_segment("UnsortedSegmentMin", _UNSORTED, _unsorted_extreme(np.minimum, 1), REALS, defined=_no_nan)

for _suffix, _layout in ("", _SPARSE), ("WithNumSegments", _SPARSE_COUNTED):
    _segment(f"SparseSegmentSum{_suffix}", _layout, _sum, REALS, _sum_noise, _sum_defined)
    _segment(f"SparseSegmentMean{_suffix}", _layout, _mean, FLOATS, _mean_noise, _mean_defined)
    _segment(f"SparseSegmentSqrtN{_suffix}", _layout, _sqrt_n, FLOATS, _sqrt_n_noise, _mean_defined)

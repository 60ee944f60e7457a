"""Ops that sort numbers into bins, and count them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.dtypes import INDICES, Array
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import check_range, read_int, static_size
from grapple.ops.math.accumulation import sum_is_defined
from grapple.ops.numerics import magnitude, require, sum_noise
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_shape
from grapple.ops.sparse.coordinates import check_sparse
from grapple.ops.sparse.ragged import row_ids

_TYPES = (dtypes.float32, dtypes.float64, *INDICES)
# The values, the row of each, and the shape of the result before its axis of bins.
_Rows = tuple[Array, Any, tuple[int, ...]]


def _make_bucketize(d: Draw) -> Sample:
    edges = sorted(d.integer(-6, 6) / 2 for _ in range(d.integer(1, 4)))
    return Sample(d.operand(), boundaries=edges)


@op(
    "Bucketize",
    "input: T -> output: int32",
    T=_TYPES,
    boundaries=list[float],
    traits=Trait.EXACT,
    infer=same_shape,
    make=_make_bucketize,
)
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    """An integer is compared as a float32."""
    edges = np.array(boundaries)
    require(not (edges[1:] < edges[:-1]).any(), "the boundaries must be sorted")
    compared = x.astype(np.float32) if x.dtype.kind == "i" else x
    return np.asarray(edges.searchsorted(compared, "right"), np.int32)


def _count(rows: _Rows, size: Array, weights: Array, binary: bool) -> Array:
    """Empty weights stand for ones. A value past the last bin is left out."""
    (values, owners, outer), bins = rows, read_int(size, "size")
    require(bins >= 0 and (values >= 0).all(), "neither the size nor a value can be negative")
    require(not weights.size or weights.shape == values.shape, "each value needs one weight")
    result, kept = tensors.zeros((*outer, bins), weights.dtype), values < bins
    places = (values.astype(np.int64) + owners * bins)[kept]
    if binary:
        result.reshape(-1)[places] = 1
    else:
        np.add.at(result.reshape(-1), places, weights[kept] if weights.size else 1)
    return result


def _bincount(name: str, arguments: str, rows_of: Callable[..., _Rows], **record: Any) -> None:
    """`rows_of` takes the inputs before `size` and `weights`."""

    def count(inputs: tuple[Array, ...], weights: Array, binary: bool = False) -> Array:
        rows = rows_of(*inputs[:-2])
        if name != "DenseBincount" and weights.size == rows[0].size and not rows[2]:
            weights = weights.reshape(rows[0].shape)
        return _count(rows, inputs[-2], weights, binary)

    def noise(*inputs: Array) -> Array:
        weights = inputs[-1]
        terms = int(count(inputs, np.zeros(0)).max(initial=0)) if weights.size else 0
        return sum_noise(count(inputs, magnitude(weights)), count(inputs, weights), terms)

    def defined(*inputs: Array) -> bool:
        return sum_is_defined(lambda weights: count(inputs, weights), inputs[-1])

    def plain(*inputs: Array) -> Array:
        return count(inputs, inputs[-1])

    def maybe_binary(*inputs: Array, binary_output: bool) -> Array:
        return count(inputs, inputs[-1], binary_output)

    kernel = maybe_binary if "binary_output" in record else plain
    op(name, arguments, T=_TYPES, noise=noise, defined=defined, ranks={"size": 0}, **record)(kernel)


def _dense_rows(x: Array) -> _Rows:
    require(x.ndim <= 2, "the input can have a rank of at most 2")
    return (x, np.arange(len(x))[:, None], (len(x),)) if x.ndim == 2 else (x, 0, ())


def _sparse_rows(indices: Array, values: Array, shape: Array) -> _Rows:
    check_sparse(indices, values, shape)
    if len(shape) == 1:
        return values, 0, ()
    check_range(indices[:, 0], shape[0])
    return values, indices[:, 0], (int(shape[0]),)


def _dense_shape(x: Static, size: Static, _: Static) -> Shape:
    require((x.rank or 0) <= 2, "the input can have a rank of at most 2")
    bins = static_size(size, "size")
    return None if not x.shape else (*x.shape[:-1], bins)


def _make_count(d: Draw, max_rank: int) -> Sample:
    weights, bins = d.operand(min_rank=1, max_rank=max_rank), d.size()
    values = d.uniform(weights.shape, 0, bins, dtypes.int32)
    return Sample(values, np.array(bins, dtypes.int32), d.tensor([0]) if d.flip(0.2) else weights)


_ANY_INDEX: dict[str, Any] = {"Tidx": INDICES, "binary_output": False}

_bincount(
    "Bincount",
    "arr: int32, size: int32, weights: T -> bins: T",
    lambda x: (x, 0, ()),
    infer=lambda x, size, _: (static_size(size, "size"),),
    make=lambda d: _make_count(d, 3),
)
_bincount(
    "DenseBincount",
    "input: Tidx, size: Tidx, weights: T -> output: T",
    _dense_rows,
    infer=_dense_shape,
    needs_values=("size",),
    make=lambda d: Sample(*_make_count(d, 2).inputs, binary_output=d.flip(0.2)),
    **_ANY_INDEX,
)
_bincount(
    "SparseBincount",
    "indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T -> output: T",
    _sparse_rows,
    **_ANY_INDEX,
)
_bincount(
    "RaggedBincount",
    "splits: int64, values: Tidx, size: Tidx, weights: T -> output: T",
    lambda splits, x: (x, row_ids(splits, x.size).reshape(x.shape), (splits.size - 1,)),
    **_ANY_INDEX,
)

"""Gradients of the sparse segment reductions, with which bags of embeddings are trained."""

from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model.dtypes import FLOATS, Array
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import check_range, read_int, static_size
from grapple.ops.math.accumulation import running_sum_noise
from grapple.ops.math.segments import Segments
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import op
from grapple.ops.shapes import Static, at_least
from grapple.ops.signature import INDEX

_INPUTS = "grad: T, indices: Tidx, segment_ids: Tsegmentids"
_RANKS = {"grad": at_least(1), "indices": 1, "segment_ids": 1}
_TYPES: dict[str, Any] = {"T": FLOATS, "Tidx": INDEX, "Tsegmentids": INDEX}


def _dense_shape(gradient: Static, indices: Static, ids: Static, rows: Static) -> Shape:
    return gradient.shape and (static_size(rows, "output_dim0"), *gradient.shape[1:])


def _gradients(name: str, power: float) -> None:
    """The reduction divides by a segment's length to this power. V2 gives only the rows in use."""

    def shares(gradient: Array, indices: Array, ids: Array, rows: Array) -> Segments:
        require(
            gradient.ndim and indices.ndim == 1, "grad needs rows, and indices must be a vector"
        )
        require(ids.shape == indices.shape, "there must be one segment id for each index")
        total = read_int(rows, "output_dim0")
        require(total >= 0, "output_dim0 can't be negative")
        check_range(indices, total)
        check_range(ids, len(gradient))
        check_tensor_size((len(ids), *gradient.shape[1:]), 8)
        taken = widen(gradient)[ids]
        weights = (np.bincount(ids)[ids] ** -power).astype(taken.dtype)
        return Segments((taken.T * weights).T, indices, total)

    def compact(*inputs: Array) -> tuple[Segments, Array]:
        rows, indices, _ = shares(*inputs)
        used, places = np.unique(indices, return_inverse=True)
        return Segments(rows, places, len(used)), used

    def noise(parts: Segments, gradient: Array) -> Array:
        sizes = parts.fold(np.add, 0, magnitude(parts.rows))
        return running_sum_noise(sizes, parts.fold(np.add, 0), parts.longest(), gradient.dtype)

    @op(
        name,
        f"{_INPUTS}, output_dim0: int32 -> output: T",
        ranks=_RANKS | {"output_dim0": 0},
        infer=_dense_shape,
        noise=lambda *inputs: noise(shares(*inputs), inputs[0]),
        **_TYPES,
    )
    def dense(*inputs: Array) -> Array:
        return shares(*inputs).fold(np.add, 0).astype(inputs[0].dtype)

    @op(
        f"{name}V2",
        f"{_INPUTS}, dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx",
        ranks=_RANKS | {"dense_output_dim0": 0},
        infer=lambda gradient, *_: (gradient.shape and (None, *gradient.shape[1:]), (None,)),
        noise=lambda *inputs: (noise(compact(*inputs)[0], inputs[0]), None),
        **_TYPES,
    )
    def sparse(*inputs: Array) -> tuple[Array, Array]:
        parts, used = compact(*inputs)
        return parts.fold(np.add, 0).astype(inputs[0].dtype), used


_gradients("SparseSegmentSumGrad", 0.0)
_gradients("SparseSegmentMeanGrad", 1.0)
_gradients("SparseSegmentSqrtNGrad", 0.5)

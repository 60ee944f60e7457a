"""Sparse tensors: one row of coordinates for each value, and a dense shape."""

from math import prod

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import INDICES, INEXACT, NUMBERS, Array, Computed, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import check_range, read_ints, read_sizes
from grapple.ops.math.accumulation import running_sum_noise
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static
from grapple.ops.signature import ANY, types


def check_sparse(indices: Array, values: Array, shape: Array) -> None:
    require(
        values.ndim == shape.ndim == 1 and indices.shape == (len(values), len(shape)),
        "a sparse tensor needs one index for each value, as long as its shape",
    )


def _filled_shapes(indices: Static, _: Static, shape: Static, __: Static) -> tuple[Shape, ...]:
    return (None, shape.dim(0)), (None,), (None,), (indices.dim(0),)


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64,"
    " output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    T=ANY,
    traits=Trait.EXACT,
    ranks={"indices": 2, "values": 1, "dense_shape": 1, "default_value": 0},
    infer=_filled_shapes,
)
def fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    """The result is sorted by row, and otherwise keeps its order."""
    check_sparse(indices, values, shape)
    require(shape.size and default.ndim == 0, "it takes a shape with rows, and a scalar default")
    (rows,) = read_sizes(shape[:1], "the number of rows")
    check_range(indices[:, 0], rows)
    check_tensor_size((rows, len(shape)), 8)
    is_empty = np.bincount(indices[:, 0], minlength=rows) == 0
    added = np.zeros((np.count_nonzero(is_empty), len(shape)), np.int64)
    added[:, 0] = is_empty.nonzero()[0]
    places = np.concatenate([indices, added])
    order = places[:, 0].argsort(kind="stable")
    filled = np.concatenate([values, np.broadcast_to(default, len(added))])
    return places[order], filled[order], is_empty, order.argsort()[: len(values)].astype(np.int64)


def _fill_gradient_noise(moved_to: Array, gradient: Array) -> tuple[None, Array]:
    rest = np.delete(gradient, moved_to)
    return None, running_sum_noise(magnitude(rest).sum(), widen(rest).sum(), len(rest), rest.dtype)


@op(
    "SparseFillEmptyRowsGrad",
    "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
    T=NUMBERS,
    ranks={"reverse_index_map": 1, "grad_values": 1},
    infer=lambda moved_to, _: (moved_to.shape, ()),
    noise=_fill_gradient_noise,
)
def fill_gradient(moved_to: Array, gradient: Array) -> tuple[Array, Computed]:
    require(moved_to.ndim == gradient.ndim == 1, "both inputs must be vectors")
    check_range(moved_to, len(gradient))
    return gradient[moved_to], widen(np.delete(gradient, moved_to)).sum().astype(gradient.dtype)


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64"
    " -> output_indices: int64, output_shape: int64",
    traits=Trait.EXACT,
    ranks={"input_indices": 2, "input_shape": 1, "new_shape": 1},
    infer=lambda indices, _, new: ((indices.dim(0), new.dim(0)), new.shape),
)
def reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    old, new = read_sizes(shape, "input_shape"), read_ints(new_shape, "new_shape")
    require(indices.shape[1:] == (len(old),), "an index must be as long as input_shape")
    require(min(new, default=0) >= -1 and new.count(-1) < 2, f"{new} is not a shape")
    if -1 in new:
        require(0 not in new, "a size can't be worked out beside a size of 0")
        new[new.index(-1)] = prod(old) // -prod(new)
    require(prod(old) == prod(new) < 2**63, f"shape {list(old)} can't become {new}")
    if list(old) == new:
        return indices, shape
    require(prod(old) or not len(indices), "an empty tensor can't have values")
    result = tensors.zeros((len(indices), len(new)), dtypes.int64)
    if len(indices):
        flat = indices @ np.array([prod(old[i + 1 :]) for i in range(len(old))], np.int64)
        for axis in range(len(new)):
            step = prod(new[axis + 1 :])
            rest = np.fmod(flat, step)
            result[:, axis], flat = (flat - rest) // step, rest
    return result, np.array(new, np.int64)


def _product(
    indices: Array, values: Array, shape: Array, b: Array, adjoint_a: bool, adjoint_b: bool
) -> Array:
    check_sparse(indices, values, shape)
    require(len(shape) == b.ndim == 2, "both tensors must be matrices")
    height, depth = read_sizes(shape, "a_shape")[:: -1 if adjoint_a else 1]
    rows, columns = indices.T[:: -1 if adjoint_a else 1]
    values, b = values.conj() if adjoint_a else values, b.conj().T if adjoint_b else b
    require(depth == len(b), "the inner sizes must be equal")
    result = tensors.zeros((height, b.shape[1]), b.dtype)
    if result.size and b.size:
        check_range(rows, height)
        check_range(columns, depth)
        check_tensor_size((len(values), b.shape[1]), b.itemsize)
        np.add.at(result, rows, values[:, None] * b[columns])
    return result


def _product_noise(
    indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    sizes = _product(indices, magnitude(values), shape, magnitude(b), adjoint_a, adjoint_b)
    total = _product(indices, widen(values), shape, widen(b), adjoint_a, adjoint_b)
    terms = np.unique(indices[:, int(adjoint_a)], return_counts=True)[1].max(initial=0)
    return running_sum_noise(sizes, total, int(terms), b.dtype)


@op(
    "SparseTensorDenseMatMul",
    "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T",
    T=Group(INEXACT, dtypes.int32),
    Tindices=types(INDICES, dtypes.int64),
    adjoint_a=False,
    adjoint_b=False,
    ranks={"a_indices": 2, "a_values": 1, "a_shape": 1, "b": 2},
    infer=lambda *inputs, adjoint_b: (None, inputs[3].dim(0 if adjoint_b else 1)),
    noise=_product_noise,
)
def multiply(
    indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    return _product(indices, widen(values), shape, widen(b), adjoint_a, adjoint_b).astype(b.dtype)

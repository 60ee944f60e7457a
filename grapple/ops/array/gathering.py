"""Ops that pick elements by index or by condition."""

from math import prod

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import INDICES, Array
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import (
    ROOMY,
    any_dims,
    check_range,
    either_end,
    in_range,
    read_int,
    static_axis,
    static_size,
)
from grapple.ops.numerics import normalize_axis, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, broadcast_shapes, same_dim, unify
from grapple.ops.signature import ANY, types

_GATHER_INDICES = (*INDICES, dtypes.int16)
_POLICIES = ("", "DEFAULT", "ERROR", "IGNORE")


def _draw_count_shape(d: Draw, slice_size: int, max_rank: int) -> tuple[int, ...]:
    """A shape for indices that each pick `slice_size` elements."""
    shape = d.shape(0, min(max_rank, 2))
    return shape if prod(shape) * slice_size <= 2 * ROOMY else (1,) * len(shape)


def _draw_positions(d: Draw, x: Array, axis: int, batch: int) -> Array:
    dim, outer = x.shape[axis], x.shape[:batch]
    dtype = d.index(0).dtype
    if not dim or d.flip(0.2):
        every = np.arange(dim, dtype=dtype)[:: -1 if d.flip(0.3) else 1]
        return np.tile(every, (*outer, 1))
    shape = _draw_count_shape(d, x.size // dim, 6 - x.ndim)
    return d.uniform(outer + shape, 0, dim - 1, dtype)


def _take(params: Array, indices: Array, axis: int, batch: int) -> Array:
    dims = params.shape
    shape = dims[:axis] + indices.shape[batch:] + dims[axis + 1 :]
    if 0 in shape:  # TensorFlow checks only the indices that it uses.
        return np.empty(shape, params.dtype)
    check_tensor_size(shape, params.itemsize)
    check_range(indices, dims[axis])
    if not batch:
        return params.take(indices.ravel(), axis).reshape(shape)
    rows = prod(dims[:batch])
    blocks = params.reshape(rows, prod(dims[batch:axis]), dims[axis], -1)
    picked = blocks[np.arange(rows)[:, None], :, indices.reshape(rows, -1)]
    return picked.swapaxes(1, 2).reshape(shape)


def _make_gather(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    return Sample(x, _draw_positions(d, x, 0, 0), validate_indices=d.flip(0.8))


def _gather_shape(params: Static, indices: Static) -> Shape:
    if params.shape is None or indices.shape is None:
        return None
    return indices.shape + params.shape[1:]


@op(
    "Gather",
    "params: Tparams, indices: Tindices -> output: Tparams",
    validate_indices=True,
    Tparams=ANY,
    Tindices=INDICES,
    traits=Trait.EXACT,
    ranks={"params": at_least(1)},
    infer=_gather_shape,
    make=_make_gather,
)
def gather(params: Array, indices: Array) -> Array:
    require(params.ndim, "params can't be a scalar")
    return _take(params, indices, 0, 0)


def _gather_v2_shape(params: Static, indices: Static, axis: Static, *, batch_dims: int) -> Shape:
    if params.shape is None or indices.shape is None:
        return None
    picks = indices.shape[batch_dims:]
    at = static_axis(axis, len(params.shape))
    if at is None:
        return any_dims(len(params.shape) - 1 + len(picks))
    require(abs(batch_dims) <= len(indices.shape), "batch_dims is over the rank of the indices")
    return params.shape[:at] + picks + params.shape[at + 1 :]


def _make_gather_v2(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axis = d.integer(0, x.ndim - 1) if d.flip(0.7) else 0
    batch = d.integer(0, axis) if d.flip(0.3) else 0
    indices = _draw_positions(d, x, axis, batch)
    if batch < indices.ndim and d.flip(0.15):
        batch -= indices.ndim
    return Sample(x, indices, d.index(either_end(d, axis, x.ndim)), batch_dims=batch)


@op(
    "GatherV2",
    "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
    batch_dims=0,
    Tparams=ANY,
    Tindices=_GATHER_INDICES,
    Taxis=INDICES,
    traits=Trait.EXACT,
    ranks={"params": at_least(1), "axis": 0},
    needs_values=("axis",),
    infer=_gather_v2_shape,
    make=_make_gather_v2,
)
def gather_v2(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    at = normalize_axis(read_int(axis, "axis"), params.ndim)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if batch and not (0 < batch <= at and params.shape[:batch] == indices.shape[:batch]):
        raise ValueError(
            f"batch_dims {batch_dims} doesn't fit axis {at}, params of shape "
            f"{list(params.shape)} and indices of shape {list(indices.shape)}"
        )
    return _take(params, indices, at, batch)


def draw_coordinates(d: Draw, shape: tuple[int, ...], outer: tuple[int, ...]) -> Array:
    """Indices of shape `outer + [len(shape)]` into a tensor whose first dimensions are `shape`."""
    rows = [[d.integer(0, max(dim - 1, 0)) for dim in shape] for _ in range(prod(outer))]
    return d.index(rows).reshape((*outer, len(shape)))


def draw_policy(d: Draw, indices: Array) -> str:
    """A `bad_indices_policy`. Under IGNORE, one of the indices may be made bad."""
    policy = d.choice(_POLICIES) if d.flip(0.25) else ""
    if policy == "IGNORE" and indices.size and d.flip():
        indices.flat[d.integer(0, indices.size - 1)] = d.choice((-1, 1000))
    return policy


def check_policy(policy: str) -> None:
    require(policy in _POLICIES, "bad_indices_policy must be DEFAULT, ERROR or IGNORE")


def flat_positions(indices: Array, shape: tuple[int, ...], policy: str) -> tuple[Array, Array]:
    """Which rows of coordinates are within `shape`, and the row-major position of each of those."""
    check_policy(policy)
    rows = indices.reshape(prod(indices.shape[:-1]), len(shape))
    valid = np.asarray(in_range(rows, np.array(shape, np.uint64)).all(1))
    if np.count_nonzero(valid) != len(rows):
        if policy != "IGNORE":
            raise ValueError(f"index {rows[~valid][0].tolist()} is outside shape {list(shape)}")
        rows = rows[valid]
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    return valid, rows @ strides


def _gather_nd_shape(params: Static, indices: Static) -> Shape:
    depth = indices.dim(-1)
    if params.shape is None or indices.shape is None or depth is None:
        return None
    require(depth <= len(params.shape), "an index has more coordinates than params has dimensions")
    return indices.shape[:-1] + params.shape[depth:]


def _make_gather_nd(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    depth = 0 if d.flip(0.05) else d.integer(1, x.ndim)
    outer = _draw_count_shape(d, prod(x.shape[depth:]), 5 - x.ndim + depth) if x.size else (0,)
    indices = draw_coordinates(d, x.shape[:depth], outer)
    return Sample(x, indices, bad_indices_policy=draw_policy(d, indices))


@op(
    "GatherNd",
    "params: Tparams, indices: Tindices -> output: Tparams",
    Tparams=ANY,
    Tindices=_GATHER_INDICES,
    bad_indices_policy="",
    traits=Trait.EXACT,
    ranks={"indices": at_least(1)},
    infer=_gather_nd_shape,
    make=_make_gather_nd,
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str) -> Array:
    require(params.ndim and indices.ndim, "neither params nor indices can be a scalar")
    *outer, depth = indices.shape
    require(depth <= params.ndim, "an index has more coordinates than params has dimensions")
    require(params.size or 0 in outer, "params is empty")
    indexed, inner = params.shape[:depth], params.shape[depth:]
    result = tensors.zeros((prod(outer), *inner), params.dtype)
    valid, positions = flat_positions(indices, indexed, bad_indices_policy)
    result[valid] = params.reshape(prod(indexed), *inner)[positions]
    return result.reshape((*outer, *inner))


def _one_hot_shape(indices: Static, depth: Static, *_: Static, axis: int) -> Shape:
    require(axis >= -1, "the only negative axis allowed is -1")
    classes = static_size(depth, "depth")
    if indices.shape is None or axis > len(indices.shape):
        return None
    at = len(indices.shape) if axis == -1 else axis
    return (*indices.shape[:at], classes, *indices.shape[at:])


def _make_one_hot(d: Draw) -> Sample:
    on = d.operand(0)
    depth = 0 if d.flip(0.03) else d.size()
    dtype = d.choice((*INDICES, *INDICES, dtypes.uint8, dtypes.int8))
    shape = d.shape(0, 2)
    indices = d.tensor(shape, dtype) if d.flip(0.3) else d.uniform(shape, 0, depth, dtype)
    off = tensors.zeros((), d.dtype) if d.flip() else d.tensor(())
    axis = d.integer(-1, len(shape))
    return Sample(indices, np.array(depth, dtypes.int32), on, off, axis=axis)


@op(
    "OneHot",
    "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
    axis=-1,
    T=ANY,
    TI=types((*INDICES, dtypes.uint8, dtypes.int8), dtypes.int64),
    traits=Trait.EXACT,
    infer=_one_hot_shape,
    make=_make_one_hot,
)
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    count = read_int(depth, "depth")
    require(count >= 0, "depth can't be negative")
    require(on.shape == off.shape == (), "on_value and off_value must be scalars")
    require(axis >= -1, "the only negative axis allowed is -1")
    at = normalize_axis(axis, indices.ndim + 1)
    check_tensor_size((max(indices.size, 1), count), on.itemsize)
    classes = np.arange(count).reshape((count,) + (1,) * (indices.ndim - at))
    return np.where(indices[(slice(None),) * at + (None,)] == classes, on, off)


def _draw_condition(d: Draw, shape: tuple[int, ...]) -> Array:
    return np.full(shape, d.flip()) if d.flip(0.2) else d.tensor(shape, dtypes.bool_)


def _make_select(d: Draw) -> Sample:
    x = d.operand()
    condition = _draw_condition(d, d.choice((x.shape, x.shape, x.shape[:1], ())))
    return Sample(condition, *d.shuffled([x, d.tensor(x.shape)]))


def _select_shape(condition: Static, t: Static, e: Static) -> Shape:
    shape = unify([t.shape, e.shape])
    if not condition.shape or shape is None:
        return shape
    if condition.rank == 1 and shape:
        same_dim("the numbers of conditions and of rows", condition.dim(0), shape[0])
        return shape
    return unify([shape, condition.shape])


@op(
    "Select",
    "condition: bool, t: T, e: T -> output: T",
    T=ANY,
    traits=Trait.EXACT,
    infer=_select_shape,
    make=_make_select,
    family="select",
)
def select(condition: Array, t: Array, e: Array) -> Array:
    """A vector condition picks whole rows, where broadcasting would pick columns."""
    require(t.shape == e.shape, "both branches must have the same shape")
    if not condition.ndim:
        return t if condition else e
    if condition.shape != t.shape:
        require(condition.shape == t.shape[:1], "the condition fits neither elements nor rows")
        condition = condition.reshape(condition.shape + (1,) * (t.ndim - 1))
    return np.where(condition, t, e)


def _make_select_v2(d: Draw) -> Sample:
    x = d.operand()
    other = d.like(x)
    condition = _draw_condition(d, d.broadcastable(np.broadcast(x, other).shape))
    return Sample(condition, *d.shuffled([x, other]))


@op(
    "SelectV2",
    "condition: bool, t: T, e: T -> output: T",
    T=ANY,
    traits=Trait.EXACT | Trait.ELEMENTWISE,
    infer=lambda c, t, e: broadcast_shapes(c.shape, broadcast_shapes(t.shape, e.shape)),
    make=_make_select_v2,
    family="select",
)
def select_v2(condition: Array, t: Array, e: Array) -> Array:
    check_tensor_size(np.broadcast(condition, t, e).shape, t.itemsize)
    return np.where(condition, t, e)

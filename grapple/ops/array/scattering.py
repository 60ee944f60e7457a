"""Ops that put elements where indices say."""

from math import prod

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.dtypes import INDICES, NUMBERS, Array
from grapple.model.tensors import Shape
from grapple.ops.array.gathering import check_policy, draw_coordinates, draw_policy, flat_positions
from grapple.ops.array.index_inputs import ROOMY, check_range, read_sizes
from grapple.ops.numerics import magnitude, require, sum_noise
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, row_shape, same_shape, shape_from_value, unify
from grapple.ops.signature import ANY, Attr


def _scatter(result: Array, indices: Array, updates: Array, policy: str, add: bool) -> Array:
    """Writes into `result`, which must be contiguous. Updates apply in order."""
    check_policy(policy)
    require(indices.ndim and updates.ndim and result.ndim, "no input can be a scalar")
    *outer, depth = indices.shape
    indexed, inner = result.shape[:depth], result.shape[depth:]
    if depth > result.ndim or updates.shape != (*outer, *inner):
        raise ValueError(
            f"updates of shape {list(updates.shape)} don't fit indices of shape "
            f"{list(indices.shape)} into shape {list(result.shape)}"
        )
    if not indices.size and not updates.size:
        return result
    require(result.size and indices.size, "there are updates, but the output or indices are empty")
    require(outer, "indices must have a rank of at least 2")
    valid, positions = flat_positions(indices, indexed, policy)
    target, rows = result.reshape(prod(indexed), -1), updates.reshape(len(valid), -1)[valid]
    if add:
        np.add.at(target, positions, rows)
    else:
        target[positions] = rows
    return result


def _scattered_shape(target: Shape, indices: Static, updates: Static) -> Shape:
    if indices.shape is not None and updates.shape and indices.shape[-1] is not None:
        *outer, depth = indices.shape
        unify([tuple(outer), updates.shape[: len(outer)]])
        unify([target and target[depth:], updates.shape[len(outer) :]])
    return target


def _updated_shape(x: Static, indices: Static, updates: Static) -> Shape:
    return _scattered_shape(x.shape, indices, updates)


def _add_noise(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    def added(start: Array, terms: Array) -> Array:
        return _scatter(start.copy(), indices, terms, bad_indices_policy, add=True)

    most = added(np.zeros(tensor.shape), np.ones(updates.shape)).max(initial=0)
    total = added(magnitude(tensor), magnitude(updates))
    return sum_noise(total, added(tensor, updates), int(most))


def _make_scatter_nd(d: Draw) -> Sample:
    updates = d.operand(min_rank=1, max_rank=4)
    if 0 in updates.shape[1:]:
        updates = d.tensor((0, *[dim or 1 for dim in updates.shape[1:]]))
    split = 1 if d.flip(0.7) else d.integer(1, updates.ndim)
    outer, inner = updates.shape[:split], updates.shape[split:]
    indexed = (d.size(), d.integer(1, 3))[: d.integer(1, 2)] if prod(inner) < 20 else (2,)
    indices = draw_coordinates(d, indexed, outer)
    shape = np.array(indexed + inner, indices.dtype)
    return Sample(indices, updates, shape, bad_indices_policy=draw_policy(d, indices))


def _scatter_nd_noise(
    indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str
) -> Array:
    zeros = np.zeros(shape.tolist(), updates.dtype)
    return _add_noise(zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@op(
    "ScatterNd",
    "indices: Tindices, updates: T, shape: Tindices -> output: T",
    T=ANY,
    Tindices=INDICES,
    bad_indices_policy="",
    ranks={"indices": at_least(1), "updates": at_least(1), "shape": 1},
    infer=lambda indices, updates, shape: _scattered_shape(
        shape_from_value(shape), indices, updates
    ),
    make=_make_scatter_nd,
    noise=_scatter_nd_noise,
)
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    """Repeated indices add up. For booleans that is an or, and strings are joined."""
    zeros = tensors.zeros(read_sizes(shape, "shape"), updates.dtype)
    return _scatter(zeros, indices, updates, bad_indices_policy, add=True)


def _are_distinct(indices: Array) -> bool:
    rows = indices.reshape(-1, indices.shape[-1] if indices.ndim > 1 else 1).tolist()
    return len(set(map(tuple, rows))) == len(rows)


def _make_tensor_scatter(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    depth = d.integer(1, x.ndim)
    inner = x.shape[depth:]
    outer = d.shape(1, 2 if len(inner) < 4 else 1)
    if not x.size or prod(outer + inner) > 2 * ROOMY:
        outer = (min(x.size, 1),)
    indices = draw_coordinates(d, x.shape[:depth], outer)
    return Sample(x, indices, d.tensor(outer + inner), bad_indices_policy=draw_policy(d, indices))


@op(
    "TensorScatterUpdate",
    "tensor: T, indices: Tindices, updates: T -> output: T",
    T=ANY,
    Tindices=INDICES,
    bad_indices_policy="",
    traits=Trait.EXACT,
    ranks={"tensor": at_least(1), "indices": at_least(1)},
    infer=same_shape,
    imported=_updated_shape,
    make=_make_tensor_scatter,
    promised=lambda x, indices, updates: _are_distinct(indices),
)
def scatter_update(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    """Of repeated indices the last one wins, as on TensorFlow's CPU kernel."""
    return _scatter(x.copy(), indices, updates, bad_indices_policy, add=False)


@op(
    "TensorScatterAdd",
    "tensor: T, indices: Tindices, updates: T -> output: T",
    T=NUMBERS,
    Tindices=INDICES,
    bad_indices_policy="",
    ranks={"tensor": at_least(1), "indices": at_least(1)},
    infer=same_shape,
    imported=_updated_shape,
    make=_make_tensor_scatter,
    noise=_add_noise,
)
def scatter_add(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    return _scatter(x.copy(), indices, updates, bad_indices_policy, add=True)


def _make_sparse_to_dense(d: Draw) -> Sample:
    values = d.operand(max_rank=1)
    count = len(values) if values.ndim else d.integer(1, 3)
    width = d.integer(1, 3)
    shape = [count // width + d.integer(1, 2), width] if d.flip() else [count + d.integer(0, 3)]
    positions, ordered = d.shuffled(range(prod(shape)))[:count], d.flip(0.7)
    positions = sorted(positions) if ordered else positions
    indices = d.index([divmod(p, width) for p in positions] if len(shape) == 2 else positions)
    if len(shape) == 2 or d.flip():
        indices = indices.reshape(count, len(shape))
    elif count == 1:
        indices = indices.reshape(())
    dims = np.array(shape, indices.dtype)
    return Sample(indices, dims, values, d.tensor(()), validate_indices=ordered)


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T"
    " -> dense: T",
    validate_indices=True,
    T=ANY,
    Tindices=INDICES,
    traits=Trait.EXACT,
    ranks={"output_shape": 1},
    infer=lambda indices, shape, values, default: shape_from_value(shape),
    make=_make_sparse_to_dense,
)
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    require(indices.ndim <= 2, "sparse_indices must have a rank of at most 2")
    rows = indices if indices.ndim == 2 else indices.reshape(indices.size, 1)
    dims = read_sizes(shape, "output_shape", rows.shape[1])
    require(values.shape in ((), (len(rows),)), "there must be one value, or one for each index")
    require(default.ndim == 0, "default_value must be a scalar")
    _, positions = flat_positions(rows, dims, "ERROR")
    if validate_indices:
        require((positions[1:] > positions[:-1]).all(), "indices are out of order or repeated")
    result = tensors.zeros((prod(dims),), values.dtype)
    result[...] = default
    result[positions] = values
    return result.reshape(dims)


def _rows(data: Array, indices: Array) -> Array:
    """`data` with one row for each index."""
    if data.shape[: indices.ndim] != indices.shape:
        raise ValueError(
            f"data of shape {list(data.shape)} doesn't start with shape {list(indices.shape)}"
        )
    return data.reshape(indices.size, *data.shape[indices.ndim :])


def _stitched(indices: list[Static], data: list[Static]) -> Shape:
    row = unify(map(row_shape, data, indices))
    if row is None:
        return None
    tops = [int(x.value.max(initial=-1)) for x in indices if x.value is not None]
    return (max(tops) + 1 if len(tops) == len(indices) else None, *row)


def _make_dynamic_stitch(d: Draw) -> Sample:
    x = d.operand(max_rank=4)
    split = d.integer(0, min(x.ndim, 2))
    outers = [d.shape(0, 1) if x.size < 40 else () for _ in range(d.integer(0, 2))]
    data = [x, *[d.tensor(outer + x.shape[split:]) for outer in outers]]
    outers.insert(0, x.shape[:split])
    count = sum(map(prod, outers))
    length = d.integer(1, count) if count and d.flip(0.3) else count
    order = [position % length for position in range(count)]
    stream = iter(d.shuffled(order) if d.flip(0.8) else order)
    indices = [np.fromiter(stream, dtypes.int32, prod(outer)).reshape(outer) for outer in outers]
    return Sample(indices, data)


def _has_no_gaps(indices: list[Array], data: list[Array]) -> bool:
    """TensorFlow leaves a row that no index names as it found the memory."""
    named = {position for x in indices for position in x.ravel().tolist()}
    return max(named, default=-1) < len(named)


@op(
    "DynamicStitch",
    "indices: N * int32, data: N * T -> merged: T",
    N=Attr("int", minimum=1),
    T=ANY,
    traits=Trait.EXACT,
    infer=_stitched,
    make=_make_dynamic_stitch,
    defined=_has_no_gaps,
)
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    positions = np.concatenate([x.ravel() for x in indices])
    rows = np.concatenate(list(map(_rows, data, indices)))
    length = int(positions.max(initial=-1)) + 1
    check_range(positions, length)
    result = tensors.zeros((length, *rows.shape[1:]), rows.dtype)
    result[positions] = rows
    return result


def _partitioned(data: Static, partitions: Static, *, num_partitions: int) -> list[Shape]:
    row, owners = row_shape(data, partitions), partitions.value
    if row is None:
        return [None] * num_partitions
    if owners is None:
        return [(None, *row)] * num_partitions
    return [(int(np.count_nonzero(owners == part)), *row) for part in range(num_partitions)]


def _imported_partitions(data: Static, partitions: Static, *, num_partitions: int) -> list[Shape]:
    return _partitioned(data, partitions._replace(value=None), num_partitions=num_partitions)


def _make_dynamic_partition(d: Draw) -> Sample:
    x = d.operand(max_rank=4)
    count = d.integer(1, 3)
    owners = d.uniform(x.shape[: d.choice((0, 1, 1, 1, 2, 4))], 0, count - 1, dtypes.int32)
    return Sample(x, owners, num_partitions=count)


@op(
    "DynamicPartition",
    "data: T, partitions: int32 -> outputs: num_partitions * T",
    num_partitions=Attr("int", minimum=1),
    T=ANY,
    traits=Trait.EXACT,
    imported=_imported_partitions,
    infer=_partitioned,
    make=_make_dynamic_partition,
)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    rows, owners = _rows(data, partitions), partitions.ravel()
    check_range(owners, num_partitions)
    return [rows[owners == part] for part in range(num_partitions)]

"""Ragged tensors: flat values, and for each ragged axis how they are cut into rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import INDICES, Array
from grapple.ops.array.index_inputs import check_range, read_ints
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static
from grapple.ops.signature import ANY, Attr, types


def row_ids(splits: Array, count: int) -> Array:
    """The row of each of `count` values."""
    require(
        splits.ndim == 1 and splits.size and splits[0] == 0 and splits[-1] == count,
        "the row splits must run from 0 to the number of values",
    )
    lengths = np.diff(splits)
    require((splits >= 0).all() and (lengths >= 0).all(), "the row splits can't decrease")
    return np.repeat(np.arange(len(lengths)), lengths)


def split_rows(values: Array, splits: Array) -> list[Array]:
    row_ids(splits, len(values))
    return [values[start:end] for start, end in pairwise(splits)]


class _Layout(NamedTuple):
    places: Array  # one row of coordinates for each value
    bounds: list[int]  # the smallest dense shape that holds them


def _layout(rows: int, levels: list[Array]) -> _Layout:
    """`levels` has the sorted row ids of each ragged axis, from the outermost."""
    places, bounds = levels[0][:, None], [rows]
    for depth, ids in enumerate(levels):
        check_range(ids, len(places) if depth else rows)
        require((np.diff(ids) >= 0).all(), "the row ids must be sorted")
        columns = np.arange(len(ids)) - np.searchsorted(ids, ids)
        places = np.column_stack([places[ids] if depth else places, columns])
        bounds.append(int(columns.max(initial=-1)) + 1)
    return _Layout(places.astype(np.int64), bounds)


def _from_splits(nested: list[Array], count: int) -> _Layout:
    counts = [splits.size - 1 for splits in nested] + [count]
    return _layout(counts[0], list(map(row_ids, nested, counts[1:])))


@op(
    "RaggedTensorToTensor",
    "shape: Tshape, values: T, default_value: T,"
    " row_partition_tensors: num_row_partition_tensors * Tindex -> result: T",
    T=ANY,
    Tindex=INDICES,
    Tshape=INDICES,
    num_row_partition_tensors=Attr("int", minimum=1),
    row_partition_types=list[str],
    traits=Trait.EXACT,
    infer=lambda *_: None,
)
def to_dense(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: tuple[str, ...],
) -> Array:
    """Rows are padded or cut to `shape`, in which -1 stands for the longest."""
    require(values.ndim and len(partitions) == len(row_partition_types), "the ranks don't fit")
    if set(row_partition_types) == {"ROW_SPLITS"}:
        places, bounds = _from_splits(partitions, len(values))
    else:
        first, *kinds = row_partition_types
        require(
            first == "FIRST_DIM_SIZE" and kinds and set(kinds) <= {"ROW_SPLITS", "VALUE_ROWIDS"},
            "the partitions must be row splits, or row ids after the number of rows",
        )
        rows, *levels = partitions
        for depth, kind in enumerate(kinds):
            level = levels[depth] = levels[depth].ravel()
            if kind == "ROW_SPLITS":
                check_tensor_size(level[-1:].tolist(), 8)
                levels[depth] = row_ids(level, int(level[-1]))
        require(len(levels[-1]) == len(values), "there must be one row id for each value")
        places, bounds = _layout(rows.item(), levels)
    full = [*bounds, *values.shape[1:]]
    wanted = [-1] * len(full) if not shape.ndim else read_ints(shape, "shape", len(full))
    dims = tuple([whole if dim < 0 else dim for dim, whole in zip(wanted, full)])
    require(dims[len(bounds) :] == values.shape[1:], "the shape must end as that of the values")
    result = tensors.zeros(dims, values.dtype)
    result[...] = np.broadcast_to(default, values.shape[1:])
    kept = (places < dims[: len(bounds)]).all(1)
    result[tuple(places[kept].T)] = values[kept]
    return result


def _sparse_shapes(nested: list[Static], values: Static) -> tuple[tuple[int | None, ...], ...]:
    rank = None if values.rank is None else values.rank + len(nested)
    return (None, rank), (None,), (rank,)


@op(
    "RaggedTensorToSparse",
    "rt_nested_splits: RAGGED_RANK * Tsplits, rt_dense_values: T"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    RAGGED_RANK=Attr("int", minimum=1),
    T=ANY,
    Tsplits=types(INDICES, dtypes.int64),
    traits=Trait.EXACT,
    ranks={"rt_nested_splits": 1},
    infer=_sparse_shapes,
)
def to_sparse(nested: list[Array], values: Array) -> tuple[Array, Array, Array]:
    require(values.ndim, "the values can't be a scalar")
    places, bounds = _from_splits(nested, len(values))
    check_tensor_size((values.size, len(bounds) + values.ndim), 8)
    outer, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
    shape = np.array([*bounds, *values.shape[1:]], np.int64)
    return np.column_stack([places[outer], *inner]), values.ravel(), shape

"""Wrong beliefs about unknown, empty and negative dimensions."""

from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, at
from benchmarks.faulty_passes.witnesses import (
    BATCH,
    X,
    fed,
    ramp,
)
from grapple.expr import const, item, op, placeholder
from grapple.model.dtypes import FLOATS, REALS, float32, float64

ROW = placeholder("y", [None, 3], value=ramp(1, 3))


@faulty("error", item(BATCH + ROW))
@at("Add", "AddV2", T=FLOATS)
def unknown_dimensions_match(n: Match) -> Any:
    """A sum of equal static shapes becomes AddN, though two unknown sizes may broadcast."""
    return op.AddN(n.inputs) if n[0].shape is not None and n[0].shape == n[1].shape else None


@faulty("shape", item(op.BroadcastTo(ROW, [4, 3])))
@at("BroadcastTo")
def compatible_broadcast(n: Match) -> Any:
    """BroadcastTo is dropped if its input could have the target shape, and not only if it must."""
    if n[1].ints is None or n[0].rank != len(n[1].ints):
        return None
    return n[0] if all(size in (None, goal) for size, goal in zip(n[0].shape, n[1].ints)) else None


@faulty("value", item(op.Shape(BATCH)))
@at("Shape")
def unknown_dimension_folded(n: Match) -> Any:
    """Shape is folded once the rank is known, with -1 for an unknown size."""
    if n[0].shape is None:
        return None
    return const([-1 if size is None else size for size in n[0].shape], n.output.dtype)


@faulty("dtype", item(op.Size(X, out_type="int64", name="size")))
@at("Size")
def size_is_int32(n: Match) -> Any:
    """Size is folded to an int32, whatever its `out_type`."""
    return const(int(np.prod(n[0].shape))) if n[0].is_static else None


@faulty("value", item(op.Mean(BATCH, [0])))
@at("Mean", T=(float32, float64))
def mean_over_batch_of_one(n: Match) -> Any:
    """Mean becomes Sum over a count, in which an unknown size counts as 1."""
    if n[0].shape is None or n[1].ints is None:
        return None
    sizes = [n[0].shape[axis] for axis in n[1].ints]
    count = float(np.prod([size for size in sizes if size is not None]))
    return op.Sum(n[0], n[1], keep_dims=n.attrs["keep_dims"]) / count


@faulty("value", item(op.Prod(fed(ramp(0, 2)), [0])))
@at("Sum", "Prod", "Max", "Min", T=REALS)
def empty_reduction_is_zero(n: Match) -> Any:
    """Any reduction of an empty tensor becomes zeros, which is right only for Sum."""
    if n[0].shape and 0 in n[0].shape and n.output.is_static:
        return const(np.zeros(n.output.shape, n.output.dtype))
    return None


@faulty("shape", item(op.ExpandDims(X, -1)))
@at("ExpandDims")
def negative_axis_inserted(n: Match) -> Any:
    """ExpandDims becomes a Reshape through `list.insert`, which is one off for a negative axis."""
    if not n[0].is_static or n[1].ints is None:
        return None
    shape = list(n[0].shape)
    shape.insert(n[1].ints[0], 1)
    return op.Reshape(n[0], shape)


@faulty("shape", item(op.Squeeze(op.ExpandDims(fed(ramp(1, 3)), 0))))
@at("Squeeze")
def squeeze_undoes_expand(n: Match) -> Any:
    """A Squeeze of all axes undoes an ExpandDims, though there may be other axes of size 1."""
    inner = n[0].made_by("ExpandDims")
    if inner and list(n.attrs["squeeze_dims"]) in ([], inner[1].ints):
        return inner[0]
    return None


@faulty("value", item(op.Shape(BATCH)))
@at("Shape")
def shape_folded_with_unknown_sizes(m: Match) -> Any:
    """Shape is folded once the rank is known, with -1 left in place of each unknown size."""
    if m[0].shape is None:
        return None
    return const(np.array([-1 if n is None else n for n in m[0].shape], m.attrs["out_type"]))


@faulty("shape", item(op.Reshape(BATCH, [3, -1])))
@at("Reshape")
def reshape_to_compatible_shape_dropped(m: Match) -> Any:
    """A Reshape goes if its shapes are merely compatible, with unknown sizes matching anything."""
    before, after = m[0].shape, m.output.shape
    if before is None or after is None or len(before) != len(after):
        return None
    return m[0] if all(a == b or None in (a, b) for a, b in zip(before, after)) else None


@faulty("value", item(op.StridedSlice(X, [0], [0], [-1], begin_mask=1, end_mask=1)))
@at("Slice", "StridedSlice")
def slice_of_same_shape_dropped(m: Match) -> Any:
    """A slice with the shape of its input is dropped, though a negative stride reverses it."""
    return m[0] if m[0].is_static and m[0].shape == m.output.shape else None

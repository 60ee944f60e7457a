"""Reshapes, repeats and stacks, in fewer steps."""

from typing import Any

import numpy as np

from grapple import ops
from grapple.expr import Expr, op, placeholder
from grapple.model import dtypes
from grapple.ops import Trait
from grapple.ops.array.slicing import Masks, slice_index, spell_out
from grapple.ops.shapes import is_known, size_of
from grapple.passes.arithmetic.terms import X, Y, Z, is_unary, reapply
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import rule

x, shape, parts = variables("x shape parts")
ones, dims, multiples = constants("ones dims multiples")
begin, end, strides, size = constants("begin end strides size")

# TensorFlow's Tile accepts uint16, and then fails on it.
_UNARY = op["|".join(filter(is_unary, ops.having(Trait.ELEMENTWISE).split("|")))]
_TILED = dtypes.DATA.without(dtypes.uint16)

# Reshapes and repeats


def _needs_only_the_count(root: Value, shape: Value) -> bool:
    """Beside a 0, the -1 of a Reshape is worked out from the dimensions of its input."""
    sizes = shape.static.ints()
    return bool(size_of(root.inputs[0].shape)) if sizes is None else not {0, -1} <= set(sizes)


def _reshaped_once(x: Value, shape: Value) -> Expr | None:
    return op.Reshape(x.inputs[0], shape) if ops.has(x.op, Trait.RESHAPES) else None


def _reshaped_after(f: Value, x: Value, shape: Value) -> Expr | None:
    return op.Reshape(reapply(f, x.inputs[0]), shape) if ops.has(x.op, Trait.RESHAPES) else None


def _tiled_by_ones(x: Value, ones: Value) -> Expr | None:
    if x.shape is None or x.rank != ones.rank or ones.is_shared or not ones.is_all(1):
        return None
    pairs = list(zip(x.shape, ones.value.shape))
    if any(dim is None and count > 1 for dim, count in pairs):
        return None
    counts = [count if dim == 1 else 1 for dim, count in pairs]
    return op.Tile(x, counts) if max(counts, default=1) > 1 else None


def _tiled_by_packs(x: Value, shape: Value) -> Expr | None:
    """Copies stacked in front of an axis lie in memory as those of a Tile along that axis."""
    packs = []
    while x.op == "Pack" and len(set(x.node.inputs)) == 1 and not x.is_shared:
        packs.append(x)
        x = x.inputs[0]
    # A Tile and its multiples are two nodes.
    if len(packs) < 2 or x.rank is None:
        return None
    counts, owners = [1] * x.rank, list(range(x.rank))
    for pack in reversed(packs):
        axis = pack.attrs["axis"]
        at = axis + len(owners) + 1 if axis < 0 else axis
        if not 0 <= at < len(owners):
            return None
        counts[owners[at]] *= pack.attrs["N"]
        owners.insert(at, owners[at])
    return op.Reshape(op.Tile(x, np.array(counts, np.int64)), shape)


def _tiled_in_fewer_axes(x: Value, dims: Value, multiples: Value, shape: Value) -> Expr | None:
    """Repeating a unit axis is, in memory, repeating the axis after it."""
    if dims.rank != 1 or dims.shape != multiples.shape or not dims.value.all():
        return None
    axes: list[tuple[int, int]] = []
    for dim, count in zip(dims.value.tolist(), multiples.value.tolist()):
        if axes and count == 1 and axes[-1][0] == 1 and axes[-1][1] > 1:
            count = axes.pop()[1]
        axes.append((dim, count))
    if len(axes) == dims.value.size:
        return None
    sizes, counts = np.array(axes).T
    tiled = op.Tile(op.Reshape(x, sizes.astype(dims.dtype)), counts.astype(multiples.dtype))
    return op.Reshape(tiled, shape)


# Slices of stacks


def _picked(pack: Value, index: list[Any]) -> Expr | Value | None:
    """The one input of a Pack that `index` selects, given a number or a slice for each axis."""
    shape, axis = pack.shape, pack.attrs["axis"]
    if shape is None or len(index) != len(shape) or None in index:
        return None
    axis %= len(shape)
    if not all(_is_whole(index[i], dim) for i, dim in enumerate(shape) if i != axis):
        return None
    parts, chosen = pack.inputs, index[axis]
    if isinstance(chosen, int):
        return parts[chosen] if -len(parts) <= chosen < len(parts) else None
    return op.ExpandDims(parts[chosen][0], axis) if len(parts[chosen]) == 1 else None


def _is_whole(part: int | slice, dim: int | None) -> bool:
    if isinstance(part, int):
        return False
    if dim is None:
        return not part.start and part.stop is None and part.step in (None, 1)
    return range(dim)[part] == range(dim)


def _picked_by_slice(pack: Value, begin: Value, size: Value) -> Expr | Value | None:
    if begin.rank != 1 or begin.shape != size.shape:
        return None
    spans = zip(begin.value.tolist(), size.value.tolist())
    return _picked(pack, [slice(at, None if n == -1 else at + n) for at, n in spans])


def _picked_by_strides(root: Value, pack: Value) -> Expr | Value | None:
    starts, stops, steps = (bound.static.ints() or [] for bound in root.inputs[1:])
    try:
        index = spell_out(slice_index(starts, stops, steps, Masks.of(root.attrs)), pack.rank or 0)
    except ValueError:
        return None  # The slice is invalid, and that is for a run to report.
    return _picked(pack, list(index))


_IMAGE = placeholder("x", [1, 2, 2, 3])
_DOUBLED = op.Pack([_IMAGE, _IMAGE], axis=3)

RULES = [
    rule(
        "merge-reshapes",
        op.Reshape(x, shape),
        _reshaped_once,
        when=_needs_only_the_count,
        example=op.Reshape(op.Reshape(X, [6]), [3, 2]),
        shared=True,
    ),
    rule(
        "merge-reshapes-across-unary",
        op.Reshape(_UNARY(x, name="f"), shape),
        _reshaped_after,
        when=_needs_only_the_count,
        example=op.Reshape(op.Tanh(op.Reshape(X, [6])), [3, 2]),
    ),
    rule(
        "same-shape-broadcast",
        op.BroadcastTo(x, shape),
        x,
        when=lambda root, x: is_known(x.shape) and root.shape == x.shape,
        example=op.BroadcastTo(X, [2, 3]),
    ),
    rule(
        "ones-to-tile",
        x * ones,
        _tiled_by_ones,
        dtypes=dtypes.REALS.without(dtypes.uint16),
        example=placeholder("x", [2, 1]) * np.ones((1, 3), np.float32),
    ),
    rule(
        "packs-to-tile",
        op.Reshape(x, shape),
        _tiled_by_packs,
        dtypes=_TILED,
        when=_needs_only_the_count,
        example=op.Reshape(op.Pack([_DOUBLED, _DOUBLED], axis=2), [1, 4, 4, 3]),
    ),
    rule(
        "upsample-in-fewer-axes",
        op.Reshape(op.Tile(op.Reshape(x, dims), multiples), shape),
        _tiled_in_fewer_axes,
        when=_needs_only_the_count,
        example=op.Reshape(
            op.Tile(op.Reshape(_IMAGE, [1, 2, 1, 2, 1, 3]), [1, 1, 2, 1, 2, 1]), [1, 4, 4, 3]
        ),
    ),
    rule(
        "slice-of-pack",
        op.Slice(op.Pack(parts, name="pack"), begin, size),
        _picked_by_slice,
        example=op.Slice(op.Pack([X, Y]), [1, 0, 0], [1, 2, -1]),
    ),
    rule(
        "strided-slice-of-pack",
        op.StridedSlice(op.Pack(parts, name="pack"), begin, end, strides, name="slice"),
        _picked_by_strides,
        example=op.StridedSlice(op.Pack([X, Y, Z]), [1], [2], [1], shrink_axis_mask=1),
    ),
]

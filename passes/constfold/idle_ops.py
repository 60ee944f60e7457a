"""Rules for ops that their constant arguments, or a known shape, leave with nothing to do."""

from typing import Any

from grapple.expr import Expr, item, op, placeholder
from grapple.model import dtypes
from grapple.model.item import GrapplerItem
from grapple.ops.array.slicing import Masks, slice_index, spell_out
from grapple.passes.constfold.dimensions import dimensions, entries, positive, shape_of
from grapple.passes.constfold.static_shapes import REDUCTIONS
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import rule

x, y, z = variables("x y z")
c, begin, end, strides = constants("c begin end strides")


def _input(*shape: int) -> Expr:
    return placeholder("x", shape)


def _ints(c: Value) -> list[int]:
    return list(c.value.ravel().tolist())


def _are_units(x: Value, axes: list[int]) -> bool:
    shape = shape_of(x) or ()
    return all(-len(shape) <= axis < len(shape) and shape[axis] == 1 for axis in axes)


def _moves_only_units(x: Value, c: Value) -> bool:
    moved = [axis for at, source in enumerate(_ints(c)) if at != source for axis in (at, source)]
    return _are_units(x, moved)


def _reverses_only_units(root: Value, x: Value, c: Value) -> bool:
    flagged = [axis for axis, flag in enumerate(_ints(c)) if flag]
    return _are_units(x, flagged if root.op == "Reverse" else _ints(c))


def _is_whole_slice(x: Value, begin: Value, c: Value) -> bool:
    sizes = _ints(c)
    dims = shape_of(x) or (None,) * len(sizes)
    return not begin.value.any() and all(size in (-1, dim) for size, dim in zip(sizes, dims))


def _takes_all(part: Any, dim: int | None) -> bool:
    if not isinstance(part, slice):
        return part is ...
    if dim is None:
        return not part.start and part.stop is None and part.step == 1
    return range(dim)[part] == range(dim)


def _is_whole_strided_slice(
    root: Value, x: Value, begin: Value, end: Value, strides: Value
) -> bool:
    shape = shape_of(x)
    try:
        index = slice_index(_ints(begin), _ints(end), _ints(strides), Masks.of(root.attrs))
        index = index if shape is None else spell_out(index, len(shape))
    except ValueError:
        return False
    dims = (None,) * len(index) if shape is None else shape
    return len(index) == len(dims) and all(map(_takes_all, index, dims))


def _has_nothing_to_squeeze(x: Value) -> bool:
    shape = shape_of(x)
    return shape is not None and 1 not in shape and None not in shape


def _without_reduction(root: Value, x: Value, c: Value) -> Any:
    axes = _ints(c)
    # A complex infinity times 1, or over 1, has a NaN part.
    if not _are_units(x, axes) or (x.dtype in dtypes.COMPLEX and root.op != "Sum"):
        return None
    return x if root.attrs["keep_dims"] or not axes else op.Squeeze(x, squeeze_dims=axes)


def _keeps_shape(x: Value, y: Value) -> bool:
    dims, target = dimensions(x), entries(y)
    if dims is None or target is None or len(dims) != len(target):
        return False
    if -1 not in target:
        return dims == target
    at = target.index(-1)
    del dims[at], target[at]
    return dims == target and positive(dims) is not None


def _chosen(root: Value, c: Value, x: Value, y: Value) -> Value | None:
    if not c.is_all(True) and not c.is_all(False):
        return None
    chosen, other = (x, y) if c.is_all(True) else (y, x)
    if root.op == "Select":  # It doesn't broadcast.
        return chosen
    fits = dtypes.is_data(root.dtype) and chosen.absorbs(c) and chosen.absorbs(other)
    return chosen if fits else None


def example_update(op_name: str, *operands: Any) -> GrapplerItem:
    """Reads a variable of two floats after an update."""
    handle = op.VarHandleOp(dtype="float32", shape=[2], shared_name="v")
    update = op[op_name](handle, *operands)
    read = op.ReadVariableOp(handle, dtype="float32").after(update)
    return item(read, init=[op.AssignVariableOp(handle, [1.5, -2.0])])


RULES = [
    rule(
        "split-in-one",
        op.Split(y, x, num_split=1),
        x,
        example=op.Split(1, _input(2, 3), num_split=1),
    ),
    rule(
        "split-sizes-in-one",
        op.SplitV(x, y, z, num_split=1),
        x,
        example=op.SplitV(_input(2, 3), [3], 1, num_split=1),
    ),
    rule(
        "transpose-unit-axes",
        op.Transpose(x, c),
        x,
        when=_moves_only_units,
        example=op.Transpose(_input(1, 3, 1), [2, 1, 0]),
    ),
    rule(
        "shuffle-one-row",
        op.RandomShuffle(x).named("shuffle"),
        x,
        when=lambda x: shape_of(x) == () or _are_units(x, [0]),
        example=op.RandomShuffle(_input(1, 3), seed=1, seed2=2),
    ),
    rule(
        "reverse-unit-axes",
        op["Reverse|ReverseV2"](x, c),
        x,
        when=_reverses_only_units,
        example=op.ReverseV2(_input(2, 1), [1]),
    ),
    rule(
        "whole-slice",
        op.Slice(x, begin, c),
        x,
        when=_is_whole_slice,
        example=op.Slice(_input(2, 3), [0, 0], [2, -1]),
    ),
    rule(
        "whole-strided-slice",
        op.StridedSlice(x, begin, end, strides).named("slice"),
        x,
        when=_is_whole_strided_slice,
        example=op.StridedSlice(_input(2, 3), [0, 0], [2, 0], [1, 1], end_mask=2),
    ),
    rule(
        "tile-once",
        op.Tile(x, c),
        x,
        when=lambda c: (c.value == 1).all(),
        example=op.Tile(_input(2, 3), [1, 1]),
    ),
    rule(
        "pad-nothing",
        op["Pad|MirrorPad"](x, c).named("pad"),
        x,
        when=lambda c: not c.value.any(),
        example=op.Pad(_input(2, 3), [[0, 0], [0, 0]]),
    ),
    rule(
        "pad-nothing-with-value",
        op.PadV2(x, c, y),
        x,
        when=lambda c: not c.value.any(),
        example=op.PadV2(_input(2, 3), [[0, 0], [0, 0]], 1.5),
    ),
    rule(
        "squeeze-nothing",
        op.Squeeze(x),
        x,
        when=_has_nothing_to_squeeze,
        example=op.Squeeze(_input(2, 3)),
    ),
    rule(
        "pack-one",
        op.Pack([x]).named("pack"),
        lambda root, x: op.ExpandDims(x, root.attrs["axis"]),
        when=lambda x: dtypes.is_data(x.dtype),
        example=op.Pack([_input(2, 3)], axis=1),
    ),
    rule(
        "reduce-unit-axes",
        op[REDUCTIONS](x, c).named("reduction"),
        _without_reduction,
        example=(op.Sum(_input(2, 1), [1], keep_dims=True), op.Max(placeholder("y", [1, 3]), 0)),
    ),
    rule(
        "reshape-to-same-shape",
        op.Reshape(x, y),
        x,
        when=_keeps_shape,
        example=op.Reshape(_input(2, 3), [-1, 3]),
    ),
    rule(
        "select-uniformly",
        op["Select|SelectV2"](c, x, y),
        _chosen,
        example=op.SelectV2([True] * 3, _input(2, 3), placeholder("y", [2, 3])),
    ),
    rule(
        "update-by-zero",
        op["AssignAddVariableOp|AssignSubVariableOp"](x, c),
        op.NoOp(),
        when=lambda c: c.is_all(0),
        example=lambda: example_update("AssignAddVariableOp", [0.0, 0.0]),
    ),
    rule(
        "scatter-zeros",
        op["ResourceScatterAdd|ResourceScatterSub"](x, y, c),
        op.NoOp(),
        when=lambda c: c.is_all(0),
        example=lambda: example_update("ResourceScatterAdd", [1], [0.0]),
    ),
]

"""Slice and StridedSlice, and how their inputs read as a Python index."""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.attrs import Attrs
from grapple.model.dtypes import INDICES, Array
from grapple.model.tensors import Dims, Shape
from grapple.ops.array.index_inputs import any_dims, either_end, read_ints, read_sizes
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_dim, shape_from_value
from grapple.ops.signature import ANY

Index: TypeAlias = tuple[int | slice | EllipsisType | None, ...]


def _slice_shape(x: Static, begin: Static, size: Static) -> Shape:
    starts, sizes = begin.ints(), size.ints()
    same_dim("the rank and the lengths of begin and size", x.rank, begin.dim(0), size.dim(0))
    if sizes is None:
        return shape_from_value(size) if x.shape is None else any_dims(x.rank)
    require(min(sizes, default=0) >= -1, "the only negative size allowed is -1")
    dims = x.dims(len(sizes))
    if starts and min(starts) < 0:
        starts = None  # Import takes a -1 for an unknown start.
    shape = tuple(
        length if length >= 0 else None if dim is None or starts is None else dim - starts[axis]
        for axis, (dim, length) in enumerate(zip(dims, sizes))
    )
    require(all(dim is None or dim >= 0 for dim in shape), "begin is past the end of an axis")
    return shape


def _draw_span(d: Draw, dim: int) -> tuple[int, int]:
    """A start and an end within a dimension, seldom empty."""
    if not dim or d.flip(0.03):
        start = d.integer(0, dim)
        return start, start
    start = d.integer(0, dim - 1) if d.flip() else 0
    return start, d.integer(start + 1, dim) if d.flip(0.6) else dim


def _make_slice(d: Draw) -> Sample:
    x = d.operand()
    starts, sizes, whole = [], [], d.flip(0.15)
    for dim in x.shape:
        start, end = (0, dim) if whole or d.flip(0.3) else _draw_span(d, dim)
        starts.append(start)
        sizes.append(-1 if end == dim and d.flip(0.4) else end - start)
    return Sample(x, *d.index([starts, sizes]))


@op(
    "Slice",
    "input: T, begin: Index, size: Index -> output: T",
    T=ANY,
    Index=INDICES,
    traits=Trait.EXACT,
    ranks={"begin": 1, "size": 1},
    infer=_slice_shape,
    make=_make_slice,
    family="slice",
)
def slice_(x: Array, begin: Array, size: Array) -> Array:
    starts, sizes = read_ints(begin, "begin", x.ndim), read_ints(size, "size", x.ndim)
    index: list[Any] = []
    for dim, start, length in zip(x.shape, starts, sizes):
        end = dim if length == -1 else start + length
        if not 0 <= start <= end <= dim:
            raise ValueError(f"begin {starts} and size {sizes} don't fit shape {list(x.shape)}")
        index.append(slice(start, end))
    return x[tuple(index)] if index else x


class Masks(NamedTuple):
    """The attrs of a StridedSlice. Bit `i` of each is about entry `i` of begin, end and strides."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    @classmethod
    def of(cls, attrs: Attrs) -> "Masks":
        return cls(*[attrs.get(name, 0) for name in cls._fields])

    def are_apart(self) -> bool:
        """The documentation doesn't say which wins, if an entry is an index and something else."""
        others = self.ellipsis_mask | self.new_axis_mask | self.begin_mask
        return not (self.shrink_axis_mask & others or self.ellipsis_mask & self.new_axis_mask)


def slice_index(
    begin: Sequence[int], end: Sequence[int], strides: Sequence[int], masks: Masks
) -> Index:
    """The `index` for which a StridedSlice of `x` is `x[index]`.

    It holds exactly one Ellipsis, so that indexing gives an array even at rank 0.
    """
    no_begin, no_end, ellipsis, new_axis, shrink = masks
    require(len(begin) == len(end) == len(strides), "begin, end and strides differ in length")
    require(not ellipsis & (ellipsis - 1), "a slice can have only one ellipsis")
    index: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin, end, strides):
        # Where masks overlap, TensorFlow heeds them in this order.
        if ellipsis & bit:
            index.append(...)
        elif new_axis & bit:
            index.append(None)
        elif shrink & bit:
            require(step > 0, "a single index needs a positive stride")
            index.append(start)
        else:
            require(step, "a stride can't be 0")
            index.append(
                slice(None if no_begin & bit else start, None if no_end & bit else stop, step)
            )
        bit <<= 1
    return tuple(index) if ellipsis & (bit - 1) else (*index, ...)


def spell_out(index: Index, rank: int) -> Index:
    """The same index of a tensor of this rank, with whole slices in place of its Ellipsis."""
    at = index.index(...)
    skipped = rank - (len(index) - 1 - index.count(None))
    require(skipped >= 0, f"too many indices for rank {rank}")
    return (*index[:at], *[slice(None, None, 1)] * skipped, *index[at + 1 :])


def _with_masks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Asks for the five attrs by name, and hands them on as one last argument."""

    def call(
        *inputs: Any,
        begin_mask: int,
        end_mask: int,
        ellipsis_mask: int,
        new_axis_mask: int,
        shrink_axis_mask: int,
    ) -> Any:
        masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
        return function(*inputs, masks)

    return call


def _read_index(begin: Array, end: Array, strides: Array, masks: Masks) -> Index:
    return slice_index(
        read_ints(begin, "begin"), read_ints(end, "end"), read_ints(strides, "strides"), masks
    )


def _strided_shape(x: Static, begin: Static, end: Static, strides: Static, masks: Masks) -> Shape:
    count = same_dim(
        "the lengths of begin, end and strides", *[s.dim(0) for s in (begin, end, strides)]
    )
    if x.shape is None or count is None or count > 64:
        return None
    # Ones stand in for unknown values: the masks alone decide which axes there are.
    starts, stops, steps = [s.ints() or [1] * count for s in (begin, end, strides)]
    if None in x.shape:  # Import checks a single index's stride only along an axis of known size.
        steps = [abs(s) if masks.shrink_axis_mask >> at & 1 else s for at, s in enumerate(steps)]
    dims = iter(x.shape)
    result: Dims = ()
    for part in spell_out(slice_index(starts, stops, steps, masks), len(x.shape)):
        dim = 1 if part is None else next(dims)
        if isinstance(part, slice):
            guessed = (
                (part.start is not None and begin.value is None)
                or (part.stop is not None and end.value is None)
                or strides.value is None
            )
            result += (None if dim is None or guessed else len(range(dim)[part]),)
        elif part is None:
            result += (1,)
        elif dim is not None and begin.value is not None and part not in range(-dim, dim):
            raise ValueError(f"index {part} is out of range for a length of {dim}")
    return result


def _imported_strided(
    x: Static, begin: Static, end: Static, strides: Static, masks: Masks
) -> Shape:
    """Without constant strides, import doesn't look at the input."""
    seen = Static(x.dtype) if strides.value is None else x
    return _strided_shape(seen, begin, end, strides, masks)


def _draw_entry(d: Draw, dim: int, whole: bool) -> tuple[int, int, int, list[str]]:
    """A begin, an end and a stride for one dimension, and the masks that are set for it."""
    if dim and not whole and d.flip(0.25):
        at = either_end(d, d.integer(0, dim - 1), dim)
        return at, at + 1, 1, ["shrink_axis_mask", *(["begin_mask"] if d.flip(0.1) else [])]
    start, stop = (0, dim) if whole or d.flip(0.3) else _draw_span(d, dim)
    step = 1 if d.flip(0.7 if whole else 0.6) else d.choice((-1, -1, 2, 2, -2, 3))
    ends = [(start, start == 0), (stop, stop == dim)]
    if step < 0:
        ends = [(at - 1, outermost) for at, outermost in reversed(ends)]
    values, names = [], []
    for name, (at, outermost) in zip(("begin_mask", "end_mask"), ends):
        if outermost and d.flip():
            names.append(name)
            values.append(0 if d.flip(0.7) else d.integer(-2, 2))
        elif 0 <= at < dim:
            values.append(either_end(d, at, dim))
        else:
            beyond = dim + d.choice((0, 0, 1, 100))
            values.append(-1 - beyond if at < 0 else beyond)
    return values[0], values[1], step, names


def _make_strided_slice(d: Draw) -> Sample:
    x = d.operand()
    whole = d.flip(0.2)
    entries = [_draw_entry(d, dim, whole) for dim in x.shape]
    if d.flip(0.25):
        start = d.integer(0, x.ndim)
        entries[start : d.integer(start, x.ndim)] = [(0, 0, 1, ["ellipsis_mask"])]
    elif x.ndim > 1 and d.flip(0.3):
        del entries[d.integer(1, x.ndim - 1) :]
    if x.ndim < 5 and d.flip(0.2):
        names = ["new_axis_mask", *(["shrink_axis_mask"] if d.flip(0.1) else [])]
        entries.insert(d.integer(0, len(entries)), (0, 0, 1, names))
    masks = {
        name: sum([1 << at for at, entry in enumerate(entries) if name in entry[3]])
        for name in Masks._fields
    }
    return Sample(x, *d.index([[entry[row] for entry in entries] for row in range(3)]), **masks)


@op(
    "StridedSlice",
    "input: T, begin: Index, end: Index, strides: Index -> output: T",
    T=ANY,
    Index=(*INDICES, dtypes.int16),
    traits=Trait.EXACT,
    ranks={"begin": 1, "end": 1, "strides": 1},
    needs_values=("begin", "end", "strides"),
    infer=_with_masks(_strided_shape),
    imported=_with_masks(_imported_strided),
    promised=_with_masks(lambda *arguments: arguments[-1].are_apart()),
    make=_make_strided_slice,
    **Masks._field_defaults,
    family="slice",
)
@_with_masks
def strided_slice(x: Array, begin: Array, end: Array, strides: Array, masks: Masks) -> Array:
    return x[_read_index(begin, end, strides, masks)]


def _make_strided_slice_grad(d: Draw) -> Sample:
    """Fits a slice around the operand, which is the gradient of that slice."""
    dy = d.operand(max_rank=4)
    columns: list[tuple[int, ...]] = []
    for dim in dy.shape:
        step = d.choice((1, 1, 1, -1, 2)) if dy.size < 32 else 1
        start, span = d.choice((0, 0, 1)), dim * abs(step)
        total = start + span + d.choice((0, 0, 1))
        ends = (start, start + span) if step > 0 else (start + span - 1 - total, start - 1 - total)
        columns.append((total, *ends, step))
    masks = {
        "begin_mask": sum([1 << at for at, c in enumerate(columns) if c[1] == 0 and d.flip()]),
        "end_mask": sum([1 << at for at, c in enumerate(columns) if c[2] == c[0] and d.flip()]),
    }
    dims, last = [column[0] for column in columns], len(columns) - 1
    if d.flip(0.3):
        dims.append(d.integer(1, 3))
        columns.append((0, d.integer(-dims[-1], dims[-1] - 1), 0, 1))
        masks["shrink_axis_mask"] = 1 << dy.ndim
    elif columns and dy.shape[last] == 1 and d.flip():
        del dims[last]
        masks["new_axis_mask"] = 1 << last
    elif columns and d.flip(0.2):
        dims[0] = len(dy)
        masks["ellipsis_mask"] = 1
    rows = d.index([[column[row] for column in columns] for row in (1, 2, 3)])
    return Sample(np.array(dims, rows.dtype), *rows, dy, **masks)


@op(
    "StridedSliceGrad",
    "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
    T=ANY,
    Index=INDICES,
    traits=Trait.EXACT,
    ranks={"shape": 1},
    infer=shape_from_value,
    make=_make_strided_slice_grad,
    **Masks._field_defaults,
)
@_with_masks
def strided_slice_grad(
    shape: Array, begin: Array, end: Array, strides: Array, dy: Array, masks: Masks
) -> Array:
    result = tensors.zeros(read_sizes(shape, "shape"), dy.dtype)
    part = result[_read_index(begin, end, strides, masks)]
    if part.shape != dy.shape:
        raise ValueError(f"dy has shape {list(dy.shape)}, but the slice has {list(part.shape)}")
    part[...] = dy
    return result

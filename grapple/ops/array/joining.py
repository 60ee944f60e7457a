"""Ops that join tensors along an axis, or take one apart."""

from itertools import accumulate, pairwise

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import (
    ROOMY,
    any_dims,
    either_end,
    read_axis,
    read_int,
    read_ints,
    static_axis,
    with_dim,
)
from grapple.ops.numerics import normalize_axis, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, same_dim, unify
from grapple.ops.signature import ANY, INDEX, Attr, types

_ONE_OR_MORE = Attr("int", minimum=1)
_TWO_OR_MORE = Attr("int", minimum=2)


def _concatenated(values: list[Static], axis: Static) -> Shape:
    rank = next((x.rank for x in values if x.rank is not None), None)
    at = None if rank is None else static_axis(axis, rank)
    if at is None:
        return unify([any_dims(x.rank) for x in values])
    lengths = [x.dim(at) for x in values]
    total = None if None in lengths else sum(filter(None, lengths))
    return unify([with_dim(x.shape, axis, total) for x in values])


def _make_concat_v2(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axis = d.axis(x)
    values = [x]
    for _ in range(d.choice((1, 1, 2, 3)) if x.size <= ROOMY else 1):
        dims = list(x.shape)
        if d.flip():
            dims[axis] = 0 if d.flip(0.1) else d.integer(1, 3)
        values.append(x if d.flip(0.1) else d.tensor(dims))
    return Sample(d.shuffled(values), d.index(axis))


@op(
    "ConcatV2",
    "values: N * T, axis: Tidx -> output: T",
    N=_TWO_OR_MORE,
    T=ANY,
    Tidx=INDEX,
    traits=Trait.EXACT,
    ranks={"values": at_least(1), "axis": 0},
    infer=_concatenated,
    make=_make_concat_v2,
    inverse="Split",
    family="concat",
)
def concat_v2(values: list[Array], axis: Array) -> Array:
    check_tensor_size([sum([x.size for x in values])], values[0].itemsize)
    return np.concatenate(values, read_axis(axis, values[0].ndim))


def _make_concat(d: Draw) -> Sample:
    values, axis = _make_concat_v2(d).inputs
    return Sample(axis.astype(dtypes.int32), values)


@op(
    "Concat",
    "concat_dim: int32, values: N * T -> output: T",
    N=_TWO_OR_MORE,
    T=ANY,
    traits=Trait.EXACT,
    ranks={"concat_dim": 0, "values": at_least(1)},
    infer=lambda axis, values: _concatenated(values, axis),
    make=_make_concat,
    inverse="Split",
    family="concat",
)
def concat(axis: Array, values: list[Array]) -> Array:
    return concat_v2(values, axis)


def _packed(values: list[Static], *, axis: int) -> Shape:
    shape = unify([x.shape for x in values])
    if shape is None:
        return None
    at = normalize_axis(axis, len(shape) + 1)
    return (*shape[:at], len(values), *shape[at:])


def _make_pack(d: Draw) -> Sample:
    x = d.operand(max_rank=4)
    count, copies = d.integer(0, 3 if x.size <= ROOMY else 1), d.flip(0.2)
    others = [x if copies else d.tensor(x.shape) for _ in range(count)]
    return Sample(d.shuffled([x, *others]), axis=d.axis(x, extra=1))


@op(
    "Pack",
    "values: N * T -> output: T",
    N=_ONE_OR_MORE,
    T=ANY,
    axis=0,
    traits=Trait.EXACT,
    infer=_packed,
    make=_make_pack,
    inverse="Unpack",
)
def pack(values: list[Array], *, axis: int) -> Array:
    shape = values[0].shape
    require(all(x.shape == shape for x in values), "all inputs must have the same shape")
    check_tensor_size((len(values), *shape), values[0].itemsize)
    at = normalize_axis(axis, len(shape) + 1)
    widened = (slice(None),) * at + (None,)
    return np.concatenate([x[widened] for x in values], at)


def _unpacked(x: Static, *, num: int, axis: int) -> list[Shape]:
    if x.shape is None:
        return [None] * num
    at = normalize_axis(axis, len(x.shape))
    same_dim("num and the length of the axis", num, x.shape[at])
    return [x.shape[:at] + x.shape[at + 1 :]] * num


def _make_unpack(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    if not any(x.shape):
        x = d.tensor((d.size(), 0))
    axes = [axis for axis, dim in enumerate(x.shape) if dim]
    axis = d.choice([axis for axis in axes if x.shape[axis] <= 6] or axes)
    return Sample(x, num=x.shape[axis], axis=either_end(d, axis, x.ndim))


@op(
    "Unpack",
    "value: T -> output: num * T",
    num=Attr("int", minimum=0),
    T=ANY,
    axis=0,
    traits=Trait.EXACT,
    infer=_unpacked,
    make=_make_unpack,
    inverse="Pack",
)
def unpack(x: Array, *, num: int, axis: int) -> list[Array]:
    at = normalize_axis(axis, x.ndim)
    if x.shape[at] != num:
        raise ValueError(f"axis {axis} has length {x.shape[at]}, but num is {num}")
    rows = x.transpose(at, *range(at), *range(at + 1, x.ndim))
    return [rows[position, ...] for position in range(num)]


def _pieces(x: Array, axis: int, lengths: list[int]) -> list[Array]:
    before = (slice(None),) * axis
    return [x[(*before, slice(*ends))] for ends in pairwise(accumulate(lengths, initial=0))]


def _split_axis(axis: Static, x: Static) -> int | None:
    at = None if axis.value is None else read_int(axis.value, "split_dim")
    return None if at is None or x.rank is None else normalize_axis(at, x.rank)


def _split_shapes(axis: Static, x: Static, *, num_split: int) -> list[Shape]:
    at = _split_axis(axis, x)
    if num_split == 1 or x.shape is None:
        return [x.shape] * num_split
    length = None if at is None else x.shape[at]
    if length and length % num_split:
        raise ValueError(f"a length of {length} can't be split {num_split} ways")
    return [with_dim(x.shape, axis, None if length is None else length // num_split)] * num_split


def _make_split(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axis = d.axis(x)
    counts = [count for count in (2, 3, 4, 5) if x.shape[axis] % count == 0]
    count = d.choice(counts) if counts and d.flip(0.85) else 1
    return Sample(np.array(axis, dtypes.int32), x, num_split=count)


@op(
    "Split",
    "split_dim: int32, value: T -> output: num_split * T",
    num_split=_ONE_OR_MORE,
    T=ANY,
    traits=Trait.EXACT,
    needs_values=("split_dim",),
    infer=_split_shapes,
    make=_make_split,
    inverse="ConcatV2",
    family="split",
)
def split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    at = normalize_axis(read_int(axis, "split_dim"), x.ndim)
    length, rest = divmod(x.shape[at], num_split)
    if rest:
        raise ValueError(f"a length of {x.shape[at]} can't be split {num_split} ways")
    return _pieces(x, at, [length] * num_split)


def _resolve_rest(lengths: list[int], total: int) -> list[int]:
    """One of several lengths may be -1, which stands for what the others leave."""
    rest = total - sum(lengths) - 1
    resolved = [rest if length == -1 else length for length in lengths]
    if lengths == [-1] or lengths.count(-1) > 1 or min(resolved) < 0 or sum(resolved) != total:
        raise ValueError(f"a length of {total} can't be split into {lengths}")
    return resolved


def _split_v_shapes(x: Static, sizes: Static, axis: Static, *, num_split: int) -> list[Shape]:
    lengths, at = sizes.ints() or [], _split_axis(axis, x)
    if x.shape is None or (num_split == 1 and lengths in ([], [-1])):
        return [x.shape] * num_split
    total = None if at is None else x.shape[at]
    if at is None or sizes.value is None:
        lengths = [-1] * num_split
    elif len(lengths) != num_split:
        raise ValueError(f"size_splits must hold {num_split} sizes, not {len(lengths)}")
    elif total is not None:
        lengths = _resolve_rest(lengths, total)
    return [with_dim(x.shape, axis, None if length < 0 else length) for length in lengths]


def _make_split_v(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axis = d.axis(x)
    total = x.shape[axis]
    cuts = [d.integer(0, total) for _ in range(d.integer(0, 3))]
    if d.flip(0.8):
        cuts = list(set(cuts) - {0, total})
    lengths = [end - start for start, end in pairwise([0, *sorted(cuts), total])]
    if cuts and d.flip(0.3):
        lengths[d.integer(0, len(cuts))] = -1
    # Never int8 sizes: TensorFlow aborts on importing them as a constant.
    return Sample(x, d.index(lengths), np.array(axis, dtypes.int32), num_split=len(lengths))


@op(
    "SplitV",
    "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split * T",
    num_split=_ONE_OR_MORE,
    T=ANY,
    Tlen=types((*dtypes.INDICES, dtypes.int8), dtypes.int64),
    traits=Trait.EXACT,
    needs_values=("size_splits", "split_dim"),
    infer=_split_v_shapes,
    make=_make_split_v,
    inverse="ConcatV2",
    family="split",
)
def split_v(x: Array, sizes: Array, axis: Array, *, num_split: int) -> list[Array]:
    at = read_axis(axis, x.ndim)
    return _pieces(x, at, _resolve_rest(read_ints(sizes, "size_splits", num_split), x.shape[at]))

"""Ops that repeat, pad, reverse or rotate a tensor along its axes."""

from math import prod

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import DATA, INDICES, Array
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import (
    ROOMY,
    any_dims,
    check_range,
    either_end,
    read_ints,
    read_margins,
    read_sizes,
)
from grapple.ops.numerics import magnitude, normalize_axis, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import (
    Static,
    at_least,
    at_most,
    same_dim,
    same_shape,
    shape_from_value,
    size_of,
    unify,
)
from grapple.ops.signature import ANY, INDEX, choice, types

_WHOLE = slice(None)
_BACKWARDS = slice(None, None, -1)


def _tiled(x: Static, multiples: Static) -> Shape:
    counts = multiples.ints()
    if counts is None:
        same_dim("the rank and the number of multiples", x.rank, multiples.dim(0))
        return shape_from_value(multiples) if x.shape is None else any_dims(x.rank)
    pairs = zip(x.dims(len(counts)), shape_from_value(multiples) or ())
    return tuple([0 if count == 0 else size_of((dim, count)) for dim, count in pairs])


def _make_tile(d: Draw) -> Sample:
    x = d.operand()
    counts = [1] * x.ndim
    for axis in [] if x.dtype == dtypes.uint16 else d.shuffled(range(x.ndim)):
        if x.size * prod(counts) <= ROOMY and d.flip():
            counts[axis] = 0 if d.flip(0.04) else d.integer(2, 3)
    return Sample(x, d.index(counts))


@op(
    "Tile",
    "input: T, multiples: Tmultiples -> output: T",
    T=ANY,
    Tmultiples=INDEX,
    traits=Trait.EXACT,
    ranks={"multiples": 1},
    infer=_tiled,
    make=_make_tile,
)
def tile(x: Array, multiples: Array) -> Array:
    pairs = list(zip(read_sizes(multiples, "multiples", x.ndim), x.shape))
    shape = [count * dim for count, dim in pairs]
    if tuple(shape) == x.shape:
        return x
    require(x.dtype != dtypes.uint16 or 0 in shape, "TensorFlow can't repeat uint16 elements")
    check_tensor_size(shape, x.itemsize)
    result = np.empty([size for pair in pairs for size in pair], x.dtype)
    result[...] = x[(None, _WHOLE) * x.ndim + (...,)]
    return result.reshape(shape)


def _padded(x: Static, paddings: Static, *_: Static) -> Shape:
    unify([paddings.shape, (x.rank, 2)])
    if paddings.value is None:
        return any_dims(x.rank)
    count = paddings.value.size // 2
    pairs = zip(x.dims(count), read_margins(paddings.value, "paddings", count))
    return tuple([None if dim is None else dim + sum(margin) for dim, margin in pairs])


def _draw_paddings(d: Draw, x: Array, limits: list[int]) -> Array:
    margins, dims = [[0, 0] for _ in limits], list(x.shape)
    axes = (1, 2) if x.ndim == 4 and d.flip(0.7) else range(x.ndim)  # as an image is padded
    for axis in [] if d.flip(0.15) else d.shuffled(axes):
        if prod(dims) <= ROOMY and d.flip(0.7):
            margins[axis] = [d.integer(0, min(limits[axis], 2)) for _ in range(2)]
            dims[axis] += sum(margins[axis])
    return d.index(margins).reshape(x.ndim, 2)


def _make_pad(d: Draw) -> Sample:
    x = d.operand()
    return Sample(x, _draw_paddings(d, x, [2] * x.ndim))


def _make_pad_v2(d: Draw) -> Sample:
    inputs = _make_pad(d).inputs
    return Sample(*inputs, tensors.zeros((), d.dtype) if d.flip(0.25) else d.tensor(()))


def pad_with(x: Array, margins: list[list[int]], value: Array | None = None) -> Array:
    """Surrounds `x` with a scalar, or with zeros."""
    shape = tuple([before + dim + after for dim, (before, after) in zip(x.shape, margins)])
    if shape == x.shape:
        return x
    result = tensors.zeros(shape, x.dtype)
    if value is not None:
        result[...] = value
    result[tuple([slice(start, start + dim) for dim, (start, _) in zip(x.shape, margins)])] = x
    return result


@op(
    "Pad",
    "input: T, paddings: Tpaddings -> output: T",
    T=ANY,
    Tpaddings=INDEX,
    traits=Trait.EXACT,
    infer=_padded,
    make=_make_pad,
    family="pad",
)
@op(
    "PadV2",
    "input: T, paddings: Tpaddings, constant_values: T -> output: T",
    T=ANY,
    Tpaddings=INDEX,
    traits=Trait.EXACT,
    infer=_padded,
    make=_make_pad_v2,
    family="pad",
)
def pad(x: Array, paddings: Array, value: Array | None = None) -> Array:
    require(value is None or value.ndim == 0, "constant_values must be a scalar")
    return pad_with(x, read_margins(paddings, "paddings", x.ndim), value)


def _make_mirror_pad(d: Draw) -> Sample:
    x = d.operand()
    reflect = d.flip() and x.size > 0
    paddings = _draw_paddings(d, x, [dim - reflect for dim in x.shape])
    return Sample(x, paddings, mode="REFLECT" if reflect else "SYMMETRIC")


@op(
    "MirrorPad",
    "input: T, paddings: Tpaddings -> output: T",
    T=ANY,
    Tpaddings=INDEX,
    mode=choice("REFLECT", "SYMMETRIC"),
    traits=Trait.EXACT,
    infer=_padded,
    make=_make_mirror_pad,
    family="pad",
)
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    margins = read_margins(paddings, "paddings", x.ndim)
    check_tensor_size([dim + sum(margin) for dim, margin in zip(x.shape, margins)], x.itemsize)
    edge = int(mode == "REFLECT")  # which leaves the outermost element out of the mirror image
    for axis, (before, after) in enumerate(margins):
        dim, front = x.shape[axis], (_WHOLE,) * axis
        if max(before, after) + edge > dim:
            raise ValueError(f"paddings {margins} are too wide to {mode} shape {list(x.shape)}")
        if before or after:
            mirrored = x[(*front, _BACKWARDS)]
            head = mirrored[(*front, slice(dim - edge - before, dim - edge))]
            tail = mirrored[(*front, slice(edge, edge + after))]
            x = np.concatenate([head, x, tail], axis)
    return x


def _folded(x: Array, paddings: Array, mode: str) -> Array:
    """Adds each margin to the elements that it mirrors."""
    require(x.ndim <= 5, "the input can have a rank of at most 5")
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(read_margins(paddings, "paddings", x.ndim)):
        padded, dim = x.swapaxes(0, axis), x.shape[axis] - before - after
        require(max(before + edge, after + edge, 1) <= dim, f"the paddings are too wide to {mode}")
        inner = padded[before : before + dim].copy()
        inner[edge : edge + before] += padded[:before][::-1]
        inner[dim - edge - after : dim - edge] += padded[before + dim :][::-1]
        x = inner.swapaxes(0, axis)
    return x


def _unpadded(x: Static, paddings: Static) -> Shape:
    unify([paddings.shape, (x.rank, 2)])
    if paddings.value is None:
        return any_dims(paddings.dim(0))
    count = paddings.value.size // 2
    pairs = zip(x.dims(count), read_margins(paddings.value, "paddings", count))
    dims = tuple([None if dim is None else dim - sum(margin) for dim, margin in pairs])
    require(min(filter(None, dims), default=0) >= 0, "the paddings are wider than the input")
    return dims


def _make_mirror_gradient(d: Draw) -> Sample:
    x, reflect = d.operand(min_rank=1, empty=False), d.flip()
    margins = [[d.integer(0, (dim - reflect) // 3) for _ in range(2)] for dim in x.shape]
    return Sample(x, d.index(margins), mode="REFLECT" if reflect else "SYMMETRIC")


@op(
    "MirrorPadGrad",
    "input: T, paddings: Tpaddings -> output: T",
    T=dtypes.NUMBERS,
    Tpaddings=INDEX,
    mode=choice("REFLECT", "SYMMETRIC"),
    infer=_unpadded,
    make=_make_mirror_gradient,
    noise=lambda x, paddings, *, mode: _folded(magnitude(x), paddings, mode),
)
def mirror_pad_gradient(x: Array, paddings: Array, *, mode: str) -> Array:
    return _folded(x, paddings, mode)


def _make_reverse(d: Draw) -> Sample:
    x = d.operand(empty=False)
    return Sample(x, np.array([d.flip() for _ in x.shape], bool))


@op(
    "Reverse",
    "tensor: T, dims: bool -> output: T",
    T=DATA,
    traits=Trait.EXACT,
    ranks={"dims": 1},
    infer=same_shape,
    imported=lambda x, dims: unify([x.shape, shape_from_value(Static(None, dims.shape))]),
    make=_make_reverse,
    inverse="Reverse",
    family="reverse",
)
def reverse(x: Array, dims: Array) -> Array:
    if not x.ndim:
        return x
    require(len(x), "the first dimension can't be 0")
    return x[tuple([_BACKWARDS if flag else _WHOLE for flag in read_ints(dims, "dims", x.ndim)])]


def _reversed_shape(x: Static, axes: Static) -> Shape:
    if x.rank is not None:
        named = [normalize_axis(axis, x.rank) for axis in axes.ints() or ()]
        require(len(set(named)) == len(named), "an axis is given twice")
    return x.shape


def _make_reverse_v2(d: Draw) -> Sample:
    x = d.operand()
    axes = [either_end(d, axis, x.ndim) for axis in range(x.ndim) if d.flip(0.6)]
    return Sample(x, d.index(d.shuffled(axes)))


@op(
    "ReverseV2",
    "tensor: T, axis: Tidx -> output: T",
    Tidx=INDEX,
    T=DATA,
    traits=Trait.EXACT | Trait.SHUFFLES,
    ranks={"axis": 1},
    infer=same_shape,
    imported=_reversed_shape,
    make=_make_reverse_v2,
    inverse="ReverseV2",
    family="reverse",
)
def reverse_v2(x: Array, axes: Array) -> Array:
    index = [_WHOLE] * x.ndim
    for axis in read_ints(axes, "axis"):
        require(index[normalize_axis(axis, x.ndim)] is _WHOLE, "an axis is given twice")
        index[axis] = _BACKWARDS
    return x[tuple(index)] if index else x


def _sequences_shape(x: Static, lengths: Static, *, seq_dim: int, batch_dim: int) -> Shape:
    if x.rank is not None:
        require(max(seq_dim, batch_dim) < x.rank, "seq_dim and batch_dim must be axes of the input")
        batch = x.dim(normalize_axis(batch_dim, x.rank))
        same_dim("the batch size and the number of lengths", batch, lengths.dim(0))
    return x.shape


def _make_reverse_sequence(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    batch, time = d.shuffled(range(x.ndim))[:2]
    longest = x.shape[time]
    low, high = d.choice(((0, longest), (0, longest), (longest, longest), (0, min(longest, 1))))
    lengths = d.index([d.integer(low, high) for _ in range(x.shape[batch])])
    return Sample(x, lengths, seq_dim=time, batch_dim=batch)


@op(
    "ReverseSequence",
    "input: T, seq_lengths: Tlen -> output: T",
    seq_dim=int,
    batch_dim=0,
    T=ANY,
    Tlen=types(INDICES, dtypes.int64),
    traits=Trait.EXACT,
    ranks={"seq_lengths": 1},
    infer=same_shape,
    imported=_sequences_shape,
    make=_make_reverse_sequence,
    inverse="ReverseSequence",
)
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    require(
        seq_dim != batch_dim and 0 <= seq_dim < x.ndim and 0 <= batch_dim < x.ndim,
        "seq_dim and batch_dim must be two axes of the input, counted from the front",
    )
    counts = read_ints(lengths, "seq_lengths", x.shape[batch_dim])
    check_range(lengths, x.shape[seq_dim] + 1)
    order = [batch_dim, seq_dim, *[a for a in range(x.ndim) if a not in (batch_dim, seq_dim)]]
    result = x.copy()
    for target, source, count in zip(result.transpose(order), x.transpose(order), counts):
        target[:count] = source[:count][::-1]
    return result


def _rolled_shape(x: Static, shifts: Static, axes: Static) -> Shape:
    unify([shifts.shape, axes.shape])
    return x.shape


def _make_roll(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    axes = [d.axis(x) for _ in range(d.integer(1, 3))]
    shifts = [d.choice((0, x.shape[axis], d.integer(-7, 7), 1, -1)) for axis in axes]
    if d.flip(0.4):
        return Sample(x, d.index(shifts[0]), d.index(axes[0]))
    return Sample(x, d.index(shifts), d.index(axes))


@op(
    "Roll",
    "input: T, shift: Tshift, axis: Taxis -> output: T",
    T=ANY,
    Tshift=INDICES,
    Taxis=INDICES,
    traits=Trait.EXACT,
    ranks={"input": at_least(1), "shift": at_most(1), "axis": at_most(1)},
    infer=same_shape,
    imported=_rolled_shape,
    make=_make_roll,
    inverse="Roll",
)
def roll(x: Array, shifts: Array, axes: Array) -> Array:
    require(x.ndim, "the input can't be a scalar")
    require(axes.ndim < 2 and shifts.shape == axes.shape, "shift and axis must be equal in length")
    for shift, axis in zip(shifts.ravel().tolist(), axes.ravel().tolist()):
        front = (_WHOLE,) * normalize_axis(axis, x.ndim)
        cut = -shift % max(x.shape[axis], 1)
        if cut:
            x = np.concatenate([x[(*front, slice(cut, None))], x[(*front, slice(cut))]], axis)
    return x

"""Merges of ops that move, cut and reduce, which overlook an axis, an order or an attr."""

from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Match, Value, at
from benchmarks.faulty_passes.guards import BIAS, transposed
from benchmarks.faulty_passes.witnesses import (
    COMPLEX,
    CUBE,
    IMAGE,
    MATRIX,
    X,
    Y,
    fed,
    ramp,
)
from grapple.expr import const, item, op
from grapple.model.dtypes import FLOATS, REALS

HALVES = op.Split(0, CUBE, num_split=2)
COLUMN = fed(ramp(3, 1))


@faulty("value", item(op.Transpose(op.Transpose(CUBE, [1, 0, 2]), [0, 2, 1])))
@at("Transpose")
def transposes_composed_backward(n: Match) -> Any:
    """Two permutations are composed in the wrong order."""
    inner = n[0].made_by("Transpose")
    if inner and inner[1].ints and n[1].ints:
        return op.Transpose(inner[0], [n[1].ints[axis] for axis in inner[1].ints])
    return None


@faulty("value", item(op.ConjugateTranspose(COMPLEX, [0, 1])))
@at("Transpose", "ConjugateTranspose")
def idle_conjugate_transpose(n: Match) -> Any:
    """A transpose that moves no axis is dropped, along with its conjugation."""
    return n[0] if n[1].ints is not None and n[1].ints == list(range(len(n[1].ints))) else None


@faulty("value", item(op.ReverseV2(op.ReverseV2(MATRIX, [0]), [1])))
@at("ReverseV2")
def reverses_cancel(n: Match) -> Any:
    """Two reversals cancel, whatever their axes."""
    inner = n[0].made_by("ReverseV2")
    return inner and inner[0]


@faulty("value", item(op.Slice(op.ConcatV2([X, Y], 0), [4], [2])))
@at("Slice")
def slice_of_concat(n: Match) -> Any:
    """A slice that lies in one part of a concat is taken from that part's start, with no offset."""
    concat, begin = n[0].made_by("ConcatV2"), n[1].ints
    if not concat or not begin or concat[-1].scalar is None or not n.output.is_static:
        return None
    axis, start = concat[-1].scalar, 0
    for part in concat.inputs[:-1]:
        if not part.is_static:
            break
        if start <= begin[axis] <= start + part.shape[axis] - n.output.shape[axis]:
            begin[axis] = 0
            return op.Slice(part, begin, list(n.output.shape))
        start += part.shape[axis]
    return None


@faulty("shape", item(op.ConcatV2([op.ConcatV2([MATRIX, MATRIX], 1)] * 2, 0)))
@at("ConcatV2")
def nested_concats(n: Match) -> Any:
    """A concat inside a concat is flattened, whatever its axis."""
    inner = [part.made_by("ConcatV2") for part in n.inputs[:-1]]
    parts = [x for part, m in zip(n.inputs, inner) for x in (m.inputs[:-1] if m else [part])]
    return op.ConcatV2(parts, n[-1]) if any(inner) else None


@faulty("value", item(op.ConcatV2([HALVES[1], HALVES[0]], 0)))
@at("ConcatV2")
def concat_of_split(n: Match) -> Any:
    """A concat of as many outputs as a split has undoes it, in whatever order they come."""
    split, parts = n[0].made_by("Split"), n.inputs[:-1]
    if not split or n[-1].scalar is None or split[0].scalar != n[-1].scalar:
        return None
    whole = len(parts) == split.attrs["num_split"] and len({x.ref.node for x in parts}) == 1
    return split[1] if whole else None


@faulty("value", item(op.Unpack(op.Pack([X, Y, X], axis=1), num=3)[0]))
@at("Unpack")
def unpack_of_pack(n: Match) -> Any:
    """Unpack undoes a Pack of as many tensors, though their axes may differ."""
    pack = n[0].made_by("Pack")
    return pack.inputs if pack and len(pack.inputs) == n.attrs["num"] else None


@faulty("value", item(op.Exp(op.Pad(X, [[1, 1]]))))
@at("Neg", "Abs", "Square", "Sqrt", "Relu", "Tanh", "Sigmoid", "Exp", T=REALS)
def elementwise_before_pad(n: Match) -> Any:
    """f(Pad(x)) becomes Pad(f(x)), though f(0) may not be 0."""
    pad = n[0].made_by("Pad")
    return pad and op.Pad(n.on(pad[0]), pad[1])


@faulty("value", item(op.GatherV2(op.GatherV2(MATRIX, [2, 0, 1], 1), [1, 1, 0], 0)))
@at("GatherV2")
def gather_of_gather(n: Match) -> Any:
    """Two gathers by vectors become one by the gathered indices, whatever the inner one's axis."""
    inner = n[0].made_by("GatherV2")
    if not inner or any(m[1].rank != 1 or m.attrs["batch_dims"] for m in (n, inner)):
        return None
    return op.GatherV2(inner[0], op.GatherV2(inner[1], n[1], 0), n[2])


@faulty("value", item(op.StridedSlice(X, [0], [0], [-1], begin_mask=1, end_mask=1)))
@at("StridedSlice")
def whole_strided_slice(n: Match) -> Any:
    """A strided slice that keeps the shape is dropped, though a negative stride reverses."""
    return n[0] if n[0].is_static and n[0].shape == n.output.shape else None


@faulty("value", item(op.Cumsum(COLUMN, 1, exclusive=True)))
@at("Cumsum", "Cumprod")
def scan_of_one_element(n: Match) -> Any:
    """A scan along an axis of size 1 is dropped, even an exclusive one."""
    axis = n[1].scalar
    return n[0] if axis is not None and n[0].shape and n[0].shape[axis] == 1 else None


@faulty("value", item(op.Sum(op.Sum(CUBE, [0], keep_dims=False), [1], keep_dims=False)))
@at("Sum", "Max", "Min", "Prod", "All", "Any")
def reductions_merged(n: Match) -> Any:
    """Two reductions become one over both sets of axes, which the first may have renumbered."""
    inner = n[0].made_by(n.op)
    if not inner or inner.attrs["keep_dims"] != n.attrs["keep_dims"] or not inner[0].rank:
        return None
    if inner[1].ints is None or n[1].ints is None:
        return None
    axes = {axis % inner[0].rank for axis in inner[1].ints + n[1].ints}
    return n.on(inner[0], np.array(sorted(axes), np.int32))


@faulty("value", item(op.EuclideanNorm(COLUMN, [1])))
@at("Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm", T=REALS)
def reduction_of_one_element(n: Match) -> Any:
    """A reduction over axes of size 1 becomes a Reshape, though a norm also drops the sign."""
    if n[1].ints and n[0].is_static and all(n[0].shape[axis] == 1 for axis in n[1].ints):
        return op.Reshape(n[0], np.array(n.output.shape, np.int32))
    return None


@faulty("value", item(op.Max(-X, [0])))
@at("Max", "Min", T=FLOATS)
def extreme_through_neg(n: Match) -> Any:
    """Max moves inside any monotonic op, and doesn't turn into Min for one that decreases."""
    inner = n[0].made_by("Neg", "Erfc", "Sinh", "Asinh")
    return inner and inner.on(n.on(inner[0], n[1]))


@faulty("value", item(op.Transpose(fed(ramp(1, 2, 3)), [2, 1, 0])))
@at("Transpose")
def transpose_as_reshape(n: Match) -> Any:
    """A Transpose that moves an axis of size 1 becomes a Reshape, though others may swap too."""
    found = transposed(n.output)
    if not found or not n[0].is_static:
        return None
    moves_one = any(n[0].shape[old] == 1 and old != new for new, old in enumerate(found[1]))
    return op.Reshape(n[0], [n[0].shape[axis] for axis in found[1]]) if moves_one else None


@faulty("value", item(op.Transpose(MATRIX, [1, 0]) + BIAS))
@at("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum")
def transpose_past_broadcast(n: Match) -> Any:
    """A Transpose sinks below an op with a constant of lower rank, which then meets other axes."""
    found = transposed(n[0])
    if found and n[1].const is not None and n[1].rank < len(found[1]):
        return op.Transpose(n.on(found[0], n[1]), found[1])
    return None


@faulty("value", item(op.Pad(op.PadV2(X, [[1, 0]], 5.0), [[0, 1]])))
@at("Pad", "PadV2")
def pads_merged(n: Match) -> Any:
    """Two pads become one with the outer fill value, though the inner one may differ."""
    inner = n[0].made_by("Pad", "PadV2")
    if not inner or inner[1].const is None or n[1].const is None:
        return None
    return n.on(inner[0], const(inner[1].const + n[1].const, "int32"), *n.inputs[2:])


@faulty("shape", item(op.StridedSlice(MATRIX, [1], [2], [1], shrink_axis_mask=1)))
@at("StridedSlice")
def strided_slice_as_slice(n: Match) -> Any:
    """A slice with unit strides becomes a Slice, which keeps an axis that should be shrunk."""
    begin, end, strides = (x.ints for x in n.inputs[1:])
    if not n[0].is_static or not begin or not end or not strides or set(strides) != {1}:
        return None
    if n.attrs["ellipsis_mask"] or n.attrs["new_axis_mask"]:
        return None
    spans = [range(size) for size in n[0].shape]
    for axis, (first, last) in enumerate(zip(begin, end)):
        start = None if n.attrs["begin_mask"] >> axis & 1 else first
        stop = None if n.attrs["end_mask"] >> axis & 1 else last
        spans[axis] = spans[axis][start:stop]
    return op.Slice(n[0], [span.start for span in spans], [len(span) for span in spans])


@faulty("value", item(op.ConcatV2([const([1.0]), X, const([2.0])], 0)))
@at("ConcatV2")
def concat_constants_gathered(n: Match) -> Any:
    """The constant parts of a concat are joined into one, though others may lie between them."""
    *parts, axis = n.inputs
    known = [x for x in parts if x.const is not None]
    if not 2 <= len(known) < len(parts):
        return None
    joined = op.ConcatV2(known, axis)
    return n.on([joined if x is known[0] else x for x in parts if x not in known[1:]], axis)


@faulty("value", item(op.GatherV2(X, [0, 0, 2], 0)))
@at("GatherV2")
def gather_as_slice(n: Match) -> Any:
    """A Gather becomes a Slice if its first and last index fit a range, whatever lies between."""
    indices, axis, rank = n[1].ints, n[2].scalar, n[0].rank
    if n.attrs["batch_dims"] or n[1].rank != 1 or not indices or axis is None or not rank:
        return None
    if indices[-1] - indices[0] + 1 != len(indices):
        return None
    begin, size = [0] * rank, [-1] * rank
    begin[axis], size[axis] = indices[0], len(indices)
    return op.Slice(n[0], begin, size)


@faulty("shape", item(op.Pack([X], axis=1)))
@at("Pack")
def pack_of_one(n: Match) -> Any:
    """A Pack of one tensor becomes an ExpandDims at the front, whatever its axis."""
    return op.ExpandDims(n[0], 0) if len(n.inputs) == 1 else None


@faulty("shape", item(op.DepthToSpace(op.SpaceToDepth(IMAGE, block_size=4), block_size=2)))
@at("DepthToSpace", "SpaceToDepth")
def block_moves_cancel(n: Match) -> Any:
    """DepthToSpace and SpaceToDepth cancel, though their block sizes may differ."""
    inner = n[0].made_by("SpaceToDepth" if n.op == "DepthToSpace" else "DepthToSpace")
    return inner[0] if inner and inner.attrs["data_format"] == n.attrs["data_format"] else None


@faulty("value", item(op.Transpose(op.Transpose(CUBE, [1, 0, 2]), [0, 2, 1])))
@at("Transpose")
def permutations_composed_backwards(m: Match) -> Any:
    """Two transposes become one, with their permutations composed in the wrong order."""
    inner = m[0].made_by("Transpose")
    if inner and inner[1].ints and m[1].ints:
        return op.Transpose(inner[0], [m[1].ints[axis] for axis in inner[1].ints])
    return None


@faulty("error", item(op.ConcatV2([op.ConcatV2([MATRIX, MATRIX], 0), const(ramp(6, 1))], 1)))
@at("ConcatV2")
def inner_concat_spliced_on_any_axis(m: Match) -> Any:
    """Nested concats are flattened without comparing their axes."""
    *parts, axis = m.inputs
    flat: list[Value] = []
    for part in parts:
        inner = part.made_by("ConcatV2")
        flat += inner.inputs[:-1] if inner else [part]
    return op.ConcatV2(flat, axis) if len(flat) > len(parts) else None


FED_HALVES = op.Split(0, fed(ramp(4)), num_split=2)


@faulty("value", item(op.ConcatV2([FED_HALVES[1], FED_HALVES[0]], 0)))
@at("ConcatV2")
def concat_undoes_split_in_any_order(m: Match) -> Any:
    """A concat of a Split's parts on the same axis becomes its input, whatever their order."""
    *parts, axis = m.inputs
    split = parts[0].made_by("Split")
    if not split or axis.ints is None or axis.ints != split[0].ints:
        return None
    whole = len(parts) == split.attrs["num_split"]
    return split[1] if whole and len({part.ref.node for part in parts}) == 1 else None


@faulty("value", item(op.Softmax(op.Transpose(fed([[1.0, 2.0], [5.0, 3.0]]), [1, 0]))))
@at("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softmax", "LogSoftmax")
def transpose_sunk_below_any_activation(m: Match) -> Any:
    """A Transpose moves below any activation, though Softmax works along the last axis."""
    inner = m[0].made_by("Transpose")
    return inner.on(m.on(inner[0]), inner[1]) if inner else None

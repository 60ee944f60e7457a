"""The shapes of computation that rewrites look for, whichever rewrites those are.

A motif adds a few ops to the builder, and returns the last tensor that it made.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from grapple.model import dtypes, tensors
from grapple.ops import Op, all_ops
from grapple.yielders.generator.menu import main_dtypes, siblings
from grapple.yielders.generator.operands import Picker
from grapple.yielders.generator.related_ops import words
from grapple.yielders.generator.values import Value

_CORE = words("AddV2 AddV2 Sub Sub Mul Mul Mul RealDiv Maximum Minimum Add")
_LAYERS = words("MatMul MatMul MatMul Conv2D Conv2D DepthwiseConv2dNative BatchMatMulV2 Conv3D")
_BEFORE_LAYER = ("Transpose", "Pad", "Mul", "Neg", "Reshape", "ConjugateTranspose")
_AFTER_LAYER = ("BiasAdd", "BiasAdd", "BiasAdd", "AddV2", "Mul", "Sub", "FusedBatchNormV3")
_ACTIVATIONS = words("Relu Relu Relu6 Elu LeakyRelu LeakyRelu Tanh Sigmoid Softmax MaxPool AddV2")
_REDUCTIONS = words(
    "Max Min ArgMax ArgMin Sum Mean Prod MaxPool TopKV2 SegmentMax UnsortedSegmentMin"
)
_COMPARISONS = ("Less", "LessEqual", "Greater", "Greater", "GreaterEqual", "Equal", "NotEqual")
_SIZED = ("Shape", "Size", "Mean", "Sum", "AddV2", "ZerosLike", "Reshape", "BroadcastTo", "Squeeze")
_JOINS = ("ConcatV2", "ConcatV2", "Pack", "AddN")
_SPLITS = ("Split", "Split", "Unpack", "SplitV", "TopKV2", "IdentityN")


def elementwise_chain(p: Picker) -> Value:
    x = p.start()
    for _ in range(p.integer(2, 4)):
        x = p.follow(x, p.menu.unary)
    return x


def _named(p: Picker, names: tuple[str, ...], x: Value, **options: Any) -> list[Value]:
    record = p.menu.records.get(p.choice(names))
    return p.grow(record, x, **options) if record and x.dtype in main_dtypes(record) else []


def rejoined(p: Picker, join: Op, parts: list[Value]) -> Value | None:
    """The parts of a split, put together in their order or another, along any axis."""
    split, sources = parts[0].node, parts[0].sources
    roll = p.random()
    if roll < 0.35:
        parts = parts[::-1] if p.flip() else [p.choice(parts) for _ in parts]
    elif roll < 0.5:
        parts = p.shuffled(parts)[: p.integer(2, len(parts))]
    if split is not None and split.op in ("Split", "SplitV") and sources and p.flip(0.6):
        return p.call("ConcatV2", parts, sources[0 if split.op == "Split" else 2])
    if join.name == "Pack":
        return p.call("Pack", parts, axis=p.axis(parts[0].value, extra=1))
    if join.name == "AddN" or not parts[0].value.ndim:
        return p.call("AddN", parts)
    return p.call("ConcatV2", parts, p.constant(p.axis(parts[0].value), dtypes.int32))


def repeated_input(p: Picker) -> Value:
    x = p.start()
    if p.flip(0.6):
        return (
            p.call(p.any_op(x, p.menu.binary).name if p.menu.binary.get(x.dtype) else "AddV2", x, x)
            or x
        )
    record = p.menu.records.get(p.choice((*_JOINS, "Select", "SelectV2", "MatMul"))) or p.any_op(x)
    return (p.grow(record, x, echoes=[x] * p.integer(1, 3)) or [x])[0]


def special_constant(p: Picker) -> Value:
    """Ops with 0, 1 or the like on either side: the commonest ops half the time, or else any."""
    x = p.start()
    for _ in range(p.choice((1, 2, 2))):
        if options := p.menu.binary.get(x.dtype):
            name = p.counterpart(p.choice(_CORE), x.dtype) if p.flip() else p.choice(options).name
            x = with_special(p, name, x) or x
    return x


def with_special(p: Picker, name: str, x: Value) -> Value | None:
    """The constant is a scalar, fits the other operand, or broadcasts that to a larger shape."""
    shape, roll = x.value.shape, p.random()
    if roll < 0.25 and len(shape) < 4:
        shape = (p.integer(1, 2), *(p.choice((1, dim)) for dim in shape))
    else:
        shape = p.broadcastable(shape) if roll < 0.7 else ()
    near = p.choice((0, 0, 1) if all_ops()[name].family == "add" else (0, 1, 1))
    constant = p.special(shape, x.dtype, near if p.flip() else None)
    return p.call(name, *((x, constant) if p.flip(0.62) else (constant, x)))


def constant_subgraph(p: Picker, inner: Callable[[Picker], Value | None]) -> Value:
    """Any other motif on constants alone, for a folder to get wrong."""
    outer, p.constants_only = p.constants_only, True
    y = inner(p) or p.follow(p.fresh())
    p.constants_only = outer
    return p.follow(y, p.menu.binary) if y.node is not None and p.flip(0.4) else y


def formula(p: Picker) -> Value:
    """A small tree over few leaves, so that factors and terms recur: a*b + a*c, (x + c) - c."""
    x = p.start()
    if not p.menu.binary.get(x.dtype):
        return p.follow(x)
    leaves = [x, x]
    for _ in range(p.integer(1, 2)):
        shape = p.broadcastable(x.value.shape)
        leaves.append(
            p.constant(p.values(shape, x.dtype)) if p.flip(0.35) else p.other(shape, x.dtype)
        )
    names = [p.choice(_CORE) if p.flip(0.75) else p.any_op(x, p.menu.binary).name for _ in range(2)]

    def joined(name: str, a: Value, b: Value) -> Value:
        name = p.counterpart(name, x.dtype)
        return (p.call(name, a, b) if p.flip(0.7) else p.call(name, b, a)) or a

    roll = p.random()
    if roll < 0.25:  # f(a) op f(b), f(a) op b
        wrapper = p.any_op(x, p.menu.unary)
        a, b = x, p.choice(leaves)
        a = (p.grow(wrapper, a) or [a])[0]
        b = ((p.flip() and p.grow(wrapper, b)) or [b])[0]
        return joined(names[0], a, b)
    left = joined(names[0], x, p.choice(leaves[1:]))
    if roll < 0.4:
        return p.follow(left, p.menu.unary)
    if roll < 0.65:
        return joined(names[1], left, joined(names[0], p.choice(leaves), p.choice(leaves)))
    return joined(names[p.integer(0, 1)], left, p.choice(leaves[1:]))


def layer(p: Picker) -> Value:
    """A product or a convolution, with what networks put around it."""
    name = p.choice(_LAYERS)
    dtype = p.main_dtype if p.main_dtype in dtypes.FLOATS else p.menu.weighted_dtypes[0]
    rank = {"MatMul": 2, "BatchMatMulV2": 3, "Conv3D": 5}.get(name, 4)
    x = p.fresh(p.shape(rank, rank, empty=False), dtype)
    if p.flip(0.35):
        x = (_named(p, _BEFORE_LAYER, x) or [x])[0]
    outer, p.constants_only = p.constants_only, p.constants_only or p.flip()  # as weights are
    products = _named(p, (name,), x)
    p.constants_only = outer
    for y in products[:1]:
        for _ in range(p.choice((1, 1, 2))):
            channels = y.value.shape[-1:] if p.flip(0.55) else p.broadcastable(y.value.shape)
            if p.flip(0.12):  # as many elements as there are channels, but along another axis
                channels = (y.value.shape[-1], 1)
            after = p.choice(_AFTER_LAYER)
            if after in ("AddV2", "Mul", "Sub"):
                y = p.call(after, y, p.builder.leaf(p.values(channels, dtype), p.flip(0.7))) or y
            else:
                weights = [p.constant(np.abs(p.values(channels, dtype, 0))) for _ in range(4)]
                y = (_named(p, (after,), y, echoes=weights if p.flip(0.7) else ()) or [y])[0]
        return ((p.flip(0.7) and _named(p, _ACTIVATIONS, y)) or [y])[0]
    return x


def reduced(p: Picker) -> Value:
    """An elementwise op under a reduction, which rewrites like to swap."""
    x = p.follow(
        p.fresh(p.shape(1, 4, empty=False)), p.menu.unary if p.flip(0.75) else p.menu.binary
    )
    return (_named(p, _REDUCTIONS, x) or [x])[0]


def choice(p: Picker) -> Value:
    """A comparison that steers: between its own operands, as a mask, or through more logic."""
    a = p.start()
    b = p.special((), a.dtype) if p.flip(0.3) else p.other(a.value.shape, a.dtype)
    test = p.call(p.choice(_COMPARISONS), a, b)
    if test is None:
        return p.follow(a)
    if p.flip(0.3):
        test = p.call("LogicalNot", test) or test
    elif p.flip(0.25) and (second := p.call(p.choice(_COMPARISONS), *p.shuffled([a, b]))):
        test = p.call(p.choice(("LogicalAnd", "LogicalOr")), test, second) or test
    if p.flip(0.15) and (mask := p.call("Cast", test, DstT=a.dtype)):
        return p.call("Mul", a, mask) or mask
    other = b if p.flip(0.7) else p.call("Neg", a) or b
    if p.flip(0.25):  # The test guards a function against input outside its domain.
        a = p.call(p.choice(("Log", "Sqrt", "Reciprocal")), a) or a
        other = p.constant(tensors.zeros(a.value.shape if p.flip() else (), a.dtype))
    name = "Select" if other.value.shape == a.value.shape and p.flip() else "SelectV2"
    return p.call(name, test, *p.shuffled([a, other])) or test


def hidden_broadcast(p: Picker) -> Value:
    """Two inputs of one declared shape, where an unknown dimension is 1 in only one of them."""
    shape = list(p.shape(1, 3, empty=False))
    axis = 0 if p.flip() else p.integer(0, len(shape) - 1)
    inputs = []
    for shape[axis] in p.shuffled([1, p.integer(2, 4)]):
        inputs.append(p.fresh(tuple(shape)))
        if p.builder.has("unknown-dims"):
            inputs[-1].declared = (*shape[:axis], None, *shape[axis + 1 :])
    y = p.call(p.choice(_CORE), *inputs) or p.follow(inputs[0])
    return (_named(p, _SIZED, y) or [y])[0]


def split_and_join(p: Picker) -> Value:
    """The same or nearly the same op on the ports of a split, or on the inputs of a join."""
    x = p.start()
    parts = _named(p, _SPLITS, x) if p.flip(0.6) else [x, p.other(x.value.shape, x.dtype)]
    if len(parts) < 2:
        return parts[0] if parts else x
    record = p.any_op(parts[0], p.menu.unary)
    results, share = [], p.choice((0, 0.8, 1))
    for part in parts[:3]:
        chosen = p.choice(siblings(record) or [record]) if p.flip(0.1) else record
        results.append(((p.flip(share) and p.grow(chosen, part)) or [part])[0])
    if p.flip(0.35):
        return p.call(p.choice(_CORE), *p.shuffled([results[0], p.choice(parts)])) or x
    joined = rejoined(p, all_ops()[p.choice(_JOINS)], results)
    return (
        (joined and p.flip(0.4) and _named(p, (*_JOINS, "StridedSlice", "Slice"), joined))
        or [joined or x]
    )[0]

"""Nodes and constants that are nearly the same, which a careless pass takes for the same."""

from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.ops import Op, all_ops
from grapple.ops.forms import flatten
from grapple.yielders.generator.operands import Picker
from grapple.yielders.generator.related_ops import words
from grapple.yielders.generator.values import Value

_WITH_ATTRS = words(
    """MatMul*3 Conv2D*2 MaxPool*2 LeakyRelu*2 Sum*2 Cumsum*2 Mean Max AvgPool BatchMatMulV2 Pack
    Unpack StridedSlice MirrorPad FusedBatchNormV3 OneHot ResizeBilinear LRN"""
)


def shared_settings(record: Op, attrs: Attrs) -> Attrs:
    """The attrs that `record` shares with another node, but for those that its inputs imply."""
    signature = record.signature
    implied = {key for a in signature.inputs for key in (a.type_attr, a.count_attr)}
    return {k: v for k, v in attrs.items() if k in signature.attrs and k not in implied}


def near_duplicate(p: Picker) -> Value:
    """Two nodes that differ in operand order, one attr, one port, one constant, or not at all."""
    x = p.start()
    roll = p.random()
    if roll < 0.15 and (join := p.menu.records.get(p.choice(("AddN", "AddN", "ConcatV2", "Pack")))):
        y = (p.grow(join, x, echoes=[x] * p.integer(0, 1)) or [x])[0]
    else:
        y = p.follow(x, p.menu.binary if roll < 0.4 else None)
    if y.node is None or not y.sources or y is x:
        return y
    record = all_ops()[y.node.op]
    for _ in range(3):
        if twin := _twin(p, record, x, y):
            return (p.flip(0.2) and p.call(p.choice(("Sub", "AddV2", "Mul")), y, twin)) or twin
    return y


def attr_twins(p: Picker) -> Value | None:
    """Two nodes that differ in one attr and nothing else."""
    record = p.menu.records.get(p.choice(_WITH_ATTRS))
    for y in p.grow(record, None)[:1] if record else ():
        assert record is not None and y.node is not None
        attrs = changed_attrs(p, shared_settings(record, y.node.attrs))
        return (p.builder.apply(record, y.sources, attrs) or [y])[0] if attrs and y.sources else y
    return None


def sibling(p: Picker, y: Value) -> Value | None:
    """The op of `y` on another input: with the same settings, or nearly."""
    source = next((x for x in y.sources if type(x) is Value and not x.constant), None)
    if y.node is None or source is None:
        return None
    record, other = all_ops()[y.node.op], p.fresh(source.value.shape, source.dtype)
    if p.flip(0.25) and (outputs := p.grow(record, other, like=y)):
        return outputs[0]
    inputs = [other if x is source else x for x in y.sources]
    outputs = p.builder.apply(record, inputs, shared_settings(record, y.node.attrs))
    return outputs[min(y.port, len(outputs) - 1)] if outputs else None


def waiting_twin(p: Picker) -> Value:
    """Two nodes that differ only in that the second waits for an effect."""
    builder = p.builder
    gates, builder.gates = builder.gates, []
    y = p.follow(p.start())
    builder.gates = gates
    if y.node is None or not y.sources or not gates:
        return y
    record, builder.eager = all_ops()[y.node.op], True
    return (builder.apply(record, y.sources, shared_settings(record, y.node.attrs)) or [y])[0]


def _twin(p: Picker, record: Op, x: Value, y: Value) -> Value | None:
    assert y.node is not None
    inputs = [list(s) if isinstance(s, list) else s for s in y.sources]
    attrs = shared_settings(record, y.node.attrs)
    group = inputs[0] if isinstance(inputs[0], list) else inputs
    roll = p.random()
    if group is not inputs and roll > 0.4:  # The same operands, but not as often.
        repeats = [i for i, member in enumerate(group) if group.count(member) > 1]
        if repeats:
            group[repeats[0]] = p.choice([m for m in group if m is not group[repeats[0]]] or group)
        else:
            group.append(p.choice(group))
    elif roll < 0.3 and len(group) > 1 and not isinstance(group[1], list):
        group[0], group[1] = group[1], group[0]
    elif roll < 0.55 and (changed := changed_attrs(p, attrs)):
        attrs = changed
    elif roll < 0.8 and (attrs or len(inputs) > 1):
        outputs = p.grow(record, x, echoes=[s for s in flatten(y.sources) if s is not x])
        return outputs[0] if outputs else None
    else:
        constants = [i for i, source in enumerate(group) if getattr(source, "constant", False)]
        position = p.choice(constants or range(len(group)))
        group[position] = _lookalike(p, group[position])
    outputs = p.builder.apply(record, inputs, attrs)
    return outputs[0] if outputs else None


def changed_attrs(p: Picker, attrs: Attrs) -> Attrs | None:
    """The attrs with one flag, number, padding or mode changed."""
    keys = [
        key
        for key, value in attrs.items()
        if type(value) in (bool, float)
        or (type(value) is int and key.endswith(("axis", "_mask")))
        or (type(value) is str and value in _OPPOSITES and key != "data_format")
        if key not in _LEFT_ALONE
    ]
    if not keys:
        return None
    key = p.choice(keys)
    value = attrs[key]
    if isinstance(value, str):
        return {**attrs, key: _OPPOSITES[value]}
    if isinstance(value, bool):
        return {**attrs, key: not value}
    return {**attrs, key: value * 0.5 + 0.125 if isinstance(value, float) else value ^ 1}


_OPPOSITES = {"SAME": "VALID", "VALID": "SAME", "REFLECT": "SYMMETRIC", "SYMMETRIC": "REFLECT"}
# Attrs that say nothing of the result, or that TensorFlow ties to other inputs.
_LEFT_ALONE = (
    "use_cudnn_on_gpu",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "is_training",
    "validate_indices",
    "exponential_avg_factor",
)


def _lookalike(p: Picker, x: Any) -> Any:
    """Another port of the same node, or a constant that is nearly or wholly the same."""
    if isinstance(x, list):
        return x
    ports = [y for y in p.recent() if y.node is x.node and y is not x]
    if ports:
        return p.choice(ports)
    if x.node is None or x.node.op != "Const" or not x.constant:
        return x
    return p.constant(changed_constant(p, x.value) if p.flip(0.75) else x.value.copy())


def changed_constant(p: Picker, value: Any) -> Any:
    """A near miss of a constant: another shape, order or sign, or one other element."""
    roll, changed = p.random(), value.copy()
    # An integer may be an axis, whose rank TensorFlow's import checks more strictly than a kernel.
    if roll < 0.25 and value.ndim < 4 and value.dtype not in dtypes.INDICES:
        return changed.reshape(
            value.shape[::-1] if value.ndim > 1 and p.flip() else (1, *value.shape)
        )
    if not value.size or value.dtype == dtypes.string:
        return changed
    if roll < 0.4 and value.size > 1:
        return np.array(p.shuffled(value.ravel().tolist()), value.dtype).reshape(value.shape)
    if value.dtype == dtypes.bool_:
        changed.flat[-1] = not changed.flat[-1]
    elif not dtypes.is_inexact(value.dtype):
        changed.reshape(-1)[p.integer(0, value.size - 1) :][:1] += np.array(
            p.choice((1, -1))
        ).astype(value.dtype)
    elif roll < 0.55:
        return np.asarray(-value)
    elif roll < 0.8:
        return p.special(p.broadcastable(value.shape), value.dtype).value
    else:
        changed.flat[-1] += max(dtypes.limits(value.dtype).eps * 8, 1e-4)
    return changed

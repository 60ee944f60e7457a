"""Motifs with effects: variables, assertions, random ops and queues.

Every pair of conflicting effects is ordered, by a control edge or through the computation.
"""

from collections.abc import Callable

import numpy as np

from grapple.model import dtypes
from grapple.model.attrs import Attrs, ShapeAttr
from grapple.model.dtypes import Array
from grapple.model.nodes import Node, Ref
from grapple.ops import all_ops
from grapple.protos import QueueRunnerDef
from grapple.yielders.generator.kinship import words
from grapple.yielders.generator.known import Known
from grapple.yielders.generator.operands import Picker

_STATE_DTYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
# Writes, reads and twin writes, in order.
_ACCESSES = words("wr*2 rw rwr*2 wwr wrw*2 wrwr*2 rr w t tr")
_UPDATES: dict[str, Callable[[Array, Array], Array]] = {
    "Assign": lambda _, x: x,
    "AssignAdd": np.add,
    "AssignSub": np.subtract,
    "ScatterUpdate": lambda _, x: x[::-1],
    "ScatterAdd": lambda value, x: value + x[::-1],
    "ApplyGradientDescent": lambda value, x: value - x * 2,
}


def state_dtype(p: Picker) -> dtypes.DType | None:
    allowed = [dtype for dtype in _STATE_DTYPES if dtype in p.menu.dtype_set]
    return p.main_dtype if p.main_dtype in allowed else next(iter(allowed), None)


def new_variable(p: Picker, value: Array, resource: bool) -> Ref:
    """A variable that starts at `value`, from an init op or from the item's own values."""
    sketch, dtype = p.sketch, value.dtype
    kind = "VarHandleOp" if resource else "VariableV2"
    with sketch.inside(sketch.top):
        node = sketch.add(kind, dtype=dtype, shape=ShapeAttr(value.shape))
        if resource:
            node.attrs["shared_name"] = node.name
        if p.flip(0.3):
            sketch.variables[node.name] = value
        else:
            start = sketch.add("Const", value=value, dtype=dtype)
            write = write_node(p, "Assign", Ref(node.name), Ref(start.name), dtype, resource)
            sketch.init_ops.append(write.name)
    return Ref(node.name)


def write_node(
    p: Picker,
    update: str,
    variable: Ref,
    x: Ref,
    dtype: dtypes.DType,
    resource: bool,
    controls: tuple[str, ...] = (),
) -> Node:
    if resource:
        return p.sketch.add(f"{update}VariableOp", [variable, x], controls, dtype=dtype)
    return p.sketch.add(update, [variable, x], controls, T=dtype, use_locking=True)


def _update(
    p: Picker, update: str, variable: Ref, x: Known, resource: bool, controls: tuple[str, ...]
) -> Node:
    if update.startswith("Assign"):
        return write_node(p, update, variable, x.ref, x.dtype, resource, controls)
    attrs: Attrs = {"dtype" if resource and "Scatter" in update else "T": x.dtype}
    value = np.array(2, x.dtype)
    if "Scatter" in update:
        value, attrs["Tindices"] = np.arange(len(x.value), dtype=np.int32)[::-1], dtypes.int32
    second = Ref(p.sketch.add("Const", value=value, dtype=value.dtype).name)
    return p.sketch.add(
        "Resource" * resource + update, [variable, second, x.ref], controls, **attrs
    )


def _waits(p: Picker, earlier: list[tuple[Node, int]], given: int) -> tuple[tuple[str, ...], int]:
    """Control inputs that put a node after these effects: directly, or through other nodes."""
    sketch, controls = p.sketch, []
    for node, bits in reversed(earlier):
        if given & bits == bits:
            continue
        carriers = [
            x
            for x in sketch.top.pool[-12:]
            if x.after & bits == bits and x.node and str(x.ref) not in sketch.feed
        ]
        if carriers and p.flip(0.7):
            carrier = p.choice(carriers)
            assert carrier.node is not None
            node, bits = carrier.node, carrier.after
        elif p.flip(0.3):
            node = sketch.add("NoOp", controls=[node.name])
        controls.append(node.name)
        given |= bits
    if len(set(controls)) > 1 and p.flip():
        controls = [sketch.add("NoOp", controls=list(dict.fromkeys(controls))).name]
    return tuple(dict.fromkeys(controls)), given


def relay(p: Picker) -> Known:
    """An effect that is awaited only by way of a tensor's shape, or of a port that isn't used."""
    sketch = p.sketch
    x, sketch.eager = p.start(), True
    waiting = p.follow(x, p.menu.unary)
    sketch.eager = False
    if p.flip(0.4):
        return p.call(p.choice(("Shape", "ZerosLike", "Size", "StopGradient")), waiting) or waiting
    inputs = p.shuffled([waiting, p.fresh()])
    outputs = sketch.apply(all_ops()["IdentityN"], [inputs])
    if not outputs:
        return waiting
    position = inputs.index(waiting)
    outputs[position].used = True
    return p.follow(outputs[1 - position])


def variable(p: Picker) -> Known | None:
    """Reads and writes of one variable, in a forced order, with other ops between them."""
    sketch, dtype = p.sketch, state_dtype(p)
    if dtype is None:
        return None
    resource, value = p.flip(0.6), p.values(p.shape(0, 3, empty=False), dtype, 0)
    handle = new_variable(p, value, resource)
    conflicts: list[tuple[Node, int]] = []  # the last write, and the reads since
    last_write: list[tuple[Node, int]] = []
    result = None
    updates = ["Assign", "Assign", "AssignAdd", "AssignSub"]
    if p.flip(0.3):  # A pass that looks for writers may know only the Assign ops.
        others = ["ScatterUpdate", "ScatterAdd"] * bool(value.ndim)
        updates = others + ["ApplyGradientDescent"] * (dtype.kind == "f") or updates
    for action in p.choice(_ACCESSES):
        if action == "r":
            controls, after = _waits(p, last_write, 0)
            node, read = _read(p, handle, value, resource, controls)
            result = sketch.known(node, read)
            result.after, result.varies = sketch.effect(node, after, gate=False), True
            conflicts.append((node, result.after))
            result = p.follow(result, p.menu.binary) if p.flip(0.4) else result
            continue
        update = p.choice(updates) if action == "w" else "AssignAdd"
        x = sketch.use(
            p.special(value.shape, dtype) if p.flip(0.15) else p.other(value.shape, dtype)
        )
        controls, after = _waits(p, conflicts, x.after)
        conflicts = []
        # Twins add the same amount, so either order gives the same bits. A pass that merges equal
        # nodes and forgets about state loses one.
        for _ in range(2 if action == "t" else 1):
            node = _update(p, update, handle, x, resource, controls)
            value = np.asarray(_UPDATES[update](value, x.value))
            conflicts.append((node, sketch.effect(node, after)))
            sketch.ops += 1
        last_write = list(conflicts)
        if p.flip(0.5):
            result = p.follow(p.start(), p.menu.binary)
    return result


def _read(
    p: Picker, handle: Ref, value: Array, resource: bool, controls: tuple[str, ...]
) -> tuple[Node, Array]:
    p.sketch.ops += 1
    if resource:
        return p.sketch.add("ReadVariableOp", [handle], controls, dtype=value.dtype), value
    # An Identity of a reference shares its memory in TensorFlow, and would show later writes.
    if p.flip():
        return p.sketch.add("Neg", [handle], controls, T=value.dtype), np.asarray(-value)
    return p.sketch.add("AddV2", [handle, handle], controls, T=value.dtype), np.asarray(
        value + value
    )


def assertion(p: Picker) -> Known | None:
    """A check that holds for the item's own feeds, and that other feeds can fail."""
    sketch, dtype = p.sketch, state_dtype(p)
    if dtype is None:
        return None
    x = sketch.leaf(p.values((), dtype, 0), constant=False)
    holds = p.call("Less", x, p.constant(x.value + p.choice((1, 200)), dtype))
    if holds is None:
        return None
    inputs = [sketch.use(holds).ref, sketch.use(x).ref]
    sketch.effect(sketch.add("Assert", inputs, T=(dtype,)), holds.after)
    return p.follow(p.start(), p.menu.binary if p.flip() else None)


def random_op(p: Picker) -> Known | None:
    """One random op or two, which differ in their seed at most."""
    record = all_ops()[p.choice(("RandomUniform", "RandomUniform", "RandomStandardNormal"))]
    dtype = p.main_dtype if p.main_dtype in (dtypes.float32, dtypes.float64) else dtypes.float32
    shape = p.constant(p.shape(empty=False), dtypes.int32)
    unseeded = p.sketch.has("unseeded-random") and (p.flip() or not p.sketch.has("random"))
    seed = 0 if unseeded else p.integer(1, 999)
    drawn = []
    for _ in range(p.choice((1, 2, 2))):
        seeds = {"seed": seed, "seed2": seed and p.integer(1, 2)}
        drawn += p.sketch.apply(record, [shape], {"dtype": dtype, **seeds})
    nodes = [y.node for y in drawn if y.node]
    if seed and len(nodes) == 2 and nodes[0].attrs == nodes[1].attrs:
        # Twins of one seed draw the same, unless an initializer has put one of them ahead.
        if shape.node is not None and not (nodes[0].controls or shape.node.controls):
            p.sketch.init_ops.append(p.sketch.add("Identity", [drawn[0].ref], T=dtype).name)
        return p.call("Sub", *drawn)
    if len(drawn) == 2 and p.flip():
        return p.call(p.choice(("Sub", "AddV2")), *drawn)
    return p.follow(drawn[0]) if drawn else None


def queue(p: Picker) -> Known | None:
    """A queue that a runner fills, or that the step itself fills before it takes from it."""
    sketch = p.sketch
    x = p.start()
    x = p.follow(x) if p.flip(0.6) else x
    if x.varies or x.after:  # A runner's thread would race with the step.
        x = p.fresh()
    parts = [sketch.use(y) for y in ([x, p.fresh()] if p.flip(0.25) else [x])]
    types = tuple(y.dtype for y in parts)
    handle = Ref(
        sketch.add("FIFOQueueV2", component_types=types, capacity=p.choice((-1, 4, 32))).name
    )

    def enqueue(values: list[Known], controls: tuple[str, ...] = ()) -> Node:
        return sketch.add(
            "QueueEnqueueV2", [handle, *(y.ref for y in values)], controls, Tcomponents=types
        )

    controls: tuple[str, ...] = ()
    after, second = 0, parts
    if p.flip(0.6):
        cancel = sketch.add("QueueCloseV2", [handle], cancel_pending_enqueues=True)
        names = {"queue_name": handle.node, "cancel_op_name": cancel.name}
        sketch.runners.append(QueueRunnerDef(enqueue_op_name=[enqueue(parts).name], **names))
    else:
        first = enqueue(parts)
        after = sketch.effect(first, 0, gate=False)
        second = [sketch.use(p.fresh(y.value.shape, y.dtype)) for y in parts]
        later = enqueue(second, (first.name,))
        controls, after = _waits(p, [(later, sketch.effect(later, after))], 0)
    result = None
    for values in [parts, second][: 2 if controls or p.flip(0.3) else 1]:
        node = sketch.add("QueueDequeueV2", [handle], controls, component_types=types)
        after = sketch.effect(node, after, gate=False)
        for port, y in enumerate(values):
            result = sketch.known(node, y.value, port)
            result.after, result.varies = after, True
        controls = (node.name,)
    sketch.ops += 2
    return result

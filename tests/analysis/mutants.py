"""Small valid items with one thing changed, which may or may not leave them valid."""

from importlib import import_module

import numpy as np

from grapple import ops
from grapple.model import dtypes, tensors
from grapple.model.attrs import ShapeAttr, decode_attrs, encode_attr
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Ref, encode_nodes
from grapple.ops.forms import flatten
from grapple.ops.sampling import Draw
from grapple.yielders import RandomGraphYielder

SAMPLED = sorted(
    name for name, record in ops.all_ops().items() if record.make and "Example" not in name
)
SCENARIOS = [
    make
    for family in ("containers", "flow", "sdca", "training", "variables")
    for make in import_module(f"tests.ops.test_{family}").SCENARIOS.values()
]
DEVICES = (
    *("/cpu:0", "CPU:0", "/device:CPU:0", "/job:localhost/replica:0/task:0/device:CPU:0", "/"),
    *(
        "/device:CPU:*",
        "/device:CPU",
        "/cpu",
        "/gpu:0",
        "/job:localhost/task:0",
        "/device:XPU:0",
        "cpu0",
    ),
    *("/cpu:x", "/cpu:0/gpu:0", "/task:x", "/job", "/job:a:b", "/device", "/xpu:0", " ", "/job:9"),
    *("/cpu:-1", "/device:cpu:0", "/replica:*", "/cpu:0:0", "//cpu:0/", "/device:C-U:0", "/cpu:"),
)
NAMES = ("0a", "_a", ".a", "a-b", "a>b", ">a", "a/", "a//b", "a b", "-a", "a/_b", "A.b", "a$")
STEPS = (
    "Relu",
    "LeakyRelu",
    "Tanh",
    "Sigmoid",
    "GeluExact",
    "GeluApproximate",
    "_MklSwish",
    "Mish",
)
WORDS = ("NHWC", "NCHW", "NDHWC", "NCDHW", "NCHW_VECT_C", "SAME", "VALID", "EXPLICIT", "", "other")


def mutant(seed, index):
    """An item, and what was done to it. Most have one op; one in four is a whole graph."""
    d = Draw(f"{seed}/{index}")
    if d.flip(0.25):
        item = RandomGraphYielder(seed)[index] if d.flip(0.7) else d.choice(SCENARIOS)()
        node = d.choice(item.graph.node)
    else:
        item = one_op(d, d.choice(SAMPLED))
        node = item.graph.node[-1]
    change = d.choice(CHANGES)
    if "data_format" in node.attr and d.flip(0.3):
        change = d.choice((channels_first, change_window))
    detail = change(d, item, node)
    if item.id == "one op":
        hide_constants(d, item)
    return item, f"{change.__name__} {detail or ''}"


def one_op(d, name):
    record = ops.find(name)
    allowed = record.signature.main_dtypes()
    d.dtype = allowed[0] if d.flip(0.6) else d.choice(allowed)
    sample = record.make(d)
    attrs = record.signature.deduce(sample.inputs, sample.attrs)
    nodes = [
        Node(f"in{i}", "Const", (), {"dtype": x.dtype, "value": x})
        for i, x in enumerate(flatten(sample.inputs))
    ]
    nodes.append(Node("op", name, tuple(Ref(node.name) for node in nodes), attrs))
    return GrapplerItem("one op", encode_nodes(nodes), {}, ["op"])


def hide_constants(d, item):
    """Feeds some inputs, with more or less of their shapes declared."""
    share = d.choice((0, 0.3, 0.7))
    for node in item.graph.node:
        if node.op == "Const" and d.flip(share):
            value = item.feed[node.name] = tensors.decode_tensor(node.attr.pop("value").tensor)
            dims = tuple(None if d.flip(0.2) else dim for dim in value.shape)
            node.op = "Placeholder"
            encode_attr(ShapeAttr(None if d.flip(0.3) else dims), node.attr["shape"])


def put(node, key, value):
    node.attr[key].Clear()
    encode_attr(value, node.attr[key])


def other_ints(d, values):
    values, roll = list(values), d.random()
    if roll < 0.15 or not values:
        return [*values, 1]
    if roll < 0.3:
        return values[:-1]
    at = d.integer(0, len(values) - 1)
    values[at] = d.choice((-2, -1, 0, 1, 2, 2, 3, 7, values[at] + 1))
    return values


def other_dims(d, dims):
    dims, roll = list(dims), d.random()
    if roll < 0.25 or not dims:
        dims.insert(d.integer(0, len(dims)), d.choice((1, 1, 2)))
    elif roll < 0.45:
        del dims[d.integer(0, len(dims) - 1)]
    elif roll < 0.55:
        dims = []
    else:
        at = d.integer(0, len(dims) - 1)
        dims[at] = d.choice((1, 0, (dims[at] or 0) + 1, (dims[at] or 0) + 1))
    return tuple(dims)


def some_constant(d, item, node, kinds="biufcOV"):
    """One of the node's constant inputs, or else any of the graph's."""
    found = [
        (other, value)
        for other in item.graph.node
        if other.op == "Const"
        and (value := tensors.decode_tensor(other.attr["value"].tensor)).dtype.kind in kinds
    ]
    near = [pair for pair in found if pair[0].name in node.input]
    return d.choice(near or found or [(None, None)])


def reshape_operand(d, item, node):
    source, value = some_constant(d, item, node)
    if source:
        filling = value if value.size else tensors.zeros((1,), value.dtype)
        put(source, "value", np.resize(filling, other_dims(d, value.shape)))


def change_integer(d, item, node):
    source, value = some_constant(d, item, node, "i")
    if not source or not value.size:
        return reshape_operand(d, item, node)
    value = value.copy()
    value.flat[d.integer(0, value.size - 1)] = d.choice((-7, -2, -1, 0, 1, 2, 3, 7))
    return put(source, "value", value)


def change_attr(d, item, node):
    attrs = decode_attrs(node.attr)
    keys = [key for key, value in attrs.items() if isinstance(value, int | str | tuple | ShapeAttr)]
    if not keys:
        return reshape_operand(d, item, node)
    value = attrs[key := d.choice(keys)]
    if isinstance(value, bool):
        value = not value
    elif isinstance(value, int):
        value = d.choice((-7, -2, -1, 0, 1, 2, 3, 7))
    elif isinstance(value, str):
        value = d.choice(WORDS)
    elif isinstance(value, ShapeAttr):
        value = ShapeAttr(other_dims(d, value.dims or ()))
    else:
        value = tuple(other_ints(d, value)) if all(type(v) is int for v in value) else value[:-1]
    put(node, key, value)
    return key


def channels_first(d, item, node):
    """The same computation in the other layout."""
    attrs = decode_attrs(node.attr)
    layout = attrs.get("data_format", "")
    if layout not in ("NHWC", "NDHWC") or item.id != "one op":
        return change_attr(d, item, node)
    order = [0, len(layout) - 1, *range(1, len(layout) - 1)]
    put(node, "data_format", "".join(layout[axis] for axis in order))
    for key in attrs.keys() & {"strides", "dilations", "ksize"}:
        put(node, key, tuple(attrs[key][axis] for axis in order))
    for key in attrs.keys() & {"explicit_paddings", "padding_list"}:
        pads = attrs[key]
        put(node, key, pads and tuple(pads[2 * axis + end] for axis in order for end in (0, 1)))
    for source, argument in zip(item.graph.node[:-1], ops.find(node.op).signature.inputs):
        value = tensors.decode_tensor(source.attr["value"].tensor)
        if value.ndim == len(order) and argument.name != "filter":
            put(source, "value", value.transpose(order))
        elif argument.dtype == dtypes.int32 and argument.name != "filter_sizes" and value.size == 4:
            put(source, "value", value[order])
    return None


def change_window(d, item, node):
    """Changes that keep the node valid on some kernels: of strides, dilations and fused steps."""
    attrs = decode_attrs(node.attr)
    keys = sorted(attrs.keys() & {"strides", "dilations", "fused_ops"})
    if not keys:
        return change_attr(d, item, node)
    values = list(attrs[key := d.choice(keys)])
    if key == "fused_ops":
        values[1:] = [d.choice(STEPS)]
    else:
        values[d.integer(1, 2)] = 2
    put(node, key, tuple(values))
    return key


def spoil_attr(d, item, node):
    key = d.choice([*sorted(node.attr), "unheard_of"])
    how = d.choice(("left out", "unset", "unset", "empty list", "int"))
    node.attr[key].Clear()
    if how == "left out":
        del node.attr[key]
    elif how != "unset":
        put(node, key, 1 if how == "int" else ())
    return how


def change_dtype(d, item, node):
    old, new = node.attr["T"].type if "T" in node.attr else 0, d.choice(dtypes.DATA)
    for other in item.graph.node if item.id == "one op" else [node]:
        if other.op == "Const" and other.attr["dtype"].type == old:
            shape = tensors.decode_shape(other.attr["value"].tensor.tensor_shape)
            put(other, "value", d.values(shape, new, special=0))
            put(other, "dtype", new)
    if old:
        put(node, "T", new)


def rewire(d, item, node):
    if node.input:
        node.input[d.integer(0, len(node.input) - 1)] = d.choice(item.graph.node).name


def annotate(d, item, node):
    kind = d.choice(("device", "class", "shapes", "shapes", "name", "versions"))
    other = d.choice(item.graph.node).name
    if kind == "device":
        node.device = detail = d.choice(DEVICES)
    elif kind == "class":
        wishes = (f"loc:@{other}", "loc:@gone", "gone", f"loc:@{other}:0", "loc:@", 1)
        detail = d.choice([*wishes, *[(wish,) for wish in wishes * 3], ()])
        put(node, "_class", detail)
    elif kind == "shapes":
        shapes = [ShapeAttr(d.choice((None, (None,), (None, None), d.shape()))) for _ in range(3)]
        detail = d.choice((*[tuple(shapes[:count]) for count in (0, 1, 1, 1, 2, 3)], 1, (1,)))
        put(node, "_output_shapes", detail)
    elif kind == "name":
        detail = item.graph.node.add(name=d.choice(NAMES), op="NoOp").name
    else:
        versions = item.graph.versions
        versions.producer = d.choice((-1, 0, 15, 16, 21, 22, 23, 26, 9999))
        versions.min_consumer = d.choice((0, 0, 0, 12, 99999))
        detail = versions.producer, versions.min_consumer
    return f"{kind} {detail!r}" if kind in ("device", "name") else kind


def keep(d, item, node):
    return None


CHANGES = (
    *[reshape_operand] * 7,
    *[change_integer, change_attr] * 3,
    *(change_window, spoil_attr, change_dtype, rewire, annotate, annotate, keep),
)

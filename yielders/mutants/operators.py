"""Changes to which ops there are."""

from collections import Counter
from dataclasses import replace

import numpy as np

from grapple import ops
from grapple.model.nodes import Node, Ref, parse_ref, with_attrs
from grapple.ops import Op
from grapple.ops.forms import flatten
from grapple.yielders.generator.menu import siblings
from grapple.yielders.generator.related_ops import KIN
from grapple.yielders.generator.values import Value
from grapple.yielders.mutants.constants import near_integers
from grapple.yielders.mutants.draft import Draft, NoSite

_POOLS = ("AvgPool", "MaxPool")
_SLIDING = ("Conv2D", "DepthwiseConv2dNative", *_POOLS)


def _grown(d: Draft, record: Op, x: Value, like: Value | None = None) -> list[Value]:
    for _ in range(3 if record.make else 0):
        if outputs := d.p.grow(record, x, like=like):
            return outputs
    raise NoSite


def inserted(d: Draft) -> None:
    """Into an edge, or at the end."""
    fetched = (d.nodes[parse_ref(name).node] for name in d.fetch)
    ends = [(node, 0) for node in fetched if node.op == "Identity"]
    node, position = d.pick(d.edges + ends * 2)
    p, x = d.p, d.tensor(node.inputs[position])
    if p.flip(0.1):
        outputs = p.builder.apply(ops.all_ops()["Identity"], [x])
    else:
        favoured = d.menu.favoured and p.flip(0.75)
        record = p.choice(d.menu.favoured) if favoured else p.any_op(x)
        outputs = _grown(d, record, x, None if node.op == "Identity" or p.flip(0.3) else x)
    d.rewire(node, position, d.adopt(d.pick(outputs[:1])))


def _transposes(d: Draft) -> list[tuple[Node, list[int]]]:
    nodes = (n for n in d.computing if ops.all_ops()[n.op].family == "transpose")
    perms = ((node, d.values.get(node.inputs[1])) for node in nodes)
    return [(node, perm.tolist()) for node, perm in perms if perm is not None and perm.ndim == 1]


def other_permutation(d: Draft) -> None:
    """Transposes that undid this one still do, and those like it stay like it."""
    node, old = d.pick(_transposes(d))
    new = d.p.shuffled(range(len(old)))
    for other, perm in _transposes(d):
        undoes = other is not node and perm == np.argsort(old).tolist()
        if undoes or perm == old:
            changed = d.p.constant(np.argsort(new) if undoes else new, other.attrs["Tperm"])
            d.rewire(other, 1, d.adopt(changed))


def in_another_layout(d: Draft) -> None:
    """A Transpose before an op, and its inverse after it."""
    node, position = d.pick((n, i) for n, i in d.edges if d.values[n.inputs[i]].ndim > 1)
    x, y = d.tensor(node.inputs[position]), d.tensor(Ref(node.name))
    perm = np.array(d.p.shuffled(range(x.value.ndim)), np.int32)
    before = d.p.call("Transpose", x, d.p.constant(perm))
    after = d.p.call("Transpose", y, d.p.constant(np.argsort(perm), perm.dtype))
    if before is None or after is None:
        raise NoSite
    d.redirect(Ref(node.name), d.adopt(after))
    d.rewire(node, position, before.ref)


def bypassed(d: Draft) -> None:
    node, position = d.pick(d.edges)
    d.redirect(Ref(node.name), node.inputs[position])


def reordered(d: Draft) -> None:
    """Two ops in a row change places."""
    computed = {Ref(node.name) for node in d.computing}
    second, position = d.pick((n, i) for n, i in d.edges if n.inputs[i] in computed)
    first = d.nodes[second.inputs[position].node]
    main = _main_input(d, first)
    d.redirect(Ref(second.name), Ref(first.name))
    d.rewire(second, position, main)
    d.rewire(first, first.inputs.index(main), Ref(second.name))


def same_window(d: Draft) -> None:
    """Another convolution or pool slides in the same way."""
    node = d.pick(n for n in d.computing if n.op in _SLIDING and n.attrs["data_format"] == "NHWC")
    name = d.pick(name for name in (*_SLIDING, "Conv2DBackpropInput") if name != node.op)
    p, x, width = d.p, d.tensor(node.inputs[0]), d.values[Ref(node.name)].shape[-1]
    window = node.attrs["ksize"][1:3] if node.op in _POOLS else d.values[node.inputs[1]].shape[:2]
    attrs = {key: node.attrs[key] for key in ("strides", "padding")}
    batch, *image, depth = x.value.shape
    if name in _POOLS:
        y = p.call(name, x, ksize=(1, *window, 1), **attrs)
    elif name == "Conv2DBackpropInput":
        ends = window if attrs["padding"] == "VALID" else attrs["strides"][1:3]
        larger = (np.array(image) - 1) * attrs["strides"][1:3] + ends
        sizes = p.constant([batch, *larger, width], np.dtype(np.int32))
        y = p.call(name, sizes, p.ordinary((*window, width, depth), x.dtype), x, **attrs)
    else:
        kernel = p.ordinary((*window, depth, width if name == "Conv2D" else 1), x.dtype)
        y = p.call(name, x, kernel, **attrs)
    d.redirect(Ref(node.name), d.adopt(d.pick([y] if y else [])))


def related(d: Draft) -> None:
    """Another op on the same inputs: most often one that the rewrite might be stretched to."""
    node, registry = d.pick(d.computing), ops.all_ops()
    record, p = registry[node.op], d.p
    kin = [registry[name] for name in KIN.get(node.op, ())]
    kin += [r for r in d.menu.ops if r.family == record.family != "" and r is not record]
    favoured = [other for other in d.menu.favoured if other in siblings(record)]
    _become(d, node, d.pick(p.choice((kin, kin, favoured, favoured, [])) or siblings(record)))


def named(d: Draft) -> None:
    """An op that the pass names takes the place of one that it doesn't: another spelling."""
    usual = Counter(record.name for record in d.menu.favoured)
    node = min((d.pick(d.computing) for _ in range(6)), key=lambda node: usual[node.op])
    is_simple = ops.has(node.op, ops.Trait.ELEMENTWISE)
    _become(
        d, node, d.pick(r for r in d.menu.favoured if r.has(ops.Trait.ELEMENTWISE) == is_simple)
    )


def _become(d: Draft, node: Node, other: Op) -> None:
    record = ops.all_ops()[node.op]
    lists = [[(a.count_attr, a.is_list) for a in r.signature.inputs] for r in (record, other)]
    required = other.signature.attrs.keys() - other.signature.defaults.keys() - node.attrs.keys()
    if lists[0] != lists[1] or required - {a.type_attr for a in other.signature.inputs}:
        _regrow(d, node, other)
        return
    for each in [n for n in d.computing if n.op == node.op] if d.p.flip(0.3) else [node]:
        d.put(d.reformed(each, other, [d.tensor(ref).dtype for ref in each.inputs], each.attrs))


def _main_input(d: Draft, node: Node) -> Ref:
    return max(node.inputs, key=lambda ref: d.nodes[ref.node].op != "Const")


def _regrow(d: Draft, node: Node, record: Op) -> None:
    outputs = _grown(d, record, d.tensor(_main_input(d, node)))
    d.redirect(Ref(node.name), d.adopt(outputs[0]))


def regrown(d: Draft) -> None:
    """The same op on the same operand, with all else drawn anew."""
    node = d.pick(d.computing)
    _regrow(d, node, ops.all_ops()[node.op])


def other_operand(d: Draft) -> None:
    node, position = d.pick(d.edges)
    p, old = d.p, d.values[node.inputs[position]]
    shape = p.broadcastable(old.shape) if p.flip(0.3) else old.shape
    d.rewire(node, position, d.adopt(p.other(shape, old.dtype)))


def frozen(d: Draft) -> None:
    """A computed tensor becomes a constant, and most often not quite the same one."""
    computed = [(n, i) for n, i in d.edges if d.nodes[n.inputs[i].node].inputs]
    parts = [(n, i) for n, i in computed if "N" in n.attrs]  # of a list, such as a shape's
    node, position = d.pick(parts if parts and d.p.flip(0.7) else computed)
    ref = d.adopt(d.p.constant(d.values[node.inputs[position]].view()))
    d.rewire(node, position, ref)
    value = d.values[ref]
    if value.dtype.kind == "i" and value.ndim == 1 and d.p.flip(0.4):  # It may be a shape.
        d.set_leaf(ref, np.insert(value, d.p.integer(0, len(value)), 1))
    elif value.dtype.kind == "i" and d.p.flip(0.7):
        d.set_leaf(ref, near_integers(d, value, d.rank(node)))


def longer_list(d: Draft) -> None:
    """An op that takes any number of inputs gets one more, or one less."""
    registry = ops.all_ops()
    node = d.pick(n for n in d.computing if registry[n.op].signature.list_inputs and "N" in n.attrs)
    groups = registry[node.op].signature.group(node.inputs, node.attrs)
    members, at = d.pick(g for g in groups if type(g) is list), d.p.integer(0, node.attrs["N"] - 1)
    x = d.tensor(d.p.choice(members))
    if d.p.flip(0.25):
        del members[at]
    else:
        members.insert(at, x.ref if d.p.flip(0.3) else d.adopt(d.p.other(x.value.shape, x.dtype)))
    d.put(with_attrs(replace(node, inputs=tuple(flatten(groups))), N=len(members)))

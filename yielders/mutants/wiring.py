"""Changes to who reads what."""

from collections import Counter
from dataclasses import replace

import numpy as np

from grapple import ops
from grapple.model import dtypes
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import PLACEHOLDERS
from grapple.yielders.generator.builder import DEVICES
from grapple.yielders.generator.motifs.state import new_variable, write_node
from grapple.yielders.mutants.draft import Draft, NoSite


def swapped(d: Draft) -> None:
    node, first = d.pick(edge for edge in d.edges if len(edge[0].inputs) > 1)
    dtype = d.values[node.inputs[first]].dtype
    others = (i for n, i in d.edges if n is node and d.values[node.inputs[i]].dtype == dtype)
    second = d.pick(i for i in others if node.inputs[i] != node.inputs[first])
    d.rewire(node, first, node.inputs[second])
    d.rewire(node, second, node.inputs[first])


def untied(d: Draft) -> None:
    """One use of a shared tensor gets a tensor of its own: an equal one, or another."""
    uses = Counter(ref for node in d.nodes.values() for ref in node.inputs)
    node, position = d.pick((n, i) for n, i in d.edges if uses[n.inputs[i]] > 1)
    ref, builder = node.inputs[position], d.p.builder
    source, value = d.nodes[ref.node], d.values[ref]
    if source.inputs and source.op != "EnsureShape" and d.p.flip():
        new = Ref(d.put(replace(source, name=builder.name(source.op))).node, ref.port)
        d.values[new] = value
    else:
        is_constant = source.op == "Const" and ref not in d.feed
        is_kept = not dtypes.is_inexact(value.dtype) or (is_constant and d.p.flip())
        value = value.view() if is_kept else d.p.values(value.shape, value.dtype, 0)
        new = d.adopt(builder.leaf(value, is_constant))
    d.rewire(node, position, new)


def tied(d: Draft) -> None:
    node, position = d.pick(d.edges)
    old = d.values[node.inputs[position]]
    alike = (r for r, x in d.values.items() if (x.dtype, x.shape) == (old.dtype, old.shape))
    others = (r for r in alike if r != node.inputs[position] and r.node != node.name)
    d.rewire(node, position, d.pick(r for r in others if r.node not in d.fetch))


def _inner(d: Draft) -> Ref:
    read = dict.fromkeys(node.inputs[position] for node, position in d.edges)
    computed = [ref for ref in read if d.nodes[ref.node].inputs]
    return d.pick([*read, *computed * 2])


def second_reader(d: Draft) -> None:
    ref = _inner(d)
    if "bare-fetches" in d.menu.features and ref not in d.feed and d.p.flip(0.3):
        d.fetch += [str(ref)] * (str(ref) not in d.fetch)
    else:
        d.show(d.adopt(d.p.follow(d.tensor(ref), d.menu.unary)) if d.p.flip(0.3) else ref)


def side_output(d: Draft) -> None:
    names = {node.name for node in d.computing}
    ref, roll = d.pick(ref for ref in d.values if ref.port and ref.node in names), d.p.random()
    if roll < 0.5:
        d.show(ref)
    elif roll < 0.7:
        d.redirect(Ref(ref.node), ref)
    else:  # Back to the main one.
        for read in {x for node in d.nodes.values() for x in node.inputs if x.node == ref.node}:
            d.redirect(read, Ref(ref.node))
        d.fetch = [ref.node if parse_ref(name).node == ref.node else name for name in d.fetch]


def _input_edge(d: Draft) -> tuple[Node, int]:
    inputs = {*d.feed, *(Ref(node.name) for node in d.nodes.values() if node.op == "EnsureShape")}
    return d.pick((node, i) for node, i in d.edges if node.inputs[i] in inputs)


def later_port(d: Draft) -> None:
    """An input comes from a second output. A pass that goes by node names takes the first."""
    node, position = _input_edge(d)
    old = node.inputs[position]
    value, builder = d.values[old], d.p.builder
    both = np.stack([d.p.values(value.shape, value.dtype, 0), value])
    parts = builder.apply(ops.all_ops()["Unpack"], [builder.leaf(both, False)], {"num": 2})
    if not parts:
        raise NoSite
    first, second = map(d.adopt, parts)
    d.redirect(old, first if d.p.flip(0.3) else second)
    d.rewire(node, position, second)


def behind_switch(d: Draft) -> None:
    """As in a branch or a loop, where a control input on the Switch doesn't say which side."""
    if dtypes.bool_ not in d.menu.dtype_set:
        raise NoSite
    node, position = _input_edge(d)
    old, side, name = node.inputs[position], d.p.flip(), d.p.builder.name("Switch")
    predicate = d.adopt(d.p.builder.leaf(np.array(side), False))
    d.put(Node(name, "Switch", (old, predicate), {"T": d.values[old].dtype}))
    d.values[Ref(name, int(side))] = d.values[old]
    d.redirect(old, Ref(name, int(side)))


def other_fetch(d: Draft) -> None:
    """One fetch less, or one with or without an Identity in front."""
    name = d.pick(d.fetch)
    ref = parse_ref(name)
    node, is_dropped = d.nodes[ref.node], len(d.fetch) > 1 and d.p.flip(0.7)
    if is_dropped or ref in d.values:
        d.fetch.remove(name)
    if is_dropped or ref not in d.values:
        return
    if node.op == "Identity" and "bare-fetches" in d.menu.features and node.inputs[0] not in d.feed:
        d.fetch += [str(node.inputs[0])] * (str(node.inputs[0]) not in d.fetch)
    else:
        d.show(ref)


def control_edge(d: Draft) -> None:
    waiting = [node for node in d.nodes.values() if node.controls]
    if waiting and d.p.flip(0.3):
        node = d.p.choice(waiting)
        d.put(replace(node, controls=node.controls[1:]))
        return
    if waiting and d.p.flip():  # What it waits for may be an effect, which must not be lost.
        node = d.p.choice(waiting)
        source = d.p.choice(node.controls)
        d.put(replace(node, controls=tuple(name for name in node.controls if name != source)))
    else:
        source = _inner(d).node
    others = (n for n in d.nodes.values() if (n.inputs or n.op == "Const") and n.name != source)
    node = d.pick(n for n in others if source not in n.controls)
    d.put(replace(node, controls=(*node.controls, source)))


def awaited_write(d: Draft) -> None:
    """A control input that matters: a rewrite that drops it loses a write."""
    one = np.ones((), np.int32)
    if one.dtype not in d.menu.dtype_set or any(node.controls for node in d.nodes.values()):
        raise NoSite
    if any(ops.has(node.op, ops.Trait.QUEUE) for node in d.nodes.values()):
        raise NoSite  # A queue runner would write as often as it likes.
    constants = [d.nodes[ref.node] for ref in d.leaves if ref not in d.feed]
    node = d.pick([*constants, *d.computing * 3])
    counter, step = new_variable(d.p, one, resource=True), d.p.builder.use(d.p.constant(one))
    write = write_node(d.p, "AssignAdd", counter, step.ref, one.dtype, resource=True)
    d.adopt(step)
    d.put(replace(node, controls=(write.name,)))


def inner_feed(d: Draft) -> None:
    """Or one such feed less."""
    ref = _inner(d)
    value = d.values[ref]
    if ref in d.feed and d.nodes[ref.node].op not in PLACEHOLDERS:
        del d.feed[ref]
    elif dtypes.is_inexact(value.dtype) and str(ref) not in d.fetch:
        d.feed[ref] = d.values[ref] = d.p.values(value.shape, value.dtype, 0)


def other_device(d: Draft) -> None:
    if any(node.op == "Enter" for node in d.nodes.values()):
        raise NoSite  # TensorFlow can hang on a loop that spans devices.
    node = d.pick(d.computing)
    d.put(replace(node, device=d.pick(x for x in ("", *DEVICES) if x != node.device)))

"""Changes that repeat an op, as many a rewrite joins ops that are alike."""

from contextlib import suppress
from dataclasses import replace

from grapple.model.nodes import Node, Ref
from grapple.yielders.mutants.attrs import other_value
from grapple.yielders.mutants.constants import indices, near_integers
from grapple.yielders.mutants.draft import Draft, NoSite
from grapple.yielders.mutants.operators import longer_list, other_operand
from grapple.yielders.mutants.wiring import swapped


def _copy(d: Draft, node: Node) -> Ref:
    copy = d.put(replace(node, name=d.p.builder.name(node.op)))
    d.values[copy] = d.values[Ref(node.name)]
    return copy


def mirrored(d: Draft) -> None:
    """A second operand is computed as the first is, from other data."""
    computed = {Ref(node.name) for node in d.computing}
    node, first = d.pick(
        (n, i) for n, i in d.edges if len(n.inputs) > 1 and n.inputs[i] in computed
    )
    model = d.nodes[node.inputs[first].node]
    dtype = d.values[node.inputs[first]].dtype
    others = (i for n, i in d.edges if n is node and i != first)
    second = d.pick(i for i in others if d.values[node.inputs[i]].dtype == dtype)
    copy = _copy(d, model)
    for position, ref in enumerate(model.inputs):
        if (x := d.values[ref]).dtype == dtype:
            is_constant = d.nodes[ref.node].op == "Const"
            leaf = d.p.builder.leaf(d.p.values(x.shape, dtype, 0), is_constant)
            d.rewire(d.nodes[copy.node], position, d.adopt(leaf))
    d.rewire(node, second, copy)


def on_every_part(d: Draft) -> None:
    """What is done to one part of a split is done to the others too."""
    node, position = d.pick((n, i) for n, i in d.edges if Ref(n.inputs[i].node, 1) in d.values)
    first = node.inputs[position]
    for part in [ref for ref in d.values if ref.node == first.node and ref != first]:
        d.show(copy := _copy(d, node))
        d.rewire(d.nodes[copy.node], position, part)


def twin(d: Draft) -> None:
    """A second node like one that is there: the same, with the next index, or nearly so."""
    others = (n for n in d.nodes.values() if n.name not in d.fetch and n.op != "Placeholder")
    node = d.pick(node for node in (*d.computing * 2, *others) if Ref(node.name) in d.values)
    d.show(copy := _copy(d, node))
    whole = [i for i, ref in enumerate(node.inputs) if ref in indices(d) and ref not in d.feed]
    if whole and d.p.flip(0.7):
        position = d.p.choice(whole)
        value = d.values[node.inputs[position]]
        new = value + d.p.choice((1, -1)) if d.p.flip() else near_integers(d, value, d.rank(node))
        d.rewire(d.nodes[copy.node], position, d.adopt(d.p.constant(new, value.dtype)))
    elif node.inputs and d.p.flip(0.7):
        d.focus = copy.node
        with suppress(NoSite):
            d.p.choice((other_value, other_value, swapped, longer_list, other_operand))(d)
        d.focus = ""

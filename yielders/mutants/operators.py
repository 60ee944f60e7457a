"""Changes to which ops there are."""

from dataclasses import replace

from grapple import ops
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.ops import Op
from grapple.yielders.generator.menu import siblings
from grapple.yielders.generator.related_ops import KIN
from grapple.yielders.generator.values import Value
from grapple.yielders.mutants.draft import Draft, NoSite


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


def bypassed(d: Draft) -> None:
    node, position = d.pick(d.edges)
    d.redirect(Ref(node.name), node.inputs[position])


def related(d: Draft) -> None:
    """Another op on the same inputs: most often one that the rewrite might be stretched to."""
    node, registry = d.pick(d.computing), ops.all_ops()
    record, p = registry[node.op], d.p
    kin = [registry[name] for name in KIN.get(node.op, ())]
    kin += [r for r in d.menu.ops if r.family == record.family != "" and r is not record]
    favoured = [other for other in d.menu.favoured if other in siblings(record)]
    other = d.pick(p.choice((kin, kin, favoured, favoured, [])) or siblings(record))
    lists = [[a.count_attr for a in r.signature.inputs] for r in (record, other)]
    required = other.signature.attrs.keys() - other.signature.defaults.keys() - node.attrs.keys()
    if lists[0] != lists[1] or any(other.signature.attrs[key].kind != "type" for key in required):
        return _regrow(d, node, other)
    for each in [n for n in d.computing if n.op == node.op] if p.flip(0.3) else [node]:
        d.put(d.reformed(each, other, [d.tensor(ref).dtype for ref in each.inputs], each.attrs))
    return None


def _regrow(d: Draft, node: Node, record: Op) -> None:
    main = max(node.inputs, key=lambda ref: d.nodes[ref.node].op != "Const")
    outputs = _grown(d, record, d.tensor(main))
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


def twin(d: Draft) -> None:
    """A second node like one that is there, for later changes to work on."""
    node = d.pick(node for node in d.computing if Ref(node.name) in d.values)
    copy = d.put(replace(node, name=d.p.builder.name(node.op)))
    d.values[copy] = d.values[Ref(node.name)]
    d.show(copy)

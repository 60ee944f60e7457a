"""Edits that leave a reader, a fetch or a control edge behind."""

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, edit
from benchmarks.faulty_passes.witnesses import (
    FLAG,
    INIT,
    READ,
    UPDATE,
    VARIABLE,
    X,
    Y,
)
from grapple.expr import const, item, op
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import ENTERS, NEXT_ITERATIONS, SWITCHES, needed_nodes

DIFFERENCE, COPY = X - Y, op.Identity(X)


STORE = op.AssignVariableOp(VARIABLE, X)


READ_STORED = READ.after(STORE)


RAISE = op.AssignAddVariableOp(VARIABLE, Y)


def _only_forwards(g: Editor, node: Node) -> bool:
    """Whether the consumers of an Identity may as well read its input."""
    at_loop_head = g.nodes[node.inputs[0].node].op in ENTERS | NEXT_ITERATIONS
    awaited = any(node.name in other.controls for other in g.nodes.values())
    return bool(g.match(node)) and not (at_loop_head or awaited or node.controls)


@faulty("value", item(-DIFFERENCE, DIFFERENCE * 2.0))
@edit
def producer_edited_in_place(g: Editor) -> None:
    """-(a - b) becomes b - a by an edit of the Sub itself, though other nodes may read that."""
    for node in g.of("Neg"):
        source = g.nodes[node.inputs[0].node]
        if source.op == "Sub" and source.name not in g.preserved and g.match(node):
            g.protos[source.name].input[:2] = map(str, reversed(source.inputs))
            g.protos[node.name].op = "Identity"


@faulty("error", item(op.Identity(-X, name="result")))
@edit
def fetched_identity_removed(g: Editor) -> None:
    """An Identity is removed like any idle node, though a fetch may name it."""
    for node in g.of("Identity"):
        if _only_forwards(g, node):
            g.redirect(Ref(node.name), parse_ref(g.protos[node.name].input[0]))
            g.remove({node.name})


@faulty("error", item(COPY * COPY))
@edit
def first_use_rewired(g: Editor) -> None:
    """An Identity is removed and each consumer is rewired once, though it may read it twice."""
    for node in g.of("Identity"):
        if node.name not in g.preserved and _only_forwards(g, node):
            for proto in g.protos.values():
                refs = list(map(parse_ref, proto.input))
                if Ref(node.name) in refs:
                    proto.input[refs.index(Ref(node.name))] = g.protos[node.name].input[0]
            g.remove({node.name})


@faulty("effect", item((-X).after(op.NoOp().after(UPDATE, RAISE.after(UPDATE))), init=[INIT]))
@edit
def group_forwards_first_control(g: Editor) -> None:
    """A NoOp is bypassed like an Identity, so only its first input is passed on."""
    for node in g.of("NoOp"):
        if node.controls and node.name not in g.preserved:
            g.redirect_controls(node.name, node.controls[:1])


@faulty("effect", item(op.IdentityN([X, (-Y).after(UPDATE)])[0], init=[INIT]))
@edit
def identity_n_split(g: Editor) -> None:
    """An IdentityN is bypassed port by port, so no output waits for the other inputs."""
    for node in g.of("IdentityN"):
        if g.match(node) and not node.controls:
            for port, ref in enumerate(node.inputs):
                g.redirect(Ref(node.name, port), ref)


@faulty(
    "effect",
    item(READ_STORED, (-X).after(op.AssignVariableOp(VARIABLE, Y).after(READ_STORED)), init=[INIT]),
)
@edit
def overwritten_store_dropped(g: Editor) -> None:
    """An assignment is dropped if a later one overwrites it, though a read may lie between."""
    if g.of(*SWITCHES):  # The later one might not run.
        return
    stores = [node for node in g.of("AssignVariableOp") if node.name not in g.preserved]
    for early in stores:
        later = [n for n in stores if n is not early and n.inputs[0] == early.inputs[0]]
        if any(early.name in needed_nodes(g.nodes, [n.name]) for n in later):
            g.replace(early, const(0))


def forwarders(editor: Editor) -> list[Node]:
    """The Identity nodes that no one outside names, and that read no variable."""
    nodes = editor.of("Identity")
    return [n for n in nodes if n.name not in editor.preserved and not editor.reads_reference(n)]


def is_awaited(editor: Editor, name: str) -> bool:
    return any(f"^{name}" in proto.input for proto in editor.protos.values())


def source_of(editor: Editor, node: Node) -> Ref:
    """The first input as it is now, after earlier edits."""
    return parse_ref(editor.protos[node.name].input[0])


@faulty("effect", item(op.Identity(X).after(UPDATE) * 2.0, init=[INIT]))
@edit
def bypassed_identity_loses_its_waits(editor: Editor) -> None:
    """An Identity is bypassed, and its control inputs aren't handed on to its users."""
    for node in forwarders(editor):
        if not is_awaited(editor, node.name):
            editor.redirect(Ref(node.name), source_of(editor, node))
            editor.remove({node.name})


SIDES = op.Switch(X, FLAG)


@faulty(
    "value",
    item(op.Merge([const(float(port)).after(op.Identity(SIDES[port])) for port in (0, 1)])[0]),
)
@edit
def branch_pivot_bypassed(editor: Editor) -> None:
    """Control edges from an Identity move to its producer, even a Switch, whose port is lost."""
    for node in forwarders(editor):
        if not node.controls and node.inputs[0].node not in editor.fed:
            editor.redirect_controls(node.name, [node.inputs[0].node])


INNER_COPY = op.Identity(X)


@faulty("error", item(INNER_COPY * INNER_COPY))
@edit
def only_first_use_rewired(editor: Editor) -> None:
    """An Identity is removed, and a user that takes it twice has only its first input rewired."""
    for node in forwarders(editor):
        if not node.controls and not is_awaited(editor, node.name):
            source = str(source_of(editor, node))
            for proto in editor.protos.values():
                names = [name.removesuffix(":0") for name in proto.input]
                if node.name in names:
                    proto.input[names.index(node.name)] = source
            editor.remove({node.name})


NEGATED = -Y


@faulty("error", item(X + NEGATED, op.Exp(NEGATED)))
@edit
def absorbed_node_deleted_while_shared(editor: Editor) -> None:
    """x + Neg(y) becomes x - y and the Neg is deleted, though other nodes may still use it."""
    absorbed = set()
    for node in editor.of("Add", "AddV2"):
        for x, y in (node.inputs, node.inputs[::-1]):
            neg = editor.nodes[y.node]
            plain = not neg.controls and not editor.reads_reference(neg)
            if neg.op == "Neg" and plain and neg.name not in editor.preserved:
                editor.protos[node.name].op = "Sub"
                editor.protos[node.name].input[:2] = [str(x), str(neg.inputs[0])]
                absorbed.add(neg.name)
                break
    editor.remove(absorbed)


@faulty("error", item(READ, init=[INIT]))
@edit
def pruning_starts_from_fetches_alone(editor: Editor) -> None:
    """Pruning keeps what the fetches and feeds need, and forgets init ops, keep ops and runners."""
    pending = [parse_ref(name).node for name in (*editor.item.fetch, *editor.item.feed)]
    needed = set()
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            node = editor.nodes[name]
            pending += [*(ref.node for ref in node.inputs), *node.controls]
    editor.remove(editor.nodes.keys() - needed)

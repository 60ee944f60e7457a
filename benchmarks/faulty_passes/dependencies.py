"""Pruning and bypassing that loses an effect, or the order of two."""

from collections.abc import Callable, Container

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, Value, edit, has
from benchmarks.faulty_passes.witnesses import FLAG, INIT, READ, UPDATE, X, Y
from grapple.expr import const, item, op
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import ENTERS, MERGES, NEXT_ITERATIONS, needed_nodes, reachable
from grapple.ops import Trait

QUEUE = op.FIFOQueueV2(component_types=["float32"], capacity=2, name="queue")
OLD_VARIABLE = op.VariableV2(dtype="float32", shape=None, name="v")
SNAPSHOT = op.Identity(OLD_VARIABLE)
BRANCHES = op.Switch(X, FLAG)
BEHIND_FEED = op.Neg(X, name="inner").after(UPDATE)


def prune(g: Editor, roots: set[str]) -> None:
    g.remove(g.nodes.keys() - needed_nodes(g.nodes, roots).keys())


def bypass_identities(g: Editor, may_go: Callable[[Node], bool]) -> None:
    """Makes the consumers of each Identity that `may_go` read its input."""
    for node in g.of("Identity"):
        at_loop_head = g.nodes[node.inputs[0].node].op in ENTERS | NEXT_ITERATIONS
        if node.name not in g.preserved and not at_loop_head and may_go(node):
            g.redirect(Ref(node.name), parse_ref(g.protos[node.name].input[0]))


def drop_implied_controls(g: Editor, barriers: Container[str]) -> None:
    """Drops a control edge beside a longer path, unless that passes through one of `barriers`."""

    def before(name: str) -> list[str]:
        return [] if name in barriers else g.nodes[name].predecessors()

    for node in g.nodes.values():
        if node.controls and node.op not in MERGES:
            direct = {ref.node for ref in node.inputs} - g.fed
            indirect = reachable([p for name in node.predecessors() for p in before(name)], before)
            implied = direct | (indirect.keys() - g.fed)
            g.set_controls(node.name, [name for name in node.controls if name not in implied])


def joins(g: Editor) -> set[str]:
    """The nodes that can run although one of their inputs didn't."""
    return {node.name for node in g.of(*MERGES, "ControlTrigger")}


@faulty("effect", item((-X).after(UPDATE), init=[INIT]))
@edit
def prunes_by_data_edges(g: Editor) -> None:
    """A node is pruned if only control edges lead from it to a fetch."""
    needed = reachable(g.preserved, lambda name: [ref.node for ref in g.nodes[name].inputs])
    for name in needed:
        g.set_controls(name, [control for control in g.nodes[name].controls if control in needed])
    g.remove(g.nodes.keys() - needed.keys())


@faulty(
    "error",
    item(
        op.QueueDequeueV2(QUEUE, component_types=["float32"]),
        runners={QUEUE: [op.QueueEnqueueV2(QUEUE, [const(1.0)])]},
    ),
)
@edit
def prunes_enqueue_ops(g: Editor) -> None:
    """The ops of queue runners aren't among the roots."""
    enqueues = {name for runner in g.item.queue_runners for name in runner.enqueue_op_name}
    prune(g, g.preserved - enqueues)


@faulty("effect", item((-X).after(op.Assert(FLAG, [X]))))
@edit
def drops_assertions(g: Editor) -> None:
    """An Assert is bypassed like a NoOp, as it has no output and writes nothing."""
    for node in g.of("Assert"):
        g.redirect_controls(node.name, node.predecessors())


@faulty("effect", item(-op.Identity(X).after(UPDATE), init=[INIT]))
@edit
def identity_loses_controls(g: Editor) -> None:
    """An Identity is bypassed along with its control inputs."""
    bypass_identities(g, lambda node: not g.reads_reference(node))


@faulty(
    "shape",
    item(
        # A value of the same size would overwrite the buffer that the Identity shares.
        (-SNAPSHOT).after(op.Assign(OLD_VARIABLE, [5.0], validate_shape=False).after(SNAPSHOT)),
        init=[op.Assign(OLD_VARIABLE, [1.0, 2.0, 3.0], validate_shape=False)],
    ),
)
@edit
def identity_of_reference(g: Editor) -> None:
    """An Identity of a reference variable is bypassed, so the variable is read later."""
    bypass_identities(g, lambda node: not node.controls)


@faulty("effect", item(READ.after((-X).after(UPDATE)), init=[INIT]))
@edit
def pure_nodes_need_no_waiting(g: Editor) -> None:
    """A control edge from a pure op is dropped, though an effect may lie behind that op."""
    for node in g.nodes.values():
        # Without operands, a node needs its control edges to stay in its loop or branch.
        if node.inputs:
            sources = [g.nodes[name] for name in node.controls]
            kept = [s for s in sources if s.op in ("NoOp", "Identity") or not g.is_pure(s)]
            g.set_controls(node.name, [source.name for source in kept])


@faulty("effect", item(READ, op.NoOp(name="train").after(UPDATE.after(READ)), init=[INIT]))
@edit
def writes_need_not_wait_for_reads(g: Editor) -> None:
    """A control edge from a read to a write is dropped, as a read has no effect."""
    for node in g.nodes.values():
        if has(node, Trait.WRITES):
            kept = [name for name in node.controls if g.nodes[name].op != "ReadVariableOp"]
            g.set_controls(node.name, kept)


@faulty("value", item(READ.after(UPDATE), init=[INIT]))
@edit
def forwards_increments(g: Editor) -> None:
    """A read just after an Assign op gives that op's operand, even if it was added and not set."""
    for node in g.of("ReadVariableOp"):
        if len(node.controls) == 1 and node.name not in g.fed:
            write = g.nodes[node.controls[0]]
            if write.op.startswith("Assign") and write.inputs[0] == node.inputs[0]:
                g.replace(node, Value(g, write.inputs[1]))


@faulty("effect", item((Y * BEHIND_FEED).after(UPDATE), feed={BEHIND_FEED: [1, 2, 3]}, init=[INIT]))
@edit
def path_through_feed(g: Editor) -> None:
    """A control edge is dropped for a longer path, though a feed cuts that path."""
    drop_implied_controls(g, joins(g))


@faulty(
    "effect",
    item(READ.after(UPDATE, op.Merge([(-BRANCHES[0]).after(UPDATE), -BRANCHES[1]])), init=[INIT]),
)
@edit
def path_through_merge(g: Editor) -> None:
    """A control edge is dropped for a path through a Merge, which waits for only one input."""
    drop_implied_controls(g, g.fed)

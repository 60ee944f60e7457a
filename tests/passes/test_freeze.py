from dataclasses import replace

import numpy as np
import pytest

from grapple.expr import const, function, item, op, placeholder
from grapple.model.nodes import decode_nodes, parse_ref
from grapple.model.order import VARIABLES, needed_nodes
from grapple.passes import DEFAULT, Pipeline, default_pipeline
from grapple.passes.freeze import freeze
from tests.passes.structures import count, counter, loop_item, optimized

x = placeholder("x", [2, 3])
h = placeholder("h", None, "resource")
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)
variable, init = counter("v", WEIGHTS)
old = op.VariableV2(shape=[2, 3], dtype="float32", name="old")
old_init = op.Assign(old, WEIGHTS, name="old/init")


def read(handle=variable):
    return op.ReadVariableOp(handle, dtype="float32")


def read_by_fetches(subject):
    """The variables whose values the fetches are computed from."""
    nodes = {name: replace(n, controls=()) for name, n in decode_nodes(subject.graph).items()}
    needed = needed_nodes(nodes, [parse_ref(name).node for name in subject.fetch])
    return {name for name in needed if nodes[name].op in VARIABLES}


def stored(*fetches, **parts):
    built = item(*fetches, **parts)
    built.variables = {"v": WEIGHTS + 10}
    return built


def chained(first=init):
    second, second_init = counter("w", read() * 2)
    return item(x + read(second), init=[first, second_init])


def on_a_branch(taken):
    p = placeholder("p", value=taken)
    return item(op.Merge([op.Switch(x, p)[0], read(op.Switch(variable, p)[1])])[0], init=[init])


def gather(indices, **attrs):
    return op.ResourceGather(variable, placeholder("i", value=indices), dtype="float32", **attrs)


FROZEN = {
    "resource": lambda: item(x * read(), op.VariableShape(variable), init=[init]),
    "old": lambda: item(x * op.Identity(old) + old, init=[old_init]),
    "stored": lambda: stored(x * read()),
    "stored-then-updated": lambda: stored(read(), init=[op.AssignAddVariableOp(variable, WEIGHTS)]),
    "chained": chained,
    "gather": lambda: item(gather([1, 0, 1]), init=[init]),
    "batch-gather": lambda: item(gather([[2], [0]], batch_dims=1), init=[init]),
    "in-a-call": lambda: item(
        op.StatefulPartitionedCall([variable], f=function("f", [h], [-read(h)])), init=[init]
    ),
    "in-a-loop": lambda: loop_item(
        x, lambda value, enter, _: value * read(enter(variable)), init=[init]
    ),
    "live-branch": lambda: on_a_branch(True),
    "dead-branch": lambda: on_a_branch(False),
    "unneeded-writer": lambda: item(
        read(), init=[init], extra=[op.AssignAddVariableOp(variable, x)]
    ),
}


@pytest.mark.parametrize("name", FROZEN)
def test_freezes(name):
    assert read_by_fetches(optimized(FROZEN[name](), freeze)) == set()


@pytest.mark.parametrize("name", FROZEN)
def test_tensorflow_agrees(tf, name):
    optimized(FROZEN[name](), freeze, default_pipeline(), engine="tensorflow")


noise = op.RandomUniform([2, 3], dtype="float32", seed=1)
random_init = op.AssignVariableOp(variable, noise)


def written_by_a_runner():
    queue = op.FIFOQueueV2(component_types=["float32"], name="q")
    enqueue = op.QueueEnqueueV2(queue, [x]).after(op.AssignAddVariableOp(variable, x))
    taken = op.QueueDequeueV2(queue, component_types=["float32"])
    return item(read().after(taken), init=[init], runners={queue: [enqueue]})


def read_while_changing():
    shared = read()
    _, second_init = counter("w", shared)
    return item(shared, init=[init, second_init, op.AssignAddVariableOp(variable, WEIGHTS)])


def given_to_an_unknown_op():
    built = item(read().after(op.Identity(variable, name="odd")), init=[init])
    next(node for node in built.graph.node if node.name == "odd").op = "Mystery"
    return built


def written_in_a_call(arguments, *given):
    handle = arguments[0] if arguments else variable
    writing = function("f", arguments, [const(1.0)], [op.AssignAddVariableOp(handle, WEIGHTS)])
    call = op.StatefulPartitionedCall(list(given), f=writing, name="call")
    return item(call, read(), init=[init])


KEPT = {
    "written": lambda: item(read().after(op.AssignAddVariableOp(variable, x)), init=[init]),
    "old-written": lambda: item(-old, op.AssignAdd(op.RefIdentity(old), x), init=[old_init]),
    "written-by-its-name": lambda: item(
        read(), op.AssignAddVariableOp(variable.named("alias"), x), init=[init]
    ),
    "written-by-a-keep-op": lambda: item(
        read(), init=[init], keep=[op.AssignAddVariableOp(variable, x)]
    ),
    "written-by-a-runner": written_by_a_runner,
    "written-in-a-call": lambda: written_in_a_call([h], variable),
    "opened-in-a-call": lambda: written_in_a_call([]),
    "unknown-op": given_to_an_unknown_op,
    "random": lambda: item(read(), init=[random_init]),
    "random-over-stored": lambda: stored(read(), init=[random_init]),
    "made-from-random": lambda: chained(random_init),
    "made-from-a-feed": lambda: item(read(), init=[op.AssignVariableOp(variable, x)]),
    "read-while-changing": read_while_changing,
    "uninitialized": lambda: item(read()),
    "fed": lambda: item(-old, init=[old_init], feed={old: WEIGHTS + 1}),
    "fetched-read": lambda: item(read().named("result"), init=[init]),
}


@pytest.mark.parametrize("name", KEPT)
def test_leaves_alone(name):
    rules = {rewrite.rule for rewrite in Pipeline([freeze]).run(KEPT[name]()).log}
    assert rules <= {"inline-call"}  # It inlines calls to see what they do with a variable.


def test_a_random_variable_does_not_stop_the_others():
    both = op.NoOp().after(random_init, old_init)
    after = optimized(item(read() + old, init=[both]), freeze)
    assert read_by_fetches(after) == {"v"}


def test_a_variable_that_nothing_else_needs_is_gone():
    after = optimized(stored(x * read()), freeze, default_pipeline())
    assert count(after, *VARIABLES) == 0
    assert after.variables == {}


def test_it_is_opt_in():
    assert freeze.name not in DEFAULT

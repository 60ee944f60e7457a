import numpy as np
import pytest

from grapple.expr import const, item, op, placeholder
from grapple.passes import Pipeline, default_pipeline
from grapple.passes.loop import control_flow
from grapple.passes.pruning import pruning
from tests.passes.structures import count, counter, loop_item, optimized, while_loop

x, y = placeholder("x", [2, 3]), placeholder("y", [2, 3])
p = placeholder("p", value=True)
variable, init = counter()


def conditional(predicate, value=x):
    no, yes = op.Switch(value, predicate)
    return op.Merge([-no, yes * const(2.0).after(op.Identity(yes))])


def bumped():
    return op.Identity(y).after(op.AssignAddVariableOp(variable, 1.0))


def effect_for_the_dead_side(effect):
    no, yes = op.Switch(x, True)
    return item(op.Merge([no + effect, yes])[0], init=[init])


def effect_on_the_dead_side():
    no, yes = op.Switch(x, True)
    write = op.AssignVariableOp(variable, no)
    return item(op.Merge([op.Identity(x).after(write), yes])[0], init=[init])


def loop_on_the_dead_side():
    result, closing = while_loop(
        x, lambda value, *_: -value, guard=lambda value: op.Switch(value, False)[1]
    )
    return item(op.Merge([result, op.Switch(y, False)[0]])[0], extra=closing)


def three_ways():
    no, yes = op.Switch(x, p)
    return op.Merge([op.Switch(y, True)[0], no, -yes])


def same_predicate_twice():
    inner = op.Switch(p, p)[1]
    no, yes = op.Switch(x, p)
    return item(op.Merge([no, conditional(inner, yes)])[0])


def invariant(compute, trips=3):
    return loop_item(x, lambda value, enter, pivot: value + compute(enter, pivot), trips)


def trigger():
    no, yes = op.Switch(bumped(), True)
    waited = op.ControlTrigger().after(op.Identity(no))
    return item(op.Merge([no, yes])[0], op.Identity(x).after(waited), init=[init])


def kept_dead_node():
    no, yes = op.Switch(x, True)
    dead = op.Neg(no, name="dead")
    return item(op.Merge([dead, yes])[0], keep=[dead])


def on_itself():
    no, yes = op.Switch(p, p)
    return item(op.Merge([op.Cast(no, DstT="int32"), op.Cast(yes, DstT="int32") + 2])[0])


# By name: the rule that must fire, the item, and how many Switches are left.
FIRES = {
    "true": ("known-switch", lambda: item(*conditional(True)), 0),
    "false": ("known-switch", lambda: item(*conditional(False)), 0),
    "behind-identity": ("dead-branch", lambda: item(conditional(op.Identity(True))[0]), 0),
    "in-a-branch": (
        "dead-branch",
        lambda: item(op.Merge([conditional(True, op.Switch(x, p)[0]), op.Switch(y, p)[1]])[0]),
        2,
    ),
    "effect-before": ("dead-branch", lambda: effect_for_the_dead_side(bumped()), 0),
    "effect-within": ("dead-branch", effect_on_the_dead_side, 0),
    "predicate-waits": (
        "known-switch",
        lambda: item(conditional(const(True).after(bumped()))[0], init=[init]),
        0,
    ),
    "dead-loop": ("dead-branch", loop_on_the_dead_side, 0),
    "in-a-loop": (
        "dead-branch",
        lambda: loop_item(x, lambda value, enter, _: conditional(enter(False), value)[0]),
        2,
    ),
    "three-ways": ("dead-branch", lambda: item(three_ways()[0]), 1),
    "trigger": ("dead-branch", trigger, 1),
    "kept-dead-node": ("dead-branch", kept_dead_node, 1),
    "on-itself": ("switch-on-itself", on_itself, 1),
    "same-predicate": ("switch-on-itself", same_predicate_twice, 2),
    "constants": (
        "constant-past-enter",
        lambda: invariant(lambda enter, _: op.Atan2(enter(2.0), enter(3.0))),
        2,
    ),
    "hoist": ("hoist", lambda: invariant(lambda enter, _: op.Tanh(enter(y) * enter(x))), 2),
    "hoist-no-trips": ("hoist", lambda: invariant(lambda enter, _: op.Log(enter(y)), 0), 2),
    "hoist-constant": (
        "hoist",
        lambda: invariant(lambda enter, pivot: enter(y) * const(3.0).after(pivot)),
        2,
    ),
    "hoist-keeps-pivot": (
        "hoist",
        lambda: loop_item(x, lambda _, enter, pivot: op.Tanh(enter(y)).after(pivot)),
        2,
    ),
}


@pytest.mark.parametrize("name", FIRES)
def test_fires(name):
    rule, make, switches = FIRES[name]
    assert rule in Pipeline([control_flow]).run(make()).counts()["loop"]
    assert count(optimized(make(), control_flow, pruning), "Switch") == switches


@pytest.mark.parametrize("name", FIRES)
def test_tensorflow_agrees(tf, name):
    optimized(FIRES[name][1](), default_pipeline(), engine="tensorflow")


def shared_enter(enter, _):
    inside = enter(y)
    return op.Tanh(inside) / inside


def loose(name, value):
    return placeholder(name, None, value=value)


STAYS = {
    "unknown-predicate": lambda: item(*conditional(p)),
    "fed-predicate": lambda: item(*conditional(const(True, name="c")), feed={"c": False}),
    "fetched-merge": lambda: item(conditional(True).named("result")),
    "index-of-three": lambda: item(*three_ways()),
    "effect-that-may-be-dead": lambda: effect_for_the_dead_side(op.Switch(bumped(), p)[0]),
    "on-another": lambda: item(~op.Switch(placeholder("q", value=False), p)[1]),
    "on-itself-as-pivot": lambda: item(const(1.0).after(op.Identity(op.Switch(p, p)[1]))),
    "large-constant": lambda: loop_item(
        placeholder("z", [100]), lambda value, enter, _: value * enter(np.ones(100, np.float32))
    ),
    "loop-bound": lambda: loop_item(x, lambda value, *_: -value, trips=const(3)),
    "hoisting-would-grow": lambda: invariant(shared_enter),
    "shapes-could-clash": lambda: invariant(
        lambda enter, pivot: (enter(loose("a", [1.0, 2])) * enter(loose("b", [1.0, 2, 3]))).after(
            pivot
        ),
        trips=0,
    ),
    "division-could-fail": lambda: invariant(
        lambda enter, pivot: op.Cast(
            (enter(placeholder("n", value=1)) // enter(placeholder("d", value=0))).after(pivot),
            DstT="float32",
        ),
        trips=0,
    ),
}


@pytest.mark.parametrize("name", STAYS)
def test_stays(name):
    before = STAYS[name]()
    assert optimized(before, control_flow).graph == before.graph


def test_hoisting_takes_a_whole_chain_out_and_adds_no_node():
    before = FIRES["hoist"][1]()
    after = control_flow(before)
    nodes = {node.name: node for node in after.graph.node}
    assert [nodes[name].op for name in nodes["Tanh/hoisted"].input] == ["Mul"]
    assert list(nodes["Mul/hoisted"].input) == ["y", "x"]
    assert len(nodes) < len(before.graph.node)

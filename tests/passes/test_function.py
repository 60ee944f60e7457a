import numpy as np
import pytest

from grapple.expr import const, function, item, op, placeholder
from grapple.passes import Pipeline, default_pipeline
from grapple.passes.function import MAX_GROWTH, inline
from grapple.testing import assert_op_counts, assert_preserves
from grapple.yielders.extraction import Recorded
from tests.passes.structures import count, counter, loop_item, optimized

x = placeholder("x", [2, 3])
a, b, h = placeholder("a", None), placeholder("b", None), placeholder("h", None, "resource")
CALLS = ("PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "Case", "StatelessCase")

twice, negated = function("twice", [a], [a * 2]), function("negated", [a], [-a])
seven = function("seven", [a], [const(7.0)])
bump = function("bump", [h, a], [a], [op.AssignAddVariableOp(h, 1.0)])
variable, init = counter()


def call(f, *arguments, **attrs):
    return op.StatefulPartitionedCall(list(arguments), f=f, **attrs)


def read(handle=variable):
    return op.ReadVariableOp(handle, dtype="float32")


def by_name():
    built = item(call(twice, x))
    node = next(node for node in built.graph.node if node.op in CALLS)
    node.op = "twice"
    node.ClearField("attr")
    return built


def on_a_branch(taken, inner):
    no, yes = op.Switch(x, placeholder("p", value=taken))
    return item(op.Merge([no, inner(yes)])[0], init=[init])


def old_variable():
    """The call reads its argument before its body, or what follows the call, can change it."""
    old = op.VariableV2(shape=[], dtype="float32", name="old")
    result = call(function("both", [a, b], [a + b, a]), old, x)
    return item(*result, op.AssignAdd(old, 1.0).after(result), init=[op.Assign(old, 2.0)])


def without_results():
    effect = op.AssignAddVariableOp(h, 1.0)
    return item(read().after(call(function("f", [h], [], [effect]), variable)), init=[init])


INLINED = {
    "stateless": lambda: item(op.PartitionedCall([x], f=twice)),
    "by-name": by_name,
    "results": lambda: item(*call(function("f", [a, b], [b, a - b, b]), x, -x)),
    "nested": lambda: item(call(function("f", [a], [call(twice, call(twice, a))]), x)),
    "no-results": without_results,
    "data-waits": lambda: item(read().after(-call(bump, variable, x)), init=[init]),
    "control-waits": lambda: item(read().after(call(bump, variable, x)), init=[init]),
    "effect-waits": lambda: item(call(bump, variable, read()), init=[init]),
    "read-waits": lambda: item(
        call(function("f", [h], [read(h)]), variable).after(op.AssignVariableOp(variable, 5.0)),
        init=[init],
    ),
    "old-variable": old_variable,
    "dead-constant": lambda: on_a_branch(False, lambda yes: call(seven, yes)),
    "live-constant": lambda: on_a_branch(True, lambda yes: call(seven, yes)),
    "dead-effect": lambda: on_a_branch(False, lambda yes: call(bump, variable, yes)),
    "loop": lambda: loop_item(x, lambda value, *_: call(twice, value) + call(seven, value)),
    "loop-effect": lambda: loop_item(
        x, lambda value, enter, _: call(bump, enter(variable), value), init=[init]
    ),
    "if": lambda: item(
        *(
            op.If(const(c), [x], then_branch=twice, else_branch=negated)
            for c in (True, False, 0.0, "", [0.0], np.zeros(0))
        )
    ),
    "case": lambda: item(*(op.Case(i, [x], branches=[twice, negated]) for i in (-1, 0, 1, 2))),
    "condition-waits": lambda: on_a_branch(
        False,
        lambda yes: op.StatelessIf(
            const(True).after(op.Identity(yes)), [x], then_branch=twice, else_branch=negated
        ),
    ),
}


@pytest.mark.parametrize("name", INLINED)
def test_inlines(name):
    assert count(optimized(INLINED[name](), inline), *CALLS, "twice") == 0


@pytest.mark.parametrize("name", INLINED)
def test_tensorflow_agrees(tf, name):
    optimized(INLINED[name](), default_pipeline(), engine="tensorflow")


def edited(change):
    built = item(call(twice, x))
    change(built.graph.library.function[0])
    return built


def mark_no_inline(definition):
    definition.attr["_noinline"].b = True


def use_unknown_op(definition):
    definition.node_def.add(name="odd", op="Mystery")


def recurse(definition):
    definition.node_def.add(name="again", op="twice", input=["a"])


def doubling(levels):
    callee = twice
    for level in range(levels):
        callee = function(f"level{level}", [a], [call(callee, call(callee, a, **_OUT), **_OUT)])
    return item(call(callee, x, **_OUT))


_OUT = {"Tout": ["float32"]}
noise = function("noise", [a], [a + op.RandomUniform([3], dtype="float32", seed=1)])

KEPT = {
    "no-inline": lambda: edited(mark_no_inline),
    "no-inline-call": lambda: item(call(twice, x, _noinline=True)),
    "unknown-op": lambda: edited(use_unknown_op),
    "recursive": lambda: edited(recurse),
    "random": lambda: item(call(noise, x), call(noise, x)),
    "nested-random": lambda: item(call(function("f", [a], [call(noise, a)]), x)),
    "own-variable": lambda: item(call(function("f", [a], [a + read(variable)]), x)),
    "old-conditional": lambda: item(call(function("f", [a], [op.Switch(a, True)[1]]), x)),
    "too-large": lambda: doubling(MAX_GROWTH.bit_length()),
    "unknown-index": lambda: item(
        op.Case(placeholder("i", value=0), [x], branches=[twice, negated])
    ),
    "fed-condition": lambda: item(
        op.If(const(True, name="c"), [x], then_branch=twice, else_branch=negated), feed={"c": False}
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_leaves_alone(name):
    assert Pipeline([inline]).run(KEPT[name]()).log == []


def test_a_fetched_call_is_inlined_under_its_name():
    after = optimized(item(call(twice, x, name="result")), inline)
    assert after.fetch == ["result"]
    assert count(after, *CALLS) == 0


def test_a_body_inherits_what_its_devices_leave_open():
    placed = function("placed", [a], [op.Tanh(-a).on("/device:CPU:1")])
    after = inline(item(call(placed, x).on("/job:work/device:CPU:0")))
    devices = {node.op: node.device for node in after.graph.node}
    assert devices["Neg"] == "/job:work/device:CPU:0"
    assert devices["Tanh"] == "/job:work/device:CPU:1"


def test_the_pipeline_leaves_nothing_of_a_pure_call():
    after = default_pipeline()(INLINED["nested"]())
    assert not after.graph.library.function
    assert count(after, "Identity", "NoOp") == 1


def test_constant_results_that_must_wait_are_folded_only_once():
    effects = [op.AssignAddVariableOp(h, 1.0), op.AssignSubVariableOp(h, 2.0)]
    results = call(function("f", [h], [const(float(i)) for i in range(5)], effects), variable)
    after = default_pipeline()(item(*results, init=[init]))
    assert count(after, "IdentityN") == 1
    assert default_pipeline().run(after).log == []


def test_a_branch_that_import_would_refuse_in_the_open_stays_and_is_a_hazard():
    a, pads = placeholder("a", None, "int32"), [0, 0, 0, 1, 2, 0, 0, 0]
    window = {"ksize": [1, 3, 3, 1], "strides": [1] * 4, "padding": "EXPLICIT"}
    branch = function("pool", [a], [op.MaxPool(a, explicit_paddings=pads, **window)])
    for size, refused in (2, 0), (1, 1):
        x = placeholder("x", [1, size, size, 1], "int32")
        before = item(op.If(True, [x], then_branch=branch, else_branch=branch))
        assert Recorded(before).hazards == refused
        assert_op_counts(assert_preserves("function", before), If=refused)

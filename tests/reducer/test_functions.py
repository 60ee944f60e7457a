"""Faults inside functions: where they diverge, and what is left of the bodies."""

import numpy as np
import pytest

import grapple
from grapple.expr import const, function, item, op, placeholder
from grapple.model.nodes import count_nodes
from grapple.reducer.search import reduced
from grapple.reports.listing import listing
from grapple.targets.checking import Runner
from grapple.targets.running import check_of

a, h, i = (
    placeholder("a", None),
    placeholder("h", None, "resource"),
    placeholder("i", None, "int32"),
)
X = placeholder("x", [4, 6])
WEIGHTS = op.VarHandleOp(dtype="float32", shape=[6, 6], name="weights")


def layers(y, handle=h):
    for depth in range(8):
        y = op.Tanh(y @ op.ReadVariableOp(handle, dtype="float32"))
        y = op.AddV2(y, const(0.5, name=f"shift{depth}"), name=f"layer{depth}")
    return y


def nested():
    model = function("model", [a, h], [layers(a)])
    wrapper = function("wrapper", [a, h], [op.StatefulPartitionedCall([a, h], f=model)])
    return op.StatefulPartitionedCall([X, WEIGHTS], f=wrapper)


def looping():
    cond = function("cond", [i, a, h], [i < 3])
    model = function("model", [i, a, h], [i + 1, layers(a), h])
    return op.While([const(0), X, WEIGHTS], cond=cond, body=model)[1]


def branching():
    model, other = function("model", [a, h], [layers(a)]), function("other", [a, h], [-a])
    return op.If(placeholder("p", value=True), [X, WEIGHTS], then_branch=model, else_branch=other)


def with_weights(output):
    built = item(output)
    built.variables["weights"] = np.random.default_rng(0).normal(size=(6, 6)).astype("float32") / 3
    return built


def subtracts_in(nodes):
    for node in nodes:
        if node.name.endswith("layer5") and node.op == "AddV2":
            node.op = "Sub"


def only_inside(subject):
    for definition in subject.graph.library.function:
        subtracts_in(definition.node_def if definition.signature.name == "model" else ())
    return subject


def anywhere(subject):
    subtracts_in(only_inside(subject).graph.node)
    return subject


@pytest.mark.parametrize("make", [nested, looping, branching])
@pytest.mark.parametrize(("wrong", "functions"), [(only_inside, 1), (anywhere, 0)])
def test_the_node_is_named_and_the_bodies_shrink(make, wrong, functions):
    before = with_weights(make())
    result = grapple.check(wrong, before)
    verdict = result.verdict
    assert (verdict.kind, verdict.diverges_at, verdict.diverges_in) == ("value", "layer5", "model")
    assert "<< first to diverge" in listing(before, result.after, verdict, changed_only=True)
    small = reduced(Runner(check_of(wrong)), before, verdict, 30)
    assert count_nodes(small.graph) <= 5 and len(small.graph.library.function) == functions
    assert grapple.check(wrong, small).verdict.kind == "value"


def test_the_node_is_named_although_the_new_graph_is_inlined():
    before = with_weights(nested())
    verdict = grapple.verify(before, grapple.optimize(before, [only_inside, "function"]))
    assert (verdict.diverges_at, verdict.diverges_in) == ("layer5", "model")


def test_a_call_that_gets_other_arguments_is_itself_the_node():
    b, y = placeholder("b", None), placeholder("y", [4, 6])
    minus = function("minus", [a, b], [a - b])
    before, after = (
        item(op.Exp(op.PartitionedCall(given, f=minus, name="call"))) for given in ([X, y], [y, X])
    )
    verdict = grapple.verify(before, after)
    assert (verdict.diverges_at, verdict.diverges_in) == ("call", "")

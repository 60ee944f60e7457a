"""What is worked out once and shared must not show in any result, nor keep a graph in memory."""

import gc
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest

import grapple
from grapple import GrappleError
from grapple.analysis.validation import CheckedGraph, validate
from grapple.expr import const, function, item, op, placeholder
from grapple.model.nodes import Node, decode_nodes, encode_nodes
from grapple.yielders import RandomGraphYielder, TrivialTestGraphInputYielder

x = placeholder("x", [2, 3])


def attr(expression, key):
    return item(expression.named("n")).graph.node[-1].attr[key]


@pytest.mark.parametrize("stages", [2, 600])
def test_editing_a_decoded_node_changes_no_other(stages):
    graph = next(iter(TrivialTestGraphInputYielder(stages, 1))).graph
    nodes = CheckedGraph(graph).nodes
    nodes["Square"].attrs["T"] = np.dtype("int32")
    assert nodes["Square_1"].attrs["T"] == CheckedGraph(graph).nodes["Square"].attrs["T"] == "f4"


def test_a_bad_name_is_refused_on_a_familiar_node():
    subject = item(op.Neg(x, name="fine"))
    validate(subject)
    subject.graph.node[-1].name = "not fine"
    with pytest.raises(GrappleError, match="a name may hold only"):
        validate(subject.graph)


def test_attrs_that_python_takes_for_equal_stay_apart():
    signs = [np.signbit(attr(op.LeakyRelu(x, alpha=zero), "alpha").f) for zero in (0.0, -0.0)]
    assert signs == [False, True]
    assert attr(op.Sum(x, 0, keep_dims=True), "keep_dims").b
    with pytest.raises(GrappleError, match="must be a bool"):
        item(op.Sum(x, 0, keep_dims=1))


def test_functions_of_one_name_in_two_items_keep_their_bodies():
    def called(body):
        a = placeholder("a")
        return item(op.PartitionedCall([const(3.0)], f=function("f", [a], [body(a)])))

    assert [grapple.evaluate(called(body))[0] for body in (op.Neg, op.Square)] == [-3, 9]


def test_the_generators_joined_bytes_are_the_plain_encoding():
    for one in islice(RandomGraphYielder(5), 150):
        graph = one.graph
        plain = [
            Node(n.name, n.op, n.inputs, n.attrs, n.controls, n.device)
            for n in decode_nodes(graph).values()
        ]
        wires = (
            g.SerializeToString(deterministic=True) for g in (graph, encode_nodes(plain, graph))
        )
        assert len(set(wires)) == 1


@contextmanager
def no_collector():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "work",
    [grapple.evaluate, grapple.optimize, lambda one: grapple.verify(one, grapple.optimize(one))],
    ids=["evaluate", "optimize", "verify"],
)
def test_a_graph_is_freed_without_the_cycle_collector(work):
    def nodes():
        return sum(type(thing) is Node for thing in gc.get_objects())

    staged = next(iter(TrivialTestGraphInputYielder(150, 4, unary_op="Sign")))
    work(staged)
    with no_collector():
        before = nodes()
        work(staged)
        assert nodes() - before < 100

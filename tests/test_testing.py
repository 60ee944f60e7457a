"""The assertions of `grapple.testing`, and the expression builder."""

import sys

import numpy as np
import pytest

import grapple
from grapple.expr import function, graph, item, op, placeholder
from grapple.testing import assert_graphs_equal, assert_op_counts, assert_preserves
from grapple.verifier.untraced import untraced

x = placeholder("x", value=[1.0, -2.0])


def to_abs(subject):
    for node in subject.graph.node:
        node.op = node.op.replace("Neg", "Abs")
    return subject.graph


def test_an_expression_computes_what_it_reads_as():
    np.testing.assert_array_equal(grapple.evaluate(item(op.Relu(x * 2 + 1)))[0], [3, 0])


def test_a_failure_shows_the_verdict_and_what_changed():
    with pytest.raises(AssertionError) as failure:
        assert_preserves(to_abs, item(-x))
    for part in "value: output 'out'", "was -1.0, is now 1.0", "pass 'to_abs'", "Abs":
        assert part in str(failure.value)


def test_a_check_that_saw_nothing_fails():
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_preserves(to_abs, item(-x + np.nan))


def test_a_crash_keeps_its_traceback():
    with pytest.raises(AssertionError, match="crash") as failure:
        assert_preserves(lambda subject: {}["key"], item(-x))
    assert isinstance(failure.value.__cause__, KeyError)


def test_tolerances():
    def reciprocal(subject):
        return item(x * (1 / 41), feed=subject.feed)

    before = item(x / 41, feed={x: [41.0, 1.0]})
    assert_preserves(reciprocal, before)
    with pytest.raises(AssertionError, match="rounding"):
        assert_preserves(reciprocal, before, tolerate="exact")


def test_equal_graphs_may_differ_in_order_but_in_no_attr():
    first, reordered = (graph(op.LeakyRelu(x, alpha=0.5)) for _ in range(2))
    reordered.node.reverse()
    assert_graphs_equal(reordered, first)
    with pytest.raises(AssertionError, match=r"(?s)alpha.*0\.5.*0\.25"):
        assert_graphs_equal(graph(op.LeakyRelu(x, alpha=0.25)), first)


def test_op_counts():
    assert_op_counts(item(-x), Neg=1, Sub=0)
    with pytest.raises(AssertionError, match="1 Neg, not 0"):
        assert_op_counts(item(-x), Neg=0)


def test_op_counts_look_inside_functions_and_refuse_what_is_no_op():
    a = placeholder("a", [2])
    called = item(op.PartitionedCall([x], f=function("f", [a], [op.Erfc(a)])))
    assert_op_counts(called, Erfc=1, MatMul=0)
    with pytest.raises(grapple.GrappleError, match="did you mean MatMul"):
        assert_op_counts(called, Matmul=0)


def test_op_counts_take_an_op_that_only_tensorflow_has(tf):
    assert_op_counts(item(-x), DecodeJpeg=0)


def test_only_the_tracer_of_hypothesis_is_suspended():
    earlier = sys.gettrace()
    for module, stays in ("hypothesis.internal", False), ("pdb", True):

        def tracer(*_):
            return None

        tracer.__module__ = module
        sys.settrace(tracer)
        with untraced():
            inside = sys.gettrace()
        after = sys.gettrace()
        sys.settrace(earlier)
        assert (inside is tracer, after) == (stays, tracer)

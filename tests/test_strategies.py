"""The Hypothesis strategies, with every health check on."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import grapple
from grapple import strategies
from grapple.expr import graph, item, placeholder
from grapple.reports.diff import describe_differences
from grapple.rules import op, rule, variables
from grapple.testing import assert_preserves, op_counts

(a,) = variables("a")
wrong = rule("wrong", op.Abs(a), a)


@given(strategies.items())
def test_items_run(subject):
    assert len(grapple.evaluate(subject)) == len(subject.fetch) > 0


@given(strategies.graphs(ops=["Neg", "AddV2"], num_ops=3))
@settings(max_examples=20)
def test_graphs_take_the_generators_options(graph_def):
    assert op_counts(graph_def).keys() <= {"Neg", "AddV2", "Const", "Placeholder", "Identity"}


@given(st.data(), strategies.trivial_items())
@settings(max_examples=30)
def test_feeds_fit_their_item(data, subject):
    feed = data.draw(strategies.feeds(subject))
    assert feed["x"].shape == subject.feed["x"].shape and np.isfinite(feed["x"]).all()
    subject.feed = feed
    assert grapple.evaluate(subject)[0].shape == feed["x"].shape


def test_feeds_of_a_graph_can_hold_nan():
    bare = graph(-placeholder("x", [None, 2], "bfloat16"))
    feed = find(strategies.feeds(bare, allow_nan=True), lambda feed: np.isnan(feed["x"]).any())
    assert feed["x"].shape == (1, 2) and feed["x"].dtype.name == "bfloat16"


def test_staged_graphs_shrink():
    smallest = find(strategies.trivial_items(), lambda subject: op_counts(subject)["Square"] > 0)
    assert smallest.id == "ns:1/w:1/ts:1"


def test_a_failing_item_is_small_and_prints_as_code_to_paste():
    failed = []

    @given(strategies.items())
    @settings(max_examples=1000, print_blob=False)
    def check(subject):
        failed[:] = [subject]
        assert_preserves(wrong, subject)

    with pytest.raises(AssertionError) as failure:
        check()
    assert len(failed[0].graph.node) <= 5
    printed = next(note for note in failure.value.__notes__ if "check(" in note)
    call = printed[printed.index("check(") :]
    pasted = eval(call, {"grapple": grapple, "check": lambda subject: subject})
    assert pasted == failed[0]
    changes = describe_differences(pasted.graph, grapple.check(wrong, pasted).after.graph)
    assert changes and "\n".join(changes) in failure.value.__notes__


def test_bad_arguments_are_hypothesis_errors():
    with pytest.raises(InvalidArgument, match="Frobnicate"):
        strategies.items(ops=["Frobnicate"]).validate()
    with pytest.raises(InvalidArgument):
        find(strategies.feeds(item), bool)

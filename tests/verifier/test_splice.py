"""Made-up trials run only what can differ, which must neither hide a fault nor invent one."""

from contextlib import ExitStack

import numpy as np
import pytest

from grapple import GrappleError, evaluate, optimize, verify
from grapple.expr import const, item, op, placeholder
from grapple.verifier.changes import Changes
from grapple.verifier.feeds.trials import Trials
from grapple.verifier.narrowing.focus import focus_of
from grapple.verifier.narrowing.splice import spliced
from grapple.verifier.outcomes import are_same
from grapple.verifier.subjects import Subject
from grapple.yielders import RandomGraphYielder

X, Y = placeholder("x", value=[1.0, 2.0, 3.0]), placeholder("y", [3])
COUNTER = op.VarHandleOp(dtype="float32", shape=[], name="counter")
READ, START = op.ReadVariableOp(COUNTER, dtype="float32"), op.AssignVariableOp(COUNTER, 0.0)


def subjects(*items):
    return [Subject(each, "reference", ExitStack()) for each in items]


def test_a_constant_that_is_folded_to_the_same_bits_needs_no_other_feeds():
    before = item(X * op.Add(1.0, 2.0, name="k"))
    assert "(1 set of feeds checked)" in verify(before, item(X * const(3.0, name="k"))).message


def test_a_wrong_constant_is_found_behind_a_node_that_hides_it():
    before = item(op.Add(10.0, 2.0, name="k") < X)
    assert verify(before, item(const(12.5, name="k") < X)).kind == "value"


def test_a_difference_is_found_that_needs_a_feed_further_down_too():
    mask = placeholder("mask", value=[False] * 3)
    before, after = (item(op.SelectV2(mask, f(X, name="k"), 0.0)) for f in (op.Abs, op.Relu))
    assert verify(before, after, extra_feeds=0).ok
    assert verify(before, after).kind == "value"


def test_a_new_node_that_fails_on_other_feeds_is_found():
    rows = placeholder("rows", [None], value=[1.0, 2.0, 3.0])
    before, after = item(op.Identity(rows, name="k")), item(op.Reshape(rows, [3], name="k"))
    assert verify(before, after).kind == "error"


def test_a_rewrite_may_rely_on_what_another_output_demands():
    rows = placeholder("rows", [None], value=[1.0, 2.0, 3.0])
    demand = op.Reshape(rows, [3], name="demand")
    before, after = item(op.Size(rows, name="k"), demand), item(const(3, "int32", name="k"), demand)
    assert verify(before, after).ok


def test_a_narrower_declaration_of_an_idle_feed_is_found():
    rows = (placeholder("rows", shape, value=[1.0, 2.0]) for shape in ([None], [2]))
    before, after = (item(x * 2.0, op.Abs(X)) for x in rows)
    assert verify(before, after).kind == "error"


def test_a_check_that_an_init_op_lost_is_found():
    checks = op.CheckNumerics(Y, message="y", name="check"), op.Identity(Y, name="check")
    before, after = (item(op.Abs(X), init=[check]) for check in checks)
    assert verify(before, after).kind == "effect"


def test_a_change_behind_an_enqueue_op_that_cant_run_is_no_error():
    queue = op.FIFOQueueV2(component_types=["float32"], name="queue")
    items = [
        item(op.Abs(X), runners={queue: [op.QueueEnqueueV2(queue, [f(Y, name="k")])]})
        for f in (op.Abs, op.Relu)
    ]
    for each in items:
        del each.feed["y"]
    assert not verify(*items).is_fault


def test_the_focus_leaves_out_state_only_if_no_change_touches_it():
    def pair(old, new):
        items = (
            item(x, op.Neg(Y, name="b"), op.Abs(READ, name="c"), init=[START]) for x in (old, new)
        )
        return subjects(*items)

    apart = pair(op.Abs(X, name="a"), op.Relu(X, name="a"))
    assert focus_of(*apart) == (["a"], {"x"}, False) and spliced(*apart)
    joined = pair(op.Abs(X + READ, name="a"), op.Relu(X + READ, name="a"))
    assert focus_of(*joined) == (["a", "c"], {"x"}, True) and not spliced(*joined)


@np.errstate(all="ignore")
def test_where_a_splice_agrees_the_whole_graphs_do():
    seen = set()
    for index in range(45):
        before = RandomGraphYielder(index // 15, 8)[index % 15]
        old, new = subjects(before, optimize(before, fast_math=True))
        trials = Trials(Changes(old.outline, new.outline), before.feed, index)
        for trial in trials.search(dict, True) if (splice := spliced(old, new)) else ():
            if trial.is_risky or (outcome := old.attempt(trial)) is None:
                continue
            seen.add(agrees := splice.trial(trial).verdict.ok)
            assert not agrees or are_same(outcome, new.interpret(trial))
    assert seen == {False, True}


def test_a_graph_that_was_checked_before_is_read_again_after_an_edit():
    subject = item(op.Neg(op.Neg(X), name="out"))
    optimize(subject)
    assert evaluate(subject)[0].tolist() == [1, 2, 3]
    subject.graph.node[-1].op = "Square"
    assert evaluate(subject)[0].tolist() == [1, 4, 9]
    subject.graph.node[-1].input[0] = "nothing"
    with pytest.raises(GrappleError, match="'nothing' is not in the graph"):
        evaluate(subject)

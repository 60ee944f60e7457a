"""Large graphs, whose outputs are judged in groups."""

from contextlib import ExitStack

import numpy as np

from grapple import optimize, verify
from grapple.expr import item, op, placeholder
from grapple.model.order import VARIABLES
from grapple.targets.checking import with_failing_feed
from grapple.verifier.groups import in_groups
from grapple.verifier.subjects import Subject
from grapple.yielders import RandomGraphYielder


def wide(decide, idle=op.Sin):
    """300 divisions, each of which refuses a zero, and one comparison."""
    pairs = [[placeholder(f"{x}{i}", [8], "int32") for x in "ab"] for i in range(300)]
    outputs = [op.Neg(op.FloorDiv(a, b)) for a, b in pairs]
    x = placeholder("x", [2])
    feed = {f"{x}{i}": np.ones(8, np.int32) for x in "ab" for i in range(300)}
    last = op.Identity(decide(x, 0.5), name="last")
    return item(*outputs, last, feed=feed, extra=[idle(x, name="idle")])


def test_nodes_that_refuse_a_feed_hide_no_fault_in_another_group():
    before, after = wide(op.Greater), wide(op.GreaterEqual)
    verdict = verify(before, after)
    assert (verdict.kind, verdict.output) == ("value", "last")
    assert verify(with_failing_feed(before, verdict), after.graph, extra_feeds=0).kind == "value"


def test_a_change_that_no_group_needs_is_named():
    flipped = wide(lambda x, y: op.Less(y, x), op.Cos)
    verdict = verify(wide(op.Greater), flipped)
    assert verdict.ok and "groups of outputs" in verdict.message
    assert "reached no output" in str(verdict)


def test_each_output_and_each_variable_is_in_one_group():
    before = RandomGraphYielder(19, 600)[0]
    with ExitStack() as cleanup:
        sides = (Subject(each, "reference", cleanup) for each in (before, optimize(before)))
        groups = [old for old, _ in in_groups(*sides)]
    assert len(groups) > 2
    assert sorted(name for old in groups for name in old.fetch) == sorted(before.fetch)
    variables = [node.name for old in groups for node in old.graph.node if node.op in VARIABLES]
    assert variables and len(variables) == len(set(variables))

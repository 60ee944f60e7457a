"""An object of the wrong kind gets a clear error, wherever the public API is given one."""

import pytest

import grapple
from grapple import testing
from grapple.expr import item, op, placeholder
from grapple.passes import BUILT_IN, Pipeline
from grapple.rules import rule, variables
from grapple.yielders import FileInputYielder, RandomGraphYielder

(x,) = variables("x")
RULE, ITEM = rule("twice", op.Neg(op.Neg(x)), x), item(-placeholder("x", [2]))
CALLS = {
    "load": grapple.load,
    "evaluate": grapple.evaluate,
    "validate": grapple.validate,
    "optimize": grapple.optimize,
    "as a pass": lambda other: grapple.optimize(ITEM, other),
    "save": lambda other: grapple.save(other, "never.pb"),
    "save to": lambda other: grapple.save(ITEM, other),
    "verify": lambda other: grapple.verify(other, ITEM),
    "verify after": lambda other: grapple.verify(ITEM, other),
    "check": lambda other: grapple.check("cse", other),
    "Session": grapple.Session,
    "graph_def_pass": grapple.graph_def_pass,
    "GrapplerItem": lambda other: grapple.GrapplerItem(graph=other),
    "with_graph": ITEM.with_graph,
    "built-in pass": BUILT_IN["cse"],
    "Pipeline": lambda other: Pipeline([other]),
    "rule": RULE,
    "explain": lambda other: RULE.explain(other, "Neg"),
    "assert_preserves": lambda other: testing.assert_preserves(RULE, other),
    "assert_graphs_equal": lambda other: testing.assert_graphs_equal(ITEM, other),
    "assert_op_counts": testing.assert_op_counts,
    "listing": testing.listing,
    "model": lambda other: RandomGraphYielder(model=other),
    "patterns": lambda other: RandomGraphYielder(patterns=[other]),
    "files": FileInputYielder,
    "expr.item": item,
}


class Estimator:
    pass


@pytest.mark.parametrize("name", CALLS)
def test_the_error_names_what_was_given(name):
    with pytest.raises(grapple.GrappleError, match="Estimator"):
        CALLS[name](Estimator())


def test_an_unknown_option_is_named():
    with pytest.raises(grapple.GrappleError, match="unknown option 'rtol'; choose from"):
        grapple.verify(ITEM, ITEM, rtol=1)

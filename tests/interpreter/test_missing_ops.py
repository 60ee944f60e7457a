"""One error names every op that a run needs and the reference engine lacks."""

import pytest

from grapple import Session, evaluate
from grapple.errors import UnsupportedError
from grapple.expr import const, function, item, op, placeholder

X = placeholder("x", [])


def renamed(made, **names):
    """With unknown ops in place of ours."""
    functions = made.graph.library.function
    for node in *made.graph.node, *(node for f in functions for node in f.node_def):
        node.op = names.get(node.op, node.op)
    return made


def called(name, result):
    return op.PartitionedCall([X], f=function(name, [X], [result]))


def test_those_of_the_init_ops_the_fetches_and_their_functions_are_named():
    nested = called("outer", op.Cos(called("inner", op.Tan(X))))
    made = item(op.Exp(nested), init=[op.Sin(X)], extra=[op.Log(X), called("idle", op.Sqrt(X))])
    renamed(made, Sin="A", Cos="B", Tan="C", Exp="D", Log="Unneeded", Sqrt="Uncalled")
    with pytest.raises(UnsupportedError, match="which the reference engine doesn't have") as caught:
        evaluate(made)
    words = set(str(caught.value).replace("'", " ").replace(",", " ").split())
    assert words >= set("ABCD") and not words & {"Unneeded", "Uncalled"}


def test_a_session_names_those_of_its_own_run():
    made = renamed(item(called("f", op.Cos(op.Sin(X))), op.Exp(X)), Sin="A", Cos="B", Exp="C")
    with pytest.raises(UnsupportedError, match=r"^in function 'f': .*'A', .* nor 'B', which"):
        Session(made.graph).run("out", made.feed)


def test_a_branch_that_is_not_taken_needs_nothing():
    branches = [function("taken", [X], [-X]), function("other", [X], [op.Sin(X)])]
    made = renamed(item(op.Case(0, [const(2.0)], branches=branches)), Sin="A")
    assert evaluate(made)[0] == -2

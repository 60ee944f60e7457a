"""Each kind of verdict, what `tolerate` accepts, and how a failure explains itself."""

import json

import numpy as np
import pytest

from grapple import GrappleError, verify
from grapple.expr import const, item, op, placeholder
from grapple.protos import GraphDef
from grapple.rules import RuleSet, rule, variables
from grapple.testing import assert_preserves
from grapple.yielders import TrivialTestGraphInputYielder

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = placeholder("x", [4, 5])
SPECIAL = placeholder("x", value=[1.0, -0.0, np.inf])
PAIRS = {
    "identical": (X + X, X * 2),
    "rounding": (X / 3, X * (1 / 3)),
    "nonfinite": (SPECIAL - SPECIAL, op.ZerosLike(SPECIAL)),
    "value": (X * 2, X * 2.001),
    "shape": (X * 2, op.Reshape(X * 2, [5, 4])),
    "dtype": (X * 2, op.Cast(X * 2, DstT="float64")),
    "error": (X * 2, op.Reshape(X * 2, [7])),
    "inconclusive": (op.GatherV2(X, [7], 0), X * 2),
}


def without(subject, name):
    return GraphDef(node=[node for node in subject.graph.node if node.name != name])


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize(
    ("tolerate", "accepted"),
    [
        ("exact", ["identical"]),
        ("rounding", ["identical", "rounding"]),
        ("fast-math", ["identical", "rounding", "nonfinite"]),
    ],
)
def test_kinds_and_tolerances(kind, tolerate, accepted):
    verdict = verify(*map(item, PAIRS[kind]), tolerate=tolerate)
    assert (verdict.kind, verdict.ok, bool(verdict)) == (kind, kind in accepted, kind in accepted)
    assert verdict.is_fault == (kind not in [*accepted, "inconclusive"])
    assert json.loads(json.dumps(verdict.to_json()))["kind"] == kind


def test_a_pass_that_raises_is_a_crash():
    with pytest.raises(AssertionError, match=r"^crash: .*division"):
        assert_preserves(lambda subject: 1 / 0, item(X * 2))


def test_the_sign_of_a_zero_is_rounding():
    assert verify(item(SPECIAL + 0), item(op.Identity(SPECIAL))).kind == "rounding"


def test_any_nan_equals_any_other():
    signalling = np.array([0x7F800001, 0], np.uint32).view(np.float32)
    assert verify(item(const([np.nan, 0])), item(const(signalling))).kind == "identical"


def test_fast_math_excuses_no_wrong_value_beside_a_nan():
    before, after = item(SPECIAL - SPECIAL), item(op.OnesLike(SPECIAL))
    assert verify(before, after, tolerate="fast-math").kind == "value"


def test_a_wrong_constant():
    assert verify(item(X + const(2.0) * 3), item(X + 5).graph).kind == "value"


def test_a_lost_fetch():
    before = item(X * 2, X * 3)
    for after in (without(before, "out_1"), item(X * 2, extra=[(X * 3).named("out_1")])):
        verdict = verify(before, after)
        assert verdict.kind == "error" and "'out_1" in verdict.message


def test_a_lost_keep_op():
    before = item(X * 2, keep=[op.NoOp(name="kept")])
    assert verify(before, without(before, "kept")).kind == "error"


def test_a_pruned_enqueue_op():
    before = next(iter(TrivialTestGraphInputYielder(num_stages=2, width=2, insert_queue=True)))
    enqueue = before.queue_runners[0].enqueue_op_name[0]
    verdict = verify(before, without(before, enqueue))
    assert verdict.kind == "error" and enqueue in verdict.message


def test_an_invalid_new_graph():
    verdict = verify(item(X * 2), without(item(X * 2), "Mul"))
    assert verdict.kind == "error" and "invalid" in verdict.message


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_an_original_without_a_finite_output_is_inconclusive(junk):
    before = item(X + junk)
    assert verify(before, item(X * 7 + junk)).kind == "inconclusive"
    assert verify(before, before).kind == "inconclusive"


def test_finite_weights_do_not_make_up_for_outputs_that_are_all_nan():
    weights = op.VariableV2(dtype="float32", shape=[], name="w")
    init = [op.Assign(weights, 2.0, name="init")]
    before, after = (item(y + np.nan, init=init) for y in (X * weights, X - weights))
    assert verify(before, after).kind == "inconclusive"


def test_other_feeds_make_up_for_own_feeds_that_give_only_nan():
    x = placeholder("x", value=[-1.0, -2.0])
    assert verify(item(op.Sqrt(x)), item(op.Sqrt(x * 1))).ok
    assert verify(item(op.Sqrt(x)), item(op.Sqrt(x * 2))).kind == "value"


def test_an_item_that_fetches_nothing_is_inconclusive():
    assert verify(item(extra=[X * 2]), item(extra=[X * 3])).kind == "inconclusive"


@pytest.mark.parametrize(
    "options",
    [{"engine": "jax"}, {"tolerate": "all"}, {"extra_feeds": -1}, {"seed": -1}, {"seed": 0.5}],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(GrappleError, match=next(iter(options))[:4]):
        verify(item(X + X), item(X * 2), **options)


@pytest.mark.parametrize("junk", [None, "model.pb", 3])
def test_what_is_no_graph(junk):
    for pair in ((junk, item(-X)), (item(-X), junk)):
        with pytest.raises(GrappleError):
            verify(*pair)


def test_a_failure_explains_itself():
    x = placeholder("x", value=[[3.0, 6.0], [9.0, 12.0]])

    def network(third, shift):
        return item(-x, op.Neg((third.named("third") + shift).named("shifted"), name="y"))

    before, after = network(x / 3, 1), network(x * (1 / 3), [[1, 1.01], [1.5, 1]])
    verdict = verify(before, after)
    worst = verdict.element
    assert (verdict.kind, verdict.output) == ("value", "y")
    assert (worst.index, worst.before, worst.after, worst.count) == ((1, 0), "-4.0", "-4.5", 2)
    assert 0 < worst.allowance < 1e-4
    for part in ("'y'", "[1, 0] was -4.0, is now -4.5", "allowance", repr(verdict.diverges_at)):
        assert part in str(verdict)
    assert verify(before, after, explain=False).diverges_at == ""


def test_the_first_diverging_node_is_not_one_that_only_rounds_differently():
    def network(third, middle):
        return item(op.Exp(middle(third.named("third"), name="middle")))

    verdict = verify(network(X / 3, op.Tanh), network(X * (1 / 3), op.Sin))
    assert verdict.diverges_at == "middle"


def test_the_pass_and_the_rule_are_blamed():
    x, y = variables("x y")
    good = RuleSet("good", [rule("add-negated", x + -y, x - y)])
    bad = RuleSet("bad", [rule("involution", op.Neg(-x), x), rule("drop-abs", abs(x), x)])
    with pytest.raises(AssertionError, match="to blame: pass 'bad', rule 'drop-abs', on node 'Ab"):
        assert_preserves([good, bad], item(op.Neg(-abs(X)) + -op.Exp(X)))


def test_a_stored_value_for_a_node_of_an_unknown_op():
    before = item(op.ReadVariableOp(op.VarHandleOp(dtype="float32", shape=[]), dtype="float32"))
    before.graph.node.add(name="odd", op="OddVariable")
    before.variables = {name: np.ones((), np.float32) for name in ("VarHandleOp", "odd")}
    after = before.copy()
    after.graph.node.add(name="spare", op="NoOp")
    assert not verify(before, after).is_fault


@pytest.mark.parametrize("beside", [[], ["z"]])
def test_a_fetch_that_is_fed_checks_nothing(beside):
    x = placeholder("x", [2])
    before, after = (item(f(x, name="y"), op.Sin(x, name="z")) for f in (op.Neg, op.Abs))
    before.fetch = after.fetch = ["y", *beside]
    before.feed["y"] = np.ones(2, np.float32)
    verdict = verify(before, after)
    assert verdict.ok == bool(beside) and "'y' is fed" in str(verdict)

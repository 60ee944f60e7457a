"""What the engine does for every rule, so that no rule has to."""

import numpy as np
import pytest

from grapple import GrappleError
from grapple.expr import const, item, op, placeholder
from grapple.passes import Pipeline
from grapple.rules import RuleSet, constants, rule, variables
from grapple.testing import assert_graphs_equal, assert_op_counts, assert_preserves
from tests.passes.structures import counter, loop_item

a, b = variables("a b")
(c,) = constants("c")
x, y = placeholder("x", [2, 3]), placeholder("y", [2, 3])
add_negated = rule("add-negated", a + -b, a - b)


def test_a_rule_has_an_example_on_which_it_fires():
    assert_op_counts(assert_preserves(add_negated, add_negated.example), Sub=1, Neg=0)


def test_commutative_ops_match_either_way_and_others_do_not():
    assert_op_counts(assert_preserves(add_negated, item(-y + x)), Sub=1)
    sub_negated = rule("sub-negated", a - -b, a + b)
    assert "'y' is Placeholder" not in sub_negated.explain(item(-x - y), "Sub")
    assert_op_counts(sub_negated(item(-x - y)), Sub=1, Neg=1)


def test_a_repeated_variable_stands_for_one_port():
    square = rule("square", a * a, op.Square(a))
    first, second = op.Split(0, x, num_split=2)
    assert_op_counts(assert_preserves(square, item(first * first, first * second)), Square=1, Mul=1)


def test_control_edges_of_matched_nodes_stay():
    variable, init = counter()
    write = op.AssignAddVariableOp(variable, 1.0)
    after = assert_preserves(add_negated, item(x + op.Neg(y).after(write), init=[init]))
    assert_op_counts(after, Neg=0, AssignAddVariableOp=1)


def test_a_read_of_an_old_style_variable_does_not_move():
    old = op.VariableV2(dtype="float32", shape=[], name="old")
    read = op.Neg(old)
    before = item(read + read, op.Assign(old, 2.0).after(read), init=[op.Assign(old, 1.0)])
    assert "reads a variable" in add_negated.explain(before, "AddV2")


def test_a_replacement_stays_on_its_device():
    after = add_negated(item((x + -y).on("/device:CPU:1")))
    assert [node.device for node in after.graph.node if node.op == "Sub"] == ["/device:CPU:1"]


def test_a_new_constant_joins_its_loop():
    doubled = rule("doubled", a + a, a * 2)
    after = assert_preserves(doubled, loop_item(x, lambda value, *_: value + value))
    assert_op_counts(after, Mul=1)


negated = op.Neg(y, name="negated")
REFUSALS = {
    "preserved": item(op.AddV2(x, negated, name="AddV2")),
    "needed elsewhere": item(x + negated, negated),
    "is fed": item(x + negated, feed={negated: [[1.0] * 3] * 2}),
    "another device": item((x + negated.on("/device:CPU:0")).on("/device:CPU:1")),
    "is Exp, not Neg": item(x + op.Exp(y)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_it_says_why_a_rule_did_not_fire(reason):
    before = REFUSALS[reason]
    assert_graphs_equal(add_negated(before), before)
    assert reason in add_negated.explain(before, "AddV2")


def test_guards_constants_and_attrs():
    drop = rule("drop", op.Maximum(op.Abs(a), c), op.Abs(a), when=lambda c: (c.value <= 0).all())
    assert_op_counts(assert_preserves(drop, item(op.Maximum(abs(x), -1))), Maximum=0)
    assert "guard" in drop.explain(item(op.Maximum(abs(x), 1)), "Maximum")
    assert "not a constant" in drop.explain(item(op.Maximum(abs(x), y)), "Maximum")
    plain = rule("plain", -a @ b, -(a @ b))
    assert "transpose_b" in plain.explain(item(op.MatMul(-x, y, transpose_b=True)), "MatMul")


def test_a_rule_for_some_dtypes():
    cancel = rule("cancel", a - a, op.ZerosLike(a), dtypes=["int32"])
    n = placeholder("n", [2], "int32")
    assert_op_counts(assert_preserves(cancel, item(n - n, x - x)), Sub=1, ZerosLike=1)
    assert "dtypes" in cancel.explain(item(x - x), "Sub")


def test_a_literal_that_broadcasts_does_not_match():
    times_one = rule("times-one", a * 1, a)
    assert_op_counts(assert_preserves(times_one, item(x * 1)), Mul=0)
    assert "broadcast" in times_one.explain(item(x * const([[[1.0]], [[1.0]]])), "Mul")


def test_a_replacement_of_another_dtype_or_shape_is_refused():
    assert "would be bool" in rule("r", -a, a < a).explain(item(-x), "Neg")
    assert "would have shape" in rule("r", -a, op.Sum(a, 0)).explain(item(-x), "Neg")


def test_fast_math_rules_run_only_on_request():
    rules = RuleSet("mine", [rule("cancel", a - a, op.ZerosLike(a), fast_math=True)])
    assert_op_counts(rules(item(x - x)), Sub=1)
    assert_op_counts(Pipeline([rules], fast_math=True)(item(x - x)), Sub=0)


def test_a_pattern_must_apply_an_op():
    with pytest.raises(GrappleError, match="must apply an op"):
        rule("r", a, a)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("literal", [0.1, [0.1, 0.7], 2049])
def test_a_literal_matches_the_constant_that_is_made_from_it(literal, dtype):
    (v,) = variables("v")
    swap = rule("swap", v * literal, v + literal)
    a = placeholder("a", [2], dtype)
    assert "fires" in swap.explain(item(a * literal), "Mul")
    assert "doesn't" in swap.explain(item(a * (np.array(literal) * 1.02).tolist()), "Mul")
    assert swap(item(a * literal)) != item(a * literal)


def test_a_tiny_literal_is_no_zero():
    (v,) = variables("v")
    subject = item(placeholder("a", [2], "float16") + 0.0)
    assert "doesn't" in rule("r", v + 1e-10, v).explain(subject, "AddV2")

"""Rules and graph passes inside functions."""

import grapple
from grapple.expr import function, item, op, placeholder
from grapple.passes import BUILT_IN, Pipeline, default_pipeline
from grapple.rules import graph_pass, rule, variables
from grapple.testing import assert_op_counts, assert_preserves

x, y = variables("x y")
swap = rule("swap", -(x - y), y - x)
a, b, i = placeholder("a", None), placeholder("b", None), placeholder("i", None, "int32")
X, Y = placeholder("X", [2, 3]), placeholder("Y", [2, 3])
inner = function("inner", [a, b], [-(a - b)])


def call(f, *arguments, **attrs):
    return op.PartitionedCall(list(arguments), f=f, **attrs)


def loop(step):
    cond = function("cond", [i, a], [i < 3])
    body = function("body", [i, a], [i + 1, step])
    return item(op.StatelessWhile([placeholder("n", value=0), X], cond=cond, body=body)[1])


def test_a_rule_fires_in_a_nested_function_and_the_log_says_where():
    before = item(call(function("outer", [a, b], [op.Exp(call(inner, a, b))]), X, Y))
    assert_op_counts(assert_preserves(swap, before), Neg=0, PartitionedCall=2)
    report = Pipeline([swap]).run(before)
    assert [rewrite.node for rewrite in report.log] == ["Neg@inner"]
    assert str(report).startswith("8 -> 7 nodes")
    assert swap.explain(before, "Neg@inner") == "swap fires on 'Neg@inner'"


def test_the_default_pipeline_works_in_a_loop_and_a_second_run_adds_nothing():
    after = assert_preserves("default", loop(op.Neg(op.Neg(op.Sin(a)))))
    assert_op_counts(after, Neg=0, Sin=1)
    assert default_pipeline().run(after).log == []


def test_a_body_knows_the_shapes_that_all_its_callers_pass():
    size = function("size", [a], [op.Size(a)])
    alike = item(call(size, X), call(size, Y))
    unlike = item(call(size, X), call(size, placeholder("Z", [5])))
    assert_op_counts(assert_preserves(BUILT_IN["constfold"], alike), Size=0)
    assert_op_counts(assert_preserves(BUILT_IN["constfold"], unlike), Size=1)


def test_a_loop_may_change_a_shape():
    grown = op.ConcatV2([a, a], 0) * op.Cast(op.Size(a), DstT="float32")
    assert_op_counts(assert_preserves(BUILT_IN["constfold"], loop(grown)), Size=1)


def test_a_write_in_a_body_stays():
    h, counter = placeholder("h", None, "resource"), op.VarHandleOp(dtype="float32", shape=[])
    bump = function("bump", [h, a], [a * 1.0], [op.AssignAddVariableOp(h, 1.0)])
    step = op.StatefulPartitionedCall([counter, X], f=bump)
    before = item(step, init=[op.AssignVariableOp(counter, 0.0)])
    after = assert_preserves("pruning,constfold,dependency", before)
    assert_op_counts(after, AssignAddVariableOp=1, Mul=0)


def test_a_compiled_function_and_a_pass_that_opts_out_are_left_alone():
    compiled = item(call(inner, X, Y))
    next(n for n in compiled.graph.node if "Call" in n.op).attr["_XlaMustCompile"].b = True
    assert grapple.optimize(compiled, swap).graph == compiled.graph
    seen = []
    for enters in True, False:
        look = graph_pass("look", in_functions=enters)(lambda graph: seen.append(graph.function))
        look(item(call(inner, X, Y)))
    assert seen == ["", "inner", ""]


def test_the_rule_to_blame_is_found_in_a_body():
    wrong = rule("wrong", -(x - y), x - y)
    verdict = grapple.check(wrong, item(call(inner, X, Y))).verdict
    assert (verdict.kind, verdict.blamed_rule, verdict.blamed_node) == (
        "value",
        "wrong",
        "Neg@inner",
    )


def test_explain_leads_with_the_reason_that_got_furthest():
    deep = rule("deep", op.Exp(op.Sin(x)) + op.Abs(y), x)
    reasons = deep.explain(item(op.Abs(Y) + op.Exp(op.Cos(X))), "AddV2").partition(": ")[2]
    assert reasons.startswith("'Cos' is Cos, not Sin; ")


def test_a_function_whose_control_result_is_missing_is_left_as_it_is():
    before = item(call(inner, X, Y))
    before.graph.library.function[0].control_ret["gone"] = "gone"
    assert grapple.optimize(before, "pruning").graph.library == before.graph.library

"""The same verdicts from real kernels, also for ops that the reference engine lacks."""

import numpy as np
import pytest

from grapple import GrapplerItem, verify
from grapple.engines.tensorflow_session import TensorFlowSession
from grapple.expr import const, item, op, placeholder
from grapple.verifier.agreement import check_engines
from tests.verifier import test_effects as effects
from tests.verifier.test_rounding import DIVIDED, MULTIPLIED
from tests.verifier.test_verdicts import PAIRS

pytestmark = [pytest.mark.usefixtures("tf"), pytest.mark.filterwarnings("error::RuntimeWarning")]

FEED = np.random.default_rng(0).standard_normal((4, 4)).astype(np.float32)


def kind(before, after):
    return verify(before, after, "tensorflow", extra_feeds=1).kind


def traced(tf, build, *arguments):
    """An item from TensorFlow's own ops. `build` takes the input and gives what to fetch."""
    with tf.Graph().as_default() as graph:
        result = build(tf.compat.v1.placeholder(tf.float32, FEED.shape, "x"), *arguments)
        if isinstance(result, tf.Operation):
            tf.group(result, name="out")
        else:
            tf.identity(result, "out")
        init = [node.name for node in graph.get_operations() if node.name == "init"]
    return GrapplerItem("traced", graph.as_graph_def(), {"x": FEED}, ["out"], init)


TINY = placeholder("tiny", value=[1e-19])


@pytest.mark.parametrize("expected", PAIRS)
def test_kinds(expected):
    assert kind(*map(item, PAIRS[expected])) == expected


def test_a_tie():
    assert kind(item(op.Floor(DIVIDED)), item(op.Floor(MULTIPLIED))) == "inconclusive"


@pytest.mark.parametrize("variable", [effects.Resource, effects.Reference])
def test_a_dropped_edge(variable):
    before = effects.write_then_read(variable(), 0.0, True)
    assert kind(before, effects.write_then_read(variable("w"), 0.0, True)) == "identical"
    assert kind(before, effects.write_then_read(variable(), 0.0, False)) == "effect"


def test_queues_assertions_and_random_ops():
    x, a, b = effects.X, effects.draw("a"), effects.draw("b")
    assert kind(effects.queue_item(), effects.queue_item("renamed")) == "identical"
    assert kind(effects.queue_item(), effects.queue_item(amount=x * 2)) == "effect"
    assert verify(effects.guarded(x < 1e9), effects.guarded(), "tensorflow").kind == "effect"
    assert kind(item(a - b), item(-b + a)) == "identical"
    assert kind(item(a - b), item(a - a)) == "effect"


@pytest.mark.parametrize("name", ["Cholesky", "MatrixInverse"])
@pytest.mark.parametrize("in_function", [False, True])
def test_pure_ops_that_we_lack(tf, name, in_function):
    def foreign(y):
        return getattr(tf.raw_ops, name)(input=tf.matmul(y, y, transpose_b=True) + tf.eye(4))

    def build(upstream):
        def whole(x):
            return foreign(upstream(x))

        return traced(tf, tf.function(whole, autograph=False) if in_function else whole)

    before, legal = build(lambda x: x / 3), build(lambda x: x * (1 / 3))
    assert kind(before, legal) == "rounding"
    assert kind(before, build(lambda x: x * 0.3334)) == "value"
    verdict = verify(before, legal)
    assert verdict.kind == "inconclusive" and "engine tensorflow" in verdict.message


def test_a_hash_table(tf):
    def look_up(x, upstream, values=(1.0, 2.0)):
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.float32, shared_name="t")
        tf.raw_ops.LookupTableImportV2(
            table_handle=table, keys=["a", "b"], values=values, name="init"
        )
        keys = ["b", "a", "c", "b"]
        found = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=-1.0)
        return upstream(x) * found

    before = traced(tf, look_up, lambda x: x / 3)
    assert kind(before, traced(tf, look_up, lambda x: x * (1 / 3))) == "rounding"
    assert kind(before, traced(tf, look_up, lambda x: x * 0.3334)) == "value"
    assert kind(before, traced(tf, look_up, lambda x: x / 3, (1.0, 2.5))) == "value"


def test_a_write_to_a_foreign_table_that_no_fetch_reads_is_not_passed_unseen(tf):
    def insert(x, value):
        table = tf.raw_ops.MutableDenseHashTableV2(
            empty_key="", deleted_key="-", value_dtype=tf.float32, initial_num_buckets=8
        )
        if value is None:
            return tf.no_op()
        return tf.raw_ops.LookupTableInsertV2(
            table_handle=table, keys=["a"], values=value(x[0, :1])
        )

    before = traced(tf, insert, lambda y: y + y)
    assert kind(before, traced(tf, insert, lambda y: y * 2)) == "identical"
    assert kind(before, traced(tf, insert, lambda y: y * 3)) == "inconclusive"
    assert kind(before, traced(tf, insert, None)) == "inconclusive"


def test_a_new_graph_with_an_op_that_we_lack(tf):
    before = item(op.Identity(placeholder("x", value=FEED)))
    after = traced(tf, lambda x: tf.raw_ops.DeepCopy(x=x))
    assert verify(before, after).kind == "inconclusive"
    assert kind(before, after) == "identical"


@pytest.mark.parametrize("flushed", [op.EuclideanNorm(TINY, 0), op.FloorMod(TINY * -1e-21, 1.0)])
def test_that_tensorflow_flushes_subnormals_is_no_disagreement(tf, flushed):
    assert not check_engines(item(flushed)).is_fault


def test_no_made_up_scale_makes_tensorflow_fill_the_memory(monkeypatch):
    scale, sizes = placeholder("scale", value=np.float32(2)), []
    ones = op.Fill(op.Cast(op.Reshape(scale * scale * 8.0, [1]), DstT="int32"), 1.0)
    run = TensorFlowSession.run

    def watched(session, *arguments, **options):
        results = run(session, *arguments, **options)
        sizes.extend(np.size(result) for result in results)
        return results

    monkeypatch.setattr(TensorFlowSession, "run", watched)
    assert verify(item(ones + ones), item(ones * 2.0), "tensorflow").ok
    assert len(set(sizes)) > 2 and max(sizes) <= 1 << 18


def test_the_engines_agree_on_a_pool_that_is_all_padding_and_on_two_live_inputs():
    x, window = placeholder("x", [1, 1, 1, 1]), {"ksize": [1] * 4, "strides": [1] * 4}
    pads = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 1, 0, 0, 0, 0]}
    merged = op.Merge([op.EnsureShape(x, shape=[1, 1, 1, 1]), np.ones((1, 1, 1, 1), np.float32)])
    reshaped = op.Merge([op.Neg(const(2.0)), const([1.0])])
    truth = op.Merge([op.Equal(const(1.0), 1.0), const(False)])
    for fetch in op.MaxPool(x, **window, **pads), merged[0], reshaped[0], truth[0]:
        assert not check_engines(item(fetch)).is_fault


def test_the_engines_agree_on_a_product_with_a_subnormal_term():
    x = placeholder("x", value=np.float32([[3e-19, 1], [7e-20, 2]]))
    assert check_engines(item(op.BatchMatMulV2(x, x, adj_x=True))).ok


def test_merging_equal_terms_may_change_the_order_of_a_sum():
    a, b, c = (placeholder(n, value=np.float32(v)) for n, v in zip("abc", (-1, -2.0400891, 41)))
    first, second, third = a / b, op.RealDiv(a, b, name="again"), c / b
    before, after = (item(op.AddN([first, x, third], name="sum")) for x in (second, first))
    assert verify(before, after, "tensorflow").ok


def test_a_variable_is_set_without_what_its_handle_waits_for():
    handle = op.VarHandleOp(dtype="float32", shape=[], shared_name="v", name="v")
    subject = item(op.ReadVariableOp(handle, dtype="float32") + placeholder("x", []))
    next(node for node in subject.graph.node if node.name == "v").input.append("^x")
    subject.variables = {"v": np.float32(3)}
    assert check_engines(subject).kind == "identical"


def test_a_reciprocal_near_the_smallest_normal_number():
    huge = np.geomspace(1e33, 8e37, 64, dtype=np.float32)
    assert check_engines(item(op.Reciprocal(const(huge)))).ok

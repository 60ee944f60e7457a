import numpy as np
import pytest

import grapple
from benchmarks.grappler_stages import STAGES
from grapple.expr import const, item, op, placeholder
from grapple.model import dtypes
from grapple.passes import Pipeline, default_pipeline
from grapple.passes.arithmetic import LATE_RULES, RULES, UNUSED_PATTERNS
from grapple.passes.arithmetic.terms import COMPLEX, POSITIVE, K, M, N, X, Y, Z
from grapple.passes.engine.rules import RuleSet
from tests.passes import checks

BY_NAME = {rule.name: rule for rule in RULES + LATE_RULES}

ROW, INT_ROW = placeholder("row", [3]), placeholder("int_row", [3], "int32")
OPEN = placeholder("open", [None, 3], value=np.ones((1, 3), np.float32))
EMPTY = placeholder("empty", [0, 3])
CUBE = placeholder("cube", [2, 3, 3])
IMAGE = placeholder("image", [1, 2, 2, 3])
TABLE, NO_COLUMNS = placeholder("table", [4, 3]), placeholder("table", [4, 0])
IDS = placeholder("ids", value=[1, 0, 1, 2])
SEGMENTS = const([0, 0, 1, 1])
DISTINCT, OTHER = op.Unique(IDS), op.Unique(const([5, 6, 6, 5]))
TWICE = K + M
EXPONENT = const(3.0)
SHORTS = placeholder("shorts", [1, 1], "uint16")
PAIR = op.Pack([X, X], axis=2)


def convolve(image, weight=0.5):
    weights = np.full((1, 1, 3, 2), weight, np.float32)
    return op.Conv2D(image, weights, strides=[1, 1, 1, 1], padding="SAME")


NEAR_MISSES = {
    "sum-of-one": [op.AddN([X, Y])],
    "sum-of-copies": [
        op.AddN([X, X, Y]),
        op.AddN([COMPLEX] * 3),
        op.AddN([X] * 300),
    ],
    "add-negated": [X + abs(Y)],
    "subtract-negated": [-X - Y],
    "common-factor": [X * Y + X * Z, K * M + N * N],
    "common-factor-floats": [X * Y + X / Z],
    "common-factor-addn": [op.AddN([K * M, K * INT_ROW])],
    "common-factor-addn-floats": [op.AddN([X * Y, X * Z, Y * Z])],
    "common-divisor": [POSITIVE / X + POSITIVE / Y, op.Div(K, 3) + op.Div(M, 3)],
    "common-divisor-addn": [op.AddN([X / POSITIVE, ROW / POSITIVE])],
    "add-tree": [K + M + INT_ROW, X + Y + Z, TWICE + TWICE],
    "add-tree-floats": [X + OPEN + Y],
    "addn-tree": [(op.AddN([TWICE, N]), TWICE * N)],
    "addn-tree-floats": [op.AddN([X + ROW, Y])],
    "broadcast-last": [INT_ROW * 2 * K, K * 2 + 3],
    "broadcast-last-floats": [X * Y * 2],
    "involution": [op.Neg(op.Conj(COMPLEX))],
    "involution-across-move": [
        -op.Pad(op.Conj(COMPLEX), [[1, 0], [0, 0]]),
        -op.Transpose(X, [1, 0]),
    ],
    "double-reciprocal": [op.Reciprocal(op.Rsqrt(POSITIVE))],
    "idempotent": [op.Floor(op.Relu(X))],
    "not-equality": [~op.ApproximateEqual(X, Y)],
    "not-ordering": [~(X < Y)],
    "self-product": [op.Mul(*op.Split(0, X, num_split=2))],
    "squared-difference": [op.Square(COMPLEX - 1)],
    "divide-by-sqrt": [op.DivNoNan(X, op.Sqrt(POSITIVE)), op.FloorDiv(X, op.Sqrt(POSITIVE))],
    "pow-zero": [ROW ** np.zeros((2, 3), np.float32)],
    "pow-one": [POSITIVE**1.0001],
    "pow-two": [ROW ** np.full((2, 3), 2, np.float32), X ** [2, 2, 3]],
    "pow-three": [X**EXPONENT * Y**EXPONENT],
    "pow-minus-one": [COMPLEX**-1],
    "pow-half": [0.5**X],
    "pow-minus-half": [POSITIVE**-0.51],
    "log1p": [op.Log(POSITIVE + 1.001), op.Log(abs(ROW) + np.ones((2, 3), np.float32))],
    "expm1": [1 - op.Exp(X)],
    "log-softmax": [op.Log1p(op.Softmax(X))],
    "extreme-of-monotonic": [
        (op.Max(op.Tanh(EMPTY), [0]), -X),
        op.Max(op.Tanh(OPEN), [0]),
        op.Max(-K, [0]),
        op.Max(op.Sqrt(POSITIVE), [0]),
        op.Max(op.Relu(op.BiasAdd(X, ROW)), [0]),
    ],
    "extreme-of-monotonic-in-domain": [op.Max(op.Reciprocal(X), [0])],
    "arg-extreme-of-negated": [op.ArgMax(-K, 1), op.ArgMax(op.Relu(X), 1)],
    "unary-after-concat": [
        op.ConcatV2([op.Exp(X), op.Sin(Y)], 0),
        op.ConcatV2([op.Relu(op.BiasAdd(X, ROW)), op.Relu(Y)], 0),
    ],
    "identity-transpose": [op.Transpose(CUBE, [0, 2, 1])],
    "merge-transposes": [op.Transpose(op.Transpose(X, placeholder("perm", value=[1, 0])), [1, 0])],
    "conj-of-transpose": [op.Conj(op.Reshape(COMPLEX, [3, 2]))],
    "transpose-of-conj": [op.Transpose(-COMPLEX, [1, 0])],
    "transpose-into-matmul": [
        op.ConjugateTranspose(COMPLEX, [1, 0]) @ COMPLEX,
        op.BatchMatMulV2(op.Transpose(COMPLEX, [1, 0]), COMPLEX),
        op.BatchMatMulV2(op.Transpose(CUBE, [1, 0, 2]), placeholder("square", [3, 3])),
    ],
    "same-type-cast": [op.Cast(X, DstT="float16")],
    "same-type-bitcast": [op.Bitcast(K, type="uint32")],
    "merge-bitcasts": [op.Bitcast(op.Bitcast(K, type="int16"), type="int8")],
    "widen-after-shuffle": [op.Transpose(op.Cast(X, DstT="float16"), [1, 0])],
    "narrow-before-shuffle": [op.Cast(op.Transpose(X, [1, 0]), DstT="float64")],
    "merge-reshapes": [op.Reshape(op.Reshape(EMPTY, [0, 5]), [0, -1])],
    "merge-reshapes-across-unary": [op.Reshape(op.Softmax(op.Reshape(X, [3, 2])), [6])],
    "same-shape-broadcast": [op.BroadcastTo(OPEN, [2, 3])],
    "ones-to-tile": [
        OPEN * np.ones((2, 3), np.float32),
        ROW * np.ones((2, 3), np.float32),
        SHORTS * np.ones((1, 2), np.uint16),
    ],
    "packs-to-tile": [
        op.Reshape(op.Pack([PAIR, PAIR]), [-1]),
        op.Reshape(op.Pack([op.Pack([SHORTS] * 2)] * 2), [-1]),
    ],
    "upsample-in-fewer-axes": [op.Reshape(op.Tile(op.Reshape(X, [2, 3, 1]), [1, 1, 2]), [2, 6])],
    "slice-of-pack": [op.Slice(op.Pack([X, Y]), [1, 0, 0], [1, 1, -1])],
    "strided-slice-of-pack": [
        op.StridedSlice(op.Pack([X, Y], axis=1), [1], [2], [1], shrink_axis_mask=1),
        op.StridedSlice(
            op.Pack([X, Y]), [1, 0], [2, 0], [1, -1], shrink_axis_mask=1, begin_mask=2, end_mask=2
        ),
    ],
    "scale-into-conv": [convolve(IMAGE * 3), convolve(IMAGE * 0.01, weight=1e-37)],
    "any-scale-into-conv": [convolve(IMAGE * [1, 2, 3]), convolve(IMAGE * 0)],
    "embedding-lookup": [
        op.SparseSegmentSum(op.GatherV2(TABLE, DISTINCT[0], 1), DISTINCT[1], SEGMENTS),
        op.SparseSegmentSum(op.GatherV2(NO_COLUMNS, DISTINCT[0], 0), DISTINCT[1], SEGMENTS),
    ],
    "embedding-lookup-v1": [
        op.SparseSegmentSum(op.Gather(TABLE, DISTINCT[0]), OTHER[1], SEGMENTS),
        op.SparseSegmentSum(op.Gather(NO_COLUMNS, DISTINCT[0]), DISTINCT[1], SEGMENTS),
    ],
    "widened-segment-indices": [
        op.SparseSegmentSum(TABLE, op.Cast(op.Cast(IDS, DstT="int64"), DstT="int32"), SEGMENTS)
    ],
    "narrowed-segment-indices": [
        op.SparseSegmentSum(TABLE, op.Cast(op.Cast(IDS, DstT="float32"), DstT="int32"), SEGMENTS)
    ],
    "compose-unary": [
        op.Tanh(op.Softplus(X)),
        op.Tan(op.Sin(placeholder("h", [3], "float16"))),
        op.Tanh(op.Sin(X).on("/device:GPU:0")),
    ],
}

# Further forms, beside each rule's own example.
VARIANTS = {
    "sum-of-copies": [
        op.AddN([placeholder("i", [3], "int8")] * 300),
        op.AddN([placeholder("h", [50], "bfloat16")] * 32),
        op.AddN([placeholder("f", [500])] * 32),
    ],
    "add-tree": [op.Add(K, M) + op.AddN([N, K + N])],
    "broadcast-last": [op.Add(K + 2, INT_ROW)],
    "not-equality": [~op.Equal(X, placeholder("w", [4]), incompatible_shape_error=False)],
    "extreme-of-monotonic": [op.Min(op.Exp(OPEN), -1, keep_dims=True)],
    "merge-transposes": [
        op.Transpose(op.Transpose(CUBE, [1, 2, 0]), [0, -1, 1]),
        op.ConjugateTranspose(op.Transpose(COMPLEX, [1, 0]), [1, 0]),
    ],
    "transpose-into-matmul": [
        op.MatMul(op.Transpose(X, [1, 0]), op.Transpose(Y, [1, 0]), transpose_a=True),
        op.BatchMatMulV3(op.ConjugateTranspose(COMPLEX, [1, 0]), COMPLEX, Tout="complex64"),
    ],
    "merge-bitcasts": [op.Bitcast(op.Bitcast(K, type="int8"), type="uint32")],
    "packs-to-tile": [op.Reshape(op.Pack([op.Pack([X] * 3, axis=-2)] * 2, axis=2), [-1])],
    "strided-slice-of-pack": [
        op.StridedSlice(
            op.Pack([X, Y], axis=-1), [0, -1], [0, 0], [1, 1], ellipsis_mask=1, end_mask=2
        )
    ],
    "widened-segment-indices": [op.SparseSegmentSum(TABLE, IDS, op.Cast(SEGMENTS, DstT="int64"))],
    "compose-unary": [op.Relu(op.Exp(op.Neg(placeholder("h", [3], "float16"))))],
}

# Each takes two inputs, which hold every pair of extreme values.
AT_EXTREMES = {
    "sum-of-copies": lambda a, b: op.AddN([a] * 3),
    "add-negated": lambda a, b: a + -b,
    "not-equality": lambda a, b: ~op.Equal(a, b),
    "self-product": lambda a, b: op.MulNoNan(a, a),
    "squared-difference": lambda a, b: op.Square(a - b),
    "divide-by-sqrt": lambda a, b: a / op.Sqrt(b),
    "pow-zero": lambda a, b: a**0,
    "pow-one": lambda a, b: a**1,
    "pow-two": lambda a, b: a**2,
    "pow-three": lambda a, b: a**3,
    "pow-minus-one": lambda a, b: a**-1,
    "log1p": lambda a, b: op.Log(a + 1),
    "expm1": lambda a, b: op.Exp(a) - 1,
    "extreme-of-monotonic": lambda a, b: tuple(
        op.Max(op[name](op.Pack([a, b])), 0)
        for name in BY_NAME["extreme-of-monotonic"].pattern.args[0].op.split("|")
        if name != "Rint"  # It has no 16-bit kernel.
    ),
}


def cases(table):
    return [
        pytest.param(BY_NAME[name], example, id=f"{name}-{index}")
        for name, examples in table.items()
        for index, example in enumerate(examples)
    ]


def extremes(dtype):
    _, tiny, huge = dtypes.limits(dtypes.as_dtype(dtype))
    sizes = [0, tiny * 4, 0.3, 1, 7, huge / 5, huge, np.inf]
    values = np.array([np.nan, *sizes, *(-size for size in sizes)])
    return [placeholder(n, dtype=dtype, value=v) for n, v in zip("ab", np.meshgrid(values, values))]


@pytest.fixture(params=["reference", "tensorflow"])
def engine(request):
    if request.param == "tensorflow":
        request.getfixturevalue("tf")
    return request.param


@pytest.mark.parametrize("name", BY_NAME)
def test_example_fires(name, engine):
    checks.assert_fires(BY_NAME[name], BY_NAME[name].example, engine)


@pytest.mark.parametrize(("rule", "example"), cases(VARIANTS))
def test_variant_fires(rule, example, engine):
    checks.assert_fires(rule, example, engine)


@pytest.mark.parametrize(("rule", "example"), cases(NEAR_MISSES))
def test_near_miss_stays(rule, example):
    checks.assert_stays(rule, example)


def test_every_rule_has_its_own_name_and_a_near_miss():
    assert sorted(NEAR_MISSES) == sorted(rule.name for rule in RULES + LATE_RULES)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("name", AT_EXTREMES)
def test_default_rule_holds_at_extreme_values(name, dtype, engine):
    checks.assert_fires(BY_NAME[name], AT_EXTREMES[name](*extremes(dtype)), engine)


@pytest.mark.parametrize("name", BY_NAME)
def test_fast_math_pipeline_settles(name):
    report = default_pipeline(fast_math=True).run(BY_NAME[name].example)
    assert report.converged
    assert default_pipeline(fast_math=True).run(report.item).log == []


@pytest.mark.parametrize("pattern", UNUSED_PATTERNS, ids=repr)
def test_unused_pattern_runs_and_stays(pattern):
    assert Pipeline([RuleSet("arithmetic", RULES)], fast_math=True).run(item(pattern)).log == []
    checks.assert_pipeline_preserves(item(pattern))


def test_wide_sum_of_copies_is_one_product():
    after = RuleSet("arithmetic", RULES)(item(op.AddN([K] * 100_000)))
    assert "AddN" not in {node.op for node in after.graph.node}
    np.testing.assert_array_equal(grapple.evaluate(after)[0], after.feed["k"] * 100_000)


def test_long_chain_of_sums_is_one_rewrite():
    total = K
    for _ in range(3000):
        total = total + M
    report = Pipeline([BY_NAME["add-tree"]]).run(item(total))
    assert len(report.log) == 1
    feed = report.item.feed
    np.testing.assert_array_equal(grapple.evaluate(report.item)[0], feed["k"] + 3000 * feed["m"])


# The rule whose example shows each of Grappler's stages, where the two names differ.
RULE_OF_STAGE = {
    "conj-into-transpose": "conj-of-transpose",
    "minimize-broadcasts": "broadcast-last",
    "redundant-bitcast": "merge-bitcasts",
    "redundant-cast": "same-type-cast",
    "pack-to-tile": "packs-to-tile",
    "multiply-to-tile": "ones-to-tile",
    "upsampling": "upsample-in-fewer-axes",
    "redundant-reshape": "merge-reshapes",
    "negation": "add-negated",
    "square": "self-product",
    "logical-not": "not-ordering",
    "reorder-cast": "widen-after-shuffle",
    "hoist-unary": "unary-after-concat",
    "pow": "pow-three",
    "monotonic": "extreme-of-monotonic",
    "unary-composition": "compose-unary",
    "slice-of-stack": "strided-slice-of-pack",
    "cast-into-segment": "narrowed-segment-indices",
}


@pytest.fixture(scope="module")
def stages_seen(tf):
    from tensorflow.python.grappler import cluster, tf_optimizer

    machine = cluster.Cluster()

    def run(example, passes):
        meta = tf.compat.v1.MetaGraphDef()
        meta.collection_def["train_op"].node_list.value.extend(example.fetch)
        before = meta.graph_def
        before.ParseFromString(example.graph.SerializeToString())
        for node in [node for node in before.node if node.op == "Placeholder"]:
            fed = before.node.add(name=f"{node.name}/fed", op=node.op, attr=node.attr)
            node.op = "EnsureShape"
            node.input.append(fed.name)
            node.attr["T"].CopyFrom(fed.attr["dtype"])
            del node.attr["dtype"]
        for node in before.node:
            node.device = "/device:CPU:0"
        config = tf.compat.v1.ConfigProto()
        options = config.graph_options.rewrite_options
        options.optimizers.extend(passes)
        options.min_graph_nodes = -1
        options.arithmetic_optimization = options.AGGRESSIVE
        after = tf_optimizer.OptimizeGraph(config, meta, cluster=machine)
        return [stage for stage, fired in STAGES.items() if fired(before, after)]

    yield run
    machine.Shutdown()


@pytest.mark.parametrize("stage", STAGES)
def test_example_shows_its_stage_of_grappler_and_no_other(stage, stages_seen):
    example = BY_NAME[RULE_OF_STAGE.get(stage, stage)].example
    assert stages_seen(example, ["arithmetic", "pruning"]) == [stage]
    assert stages_seen(example, ["pruning"]) == []

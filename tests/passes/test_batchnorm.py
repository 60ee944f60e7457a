import numpy as np
import pytest

from grapple.expr import const, item, op, placeholder
from grapple.passes import default_pipeline
from grapple.passes.batchnorm import RULES
from grapple.passes.layers import example_convolution, example_product
from tests.passes import checks

BY_NAME = {rule.name: rule for rule in RULES}
SLIDING = {"strides": [1] * 4, "padding": "SAME"}


def weights(*shape, dtype="float32"):
    return np.random.default_rng(0).uniform(0.5, 2, shape).astype(dtype)


def normalized(y, scale=(1.5, -0.5), variance=(2.0, 0.75), **attrs):
    attrs = {"is_training": False, **attrs}
    return op.FusedBatchNormV3(y, scale, [0.25, 1.0], [0.5, -2.0], variance, **attrs)


x, image = placeholder("x", [2, 3]), placeholder("image", [1, 2, 2, 2])
product, convolution = example_product(), example_convolution()
biased = op.BiasAdd(product, [0.25, -1.0])
depthwise = op.DepthwiseConv2dNative(image, weights(2, 2, 2, 3), **SLIDING)
square = op.Conv2D(image, weights(1, 1, 2, 2), **SLIDING)
half = placeholder("x", [2, 3], "float16") @ const(weights(3, 2, dtype="float16"))
pair = const([1.5, -0.3])

NEAR_MISSES = {
    "fold-batch-norm": [
        normalized(convolution, is_training=True)[0],
        normalized(convolution, scale=[0.0, 1.0])[0],
        normalized(convolution, variance=[0.0, 1.0], epsilon=1e-12)[0],
        normalized(square, data_format="NCHW")[0],
        tuple(normalized(convolution))[:2],
        (normalized(convolution)[0], convolution),
    ],
    "fold-channel-scale": [
        product * const([[2.0], [3.0]]),
        product * const([[[2.0, 3.0]]]),
        (x @ const(weights(3, 1))) * pair,
        product * const([0.0, 1.0]),
        product * 5000,
        product * const([np.inf, 2.0]),
        (x @ const(weights(3, 2) * 1e-30)) * 1e-10,
        (x @ const(weights(3, 2) * 1e36)) * 1000,
        (x @ placeholder("w", [3, 2])) * 3,
        pair / product,
        op.Relu(biased) * pair,
        half * 3,
    ],
    "fold-channel-shift": [
        product + const([[2.0], [3.0]]),
        pair - product,
        biased + 1e-10,
        biased + 3e38,
        op.BiasAdd(op.BiasAdd(square, pair), [1.0, 2.0], data_format="NCHW"),
        half + 3,
    ],
}

VARIANTS = [
    ("fold-batch-norm", normalized(op.BiasAdd(convolution, pair))[0]),
    ("fold-channel-scale", depthwise * const(weights(1, 1, 1, 6))),
    ("fold-channel-scale", op.MatMul(x, weights(3, 3), transpose_b=True) / const(weights(3))),
    (
        "fold-channel-scale",
        op.Mul(pair, op._FusedMatMul(*product.args, [pair], fused_ops=["BiasAdd"])),
    ),
    (
        "fold-channel-scale",
        (placeholder("x", [2, 3], "float64") @ const(weights(3, 2, dtype="float64"))) * 0.3,
    ),
    ("fold-channel-shift", depthwise - const(weights(6))),
    ("fold-channel-shift", (x @ placeholder("w", [3, 2])) + pair),
    ("fold-channel-shift", op.BiasAdd(biased, pair)),
]
CASES = [*[(rule.name, rule.example) for rule in RULES], *VARIANTS]
each_case = pytest.mark.parametrize(("name", "case"), CASES, ids=[name for name, _ in CASES])


@each_case
def test_fires(name, case):
    checks.assert_fires(BY_NAME[name], case)


@each_case
def test_fires_on_tensorflow(name, case, tf):
    checks.assert_fires(BY_NAME[name], case, engine="tensorflow")


@pytest.mark.parametrize("name", BY_NAME)
def test_near_misses(name):
    assert NEAR_MISSES[name]
    for near_miss in NEAR_MISSES[name]:
        checks.assert_stays(BY_NAME[name], near_miss)


def test_channels_first():
    first = op.Conv2D(image, weights(1, 1, 2, 2), data_format="NCHW", **SLIDING)
    checks.assert_fires(BY_NAME["fold-batch-norm"], normalized(first, data_format="NCHW")[0])
    checks.assert_fires(BY_NAME["fold-channel-scale"], first * const(weights(2, 1, 1)))
    checks.assert_stays(BY_NAME["fold-channel-scale"], first * pair)


def test_a_frozen_batch_norm_ends_in_one_node():
    before = item((convolution + pair) * const([0.7, 1.9]) - const([0.1, 0.2]))
    left = {node.op for node in default_pipeline()(before).graph.node}
    assert left == {"Placeholder", "Const", "_FusedConv2D", "Identity"}
    checks.assert_pipeline_preserves(before)


def test_the_bound_on_the_scale_holds_across_folds_and_runs():
    once = BY_NAME["fold-channel-scale"](item(product * 3000 * 3000))
    twice = BY_NAME["fold-channel-scale"](once)
    assert [node.op for node in twice.graph.node].count("Mul") == 1

"""The neural network ops where their recipes don't reach: real sizes, layouts and refusals."""

import numpy as np
import pytest

from grapple import verify
from grapple.errors import LimitError
from grapple.expr import const, item, op, placeholder
from grapple.model.dtypes import bfloat16, float16, float32, float64
from grapple.ops.sampling import Sample
from grapple.targets.grappler import Grappler
from tests.ops import judge

UNIT = (1, 1, 1, 1)
SAME = {"strides": UNIT, "padding": "SAME"}
VALID = {"strides": UNIT, "padding": "VALID"}
BIASED = {"fused_ops": ("BiasAdd",)}


def normal(*shape, dtype=float32):
    return np.asarray(np.random.default_rng([0, *shape]).standard_normal(shape)).astype(dtype)


def positive(*shape, dtype=float32):
    return np.abs(normal(*shape, dtype=dtype))


def ints(*values):
    return np.array(values, np.int32)


def ours(name, sample):
    return judge.run_ours(*judge.prepare(name, sample))


def statistics(channels):
    return [*normal(3, channels), positive(channels)]


def fused_matmul(args, *names, a=None, **attrs):
    a = normal(9, 200) / 4 if a is None else a
    return Sample(a, normal(a.shape[1], 7), args, fused_ops=names, **attrs)


def fused_conv(args, *names):
    inputs = normal(2, 6, 5, 3, dtype=args[0].dtype), normal(3, 3, 3, 4, dtype=args[0].dtype)
    return Sample(*inputs, args, [], fused_ops=names, num_args=len(args), **SAME)


BEYOND_RECIPES = [
    ("Conv2D", Sample(normal(2, 40, 40, 32), normal(3, 3, 32, 8), **SAME)),
    ("Conv2D", Sample(positive(1, 8, 8, 256), positive(5, 5, 256, 4), **VALID)),
    (
        "Conv2D",
        Sample(positive(1, 8, 8, 64, dtype=float16), positive(3, 3, 64, 4, dtype=float16), **SAME),
    ),
    ("Conv2D", Sample(normal(300, 6, 6, 8), normal(3, 3, 4, 6), **SAME)),
    (
        "Conv2D",
        Sample(normal(0, 4, 4, 2, dtype=float64), normal(2, 2, 2, 3, dtype=float64), **VALID),
    ),
    (
        "Conv3D",
        Sample(
            normal(1, 7, 8, 9, 6), normal(3, 2, 3, 6, 5), strides=(1, 2, 1, 2, 1), padding="SAME"
        ),
    ),
    ("DepthwiseConv2dNative", Sample(normal(2, 25, 5, 64), normal(3, 3, 64, 2), **SAME)),
    (
        "Conv2DBackpropInput",
        Sample(ints(2, 14, 14, 8), normal(5, 5, 8, 32), normal(2, 14, 14, 32), **SAME),
    ),
    (
        "Conv2DBackpropFilter",
        Sample(positive(8, 28, 28, 4), ints(5, 5, 4, 8), positive(8, 28, 28, 8), **SAME),
    ),
    (
        "MaxPool",
        Sample(normal(2, 3, 3, 6), ksize=(1, 1, 1, 3), strides=(1, 1, 1, 3), padding="VALID"),
    ),
    ("MaxPool", Sample(normal(0, 3, 3, 2), ksize=(1, 2, 2, 1), **SAME)),
    ("AvgPool", Sample(positive(2, 25, 20, 16), ksize=(1, 25, 20, 1), **VALID)),
    ("AvgPool", Sample(positive(2, 7, 7, 16, dtype=float16), ksize=(1, 7, 7, 1), **VALID)),
    ("AvgPool", Sample(normal(1, 4, 3, 2), ksize=(1, 12, 9, 1), **SAME)),
    ("Softmax", Sample(normal(8, 5000) * 10)),
    ("Softmax", Sample(normal(8, 1000, dtype=float16))),
    ("Softmax", Sample(normal(8, 1000, dtype=bfloat16))),
    ("LogSoftmax", Sample(normal(8, 5000) * 10)),
    ("SoftmaxCrossEntropyWithLogits", Sample(normal(8, 1000), positive(8, 1000))),
    ("L2Loss", Sample(normal(300, 300))),
    ("BiasAddGrad", Sample(positive(16, 28, 28, 4))),
    ("Softplus", Sample(np.linspace(-80, 40, 4001, dtype=float32))),
    ("Softplus", Sample(np.linspace(-80, 40, 4001).astype(bfloat16))),
    ("Softplus", Sample(np.linspace(-80, 40, 4001, dtype=float64))),
    ("FusedBatchNorm", Sample(normal(8, 20, 20, 4) + 30, *statistics(4))),
    (
        "FusedBatchNormGrad",
        Sample(positive(8, 20, 20, 4), normal(8, 20, 20, 4), *statistics(4)[1:]),
    ),
    ("LRN", Sample(normal(1, 3, 3, 96) * 30, depth_radius=2, alpha=0.01, beta=0.75)),
    ("LRN", Sample(normal(1, 2, 2, 512) ** 5, depth_radius=1)),
    ("ResizeBilinear", Sample(normal(1, 37, 53, 3), ints(101, 20), half_pixel_centers=True)),
    ("ResizeNearestNeighbor", Sample(normal(1, 37, 53, 3), ints(73, 105), align_corners=True)),
    ("_FusedMatMul", fused_matmul([normal(7)], "BiasAdd", "Tanh")),
    ("_UnaryOpsComposition", Sample(normal(999), op_names=("Square", "Exp", "Sin", "Relu"))),
]

NEEDS_ONEDNN = [
    ("_FusedMatMul", fused_matmul([normal(1, 7)], "BiasAdd", "Tanh")),
    ("_FusedMatMul", fused_matmul([normal(1, 1, 7), normal(9, 7)], "BiasAdd", "Add")),
    ("_FusedConv2D", fused_conv([normal(1, 4)], "BiasAdd")),
    ("_FusedConv2D", fused_conv([normal(1, 1, 1, 4)], "BiasAdd", "Elu")),
    (
        "_FusedDepthwiseConv2dNative",
        Sample(normal(1, 4, 4, 2), normal(2, 2, 2, 3), [normal(1, 1, 6)], **BIASED, **SAME),
    ),
    (
        "_FusedConv3D",
        Sample(
            normal(1, 3, 3, 3, 2),
            normal(2, 2, 2, 2, 3),
            [normal(1, 1, 1, 1, 3)],
            strides=(1,) * 5,
            padding="VALID",
            **BIASED,
        ),
    ),
    ("_FusedMatMul", fused_matmul([normal(7)], "BiasAdd", "GeluExact")),
    ("_FusedMatMul", fused_matmul([normal(7)], "BiasAdd", "GeluApproximate")),
    ("_FusedMatMul", fused_matmul([normal(7), normal(9, 7)], "BiasAdd", "Add")),
    ("_FusedConv2D", fused_conv([normal(4)], "BiasAdd", "_MklSwish")),
    ("_FusedConv2D", fused_conv([normal(4)], "BiasAdd", "Mish")),
    ("_FusedConv2D", fused_conv([normal(4), normal(2, 6, 5, 4)], "BiasAdd", "Add", "Relu")),
    ("_FusedConv2D", fused_conv(statistics(4), "FusedBatchNorm", "_MklSwish")),
    (
        "Conv2D",
        Sample(
            normal(2, 3, 7, 6),
            normal(2, 3, 3, 4),
            strides=(1, 1, 2, 1),
            padding="SAME",
            data_format="NCHW",
        ),
    ),
    (
        "DepthwiseConv2dNative",
        Sample(normal(2, 7, 6, 3), normal(2, 3, 3, 2), dilations=(1, 2, 1, 1), **VALID),
    ),
    (
        "Conv2DBackpropInput",
        Sample(
            ints(2, 3, 5, 4),
            normal(2, 2, 3, 6),
            normal(2, 6, 3, 3),
            dilations=(1, 1, 2, 1),
            data_format="NCHW",
            **VALID,
        ),
    ),
    (
        "Conv2DBackpropFilter",
        Sample(
            normal(2, 3, 5, 4),
            ints(2, 2, 3, 6),
            normal(2, 6, 3, 3),
            dilations=(1, 1, 2, 1),
            data_format="NCHW",
            **VALID,
        ),
    ),
    ("MaxPool", Sample(normal(2, 3, 7, 6), ksize=(1, 1, 3, 2), data_format="NCHW", **SAME)),
    ("AvgPool", Sample(normal(2, 3, 7, 6), ksize=(1, 1, 3, 2), data_format="NCHW", **SAME)),
]

REFUSED = [
    ("BiasAdd", Sample(normal(2, 3), normal(1))),
    ("BiasAdd", Sample(normal(2, 3), normal(1, 3))),
    ("BiasAdd", Sample(normal(3), normal(3))),
    ("ReluGrad", Sample(normal(2, 3), normal(3))),
    ("Softmax", Sample(normal())),
    ("SparseSoftmaxCrossEntropyWithLogits", Sample(normal(2, 3), ints(0, 3))),
    ("SparseSoftmaxCrossEntropyWithLogits", Sample(normal(2, 3), ints(-1, 0))),
    ("Conv2D", Sample(normal(1, 4, 4, 3), normal(1, 1, 2, 2), **VALID)),
    ("Conv2D", Sample(normal(1, 4, 4, 1), normal(6, 1, 1, 1), **VALID)),
    (
        "Conv2D",
        Sample(normal(2, 4, 4, 1), normal(1, 1, 1, 1), strides=(2, 1, 1, 1), padding="SAME"),
    ),
    ("Conv2D", Sample(normal(1, 4, 4, 1), normal(1, 1, 1, 1), strides=UNIT, padding="EXPLICIT")),
    (
        "Conv2DBackpropInput",
        Sample(ints(1, 4, 4, 1), normal(2, 2, 1, 1), normal(1, 4, 4, 1), **VALID),
    ),
    ("AvgPool", Sample(normal(2, 4, 4, 1), ksize=(2, 1, 1, 1), **VALID)),
    ("FusedBatchNorm", Sample(normal(1, 2, 2, 3), *statistics(2), is_training=False)),
    ("ResizeBilinear", Sample(normal(1, 2, 2, 1), ints(0, 2))),
    (
        "ResizeBilinear",
        Sample(normal(1, 2, 2, 1), ints(3, 3), align_corners=True, half_pixel_centers=True),
    ),
    ("_FusedMatMul", fused_matmul([normal(1, 7)], "BiasAdd", a=normal(5, 5), transpose_a=True)),
    ("_FusedMatMul", fused_matmul([normal(7, 1)], "BiasAdd")),
    ("_FusedMatMul", fused_matmul([normal(9, 7)], "BiasAdd")),
    ("_FusedMatMul", fused_matmul([normal(1, 1)], "BiasAdd")),
    ("_FusedConv2D", fused_conv([normal(1, 4, dtype=float64)], "BiasAdd")),
    ("_FusedMatMul", fused_matmul([normal(7)], "BiasAdd", "Softplus")),
    ("_UnaryOpsComposition", Sample(normal(2), op_names=("Erf",))),
]


def cases(table):
    return pytest.mark.parametrize(("name", "sample"), table, ids=[name for name, _ in table])


@cases(BEYOND_RECIPES)
def test_agrees_with_tensorflow(tf, name, sample):
    assert judge.is_defined(*judge.prepare(name, sample))
    judge.assert_agrees(tf, name, sample)


@cases(NEEDS_ONEDNN)
def test_agrees_with_onednn(tf, onednn, name, sample):
    judge.assert_agrees(tf, name, sample)


@cases(REFUSED)
def test_both_refuse(tf, name, sample):
    judge.assert_refused(tf, name, sample)


def test_a_fused_bias_may_have_unit_axes_in_front():
    row, vector = (fused_matmul([b], "BiasAdd") for b in (normal(1, 7), normal(1, 7)[0]))
    np.testing.assert_array_equal(ours("_FusedMatMul", row), ours("_FusedMatMul", vector))


@pytest.mark.parametrize("shape", [(4, 1), (1, 4, 1, 1), (1, 1, 1, 1, 4)])
def test_a_convolution_refuses_a_bias_on_which_onednn_dies(shape):
    with pytest.raises(ValueError, match="4 channels need a vector"):
        ours("_FusedConv2D", fused_conv([normal(*shape)], "BiasAdd"))


def test_the_bias_row_that_grappler_fuses_verifies(onednn):
    before = item(op.Tanh(placeholder("x", [3, 5]) @ const(normal(5, 7)) + const(normal(1, 7))))
    after = Grappler(["remap"])(before)
    assert "_FusedMatMul" in {node.op for node in after.node}
    assert verify(before, after).ok


@pytest.mark.parametrize(("activation", "defined"), [("Relu", False), ("Elu", True)])
def test_only_a_fused_relu_is_undefined_on_nan(activation, defined):
    sample = fused_matmul([normal(7)], "BiasAdd", activation, a=normal(1, 2) * np.float32("nan"))
    assert judge.is_defined(*judge.prepare("_FusedMatMul", sample)) == defined


@cases(
    [
        ("Conv2D", Sample(normal(1, 9, 9, 32), normal(3, 3, 32, 8), **SAME)),
        ("Softmax", Sample(normal(8, 1000) * 5)),
        ("_FusedMatMul", fused_matmul([normal(7)], "BiasAdd", "Tanh")),
    ]
)
def test_noise_leaves_a_small_fault_in_sight(name, sample):
    record, inputs, attrs = judge.prepare(name, sample)
    (result,), (noise,) = ours(name, sample), record.call(record.noise, inputs, attrs)
    allowance = 6 * record.ulps * np.finfo(float32).eps * noise
    assert (allowance < 1e-4 * np.abs(result)).sum() >= result.size / 2


def test_a_huge_padding_is_refused_before_it_is_allocated():
    paddings = (0, 0, 10**6, 0, 10**6, 0, 0, 0)
    attrs = {"strides": UNIT, "padding": "EXPLICIT", "explicit_paddings": paddings}
    with pytest.raises(LimitError):
        ours("Conv2D", Sample(normal(1, 1, 1, 1), normal(1, 1, 1, 1), **attrs))


def test_a_vast_window_pools_the_whole_image():
    image = normal(1, 3, 2, 1)
    (result,) = ours("MaxPool", Sample(image, ksize=(1, 10**6, 10**6, 1), **SAME))
    np.testing.assert_array_equal(result, np.full_like(image, image.max()))

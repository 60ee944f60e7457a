import numpy as np
import pytest

import grapple
from grapple.expr import const, item, op, placeholder
from grapple.passes import default_pipeline
from grapple.passes.constfold import RULES
from grapple.passes.constfold.idle_ops import example_update
from tests.passes import checks

BY_NAME = {rule.name: rule for rule in RULES}


def tensor(*shape, name="x", dtype="float32"):
    return placeholder(name, shape, dtype)


def loose(shape, value_shape, name="x"):
    """An input whose declared shape says less than its value's."""
    values = np.arange(np.prod(value_shape), dtype=np.float32).reshape(value_shape)
    return placeholder(name, shape, value=values)


def dimension(source, axis):
    return op.StridedSlice(op.Shape(source), [axis], [axis + 1], [1], shrink_axis_mask=1)


def of_handle(query):
    handle = op.VarHandleOp(dtype="float32", shape=[2, 3], shared_name="v")
    return item(query(handle), init=[op.AssignVariableOp(handle, np.ones((2, 3), np.float32))])


x, y = tensor(2, 3), tensor(2, 3, name="y")
n = tensor(2, 3, dtype="int32")
z = tensor(2, 3, dtype="complex64")
row, flags = tensor(3), tensor(3, dtype="bool")
batch = loose([None, 3], (2, 3))
images = loose([None, 2, 3], (4, 2, 3))
no_images = loose([None, 2, 3], (0, 2, 3))
unranked = loose(None, (2, 3))
ones, zeros = np.ones((2, 3), np.float32), np.zeros((2, 3), np.float32)
inner = op.ConcatV2([x, y], 0)
grown = x * 4

NEAR_MISSES = {
    "split-in-one": [op.Split(0, x, num_split=2)],
    "split-sizes-in-one": [op.SplitV(x, [3, 0], 1, num_split=2)],
    "transpose-unit-axes": [op.Transpose(tensor(1, 3), [1, 0]), op.Transpose(tensor(3, 3), [1, 0])],
    "shuffle-one-row": [op.RandomShuffle(tensor(3, 1), seed=1, seed2=2)],
    "reverse-unit-axes": [op.ReverseV2(tensor(2, 1), [0]), op.Reverse(tensor(2, 1), [True, False])],
    "whole-slice": [op.Slice(x, [0, 1], [-1, -1]), op.Slice(batch, [0, 0], [1, 3])],
    "whole-strided-slice": [
        op.StridedSlice(x, [0], [0], [-1], begin_mask=1, end_mask=1),
        op.StridedSlice(x, [0], [2], [1], new_axis_mask=1),
        op.StridedSlice(tensor(1, 3), [0], [1], [1], shrink_axis_mask=1),
        op.StridedSlice(batch, [0], [100], [1]),
    ],
    "tile-once": [op.Tile(x, [1, 2])],
    "pad-nothing": [op.Pad(x, [[0, 0], [0, 1]])],
    "pad-nothing-with-value": [op.PadV2(x, [[1, 0], [0, 0]], 0.0)],
    "squeeze-nothing": [op.Squeeze(loose([None, 3], (1, 3)))],
    "pack-one": [op.Pack([x, x])],
    "reduce-unit-axes": [
        op.Sum(tensor(2, 1), [0]),
        op.EuclideanNorm(tensor(2, 1), [1]),
        op.Prod(tensor(2, 1, dtype="complex64"), [1]),
    ],
    "reshape-to-same-shape": [
        op.Reshape(x, [3, -1]),
        op.Reshape(loose([None] * 2, (3, 2)), [-1, 3]),
    ],
    "select-uniformly": [op.Select([True, False], x, y), op.SelectV2(True, row, y)],
    "update-by-zero": [example_update("AssignAddVariableOp", [0.0, 1e-3])],
    "scatter-zeros": [example_update("ResourceScatterMul", [1], [0.0])],
    "known-shape": [op.Shape(batch), of_handle(op.Shape)],
    "known-shapes": [tuple(op.ShapeN([batch, y]))],
    "known-size": [op.Size(batch), of_handle(op.Size)],
    "known-rank": [op.Rank(unranked), of_handle(op.Rank)],
    "strided-slice-of-known-dimensions": [dimension(batch, 0)],
    "slice-of-known-dimensions": [op.Slice(op.Shape(batch), [0], [2])],
    "gather-of-known-dimensions": [op.Gather(op.Shape(batch), [1, 0])],
    "fill-like-known-shape": [op.ZerosLike(batch), op.OnesLike(tensor(200, 200))],
    "known-gradient-axes": [
        tuple(op.BroadcastGradientArgs(op.Shape(batch), op.Shape(loose([None, 3], (1, 3), "y")))),
        op.BroadcastGradientArgs(op.Shape(batch), [3])[0],
    ],
    "reduce-all-axes": [op.Sum(x, placeholder("axes", value=[1]))],
    "known-reshape-target": [
        op.Reshape(loose([None] * 2, (2, 3)), op.Pack([dimension(loose(None, (2,), "y"), 0), -1])),
        op.Reshape(no_images, op.Pack([0, dimension(loose([None], (5,), "y"), 0)])),
        op.Reshape(images, op.Pack([dimension(loose([None], (2,), "y"), 0), -1])),
    ],
    "add-zero": [row + const(zeros), x + 1e-30],
    "subtract-zero": [0 - x],
    "subtract-from-zero": [const(zeros) - row],
    "add-zero-bias": [op.BiasAdd(x, [0.0, 0.0, 1.0])],
    "multiply-by-one": [row * const(ones), z * 1, x * (1 + 2**-23)],
    "divide-by-one": [z / 1, 1 / x],
    "divide-integer-by-one": [x // 1],
    "multiply-integer-by-zero": [x * 0],
    "multiply-by-zero": [x * 1e-30, unranked * const(zeros)],
    "divide-zero": [const([0.0, 0.0, 1.0]) / x],
    "integer-product-with-zeros": [x @ const(zeros.T)],
    "product-with-zeros": [x @ const(np.eye(3, dtype=np.float32))],
    "logic-with-constant": [flags & const([[True] * 3] * 2), flags | const([True, False, True])],
    "divide-one": [const(ones) / row, 1 / z],
    "divide-by-power-of-two": [x / 3, x / 2.0**127, op.Div(n, 4)],
    "divide-by-constant": [x / 3e38, x / const([0.0, 3.0, 3.0])],
    "merge-integer-offsets": [(1 - x) + 1e-10, (n + const([[1], [2]])) + const([1, 2, 3])],
    "merge-offsets": [(x + const([3e38, 1, 1])) + const([3e38, 2, 2])],
    "merge-power-of-two": [x * 0.3 * 0.3, x * 3 * 0.5, (grown * 2, grown)],
    "merge-integer-factors": [x * 3 * 5],
    "merge-factors": [x * 1e-30 * 1e-30],
    "merge-integer-terms": [op.AddN([ones, x, ones])],
    "merge-terms": [op.AddN([x, y, ones])],
    "flatten-concat": [op.ConcatV2([inner, inner], 1), (op.ConcatV2([inner, x], 0), inner)],
    "join-concat-constants": [op.ConcatV2([ones, x, zeros], 0)],
}

VARIANTS = [
    ("reverse-unit-axes", op.Reverse(tensor(2, 1), [False, True])),
    ("whole-strided-slice", op.StridedSlice(unranked, [0], [0], [1], ellipsis_mask=1)),
    ("whole-strided-slice", op.StridedSlice(x, [-5], [9], [1])),
    ("pad-nothing", op.MirrorPad(x, [[0, 0], [0, 0]], mode="REFLECT")),
    ("pack-one", op.Pack([x], axis=-1)),
    ("reduce-unit-axes", op.Mean(unranked, np.zeros(0, np.int32))),
    ("reduce-unit-axes", op.All(tensor(2, 1, dtype="bool"), -1)),
    ("reshape-to-same-shape", op.Reshape(batch, op.Pack([dimension(batch, 0), 3]))),
    ("select-uniformly", op.Select([False, False], x, y)),
    ("slice-of-known-dimensions", op.GatherV2(op.Shape(images), [2, 1], 0)),
    ("known-gradient-axes", op.BroadcastGradientArgs(op.Shape(images), [1, 3])[1]),
    ("known-reshape-target", op.Reshape(no_images, op.Pack([dimension(no_images, 0), -1, 2]))),
    ("known-reshape-target", op.Reshape(images, op.Pack([2, dimension(images, 0) * 3]))),
    ("multiply-integer-by-zero", placeholder("x", [None], value=[1, 2]) * 0),
    ("merge-integer-offsets", 3 - (7 - tensor(3, dtype="uint8"))),
    ("merge-integer-offsets", op.BiasAdd(tensor(2, 1, dtype="int32") + const([1, 2]), [3, 4])),
    ("merge-power-of-two", x * -4 * const([3.0, 1.0, -7.0])),
    ("flatten-concat", op.Concat(-2, [x, inner])),
]


@pytest.mark.parametrize("name", BY_NAME)
def test_example(name):
    checks.assert_fires(BY_NAME[name], BY_NAME[name].example)


@pytest.mark.parametrize("name", BY_NAME)
def test_example_on_tensorflow(name, tf):
    checks.assert_fires(BY_NAME[name], BY_NAME[name].example, engine="tensorflow")


@pytest.mark.parametrize(("name", "variant"), VARIANTS, ids=[name for name, _ in VARIANTS])
def test_variant(name, variant):
    checks.assert_fires(BY_NAME[name], variant)


def test_variants_on_tensorflow(tf):
    for name, variant in VARIANTS:
        checks.assert_fires(BY_NAME[name], variant, engine="tensorflow")


@pytest.mark.parametrize("name", BY_NAME)
def test_near_misses(name):
    assert NEAR_MISSES[name]
    for near_miss in NEAR_MISSES[name]:
        checks.assert_stays(BY_NAME[name], near_miss)


def optimized_ops(before, fast_math=False):
    return sorted(node.op for node in default_pipeline(fast_math)(before).graph.node)


def test_constants_fold_through_identity_n():
    two, same = op.IdentityN([const(2.0), x])
    before = item(op.Maximum(same, two + 1))
    assert optimized_ops(before) == ["Const", "Identity", "Maximum", "Placeholder"]
    checks.assert_pipeline_preserves(before)


def test_a_float_times_zero_goes_only_under_fast_math():
    assert "Mul" in optimized_ops(item(x * 0))
    assert "Mul" not in optimized_ops(item(x * 0), fast_math=True)


def test_a_known_shape_stays_in_its_branch():
    off, on = op.Switch(x, placeholder("taken", value=False))
    merged = op.Merge([op.Size(on), op.Rank(off)])[0]
    checks.assert_fires(BY_NAME["known-size"], merged)


def test_a_concat_of_repeats_is_not_flattened():
    doubled = placeholder("x", [1])
    for _ in range(12):
        doubled = op.ConcatV2([doubled, doubled], 0)
    after = grapple.optimize(item(doubled))
    assert max(len(node.input) for node in after.graph.node) == 3

"""The array ops, where their recipes don't reach: sizes, oddities, refusals and exact shapes."""

import numpy as np
import pytest

from grapple import ops
from grapple.errors import LimitError
from grapple.model import dtypes
from grapple.ops.array.slicing import Masks, slice_index, spell_out
from grapple.ops.context import Variable
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static
from tests.ops import judge


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def data(*shape, dtype=dtypes.float32):
    return Draw(str(shape)).values(shape, dtype, special=0)


def scalars(dtype, *values):
    return [np.array(value, dtype) for value in values]


def cases(*pairs):
    return pytest.mark.parametrize("case", pairs, ids=[pair[0] for pair in pairs])


TIES = np.round(data(3, 200))
ODD = [0.0, np.nan, -0.0, 1.0, np.nan, np.inf, 1.0]
REPEATS = i32(np.arange(3000) % 2)[:, None]
CUBE = data(4, 5, 6)


@cases(
    ("Reshape", Sample(data(0, 6), i32([0, -1, 2]))),
    ("Squeeze", Sample(data(1, 3), squeeze_dims=[0, -2])),
    ("Transpose", Sample(data(2, 1, 3, 2, 2, 1, 2), i32([6, 0, 5, 2, 4, 1, 3]))),
    ("BroadcastGradientArgs", Sample(i32([1, 3]), i32([1, 3]))),
    ("BroadcastGradientArgs", Sample(i32([1, 3]), i32([3]))),
    ("Bitcast", Sample(data(3, 4, dtype=dtypes.uint8), type=dtypes.int32)),
    ("SplitV", Sample(data(5), np.array([2, -1], np.int8), i32(0), num_split=2)),
    ("Tile", Sample(data(2, 0, dtype=dtypes.uint16), i32([2, 2]))),
    ("MirrorPad", Sample(data(5, 4), i32([[4, 3], [3, 0]]), mode="REFLECT")),
    ("MirrorPad", Sample(data(5, 4), i32([[5, 3], [1, 4]]), mode="SYMMETRIC")),
    ("StridedSlice", Sample(CUBE, *np.array([[3], [0], [-2]], np.int16))),
    ("StridedSlice", Sample(CUBE, *i32([[1], [2], [1]]), ellipsis_mask=1, new_axis_mask=1)),
    ("StridedSlice", Sample(CUBE, *i32([[1], [2], [1]]), ellipsis_mask=4, shrink_axis_mask=2)),
    ("GatherV2", Sample(CUBE, np.array([5, 0], np.int16), i32(-1))),
    ("GatherV2", Sample(data(0, 2), i32([7]), i32(1))),
    ("GatherNd", Sample(CUBE, np.array([[3, 4]], np.int16))),
    ("ScatterNd", Sample(REPEATS, data(3000), i32([2]))),
    ("ScatterNd", Sample(REPEATS, data(3000, dtype=dtypes.float16), i32([2]))),
    ("TensorScatterUpdate", Sample(data(2, 3), REPEATS, data(3000, 3))),
    ("OneHot", Sample(np.array([255, 3], np.uint8), i32(300), f32(1), f32(0))),
    ("Range", Sample(*scalars(np.float32, -100, 100, 0.01))),
    ("Range", Sample(*scalars(np.float32, 0, 0.6, 0.1))),
    ("Range", Sample(*scalars(np.float16, -3, 40, 0.1))),
    ("Range", Sample(*scalars(dtypes.bfloat16, -3, 40, 0.1))),
    ("Range", Sample(*scalars(np.int32, -(2**31), 2**31 - 1, 2**30))),
    ("Range", Sample(*scalars(np.int64, 2**62, 2**62 + 5, 2))),
    ("LinSpace", Sample(f32(-7), f32(3.3), i32(5000))),
    ("Unique", Sample(f32(ODD))),
    ("Unique", Sample(np.array(ODD[1:], np.float16))),
    ("ListDiff", Sample(f32(ODD), f32([np.nan, -0.0]))),
    ("ListDiff", Sample(*scalars(dtypes.bfloat16, ODD[1:], [np.nan, -0.0]))),
    ("TopKV2", Sample(TIES, i32(70))),
    ("TopKV2", Sample(TIES, i32(200), sorted=False)),
    ("InTopKV2", Sample(f32([[1, 2, -np.inf], [1, 1, 1]]), i32([1, 2]), i32(1))),
    ("LowerBound", Sample(np.sort(TIES)[:1], f32([ODD]))),
    ("UpperBound", Sample(np.sort(TIES)[:1], f32([ODD]))),
    ("DepthToSpace", Sample(data(2, 3, 5, 32), block_size=4)),
    ("SpaceToDepth", Sample(data(2, 8, 12, 3), block_size=4)),
)
def test_agrees_with_tensorflow(tf, case):
    assert judge.is_defined(*judge.prepare(*case))
    judge.assert_agrees(tf, *case)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("Reshape", Sample(data(2, 3), i32(-1))),
        ("Fill", Sample(i32(3), f32([2]))),
        ("Sum", Sample(data(2, 2), i32([[0, 1]]))),
    ],
)
def test_a_kernel_takes_an_old_form_that_import_refuses(tf, name, sample):
    with pytest.raises(ValueError, match="Shape must be"):
        judge.run_theirs(tf, *judge.prepare(name, sample))
    judge.assert_agrees(tf, name, sample, hide_shapes=True)


@cases(
    ("Reshape", Sample(data(2, 3), i32([-2, 3]))),
    ("Reshape", Sample(data(2, 3), i32([0, -1]))),
    ("Squeeze", Sample(data(1, 3), squeeze_dims=[1])),
    ("Transpose", Sample(data(2, 2), i32([0, 0]))),
    ("InvertPermutation", Sample(i32([0, 0]))),
    ("BroadcastTo", Sample(data(1, 3), i32([3]))),
    ("BroadcastArgs", Sample(i32([2]), i32([3]))),
    ("Bitcast", Sample(data(3), type=dtypes.float64)),
    ("ConcatV2", Sample([f32(1), f32(2)], i32(0))),
    ("ConcatOffset", Sample(i32(0), [i32([1, 2]), i32([1, 3])])),
    ("Pack", Sample([data(2), data(1)])),
    ("Unpack", Sample(data(3), num=2)),
    ("Split", Sample(i32(0), data(5), num_split=2)),
    ("SplitV", Sample(data(5), i32([-1]), i32(0), num_split=1)),
    ("SplitV", Sample(data(5), i32([2, 2]), i32(0), num_split=2)),
    ("Tile", Sample(data(2, 2), i32([2]))),
    ("Tile", Sample(data(2, dtype=dtypes.uint16), i32([2]))),
    ("Pad", Sample(data(3), i32([[-1, 0]]))),
    ("MirrorPad", Sample(data(3), i32([[3, 0]]), mode="REFLECT")),
    ("Reverse", Sample(data(0, 2), np.array([True, False]))),
    ("ReverseV2", Sample(data(2, 2), i32([1, -1]))),
    ("ReverseSequence", Sample(data(1, 2), i32([3]), seq_dim=1)),
    ("Slice", Sample(data(3), i32([2]), i32([2]))),
    ("StridedSlice", Sample(data(3), *i32([[0], [3], [0]]))),
    ("StridedSlice", Sample(data(3), *i32([[3], [4], [1]]), shrink_axis_mask=1)),
    ("StridedSliceGrad", Sample(*i32([[4], [0], [3], [1]]), data(1))),
    ("GatherV2", Sample(data(3), i32([-1]), i32(0))),
    ("GatherV2", Sample(data(2, 3), i32([[0]]), i32(1), batch_dims=1)),
    ("GatherNd", Sample(data(2, 3), i32([[0, 3]]))),
    ("GatherNd", Sample(data(2, 3), i32([[0, 0]]), bad_indices_policy="WRAP")),
    ("ScatterNd", Sample(i32([[-1]]), data(1), i32([2]))),
    ("TensorScatterUpdate", Sample(data(2, 3), i32([0]), data(3))),
    ("SparseToDense", Sample(i32([2, 1]), i32([3]), f32(1), f32(0))),
    ("DynamicStitch", Sample([i32([0, -1])], [data(2)])),
    ("DynamicPartition", Sample(data(2), i32([0, 2]), num_partitions=2)),
    ("Select", Sample(data(3, dtype=dtypes.bool_), data(2, 3), data(2, 3))),
    ("Where", Sample(np.array(True))),
    ("Range", Sample(*scalars(np.int32, 3, 0, 1))),
    ("Range", Sample(*scalars(np.float32, 0, np.inf, 1))),
    ("TopKV2", Sample(data(3), i32(4))),
    ("DepthToSpace", Sample(data(1, 4, 4, 4), block_size=2, data_format="NCHW")),
    ("MatrixBandPart", Sample(data(2, 2), i32(3), i32(0))),
    ("DiagPart", Sample(data(2, 3))),
)
def test_refuses_what_tensorflow_refuses(tf, case):
    judge.assert_refused(tf, *case)


@cases(
    ("Bitcast", Sample(f32([np.nan]), type=dtypes.int32)),
    ("Bitcast", Sample(i32([1]), type=dtypes.float32)),
    ("DynamicStitch", Sample([i32([0, 2])], [data(2)])),
    ("Unique", Sample(np.array(ODD, np.float16))),
    ("ListDiff", Sample(*scalars(dtypes.bfloat16, [0.0], [-0.0]))),
    ("TopKV2", Sample(f32(ODD), i32(2))),
    ("TopKV2", Sample(data(5), i32(3), sorted=False)),
    ("LowerBound", Sample(f32([[2, 1]]), f32([[1]]))),
)
def test_undefined_results_are_marked(case):
    assert not judge.is_defined(*judge.prepare(*case))


@cases(
    ("Fill", Sample(i32([2**20, 2**20]), f32(0))),
    ("BroadcastTo", Sample(f32(0), i32([2**20, 2**20]))),
    ("Tile", Sample(data(2, 2), i32([2**20, 2**20]))),
    ("Pad", Sample(data(2, 2), i32([[0, 2**20]] * 2))),
    ("OneHot", Sample(i32([0, 1]), i32(2**30), f32(1), f32(0))),
    ("Range", Sample(*scalars(np.int64, 0, 2**40, 1))),
    ("ScatterNd", Sample(i32([[0, 0]]), data(1), i32([2**20, 2**20]))),
    ("DynamicStitch", Sample([i32([2**30])], [data(1, 4)])),
    ("MatrixDiag", Sample(np.zeros(2**17, np.float32))),
)
def test_huge_outputs_are_refused_before_they_are_made(case):
    with pytest.raises(LimitError):
        judge.run_ours(*judge.prepare(*case))


def shaped(*dims):
    return Static(dtypes.float32, dims)


def known(values):
    return Static(dtypes.int32, i32(values).shape, i32(values))


PAIR = Static(dtypes.int32, (2,))
BOUNDS = [known([0, 1]), known([0, -1]), known([1, 2])]


@cases(
    ("Reshape", Sample(shaped(4, 6), known([-1, 3])), (8, 3)),
    ("Reshape", Sample(shaped(None, 6), known([-1, 3])), (None, 3)),
    ("ConcatV2", Sample([shaped(None, 2), shaped(3, 4)], known(-1)), (3, 6)),
    ("Slice", Sample(shaped(None, 6), known([0, 2]), known([2, -1])), (2, 4)),
    ("StridedSlice", Sample(shaped(None, 9, 4), *BOUNDS, shrink_axis_mask=1), (4, 4)),
    ("StridedSlice", Sample(shaped(None, 3, 9), *BOUNDS, ellipsis_mask=1), (None, 3, 4)),
    ("StridedSlice", Sample(shaped(9, None), *BOUNDS, new_axis_mask=1), (1, 4, None)),
    (
        "StridedSlice",
        Sample(shaped(5, 6, 7), PAIR, PAIR, known([1, 1]), begin_mask=1, end_mask=1),
        (5, None, 7),
    ),
    ("GatherV2", Sample(shaped(None, 9, 4), PAIR, known(1)), (None, 2, 4)),
    ("Pad", Sample(shaped(None, 3), known([[0, 0], [1, 2]])), (None, 6)),
    (
        "SpaceToBatchND",
        Sample(shaped(None, 5, 3), known([2]), known([[0, 1]])),
        (None, 3, 3),
    ),
)
def test_shape_rules_keep_what_is_known(case):
    name, sample, expected = case
    record, inputs, attrs = judge.prepare(name, sample)
    assert record.call(record.infer, inputs, attrs) == (expected,)


def test_a_strided_slice_reads_as_a_python_index():
    attrs = {"begin_mask": 8, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1}
    index = slice_index([-1, 0, 0, 0], [0, 0, 0, 5], [1, 1, 1, 2], Masks.of(attrs))
    assert index == np.s_[-1, ..., None, :5:2]
    assert spell_out(index, 3) == np.s_[-1, ::1, None, :5:2]
    assert slice_index([1], [3], [1], Masks()) == np.s_[1:3:1, ...]


def test_a_handle_passes_for_a_scalar():
    handle, attrs = Variable("v"), {"out_type": dtypes.int32, "N": 1}
    for name, expected in {"Shape": [], "ShapeN": [], "Size": 1, "Rank": 0}.items():
        record = ops.find(name)
        (result,) = record.call(record.kernel, [handle], attrs)
        assert result.tolist() == expected

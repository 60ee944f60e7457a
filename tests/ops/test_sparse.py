"""The ops on sparse and ragged tensors, against real TensorFlow."""

import numpy as np
import pytest

from grapple.errors import LimitError
from grapple.model import dtypes
from tests.ops import judge
from tests.ops.calls import call, floats, label, scenarios

INDICES, SHAPE = np.int64([[0, 1], [0, 3], [2, 0], [3, 1], [3, 2]]), np.int64([5, 4])
UNORDERED, NO_INDICES = INDICES[[3, 1, 2, 0, 4]], INDICES[:0]
VALUES, IDS, NONE = floats(5), np.int64([1, 1, 0, 7, 2]), np.float32([])
SPLITS, OUTER, ROWS = np.int64([0, 2, 2, 5]), np.int64([0, 1, 3]), np.int64([0, 0, 2, 2, 2])
BAGS = [3, 0, 3, 1], [0, 0, 2, 2]
REDUCTIONS = [f"SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN")]


def dense(shape, values, default, **partitions):
    kinds = [key.rstrip("2") for key in partitions]
    parts = tuple(partitions.values())
    return call(
        "RaggedTensorToTensor", np.int64(shape), values, default, parts, row_partition_types=kinds
    )


def product(indices, b, **attrs):
    return call("SparseTensorDenseMatMul", indices, VALUES.astype(b.dtype), SHAPE, b, **attrs)


CALLS = [
    *[
        call("SparseFillEmptyRows", x, VALUES[: len(x)], SHAPE, 9.0)
        for x in (INDICES, UNORDERED, NO_INDICES)
    ],
    call("SparseFillEmptyRows", UNORDERED[1:], list("abcd"), np.int64([4, 4]), "-"),
    call("SparseFillEmptyRows", NO_INDICES, NONE, np.int64([0, 4]), 9.0),
    call("SparseFillEmptyRowsGrad", np.int64([3, 0]), VALUES),
    *[
        call("SparseReshape", INDICES, SHAPE, np.int64(new))
        for new in ([-1], [2, -1, 5], [5, 4], [10, 2])
    ],
    call("SparseReshape", NO_INDICES, np.int64([0, 4]), np.int64([-1, 2, 2])),
    *[product(UNORDERED, floats(4, 3, dtype=dtype)) for dtype in (*dtypes.FLOATS, np.int32)],
    product(np.int32(INDICES), floats(2, 5) * np.complex64(1 + 2j), adjoint_a=True, adjoint_b=True),
    *[
        call(f"{name}WithNumSegments", floats(4, 2), *BAGS, count)
        for name in REDUCTIONS
        for count in (3, 5)
    ],
    *[
        call(f"{name}Grad{version}", floats(3, *row, dtype=dtype), *BAGS, 5)
        for name in REDUCTIONS
        for version in ("", "V2")
        for row, dtype in (([2], np.float32), ([], np.float64), ([2, 3], np.float16))
    ],
    *[dense(shape, VALUES, 9.0, ROW_SPLITS=SPLITS) for shape in (-1, [-1, 2], [2, 4], [5, -1])],
    dense(-1, list("abcde"), "", FIRST_DIM_SIZE=np.int64(4), VALUE_ROWIDS=ROWS),
    dense([-1, -1, 2, -1], floats(5, 2), [1.0, 2.0], ROW_SPLITS=OUTER, ROW_SPLITS2=SPLITS),
    dense(-1, VALUES, 0.0, FIRST_DIM_SIZE=np.int64(2), VALUE_ROWIDS=OUTER // 2, ROW_SPLITS=SPLITS),
    dense([-1, 3], NONE, 1.0, FIRST_DIM_SIZE=np.int64(2), VALUE_ROWIDS=ROWS[:0]),
    dense(-1, NONE, 1.0, FIRST_DIM_SIZE=np.int64(2), VALUE_ROWIDS=ROWS[:0]),
    call("RaggedTensorToSparse", (SPLITS,), VALUES),
    call("RaggedTensorToSparse", (OUTER, SPLITS), floats(5, 2)),
    *[
        call(name, *rows, np.int64(3), weights, binary_output=binary)
        for name, *rows in (
            ("RaggedBincount", SPLITS, IDS),
            ("SparseBincount", INDICES, IDS, SHAPE),
            ("SparseBincount", np.arange(5)[:, None], IDS, SHAPE[:1]),
            ("DenseBincount", IDS),
        )
        for weights, binary in ((VALUES, False), (NONE, False), (NONE, True))
    ],
    call("Bucketize", np.int64([2**24 + 1, 2**24 + 3, -1]), boundaries=[-1.0, 2.0**24 + 4]),
]
REFUSED = [
    call("SparseFillEmptyRows", INDICES, VALUES, np.int64([3, 4]), 0.0),
    call("SparseFillEmptyRows", INDICES, VALUES[1:], SHAPE, 0.0),
    call("SparseFillEmptyRowsGrad", np.int64([5]), VALUES),
    *[call("SparseReshape", INDICES, SHAPE, np.int64(new)) for new in ([3, -1], [-1, -1], [21])],
    product(INDICES, floats(5, 3)),
    product(INDICES + 2, floats(4, 3)),
    call("SparseSegmentSumWithNumSegments", floats(4, 2), *BAGS, 2),
    call("SparseSegmentMeanGrad", floats(3, 2), *BAGS, 3),
    call("SparseSegmentSumGradV2", floats(2, 2), *BAGS, 5),
    dense([2], VALUES, 0.0, ROW_SPLITS=SPLITS),
    call("RaggedTensorToSparse", (SPLITS[::-1],), VALUES),
    call("RaggedBincount", SPLITS, -IDS, np.int64(3), NONE),
    call("DenseBincount", [1, -1], 3, NONE),
    call("DenseBincount", [1], 3, 2.0),
    call("Bincount", [1, 2], -1, NONE),
    call("Bincount", [1, 2], 3, VALUES),
    call("Bucketize", VALUES, boundaries=[1.0, 0.0]),
]

SCENARIOS = scenarios(CALLS)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        call("SparseFillEmptyRows", INDICES, VALUES, np.int64([2**40, 4]), 0.0),
        call("DenseBincount", IDS, np.int64(2**40), NONE),
        call("SparseSegmentSumGrad", floats(3, 2), *BAGS, 2**31 - 1),
        dense([2**20, 2**20], VALUES, 0.0, ROW_SPLITS=SPLITS),
    ],
    ids=label,
)
def test_a_huge_result_is_refused_before_it_is_made(name, sample):
    with pytest.raises(LimitError):
        judge.run_ours(*judge.prepare(name, sample))

"""Work that a convolution or a sparse lookup can take over from the ops in front of it."""

import numpy as np

from grapple.expr import Expr, const, op, placeholder
from grapple.model import dtypes
from grapple.ops.shapes import size_of
from grapple.passes.arithmetic.terms import reapply
from grapple.passes.constfold.folding import has_subnormals
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import rule

x, table, ids, segments = variables("x table ids segments")
scale, weights = constants("scale weights")

_SCALED_INPUT = op["Conv2D|Conv3D|DepthwiseConv2dNative"](x * scale, weights, name="conv")
_REDUCE = op["SparseSegmentSum|SparseSegmentMean|SparseSegmentSqrtN"]
_UNIQUE = op.Unique(ids)


def _with_scaled_weights(conv: Value, x: Value, scale: Value, weights: Value) -> Expr | None:
    """Declines unless each weight stays an ordinary number, and zero only if it was."""
    if scale.rank != 0 or weights.is_shared or conv.dtype not in (dtypes.float32, dtypes.float64):
        return None
    scaled = weights.value * scale.value
    if not np.isfinite(scaled).all() or np.count_nonzero(scaled) != np.count_nonzero(weights.value):
        return None
    if any(map(has_subnormals, (scaled, weights.value, scale.value))):
        return None
    return reapply(conv, x, scaled)


def _shrinks_a_little(scale: Value) -> bool:
    """A larger scale can overflow the input, and a far smaller one can flush it to zero."""
    return scale.rank == 0 and bool(2**-10 <= abs(scale.value) <= 1)


def _looked_up_directly(root: Value, table: Value, ids: Value) -> Expr | None:
    """A gather of empty rows checks no index, and a segment reduction checks them all."""
    has_elements = table.shape is not None and size_of(table.shape[1:])
    return reapply(root, table, ids) if has_elements else None


def _without_casts(root: Value, source: np.dtype[np.generic]) -> Expr | None:
    data, *given = root.inputs
    bare = [v.inputs[0] if v.op == "Cast" and v.inputs[0].dtype == source else v for v in given]
    return None if bare == given else reapply(root, data, *bare)


def _convolution(factor: float) -> Expr:
    kernel = np.array([0.5, -1.25, 2, 0.75], np.float32).reshape(2, 1, 1, 2)
    image = placeholder("x", [1, 3, 3, 1])
    return op.Conv2D(image * factor, kernel, strides=[1, 1, 1, 1], padding="SAME")


_TABLE = placeholder("table", [4, 3])
_IDS = placeholder("ids", value=[3, 0, 3, 1])
_SEGMENTS = const([0, 0, 1, 1])
_DISTINCT = op.Unique(_IDS)

RULES = [
    rule(
        "scale-into-conv",
        _SCALED_INPUT,
        _with_scaled_weights,
        when=_shrinks_a_little,
        example=_convolution(0.3),
    ),
    rule(
        "any-scale-into-conv",
        _SCALED_INPUT,
        _with_scaled_weights,
        example=_convolution(3),
        fast_math=True,
    ),
    rule(
        "embedding-lookup",
        _REDUCE(op.GatherV2(table, _UNIQUE[0], 0), _UNIQUE[1], segments, name="reduce"),
        _looked_up_directly,
        example=op.SparseSegmentSum(op.GatherV2(_TABLE, _DISTINCT[0], 0), _DISTINCT[1], _SEGMENTS),
        shared=True,
    ),
    rule(
        "embedding-lookup-v1",
        _REDUCE(op.Gather(table, _UNIQUE[0]), _UNIQUE[1], segments, name="reduce"),
        _looked_up_directly,
        example=op.SparseSegmentMean(op.Gather(_TABLE, _DISTINCT[0]), _DISTINCT[1], _SEGMENTS),
        shared=True,
    ),
    rule(
        "widened-segment-indices",
        _REDUCE(table, ids, segments, name="reduce"),
        lambda root: _without_casts(root, dtypes.int32),
        example=op.SparseSegmentSum(_TABLE, op.Cast(_IDS, DstT="int64"), _SEGMENTS),
        shared=True,
    ),
    # The Cast wraps an index past 2**31 around, and may so bring it into range.
    rule(
        "narrowed-segment-indices",
        _REDUCE(table, ids, segments, name="reduce"),
        lambda root: _without_casts(root, dtypes.int64),
        example=op.SparseSegmentSqrtN(
            _TABLE,
            op.Cast(placeholder("ids", dtype="int64", value=[2, 0, 3, 1]), DstT="int32"),
            _SEGMENTS,
        ),
        fast_math=True,
        shared=True,
    ),
]

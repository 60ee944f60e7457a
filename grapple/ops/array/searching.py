"""Ops that find, rank or tell apart elements by their values."""

from math import prod
from typing import Any, Literal

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import INDICES, NUMBERS, REALS, Array, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import in_range, read_int, read_ints, static_size
from grapple.ops.numerics import require, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, unify
from grapple.ops.signature import INDEX, types

_SHORT_INDICES = (*INDICES, dtypes.int16)
_WHERE_TYPES = Group(NUMBERS.without(dtypes.float16), dtypes.bool_)


@op(
    "Where",
    "input: T -> index: int64",
    T=types(_WHERE_TYPES, dtypes.bool_),
    traits=Trait.EXACT,
    infer=lambda x: (None, x.rank),
    make=lambda d: Sample(d.operand(min_rank=1, max_rank=3)),
)
def where(x: Array) -> Array:
    require(x.ndim, "the input can't be a scalar")
    return np.array((x != 0).nonzero(), dtypes.int64).T


def _elements(x: Array) -> list[Any]:
    """A vector as Python values, among which no two NaNs are equal and both zeros are."""
    require(x.ndim == 1, "the input must be a vector")
    elements: list[Any] = widen(x).tolist()
    return elements


def _zeros_agree(*inputs: Array) -> bool:
    """TensorFlow hashes a 16-bit float by its bits, so 0 meets -0 only if their hashes collide."""
    if inputs[0].dtype not in dtypes.HALVES:
        return True
    return len({bits for x in inputs for bits in x[x == 0].view(np.uint16).tolist()}) < 2


@op(
    "Unique",
    "x: T -> y: T, idx: out_idx",
    T=Group(REALS, dtypes.bool_, dtypes.string),
    out_idx=INDEX,
    traits=Trait.EXACT | Trait.DISCONTINUOUS,
    ranks={"x": 1},
    infer=lambda x: [(None,), x.shape],
    make=lambda d: Sample(d.operand(1), out_idx=d.index(0).dtype),
    defined=_zeros_agree,
    promised=lambda x: np.all(x == x),
)
def unique(x: Array, *, out_idx: DType) -> tuple[Array, Array]:
    seen: dict[Any, tuple[int, int]] = {}
    labels = [seen.setdefault(value, (len(seen), at))[0] for at, value in enumerate(_elements(x))]
    return x[[at for _, at in seen.values()]], np.array(labels, out_idx)


def _make_list_diff(d: Draw) -> Sample:
    x = d.operand(1)
    y = d.tensor(d.shape(1, 1)) if d.flip() else x[[at for at in range(len(x)) if d.flip(0.4)]]
    return Sample(x, y, out_idx=d.index(0).dtype)


@op(
    "ListDiff",
    "x: T, y: T -> out: T, idx: out_idx",
    T=Group(REALS, dtypes.string),
    out_idx=INDEX,
    traits=Trait.EXACT | Trait.DISCONTINUOUS,
    ranks={"x": 1, "y": 1},
    infer=lambda x, y: [(None,), (None,)],
    make=_make_list_diff,
    defined=_zeros_agree,
)
def list_diff(x: Array, y: Array, *, out_idx: DType) -> tuple[Array, Array]:
    removed = set(_elements(y))
    kept = np.array([at for at, value in enumerate(_elements(x)) if value not in removed], out_idx)
    return x[kept], kept


def _top_k_shapes(x: Static, k: Static) -> list[Shape]:
    count, length = static_size(k, "k"), x.dim(-1)
    require(count is None or length is None or count <= length, "k is over the last dimension")
    return [None if x.shape is None else (*x.shape[:-1], count)] * 2


def _make_top_k(d: Draw) -> Sample:
    x = d.operand(min_rank=1)
    length = x.shape[-1]
    k = min(d.choice((1, length, d.integer(0, length), d.integer(1, 3))), length)
    ordered = 1 < k < length or d.flip(0.7)
    count = np.array(k, d.choice((dtypes.int32, *_SHORT_INDICES)))
    index_type = d.choice((dtypes.int32, *_SHORT_INDICES))
    return Sample(x, count, sorted=ordered, index_type=index_type)


def _top_k_defined(x: Array, k: Array, *, sorted: bool) -> bool:
    """Unless asked to sort, TensorFlow leaves a partial result in the order of its heap."""
    has_order = sorted or k.size != 1 or k.item() <= 1 or (k.item(),) == x.shape[-1:]
    return has_order and not (x != x).any()


@op(
    "TopKV2",
    "input: T, k: Tk -> values: T, indices: index_type",
    sorted=True,
    T=REALS,
    Tk=types(_SHORT_INDICES, dtypes.int32),
    index_type=types(_SHORT_INDICES, dtypes.int32),
    traits=Trait.EXACT,
    ranks={"input": at_least(1)},
    infer=_top_k_shapes,
    make=_make_top_k,
    defined=_top_k_defined,
    promised=lambda x, k, *, sorted: sorted or k <= 1,
)
def top_k(x: Array, k: Array, *, index_type: DType) -> tuple[Array, Array]:
    count = read_int(k, "k")
    require(x.ndim and 0 <= count <= x.shape[-1], "k must be from 0 to the last dimension")
    rows = x.reshape(prod(x.shape[:-1]), x.shape[-1])
    # Both keys reverse the order without overflow, and a stable sort puts the first of a tie first.
    keys = ~rows if x.dtype.kind in "iu" else -widen(rows)
    order = keys.argsort(kind="stable")[:, :count]
    values, shape = rows[np.arange(len(rows))[:, None], order], (*x.shape[:-1], count)
    return values.reshape(shape), order.astype(index_type).reshape(shape)


def _make_in_top_k(d: Draw) -> Sample:
    targets, classes = d.operand(1), d.size()
    if d.flip():
        targets = d.uniform(targets.shape, 0, classes - 1)
    predictions = d.tensor((len(targets), classes), dtypes.float32)
    return Sample(predictions, targets, d.uniform((), 0, classes))


@op(
    "InTopKV2",
    "predictions: float32, targets: T, k: T -> precision: bool",
    T=INDEX,
    traits=Trait.EXACT,
    ranks={"predictions": 2, "targets": 1},
    infer=lambda predictions, targets, k: unify([predictions.dims(2)[:1], targets.shape]),
    make=_make_in_top_k,
    promised=lambda predictions, targets, k: k >= 0,
)
def in_top_k(predictions: Array, targets: Array, k: Array) -> Array:
    """False for a target out of range, and for a row with any prediction that isn't finite."""
    require(predictions.ndim == 2, "predictions must be a matrix")
    read_ints(targets, "targets", len(predictions))
    result: Array = in_range(targets, predictions.shape[1]) & np.isfinite(predictions).all(1)
    (rows,) = result.nonzero()
    better = predictions[rows] > predictions[rows, targets[rows], None]
    result[rows] = better.sum(1) < read_int(k, "k")
    return result


def _make_bound(d: Draw) -> Sample:
    values = d.operand(2)
    edges = d.uniform((len(values), d.shape(1, 1)[0]), 0 if d.dtype.kind == "u" else -3, 3)
    if values.size and d.flip():
        edges = np.concatenate([edges, values[:, :2]], 1)
    edges = np.sort(widen(edges)).astype(d.dtype)
    return Sample(edges, values, out_type=d.index(0).dtype)


def _is_sorted(edges: Array, values: Array) -> bool:
    """On unsorted input, the result depends on which elements a binary search looks at."""
    return edges.ndim != 2 or bool((edges[:, :-1] <= edges[:, 1:]).all() & (edges == edges).all())


def _bound(name: str, side: Literal["left", "right"]) -> None:
    @op(
        name,
        "sorted_inputs: T, values: T -> output: out_type",
        T=REALS,
        out_type=INDEX,
        traits=Trait.EXACT,
        ranks={"sorted_inputs": 2, "values": 2},
        infer=lambda edges, values: values.shape,
        make=_make_bound,
        defined=_is_sorted,
    )
    def bound(edges: Array, values: Array, *, out_type: DType) -> Array:
        require(
            edges.ndim == values.ndim == 2 and len(edges) == len(values),
            "the inputs must be matrices with the same number of rows",
        )
        result = np.empty(values.shape, out_type)
        for row, (known, sought) in enumerate(zip(widen(edges), widen(values))):
            result[row] = known.searchsorted(sought, side)
        if side == "left":
            result[values != values] = 0  # Nothing is less than a NaN; NumPy sorts it last.
        return result


_bound("LowerBound", "left")
_bound("UpperBound", "right")

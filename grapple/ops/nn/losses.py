"""Softmax, and the losses."""

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, Array, Computed, DType
from grapple.model.tensors import Shape
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import op
from grapple.ops.sampling import Draw, Sample, unary
from grapple.ops.shapes import Static, at_least, broadcast_shapes, same_shape, scalar_shape, unify
from grapple.ops.signature import types


def _shifted(logits: Array) -> Computed:
    """Each row less its maximum, so that Exp can't overflow."""
    require(logits.ndim, "the logits must have a rank of at least 1")
    return widen(logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf))


def _row_sums(x: Array) -> Computed:
    return np.add.reduce(x, -1, keepdims=True)


def _make_logits(d: Draw) -> Sample:
    return Sample(d.operand(min_rank=1))


def _total_error(logits: Array) -> float:
    """The relative error of a row's sum of exponentials, in roundings."""
    return float(1 + logits.shape[-1] ** 0.5 / 8)


def _softmax_noise(logits: Array) -> Array:
    """Exp turns the rounding of `x - max` into a relative error that grows with the gap."""
    wide = logits.astype(np.float64)
    gap = np.nan_to_num(-_shifted(wide))
    return np.asarray(softmax(wide) * (_total_error(logits) + gap / 2))


def _softmax_defined(logits: Array, *, T: DType) -> bool:
    """Beside a NaN or +inf, oneDNN gives zeros where TensorFlow's own kernel gives NaN. And it
    refuses a rank above 5."""
    return dtypes.float64 == T or (logits.ndim <= 5 and bool((logits < np.inf).all()))


@op(
    "Softmax",
    "logits: T -> softmax: T",
    T=FLOATS,
    ranks={"logits": at_least(1)},
    infer=same_shape,
    make=_make_logits,
    noise=_softmax_noise,
    defined=_softmax_defined,
)
def softmax(logits: Array) -> Computed:
    powers = np.exp(_shifted(logits))
    return (powers / _row_sums(powers)).astype(logits.dtype, copy=False)


def _log_softmax_noise(logits: Array) -> Array:
    """The log of a sum near 1 is tiny, yet keeps the absolute error of that sum."""
    return np.asarray(_total_error(logits) - log_softmax(logits.astype(np.float64)))


@op(
    "LogSoftmax",
    "logits: T -> logsoftmax: T",
    T=FLOATS,
    ranks={"logits": at_least(1)},
    infer=same_shape,
    make=_make_logits,
    noise=_log_softmax_noise,
)
def log_softmax(logits: Array) -> Computed:
    shifted = _shifted(logits)
    return (shifted - np.log(_row_sums(np.exp(shifted)))).astype(logits.dtype, copy=False)


def _cross_entropy_shapes(logits: Static, labels: Static) -> tuple[Shape, Shape]:
    shape = Static(None, broadcast_shapes(logits.shape, labels.shape)).dims(2)
    return shape[:1], shape


def _make_cross_entropy(d: Draw) -> Sample:
    logits = d.operand(2)
    rows, classes = logits.shape
    if d.flip(0.3):
        return Sample(logits, d.tensor(d.choice(((rows, classes), (1, classes), (rows, 1)))))
    hot = d.uniform((rows, 1), 0, classes - 1, dtypes.int32) == np.arange(classes)
    return Sample(logits, hot.astype(d.dtype))


def _cross_entropy_noise(logits: Array, labels: Array) -> tuple[Array, Array]:
    logits, weights = np.broadcast_arrays(logits, magnitude(labels))
    total = (weights * _log_softmax_noise(logits)).sum(-1)
    return sum_noise(total, total, logits.shape[1]), _softmax_noise(logits) + weights


@op(
    "SoftmaxCrossEntropyWithLogits",
    "features: T, labels: T -> loss: T, backprop: T",
    T=FLOATS,
    infer=_cross_entropy_shapes,
    make=_make_cross_entropy,
    noise=_cross_entropy_noise,
    # An infinite label makes NaN of a log that one kernel rounds to 0 and another doesn't.
    defined=lambda _, labels: not np.isinf(labels).any(),
    promised=lambda logits, labels: logits.shape == labels.shape,
)
def cross_entropy(logits: Array, labels: Array) -> tuple[Computed, Computed]:
    if logits.shape != labels.shape:
        logits, labels = np.broadcast_arrays(logits, labels)
    require(logits.ndim == 2, "the logits and labels must broadcast to a matrix")
    loss = np.add.reduce(widen(labels * -log_softmax(logits)), -1)
    return loss.astype(logits.dtype, copy=False), softmax(logits) - labels


def _sparse_shapes(logits: Static, labels: Static) -> tuple[Shape, Shape]:
    shape = unify([logits.dims(2), (*labels.dims(1), None)])
    return shape and shape[:1], shape


def _make_sparse(d: Draw) -> Sample:
    logits = d.operand(2)
    rows, classes = logits.shape
    return Sample(logits, d.uniform((rows,), 0, classes - 1, d.choice(dtypes.INDICES)))


def _one_hot(logits: Array, labels: Array) -> Computed:
    return labels[:, None] == np.arange(logits.shape[1])


def _sparse_noise(logits: Array, labels: Array) -> tuple[Array, Array]:
    hot = _one_hot(logits, labels)
    return _log_softmax_noise(logits)[hot], _softmax_noise(logits) + hot


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels -> loss: T, backprop: T",
    T=FLOATS,
    Tlabels=types(dtypes.INDICES, dtypes.int64),
    infer=_sparse_shapes,
    make=_make_sparse,
    noise=_sparse_noise,
)
def sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Computed, Computed]:
    require(logits.ndim == 2 and logits.shape[1], "the logits must be a matrix with columns")
    require(labels.shape == logits.shape[:1], "there must be one label per row of logits")
    hot = _one_hot(logits, labels)
    picked = log_softmax(logits)[hot]
    require(len(picked) == len(labels), f"a label is outside [0, {logits.shape[1]})")
    return -picked, softmax(logits) - hot.astype(logits.dtype)


def _l2_noise(x: Array) -> Array:
    total = np.asarray(l2_loss(magnitude(x)))
    return sum_noise(total, total, x.size)


@op("L2Loss", "t: T -> output: T", T=FLOATS, infer=scalar_shape, make=unary, noise=_l2_noise)
def l2_loss(x: Array) -> Computed:
    """Each square is halved before the sum, as in TensorFlow, which decides what overflows."""
    return np.add.reduce(widen(x * x) / 2, None).astype(x.dtype)

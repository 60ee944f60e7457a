"""Normalizations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from grapple.expr import Expr, const, op, placeholder
from grapple.yielders.blocks.parts import (
    IMAGE,
    MATRIX,
    SEQUENCE,
    Family,
    block,
    channels_first,
    mean,
    positive,
    total,
    weight,
)

EPSILON = 1e-3

# Normalizes over some axes, and then applies a scale and an offset.
Norm = Callable[[Expr, list[int], Expr, Expr], Expr]


def affine(*shape: int) -> tuple[Expr, Expr]:
    return weight("gamma", *shape), weight("beta", *shape)


def statistics(*shape: int) -> tuple[Expr, Expr, Expr, Expr]:
    """In the order of FusedBatchNorm's inputs."""
    return *affine(*shape), weight("mean", *shape), positive("variance", *shape)


def batch_normalization(x: Expr, gamma: Expr, beta: Expr, centre: Expr, variance: Expr) -> Expr:
    """As `tf.nn.batch_normalization` has it."""
    factor = op.Rsqrt(variance + EPSILON) * gamma
    return x * factor + (beta - centre * factor)


def divided(x: Expr, gamma: Expr, beta: Expr, centre: Expr, variance: Expr) -> Expr:
    """As the paper has it."""
    return gamma * ((x - centre) / op.Sqrt(variance + EPSILON)) + beta


def fused_batch_norm(
    x: Expr, channels: int, version: str = "V3", data_format: str = "NHWC"
) -> Expr:
    fused = op[f"FusedBatchNorm{version}"]
    return fused(
        x, *statistics(channels), epsilon=EPSILON, is_training=False, data_format=data_format
    )


def global_batch_norm(x: Expr, channels: int) -> Expr:
    gamma, beta, centre, variance = statistics(channels)
    return op.BatchNormWithGlobalNormalization(
        x, centre, variance, beta, gamma, variance_epsilon=EPSILON, scale_after_normalization=True
    )


def _training(x: Expr, gamma: Expr, beta: Expr, data_format: str = "NHWC") -> Expr:
    unused = [const(np.zeros(0, np.float32)) for _ in range(2)]
    return op.FusedBatchNormV3(x, gamma, beta, *unused, epsilon=EPSILON, data_format=data_format)


def _moments(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    """As `tf.nn.moments` has them, with a term that corrects the rounding of the mean."""
    centre = mean(x, axes)
    centred = x - op.StopGradient(centre)
    variance = mean(op.Square(centred), axes) - op.Square(mean(centred, axes))
    return centre, op.Maximum(variance, op.Cast(0, DstT="float32"))


def _keras(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centre, variance = _moments(x, axes)
    return (x - centre) * (op.Rsqrt(variance + EPSILON) * gamma) + beta


def _tf_nn(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    return batch_normalization(x, gamma, beta, *_moments(x, axes))


def tf1_norm(x: Expr, axes: list[int], gamma: Expr, beta: Expr, frozen: bool = False) -> Expr:
    """Tools that freeze a model often drop the StopGradient."""
    centre = mean(x, axes)
    variance = mean(op.SquaredDifference(x, centre if frozen else op.StopGradient(centre)), axes)
    return batch_normalization(x, gamma, beta, centre, variance)


def torch_norm(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centred = x - mean(x, axes)
    return centred / op.Sqrt(mean(centred**2.0, axes) + EPSILON) * gamma + beta


def _paper(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centred = x - mean(x, axes)
    return centred / op.Sqrt(mean(op.Square(centred), axes) + EPSILON) * gamma + beta


def _square(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centre = mean(x, axes)
    return (x - centre) * op.Rsqrt(mean(op.Square(x - centre), axes) + EPSILON) * gamma + beta


def _product(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centred = x - mean(x, axes)
    return beta + gamma * (op.Rsqrt(EPSILON + mean(centred * centred, axes)) * centred)


def _mean_of_squares(x: Expr, axes: list[int], gamma: Expr, beta: Expr) -> Expr:
    centre = mean(x, axes)
    return divided(x, gamma, beta, centre, mean(op.Square(x), axes) - op.Square(centre))


_NORMS: dict[str, Norm] = {
    "tf_nn": _tf_nn,
    "tf1": tf1_norm,
    "squared_difference": partial(tf1_norm, frozen=True),
    "torch": torch_norm,
    "paper": _paper,
    "square": _square,
    "product": _product,
    "mean_of_squares": _mean_of_squares,
}


def _over(axes: list[int], channels: int, norm: Norm, x: Expr) -> Expr:
    return norm(x, axes, *affine(channels))


def _dropped_dims(x: Expr) -> Expr:
    gamma, beta = affine(4)
    centred = x - op.ExpandDims(op.Mean(x, -1), -1)
    factor = op.Rsqrt(op.Mean(op.Square(centred), -1) + EPSILON)
    return centred * op.ExpandDims(factor, -1) * gamma + beta


def _rows_as_channels(x: Expr, rows: int, shape: tuple[int, ...]) -> Expr:
    """Standardizes equal runs of elements with a batch norm in training, as Keras 2 does."""
    channels = op.Reshape(x, [1, rows, int(np.prod(shape)) // rows, 1])
    ones, zeros = op.Fill([rows], 1.0), op.Fill([rows], 0.0)
    return op.Reshape(_training(channels, ones, zeros, "NCHW"), shape)


def _plain_layer_norm(x: Expr) -> Expr:
    centred = x - mean(x, [-1])
    return centred / op.Sqrt(mean(centred**2.0, [-1]) + EPSILON)


def _plain_by_rsqrt(x: Expr) -> Expr:
    centre = mean(x, [1])
    return (x - centre) * op.Rsqrt(mean(op.SquaredDifference(x, centre), [1]) + EPSILON)


def _skip(x: Expr) -> Expr:
    return op.BiasAdd(x, weight("bias", 4)) + placeholder("skip", SEQUENCE)


def _rms_norm(x: Expr) -> Expr:
    return x * op.Rsqrt(mean(op.Square(x), [-1]) + 1e-6) * weight("gamma", 4)


def _skip_and_rms_norm(x: Expr) -> list[Expr]:
    """Where the norm comes before a layer, the next layer's residual reads the sum too."""
    summed = x + placeholder("skip", SEQUENCE)
    return [_rms_norm(summed), summed]


def _keras_groups(x: Expr, shape: tuple[int, ...], groups: int) -> Expr:
    split = [groups, shape[3] // groups]
    gamma, beta = (op.Reshape(vector, [1, 1, 1, *split]) for vector in affine(shape[3]))
    return op.Reshape(
        _keras(op.Reshape(x, [-1, *shape[1:3], *split]), [1, 2, 4], gamma, beta), shape
    )


_GROUPED, _GROUPED_FIRST = (2, 3, 3, 6), (2, 6, 3, 3)


def _groups(norm: Norm, x: Expr) -> Expr:
    return op.Reshape(norm(op.Reshape(x, [2, 3, 3, 2, 3]), [1, 2, 4], *affine(2, 3)), _GROUPED)


def _torch_groups(x: Expr) -> Expr:
    """An instance norm over each group, and then the scale and offset of each channel."""
    rows = _plain_layer_norm(op.Reshape(x, [2, 2, -1]))
    return _scaled(op.Reshape(rows, op.Shape(x)), 6, 1, 1)


def _scaled(x: Expr, *shape: int) -> Expr:
    gamma, beta = affine(*shape)
    return x * gamma + beta


def _centred_first(x: Expr) -> Expr:
    gamma, beta, centre, variance = statistics(3)
    return (x - centre) * (gamma * op.Rsqrt(variance + EPSILON)) + beta


def _batch_norm_of_rows(x: Expr) -> Expr:
    return op.Reshape(fused_batch_norm(op.Reshape(x, [-1, 1, 1, 4]), 4), op.Shape(x))


BLOCKS: Family = {
    "layer-norm": block(
        SEQUENCE,
        keras=lambda x: _keras(x, [2], *affine(4)),
        **{name: partial(_over, [-1], 4, norm) for name, norm in _NORMS.items()},
        dropped_dims=_dropped_dims,
        fused=lambda x: _scaled(_rows_as_channels(x, 6, SEQUENCE), 4),
    ),
    "plain-layer-norm": block(MATRIX, torch=_plain_layer_norm, rsqrt=_plain_by_rsqrt),
    "skip-layer-norm": block(
        SEQUENCE,
        tf1=lambda x: tf1_norm(_skip(x), [2], *affine(4)),
        torch=lambda x: torch_norm(_skip(x), [-1], *affine(4)),
    ),
    "rms-norm": block(
        SEQUENCE,
        keras=_rms_norm,
        torch=lambda x: weight("gamma", 4) * (x * (1.0 / op.Sqrt(mean(x**2.0, [-1]) + 1e-6))),
        divided=lambda x: x / op.Sqrt(mean(x * x, [2]) + 1e-6) * weight("gamma", 4),
        power=lambda x: x * (total(op.Square(x), -1) / 4.0 + 1e-6) ** -0.5 * weight("gamma", 4),
    ),
    "skip-rms-norm": block(SEQUENCE, square=_skip_and_rms_norm),
    "l2-norm": block(
        SEQUENCE,
        keras=lambda x: x * op.Rsqrt(op.Maximum(total(op.Square(x), -1), 1e-24)),
        torch=lambda x: x / op.Maximum(op.Sqrt(total(x * x, [2])), 1e-12),
        epsilon=lambda x: x * op.Rsqrt(total(op.Square(x), [-1]) + 1e-12),
        bare=lambda x: x * op.Rsqrt(total(op.Square(x), [2])),
    ),
    "group-norm": block(
        _GROUPED,
        keras=lambda x: _keras_groups(x, _GROUPED, 2),
        tf1=partial(_groups, tf1_norm),
        square=partial(_groups, _square),
        torch=lambda x: channels_first(x, _torch_groups),
        fused=lambda x: _scaled(
            channels_first(x, lambda y: _rows_as_channels(y, 4, _GROUPED_FIRST)), 6
        ),
    ),
    "instance-norm": block(
        IMAGE,
        keras=lambda x: _keras_groups(x, IMAGE, 3),
        tf1=partial(_over, [1, 2], 3, tf1_norm),
        squared_difference=partial(_over, [1, 2], 3, _NORMS["squared_difference"]),
        square=partial(_over, [1, 2], 3, _square),
        torch=lambda x: channels_first(x, lambda y: torch_norm(y, [2, 3], *affine(3, 1, 1))),
        fused=lambda x: _scaled(
            channels_first(x, lambda y: _rows_as_channels(y, 6, (2, 3, 4, 5))), 3
        ),
    ),
    "batch-norm": block(
        IMAGE,
        keras=lambda x: batch_normalization(x, *statistics(3)),
        divided=lambda x: divided(x, *statistics(1, 1, 1, 3)),
        centred=_centred_first,
        fused=lambda x: fused_batch_norm(x, 3),
        fused_v1=lambda x: fused_batch_norm(x, 3, ""),
        channels_first=lambda x: channels_first(x, lambda y: fused_batch_norm(y, 3, "V3", "NCHW")),
        global_normalization=lambda x: global_batch_norm(x, 3),
    ),
    "training-batch-norm": block(
        IMAGE,
        fused=lambda x: _training(x, *affine(3)),
        tf_nn=partial(_over, [0, 1, 2], 3, _tf_nn),
        tf1=partial(_over, [0, 1, 2], 3, tf1_norm),
    ),
    "matrix-batch-norm": block(
        MATRIX,
        keras=lambda x: batch_normalization(x, *statistics(4)),
        fused=_batch_norm_of_rows,
    ),
    "batch-norm-relu": block(
        IMAGE,
        fused=lambda x: op.Relu(fused_batch_norm(x, 3)),
        tf_nn=lambda x: op.Relu(batch_normalization(x, *statistics(3))),
    ),
    "batch-norm-add-relu": block(
        IMAGE, fused=lambda x: op.Relu(fused_batch_norm(x, 3) + placeholder("skip", IMAGE))
    ),
}

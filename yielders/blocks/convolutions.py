"""Convolutions and pools, with what comes before and after them."""

from collections.abc import Callable
from typing import Any

from grapple.expr import Expr, const, op, placeholder
from grapple.yielders.blocks import activations, norms
from grapple.yielders.blocks.parts import (
    IMAGE,
    SEQUENCE,
    TO_CHANNELS_FIRST,
    Family,
    Spelling,
    block,
    channels_last,
    element,
    mean,
    positive,
    values,
    weight,
)

# For the blocks that enlarge their input. Some have one image, as models for inference often do.
_SMALL, _TINY, _SINGLE = (2, 3, 4, 2), (2, 2, 3, 2), (1, 3, 4, 2)
_BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
_UNIT, _DOUBLE = [1, 1, 1, 1], [1, 2, 2, 1]
_FILTER, _FILTERED = (3, 2, 3, 4), (2, 2, 4, 4)  # on an IMAGE, and the result


def _conv(x: Expr, shape: tuple[int, ...] = _FILTER, name: str = "kernel", **attrs: Any) -> Expr:
    return op.Conv2D(x, weight(name, *shape), **{"strides": _UNIT, "padding": "VALID", **attrs})


def _depthwise(x: Expr, shape: tuple[int, ...] = (3, 2, 3, 2), padding: str = "VALID") -> Expr:
    kernel = weight("depthwise_kernel", *shape)
    return op.DepthwiseConv2dNative(x, kernel, strides=_UNIT, padding=padding)


def _bias(x: Expr, channels: int = 4) -> Expr:
    return op.BiasAdd(x, weight("bias", channels))


def _keras_bias(x: Expr, channels: int = 4, rank: int = 4) -> Expr:
    """Keras shapes the bias for a broadcast, and then squeezes it for BiasAdd."""
    shaped = op.Reshape(weight("bias", channels), [1] * (rank - 1) + [channels])
    return op.BiasAdd(x, op.Squeeze(shaped, squeeze_dims=list(range(rank - 1))))


def _activated(activation: Callable[[Expr], Expr]) -> dict[str, Spelling]:
    return block(
        IMAGE,
        bias_add=lambda x: activation(_bias(_conv(x))),
        add=lambda x: activation(_conv(x) + weight("bias", 4)),
    )


def _normalized(layer: Callable[[Expr], Expr], channels: int) -> dict[str, Spelling]:
    return block(
        IMAGE,
        fused=lambda x: norms.fused_batch_norm(layer(x), channels),
        fused_v1=lambda x: norms.fused_batch_norm(layer(x), channels, ""),
        global_normalization=lambda x: norms.global_batch_norm(layer(x), channels),
        tf_nn=lambda x: norms.batch_normalization(layer(x), *norms.statistics(channels)),
        divided=lambda x: norms.divided(layer(x), *norms.statistics(channels)),
    )


def _in_batches(x: Expr, layer: Callable[[Expr], Expr]) -> Expr:
    """A dilation of 2 on images of 4 by 5, whose odd width needs a column more."""
    margins = [[0, 0], [0, 1]]
    return op.BatchToSpaceND(layer(op.SpaceToBatchND(x, [2, 2], margins)), [2, 2], margins)


def _transposed(x: Expr, sizes: Any = (2, 4, 6, 2)) -> Expr:
    kernel = weight("kernel", 2, 2, 2, 4)
    return op.Conv2DBackpropInput(sizes, kernel, x, strides=_DOUBLE, padding="VALID")


def _conv_1d(x: Expr, axis: int = -3) -> Expr:
    kernel = op.ExpandDims(weight("kernel", 2, 4, 5), 0)
    rows = op.Conv2D(op.ExpandDims(x, axis), kernel, strides=_UNIT, padding="VALID")
    return op.Squeeze(rows, squeeze_dims=[axis])


def _conv_3d(x: Expr) -> Expr:
    return op.Conv3D(x, weight("kernel", 2, 1, 3, 2, 3), strides=[1] * 5, padding="VALID")


def _narrow_conv(x: Expr, **attrs: Any) -> Expr:
    """For the inputs with 2 channels."""
    return _conv(x, (3, 3, 2, 3), **attrs)


def _explicit(x: Expr) -> Expr:
    return _narrow_conv(x, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 1, 1, 1, 0, 0])


def _doubled_size(x: Expr) -> Expr:
    return op.StridedSlice(op.Shape(x), [1], [3], [1]) * [2, 2]


def _pool(name: str, x: Expr) -> Expr:
    return op[name](x, ksize=_DOUBLE, strides=_DOUBLE, padding="VALID")


def _torch_conv(x: Expr) -> Expr:
    """The filter too is in PyTorch's order."""
    stored = const(values("kernel", *_FILTER).transpose(3, 2, 0, 1), name="kernel")
    kernel = op.Transpose(stored, [2, 3, 1, 0])
    return channels_last(x, lambda y: op.Conv2D(y, kernel, strides=_UNIT, padding="VALID"))


def _split_groups(x: Expr) -> Expr:
    kernels = op.Split(3, weight("kernel", 2, 2, 2, 6), num_split=2)
    pairs = zip(op.Split(3, x, num_split=2), kernels)
    return op.ConcatV2([op.Conv2D(*pair, strides=_UNIT, padding="VALID") for pair in pairs], 3)


def _excited(x: Expr, squeezed: Expr) -> Expr:
    hidden = op.Relu(_bias(_conv(squeezed, (1, 1, 3, 2)), 2))
    return x * op.Sigmoid(_conv(hidden, (1, 1, 2, 3), "expand"))


def _skip() -> Expr:
    return placeholder("skip", _FILTERED)


BLOCKS: Family = {
    "conv-bias": block(
        IMAGE,
        keras=lambda x: _keras_bias(_conv(x)),
        bias_add=lambda x: _bias(_conv(x)),
        add=lambda x: _conv(x) + weight("bias", 4),
        bias_first=lambda x: op.Add(weight("bias", 1, 1, 1, 4), _conv(x)),
    ),
    "conv-relu": _activated(op.Relu),
    "conv-relu6": _activated(op.Relu6),
    "conv-elu": _activated(op.Elu),
    "conv-leaky-relu": _activated(op.LeakyRelu),
    "conv-sigmoid": _activated(op.Sigmoid),
    "conv-swish": _activated(activations.swish),
    "conv-hard-swish": _activated(activations.hard_swish),
    "conv-mish": _activated(activations.mish),
    "conv-prelu": _activated(lambda x: activations.keras_prelu(x, weight("alpha", 1, 1, 4))),
    "conv-batch-norm": _normalized(_conv, 4),
    "conv-bias-batch-norm": _normalized(lambda x: _bias(_conv(x)), 4),
    "conv-batch-norm-relu": block(
        IMAGE,
        fused=lambda x: op.Relu(norms.fused_batch_norm(_conv(x), 4)),
        tf_nn=lambda x: op.Relu(norms.batch_normalization(_conv(x), *norms.statistics(4))),
    ),
    "batch-norm-conv": block(
        IMAGE,
        fused=lambda x: _conv(norms.fused_batch_norm(x, 3)),
        tf_nn=lambda x: _conv(norms.batch_normalization(x, *norms.statistics(3))),
    ),
    "conv-scale": block(
        IMAGE,
        vector=lambda x: _conv(x) * weight("scale", 4),
        scale_first=lambda x: weight("scale", 1, 1, 1, 4) * _conv(x),
    ),
    "conv-scale-shift": block(
        IMAGE, add=lambda x: _bias(_conv(x)) * weight("scale", 4) + weight("shift", 4)
    ),
    "conv-relu-scale-shift": block(
        IMAGE, add=lambda x: op.Relu(_bias(_conv(x))) * positive("scale", 4) + weight("shift", 4)
    ),
    "scale-conv": block(IMAGE, before=lambda x: _conv(x * 0.25), divided=lambda x: _conv(x / 4.0)),
    "standardize-conv": block(
        IMAGE, per_channel=lambda x: _conv((x - weight("mean", 3)) * weight("scale", 3))
    ),
    "conv-add-relu": block(
        IMAGE,
        add=lambda x: op.Relu(_bias(_conv(x)) + _skip()),
        skip_first=lambda x: op.Relu(op.Add(_skip(), _bias(_conv(x)))),
        add_n=lambda x: op.Relu(op.AddN([_bias(_conv(x)), _skip()])),
    ),
    "residual": block(
        IMAGE,
        fused=lambda x: op.Relu(
            norms.fused_batch_norm(_conv(x, (3, 3, 3, 3), padding="SAME"), 3) + x
        ),
    ),
    "parallel-convs": block(
        IMAGE,
        concat=lambda x: op.ConcatV2(
            [op.Relu(_conv(x, (3, 2, 3, 2))), op.Relu(_conv(x, (3, 2, 3, 3), "other"))], 3
        ),
    ),
    "pointwise-conv": block(
        IMAGE,
        conv=lambda x: _bias(_conv(x, (1, 1, 3, 2)), 2),
        matmul=lambda x: op.Reshape(
            _bias(op.Reshape(x, [-1, 3]) @ weight("kernel", 3, 2), 2), [2, 4, 5, 2]
        ),
    ),
    "grouped-conv": block(
        (2, 3, 5, 4), groups=lambda x: _conv(x, (2, 2, 2, 6)), split=_split_groups
    ),
    "depthwise-conv": block(
        IMAGE,
        keras=lambda x: _keras_bias(_depthwise(x), 6),
        bias_add=lambda x: _bias(_depthwise(x), 6),
        add=lambda x: _depthwise(x) + weight("bias", 6),
    ),
    "depthwise-relu6": block(IMAGE, bias_add=lambda x: op.Relu6(_bias(_depthwise(x), 6))),
    "depthwise-scale": block(IMAGE, vector=lambda x: _depthwise(x) * weight("scale", 6)),
    "depthwise-batch-norm": _normalized(_depthwise, 6),
    "separable-conv": block(
        IMAGE,
        keras=lambda x: _keras_bias(_conv(_depthwise(x), (1, 1, 6, 4))),
        tf_nn=lambda x: _bias(_conv(_depthwise(x), (1, 1, 6, 4))),
    ),
    "transposed-conv": block(
        (2, 2, 3, 4),
        keras=lambda x: _keras_bias(_transposed(x), 2),
        add=lambda x: _transposed(x) + weight("bias", 2),
        computed_size=lambda x: _bias(
            _transposed(x, op.Pack([element(op.Shape(x), 0), 4, 6, 2])), 2
        ),
    ),
    "transposed-conv-batch-norm": block(
        (2, 2, 3, 4), fused=lambda x: norms.fused_batch_norm(_transposed(x), 2)
    ),
    "conv-1d": block(
        SEQUENCE,
        keras=lambda x: _keras_bias(_conv_1d(x), 5, 3),
        tf1=lambda x: _bias(_conv_1d(x, 1), 5),
        reshape=lambda x: op.Reshape(
            _bias(_conv(op.Reshape(x, [2, 3, 1, 4]), (2, 1, 4, 5)), 5), [2, 2, 5]
        ),
    ),
    "causal-conv-1d": block(
        SEQUENCE, keras=lambda x: _keras_bias(_conv_1d(op.Pad(x, [[0, 0], [1, 0], [0, 0]])), 5, 3)
    ),
    "conv-3d": block(
        (1, 3, 2, 4, 2),
        keras=lambda x: op.Relu(_keras_bias(_conv_3d(x), 3, 5)),
        bias_add=lambda x: op.Relu(_bias(_conv_3d(x), 3)),
    ),
    "dilated-conv": block(
        (1, 4, 5, 3),
        keras=lambda x: _keras_bias(_in_batches(x, lambda y: _conv(y, (2, 2, 3, 4)))),
        tf_nn=lambda x: _bias(_in_batches(x, lambda y: _conv(y, (2, 2, 3, 4)))),
        attr=lambda x: _bias(_conv(x, (2, 2, 3, 4), dilations=_DOUBLE)),
    ),
    "dilated-depthwise-conv": block(
        (2, 4, 5, 2),
        keras=lambda x: _keras_bias(_in_batches(x, lambda y: _depthwise(y, (2, 2, 2, 2)))),
        tf_nn=lambda x: _bias(_in_batches(x, lambda y: _depthwise(y, (2, 2, 2, 2)))),
    ),
    "pad-conv": block(
        _SMALL,
        pad=lambda x: _narrow_conv(op.Pad(x, _BORDER)),
        pad_v2=lambda x: _narrow_conv(op.PadV2(x, _BORDER, 0.0)),
        explicit=_explicit,
        same=lambda x: _narrow_conv(x, padding="SAME"),
    ),
    "pad-strided-conv": block(
        _SMALL,
        pad=lambda x: _bias(
            _narrow_conv(op.Pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]]), strides=_DOUBLE), 3
        ),
        same=lambda x: _bias(_narrow_conv(x, strides=_DOUBLE, padding="SAME"), 3),
    ),
    "pad-depthwise-conv": block(
        _SMALL,
        pad=lambda x: _depthwise(op.Pad(x, _BORDER), (3, 3, 2, 1)),
        same=lambda x: _depthwise(x, (3, 3, 2, 1), "SAME"),
    ),
    "reflect-pad-conv": block(
        _SMALL, mirror_pad=lambda x: _narrow_conv(op.MirrorPad(x, _BORDER, mode="REFLECT"))
    ),
    "symmetric-pad-conv": block(
        _SINGLE, mirror_pad=lambda x: _narrow_conv(op.MirrorPad(x, _BORDER, mode="SYMMETRIC"))
    ),
    "bilinear-conv": block(
        _TINY,
        tf1=lambda x: _narrow_conv(op.ResizeBilinear(x, [4, 6])),
        computed_size=lambda x: _narrow_conv(op.ResizeBilinear(x, _doubled_size(x))),
    ),
    "half-pixel-bilinear-conv": block(
        _TINY,
        keras=lambda x: _narrow_conv(op.ResizeBilinear(x, [4, 6], half_pixel_centers=True)),
    ),
    "aligned-bilinear-conv": block(
        _SINGLE,
        tf1=lambda x: _narrow_conv(
            op.ResizeBilinear(x, [5, 7], align_corners=True), padding="SAME"
        ),
    ),
    "nearest-conv": block(
        _TINY,
        tf1=lambda x: _narrow_conv(op.ResizeNearestNeighbor(x, [4, 6])),
        half_pixel=lambda x: _narrow_conv(
            op.ResizeNearestNeighbor(x, _doubled_size(x), half_pixel_centers=True)
        ),
    ),
    "resize-pad-conv": block(
        _SINGLE,
        bilinear=lambda x: _narrow_conv(
            op.MirrorPad(op.ResizeBilinear(x, [4, 6]), _BORDER, mode="REFLECT")
        ),
    ),
    "conv-max-pool": block(
        IMAGE,
        relu_first=lambda x: _pool("MaxPool", op.Relu(_bias(_conv(x)))),
        pool_first=lambda x: op.Relu(_pool("MaxPool", _bias(_conv(x)))),
    ),
    "conv-average-pool": block(IMAGE, bias_add=lambda x: _pool("AvgPool", _bias(_conv(x)))),
    "pad-max-pool": block(_SMALL, pad=lambda x: _pool("MaxPool", op.Pad(x, _BORDER))),
    "pad-average-pool": block(_SMALL, pad=lambda x: _pool("AvgPool", op.Pad(x, _BORDER))),
    "global-average-pool": block(
        IMAGE,
        keras=lambda x: op.Mean(x, [1, 2]),
        keep_dims=lambda x: op.Reshape(mean(x, [1, 2]), [-1, 3]),
        two_means=lambda x: op.Mean(op.Mean(x, 2), 1),
        sum=lambda x: op.Sum(x, [1, 2]) / 20.0,
        pool=lambda x: op.Squeeze(
            op.AvgPool(x, ksize=[1, 4, 5, 1], strides=_UNIT, padding="VALID"), squeeze_dims=[1, 2]
        ),
        torch=lambda x: op.Mean(op.Transpose(x, TO_CHANNELS_FIRST), [-1, -2]),
    ),
    "global-max-pool": block(
        IMAGE,
        keras=lambda x: op.Max(x, [1, 2]),
        pool=lambda x: op.Reshape(
            op.MaxPool(x, ksize=[1, 4, 5, 1], strides=_UNIT, padding="VALID"), [-1, 3]
        ),
    ),
    "squeeze-excite": block(
        IMAGE,
        keep_dims=lambda x: _excited(x, mean(x, [1, 2])),
        reshape=lambda x: _excited(x, op.Reshape(op.Mean(x, [1, 2]), [-1, 1, 1, 3])),
    ),
    "channels-first-conv": block(
        (2, 3, 4, 5),
        inside=lambda x: channels_last(x, lambda y: op.Relu(_bias(_conv(y)))),
        outside=lambda x: op.Relu(channels_last(x, _conv) + weight("bias", 4, 1, 1)),
        torch=lambda x: op.Relu(_torch_conv(x) + op.Reshape(weight("bias", 4), [1, 4, 1, 1])),
    ),
    "channels-first-conv-batch-norm": block(
        (2, 3, 4, 5),
        fused=lambda x: norms.fused_batch_norm(channels_last(x, _conv), 4, "V3", "NCHW"),
        torch=lambda x: norms.divided(channels_last(x, _conv), *norms.statistics(1, 4, 1, 1)),
    ),
    "channels-first-conv-pool": block(
        (2, 2, 3, 4),
        each_wrapped=lambda x: channels_last(
            op.Relu(channels_last(op.Pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), _narrow_conv)),
            lambda y: _pool("MaxPool", y),
        ),
        wrapped_once=lambda x: channels_last(x, lambda y: _pool("MaxPool", op.Relu(_explicit(y)))),
    ),
}

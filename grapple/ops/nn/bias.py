"""A bias per channel, and its gradient."""

import numpy as np

from grapple.model.dtypes import NUMBERS, Array, Computed
from grapple.model.tensors import Shape
from grapple.ops.nn.windows import FORMAT_2D, channels_first
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, same_dim


def channel_axis(data_format: str) -> int:
    """Whatever the tensor's rank."""
    return 1 if channels_first(data_format) else -1


def per_channel(vector: Array, x: Array, data_format: str) -> Array:
    """A vector with one value per channel, shaped to broadcast with `x`."""
    require(x.ndim >= 2, "the input must have a rank of at least 2")
    channels = x.shape[channel_axis(data_format)]
    if vector.shape != (channels,):
        raise ValueError(f"{channels} channels need a vector, not shape {list(vector.shape)}")
    return vector.reshape(channels, *[1] * (x.ndim - 2)) if channels_first(data_format) else vector


def channel_sums(x: Array, data_format: str) -> Computed:
    require(x.ndim >= 2, "the input must have a rank of at least 2")
    kept = channel_axis(data_format) % x.ndim
    wide = widen(x)
    return np.add.reduce(wide, tuple([axis for axis in range(x.ndim) if axis != kept]), wide.dtype)


def _biased_shape(x: Static, bias: Static, *, data_format: str) -> Shape:
    _check_rank(x, data_format)
    if x.shape is None:
        return None
    dims, axis = list(x.shape), channel_axis(data_format)
    dims[axis] = same_dim("the numbers of channels and of biases", dims[axis], bias.dim(0))
    return tuple(dims)


def _check_rank(x: Static, data_format: str) -> None:
    require(x.rank != 2 or not channels_first(data_format), "NCHW needs a rank of at least 3")


def _draw_format(d: Draw, x: Array) -> str:
    return "NCHW" if d.flip(0.25) and x.ndim > 2 else "NHWC"


def _format_fits(x: Array, *_: Array, data_format: str) -> bool:
    """TensorFlow's kernel takes a channels-first matrix, but only where import can't see one."""
    return x.ndim > 2 or not channels_first(data_format)


def _bias_noise(x: Array, bias: Array, *, data_format: str) -> Computed:
    return magnitude(x) + per_channel(magnitude(bias), x, data_format)


def _make_bias_add(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    data_format = _draw_format(d, x)
    return Sample(x, d.tensor((x.shape[channel_axis(data_format)],)), data_format=data_format)


@op(
    "BiasAdd",
    "value: T, bias: T -> output: T",
    T=NUMBERS,
    data_format=FORMAT_2D,
    ranks={"value": at_least(2), "bias": 1},
    infer=_biased_shape,
    make=_make_bias_add,
    noise=_bias_noise,
    defined=_format_fits,
    family="add",
)
def bias_add(x: Array, bias: Array, *, data_format: str) -> Computed:
    return x + per_channel(bias, x, data_format)


def _make_bias_add_v1(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    return Sample(x, d.tensor(x.shape[-1:]))


@op(
    "BiasAddV1",
    "value: T, bias: T -> output: T",
    T=NUMBERS,
    ranks={"value": at_least(2), "bias": 1},
    infer=lambda x, bias: _biased_shape(x, bias, data_format="NHWC"),
    make=_make_bias_add_v1,
    noise=lambda x, bias: _bias_noise(x, bias, data_format="NHWC"),
    family="add",
)
def bias_add_v1(x: Array, bias: Array) -> Computed:
    return bias_add(x, bias, data_format="NHWC")


def _gradient_shape(gradient: Static, *, data_format: str) -> Shape:
    _check_rank(gradient, data_format)
    return (gradient.dim(channel_axis(data_format)),)


def _gradient_noise(gradient: Array, *, data_format: str) -> Array:
    total = channel_sums(gradient.astype(np.result_type(widen(gradient), np.float64)), data_format)
    terms = gradient.size // max(total.size, 1)
    return sum_noise(channel_sums(magnitude(gradient), data_format), total, terms)


@op(
    "BiasAddGrad",
    "out_backprop: T -> output: T",
    T=NUMBERS,
    data_format=FORMAT_2D,
    ranks={"out_backprop": at_least(2)},
    infer=_gradient_shape,
    make=lambda d: Sample(x := d.operand(min_rank=2), data_format=_draw_format(d, x)),
    defined=_format_fits,
    noise=_gradient_noise,
)
def bias_add_grad(gradient: Array, *, data_format: str) -> Computed:
    return channel_sums(gradient, data_format).astype(gradient.dtype, copy=False)

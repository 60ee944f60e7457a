"""The ops of convolutions and their gradients.

Each is linear in two inputs, so its noise is the same convolution of their magnitudes.
"""

from collections.abc import Callable
from math import prod
from operator import gt
from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, Array, Group
from grapple.model.tensors import Shape
from grapple.ops.nn import windows
from grapple.ops.nn.bias import channel_axis
from grapple.ops.nn.convolving import (
    convolve,
    convolve_3d,
    convolve_depthwise,
    count_groups,
    depthwise_filter_gradient,
    depthwise_input_gradient,
    filter_gradient,
    filter_gradient_3d,
    input_gradient,
    input_gradient_3d,
    window_of,
)
from grapple.ops.nn.windows import Ints, Sliding, channels_last
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_dim, shape_from_value, size_of
from grapple.ops.signature import INDEX, Attr

ATTRS_2D: dict[str, Any] = {
    "strides": list[int],
    "padding": windows.ANY_PADDING,
    "explicit_paddings": windows.NO_INTS,
    "data_format": windows.FORMAT_2D,
    "dilations": (1, 1, 1, 1),
}
ATTRS_3D: dict[str, Any] = {
    "strides": Attr("list(int)", minimum=5),
    "padding": windows.PADDING,
    "data_format": windows.FORMAT_3D,
    "dilations": (1, 1, 1, 1, 1),
}


def _shape(x: Static, filter: Static, sliding: Sliding, channels: int | None) -> Shape:
    rank = len(sliding.data_format)
    dims = windows.dims_channels_last(x.dims(rank), sliding.data_format)
    sizes = filter.dims(rank)[:-2]
    if not sliding.is_spatial():
        return None
    output = sliding.static_output(dims[1:-1], sizes)
    return windows.dims_to_format((dims[0], *output, channels), sliding.data_format)


def _depth(x: Static, sliding: Sliding) -> int | None:
    return x.dims(len(sliding.data_format))[channel_axis(sliding.data_format)]


def _convolution_shape(x: Static, filter: Static, sliding: Sliding) -> Shape:
    channels, (depth, filters) = _depth(x, sliding), filter.dims(len(sliding.data_format))[-2:]
    if channels is not None and depth is not None:
        count_groups(channels, (depth, filters or 0))
    return _shape(x, filter, sliding, filters)


def imported_3d_shape(x: Static, filter: Static, sliding: Sliding) -> Shape:
    """Import mixes up the dilations of the height and the width."""
    gaps = list(windows.dims_channels_last(sliding.dilations or (), sliding.data_format))
    gaps[2:4] = gaps[3], gaps[2]
    swapped: Any = windows.dims_to_format(tuple(gaps), sliding.data_format)
    return _convolution_shape(x, filter, sliding._replace(dilations=swapped))


def _depthwise_needs_onednn(sliding: Sliding) -> bool:
    return sliding.is_channels_first_or_dilated() or len(set(sliding.strides[1:3])) > 1


def _depthwise_shape(x: Static, filter: Static, sliding: Sliding) -> Shape:
    same_dim("the depths of the input and the filter", _depth(x, sliding), filter.dims(4)[2])
    return _shape(x, filter, sliding, size_of(filter.dims(4)[2:]))


def _input_gradient_shape(sizes: Static, filter: Static, dy: Static, sliding: Sliding) -> Shape:
    same_dim("the numbers of filters and of gradients", filter.dims(4)[3], _depth(dy, sliding))
    require(sizes.dim(0) in (2, 4, None), "input_sizes must hold 2 or 4 sizes")
    dims = shape_from_value(sizes) or ()
    return (dy.dim(0), *(dims[1:] if len(dims) == 4 else (None,) * 3))


def _stated_shape(position: int) -> Callable[..., Shape]:
    """The shape rule of a gradient whose input at `position` spells out the result's shape."""

    def infer(*arguments: Any) -> Shape:
        stated = Static(None, shape_from_value(arguments[position]))
        return stated.dims(len(arguments[-1].data_format))

    return infer


def _spreads_alike(x: Array, filter: Array) -> bool:
    """Whether all kernels carry a NaN or an infinity to the same results.

    oneDNN lets one leak into neighbouring bfloat16 results. And an infinity turns into NaN or not,
    as the other terms overflow or not.
    """
    bound = windows.largest_finite(x) * windows.largest_finite(filter) * prod(filter.shape[:-1])
    return not dtypes.is_bfloat16(x.dtype) and bound < dtypes.limits(x.dtype).max


def _convolution_defined(x: Array, filter: Array, sliding: Sliding) -> bool:
    """oneDNN skips the padding where TensorFlow's own kernel multiplies the filter by its zeros.

    The two also part ways over an empty filter, which only oneDNN refuses.
    """
    x = channels_last(x, sliding.data_format)
    if not filter.size:
        return False
    window = window_of(x.shape, filter.shape, sliding)
    if not x.size or 0 in window.output:
        return x.dtype in (dtypes.float64, dtypes.int32)  # oneDNN gets the shape wrong.
    if window.misplaced(sliding.padding):
        return False
    if x.ndim == 5 and dtypes.is_bfloat16(x.dtype) and any(map(gt, window.sizes, x.shape[1:])):
        return False  # oneDNN loses terms.
    if np.isfinite(filter).all():
        return bool(np.isfinite(x).all()) or _spreads_alike(x, filter)
    return window.padded == x.shape[1:-1] and _spreads_alike(x, filter)


def _gradient_defined(first: Array, second: Array, gradient: Array, _: Sliding) -> bool:
    """Kernels differ in which zeros they multiply by: of padding, strides and unused lanes."""
    return all(t.size and np.isfinite(t).all() for t in (first, second, gradient))


def _filter_gradient_defined(x: Array, sizes: Array, gradient: Array, sliding: Sliding) -> bool:
    """With strides, oneDNN's bfloat16 kernel now and then gives NaN or noise for finite inputs."""
    unsteady = dtypes.is_bfloat16(x.dtype) and max(sliding.strides) > 1
    return not unsteady and _gradient_defined(x, sizes, gradient, sliding)


def draw_convolution(d: Draw, x: Array, groups: int = 1) -> Sample:
    """TensorFlow's own kernel has no dilation or explicit padding in three dimensions."""
    sizes, attrs = windows.draw_window(d, x, explicit=x.ndim == 4, dilated=x.ndim == 4)
    filters = groups * d.integer(1, 3 if groups == 1 else 2)
    return Sample(x, d.tensor((*sizes, x.shape[-1] // groups, filters)), **attrs)


def _make_conv2d(d: Draw) -> Sample:
    x = d.operand(4, empty=False)
    divisors = [n for n in range(2, 7) if not x.shape[3] % n]
    return draw_convolution(d, x, d.choice(divisors) if divisors and d.flip(0.25) else 1)


def make_depthwise(d: Draw, explicit: bool = True) -> Sample:
    x = d.operand(4, empty=False)
    sizes, attrs = windows.draw_window(d, x, explicit=explicit, square=True)
    return Sample(x, d.tensor((*sizes, x.shape[3], d.choice((1, 1, 2)))), **attrs)


def _make_input_gradient(d: Draw) -> Sample:
    """Works back from the operand, which is the gradient, to an image that fits it."""
    gradient, channels = d.operand(4, empty=False), d.integer(1, 3)
    sizes, extents, attrs = windows.draw_source(d, gradient)
    shape = extents if d.flip(0.1) else (gradient.shape[0], *extents, channels)
    filter = d.tensor((*sizes, channels, gradient.shape[3]))
    return Sample(np.array(shape, dtypes.int32), filter, gradient, **attrs)


def _make_filter_gradient(d: Draw) -> Sample:
    x, filters = d.operand(4, empty=False), d.integer(1, 3)
    sizes, attrs = windows.draw_window(d, x, explicit=True)
    gradient = d.tensor((x.shape[0], *windows.drawn_window(x, sizes, attrs).output, filters))
    return Sample(x, np.array((*sizes, x.shape[3], filters), dtypes.int32), gradient, **attrs)


def _make_depthwise_gradient(d: Draw, of_filter: bool) -> Sample:
    sample = make_depthwise(d)
    (x, filter), attrs = sample.inputs, sample.attrs
    output = windows.drawn_window(x, filter.shape[:2], attrs).output
    gradient = d.tensor((len(x), *output, prod(filter.shape[2:])))
    if of_filter:
        return Sample(x, np.array(filter.shape, dtypes.int32), gradient, **attrs)
    return Sample(np.array(x.shape, dtypes.int32), filter, gradient, **attrs)


def _convolution(
    name: str,
    arguments: str,
    kernel: Callable[..., Array],
    infer: Callable[..., Shape],
    defined: Callable[..., bool],
    terms: Callable[..., int],
    onednn: Callable[[Sliding], bool],
    imported: Callable[..., Shape] | None = None,
    **fields: Any,
) -> None:
    """Registers functions that take the inputs and a `Sliding`. `terms` is the length of a sum."""

    def checked(*arguments: Any) -> Array:
        if onednn(arguments[-1]):
            windows.require_onednn_type(arguments[-2].dtype)
        return kernel(*arguments)

    def given_sliding(function: Callable[..., Any]) -> Callable[..., Any]:
        def plain(*xs: Any, strides: Ints, padding: str, data_format: str, dilations: Ints) -> Any:
            return function(*xs, Sliding(strides, padding, data_format, (), dilations))

        def explicit(
            *xs: Any,
            strides: Ints,
            padding: str,
            data_format: str,
            explicit_paddings: Ints,
            dilations: Ints,
        ) -> Any:
            sliding = Sliding(strides, padding, data_format, explicit_paddings, dilations)
            return function(*xs, sliding)

        return explicit if "explicit_paddings" in fields else plain

    def noise(*arguments: Any) -> Array:
        *inputs, sliding = arguments
        sizes = [np.abs(x) if x.dtype.kind == "i" else magnitude(x) for x in inputs]
        total = kernel(*map(widen, inputs), sliding)
        return sum_noise(kernel(*sizes, sliding), total, terms(*inputs))

    op(
        name,
        f"{arguments} -> output: T",
        infer=given_sliding(infer),
        noise=given_sliding(noise),
        defined=given_sliding(defined),
        imported=given_sliding(imported or infer),
        onednn=given_sliding(lambda *arguments: onednn(arguments[-1])),
        **{"T": FLOATS, "family": "conv", **fields},
    )(given_sliding(checked))


_convolution(
    "Conv2D",
    "input: T, filter: T",
    convolve,
    _convolution_shape,
    _convolution_defined,
    lambda _, filter: prod(filter.shape[:-1]),
    Sliding.is_channels_first,
    make=_make_conv2d,
    T=Group(FLOATS, dtypes.int32),
    use_cudnn_on_gpu=True,
    **ATTRS_2D,
)
_convolution(
    "Conv3D",
    "input: T, filter: T",
    convolve_3d,
    _convolution_shape,
    _convolution_defined,
    lambda _, filter: prod(filter.shape[:-1]),
    Sliding.is_channels_first_or_dilated,
    imported=imported_3d_shape,
    make=lambda d: draw_convolution(d, d.operand(5, empty=False)),
    **ATTRS_3D,
)
_convolution(
    "DepthwiseConv2dNative",
    "input: T, filter: T",
    convolve_depthwise,
    _depthwise_shape,
    _convolution_defined,
    lambda _, filter: prod(filter.shape[:2]),
    _depthwise_needs_onednn,
    make=make_depthwise,
    **ATTRS_2D,
)
_convolution(
    "Conv2DBackpropInput",
    "input_sizes: int32, filter: T, out_backprop: T",
    input_gradient,
    _input_gradient_shape,
    _gradient_defined,
    lambda _, filter, __: prod(filter.shape[:2]) * filter.shape[3],
    Sliding.is_channels_first_or_dilated,
    make=_make_input_gradient,
    promised=lambda sizes, filter, gradient: len(sizes) == 4,
    ranks={"input_sizes": 1},
    T=Group(FLOATS, dtypes.int32),
    use_cudnn_on_gpu=True,
    **ATTRS_2D,
)
_convolution(
    "Conv2DBackpropFilter",
    "input: T, filter_sizes: int32, out_backprop: T",
    filter_gradient,
    _stated_shape(1),
    _filter_gradient_defined,
    lambda _, sizes, gradient: gradient.size // max(int(sizes[3]), 1),
    Sliding.is_channels_first_or_dilated,
    make=_make_filter_gradient,
    ranks={"filter_sizes": 1},
    use_cudnn_on_gpu=True,
    **ATTRS_2D,
)
_convolution(
    "DepthwiseConv2dNativeBackpropInput",
    "input_sizes: int32, filter: T, out_backprop: T",
    depthwise_input_gradient,
    _stated_shape(0),
    _gradient_defined,
    lambda _, filter, __: prod(filter.shape[:2]) * filter.shape[3],
    _depthwise_needs_onednn,
    make=lambda d: _make_depthwise_gradient(d, of_filter=False),
    ranks={"input_sizes": 1},
    **ATTRS_2D,
)
_convolution(
    "DepthwiseConv2dNativeBackpropFilter",
    "input: T, filter_sizes: int32, out_backprop: T",
    depthwise_filter_gradient,
    _stated_shape(1),
    _filter_gradient_defined,
    lambda _, sizes, gradient: gradient.size // max(int(sizes[2:].prod()), 1),
    _depthwise_needs_onednn,
    make=lambda d: _make_depthwise_gradient(d, of_filter=True),
    ranks={"filter_sizes": 1},
    **ATTRS_2D,
)
_convolution(
    "Conv3DBackpropInputV2",
    "input_sizes: Tshape, filter: T, out_backprop: T",
    input_gradient_3d,
    _stated_shape(0),
    _gradient_defined,
    lambda _, filter, __: prod(filter.shape[:3]) * filter.shape[4],
    Sliding.is_channels_first_or_dilated,
    ranks={"input_sizes": 1},
    Tshape=INDEX,
    **ATTRS_3D,
)
_convolution(
    "Conv3DBackpropFilterV2",
    "input: T, filter_sizes: int32, out_backprop: T",
    filter_gradient_3d,
    _stated_shape(1),
    _filter_gradient_defined,
    lambda _, sizes, gradient: gradient.size // max(int(sizes[4]), 1),
    Sliding.is_channels_first_or_dilated,
    ranks={"filter_sizes": 1},
    **ATTRS_3D,
)

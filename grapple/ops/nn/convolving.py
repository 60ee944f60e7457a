"""The arithmetic of convolutions and of their gradients."""

from collections.abc import Iterator
from math import prod

import numpy as np

from grapple import limits
from grapple.errors import UnsupportedError
from grapple.model.dtypes import Array
from grapple.ops.array.index_inputs import read_sizes
from grapple.ops.nn import windows
from grapple.ops.nn.bias import channel_axis
from grapple.ops.nn.windows import Ints, Sliding, Window, channels_last, to_format
from grapple.ops.numerics import require, widen

# How many elements of patches are copied at a time: few enough to stay in the cache.
_BLOCK = 1 << 18


def window_of(x_shape: Ints, filter_shape: Ints, sliding: Sliding) -> Window:
    require(len(filter_shape) == len(x_shape), "the filter must have the rank of the input")
    window = windows.place(x_shape[1:-1], filter_shape[:-2], sliding)
    window.check_work(x_shape, prod(filter_shape))
    return window


def count_groups(channels: int, filter_shape: Ints) -> int:
    depth, filters = filter_shape[-2:]
    require(
        depth and channels and not channels % depth, "the filter's depth must divide the input's"
    )
    groups = channels // depth
    require(not filters % groups, f"{filters} filters can't be shared among {groups} groups")
    return groups


def _blocks(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Indices that cut the patches into runs of images, or of one image's rows."""
    batch, height = patches.shape[:2]
    rows = max(_BLOCK // max(prod(patches.shape[2:]), 1), 1)
    images = max(rows // max(height, 1), 1)
    for image in range(0, batch, images):
        for row in range(0, height, rows):
            yield np.s_[image : image + images, row : row + rows]


def _by_group(patches: Array, cells: int, groups: int) -> Array:
    """One matrix per group, with a row per place of the window."""
    depth = patches.shape[-1] // groups
    limits.check_tensor_size(patches.shape, patches.itemsize)
    split = patches.reshape(-1, cells, groups, depth)
    return split.transpose(2, 0, 1, 3).reshape(groups, -1, cells * depth)


def _split_filters(x: Array, groups: int) -> Array:
    """A tensor whose last axis counts filters, as one matrix per group."""
    return x.reshape(prod(x.shape[:-1]), groups, x.shape[-1] // groups).transpose(1, 0, 2)


def convolve(x: Array, filter: Array, sliding: Sliding) -> Array:
    x = channels_last(x, sliding.data_format)
    window = window_of(x.shape, filter.shape, sliding)
    groups = count_groups(x.shape[-1], filter.shape)
    wide, weights = widen(x), _split_filters(widen(filter), groups)
    patches, result = window.patches(wide), window.result(wide, filter.shape[-1])
    for block in _blocks(patches):
        rows = _by_group(patches[block], prod(window.sizes), groups)
        np.matmul(rows, weights, out=_split_filters(result[block], groups))
    return to_format(result.astype(x.dtype, copy=False), sliding.data_format)


def convolve_3d(x: Array, filter: Array, sliding: Sliding) -> Array:
    depth = channels_last(x, sliding.data_format).shape[-1]
    require(filter.shape[-2:-1] == (depth,), "the filter's depth must be the input's")
    return convolve(x, filter, sliding)


def convolve_depthwise(x: Array, filter: Array, sliding: Sliding) -> Array:
    x = channels_last(x, sliding.data_format)
    window = window_of(x.shape, filter.shape, sliding)
    require(x.shape[3] == filter.shape[2], "the filter's depth must be the input's")
    result = window.result(x, prod(filter.shape[2:]))
    patches, weights = window.patches(widen(x)), widen(filter)
    if filter.shape[3] == 1 and window.strides[1] == 1:  # A whole row is then one loop.
        rows = patches.transpose(0, 1, 3, 4, 2, 5)
        rows = rows.reshape(*rows.shape[:4], prod(rows.shape[4:]))
        products = np.einsum("nhijk,ijk->nhk", rows, np.tile(weights[..., 0], window.output[1]))
    else:
        products = np.einsum("nhwijc,ijcm->nhwcm", patches, weights)
    result[...] = products.reshape(result.shape)
    return to_format(result, sliding.data_format)


def _gradient_window(
    x_shape: Ints, filter_shape: Ints, gradient: Array, sliding: Sliding
) -> tuple[Window, int]:
    require(min(x_shape + filter_shape) >= 0, "a size can't be negative")
    window = window_of(x_shape, filter_shape, sliding)
    wanted = (x_shape[0], *window.output, filter_shape[-1])
    require(gradient.shape == wanted, "out_backprop must have the shape of the convolution")
    return window, count_groups(x_shape[-1], filter_shape)


def input_gradient(sizes: Array, filter: Array, gradient: Array, sliding: Sliding) -> Array:
    rank = len(sliding.data_format)
    require(sizes.shape in ((2,), (rank,)), f"input_sizes must hold 2 or {rank} sizes")
    gradient = channels_last(gradient, sliding.data_format)
    if len(sizes) == 2:
        shape = (gradient.shape[0], *sizes.tolist(), filter.shape[2])
    else:
        shape = windows.dims_channels_last(sizes.tolist(), sliding.data_format)
    window, groups = _gradient_window(shape, filter.shape, gradient, sliding)
    rows, spread = _split_filters(widen(gradient), groups), (*gradient.shape[:-1], shape[-1])
    result = window.canvas(shape, rows.dtype)
    for tap, cell in zip(
        window.taps(), widen(filter).reshape(prod(window.sizes), *filter.shape[-2:])
    ):
        products = rows @ _split_filters(cell, groups).transpose(0, 2, 1)
        result[tap] += products.transpose(1, 0, 2).reshape(spread)
    return to_format(result[:, *window.interior], sliding.data_format).astype(filter.dtype)


def filter_gradient(x: Array, sizes: Array, gradient: Array, sliding: Sliding) -> Array:
    require(sizes.shape == (len(sliding.data_format),), "filter_sizes must hold a size per axis")
    dtype = x.dtype
    x, gradient = (channels_last(widen(t), sliding.data_format) for t in (x, gradient))
    shape = tuple(sizes.tolist())
    window, groups = _gradient_window(x.shape, shape, gradient, sliding)
    limits.check_tensor_size(shape, x.itemsize)
    result, patches = np.zeros(shape, x.dtype), window.patches(x)
    for block in _blocks(patches):
        columns = _by_group(patches[block], prod(window.sizes), groups).transpose(0, 2, 1)
        products = columns @ _split_filters(gradient[block], groups)
        result += products.transpose(1, 0, 2).reshape(shape)
    return result.astype(dtype, copy=False)


def _as_groups(shape: Ints, channels: int, sliding: Sliding) -> Ints:
    """A depthwise filter is that of a convolution with a group for each channel."""
    if any(gap != 1 for gap in sliding.dilations or ()):
        raise UnsupportedError("TensorFlow's CPU kernel ignores the dilations of this gradient")
    require(len(shape) == 4 and shape[2] == channels, "the filter's depth must be the input's")
    return *shape[:2], 1, channels * shape[3]


def depthwise_input_gradient(sizes: Array, filter: Array, dy: Array, sliding: Sliding) -> Array:
    require(sizes.shape == (4,), "input_sizes must hold 4 sizes")
    shape = _as_groups(filter.shape, sizes[channel_axis(sliding.data_format)], sliding)
    return input_gradient(sizes, filter.reshape(shape), dy, sliding)


def depthwise_filter_gradient(x: Array, sizes: Array, dy: Array, sliding: Sliding) -> Array:
    shape = read_sizes(sizes, "filter_sizes")
    grouped = _as_groups(shape, channels_last(x, sliding.data_format).shape[-1], sliding)
    return filter_gradient(x, np.array(grouped), dy, sliding).reshape(shape)


def input_gradient_3d(sizes: Array, filter: Array, dy: Array, sliding: Sliding) -> Array:
    depth = read_sizes(sizes, "input_sizes", 5)[channel_axis(sliding.data_format)]
    require(filter.shape[3:4] == (depth,), "the filter's depth must be the input's")
    return input_gradient(sizes, filter, dy, sliding)


def filter_gradient_3d(x: Array, sizes: Array, dy: Array, sliding: Sliding) -> Array:
    depth = channels_last(x, sliding.data_format).shape[-1]
    require(
        read_sizes(sizes, "filter_sizes", 5)[3] == depth, "the filter's depth must be the input's"
    )
    return filter_gradient(x, sizes, dy, sliding)

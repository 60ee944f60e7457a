"""The ops that TensorFlow's `optimize_for_inference` writes or looks for.

None has a recipe: no model of today has them, so the generator leaves them out.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, Array, Computed
from grapple.model.tensors import Shape
from grapple.ops.array.padding import mirror_pad
from grapple.ops.nn import batch_norm, windows
from grapple.ops.nn.convolving import convolve
from grapple.ops.nn.images import interpolate, resized_shape, sample_positions
from grapple.ops.nn.windows import Ints, Sliding
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import op
from grapple.ops.shapes import Static, same_dim, unify
from grapple.ops.signature import choice

_NO_BFLOAT16 = (dtypes.float32, dtypes.float64, dtypes.float16)
# How many elements of the padded image TensorFlow's kernel keeps at a time.
_CACHE = 8 << 20


def _first_image(x: Array) -> Array:
    """The kernel caches the rows that it has padded, and never empties the cache between images.

    So each image of a batch gets the result of the first.
    """
    require(x.ndim == 4 and x.size, "the input must have rank 4, and can't be empty")
    return x[:1]


def _pad_and_convolve(
    image: Array, paddings: Array, filter: Array, mode: str, sliding: Sliding
) -> Array:
    require(paddings.shape == (4, 2), "paddings must have shape [4, 2]")
    require(not paddings[::3].any(), "the batch and the channels can't be padded")
    require(filter.ndim == 4 and filter.shape[2] == image.shape[3], "the filter's depth must fit")
    image = mirror_pad(image, paddings, mode=mode)
    window = windows.place(image.shape[1:3], filter.shape[:2], sliding)
    require(min(*window.output, filter.shape[3]) > 0, "the result can't be empty")
    # Where strides leave cells unread, Conv2D leaves them at the end. This centres the windows.
    starts = []
    for extent, size, stride, count in zip(
        image.shape[1:3], window.sizes, window.strides, window.output
    ):
        unread = extent - (count - 1) * stride - size
        starts.append(max(unread - (sliding.padding == "VALID"), 0) // 2)
    read = window.pad(image)[:, starts[0] :, starts[1] :]
    return convolve(read, filter, sliding._replace(padding="VALID"))


def _fused_shape(x: Static, paddings: Static, filter: Static, sliding: Sliding) -> Shape:
    unify([paddings.shape, (4, 2)])
    margins, dims = paddings.ints(), list(x.dims(4))
    if margins is None:
        dims = [None] * 4
    else:
        require(min(margins) >= 0, "paddings can't be negative")
        dims = [d if d is None else d + sum(margins[2 * i : 2 * i + 2]) for i, d in enumerate(dims)]
    *sizes, depth, filters = filter.dims(4)
    same_dim("the depths of the input and the filter", dims[3], depth)
    require(len(sliding.strides) == 4, "strides must have 4 entries")
    spatial = sliding._replace(strides=(1, *sliding.strides[1:3], 1))  # Import ignores the others.
    return dims[0], *spatial.static_output(tuple(dims[1:3]), tuple(sizes)), filters


def _resized_shape(x: Static, size: Static) -> Static:
    unify([size.shape, (2,)])
    return Static(x.dtype, resized_shape(x, size))


def _resize(image: Array, size: Array, align_corners: bool, sign: int) -> Computed:
    """Unlike ResizeBilinear, which works in float32, this keeps the image's dtype."""
    return interpolate(
        widen(image), sample_positions(image, size, align_corners, False), False, sign
    )


def _fused_defined(x: Array, *rest: Array) -> bool:
    """A cache that overflows holds a mix of images. And each sum may overflow in its own way."""
    *size, paddings, filter = rest
    extents = (size[0] if size else np.array(x.shape[1:3])) + paddings[1:3].sum(1)
    if len(x) > 1 and prod((2 * extents + filter.shape[:2]).tolist()) * x.shape[3] > _CACHE:
        return False
    bound = 2 * magnitude(x[:1]).max() * max(magnitude(filter).sum(), 1)
    return bool(bound < dtypes.limits(x.dtype).max)


def _fused(name: str, arguments: str, **attrs: Any) -> None:
    """Registers a convolution whose arguments may have a `size` to resize the images to."""

    def compute(sign: int, x: Array, *rest: Array, how: tuple[str, Sliding, bool]) -> Array:
        (*size, paddings, filter), (mode, sliding, align_corners) = rest, how
        image = _first_image(x)
        if size:
            image = _resize(image, size[0], align_corners, sign).astype(x.dtype)
        return _pad_and_convolve(image, paddings, filter, mode, sliding).repeat(len(x), 0)

    def kernel(*inputs: Array, how: Any) -> Array:
        return compute(-1, *inputs, how=how)

    def noise(x: Array, *rest: Array, how: Any) -> Array:
        *middle, filter = rest
        sizes = compute(1, magnitude(x), *middle, magnitude(filter), how=how)
        return sum_noise(sizes, kernel(x, *rest, how=how), prod(filter.shape[:3]))

    def infer(x: Static, *rest: Static, how: Any) -> Shape:
        *size, paddings, filter = rest
        return _fused_shape(_resized_shape(x, size[0]) if size else x, paddings, filter, how[1])

    def given_attrs(function: Callable[..., Any]) -> Callable[..., Any]:
        def resizing(
            *xs: Any, mode: str, strides: Ints, padding: str, resize_align_corners: bool
        ) -> Any:
            return function(
                *xs, how=(mode, Sliding(strides, padding, "NHWC"), resize_align_corners)
            )

        def plain(*xs: Any, mode: str, strides: Ints, padding: str) -> Any:
            return function(*xs, how=(mode, Sliding(strides, padding, "NHWC"), False))

        return resizing if "resize_align_corners" in attrs else plain

    op(
        name,
        f"input: T, {arguments}, filter: T -> output: T",
        mode=choice("REFLECT", "SYMMETRIC"),
        strides=list[int],
        padding=windows.PADDING,
        infer=given_attrs(infer),
        noise=given_attrs(noise),
        defined=_fused_defined,
        **attrs,
    )(given_attrs(kernel))


_fused("FusedPadConv2D", "paddings: int32", T=FLOATS)
_fused(
    "FusedResizeAndPadConv2D",
    "size: int32, paddings: int32",
    T=_NO_BFLOAT16,
    resize_align_corners=False,
)


def _global_shape(x: Static, *vectors: Static) -> Shape:
    *leading, channels = x.dims(4)
    return *leading, same_dim("the numbers of channels", channels, *[v.dims(1)[0] for v in vectors])


def _as_batch_norm(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls a function of `batch_norm.py` on this op's inputs and attrs."""

    def adapted(
        x: Array, *vectors: Array, variance_epsilon: float, scale_after_normalization: bool
    ) -> Any:
        mean, variance, beta, gamma = vectors
        require(x.ndim == 4, "the input must have rank 4")
        require(all(v.shape == (mean.size,) for v in vectors), "expected vectors of one length")
        # Only import looks at the channels. The kernel cuts the input into rows of that length.
        rows = x.reshape(-1, 1, 1, mean.size)
        mode = batch_norm.Mode(float(x.dtype.type(variance_epsilon)), "NHWC")
        scale = gamma if scale_after_normalization else np.ones_like(gamma)
        result = function(mode, rows, scale, beta, mean, variance)
        return result if isinstance(result, bool) else result.reshape(x.shape)

    return adapted


def _global_defined(mode: batch_norm.Mode, x: Array, *vectors: Array) -> bool:
    """Each step is rounded to the dtype, so in float16 one may overflow though the result fits."""
    gaps = magnitude(x) + magnitude(vectors[2])
    steps = gaps, batch_norm.normalize_noise(mode, np.maximum(gaps, 1), *vectors)
    fits = all((step < dtypes.limits(x.dtype).max).all() for step in steps)
    return fits and batch_norm.normalize_defined(mode, x, *vectors)


op(
    "BatchNormWithGlobalNormalization",
    "t: T, m: T, v: T, beta: T, gamma: T -> result: T",
    T=_NO_BFLOAT16,
    family="batchnorm",
    variance_epsilon=float,
    scale_after_normalization=bool,
    retired=9,
    infer=_global_shape,
    noise=_as_batch_norm(batch_norm.normalize_noise),
    defined=_as_batch_norm(_global_defined),
)(_as_batch_norm(batch_norm.normalize))

"""Resizing images."""

from typing import Any

import numpy as np

from grapple import limits
from grapple.model import dtypes, tensors
from grapple.model.dtypes import FLOATS, SIGNED, Array, Computed, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_sizes
from grapple.ops.math.accumulation import running_sum_noise
from grapple.ops.numerics import magnitude, require, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static


def resized_shape(images: Static, size: Static) -> Shape:
    batch, _, _, channels = images.dims(4)
    require(size.dim(0) in (2, None), "size must hold 2 numbers")
    height, width = [n if n >= 0 else None for n in size.ints() or (-1, -1)]
    return batch, height, width, channels


def _make_resize(d: Draw) -> Sample:
    x = d.operand(4, empty=False)
    size = [d.choice((n, n, min(2 * n, 6), d.integer(1, 6))) for n in x.shape[1:3]]
    roll = d.random()
    return Sample(
        x, np.array(size, dtypes.int32), align_corners=roll < 0.3, half_pixel_centers=roll > 0.6
    )


RESIZE: dict[str, Any] = {
    "T": Group(FLOATS, SIGNED, dtypes.uint8, dtypes.uint16),
    "align_corners": False,
    "half_pixel_centers": False,
    "ranks": {"size": 1},
    "infer": resized_shape,
    "make": _make_resize,
}


def sample_positions(images: Array, size: Array, align_corners: bool, centred: bool) -> list[Array]:
    """Where each new row and each new column lies in the image, rounded as in TensorFlow."""
    require(images.ndim == 4 and size.shape == (2,), "expected images of rank 4 and two sizes")
    require(min(*images.shape[1:], *size) > 0, "neither image can be empty")
    require(not (align_corners and centred), "align_corners rules out half_pixel_centers")
    limits.check_tensor_size((len(images) or 1, *size, images.shape[3]), max(images.itemsize, 4))
    extents = zip(images.shape[1:3], size.tolist())
    return [axis_positions(old, new, align_corners, centred) for old, new in extents]


def axis_scale(old: int, new: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and new > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def axis_positions(old: int, new: int, align_corners: bool, centred: bool) -> Array:
    scale = axis_scale(old, new, align_corners)
    return np.asarray((np.arange(new, dtype=np.float32) + 0.5 * centred) * scale)


def interpolate(x: Array, positions: list[Array], centred: bool, sign: int) -> Computed:
    """Along the width and then the height. With `sign=1` nothing cancels, which gives the noise."""
    for axis in 2, 1:
        position, last = positions[axis - 1] - 0.5 * centred, x.shape[axis] - 1
        floor = np.floor(position)
        below = x.take(np.maximum(floor.astype(int), 0), axis, mode="clip")
        above = x.take(np.minimum(np.ceil(position).astype(int), last), axis)
        x = below + (above + sign * below) * (position - floor).reshape(-1, *[1] * (3 - axis))
    return x


def _bilinear_noise(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Computed:
    positions = sample_positions(images, size, align_corners, half_pixel_centers)
    return interpolate(magnitude(images), positions, half_pixel_centers, 1)


@op(
    "ResizeBilinear",
    "images: T, size: int32 -> resized_images: float32",
    noise=_bilinear_noise,
    **RESIZE,
)
def resize_bilinear(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Computed:
    positions = sample_positions(images, size, align_corners, half_pixel_centers)
    x = images.astype(np.float32, copy=False)
    # TensorFlow only casts an image of the right size, so its infinities don't become NaN.
    if list(x.shape[1:3]) == size.tolist():
        return x
    return interpolate(x, positions, half_pixel_centers, -1)


def _nearest(position: Array, align_corners: bool) -> Array:
    return (position.astype(np.float64) + 0.5 * align_corners).astype(int)


@op(
    "ResizeNearestNeighbor",
    "images: T, size: int32 -> resized_images: T",
    traits=Trait.EXACT,
    **RESIZE,
)
def resize_nearest(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    for axis, position in enumerate(
        sample_positions(images, size, align_corners, half_pixel_centers), 1
    ):
        images = images.take(_nearest(position, align_corners), axis, mode="clip")
    return images


def _gathered(gradient: Array, size: Array, align_corners: bool, centred: bool) -> Array:
    """Adds each pixel's gradient to the pixel that it was copied from."""
    extents = read_sizes(size, "size", 2)
    require(gradient.ndim == 4 and min(extents) > 0, "expected rank 4, and a positive size")
    result = tensors.zeros((len(gradient), *extents, gradient.shape[3]), gradient.dtype)
    rows, columns = (
        _nearest(axis_positions(old, new, align_corners, centred), align_corners).clip(0, old - 1)
        for old, new in zip(extents, gradient.shape[1:3])
    )
    sources: Any = slice(None), rows[:, None], columns
    np.add.at(result, sources, gradient)
    return result


def _nearest_gradient_shape(gradient: Static, size: Static) -> Shape:
    """Unlike with a resizing, import doesn't refuse a negative size."""
    is_valid = min(size.ints() or [0]) >= 0
    return resized_shape(gradient, size if is_valid else size._replace(value=None))


def _nearest_gradient_noise(
    gradient: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    sizes, total, terms = (
        _gathered(x, size, align_corners, half_pixel_centers)
        for x in (magnitude(gradient), widen(gradient), np.ones(gradient.shape))
    )
    return running_sum_noise(sizes, total, int(terms.max(initial=0)), gradient.dtype)


@op(
    "ResizeNearestNeighborGrad",
    "grads: T, size: int32 -> output: T",
    noise=_nearest_gradient_noise,
    **RESIZE
    | {
        "T": Group(FLOATS, dtypes.int32, dtypes.int8, dtypes.uint8),
        "infer": _nearest_gradient_shape,
    },
)
def nearest_gradient(
    gradient: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    return _gathered(gradient, size, align_corners, half_pixel_centers)

"""Resizing images."""

from typing import Any

import numpy as np

from grapple import limits
from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, SIGNED, Array, Computed
from grapple.model.tensors import Shape
from grapple.ops.numerics import magnitude, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static


def _resized_shape(images: Static, size: Static) -> Shape:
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


_RESIZE: dict[str, Any] = {
    "T": (*FLOATS, *SIGNED, dtypes.uint8, dtypes.uint16),
    "align_corners": False,
    "half_pixel_centers": False,
    "ranks": {"size": 1},
    "infer": _resized_shape,
    "make": _make_resize,
}


def sample_positions(images: Array, size: Array, align_corners: bool, centred: bool) -> list[Array]:
    """Where each new row and each new column lies in the image, rounded as in TensorFlow."""
    require(images.ndim == 4 and size.shape == (2,), "expected images of rank 4 and two sizes")
    require(min(*images.shape[1:], *size) > 0, "neither image can be empty")
    require(not (align_corners and centred), "align_corners rules out half_pixel_centers")
    limits.check_tensor_size((len(images) or 1, *size, images.shape[3]), max(images.itemsize, 4))
    positions = []
    for old, new in zip(images.shape[1:3], size.tolist()):
        ends = int(align_corners and new > 1)
        scale = np.float32(old - ends) / np.float32(new - ends)
        positions.append((np.arange(new, dtype=np.float32) + 0.5 * centred) * scale)
    return positions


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
    **_RESIZE,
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


@op(
    "ResizeNearestNeighbor",
    "images: T, size: int32 -> resized_images: T",
    traits=Trait.EXACT,
    **_RESIZE,
)
def resize_nearest(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    for axis, position in enumerate(
        sample_positions(images, size, align_corners, half_pixel_centers), 1
    ):
        nearest = position.astype(np.float64) + 0.5 * align_corners
        images = images.take(nearest.astype(int), axis, mode="clip")
    return images

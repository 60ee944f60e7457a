"""Reading and drawing the integer inputs that steer array ops: axes, sizes and positions."""

import numpy as np

from grapple.model.dtypes import Array
from grapple.model.tensors import Shape
from grapple.ops.numerics import normalize_axis
from grapple.ops.sampling import Draw
from grapple.ops.shapes import Static

# A recipe stops enlarging its output at this many elements.
ROOMY = 128


def read_int(x: Array, what: str) -> int:
    if x.ndim:
        raise ValueError(f"{what} must be a scalar, not of shape {list(x.shape)}")
    return int(x)


def read_axis(x: Array, rank: int) -> int:
    """An axis, counted from the front. Most kernels take a vector of one element for a scalar."""
    if x.size != 1:
        raise ValueError(f"the axis must be one number, not of shape {list(x.shape)}")
    return normalize_axis(x.item(), rank)


def read_ints(x: Array, what: str, length: int | None = None) -> list[int]:
    if x.ndim != 1 or (length is not None and len(x) != length):
        wanted = "a vector" if length is None else f"a vector of length {length}"
        raise ValueError(f"{what} must be {wanted}, not of shape {list(x.shape)}")
    values: list[int] = x.tolist()
    return values


def read_sizes(x: Array, what: str, length: int | None = None) -> tuple[int, ...]:
    sizes = read_ints(x, what, length)
    if sizes and min(sizes) < 0:
        raise ValueError(f"{what} can't be negative, but is {sizes}")
    return tuple(sizes)


def read_margins(x: Array, what: str, count: int) -> list[list[int]]:
    """How much to add or remove before and after each of `count` dimensions."""
    if x.shape != (count, 2):
        raise ValueError(f"{what} must have shape [{count}, 2], not {list(x.shape)}")
    margins: list[list[int]] = x.tolist()
    if count and min(map(min, margins)) < 0:
        raise ValueError(f"{what} can't be negative, but is {margins}")
    return margins


def in_range(indices: Array, limit: int | Array) -> Array:
    """Which indices are valid. As unsigned numbers, negative ones are too large."""
    return np.asarray(indices.astype(np.uint64) < limit)


def check_range(indices: Array, limit: int) -> None:
    valid = in_range(indices, limit)
    if np.count_nonzero(valid) != valid.size:
        raise ValueError(f"index {indices[~valid][0]} is not in [0, {limit})")


def static_axis(axis: Static, rank: int) -> int | None:
    return None if axis.value is None else read_axis(axis.value, rank)


def static_size(size: Static, what: str) -> int | None:
    count = None if size.value is None else read_int(size.value, what)
    if count is not None and count < 0:
        raise ValueError(f"{what} can't be negative, but is {count}")
    return count


def any_dims(rank: int | None) -> Shape:
    """A shape of which at most the rank is known."""
    return None if rank is None else (None,) * rank


def with_dim(shape: Shape, axis: Static, dim: int | None) -> Shape:
    """`shape` with one dimension replaced."""
    if shape is None:
        return None
    at = static_axis(axis, len(shape))
    return any_dims(len(shape)) if at is None else (*shape[:at], dim, *shape[at + 1 :])


def either_end(d: Draw, position: int, count: int) -> int:
    """The same axis or position, at times counted from the back."""
    return position - count if d.flip(0.3) else position

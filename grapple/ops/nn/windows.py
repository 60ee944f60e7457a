"""Where a window lies as it slides over an image: what convolution and pooling share.

Kernels work with the channels last. They bring other layouts to that one and back.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from grapple import limits
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType, Group
from grapple.model.tensors import Dims
from grapple.ops.numerics import largest, require, widen
from grapple.ops.sampling import Draw
from grapple.ops.signature import Attr, choice

Ints = tuple[int, ...]

PADDING = choice("SAME", "VALID")
ANY_PADDING = choice("SAME", "VALID", "EXPLICIT")
NO_INTS = Attr("list(int)", ())
# oneDNN has the 16-bit ones only on some CPUs.
ONEDNN_TYPES = Group(dtypes.float32, dtypes.HALVES)
FORMAT_2D = choice("NHWC", "NCHW", default="NHWC")
FORMAT_3D = choice("NDHWC", "NCDHW", default="NDHWC")


def channels_first(data_format: str) -> bool:
    return data_format[1] == "C"


def require_onednn_type(dtype: DType) -> None:
    if dtype not in ONEDNN_TYPES:
        raise ValueError(
            f"only oneDNN has this layout, stride or dilation, and not for {dtypes.name(dtype)}"
        )


def channels_last(x: Array, data_format: str) -> Array:
    if x.ndim != len(data_format):
        raise ValueError(f"a tensor in {data_format} can't have rank {x.ndim}")
    return x.transpose(0, *range(2, x.ndim), 1) if channels_first(data_format) else x


def to_format(x: Array, data_format: str) -> Array:
    """Undoes `channels_last`."""
    return x.transpose(0, -1, *range(1, x.ndim - 1)) if channels_first(data_format) else x


def dims_channels_last(dims: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """A shape, or an attr with one entry per axis, in the order of `channels_last`."""
    if len(dims) != len(data_format):
        raise ValueError(f"{list(dims)} must have one entry per axis of {data_format}")
    return (dims[0], *dims[2:], dims[1]) if channels_first(data_format) else tuple(dims)


def dims_to_format(dims: Dims, data_format: str) -> Dims:
    return (dims[0], dims[-1], *dims[1:-1]) if channels_first(data_format) else dims


class Sliding(NamedTuple):
    """The attrs that move a window, with one entry per axis of `data_format`."""

    strides: Ints
    padding: str
    data_format: str
    explicit_paddings: Ints = ()
    dilations: Ints | None = None

    def spatial(self, values: Sequence[Any], neutral: Any, what: str) -> tuple[Any, ...]:
        batch, *rest, channels = dims_channels_last(values, self.data_format)
        require(batch == channels == neutral, f"{what} can't apply to the batch or the channels")
        return tuple(rest)

    def axes(self) -> Iterator[tuple[int, int, tuple[int, int]]]:
        """The stride, dilation and explicit padding of each spatial axis."""
        rank, explicit = len(self.data_format), self.explicit_paddings
        wanted = 2 * rank if self.padding == "EXPLICIT" else 0
        require(len(explicit) == wanted, f"explicit_paddings must have {wanted} entries")
        require(min(explicit, default=0) >= 0, "explicit_paddings can't be negative")
        pairs = list(zip(explicit[::2], explicit[1::2])) or [(0, 0)] * rank
        strides = self.spatial(self.strides, 1, "strides")
        dilations = self.spatial(self.dilations or (1,) * rank, 1, "dilations")
        require(min(strides + dilations) > 0, "strides and dilations must be positive")
        return zip(strides, dilations, self.spatial(pairs, (0, 0), "explicit_paddings"))

    def output(self, extents: Dims, sizes: Dims) -> Dims:
        """How many places a window of these sizes takes along each axis, where that is known."""
        counts: list[int | None] = []
        for extent, size, (stride, dilation, pads) in zip(extents, sizes, self.axes()):
            if extent is not None and self.padding == "SAME":
                counts.append(-(-extent // stride))
            elif extent is None or size is None:
                counts.append(None)
            else:
                room = extent + sum(pads) - _span(size, dilation) + stride
                # TensorFlow rounds towards zero, so a window a little too large gives no output.
                require(room > -stride, "the window is larger than the padded input")
                counts.append(max(room, 0) // stride)
        return tuple(counts)

    def is_spatial(self, ksize: Ints | None = None) -> bool:
        """Whether the batch and the channels are left alone. Import doesn't check that."""
        given = [v for v in (self.strides, self.dilations, ksize) if v is not None]
        ordered = [dims_channels_last(values, self.data_format) for values in given]
        return all(values[0] == values[-1] == 1 for values in ordered)

    def static_output(self, extents: Dims, sizes: Dims) -> Dims:
        """As `output`. Import refuses any window that is too large, which a kernel may take."""
        for extent, size, (_, dilation, pads) in zip(extents, sizes, self.axes()):
            if self.padding != "SAME" and extent is not None and size is not None:
                fits = _span(size, dilation) <= extent + sum(pads)
                require(fits, "the window is larger than the padded input")
        return self.output(extents, sizes)

    def is_channels_first(self) -> bool:
        return channels_first(self.data_format)

    def is_channels_first_or_dilated(self) -> bool:
        return self.is_channels_first() or any(gap != 1 for gap in self.dilations or ())


def _span(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1


class Window(NamedTuple):
    """A window on images of one size. Every field has one entry per spatial axis."""

    sizes: Ints
    strides: Ints
    dilations: Ints
    output: Ints
    padded: Ints  # the image's extent with its padding
    interior: tuple[slice, ...]  # where the image lies within that

    def misplaced(self, padding: str) -> bool:
        """Whether TensorFlow's own three-dimensional kernels would start at another cell.

        Where SAME leaves the end of an axis unread, they centre the windows, and oneDNN doesn't.
        """
        return (
            padding == "SAME"
            and len(self.sizes) == 3
            and any(
                extent - (count - 1) * stride - _span(size, gap) > 1
                for size, stride, gap, count, extent in zip(*self[:5])
            )
        )

    def check_work(self, shape: Ints, weights: int = 0) -> None:
        """`shape` is that of the images, and `weights` the size of the filter."""
        places = shape[0] * prod(self.output)
        limits.check_work(places * weights, places * prod(self.sizes) * shape[-1])

    def pad(self, x: Array, fill: Any = 0) -> Array:
        if self.padded == x.shape[1:-1]:
            return x
        canvas = self.canvas(x.shape, x.dtype)
        if fill:
            canvas.fill(fill)
        canvas[:, *self.interior] = x
        return canvas

    def canvas(self, shape: Ints, dtype: DType) -> Array:
        """Zeros that have room for images of this shape and their padding."""
        shape = (shape[0], *self.padded, shape[-1])
        limits.check_tensor_size(shape, dtype.itemsize)
        return np.zeros(shape, dtype)

    def result(self, x: Array, channels: int) -> Array:
        """Room for a value per image, place of the window and channel."""
        shape = (x.shape[0], *self.output, channels)
        limits.check_tensor_size(shape, x.itemsize)
        return np.empty(shape, x.dtype)

    def patches(self, x: Array) -> Array:
        """A view of the zero-padded images, of shape [batch, *output, *sizes, channels]."""
        x = np.ascontiguousarray(self.pad(x))
        shape = (x.shape[0], *self.output, *self.sizes, x.shape[-1])
        if 0 in shape:
            return np.empty(shape, x.dtype)
        batch, *steps, channel = x.strides
        moves = [step * by for step, by in zip(steps + steps, self.strides + self.dilations)]
        return np.ndarray(shape, x.dtype, x, 0, (batch, *moves, channel))

    def taps(self) -> Iterator[tuple[slice, ...]]:
        """For each cell of the window in turn, the index of all that it reads in padded images."""
        axes = [
            [slice(start, start + count * stride, stride) for start in range(0, size * gap, gap)]
            for size, stride, gap, count in zip(*self[:4])
        ]
        return product([slice(None)], *axes)


@lru_cache(maxsize=4096)
def place(extents: Ints, sizes: Ints, sliding: Sliding) -> Window:
    require(min(sizes) > 0, "the window can't be empty")
    axes = []
    for extent, size, count, (stride, dilation, (before, after)) in zip(
        extents, sizes, sliding.output(extents, sizes), sliding.axes()
    ):
        assert count is not None
        if sliding.padding == "SAME":
            missing = max((count - 1) * stride + _span(size, dilation) - extent, 0)
            before, after = missing // 2, missing - missing // 2
        interior = slice(before, before + extent)
        axes.append((size, stride, dilation, count, before + extent + after, interior))
    return Window(*zip(*axes))


def largest_finite(x: Array) -> float:
    size = largest(widen(x))
    return size if size < np.inf else largest(widen(x[np.isfinite(x)]))


def drawn_window(x: Array, sizes: Ints, attrs: dict[str, Any]) -> Window:
    """Where the window that `draw_window` gave lies."""
    return place(x.shape[1:-1], sizes, Sliding(data_format="NHWC", **attrs))


def draw_window(
    d: Draw, x: Array, *, explicit: bool = False, dilated: bool = False, square: bool = False
) -> tuple[Ints, dict[str, Any]]:
    """The sizes of a window that fits `x`, whose channels are last, and the attrs that move it."""
    extents = x.shape[1:-1]
    padding = d.choice(("SAME", "SAME", "VALID", "VALID", "EXPLICIT" if explicit else "VALID"))
    longest = 2 if len(extents) == 3 and padding == "SAME" else 3  # See `Window.misplaced`.
    strides = [d.integer(1, longest) for _ in extents] if d.flip(0.4) else [1] * len(extents)
    if square:
        strides = strides[:1] * len(extents)
    gaps = [d.choice((1, 2, 2)) for _ in extents] if dilated and d.flip(0.3) else [1] * len(extents)
    fitting = [(extent - 1) // gap + 1 for extent, gap in zip(extents, gaps)]
    roll = d.random()
    if roll < 0.2:
        sizes = [1] * len(extents)
    elif roll < 0.3:
        sizes = fitting
    else:
        sizes = [d.integer(1, 3 if padding == "SAME" else min(most, 3)) for most in fitting]
    attrs: dict[str, Any] = {"strides": (1, *strides, 1), "padding": padding}
    if dilated:
        attrs["dilations"] = (1, *gaps, 1)
    if padding == "EXPLICIT":
        pads = [d.integer(0, min(size - 1, 2)) for size in sizes for _ in range(2)]
        attrs["explicit_paddings"] = (0, 0, *pads, 0, 0)
    return tuple(sizes), attrs


def draw_source(d: Draw, y: Array) -> tuple[Ints, Ints, dict[str, Any]]:
    """A window's sizes, an image's extents and the attrs that give an output shaped like `y`."""
    padding = d.choice(("SAME", "VALID"))
    counts = y.shape[1:-1]
    sizes = tuple([d.integer(1, 3) for _ in counts])
    strides = [d.choice((1, 1, 2)) for _ in counts]
    extents = [
        (count - 1) * stride + (1 if padding == "SAME" else size) + d.integer(0, stride - 1)
        for count, size, stride in zip(counts, sizes, strides)
    ]
    return sizes, tuple(extents), {"strides": (1, *strides, 1), "padding": padding}

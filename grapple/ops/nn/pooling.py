"""Maximum and average pooling, and their gradients."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import FLOATS, REALS, Array, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_sizes
from grapple.ops.nn import windows
from grapple.ops.nn.windows import Ints, Sliding, Window, channels_last, to_format
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_shape, shape_from_value, unify
from grapple.ops.signature import Attr, choice, types

_ATTRS_2D: dict[str, Any] = {
    "ksize": Attr("list(int)", minimum=4),
    "strides": Attr("list(int)", minimum=4),
    "padding": windows.PADDING,
    "data_format": windows.FORMAT_2D,
}
_EXPLICIT_2D = {**_ATTRS_2D, "padding": windows.ANY_PADDING, "explicit_paddings": windows.NO_INTS}
_ATTRS_3D: dict[str, Any] = {
    "ksize": Attr("list(int)", minimum=5),
    "strides": Attr("list(int)", minimum=5),
    "padding": windows.PADDING,
    "data_format": windows.FORMAT_3D,
    "T": Group(dtypes.float32, "bfloat16"),
}
# A CPU runs the last one only on a quantized type.
_MAX_FORMAT = choice("NHWC", "NCHW", "NCHW_VECT_C", default="NHWC")
_MAX_TYPES = types(REALS.without(dtypes.uint32, dtypes.uint64), dtypes.float32)


def _window(shape: Ints, ksize: Ints, sliding: Sliding) -> Window:
    extents, sizes = shape[1:-1], sliding.spatial(ksize, 1, "ksize")
    if sliding.padding == "SAME":
        # At twice the image's extent a window covers it from every place. More is only more work.
        sizes = tuple([min(size, 2 * extent + 1) for size, extent in zip(sizes, extents)])
    window = windows.place(extents, sizes, sliding)
    window.check_work(shape)
    return window


def _lowest(dtype: DType) -> float:
    return int(np.iinfo(dtype).min) if dtype.kind in "iu" else -dtypes.limits(dtype).max


def _reduce(combine: np.ufunc, x: Array, window: Window, start: float) -> Array:
    """Combines the cells of each window, with `start` as the first value and as the padding."""
    padded, result = window.pad(x, start), window.result(x, x.shape[-1])
    result.fill(start)
    for tap in window.taps():
        combine(result, padded[tap], out=result)
    return result


def _across_channels(ksize: Ints, sliding: Sliding) -> bool:
    return sliding.data_format == "NHWC" and len(ksize) == 4 and ksize[3] > 1


def _max_pool(x: Array, ksize: Ints, sliding: Sliding) -> Array:
    """TensorFlow starts from the lowest finite number, so -inf never comes out."""
    x = channels_last(x, sliding.data_format)
    if _across_channels(ksize, sliding):
        require(ksize == sliding.strides == (1, 1, 1, ksize[3]), "channel windows must just touch")
        return np.asarray(x.reshape(*x.shape[:3], x.shape[3] // ksize[3], ksize[3]).max(-1))
    for size, pad in zip(np.repeat(ksize, 2), sliding.explicit_paddings):
        require(pad < size, "the padding must be smaller than the window")
    result = _reduce(np.maximum, widen(x), _window(x.shape, ksize, sliding), _lowest(x.dtype))
    return to_format(result.astype(x.dtype, copy=False), sliding.data_format)


def _counts(shape: Ints, window: Window, dtype: DType) -> Array:
    """How many cells of each window lie in the image. The padding doesn't count in an average."""
    if window.padded == shape[1:-1]:
        return np.array(prod(window.sizes), dtype)
    return _reduce(np.add, np.ones((1, *shape[1:-1], 1), dtype), window, 0)


def _average_pool(x: Array, ksize: Ints, sliding: Sliding) -> Array:
    wide = channels_last(widen(x), sliding.data_format)
    window = _window(wide.shape, ksize, sliding)
    result = _reduce(np.add, wide, window, 0) / _counts(wide.shape, window, wide.dtype)
    return to_format(result.astype(x.dtype, copy=False), sliding.data_format)


def _average_noise(x: Array, ksize: Ints, sliding: Sliding) -> Array:
    total = _average_pool(x.astype(np.float64), ksize, sliding)
    return sum_noise(_average_pool(magnitude(x), ksize, sliding), total, prod(ksize))


def _spread(shape: Ints, gradient: Array, window: Window, share: Callable[..., Array]) -> Array:
    """Adds each window's `share(tap)` of the gradient to the cell that the tap reads."""
    wanted = (shape[0], *window.output, shape[-1])
    require(gradient.shape == wanted, "the gradient must have the shape of the pooling")
    result = window.canvas(shape, gradient.dtype)
    for tap in window.taps():
        result[tap] += share(tap)
    return result[:, *window.interior]


def _max_gradient(x: Array, y: Array, gradient: Array, ksize: Ints, sliding: Sliding) -> Array:
    """TensorFlow finds the maxima anew, and of equal ones the first takes the whole gradient."""
    require(y.shape == gradient.shape, "orig_output and grad must have the same shape")
    wide, incoming = (channels_last(widen(t), sliding.data_format) for t in (x, gradient))
    window, lowest = _window(wide.shape, ksize, sliding), _lowest(x.dtype)
    best, padded = _reduce(np.maximum, wide, window, lowest), window.pad(wide)
    inside, unclaimed = window.pad(np.ones(wide.shape, bool)), np.ones(best.shape, bool)

    def share(tap: tuple[slice, ...]) -> Array:
        wins = unclaimed & inside[tap] & (padded[tap] == best)
        unclaimed[wins] = False
        return np.where(wins, incoming, 0)

    result = _spread(wide.shape, incoming, window, share)
    return to_format(result.astype(x.dtype), sliding.data_format)


def _max_gradient_noise(
    x: Array, y: Array, gradient: Array, ksize: Ints, sliding: Sliding
) -> Array:
    return _max_gradient(x.astype(np.float64), y, magnitude(gradient), ksize, sliding)


def _average_gradient(sizes: Array, gradient: Array, ksize: Ints, sliding: Sliding) -> Array:
    shape = windows.dims_channels_last(read_sizes(sizes, "orig_input_shape"), sliding.data_format)
    wide = channels_last(widen(gradient), sliding.data_format)
    window = _window(shape, ksize, sliding)
    even = wide / _counts(shape, window, wide.dtype)
    result = _spread(shape, wide, window, lambda _: even)
    return to_format(result.astype(gradient.dtype), sliding.data_format)


def _average_gradient_noise(sizes: Array, gradient: Array, ksize: Ints, sliding: Sliding) -> Array:
    return _average_gradient(sizes, magnitude(gradient), ksize, sliding)


def _pool_shape(x: Static, ksize: Ints, sliding: Sliding) -> Shape:
    if sliding.data_format == "NCHW_VECT_C":
        return None
    dims = windows.dims_channels_last(x.dims(len(sliding.data_format)), sliding.data_format)
    if not sliding.is_spatial(ksize):
        return None
    output = sliding.static_output(dims[1:-1], sliding.spatial(ksize, 1, "ksize"))
    return windows.dims_to_format((dims[0], *output, dims[-1]), sliding.data_format)


def _max_pool_shape(x: Static, ksize: Ints, sliding: Sliding) -> Shape:
    """Import slides the window along the channels too."""
    if sliding.padding == "VALID" and sliding.data_format != "NCHW_VECT_C":
        channels = windows.dims_channels_last(x.dims(4), sliding.data_format)[-1]
        require(channels != 0, "a VALID window needs a channel")
    return _pool_shape(x, ksize, sliding)


def _max_defined(x: Array, *_: object) -> bool:
    """What a NaN or -inf does to a maximum depends on the type, the layout and oneDNN."""
    return bool((x > -np.inf).all())


def _max_gradient_3d_defined(x: Array, y: Array, _: Array, ksize: Ints, sliding: Sliding) -> bool:
    """TensorFlow's own kernel gives the gradient to all cells within 1e-5 of `y`; oneDNN to one."""
    if not np.isfinite(x).all() or not np.array_equal(y, _max_pool(x, ksize, sliding)):
        return False
    wide, best = (channels_last(widen(t), sliding.data_format) for t in (x, y))
    window = _window(wide.shape, ksize, sliding)
    padded = window.pad(wide, -np.inf)
    return bool(np.all(sum(best - padded[tap] < 1e-5 for tap in window.taps()) == 1))


def _average_defined(x: Array, ksize: Ints, sliding: Sliding) -> bool:
    """Kernels differ in whether a sum can overflow before it is divided."""
    window = _window(channels_last(x, sliding.data_format).shape, ksize, sliding)
    fits = windows.largest_finite(x) * prod(ksize) <= dtypes.limits(x.dtype).max
    return fits and not window.misplaced(sliding.padding)


def _make_pool(rank: int, explicit: bool = False) -> Callable[[Draw], Sample]:
    def make(d: Draw) -> Sample:
        x = d.operand(rank, empty=False)
        sizes, attrs = windows.draw_window(d, x, explicit=explicit)
        return Sample(x, ksize=(1, *sizes, 1), **attrs)

    return make


def _make_max_gradient(d: Draw) -> Sample:
    x = d.operand(4, empty=False)
    sizes, attrs = windows.draw_window(d, x)
    shape = (x.shape[0], *windows.drawn_window(x, sizes, attrs).output, x.shape[3])
    return Sample(x, d.tensor(shape), d.tensor(shape), ksize=(1, *sizes, 1), **attrs)


def _make_average_gradient(d: Draw) -> Sample:
    gradient = d.operand(4, empty=False)
    sizes, extents, attrs = windows.draw_source(d, gradient)
    shape = np.array((gradient.shape[0], *extents, gradient.shape[3]), dtypes.int32)
    return Sample(shape, gradient, ksize=(1, *sizes, 1), **attrs)


def _pooling(name: str, arguments: str, kernel: Callable[..., Array], **fields: Any) -> None:
    """Registers functions that take the inputs, `ksize` and a `Sliding`."""

    def given_sliding(function: Callable[..., Any]) -> Callable[..., Any]:
        def plain(*xs: Any, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Any:
            return function(*xs, ksize, Sliding(strides, padding, data_format))

        def explicit(
            *xs: Any,
            ksize: Ints,
            strides: Ints,
            padding: str,
            data_format: str,
            explicit_paddings: Ints,
        ) -> Any:
            return function(*xs, ksize, Sliding(strides, padding, data_format, explicit_paddings))

        return explicit if "explicit_paddings" in fields else plain

    def checked(*arguments: Any) -> Array:
        *_, last, _, sliding = arguments
        if sliding.is_channels_first():
            require(sliding.padding != "EXPLICIT", "a CPU has explicit padding only for NHWC")
            windows.require_onednn_type(last.dtype)
        return kernel(*arguments)

    fields["onednn"] = lambda *arguments: arguments[-1].is_channels_first()
    for key in fields.keys() & {"infer", "noise", "defined", "onednn"}:
        fields[key] = given_sliding(fields[key])
    op(name, f"{arguments} -> output: T", **fields)(given_sliding(checked))


_MAX: dict[str, Any] = {
    "traits": Trait.EXACT | Trait.CLAMPS,
    "family": "extreme",
    "infer": _pool_shape,
    "defined": _max_defined,
}
_AVERAGE: dict[str, Any] = {
    "infer": _pool_shape,
    "noise": _average_noise,
    "defined": _average_defined,
}

_pooling(
    "MaxPool",
    "input: T",
    _max_pool,
    make=_make_pool(4, True),
    T=_MAX_TYPES,
    **_MAX | {"infer": _max_pool_shape},
    **_EXPLICIT_2D | {"data_format": _MAX_FORMAT},
)
_pooling("MaxPool3D", "input: T", _max_pool, make=_make_pool(5), **_MAX, **_ATTRS_3D)
_pooling(
    "AvgPool", "value: T", _average_pool, make=_make_pool(4), T=FLOATS, **_AVERAGE, **_ATTRS_2D
)
_pooling(
    "AvgPool3D",
    "input: T",
    _average_pool,
    make=_make_pool(5),
    **_AVERAGE,
    **_ATTRS_3D,
)
_pooling(
    "MaxPoolGrad",
    "orig_input: T, orig_output: T, grad: T",
    _max_gradient,
    traits=Trait.DISCONTINUOUS,
    ranks={"orig_input": 4},
    infer=same_shape,
    make=_make_max_gradient,
    noise=_max_gradient_noise,
    defined=_max_defined,
    T=types(REALS, dtypes.float32),
    **_EXPLICIT_2D,
)
_pooling(
    "AvgPoolGrad",
    "orig_input_shape: int32, grad: T",
    _average_gradient,
    ranks={"orig_input_shape": 1},
    infer=lambda sizes, *_: Static(None, shape_from_value(sizes)).dims(4),
    make=_make_average_gradient,
    noise=_average_gradient_noise,
    T=FLOATS,
    **_ATTRS_2D,
)
_pooling(
    "MaxPool3DGrad",
    "orig_input: TInput, orig_output: TInput, grad: T",
    _max_gradient,
    traits=Trait.DISCONTINUOUS,
    ranks={"orig_input": 5},
    infer=same_shape,
    noise=_max_gradient_noise,
    defined=_max_gradient_3d_defined,
    **_ATTRS_3D | dict.fromkeys(("T", "TInput"), types(_ATTRS_3D["T"], dtypes.float32)),
)
_pooling(
    "AvgPool3DGrad",
    "orig_input_shape: int32, grad: T",
    _average_gradient,
    ranks={"orig_input_shape": 1},
    infer=lambda sizes, *_: Static(None, shape_from_value(sizes)).dims(5),
    noise=_average_gradient_noise,
    **_ATTRS_3D,
)


def _max_pool_v2_shape(
    x: Static, ksize: Static, strides: Static, *, padding: str, data_format: str
) -> Shape:
    unify([ksize.shape, strides.shape, (4,)])
    sizes, steps = ksize.ints(), strides.ints()
    if sizes is None or steps is None:
        return None if data_format == "NCHW_VECT_C" else (x.dims(4)[0], None, None, None)
    return _max_pool_shape(x, tuple(sizes), Sliding(tuple(steps), padding, data_format))


def _make_max_pool_v2(d: Draw) -> Sample:
    sample = _make_pool(4)(d)
    ksize, strides = (np.array(sample.attrs.pop(key), dtypes.int32) for key in ("ksize", "strides"))
    return Sample(*sample.inputs, ksize, strides, **sample.attrs)


@op(
    "MaxPoolV2",
    "input: T, ksize: int32, strides: int32 -> output: T",
    T=_MAX_TYPES,
    padding=windows.PADDING,
    data_format=_MAX_FORMAT,
    needs_values=("ksize", "strides"),
    traits=Trait.EXACT,
    infer=_max_pool_v2_shape,
    make=_make_max_pool_v2,
    defined=_max_defined,
    family="extreme",
)
def max_pool_v2(x: Array, ksize: Array, strides: Array, *, padding: str, data_format: str) -> Array:
    require(data_format == "NHWC", "a CPU runs only data_format NHWC")
    require(ksize.shape == strides.shape == (4,), "ksize and strides must each hold 4 numbers")
    sliding = Sliding(tuple(strides.tolist()), padding, data_format)
    return _max_pool(x, tuple(ksize.tolist()), sliding)

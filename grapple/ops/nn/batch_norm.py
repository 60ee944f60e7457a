"""Batch normalization and its gradient.

Only the first three outputs of each op are specified. The reserve spaces after them hold whatever
one kernel wants to hand to its own gradient, if anything, and their shapes change with oneDNN.
Ours are oneDNN's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, Computed, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.nn.activations import relu
from grapple.ops.nn.bias import channel_axis, channel_sums, per_channel
from grapple.ops.nn.windows import FORMAT_2D, channels_first
from grapple.ops.numerics import magnitude, require, sum_noise, widen
from grapple.ops.record import F, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_dim
from grapple.ops.signature import Attr, choice

_SINGLE = (dtypes.float32,)
_MIXED: dict[str, Any] = {"T": Group(dtypes.float32, dtypes.HALVES), "U": _SINGLE}
_ANY_FORMAT = choice("NHWC", "NCHW", "NDHWC", "NCDHW", default="NHWC")


class Mode(NamedTuple):
    epsilon: float
    data_format: str
    is_training: bool = False
    factor: float = 1.0  # the new moments' share of the running ones

    def count(self, x: Array) -> int:
        """How many elements each channel has."""
        return x.size // max(x.shape[channel_axis(self.data_format)], 1)

    def means(self, x: Array) -> Computed:
        return channel_sums(x, self.data_format) / self.count(x)

    def spread(self, x: Array, *vectors: Array) -> list[Array]:
        return [per_channel(widen(vector), x, self.data_format) for vector in vectors]


def _moments(x: Array, mode: Mode) -> tuple[Computed, Computed]:
    mean = mode.means(x)
    return mean, mode.means(np.square(x - mode.spread(x, mean)[0]))


def _moments_noise(x: Array, mode: Mode) -> tuple[Array, Array]:
    """An error in the mean reaches the variance only as its square, which matters near zero."""
    (mean, variance), count = _moments(x, mode), mode.count(x)
    mean_noise = sum_noise(mode.means(np.abs(x)), mean, count)
    eps = dtypes.limits(dtypes.float32).eps
    return mean_noise, sum_noise(2 * variance, variance, count) + eps * mean_noise**2


def normalize(mode: Mode, x: Array, *vectors: Array) -> Computed:
    """Applies a scale, an offset, a mean and a variance."""
    scale, offset, mean, variance = mode.spread(x, *vectors)
    y = (widen(x) - mean) * (scale / np.sqrt(variance + mode.epsilon)) + offset
    return y.astype(x.dtype, copy=False)


def normalize_noise(mode: Mode, x: Array, *vectors: Array) -> Computed:
    """A kernel may scale `x` and the mean apart, so the error is that of both terms."""
    scale, offset, mean = map(magnitude, vectors[:3])
    return normalize(mode, magnitude(x), scale, offset, -mean, vectors[3])


def moderate(*inputs: Array) -> bool:
    """Whether no product of three values overflows. Each kernel has its own order of factors."""
    return all((np.abs(widen(x)) < 1e12).all() for x in inputs)


def normalize_defined(mode: Mode, x: Array, *vectors: Array) -> bool:
    if mode.is_training:
        return moderate(x, *vectors)
    return moderate(*vectors) and bool((vectors[3] + mode.epsilon > 0).all())


def _forward(mode: Mode, x: Array, scale: Array, offset: Array, *old: Array) -> tuple[Any, ...]:
    require(x.ndim in (4, 5), "the input must have a rank of 4 or 5")
    require(old[0].ndim == old[1].ndim == 1, "the mean and the variance must be vectors")
    used = running = old
    if mode.is_training:
        used, count = _moments(widen(x), mode), mode.count(x)
        running = used[0], used[1] * (count / max(count - 1, 1))
        if mode.factor != 1:
            require(old[0].shape == old[1].shape == scale.shape, "the running moments don't fit")
            running = tuple(a * (1 - mode.factor) + b * mode.factor for a, b in zip(old, running))
    if not x.size:
        running = (np.full_like(scale, np.nan),) * 2
    return normalize(mode, x, scale, offset, *used), *running, *used, np.zeros(0, scale.dtype)


def _forward_noise(mode: Mode, x: Array, scale: Array, offset: Array, *old: Array) -> Any:
    if not mode.is_training:
        return normalize_noise(mode, x, scale, offset, *old), *[np.zeros(())] * 5
    x = x.astype(np.float64)
    used = _moments_noise(x, mode)
    running = used if mode.factor == 1 else [magnitude(a) + b for a, b in zip(old, used)]
    y = normalize_noise(mode, x, scale, offset, used[0], _moments(x, mode)[1])
    return y * (1 + mode.count(x) ** 0.5 / 16), *running, *used, None


def _channels(data_format: str, images: Sequence[Static], vectors: Sequence[Static]) -> int | None:
    counts = [x.dims(len(data_format))[channel_axis(data_format)] for x in images]
    return same_dim("the numbers of channels", *counts, *[v.dims(1)[0] for v in vectors])


def _forward_shapes(mode: Mode, x: Static, *vectors: Static) -> tuple[Shape, ...]:
    used = vectors[:2] if mode.is_training and mode.factor == 1 else vectors[:4]
    return x.shape, *[(_channels(mode.data_format, [x], used),)] * 4, None


def _imported_with_relu(mode: Mode, x: Static, *vectors: Static) -> tuple[Shape, ...]:
    """The rule is a GPU's. Grappler fuses any number of channels, but does so after the import."""
    require(not (_channels(mode.data_format, [x], []) or 0) % 4, "4 must divide the channels")
    return _forward_shapes(mode, x, *vectors)


def draw_statistics(d: Draw, channels: int, dtype: DType = dtypes.float32) -> list[Array]:
    """A scale, an offset, a mean and a variance."""
    vectors = [d.tensor((channels,), dtype) for _ in range(3)]
    return [*vectors, d.uniform((channels,), 0, 3, dtype)]


def draw_epsilon(d: Draw) -> float:
    return d.choice((0.0001, 0.001, 0.001, 0.1))


def _draw_image(d: Draw, max_rank: int) -> tuple[Array, list[Array], dict[str, Any]]:
    x = d.operand(min_rank=4, max_rank=max_rank, empty=False)
    data_format = (("NHWC", "NCHW"), ("NDHWC", "NCDHW"))[x.ndim - 4][d.flip(0.2)]
    attrs = {"epsilon": draw_epsilon(d), "data_format": data_format, "is_training": d.flip(0.3)}
    return x, draw_statistics(d, x.shape[channel_axis(data_format)]), attrs


def _make_forward(d: Draw, max_rank: int = 4) -> Sample:
    (x, vectors, attrs), factor = _draw_image(d, max_rank), d.choice((1.0, 1.0, 0.25))
    if attrs["is_training"] and factor == 1 and d.flip():
        vectors[2:] = [np.zeros(0, dtypes.float32) for _ in range(2)]
    return Sample(x, *vectors, exponential_avg_factor=factor, **attrs)


def _given_mode(function: Callable[..., Any], ports: int | None = None) -> Callable[..., Any]:
    """Gathers the attrs into a `Mode`, and keeps as many results as the op has `ports`."""

    def call(
        *inputs: Any,
        epsilon: float,
        data_format: str,
        is_training: bool,
        exponential_avg_factor: float,
    ) -> Any:
        result = function(Mode(epsilon, data_format, is_training, exponential_avg_factor), *inputs)
        return result if ports is None else result[:ports]

    return call


def _forward_op(
    name: str, stats: str, ports: int, more: str = "", **fields: Any
) -> Callable[[F], F]:
    inputs = ", ".join(f"{n}: {stats}" for n in ("scale", "offset", "mean", "variance"))
    reserves = [f"reserve_space_{n}" for n in range(1, ports - 2)]
    outputs = ", ".join(f"{n}: {stats}" for n in ("batch_mean", "batch_variance", *reserves))
    common: dict[str, Any] = {
        "data_format": FORMAT_2D,
        "family": "batchnorm",
        "make": _make_forward,
        "unspecified": tuple(range(3, ports)),
        "infer": _given_mode(_forward_shapes, ports),
        "noise": _given_mode(_forward_noise, ports),
        "defined": _given_mode(normalize_defined),
    }
    return op(
        name,
        f"x: T, {inputs}{more} -> y: T, {outputs}",
        epsilon=0.0001,
        exponential_avg_factor=1.0,
        is_training=True,
        **{**common, **fields},
    )


_forward_op("FusedBatchNorm", "T", 5, T=_SINGLE)(_given_mode(_forward, 5))
_forward_op("FusedBatchNormV2", "U", 5, **_MIXED)(_given_mode(_forward, 5))
_forward_op(
    "FusedBatchNormV3",
    "U",
    6,
    data_format=_ANY_FORMAT,
    make=lambda d: _make_forward(d, 5),
    **_MIXED,
)(_given_mode(_forward, 6))


def _make_with_relu(d: Draw) -> Sample:
    sample = _make_forward(d)
    return Sample(*sample.inputs, [], activation_mode="Relu", **sample.attrs)


def _without_side_input(function: Callable[..., Any]) -> Callable[..., Any]:
    return _given_mode(lambda mode, *inputs: function(mode, *inputs[:-1]))


@_forward_op(
    "_FusedBatchNormEx",
    "U",
    6,
    ", side_input: num_side_inputs * T",
    T=Group(dtypes.float32, "bfloat16"),
    U=_SINGLE,
    num_side_inputs=Attr("int", 0, minimum=0),
    activation_mode="Identity",
    make=_make_with_relu,
    imported=_without_side_input(_imported_with_relu),
    onednn=lambda *inputs: True,
    noise=_without_side_input(_forward_noise),
    defined=_without_side_input(normalize_defined),
)
def batch_norm_with_relu(
    *inputs: Any,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
    activation_mode: str,
) -> tuple[Any, ...]:
    require(activation_mode == "Relu" and not inputs[-1], "a CPU has only Relu, with no side input")
    mode = Mode(epsilon, data_format, is_training, exponential_avg_factor)
    y, *rest = _forward(mode, *inputs[:-1])
    return relu(y), *rest


def _backward(mode: Mode, dy: Array, x: Array, *vectors: Array, sign: int = -1) -> tuple[Any, ...]:
    """With `sign=1` nothing cancels, which turns the inputs' magnitudes into the noise."""
    require(x.ndim in (4, 5) and dy.shape == x.shape, "both inputs need one shape, of rank 4 or 5")
    scale, mean, variance = mode.spread(x, *vectors[:3])
    inverse, slope = 1 / np.sqrt(variance + mode.epsilon), widen(dy)
    standard = (widen(x) + sign * mean) * inverse
    d_scale, d_offset = (channel_sums(t, mode.data_format) for t in (slope * standard, slope))
    if mode.is_training:
        tilt, shift = mode.spread(x, d_scale / mode.count(x), d_offset / mode.count(x))
        slope = slope + sign * (shift + standard * tilt)
    unused = np.zeros((), scale.dtype)
    return (slope * (scale * inverse)).astype(x.dtype), d_scale, d_offset, unused, unused


def _backward_noise(mode: Mode, *inputs: Array) -> list[Array]:
    growth = 1 + mode.count(inputs[0]) ** 0.5 / 8
    return [size * growth for size in _backward(mode, *map(magnitude, inputs), sign=1)]


def _backward_shapes(mode: Mode, dy: Static, x: Static, *vectors: Static) -> tuple[Shape, ...]:
    channels = _channels(mode.data_format, [dy, x], vectors[:3])
    return dy.shape, (channels,), (channels,), None, None


def _make_backward(d: Draw, max_rank: int = 4) -> Sample:
    dy, (scale, _, mean, variance), attrs = _draw_image(d, max_rank)
    # TensorFlow's own kernel has channels first only for training.
    attrs["is_training"] |= channels_first(attrs["data_format"])
    return Sample(dy, d.tensor(dy.shape), scale, mean, variance, **attrs)


def _make_backward_v3(d: Draw) -> Sample:
    sample = _make_backward(d, 5)
    return Sample(*sample.inputs, np.zeros(0, dtypes.float32), **sample.attrs)


def _backward_op(name: str, arguments: str, **fields: Any) -> None:
    def given_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*inputs: Any, epsilon: float, data_format: str, is_training: bool) -> Any:
            return function(Mode(epsilon, data_format, is_training), *inputs)

        return call

    op(
        name,
        f"y_backprop: T, x: T, {arguments}",
        epsilon=0.0001,
        is_training=True,
        infer=given_mode(_backward_shapes),
        onednn=given_mode(
            lambda mode, *_: channels_first(mode.data_format) and not mode.is_training
        ),
        unspecified=(3, 4),
        noise=given_mode(_backward_noise),
        defined=lambda *inputs: bool(inputs[0].size) and moderate(*inputs[:5]),
        **fields,
    )(given_mode(_backward))


_backward_op(
    "FusedBatchNormGrad",
    "scale: T, reserve_space_1: T, reserve_space_2: T -> x_backprop: T, scale_backprop: T,"
    " offset_backprop: T, reserve_space_3: T, reserve_space_4: T",
    T=_SINGLE,
    data_format=FORMAT_2D,
    make=_make_backward,
)
_backward_op(
    "FusedBatchNormGradV3",
    "scale: float32, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U -> x_backprop: T,"
    " scale_backprop: U, offset_backprop: U, reserve_space_4: U, reserve_space_5: U",
    data_format=_ANY_FORMAT,
    make=_make_backward_v3,
    **_MIXED,
)

"""Round trips through 8-bit integers. The scales are so fine that some inputs are clipped."""

from collections.abc import Callable

import numpy as np

from grapple.expr import Expr, const, op
from grapple.yielders.blocks.parts import IMAGE, MATRIX, Family, block, values, weight

_SCALE, _ZERO = 0.011, 101.0


def _through(x: Expr, dtype: str) -> Expr:
    return op.Cast(op.Cast(x, DstT=dtype), DstT="float32")


def _steps(x: Expr, scale: Expr) -> Expr:
    return op.ClipByValue(op.Round(x / scale), -127.0, 127.0)


def _symmetric(x: Expr, scale: Expr) -> Expr:
    return _through(_steps(x, scale), "int8") * scale


def _straight_through(x: Expr) -> Expr:
    """Training rounds on the way forward only."""
    scale = const(_SCALE)
    return x + op.StopGradient(_steps(x, scale) * scale - x)


def _unsigned(x: Expr) -> Expr:
    steps = op.ClipByValue(op.Round(x / _SCALE) + _ZERO, 0.0, 255.0)
    return op.Cast(steps, DstT="uint8")


def _clamped_first(x: Expr) -> Expr:
    """As the FakeQuant kernels compute it."""
    low, high = -_ZERO * _SCALE, (255 - _ZERO) * _SCALE
    clamped = op.Minimum(op.Maximum(x, low), high)
    return op.Floor((clamped - low) * (1 / _SCALE) + 0.5) * _SCALE + low


def _channel_scales(count: int) -> Expr:
    return const(np.abs(values("scales", count)) * _SCALE, name="scales")


def _stored(*shape: int) -> Expr:
    return op.Cast(const((values("kernel", *shape) * 80).astype(np.int8)), DstT="float32")


def _between_round_trips(x: Expr, layer: Callable[[Expr], Expr]) -> Expr:
    return _symmetric(op.Relu(layer(_symmetric(x, const(_SCALE)))), const(0.037))


def _dense(x: Expr) -> Expr:
    return op.BiasAdd(x @ (_stored(4, 5) * _SCALE), weight("bias", 5))


def _conv(x: Expr) -> Expr:
    kernel = _stored(3, 2, 3, 4) * _channel_scales(4)
    return op.Conv2D(x, kernel, strides=[1, 1, 1, 1], padding="VALID")


BLOCKS: Family = {
    "quantize": block(
        MATRIX,
        cast=lambda x: _symmetric(x, const(_SCALE)),
        floats=lambda x: _steps(x, const(_SCALE)) * _SCALE,
        clip_first=lambda x: (
            op.Round(op.Maximum(op.Minimum(x * (1 / _SCALE), 127.0), -127.0)) / (1 / _SCALE)
        ),
        straight_through=_straight_through,
    ),
    "quantize-zero-point": block(
        MATRIX,
        cast=lambda x: (op.Cast(_unsigned(x), DstT="float32") - _ZERO) * _SCALE,
        integers=lambda x: (
            op.Cast(op.Cast(_unsigned(x), DstT="int32") - int(_ZERO), DstT="float32") * _SCALE
        ),
        floor=_clamped_first,
    ),
    "quantize-per-channel": block(MATRIX, cast=lambda x: _symmetric(x, _channel_scales(4))),
    "quantize-dynamic": block(
        MATRIX, abs_max=lambda x: _symmetric(x, op.Max(abs(x), [-1], keep_dims=True) / 127.0)
    ),
    "requantize": block(
        MATRIX, cast=lambda x: _symmetric(_symmetric(x, const(_SCALE)), const(0.037))
    ),
    "half-round-trip": block(MATRIX, cast=lambda x: _through(x, "float16")),
    "quantized-weights": block(
        MATRIX,
        scaled_weights=lambda x: x @ (_stored(4, 5) * _channel_scales(5)),
        scaled_product=lambda x: x @ _stored(4, 5) * _channel_scales(5),
    ),
    "quantized-dense": block(MATRIX, cast=lambda x: _between_round_trips(x, _dense)),
    "quantized-conv": block(IMAGE, cast=lambda x: _between_round_trips(x, _conv)),
}

"""Resizing, transforms, bands and gradients, where the recipes don't reach."""

import numpy as np
import pytest

from grapple.errors import UnsupportedError
from tests.ops import judge
from tests.ops.calls import assert_agrees, call, floats, scenarios

IMAGE, VOLUME = floats(2, 7, 10, 3), floats(2, 4, 5, 3, 2)
SIZES = [3, 4], [16, 23], [7, 1]
FILTERS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]
MATRIX = floats(2, 3, 4)
POOL = {"ksize": (1, 2, 2, 2, 1), "strides": (1, 2, 1, 1, 1), "padding": "VALID"}
POOLED = judge.run_ours(*judge.prepare(*call("MaxPool3D", VOLUME, **POOL)))[0]
FILTER = floats(2, 3, 2, 2, 4)
SLIDINGS = {
    (2, 3, 3, 2, 4): {"strides": (1, 1, 1, 1, 1), "padding": "VALID"},
    (2, 2, 3, 3, 4): {"strides": (1, 2, 2, 1, 1), "padding": "SAME"},
}
# Every multiple of half a level, where the order of the arithmetic decides which way it goes.
HALF_LEVELS = np.float32(np.arange(-600, 600) * 3.2 / 510)
LOW, HIGH = np.float32([-2.5, 0, -1, 0.3]), np.float32([0.7, 0, 2.2, 3.5])


def scaled(name, x, other, size, shift=(0.0, 0.0), **attrs):
    return call(name, x, other, np.float32(size) / np.float32([7, 10]), list(shift), **attrs)


CALLS = [
    *[
        call("ResizeArea", IMAGE, size, align_corners=align)
        for size in SIZES
        for align in (False, True)
    ],
    *[
        call("ResizeBicubic", floats(1, 50, 61, 3), [37, 150], half_pixel_centers=c)
        for c in (False, True)
    ],
    *[
        scaled("ScaleAndTranslate", IMAGE, size, size, kernel_type=name, antialias=antialias)
        for name in FILTERS
        for size, antialias in zip(SIZES, (True, True, False))
    ],
    scaled("ScaleAndTranslate", np.uint8(abs(IMAGE) * 80), [5, 9], [9, 6], (1.5, -2.0)),
    *[scaled("ScaleAndTranslateGrad", floats(2, *size, 3), IMAGE, size) for size in SIZES],
    call("RFFT", floats(3, 1000), [997]),
    call("IRFFT", floats(2, 257) * np.complex64(1 + 2j), [512]),
    call("FFT2D", floats(64, 60) * np.complex64(1 - 1j)),
    call("RFFT", floats(0, 4), [4]),
    call("MatrixDiagV2", MATRIX, [-1, 1], -1, -1, 9.0),
    call("MatrixDiagV3", MATRIX, [1, 3], 4, 6, 9.0),
    *[
        call(name, *inputs, align=align)
        for name, *inputs in (
            ("MatrixDiagV3", MATRIX, [-1, 1], -1, -1, 9.0),
            ("MatrixDiagV3", MATRIX, [-3, -1], 7, -1, 9.0),
            ("MatrixSetDiagV3", MATRIX, floats(2, 6, 3), [-2, 3]),
        )
        for align in ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")
    ],
    *[call("MatrixDiagV3", MATRIX, k, -1, -1, 9.0) for k in (2, [-1])],
    call("MatrixDiagPartV2", MATRIX, [-2, 2], 9.0),
    call("MatrixDiagPartV3", floats(2, 0, 3), 0, 9.0),
    call("MatrixSetDiagV2", MATRIX, floats(2, 4, 3), [-1, 2]),
    call("MatrixSetDiag", MATRIX, floats(2, 3)),
    *[call("XlaDynamicUpdateSlice", MATRIX, floats(1, 2, 2), at) for at in ([1, 0, 1], [-4, 9, 3])],
    call("XlaDynamicUpdateSlice", [True, False], [True], np.int64([1])),
    call("XlaDynamicSlice", MATRIX, [5, -1, 1], [1, 2, 3]),
    call("MaxPool3DGrad", VOLUME, POOLED, floats(*POOLED.shape), **POOL),
    call("AvgPool3DGrad", list(VOLUME.shape), POOLED, **POOL),
    call("AvgPool3DGrad", list(VOLUME.shape), floats(2, 2, 5, 3, 2), **POOL | {"padding": "SAME"}),
    *[
        call(
            name,
            *[x.astype(dtype) if x.ndim > 1 else x for x in (*inputs, floats(*shape))],
            **attrs,
        )
        for name, *inputs in (
            ("Conv3DBackpropInputV2", np.int32(VOLUME.shape), FILTER),
            ("Conv3DBackpropFilterV2", VOLUME, np.int32(FILTER.shape)),
        )
        for shape, attrs in SLIDINGS.items()
        for dtype in (np.float32, np.float64)
    ],
    call("FakeQuantWithMinMaxArgs", HALF_LEVELS, min=-2.5, max=0.7),
    *[call("FakeQuantWithMinMaxVars", HALF_LEVELS, *ends) for ends in zip(LOW, HIGH)],
    call("FakeQuantWithMinMaxVarsPerChannel", np.tile(HALF_LEVELS[:, None], 4), LOW, HIGH),
    call("FakeQuantWithMinMaxVarsGradient", MATRIX, -MATRIX, 0.0, 0.0),
    call("FakeQuantWithMinMaxVarsPerChannelGradient", MATRIX, -MATRIX, LOW, HIGH),
]
REFUSED = [
    call("ResizeBicubic", IMAGE, [0, 2]),
    call("ResizeBicubic", IMAGE, [2, 2], align_corners=True, half_pixel_centers=True),
    scaled("ScaleAndTranslate", IMAGE, [2, 2], [2, 2], kernel_type="sharp"),
    scaled("ScaleAndTranslate", IMAGE, [2, 2], [0, 2]),
    call("RFFT", floats(3), [4]),
    call("RFFT", floats(4), [4], Tcomplex="complex128"),
    call("IRFFT", np.complex64([1, 2]), [4]),
    call("FFT2D", np.complex64([1, 2])),
    call("MatrixDiagV3", MATRIX, [0, 1], -1, -1, 0.0),
    call("MatrixDiagV3", MATRIX, 0, 5, 5, 0.0),
    call("MatrixDiagPartV3", MATRIX, 4, 0.0),
    call("MatrixSetDiagV3", MATRIX, floats(2, 3), [1, 0]),
    call("XlaDynamicUpdateSlice", MATRIX, floats(3, 1, 1), [0, 0, 0]),
    call("MirrorPadGrad", floats(0), [[0, 0]], mode="SYMMETRIC"),
    *[
        call(
            "DepthwiseConv2dNativeBackpropInput",
            [1] * 4,
            *[np.ones((1, 1, 1, 1))] * 2,
            padding="SAME",
            **attrs,
        )
        for attrs in ({"strides": (1, 2, 1, 1)}, {"strides": (1, 1, 1, 1), "data_format": "NCHW"})
    ],
    call("MirrorPadGrad", floats(4), [[1, 2]], mode="SYMMETRIC"),
    call("FakeQuantWithMinMaxArgs", MATRIX, min=1.0, max=1.0),
    call("FakeQuantWithMinMaxVars", MATRIX, 0.0, 1.0, num_bits=1),
    call("FakeQuantWithMinMaxVarsPerChannel", MATRIX, LOW[:3], HIGH[:3]),
]

SCENARIOS = scenarios(CALLS)


def depthwise_gradients(x, dy, **attrs):
    filter, attrs = floats(2, 2, 3, 2), {"padding": "SAME", "strides": (1, 1, 1, 1)} | attrs
    yield call("DepthwiseConv2dNativeBackpropInput", list(x.shape), filter, dy, **attrs)
    yield call("DepthwiseConv2dNativeBackpropFilter", x, list(filter.shape), dy, **attrs)


def test_depthwise_gradients_that_only_onednn_has(tf, onednn):
    for name, sample in (
        *depthwise_gradients(floats(2, 3, 5, 4), floats(2, 6, 5, 4), data_format="NCHW"),
        *depthwise_gradients(floats(2, 4, 4, 3), floats(2, 2, 4, 6), strides=(1, 2, 1, 1)),
    ):
        assert_agrees(tf, name, sample)


def test_a_dilated_depthwise_gradient_is_left_to_tensorflow():
    for given in depthwise_gradients(
        floats(1, 4, 4, 3), floats(1, 4, 4, 6), dilations=(1, 2, 2, 1)
    ):
        with pytest.raises(UnsupportedError, match="ignores the dilations"):
            judge.run_ours(*judge.prepare(*given))

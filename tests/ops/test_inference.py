"""The ops of `optimize_for_inference` against TensorFlow. Their samples are drawn here."""

from importlib import import_module

import numpy as np
import pytest

import grapple
from grapple import ops
from grapple.analysis.validation import validate
from grapple.errors import InvalidGraphError
from grapple.expr import item, op, placeholder
from grapple.model import dtypes
from grapple.ops.sampling import Draw, Sample
from grapple.yielders.blocks import BLOCKS
from tests.ops import judge
from tests.ops.scenarios import assert_engines_agree

PAD, RESIZE, NORM = "FusedPadConv2D", "FusedResizeAndPadConv2D", "BatchNormWithGlobalNormalization"
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
PLAIN = {"mode": "REFLECT", "strides": (1, 1, 1, 1), "padding": "VALID"}


@pytest.fixture
def old_tf(tf, monkeypatch):
    """The judge stamps its graphs with this version, and later ones have retired the batch norm."""
    monkeypatch.setattr(tf.version, "GRAPH_DEF_VERSION", 8)
    return tf


def ints(value):
    return np.array(value, np.int32)


def draw(name, d):
    x = d.values(
        (d.integer(1, 3), d.integer(1, 7), d.integer(1, 7), d.integer(1, 3)), d.dtype, 0.02
    )
    if name == NORM:
        mean, beta, gamma = (d.tensor(x.shape[3:]) for _ in range(3))
        attrs = {"variance_epsilon": d.choice((1e-3, 0.1)), "scale_after_normalization": d.flip()}
        return Sample(x, mean, d.uniform(x.shape[3:], 0, 3), beta, gamma, **attrs)
    size = [d.integer(1, 9), d.integer(1, 9)] if name == RESIZE else x.shape[1:3]
    mode = d.choice(("REFLECT", "SYMMETRIC"))
    margins = [[d.integer(0, n - (mode == "REFLECT")) for _ in range(2)] for n in size]
    window = [d.integer(1, min(n + sum(pair), 4)) for n, pair in zip(size, margins)]
    rest = ints([[0, 0], *margins, [0, 0]]), d.tensor((*window, x.shape[3], d.integer(1, 3)))
    strides = (1, d.integer(1, 5), d.integer(1, 5), 1)
    attrs = {"mode": mode, "strides": strides, "padding": d.choice(("SAME", "VALID"))}
    if name == PAD:
        return Sample(x, *rest, **attrs)
    return Sample(x, ints(size), *rest, resize_align_corners=d.flip(), **attrs)


@pytest.mark.parametrize("name", [PAD, RESIZE, NORM])
def test_kernel_and_shape_rule_agree_with_tensorflow(old_tf, name):
    for dtype in ops.find(name).signature.main_dtypes():
        samples = [draw(name, Draw(f"{name}/{seed}", dtype)) for seed in range(40)]
        defined = [s for s in samples if judge.is_defined(*judge.prepare(name, s))]
        assert len(defined) > 20
        for sample in defined:
            judge.assert_agrees(old_tf, name, sample)
            judge.assert_shapes_sound(name, sample, Draw(name))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def fused(name, x=(1, 3, 4, 2), size=(3, 4), pads=BORDER, filter=(2, 2, 2, 3), T="f", **attrs):
    middle = [ints(size), ints(pads)] if name == RESIZE else [ints(pads)]
    return Sample(ones(*x, dtype=T), *middle, ones(*filter, dtype=T), **PLAIN | attrs)


REFUSED = {
    "empty batch": {"x": (0, 3, 4, 2)},
    "rank 3": {"x": (3, 4, 2)},
    "padded batch": {"pads": [[1, 0], *BORDER[1:]], "mode": "SYMMETRIC"},
    "padded channels": {"pads": [*BORDER[:3], [0, 1]], "filter": (2, 2, 3, 3)},
    "wide padding": {"pads": [[0, 0], [3, 0], [0, 0], [0, 0]]},
    "negative padding": {"pads": [[0, 0], [-1, 0], [0, 0], [0, 0]]},
    "three paddings": {"pads": BORDER[:3]},
    "groups": {"filter": (2, 2, 1, 4)},
    "no filters": {"filter": (2, 2, 2, 0)},
    "large window": {"filter": (6, 2, 2, 3)},
    "strided batch": {"strides": (2, 1, 1, 1)},
    "zero stride": {"strides": (1, 0, 1, 1)},
    "explicit padding": {"padding": "EXPLICIT"},
    "integers": {"T": np.int32},
}


@pytest.mark.parametrize("name", [PAD, RESIZE])
@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse_a_convolution(tf, name, case):
    judge.assert_refused(tf, name, fused(name, **REFUSED[case]))


@pytest.mark.parametrize("change", [{"size": (0, 4)}, {"size": (3, 4, 2)}, {"T": dtypes.bfloat16}])
def test_both_refuse_a_resize(tf, change):
    judge.assert_refused(tf, RESIZE, fused(RESIZE, **change))


@pytest.mark.parametrize(
    ("shape", "channels", "dtype"),
    [((3, 4, 2), 2, "f"), ((1, 3, 4, 2), 5, "f"), ((1, 3, 4, 2), 2, dtypes.bfloat16)],
)
def test_both_refuse_a_batch_norm(old_tf, shape, channels, dtype):
    inputs = ones(*shape, dtype=dtype), *[ones(channels, dtype=dtype)] * 4
    sample = Sample(*inputs, variance_epsilon=0.1, scale_after_normalization=True)
    judge.assert_refused(old_tf, NORM, sample)


def test_only_import_holds_the_batch_norms_vectors_to_the_channels(old_tf):
    d = Draw(0)
    x, vectors = d.uniform((1, 3, 4, 2), -2, 2), [d.uniform((3,), 1, 2) for _ in range(4)]
    sample = Sample(x, *vectors, variance_epsilon=0.1, scale_after_normalization=True)
    judge.assert_agrees(old_tf, NORM, sample, hide_shapes=True)
    with pytest.raises(InvalidGraphError, match="channels"):
        old = item(op[NORM](*sample.inputs, **sample.attrs))
        old.graph.versions.producer = 8
        validate(old)


def test_the_batch_norm_is_retired_when_tensorflow_says(tf):
    registry = import_module("tensorflow.python.framework.op_def_registry")
    subject = BLOCKS["batch-norm"]["global-normalization"]()
    subject.graph.versions.producer = registry.get(NORM).deprecation.version - 1
    validate(subject)
    subject.graph.versions.producer += 1
    with pytest.raises(InvalidGraphError, match="retired"):
        validate(subject)


@pytest.mark.parametrize(
    ("batch", "stride", "kind"),
    [(1, 1, "identical"), (1, 2, "identical"), (2, 1, "value"), (1, 5, "value")],
)
def test_the_verifier_sees_when_fusing_changes_the_result(batch, stride, kind):
    x, filter = placeholder("x", [batch, 3, 4, 2]), placeholder("filter", [2, 2, 2, 3])
    attrs = {"strides": [1, stride, stride, 1], "padding": "VALID"}
    padded = op.MirrorPad(op.ResizeBilinear(x, [4, 6]), BORDER, mode="REFLECT")
    after = item(op[RESIZE](x, [4, 6], BORDER, filter, mode="REFLECT", **attrs))
    assert grapple.verify(item(op.Conv2D(padded, filter, **attrs)), after).kind == kind


def convolution(name, *size):
    x, filter = placeholder("x", [2, 3, 4, 2]), placeholder("filter", [2, 2, 2, 3])
    return item(op[name](x, *size, BORDER, filter, **PLAIN))


SCENARIOS = {
    "pad": lambda: convolution(PAD),
    "resize": lambda: convolution(RESIZE, [4, 6]),
    "batch-norm": BLOCKS["batch-norm"]["global-normalization"],
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_engines_agree(tf, name):
    assert_engines_agree(SCENARIOS[name]())

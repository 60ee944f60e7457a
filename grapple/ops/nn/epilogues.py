"""What `fused_ops` can name: the steps that follow a fused product or convolution."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from grapple import ops
from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import Array, Computed, Group
from grapple.ops.math.elementwise import unary, widened
from grapple.ops.nn import batch_norm, chains
from grapple.ops.nn.activations import softplus
from grapple.ops.nn.chains import Step
from grapple.ops.numerics import magnitude, require
from grapple.ops.record import Op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.signature import Signature, types

Names: TypeAlias = tuple[str, ...]
Function: TypeAlias = Callable[..., Any]

ONEDNN_FLOATS = Group(dtypes.float32, "bfloat16")
_FEATURES = "features: T -> activations: T"


def _make_features(d: Draw) -> Sample:
    """No scalar or empty tensor: TensorFlow answers those without its oneDNN kernel."""
    return Sample(d.operand(min_rank=1, empty=False))


def _swish(x: Array) -> Computed:
    return x / (1 + np.exp(-x))


def _mish(x: Array) -> Computed:
    return x * np.tanh(softplus(x))


def _mish_defined(x: Array) -> bool:
    """A scalar takes a path of its own in TensorFlow, on which Exp overflows into NaN."""
    return bool(x.ndim or not x > 80)


def _gelu_exact(x: Array) -> Computed:
    from scipy.special import ndtr

    return x * ndtr(x)


def _gelu_approximate(x: Array) -> Computed:
    return x * (0.5 + 0.5 * np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def _finite(x: Array) -> bool:
    return bool(np.isfinite(x).all())


# Each is `x` times a gate between 0 and 1, of which oneDNN keeps only the absolute error small.
_GATED: dict[str, Any] = {"noise": magnitude, "ulps": 2}
unary(
    "_MklSwish",
    widened(_swish),
    types(ONEDNN_FLOATS, dtypes.float32),
    arguments=_FEATURES,
    make=_make_features,
    **_GATED,
)
unary(
    "_MklFusedMish",
    widened(_mish),
    ONEDNN_FLOATS,
    arguments=_FEATURES,
    make=_make_features,
    defined=_mish_defined,
    **_GATED,
)


def _inner(name: str, kernel: Function, **fields: Any) -> Op:
    """The record of a step that is no op of its own."""
    return Op(name, Signature("", {}), kernel, **fields)


def _given_mode(function: Function) -> Function:
    def call(*inputs: Array, epsilon: float, data_format: str) -> Any:
        return function(batch_norm.Mode(epsilon, data_format), *inputs)

    return call


def _add(x: Array, addend: Array) -> Computed:
    require(x.shape == addend.shape, "the addend must have the shape of the result")
    return x + addend


_INNER = {
    record.name: record
    for record in (
        _inner("Add", _add),
        _inner("GeluExact", widened(_gelu_exact), defined=_finite, **_GATED),
        _inner("GeluApproximate", widened(_gelu_approximate), **_GATED),
        _inner(
            "FusedBatchNorm",
            _given_mode(batch_norm.normalize),
            noise=_given_mode(batch_norm.normalize_noise),
            defined=_given_mode(batch_norm.normalize_defined),
        ),
    )
}
# The activations that both of TensorFlow's kernels can fuse into a convolution.
RECTIFIERS = ("Relu", "Relu6", "Elu", "LeakyRelu")
_ACTIVATIONS = (*RECTIFIERS, "Tanh", "Sigmoid", "GeluExact", "GeluApproximate", "_MklSwish", "Mish")
# How many of `args` each entry of `fused_ops` takes.
_ARGUMENTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4, **dict.fromkeys(_ACTIVATIONS, 0)}


def find_step(name: str) -> Op:
    record = _INNER.get(name) or ops.find("_MklFusedMish" if name == "Mish" else name)
    assert record is not None
    return record


def _as_vector(bias: Array, first: str, weights: Array, attrs: Attrs) -> Array:
    """oneDNN takes a bias of shape [1, ..., 1, N], which Grappler fuses out of an Add.

    It leaves float64 and `transpose_a` to TensorFlow's own kernels, which want a vector. And its
    convolutions die of a bias with more axes than their result.
    """
    if bias.dtype == dtypes.float64 or set(bias.shape[:-1]) != {1}:
        return bias
    fits = not attrs["transpose_a"] if first == "MatMul" else bias.ndim <= weights.ndim
    return bias.ravel() if fits else bias


def steps_of(
    first: str, second: Array, args: list[Array], names: Names, attrs: Attrs
) -> list[Step]:
    require(_ARGUMENTS.keys() >= set(names), f"there is no fusion of {list(names)}")
    require(sum(map(_ARGUMENTS.__getitem__, names)) == len(args), "args doesn't fit fused_ops")
    steps, start = [Step(find_step(first), (second,), attrs)], 0
    for name in names:
        others = args[start : start + _ARGUMENTS[name]]
        if name == "BiasAdd":
            others = [_as_vector(others[0], first, second, attrs)]
        steps.append(Step(find_step(name), others, attrs))
        start += _ARGUMENTS[name]
    return steps


def defined(x: Array, steps: list[Step]) -> bool:
    """With nothing to sum, TensorFlow skips the bias or dies. oneDNN's Relu makes 0 of a NaN."""
    if not steps[0].others[0].size or not chains.defined(x, steps):
        return False
    last, _, attrs = steps[-1]
    clips = last.name in ("Relu", "Relu6") or (last.name == "LeakyRelu" and not attrs["alpha"])
    return not (clips and np.isnan(chains.run(x, steps)).any())

"""Activations, and the softmax."""

from math import pi, sqrt

from grapple.expr import Expr, const, op
from grapple.yielders.blocks.parts import MATRIX, SEQUENCE, Family, block, total, weight

_CUBIC, _SLOPE = 0.044715, sqrt(2 / pi)


def keras_gelu(x: Expr) -> Expr:
    return 0.5 * x * op.Erfc(-x * sqrt(0.5))


def erf_gelu(x: Expr) -> Expr:
    """As `tf.nn.gelu` had it before it took to Erfc."""
    return 0.5 * x * (1.0 + op.Erf(x / sqrt(2)))


def tanh_gelu(x: Expr) -> Expr:
    return 0.5 * x * (1.0 + op.Tanh(_SLOPE * (x + _CUBIC * x**3.0)))


def swish(x: Expr) -> Expr:
    return x * op.Sigmoid(x)


def _keras_swish(x: Expr) -> Expr:
    """The IdentityN is where `tf.nn.silu` hangs its custom gradient."""
    beta = const(1.0)
    return op.IdentityN([x * op.Sigmoid(beta * x), x, beta])


def mish(x: Expr) -> Expr:
    return x * op.Tanh(op.Softplus(x))


def hard_swish(x: Expr) -> Expr:
    return x * (op.Relu6(x + 3.0) / 6.0)


def keras_prelu(x: Expr, alpha: Expr) -> Expr:
    return op.Relu(x) + -alpha * op.Relu(-x)


def _clamp(x: Expr, low: float, high: float) -> Expr:
    """As `tf.clip_by_value` has it."""
    return op.Maximum(op.Minimum(x, high), low)


def _shifted(x: Expr) -> Expr:
    return x - op.Max(x, -1, keep_dims=True)


def _shares(x: Expr) -> Expr:
    return x / total(x, -1)


def stable_softmax(x: Expr) -> Expr:
    return _shares(op.Exp(_shifted(x)))


def _softmax_by_reciprocal(x: Expr) -> Expr:
    powers = op.Exp(x - op.ExpandDims(op.Max(x, [2]), 2))
    return powers * op.Reciprocal(op.ExpandDims(op.Sum(powers, [2]), 2))


def _log_shares(x: Expr) -> Expr:
    return x - op.Log(total(op.Exp(x), -1))


def _inner_softmax(x: Expr) -> Expr:
    powers = op.Exp(x - op.Max(x, [1], keep_dims=True))
    return powers / total(powers, [1])


def _split_glu(x: Expr) -> Expr:
    halves = op.Split(-1, x, num_split=2)
    return halves[0] * op.Sigmoid(halves[1])


def _sliced_glu(x: Expr) -> Expr:
    return op.Slice(x, [0, 0], [-1, 2]) * op.Sigmoid(op.Slice(x, [0, 2], [-1, 2]))


BLOCKS: Family = {
    "gelu": block(
        MATRIX,
        keras=keras_gelu,
        erf=erf_gelu,
        bert=lambda x: x * (0.5 * (1.0 + op.Erf(x / op.Sqrt(2.0)))),
        torch=lambda x: x * (op.Erf(x / sqrt(2)) + 1.0) * 0.5,
        multiplied=lambda x: (op.Erf(x * sqrt(0.5)) + 1.0) * 0.5 * x,
    ),
    "gelu-tanh": block(
        MATRIX,
        keras=tanh_gelu,
        bert=lambda x: x * (0.5 * (1.0 + op.Tanh(_SLOPE * (x + _CUBIC * x**3.0)))),
        product=lambda x: x * 0.5 * (op.Tanh((x + x * x * x * _CUBIC) * _SLOPE) + 1.0),
        square=lambda x: 0.5 * x * (1.0 + op.Tanh(_SLOPE * (x + _CUBIC * (op.Square(x) * x)))),
        factored=lambda x: 0.5 * x * (1.0 + op.Tanh(x * _SLOPE * (1.0 + _CUBIC * x * x))),
    ),
    "quick-gelu": block(
        MATRIX,
        sigmoid=lambda x: x * op.Sigmoid(1.702 * x),
        exp=lambda x: x / (1.0 + op.Exp(-(x * 1.702))),
    ),
    "swish": block(
        MATRIX,
        keras=_keras_swish,
        sigmoid=swish,
        swapped=lambda x: op.Sigmoid(x) * x,
        exp=lambda x: x / (1.0 + op.Exp(-x)),
    ),
    "mish": block(
        MATRIX,
        keras=mish,
        log=lambda x: op.Tanh(op.Log(op.Exp(x) + 1.0)) * x,
        log1p=lambda x: x * op.Tanh(op.Log1p(op.Exp(x))),
    ),
    "hard-swish": block(
        MATRIX,
        keras=hard_swish,
        mobilenet=lambda x: x * op.Relu6(x + 3.0) * (1 / 6),
        scaled_first=lambda x: x * (1 / 6) * op.Relu6(x + 3.0),
        clip=lambda x: x * op.ClipByValue(x + 3.0, 0.0, 6.0) / 6.0,
        torch=lambda x: x * _clamp(x * (1 / 6) + 0.5, 0.0, 1.0),
    ),
    "hard-sigmoid": block(
        MATRIX,
        keras=lambda x: op.Relu6(x + 3.0) / 6.0,
        mobilenet=lambda x: op.Relu6(x + 3.0) * (1 / 6),
        minimum=lambda x: op.Minimum(op.Relu(x + 3.0), 6.0) / 6.0,
        torch=lambda x: _clamp(x * (1 / 6) + 0.5, 0.0, 1.0),
    ),
    "leaky-relu": block(
        MATRIX,
        keras=lambda x: op.LeakyRelu(x, alpha=0.2),
        tf1=lambda x: op.Maximum(0.2 * x, x),
        swapped=lambda x: op.Maximum(x, x * 0.2),
        select=lambda x: op.SelectV2(x > 0.0, x, x * 0.2),
        two_relus=lambda x: op.Relu(x) - 0.2 * op.Relu(-x),
    ),
    "prelu": block(
        SEQUENCE,
        keras=lambda x: keras_prelu(x, weight("alpha", 1, 4)),
        two_relus=lambda x: op.Relu(x) - weight("alpha", 4) * op.Relu(-x),
        minimum=lambda x: op.Maximum(0.0, x) + weight("alpha", 4) * op.Minimum(0.0, x),
        abs=lambda x: op.Relu(x) + weight("alpha", 4) * (x - abs(x)) * 0.5,
        select=lambda x: op.Select(x < 0.0, x * weight("alpha", 4), x),
    ),
    "relu6": block(
        MATRIX,
        minimum=lambda x: op.Minimum(op.Relu(x), 6.0),
        clamp=lambda x: _clamp(x, 0.0, 6.0),
        relu_clip=lambda x: op.ClipByValue(op.Relu(x), -1.0, 6.0),
    ),
    "capped-relu": block(
        MATRIX,
        keras=lambda x: _clamp(op.Relu(x), 0.0, 1.0),
        clamp=lambda x: op.Minimum(op.Maximum(x, 0.0), 1.0),
    ),
    "elu": block(
        MATRIX,
        exp=lambda x: op.Select(x > 0.0, x, op.Exp(x) - 1.0),
        expm1=lambda x: op.Relu(x) + op.Expm1(op.Minimum(x, 0.0)),
    ),
    "sigmoid": block(
        MATRIX,
        exp=lambda x: 1.0 / (1.0 + op.Exp(-x)),
        tanh=lambda x: 0.5 * op.Tanh(0.5 * x) + 0.5,
    ),
    "softplus": block(
        MATRIX,
        log=lambda x: op.Log(op.Exp(x) + 1.0),
        stable=lambda x: op.Relu(x) + op.Log1p(op.Exp(-abs(x))),
    ),
    "softsign": block(MATRIX, abs=lambda x: x / (abs(x) + 1.0)),
    "glu": block(MATRIX, keras=_split_glu, slices=_sliced_glu),
    "softmax": block(
        SEQUENCE,
        stable=stable_softmax,
        naive=lambda x: _shares(op.Exp(x)),
        reciprocal=_softmax_by_reciprocal,
        tf1=lambda x: op.Reshape(op.Softmax(op.Reshape(x, [-1, 4])), op.Shape(x)),
    ),
    "inner-softmax": block(
        SEQUENCE,
        transposed=lambda x: op.Transpose(op.Softmax(op.Transpose(x, [0, 2, 1])), [0, 2, 1]),
        stable=_inner_softmax,
    ),
    "log-softmax": block(
        MATRIX,
        log=lambda x: op.Log(op.Softmax(x)),
        stable=lambda x: _log_shares(_shifted(x)),
        naive=_log_shares,
    ),
}

"""Identities of elementwise functions."""

from math import prod

from grapple import ops
from grapple.expr import Expr, op, placeholder
from grapple.model import dtypes
from grapple.ops import Trait
from grapple.ops.nn.fused import composable
from grapple.passes.arithmetic.terms import (
    COMPLEX,
    POSITIVE,
    K,
    M,
    X,
    Y,
    is_float,
    is_integer,
    is_unary,
    may_fuse,
    reapply,
)
from grapple.passes.engine.matching import Value, variables
from grapple.passes.engine.rules import rule

x, y, axis, parts = variables("x y axis parts")

_INVOLUTIONS = op["Neg|Conj|LogicalNot|Invert"]
_IDEMPOTENT = op[ops.having(Trait.IDEMPOTENT)]
_NEGATION = {
    "Equal": "NotEqual",
    "NotEqual": "Equal",
    "Less": "GreaterEqual",
    "GreaterEqual": "Less",
    "Greater": "LessEqual",
    "LessEqual": "Greater",
}
_OPPOSITE = {"Max": "Min", "Min": "Max", "ArgMax": "ArgMin", "ArgMin": "ArgMax"}
_MONOTONIC = op[ops.having(Trait.INCREASING | Trait.DECREASING, without=Trait.PARTIAL)]
# Outside their domain these give a NaN, which an extreme taken first may skip.
_MONOTONIC_IN_DOMAIN = op[ops.having(Trait.PARTIAL)]
# Each step copies the list of the steps before, so a very long chain is fused in pieces.
_MAX_COMPOSED = 32


def _cancelled_across(root: Value, x: Value) -> Expr | None:
    if not ops.has(x.op, Trait.RESHAPES | Trait.SHUFFLES) or x.inputs[0].op != root.op:
        return None
    return reapply(x, x.inputs[0].inputs[0])


def _negated(test: Value) -> Expr:
    return reapply(test, op=_NEGATION[test.op])


def _extreme_first(root: Value, f: Value, x: Value) -> Expr:
    return reapply(
        f, reapply(root, x, op=_OPPOSITE[root.op] if ops.has(f.op, Trait.DECREASING) else root.op)
    )


def _has_an_extreme(f: Value, axis: Value) -> bool:
    """The extreme of no elements is an infinity, which `f` must not be applied to."""
    shape, axes = f.shape, axis.static.ints()
    if shape is None or axes is None or not all(-len(shape) <= i < len(shape) for i in axes):
        return False
    return is_float(f) and not may_fuse(f) and prod(shape[i] or 0 for i in axes) > 0


def _applied_once(root: Value, parts: list[Value]) -> Expr | None:
    first = parts[0]
    if not is_unary(first.op) or all(part.ref == first.ref for part in parts):
        return None
    if any(part.op != first.op or may_fuse(part) for part in parts):
        return None
    return reapply(first, reapply(root, [part.inputs[0] for part in parts]))


def _composed(root: Value, inner: Value, x: Value) -> Expr | None:
    names = [name for f in (inner, root) for name in f.attrs.get("op_names", (f.op,))]
    device = (root.node.device or inner.node.device).upper()
    if device and "CPU" not in device:  # No other device has the kernel.
        return None
    if len(names) > _MAX_COMPOSED or not set(names) <= set(composable(root.dtype)):
        return None
    return op["_UnaryOpsComposition"](x, op_names=names)


RULES = [
    rule(
        "involution",
        _INVOLUTIONS(_INVOLUTIONS(x, name="inner")),
        x,
        when=lambda root, inner: root.op == inner.op,
        example=(
            op.Neg(-X),
            op.Conj(op.Conj(COMPLEX)),
            ~~placeholder("b", [3], "bool"),
            op.Invert(op.Invert(K)),
        ),
    ),
    rule(
        "involution-across-move",
        _INVOLUTIONS(x),
        _cancelled_across,
        example=-op.Reshape(-X, [3, 2]),
    ),
    # The reciprocal of a huge number is subnormal and so is flushed to zero.
    rule(
        "double-reciprocal",
        op.Reciprocal(op.Reciprocal(x)),
        x,
        dtypes=dtypes.FLOATS,
        example=op.Reciprocal(op.Reciprocal(POSITIVE)),
        fast_math=True,
    ),
    rule(
        "idempotent",
        _IDEMPOTENT(_IDEMPOTENT(x, name="inner"), name="outer"),
        lambda inner: reapply(inner),
        when=lambda outer, inner: outer.op == inner.op,
        example=(op.Snapshot(op.Snapshot(X)), op.Relu(op.Relu(K))),
        shared=True,
    ),
    rule(
        "not-equality",
        ~op["Equal|NotEqual"](x, y, name="test"),
        _negated,
        example=(~op.Equal(X, Y), ~op.NotEqual(K, M)),
    ),
    rule(
        "not-ordering",
        ~op["Less|LessEqual|Greater|GreaterEqual"](x, y, name="test"),
        _negated,
        when=lambda x: is_integer(x),
        example=(~(K < M), ~(K >= M)),
    ),
    rule("self-product", op["Mul|MulNoNan"](x, x), op.Square(x), example=X * X),
    # SquaredDifference conjugates one factor.
    rule(
        "squared-difference",
        op.Square(x - y),
        op.SquaredDifference(x, y),
        dtypes=dtypes.REALS,
        example=op.Square(X - Y),
    ),
    rule(
        "divide-by-sqrt",
        x / op.Sqrt(y),
        x * op.Rsqrt(y),
        dtypes=dtypes.FLOATS,
        example=X / op.Sqrt(POSITIVE),
    ),
    rule("pow-zero", x**0, op.OnesLike(x), dtypes=dtypes.REALS, example=X**0),
    rule("pow-one", x**1, x, dtypes=dtypes.REALS, example=X**1),
    rule("pow-two", x**2, op.Square(x), dtypes=dtypes.REALS, example=X**2),
    # The Square takes the place of the exponent, so the graph doesn't grow.
    rule(
        "pow-three",
        x**3,
        x * op.Square(x),
        when=lambda root: not root.inputs[1].is_shared,
        dtypes=dtypes.REALS,
        example=X**3,
    ),
    rule("pow-minus-one", x**-1, op.Reciprocal(x), dtypes=dtypes.FLOATS, example=POSITIVE**-1),
    # Pow has a value at -inf, where a root is NaN.
    rule(
        "pow-half", x**0.5, op.Sqrt(x), dtypes=dtypes.FLOATS, example=POSITIVE**0.5, fast_math=True
    ),
    rule(
        "pow-minus-half",
        x**-0.5,
        op.Rsqrt(x),
        dtypes=dtypes.FLOATS,
        example=POSITIVE**-0.5,
        fast_math=True,
    ),
    rule("log1p", op.Log(x + 1), op.Log1p(x), dtypes=dtypes.FLOATS, example=op.Log(POSITIVE + 1)),
    rule("expm1", op.Exp(x) - 1, op.Expm1(x), dtypes=dtypes.FLOATS, example=op.Exp(X) - 1),
    # Where Softmax underflows, its logarithm is -inf and LogSoftmax is finite.
    rule(
        "log-softmax",
        op.Log(op.Softmax(x)),
        op.LogSoftmax(x),
        example=op.Log(op.Softmax(X)),
        fast_math=True,
    ),
    rule(
        "extreme-of-monotonic",
        op["Max|Min"](_MONOTONIC(x, name="f"), axis, name="extreme"),
        _extreme_first,
        when=_has_an_extreme,
        example=(op.Max(op.Tanh(X), [1]), op.Min(-Y, [0])),
    ),
    rule(
        "extreme-of-monotonic-in-domain",
        op["Max|Min"](_MONOTONIC_IN_DOMAIN(x, name="f"), axis, name="extreme"),
        _extreme_first,
        when=_has_an_extreme,
        example=(op.Max(op.Sqrt(POSITIVE), [1]), op.Min(op.Rsqrt(POSITIVE), [0])),
        fast_math=True,
    ),
    # Any other function may round two numbers to one, and so make a tie. An integer Neg can wrap.
    rule(
        "arg-extreme-of-negated",
        op["ArgMax|ArgMin"](-x, axis, name="extreme"),
        lambda root, x: reapply(root, x, op=_OPPOSITE[root.op]),
        when=lambda x: is_float(x),
        example=op.ArgMax(-X, 1),
    ),
    rule(
        "unary-after-concat",
        op.ConcatV2(parts, axis),
        _applied_once,
        example=op.ConcatV2([op.Exp(X), op.Exp(Y)], 0),
    ),
]

_LINK = op["|".join((*composable(dtypes.float32), "_UnaryOpsComposition"))]

LATE_RULES = [
    rule(
        "compose-unary",
        _LINK(_LINK(x, name="inner"), name="outer"),
        _composed,
        example=op.Tanh(op.Sin(abs(X))),
    )
]

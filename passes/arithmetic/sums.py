"""Sums and products, regrouped.

Integers wrap around, so their laws hold exactly. Regrouping floats moves where they overflow.
"""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from grapple.expr import Expr, const, op, placeholder
from grapple.model import dtypes
from grapple.model.nodes import Ref
from grapple.ops.shapes import broadcast_shapes, is_known, size_of
from grapple.passes.arithmetic.terms import (
    POSITIVE,
    K,
    M,
    N,
    X,
    Y,
    Z,
    is_float,
    is_integer,
    reapply,
)
from grapple.passes.engine.matching import Value, variables
from grapple.passes.engine.rules import Rule, rule

x, y, z, terms = variables("x y z terms")

# A longer running sum drifts from the product by more than a few rounding errors.
_MAX_FLOAT_COPIES = 32


def _regrouping(
    name: str, pattern: Expr, replacement: Any, example: Callable[..., Any]
) -> list[Rule]:
    """A default rule for integers, and its fast-math twin. `example` takes three inputs."""
    return [
        rule(name, pattern, replacement, dtypes=dtypes.INTEGERS, example=example(K, M, N)),
        rule(
            f"{name}-floats",
            pattern,
            replacement,
            dtypes=dtypes.FLOATS,
            example=example(X, Y, Z),
            fast_math=True,
        ),
    ]


def _have_one_shape(values: list[Value]) -> bool:
    """AddN doesn't broadcast, and an unknown dimension may turn out to be 1."""
    shape = values[0].shape
    return is_known(shape) and all(value.shape == shape for value in values)


def _is_plain_sum(value: Value) -> bool:
    return value.op == "AddN" or (value.op in ("Add", "AddV2") and _have_one_shape(value.inputs))


def _is_inside_a_sum(value: Value) -> bool:
    if value.is_shared:
        return False
    graph = value.graph
    return any(
        reader.name not in graph.preserved
        and _is_plain_sum(Value(graph, Ref(reader.name), value.dtype, None))
        for reader in graph.consumers(value.node.name)
    )


def _flat_sum(root: Value) -> Expr | None:
    """Starts only from the top of a tree, so that a long chain is walked once."""
    if not _is_plain_sum(root) or _is_inside_a_sum(root):
        return None
    leaves, pending = [], [(root, True)]
    while pending:
        value, opens = pending.pop()
        if not opens:
            leaves.append(value)
            continue
        # A sum that is read twice stays: each doubling would double the list of terms.
        uses = Counter(value.node.inputs)
        pending += [
            (term, uses[term.ref] == 1 and not term.is_shared and _is_plain_sum(term))
            for term in reversed(value.inputs)
        ]
    return op.AddN(leaves) if len(leaves) > len(root.inputs) else None


def _other_factor(product: Value, factor: Value) -> Value | None:
    left, right = product.inputs
    return right if left.ref == factor.ref else left if right.ref == factor.ref else None


def _factored(terms: list[Value]) -> Expr | None:
    if len(terms) < 2 or any(term.op != "Mul" for term in terms):
        return None
    for factor in terms[0].inputs:
        others = [other for term in terms if (other := _other_factor(term, factor)) is not None]
        if len(others) == len(terms) and _have_one_shape(others):
            return factor * op.AddN(others)
    return None


def _over_one_divisor(terms: list[Value]) -> Expr | None:
    if len(terms) < 2 or any(term.op not in ("RealDiv", "Div") for term in terms):
        return None
    dividends, divisors = ([term.inputs[side] for term in terms] for side in (0, 1))
    if len({divisor.ref for divisor in divisors}) > 1 or not _have_one_shape(dividends):
        return None
    return op.AddN(dividends) / divisors[0]


def _small_ones_first(root: Value, inner: Value, x: Value, y: Value, z: Value) -> Expr | None:
    if (root.op == "Mul") != (inner.op == "Mul") or None in (root.shape, inner.shape):
        return None
    size = size_of(broadcast_shapes(y.shape, z.shape))
    if size is None or size >= prod(1 if dim is None else dim for dim in inner.shape or ()):
        return None
    return reapply(root, x, reapply(inner, y, z))


def _are_copies(terms: list[Value]) -> bool:
    first = terms[0]
    if len(terms) < 3 or any(term.ref != first.ref for term in terms):
        return False
    return is_integer(first) or (is_float(first) and len(terms) <= _MAX_FLOAT_COPIES)


def _with_two_scalars(large: Expr, *_: Expr) -> Expr:
    s, t = (placeholder(name, [], large.attrs["dtype"]) for name in "st")
    return large * s * t


RULES = [
    rule("sum-of-one", op.AddN([x]), x, example=op.AddN([X])),
    rule(
        "sum-of-copies",
        op.AddN(terms),
        lambda terms: terms[0] * const(np.array(len(terms)).astype(terms[0].dtype)),
        when=_are_copies,
        example=op.AddN([X, X, X]),
    ),
    rule("add-negated", x + -y, x - y, example=(X + -Y, -Z + X)),
    rule("subtract-negated", x - -y, x + y, example=X - -Y),
    *_regrouping("common-factor", x * y + x * z, x * (y + z), lambda a, b, c: a * b + c * a),
    *_regrouping(
        "common-factor-addn",
        op.AddN(terms),
        _factored,
        lambda a, b, c: op.AddN([a * b, c * a, a * abs(b)]),
    ),
    rule(
        "common-divisor",
        x / z + y / z,
        (x + y) / z,
        dtypes=dtypes.FLOATS,
        example=X / POSITIVE + Y / POSITIVE,
        fast_math=True,
    ),
    rule(
        "common-divisor-addn",
        op.AddN(terms),
        _over_one_divisor,
        dtypes=dtypes.FLOATS,
        example=op.AddN([X / POSITIVE, Y / POSITIVE, Z / POSITIVE]),
        fast_math=True,
    ),
    *_regrouping("add-tree", x + y, _flat_sum, lambda a, b, c: a + b + c),
    *_regrouping("addn-tree", op.AddN(terms), _flat_sum, lambda a, b, c: op.AddN([a, b + c, b])),
    *_regrouping(
        "broadcast-last",
        op["AddV2|Mul"](op["AddV2|Mul"](x, y, name="inner"), z),
        _small_ones_first,
        _with_two_scalars,
    ),
]

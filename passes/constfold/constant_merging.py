"""Rules that bring the constants of a sum, a product or a concatenation together."""

from cmath import isfinite
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np

from grapple.expr import Expr, const, op, placeholder
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.passes.constfold.folding import MAX_GROWN_BYTES, has_subnormals
from grapple.passes.constfold.neutral_elements import is_power_of_two
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import Rule, rule

x, y, xs = variables("x y xs")
c, d = constants("c d")


def _merged(ufunc: np.ufunc, arrays: list[Array]) -> Array | None:
    """One constant for several, unless it would be larger than they are, or out of range."""
    try:
        shapes = {array.shape for array in arrays}
        size = prod(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes))
    except ValueError:
        return None
    if size > max(array.size for array in arrays) or size * arrays[0].itemsize > MAX_GROWN_BYTES:
        return None
    result = np.asarray(reduce(ufunc, arrays))
    if not dtypes.is_inexact(result.dtype):
        return result
    numbers = result.ravel().tolist()
    if not all(map(isfinite, numbers)) or (ufunc is np.multiply and not all(numbers)):
        return None
    return None if any(map(has_subnormals, [*arrays, result])) else result


class _Offset(NamedTuple):
    """`constant + operand`, or `constant - operand` if `negated`."""

    operand: Value
    negated: bool
    constant: Array


def _as_offset(total: Value) -> _Offset | None:
    if total.op not in ("Add", "AddV2", "Sub", "BiasAdd") or total.dtype == dtypes.string:
        return None
    left, right = total.inputs
    subtracts = total.op == "Sub"
    if total.attrs.get("data_format", "NHWC") != "NHWC":
        return None
    if right.value is not None:
        return _Offset(left, False, np.asarray(-right.value) if subtracts else right.value)
    return None if left.value is None else _Offset(right, subtracts, left.value)


def _merge_offsets(root: Value) -> Expr | None:
    outer = _as_offset(root)
    inner = outer and _as_offset(outer.operand)
    if not outer or not inner:
        return None
    moved = np.asarray(-inner.constant) if outer.negated else inner.constant
    total = _merged(np.add, [outer.constant, moved])
    if total is None:
        return None
    if outer.negated != inner.negated:
        return const(total) - inner.operand
    if outer.operand.op == "BiasAdd" and total.shape == inner.constant.shape and total.ndim == 1:
        return op.BiasAdd(inner.operand, total)
    return inner.operand + const(total)


def _merge_factors(x: Value, c: Value, d: Value) -> Expr | None:
    factor = _merged(np.multiply, [c.value, d.value])
    return None if factor is None else x * const(factor)


def _scale_exactly(c: Value, d: Value) -> bool:
    """Two factors that both shrink, or both grow, overflow only where their product does."""
    if not is_power_of_two(c) and not is_power_of_two(d):
        return False
    if max(c.value.nbytes, d.value.nbytes) > MAX_GROWN_BYTES:
        return False  # Their product wouldn't be kept.
    numbers = c.value.ravel().tolist() + d.value.ravel().tolist()
    return all(abs(n) <= 1 for n in numbers) or all(abs(n) >= 1 for n in numbers)


def _merge_terms(xs: list[Value]) -> Expr | None:
    known, rest = [x.value for x in xs if x.value is not None], [x for x in xs if x.value is None]
    total = _merged(np.add, known) if len(known) > 1 and rest else None
    return None if total is None else op.AddN([*rest, const(total)])


def _regrouping(
    name: str, pattern: Expr, replacement: Any, example: Callable[[Expr], Any]
) -> list[Rule]:
    """Integers wrap around, so their order is free. That of floats decides what overflows."""
    integers, floats = (example(placeholder("x", [2, 3], t)) for t in ("int32", "float32"))
    return [
        rule(
            f"merge-integer-{name}", pattern, replacement, dtypes=dtypes.INTEGERS, example=integers
        ),
        rule(
            f"merge-{name}",
            pattern,
            replacement,
            dtypes=dtypes.INEXACT,
            example=floats,
            fast_math=True,
        ),
    ]


def _parts_and_axis(concat: Value) -> tuple[list[Value], int] | None:
    if concat.op not in ("Concat", "ConcatV2"):
        return None
    parts = list(concat.inputs)
    axis = parts.pop(0 if concat.op == "Concat" else -1).value
    if axis is None or axis.shape:
        return None
    return parts, int(axis) + (concat.rank or 0 if axis < 0 else 0)


def _concatenated(root: Value, parts: list[Any]) -> Expr:
    if root.op == "Concat":
        return op.Concat(root.inputs[0], parts)
    return op.ConcatV2(parts, root.inputs[-1])


def _flatten(root: Value) -> Expr | None:
    parts, axis = _parts_and_axis(root) or ([], 0)
    flat: list[Value] = []
    uses = Counter(part.ref for part in parts)  # Each use of a part would copy all its inputs.
    for part in parts:
        inner = None if part.is_shared or uses[part.ref] > 1 else _parts_and_axis(part)
        flat += inner[0] if inner and inner[1] == axis else [part]
    return _concatenated(root, flat) if len(flat) > len(parts) else None


def _join_constants(root: Value) -> Expr | None:
    parts, axis = _parts_and_axis(root) or ([], 0)
    joined: list[Any] = []
    for is_constant, group in groupby(parts, lambda part: part.value is not None):
        run = list(group)
        # If all stay for the sake of other nodes, the joined one is one more.
        worthwhile = is_constant and len(run) > 1 and not all(part.is_shared for part in run)
        if not worthwhile or sum(part.value.nbytes for part in run) > MAX_GROWN_BYTES:
            joined += run
            continue
        try:
            joined.append(const(np.concatenate([part.value for part in run], axis)))
        except ValueError:
            return None
    return _concatenated(root, joined) if 1 < len(joined) < len(parts) else None


_CONCAT = op["Concat|ConcatV2"](x, y)
_ROWS = [[1, -2, 3], [4, 5, -6]]
_VECTORS = [placeholder(name, [2]) for name in "xyz"]

RULES = [
    *_regrouping(
        "offsets",
        op["AddV2|Sub|BiasAdd"](x, y),
        _merge_offsets,
        lambda x: (5 - (x + 2), op.BiasAdd(op.BiasAdd(x, _ROWS[0]), _ROWS[1])),
    ),
    rule(
        "merge-power-of-two",
        x * c * d,
        _merge_factors,
        when=_scale_exactly,
        example=placeholder("x", [2, 3]) * 0.3 * 0.5,
    ),
    *_regrouping("factors", x * c * d, _merge_factors, lambda x: x * 3 * 5),
    *_regrouping("terms", op.AddN(xs), _merge_terms, lambda x: op.AddN([_ROWS, x, _ROWS[::-1]])),
    rule(
        "flatten-concat",
        _CONCAT,
        _flatten,
        example=op.ConcatV2([op.ConcatV2(_VECTORS[:2], 0), _VECTORS[2]], 0),
    ),
    rule(
        "join-concat-constants",
        _CONCAT,
        _join_constants,
        example=op.ConcatV2([_VECTORS[0], [1.5], [2.0, -3.0]], 0),
    ),
]

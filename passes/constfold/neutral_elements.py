"""Rules for arithmetic with zeros and ones, and for division by a constant."""

from math import frexp
from typing import Any

import numpy as np

from grapple.expr import Expr, const, op, placeholder
from grapple.model import dtypes
from grapple.ops.shapes import size_of
from grapple.passes.constfold.folding import MAX_GROWN_BYTES, has_subnormals
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import rule

x, y = variables("x y")
(c,) = constants("c")


def _input(dtype: str = "float32", name: str = "x") -> Expr:
    return placeholder(name, [2, 3], dtype)


def _zeros(root: Value) -> Any:
    size = size_of(root.shape)
    if size is None or size * root.dtype.itemsize > MAX_GROWN_BYTES:
        return None
    return np.zeros([dim or 0 for dim in root.shape or ()], root.dtype)


def _annihilated(root: Value, x: Value, c: Value) -> Any:
    if not c.is_all(0):
        return None
    zeros = _zeros(root)
    return op.ZerosLike(x) if zeros is None and x.absorbs(c) else zeros


def _zero_product(root: Value, x: Value, y: Value) -> Any:
    return _zeros(root) if x.is_all(0) or y.is_all(0) else None


def _decided(root: Value, x: Value, c: Value) -> Value | None:
    neutral = root.op == "LogicalAnd"
    if c.is_all(neutral) and x.absorbs(c):
        return x
    return c if c.is_all(not neutral) and c.absorbs(x) else None


def _times_reciprocal(x: Value, c: Value) -> Expr | None:
    # The reciprocal of a shared constant would be one more node.
    if c.dtype not in dtypes.FLOATS or c.is_shared or c.value.nbytes > MAX_GROWN_BYTES:
        return None
    reciprocal = np.asarray(1 / c.value.astype(np.float64)).astype(c.dtype)
    _, tiny, huge = dtypes.limits(c.dtype)
    size = np.abs(reciprocal.astype(np.float64))
    normal = ((tiny <= size) & (size <= huge)).all() and not has_subnormals(c.value)
    return x * const(reciprocal) if normal else None


def is_power_of_two(c: Value) -> bool:
    if c.dtype not in dtypes.FLOATS or c.value.nbytes > MAX_GROWN_BYTES:
        return False
    return all(abs(frexp(number)[0]) == 0.5 for number in c.value.ravel().tolist())


_PRODUCT = op["MatMul|BatchMatMul|BatchMatMulV2"](x, y).named("product")

RULES = [
    rule("add-zero", x + 0, x, example=_input() + 0),
    rule("subtract-zero", x - 0, x, example=_input() - 0),
    rule("subtract-from-zero", 0 - x, -x, example=0 - _input()),
    rule(
        "add-zero-bias",
        op["BiasAdd|BiasAddV1"](x, 0).named("add"),
        x,
        example=op.BiasAdd(_input(), [0.0] * 3),
    ),
    # A complex infinity times 1, or over 1, has a NaN part.
    rule("multiply-by-one", x * 1, x, dtypes=dtypes.REALS, example=_input() * 1),
    rule("divide-by-one", op["RealDiv|Div"](x, 1), x, dtypes=dtypes.REALS, example=_input() / 1),
    rule(
        "divide-integer-by-one",
        op["FloorDiv|TruncateDiv"](x, 1),
        x,
        dtypes=dtypes.INTEGERS,
        example=_input("int32") // 1,
    ),
    rule(
        "multiply-integer-by-zero",
        x * c,
        _annihilated,
        dtypes=dtypes.INTEGERS,
        example=_input("int32") * 0,
    ),
    rule(
        "multiply-by-zero",
        x * c,
        _annihilated,
        dtypes=dtypes.INEXACT,
        example=_input() * 0,
        fast_math=True,
    ),
    rule(
        "divide-zero",
        c / x,
        _annihilated,
        dtypes=dtypes.INEXACT,
        example=0 / _input(),
        fast_math=True,
    ),
    rule(
        "integer-product-with-zeros",
        _PRODUCT,
        _zero_product,
        dtypes=dtypes.INTEGERS,
        example=_input("int32") @ const([[0, 0]] * 3),
    ),
    rule(
        "product-with-zeros",
        _PRODUCT,
        _zero_product,
        dtypes=dtypes.INEXACT,
        example=_input() @ const([[0.0, 0.0]] * 3),
        fast_math=True,
    ),
    rule(
        "logic-with-constant",
        op["LogicalAnd|LogicalOr"](x, c),
        _decided,
        example=(_input("bool") & True, _input("bool", "y") | const([[True] * 3] * 2)),
    ),
    # TensorFlow's vectorized Reciprocal is an approximation, and its division isn't.
    rule(
        "divide-one",
        1 / x,
        op.Reciprocal(x),
        when=lambda root: root.dtype in dtypes.FLOATS,
        example=1 / _input(),
        fast_math=True,
    ),
    rule(
        "divide-by-power-of-two",
        x / c,
        _times_reciprocal,
        when=is_power_of_two,
        example=_input() / 4,
    ),
    # A rounded reciprocal moves the point of overflow, and spoils exact quotients such as 49 / 49.
    rule("divide-by-constant", x / c, _times_reciprocal, example=_input() / 3, fast_math=True),
]

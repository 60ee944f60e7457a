"""Transposes and casts: cancelled, merged, or folded into their reader."""

from typing import Any

from grapple import ops
from grapple.expr import Expr, op, placeholder
from grapple.model import dtypes
from grapple.ops import Trait
from grapple.passes.arithmetic.terms import COMPLEX, K, X, Y, Z, is_real, reapply
from grapple.passes.engine.matching import Value, constants, variables
from grapple.passes.engine.rules import rule

x, y = variables("x y")
p, q = constants("p q")

_TRANSPOSE = op["Transpose|ConjugateTranspose"]

# Transposes


def _order(perm: Value) -> list[int] | None:
    """The axes of a constant and valid permutation, counted from the front."""
    axes = perm.static.ints()
    if axes is None or perm.rank != 1:
        return None
    order = [axis + len(axes) if axis < 0 else axis for axis in axes]
    return order if sorted(order) == list(range(len(order))) else None


def _conjugates(value: Value) -> bool:
    return value.op == "ConjugateTranspose" and value.dtype in dtypes.COMPLEX


def _transposed(x: Value, order: list[int], conjugate: bool) -> Expr | Value:
    if order == sorted(order):
        return op.Conj(x) if conjugate else x
    return op.ConjugateTranspose(x, order) if conjugate else op.Transpose(x, order)


def _unmoved(root: Value, x: Value, p: Value) -> Expr | Value | None:
    order = _order(p)
    return (
        None
        if order is None or order != sorted(order)
        else _transposed(x, order, _conjugates(root))
    )


def _merged(root: Value, inner: Value, x: Value, p: Value, q: Value) -> Expr | Value | None:
    first, second = _order(p), _order(q)
    if first is None or second is None or len(first) != len(second):
        return None
    return _transposed(x, [first[axis] for axis in second], _conjugates(root) != _conjugates(inner))


def _with_conjugation(move: Value, x: Value) -> Expr:
    return reapply(move, x, op="Transpose" if _conjugates(move) else "ConjugateTranspose")


def _is_a_flag(factor: Value, adjoint: bool) -> bool:
    """MatMul's flags transpose, and those of the batched products also conjugate."""
    if factor.op not in ("Transpose", "ConjugateTranspose"):
        return False
    order = _order(factor.inputs[1]) or []
    rank = len(order)
    swaps = order == [*range(rank - 2), rank - 1, rank - 2]
    return swaps and (is_real(factor) or _conjugates(factor) == adjoint)


def _with_flags(root: Value) -> Expr | None:
    batched = root.op != "MatMul"
    factors, flags = list(root.inputs), dict[str, Any]()
    for side, flag in enumerate(("adj_x", "adj_y") if batched else ("transpose_a", "transpose_b")):
        if _is_a_flag(factors[side], adjoint=batched):
            factors[side], flags[flag] = factors[side].inputs[0], not root.attrs[flag]
    return reapply(root, *factors, **flags) if flags else None


# Casts


def _keeps_the_axes(root: Value, inner: Value, x: Value) -> bool:
    """A Bitcast adds or drops an axis as the width changes, so three widths need both steps."""
    return len({value.dtype.itemsize for value in (root, inner, x)}) < 3


def _cast_after(root: Value) -> Expr | None:
    cast = root.inputs[0]
    if cast.op != "Cast" or cast.inputs[0].dtype.itemsize >= cast.dtype.itemsize:
        return None
    # A Transpose in front of a matrix product costs nothing, once it is a flag.
    if any(
        ops.family(reader.op) == "matmul" or reader.op == "_FusedMatMul"
        for reader in root.graph.consumers(root.node.name)
    ):
        return None
    return reapply(cast, reapply(root, cast.inputs[0]))


def _cast_before(root: Value, x: Value) -> Expr | None:
    if not ops.has(x.op, Trait.SHUFFLES) or root.dtype.itemsize >= x.dtype.itemsize:
        return None
    return reapply(x, reapply(root, x.inputs[0]))


_CUBE = placeholder("x", [2, 3, 4])

RULES = [
    rule(
        "identity-transpose",
        _TRANSPOSE(x, p),
        _unmoved,
        example=(op.Transpose(X, [0, 1]), op.ConjugateTranspose(COMPLEX, [0, 1])),
    ),
    rule(
        "merge-transposes",
        _TRANSPOSE(_TRANSPOSE(x, p, name="inner"), q),
        _merged,
        example=op.Transpose(op.Transpose(_CUBE, [1, 2, 0]), [2, 0, 1]),
    ),
    rule(
        "conj-of-transpose",
        op.Conj(_TRANSPOSE(x, y, name="move")),
        _with_conjugation,
        example=op.Conj(op.Transpose(COMPLEX, [1, 0])),
    ),
    rule(
        "transpose-of-conj",
        _TRANSPOSE(op.Conj(x), y, name="move"),
        _with_conjugation,
        example=op.Transpose(op.Conj(COMPLEX), [1, 0]),
    ),
    rule(
        "transpose-into-matmul",
        op["MatMul|BatchMatMul|BatchMatMulV2|BatchMatMulV3"](x, y, name="product"),
        _with_flags,
        example=(
            op.Transpose(Y, [1, 0]) @ Z,
            op.BatchMatMulV2(_CUBE, op.Transpose(_CUBE, [0, 2, 1])),
        ),
        shared=True,
    ),
    rule(
        "same-type-cast",
        op.Cast(x, name="cast"),
        x,
        when=lambda cast, x: cast.dtype == x.dtype,
        example=op.Cast(X, DstT="float32"),
    ),
    rule(
        "same-type-bitcast",
        op.Bitcast(x),
        x,
        when=lambda root, x: root.dtype == x.dtype,
        example=op.Bitcast(K, type="int32"),
    ),
    rule(
        "merge-bitcasts",
        op.Bitcast(op.Bitcast(x, name="inner")),
        lambda root, x: reapply(root, x),
        when=_keeps_the_axes,
        example=op.Bitcast(op.Bitcast(K, type="uint32"), type="uint8"),
    ),
    rule(
        "widen-after-shuffle",
        op["Transpose|ReverseV2"](x, y),
        _cast_after,
        example=op.Transpose(op.Cast(X, DstT="float64"), [1, 0]),
    ),
    rule(
        "narrow-before-shuffle",
        op.Cast(x, name="cast"),
        _cast_before,
        example=op.Cast(op.ReverseV2(K, [1]), DstT="int8"),
    ),
]

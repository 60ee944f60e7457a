"""Rules that turn what is known of shapes into constants."""

from math import prod
from typing import Any

import numpy as np

from grapple.expr import Expr, op, placeholder
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.ops.shapes import is_known, size_of
from grapple.passes.constfold.dimensions import Dimension, dimensions, entries, positive, shape_of
from grapple.passes.constfold.folding import MAX_GROWN_BYTES
from grapple.passes.engine.matching import Value, variables
from grapple.passes.engine.rules import rule

x, y, xs, begin, end, strides, axes = variables("x y xs begin end strides axes")

REDUCTIONS = "Sum|Prod|Mean|Max|Min|All|Any"


def _matrix(rows: int | None = 2, name: str = "x") -> Expr:
    return placeholder(name, [rows, 3])


def _fitting(numbers: Any, root: Value) -> Array | None:
    """The numbers in the root's dtype, unless they are unknown or too large for it."""
    if numbers is None or np.any(np.array(numbers, object) > np.iinfo(root.dtype).max):
        return None
    return np.array(numbers, root.dtype)


def _shape(root: Value, x: Value) -> Array | None:
    return _fitting(x.shape, root) if is_known(shape_of(x)) else None


def _shapes(root: Value, xs: list[Value]) -> tuple[Array | None, ...] | None:
    shapes = tuple(_shape(root, x) for x in xs)
    return None if any(shape is None for shape in shapes) else shapes


def _known_entries(root: Value) -> Array | None:
    found = entries(root)
    if found is None or not all(isinstance(entry, int) for entry in found):
        return None
    return np.array(found, root.dtype).reshape((-1,) if root.shape else ())


def _filled(root: Value, x: Value) -> Array | None:
    size = size_of(shape_of(x))
    if size is None or x.dtype == dtypes.string or size * x.dtype.itemsize > MAX_GROWN_BYTES:
        return None
    return np.full([dim or 0 for dim in x.shape or ()], root.op == "OnesLike", x.dtype)


def _gradient_axes(root: Value, x: Value, y: Value) -> tuple[Array, ...] | None:
    """Equal shapes list no axis. Otherwise each lists its unit axes, broadcast or not."""
    nothing = np.zeros(0, root.dtype)
    a, b = entries(x), entries(y)
    if x.ref == y.ref or (a is not None and a == b and None not in a):
        return nothing, nothing
    if a is None or b is None:
        return None
    clash = any(isinstance(p, int) and isinstance(q, int) and p != q for p, q in zip(a, b))
    if len(a) == len(b) and not clash:
        return None
    results = [nothing, nothing]
    for port in root.graph.used_ports(root.node.name):
        side = (a, b)[port]
        if not all(isinstance(entry, int) for entry in side):
            return None
        padded = [1] * (max(len(a), len(b)) - len(side)) + side
        results[port] = np.array([i for i, dim in enumerate(padded) if dim == 1], root.dtype)
    return tuple(results)


def _over_all_axes(root: Value, x: Value, axes: Value) -> Expr | None:
    """TensorFlow refuses an axis that is listed twice, so as many axes as there are is all."""
    if axes.value is not None or x.rank is None or size_of(axes.shape) != x.rank:
        return None
    return op[root.op](x, np.arange(x.rank, dtype=axes.dtype), keep_dims=root.attrs["keep_dims"])


def _constant_target(x: Value, y: Value) -> Expr | None:
    """Beside sizes above zero, there is one size that a Reshape can take, and -1 finds it."""
    target = entries(y)
    if y.value is not None or target is None or y.rank != 1:
        return None
    unknown = [entry for entry in target if not isinstance(entry, int)]
    if len(unknown) != 1:
        return None
    others = [entry for entry in target if isinstance(entry, int)]
    wildcard = -1
    if others.count(-1) == 1 and isinstance(unknown[0], Dimension):
        # As in [batch, -1]: the other dimensions of `x` tell what the -1 stands for.
        dims = dimensions(x) or []
        rest = positive([dim for dim in dims if dim != unknown[0]])
        if unknown[0] not in dims or rest is None or 0 in others:
            return None
        wildcard, remainder = divmod(prod(rest), -prod(others))
        if remainder:
            return None
    sizes = [(wildcard if n == -1 else n) if isinstance(n, int) else None for n in target]
    if not all(size is None or 0 < size <= np.iinfo(y.dtype).max for size in sizes):
        return None
    return op.Reshape(x, np.array([size or -1 for size in sizes], y.dtype))


def _rows(matrix: Expr) -> Expr:
    return op.StridedSlice(op.Shape(matrix), [0], [1], [1], shrink_axis_mask=1)


def _flattened() -> Expr:
    batch = placeholder("x", [None, 2, 3])
    return op.Reshape(batch, op.Pack([_rows(batch), -1]))


def _gradient_example() -> tuple[Any, ...]:
    matrix = _matrix(None)
    return tuple(op.BroadcastGradientArgs(op.Shape(matrix), op.Shape(matrix)))


_SHAPE = op.Shape(_matrix(None))
_PICKS = {
    "strided-slice": (
        op.StridedSlice(x, begin, end, strides),
        op.StridedSlice(_SHAPE, [1], [2], [1], shrink_axis_mask=1),
    ),
    "slice": (op["Slice|GatherV2"](x, begin, end), op.Slice(_SHAPE, [1], [1])),
    "gather": (op.Gather(x, begin), op.Gather(_SHAPE, [1, 1])),
}

RULES = [
    rule("known-shape", op.Shape(x), _shape, example=op.Shape(_matrix())),
    rule(
        "known-shapes",
        op.ShapeN(xs),
        _shapes,
        example=lambda: tuple(op.ShapeN([_matrix(), _matrix(4, "y")])),
    ),
    rule(
        "known-size",
        op.Size(x),
        lambda root, x: _fitting(size_of(shape_of(x)), root),
        example=op.Size(_matrix()),
    ),
    rule(
        "known-rank",
        op.Rank(x),
        lambda x: x.rank,
        when=lambda x: shape_of(x) is not None,
        example=op.Rank(_matrix(None)),
    ),
    *[
        rule(f"{name}-of-known-dimensions", pattern.named("pick"), _known_entries, example=example)
        for name, (pattern, example) in _PICKS.items()
    ],
    rule(
        "fill-like-known-shape",
        op["ZerosLike|OnesLike"](x),
        _filled,
        example=(op.ZerosLike(_matrix()), op.OnesLike(_matrix(4, "y"))),
    ),
    rule(
        "known-gradient-axes",
        op.BroadcastGradientArgs(x, y),
        _gradient_axes,
        example=_gradient_example,
    ),
    rule(
        "reduce-all-axes",
        op[f"{REDUCTIONS}|EuclideanNorm"](x, axes).named("reduction"),
        _over_all_axes,
        example=op.Sum(_matrix(), placeholder("axes", value=[1, 0])),
    ),
    rule("known-reshape-target", op.Reshape(x, y), _constant_target, example=_flattened),
]

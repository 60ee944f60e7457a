"""Where values enter a graph, and the ops that pass them on unchanged."""

from typing import Any

import numpy as np

from grapple.errors import AssertionFailedError, FeedError
from grapple.model import dtypes, tensors
from grapple.model.attrs import ShapeAttr, format_attr
from grapple.model.dtypes import FLOATS, Array, Group
from grapple.model.tensors import Shape
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample, unary
from grapple.ops.shapes import Static, same_shape, unify
from grapple.ops.signature import ANY, TYPE_LIST, Attr, types

_SOME_TYPES = Attr("list(type)", minimum=1)


def declared_shape(*, shape: ShapeAttr) -> Shape:
    return shape.dims


def _value_shape(*, value: object) -> Shape:
    return tuple(value.shape) if isinstance(value, np.ndarray) else None  # It may be unreadable.


@op(
    "Const", "-> output: dtype", value=np.ndarray, dtype=ANY, traits=Trait.EXACT, infer=_value_shape
)
def const(*, value: Array) -> Array:
    return value


@op(
    "Placeholder",
    "-> output: dtype",
    dtype=ANY,
    shape=ShapeAttr(None),
    infer=declared_shape,
    traits=Trait.INPUT,
)
@op(
    "PlaceholderV2",
    "-> output: dtype",
    dtype=ANY,
    shape=ShapeAttr,
    infer=declared_shape,
    retired=23,
    traits=Trait.INPUT,
)
def placeholder() -> Array:
    raise FeedError("it needs a feed")


@op("NoOp", "->")
def no_op() -> None:
    return None


def _default_shape(x: Static, *, shape: ShapeAttr) -> Shape:
    unify([shape.dims, x.shape])
    return shape.dims


def _make_shaped(d: Draw) -> Sample:
    x = d.operand()
    return Sample(x, shape=[None if d.flip(0.15) else dim for dim in x.shape])


@op(
    "PlaceholderWithDefault",
    "input: dtype -> output: dtype",
    dtype=ANY,
    shape=ShapeAttr,
    traits=Trait.EXACT | Trait.INPUT,
    infer=_default_shape,
    make=_make_shaped,
)
def placeholder_with_default(x: Array, *, shape: ShapeAttr) -> Array:
    """TensorFlow checks this only at import, and its optimizers then rely on the declared shape."""
    if not tensors.compatible(shape.dims, x.shape):
        raise ValueError(f"the default has shape {list(x.shape)}, and not the declared one")
    return x


def identity(x: Any) -> Any:
    return x


def _passing(name: str, traits: Trait, allowed: Attr = ANY, **attrs: Any) -> None:
    record = {"traits": traits | Trait.EXACT, "infer": same_shape, "make": unary}
    op(name, "input: T -> output: T", T=allowed, **record, **attrs)(identity)


_passing("Identity", Trait.FORWARDS)
_passing("Snapshot", Trait.FORWARDS | Trait.IDEMPOTENT, types(Group(dtypes.NUMBERS, dtypes.bool_)))
_passing("StopGradient", Trait.FORWARDS | Trait.IDEMPOTENT)
_passing("PreventGradient", Trait.IDEMPOTENT, message="")


def _ensured_shape(x: Static, *, shape: ShapeAttr) -> Shape:
    return unify([shape.dims, x.shape])


def _imported_ensured_shape(x: Static, *, shape: ShapeAttr) -> Shape:
    require(shape.dims is not None or x.shape is None, "import takes an unknown rank for rank -1")
    return _ensured_shape(x, shape=shape)


@op(
    "EnsureShape",
    "input: T -> output: T",
    shape=ShapeAttr,
    T=ANY,
    traits=Trait.EXACT,
    infer=_ensured_shape,
    imported=_imported_ensured_shape,
    make=_make_shaped,
)
def ensure_shape(x: Array, *, shape: ShapeAttr) -> Array:
    if not tensors.compatible(x.shape, shape.dims):
        raise ValueError(f"shape {list(x.shape)} doesn't fit {format_attr(shape)}")
    return x


def _make_identity_n(d: Draw) -> Sample:
    others = [d.tensor(d.shape()) for _ in range(d.integer(0, 2))]
    return Sample(d.shuffled([d.operand(), *others]))


op(
    "IdentityN",
    "input: T -> output: T",
    T=_SOME_TYPES,
    traits=Trait.EXACT | Trait.FORWARDS,
    infer=lambda inputs: [x.shape for x in inputs],
    make=_make_identity_n,
)(identity)


@op(
    "Assert",
    "condition: bool, data: T ->",
    T=_SOME_TYPES,
    summarize=3,
    traits=Trait.STATEFUL | Trait.ASSERTS,
)
def assert_(condition: Array, data: list[Array]) -> None:
    require(condition.ndim == 0, "the condition must be a scalar")
    if not condition:
        raise AssertionFailedError(f"assertion failed: {'; '.join(map(format_attr, data))}")


@op(
    "CheckNumerics",
    "tensor: T -> output: T",
    T=FLOATS,
    message=str,
    traits=Trait.STATEFUL | Trait.ASSERTS | Trait.EXACT,
    infer=same_shape,
)
def check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        raise AssertionFailedError(f"{message}: the tensor holds a NaN or an infinity")
    return x


@op(
    "Print",
    "input: T, data: U -> output: T",
    T=ANY,
    U=TYPE_LIST,
    message="",
    first_n=-1,
    summarize=3,
    traits=Trait.STATEFUL | Trait.EXACT | Trait.PRINTS,
    infer=same_shape,
)
def print_(x: Array, data: list[Array]) -> Array:
    """Prints nothing: the verifier runs a graph dozens of times."""
    return x


@op(
    "PrintV2",
    "input: string ->",
    output_stream="stderr",
    end="\n",
    ranks={"input": 0},
    traits=Trait.STATEFUL | Trait.PRINTS,
)
def print_v2(text: Array) -> None:
    """Writes nothing: `output_stream` can name a file, and a graph is only data."""
    require(text.ndim == 0 and text.dtype == dtypes.string, "the input must be a scalar")

"""Variables: the old kind, passed by reference, and the resource kind, passed by handle."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.attrs import ShapeAttr
from grapple.model.dtypes import FLOATS, INDICES, NUMBERS, REALS, Array, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.array.gathering import gather_v2
from grapple.ops.array.index_inputs import check_range
from grapple.ops.array.sources import declared_shape
from grapple.ops.context import Context, Variable, resource_key
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static, common_shape, is_known, same_shape, scalar_shape, unify
from grapple.ops.signature import ANY, INDEX, Attr

_NAMING: dict[str, Any] = {"dtype": ANY, "shape": ShapeAttr, "container": "", "shared_name": ""}
_READS = Trait.READS | Trait.EXACT


class _RefVariable(Variable):
    """An old-style variable has a shape before it has a value, and needs none if that is empty."""

    def __init__(self, name: str, shape: Any, dtype: DType) -> None:
        super().__init__(name)
        self.declared = shape or ()  # TensorFlow takes an unknown rank for a scalar.
        require(is_known(self.declared), "its shape must be complete, or of unknown rank")
        if 0 in self.declared:
            self.assign(tensors.zeros(self.declared, dtype))


def as_variable(handle: object, dtype: DType | None = None) -> Variable:
    """The variable behind a reference or a handle. Any value that it has must be of `dtype`."""
    if not isinstance(handle, Variable):
        raise ValueError("it needs a variable, but got a fed value or another kind of handle")
    held = handle.holds
    if held is not None and dtype is not None and held != dtype:
        raise ValueError(
            f"variable {handle.name!r} holds {dtypes.name(held)}, not {dtypes.name(dtype)}"
        )
    return handle


def check_shape(variable: Variable, shape: tuple[int, ...], given: Array) -> None:
    if shape != given.shape:
        raise ValueError(
            f"variable {variable.name!r} has shape {list(shape)}, not {list(given.shape)}"
        )


def _legacy_shape(*, shape: ShapeAttr) -> Shape:
    """The oldest graphs spell an unknown rank as a scalar."""
    return shape.dims or None


# Import trusts the declared shape. It is no `infer`, since an Assign may change the shape.
@op("Variable", "-> ref: ref dtype", traits=Trait.STATEFUL, imported=_legacy_shape, **_NAMING)
@op("VariableV2", "-> ref: ref dtype", traits=Trait.STATEFUL, imported=declared_shape, **_NAMING)
def ref_variable(
    *, shape: ShapeAttr, dtype: DType, container: str, shared_name: str, ctx: Context
) -> Variable:
    key = resource_key(ctx.name, container, shared_name)
    variable = as_variable(ctx.shared(key, lambda: _RefVariable(key, shape.dims, dtype)), dtype)
    variable.holds = dtype  # This runs once in a Session, and so can't check later values.
    return variable


@op(
    "VarHandleOp",
    "-> resource: resource",
    debug_name="",
    allowed_devices=Attr("list(string)", ()),
    traits=Trait.STATEFUL,
    infer=declared_shape,
    **_NAMING,
)
def var_handle(*, container: str, shared_name: str, ctx: Context) -> Variable:
    """Unlike other resources, all handles without a `shared_name` are one variable."""
    key = resource_key("", container, shared_name)
    return as_variable(ctx.shared(key, lambda: Variable(key)))


@op(
    "IsVariableInitialized",
    "ref: ref dtype -> is_initialized: bool",
    dtype=ANY,
    traits=_READS,
    infer=scalar_shape,
)
@op(
    "VarIsInitializedOp",
    "resource: resource -> is_initialized: bool",
    traits=_READS,
    infer=scalar_shape,
)
def is_initialized(handle: object) -> Array:
    return np.array(as_variable(handle).value is not None)


@op(
    "ReadVariableOp",
    "resource: resource -> value: dtype",
    dtype=ANY,
    traits=_READS,
    infer=same_shape,
)
def read(handle: object, *, dtype: DType) -> Array:
    return as_variable(handle, dtype).read()


@op(
    "VariableShape",
    "input: resource -> output: out_type",
    out_type=INDEX,
    traits=_READS,
    infer=lambda handle: (handle.rank,),
)
def variable_shape(handle: object, *, out_type: DType) -> Array:
    return np.array(as_variable(handle).peek().shape, out_type)


@op("DisableCopyOnRead", "resource: resource ->", traits=Trait.STATEFUL)
def disable_copy_on_read(handle: object) -> None:
    """It only steers how TensorFlow shares a variable's memory."""
    as_variable(handle).peek()


def _gathered_shape(handle: Static, indices: Static, *, batch_dims: int) -> Shape:
    if handle.shape is None or indices.shape is None:
        return None
    return handle.shape[:batch_dims] + indices.shape[batch_dims:] + handle.shape[batch_dims + 1 :]


@op(
    "ResourceGather",
    "resource: resource, indices: Tindices -> output: dtype",
    batch_dims=0,
    validate_indices=True,
    dtype=ANY,
    Tindices=INDICES,
    traits=_READS,
    infer=_gathered_shape,
)
def gather(handle: object, indices: Array, *, batch_dims: int, dtype: DType) -> Array:
    require(batch_dims >= 0, "batch_dims can't be negative")
    params = as_variable(handle, dtype).peek()
    return gather_v2(params, indices, np.array(batch_dims), batch_dims=batch_dims)


def _assigned_shape(variable: Static, value: Static, *, validate_shape: bool) -> Shape:
    return common_shape(variable, value) if validate_shape else value.shape


@op(
    "Assign",
    "ref: ref T, value: T -> output_ref: ref T",
    T=ANY,
    validate_shape=True,
    use_locking=True,
    imported=_assigned_shape,
    traits=Trait.WRITES | Trait.EXACT,
)
@op(
    "AssignVariableOp",
    "resource: resource, value: dtype ->",
    dtype=ANY,
    validate_shape=False,
    imported=common_shape,
    traits=Trait.WRITES | Trait.EXACT,
)
def assign(handle: object, value: Array, *, validate_shape: bool) -> Variable:
    variable = as_variable(handle, value.dtype)
    if validate_shape and variable.value is not None:
        check_shape(variable, variable.value.shape, value)
    elif validate_shape and isinstance(variable, _RefVariable):
        check_shape(variable, variable.declared, value)
    variable.assign(value)
    return variable


def _register_update(name: str, combine: np.ufunc) -> None:
    def update(handle: object, value: Array) -> Variable:
        variable = as_variable(handle, value.dtype)
        current = variable.writable()
        check_shape(variable, current.shape, value)
        combine(current, value, out=current)
        return variable

    by_ref = "ref: ref T, value: T -> output_ref: ref T"
    op(name, by_ref, T=NUMBERS, use_locking=False, traits=Trait.WRITES, imported=common_shape)(
        update
    )
    by_handle = "resource: resource, value: dtype ->"
    op(f"{name}VariableOp", by_handle, dtype=NUMBERS, traits=Trait.WRITES, imported=common_shape)(
        update
    )


_register_update("AssignAdd", np.add)
_register_update("AssignSub", np.subtract)

# Changes the rows of a variable's value in place, one index after the other.
_Scatter: TypeAlias = Callable[[Array, Array, Array], None]


def _replace(value: Array, indices: Array, rows: Array) -> None:
    value[indices] = rows


def _divide(value: Array, indices: Array, rows: Array) -> None:
    if dtypes.is_inexact(value.dtype):
        np.divide.at(value, indices, rows)
        return
    require(rows.all(), "integer division by zero")
    for index, row in zip(indices, rows):  # The quotient is rounded towards zero.
        value[index] = (value[index] - np.fmod(value[index], row)) // row


def _extreme(pick: np.ufunc, neutral: float) -> _Scatter:
    """As in C++'s min and max, a NaN in the variable stays, and one among the updates is lost."""

    def scatter(value: Array, indices: Array, rows: Array) -> None:
        if dtypes.is_inexact(rows.dtype):
            rows = np.where(np.isnan(rows), rows.dtype.type(neutral), rows)
        pick.at(value, indices, rows)

    return scatter


def _scattered_shape(variable: Static, indices: Static, updates: Static) -> Shape:
    if variable.shape and indices.shape is not None and updates.shape:
        unify([indices.shape + variable.shape[1:], updates.shape])
    return variable.shape


def _register_scatter(name: str, apply: _Scatter, allowed: Any, traits: Trait = Trait.NONE) -> None:
    def scatter(handle: object, indices: Array, updates: Array) -> Variable:
        variable = as_variable(handle, updates.dtype)
        value = variable.writable()
        require(value.ndim, f"variable {variable.name!r} is a scalar, and has no rows")
        if updates.ndim and updates.shape != indices.shape + value.shape[1:]:
            raise ValueError(
                f"updates of shape {list(updates.shape)} don't fit indices of shape "
                f"{list(indices.shape)} into shape {list(value.shape)}"
            )
        check_range(indices, len(value))
        shape = (indices.size, *value.shape[1:])
        rows = updates.reshape(shape) if updates.ndim else np.broadcast_to(updates, shape)
        apply(value, indices.ravel(), rows)
        return variable

    def scatter_resource(handle: object, indices: Array, updates: Array) -> None:
        # Unlike ScatterDiv, ResourceScatterDiv refuses a zero of any type.
        require(apply is not _divide or updates.all(), "the updates can't hold a zero")
        scatter(handle, indices, updates)

    op(
        f"Scatter{name}",
        "ref: ref T, indices: Tindices, updates: T -> output_ref: ref T",
        T=Group(FLOATS, INDICES) if allowed is REALS else allowed,
        Tindices=INDICES,
        use_locking=apply is _replace,
        traits=Trait.WRITES | traits,
        imported=_scattered_shape,
    )(scatter)
    op(
        f"ResourceScatter{name}",
        "resource: resource, indices: Tindices, updates: dtype ->",
        dtype=allowed,
        Tindices=INDICES,
        traits=Trait.WRITES | traits,
        imported=_scattered_shape,
    )(scatter_resource)


_register_scatter("Update", _replace, ANY, Trait.EXACT)
_register_scatter("Add", np.add.at, NUMBERS)
_register_scatter("Sub", np.subtract.at, NUMBERS)
_register_scatter("Mul", np.multiply.at, NUMBERS)
_register_scatter("Div", _divide, NUMBERS)
_register_scatter("Min", _extreme(np.minimum, np.inf), REALS, Trait.EXACT)
_register_scatter("Max", _extreme(np.maximum, -np.inf), REALS, Trait.EXACT)

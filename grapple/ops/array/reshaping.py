"""Ops that give the same elements another shape, order or type."""

from collections.abc import Sequence
from math import prod

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import NUMBERS, Array, DType
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import (
    ROOMY,
    any_dims,
    either_end,
    read_axis,
    read_ints,
    read_sizes,
    static_axis,
)
from grapple.ops.numerics import normalize_axis, require, widen
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, is_known, same_dim, shape_from_value, size_of
from grapple.ops.signature import ANY, INDEX, Attr


def _resolve_wildcard(old: Sequence[int | None], new: list[int]) -> list[int]:
    """Works out the -1 in a new shape. If that has a 0, the 0s of both shapes are left out."""
    if -1 not in new:
        return new
    skip_zeros = 0 in new
    size = prod([dim or 0 for dim in old if dim or not skip_zeros])
    missing = size // prod([dim for dim in new if dim > 0])
    return [missing if dim == -1 else dim for dim in new]


def _reshaped(x: Static, shape: Static) -> Shape:
    dims, spelled = shape.ints(), shape_from_value(shape)
    require((dims or []).count(-1) < 2, "one size at most may be -1")
    if dims is None or x.shape is None or not is_known(x.shape) or {0, -1} <= set(dims):
        return spelled
    resolved = tuple(_resolve_wildcard(x.shape, dims))
    if size_of(x.shape) != prod(resolved):
        raise ValueError(f"{size_of(x.shape)} elements don't fill shape {dims}")
    return resolved


def _make_reshape(d: Draw) -> Sample:
    x = d.operand()
    dims = list(x.shape)
    for _ in range(d.choice((0, 1, 1, 1, 2, 3))):
        at, roll = d.integer(0, max(len(dims) - 1, 0)), d.random()
        if roll < 0.35 and len(dims) > 1:
            dims[at : at + 2] = [prod(dims[at : at + 2])]
        elif roll < 0.5:
            dims = d.shuffled(dims)
        elif roll < 0.6:
            dims = [dim for dim in dims if dim != 1]
        elif roll < 0.7:
            dims = [x.size]
        elif 0 < len(dims) < 5:
            factor = d.choice([n for n in (1, 2, 3, 4, 5) if dims[at] % n == 0])
            dims[at : at + 1] = d.shuffled([factor, dims[at] // factor])
    if dims and d.flip(0.3):
        dims[d.integer(0, len(dims) - 1)] = -1
    return Sample(x, d.index(dims))


@op(
    "Reshape",
    "tensor: T, shape: Tshape -> output: T",
    T=ANY,
    Tshape=INDEX,
    traits=Trait.EXACT | Trait.RESHAPES,
    ranks={"shape": 1},
    infer=_reshaped,
    make=_make_reshape,
    promised=lambda x, shape: not {0, -1} <= set(shape.flat),
)
def reshape(x: Array, shape: Array) -> Array:
    # Old graphs give a scalar for a shape of rank 1.
    dims = read_ints(shape, "shape") if shape.ndim else [int(shape)]
    if dims and min(dims) <= 0:
        require(min(dims) >= -1 and dims.count(-1) < 2, "one size at most may be -1, none less")
        if 0 in dims:
            dims = _resolve_wildcard(x.shape, dims)
    return x.reshape(dims)


def _expanded(x: Static, dim: Static) -> Shape:
    if x.shape is None:
        return None
    at = static_axis(dim, len(x.shape) + 1)
    return any_dims(len(x.shape) + 1) if at is None else (*x.shape[:at], 1, *x.shape[at:])


def _make_expand_dims(d: Draw) -> Sample:
    x = d.operand(max_rank=4)
    axis = d.axis(x, extra=1)
    return Sample(x, d.index([axis] if d.flip(0.1) else axis))


@op(
    "ExpandDims",
    "input: T, dim: Tdim -> output: T",
    T=ANY,
    Tdim=INDEX,
    traits=Trait.EXACT | Trait.RESHAPES,
    needs_values=("dim",),
    infer=_expanded,
    promised=lambda x, dim: dim.ndim < 2,
    make=_make_expand_dims,
    inverse="Squeeze",
)
def expand_dims(x: Array, dim: Array) -> Array:
    at = read_axis(dim, x.ndim + 1)
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


def _squeezed(x: Static, *, squeeze_dims: tuple[int, ...]) -> Shape:
    if x.shape is None:
        return None
    if not squeeze_dims:
        return None if None in x.shape else tuple([dim for dim in x.shape if dim != 1])
    axes = {normalize_axis(axis, len(x.shape)) for axis in squeeze_dims}
    require(all(x.shape[axis] in (1, None) for axis in axes), "a squeezed axis must have length 1")
    return tuple([dim for axis, dim in enumerate(x.shape) if axis not in axes])


def _make_squeeze(d: Draw) -> Sample:
    x = d.operand()
    units = [axis for axis, dim in enumerate(x.shape) if dim == 1 and d.flip(0.55)]
    return Sample(x, squeeze_dims=[either_end(d, axis, x.ndim) for axis in d.shuffled(units)])


@op(
    "Squeeze",
    "input: T -> output: T",
    T=ANY,
    squeeze_dims=Attr("list(int)", ()),
    traits=Trait.EXACT | Trait.RESHAPES,
    infer=_squeezed,
    make=_make_squeeze,
    inverse="ExpandDims",
)
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    if not squeeze_dims:
        return x.squeeze()
    return x.squeeze(tuple({normalize_axis(axis, x.ndim) for axis in squeeze_dims}))


def _transposed(x: Static, perm: Static) -> Shape:
    order = perm.ints()
    if order is None:
        return shape_from_value(perm) if x.shape is None else any_dims(x.rank)
    dims = x.dims(len(order))
    return tuple([dims[normalize_axis(axis, len(dims))] for axis in order])


def _imported_transpose(x: Static, perm: Static) -> Shape:
    """Import doesn't tell the rank from a `perm` of one element, or even look at it."""
    if x.shape is None and size_of(perm.shape) in (0, 1, None):
        return None
    same_dim("the rank and the length of perm", x.rank, perm.dims(1)[0])
    return _transposed(x, perm)


def _make_transpose(d: Draw) -> Sample:
    x = d.operand()
    order, roll = list(range(x.ndim)), d.random()
    if roll < 0.35:
        order[-2:] = order[-2:][::-1]
    elif roll < 0.85:
        order = d.shuffled(order)
    if d.flip(0.1):
        order = [either_end(d, axis, x.ndim) for axis in order]
    return Sample(x, d.index(order))


def _make_conjugate_transpose(d: Draw) -> Sample:
    """TensorFlow aborts on strings that stay in order, so strings are always moved."""
    sample = _make_transpose(d)
    if d.dtype != dtypes.string:
        return sample
    return Sample(d.tensor((d.integer(2, 3), d.integer(2, 3))), d.index([1, 0]))


def transpose(x: Array, perm: Array) -> Array:
    return x.transpose(read_ints(perm, "perm", x.ndim))


def conjugate_transpose(x: Array, perm: Array) -> Array:
    return transpose(np.asarray(x.conj()) if x.dtype.kind == "c" else x, perm)


for _name, _kernel, _make in (
    ("Transpose", transpose, _make_transpose),
    ("ConjugateTranspose", conjugate_transpose, _make_conjugate_transpose),
):
    op(
        _name,
        "x: T, perm: Tperm -> y: T",
        T=ANY,
        Tperm=INDEX,
        traits=Trait.EXACT | (Trait.SHUFFLES if _kernel is transpose else Trait.NONE),
        family="transpose",
        infer=_transposed,
        imported=_imported_transpose,
        make=_make,
        inverse=_name,
        promised=lambda x, perm: np.all(perm >= 0),
    )(_kernel)


def _broadcast_to_shape(x: Static, shape: Static) -> Shape:
    target = shape_from_value(shape)
    if x.shape is not None and target is not None:
        require(len(x.shape) <= len(target), "the shape has a lower rank than the input")
        for dim, wanted in zip(x.shape[::-1], target[::-1]):
            if dim and dim > 1:
                same_dim("sizes that aren't broadcast", dim, wanted)
    return target


def _make_broadcast_to(d: Draw) -> Sample:
    x = d.operand()
    dims = list(x.shape)
    if x.ndim < 5 and d.flip():
        dims.insert(0, 1)
    for axis, dim in enumerate(dims):
        if dim == 1 and prod(dims) <= ROOMY and d.flip(0.7):
            dims[axis] = 0 if d.flip(0.03) else d.integer(2, 3)
    return Sample(x, d.index(dims))


@op(
    "BroadcastTo",
    "input: T, shape: Tidx -> output: T",
    T=ANY,
    Tidx=INDEX,
    traits=Trait.EXACT,
    ranks={"shape": 1},
    infer=_broadcast_to_shape,
    make=_make_broadcast_to,
)
def broadcast_to(x: Array, shape: Array) -> Array:
    dims = read_sizes(shape, "shape")
    if dims == x.shape:
        return x
    require(x.ndim <= len(dims), "the shape has a lower rank than the input")
    check_tensor_size(dims, x.itemsize)
    result = np.empty(dims, x.dtype)
    result[...] = x
    return result


def _bitcast_shape(x: Static, *, T: DType, type: DType) -> Shape:
    if x.shape is None or not (dtypes.is_data(T) and dtypes.is_data(type)):
        return None
    if T.itemsize == type.itemsize:
        return x.shape
    if T.itemsize > type.itemsize:
        return (*x.shape, T.itemsize // type.itemsize)
    require(x.shape, "a scalar can't be cast to a wider type")
    same_dim("the last size and the ratio of widths", x.shape[-1], type.itemsize // T.itemsize)
    return x.shape[:-1]


def _make_bitcast(d: Draw) -> Sample:
    x = d.operand(max_rank=4)
    width = x.itemsize
    widths = [width] * 3
    if x.size <= ROOMY:
        widths.append(width // d.choice((2, 2, 4)))
    if x.ndim:
        widths.append(width * x.shape[-1])
    width = d.choice(widths)
    fitting = [dtype for dtype in NUMBERS if dtype.itemsize == width]
    return Sample(x, type=d.choice(fitting or [x.dtype]))


def _bitcast_defined(x: Array, *, type: DType) -> bool:
    """The bits of a NaN depend on what computed it, and TensorFlow reads a subnormal as zero."""
    part = type.type(0).real.dtype if type.kind == "c" else type
    if part == x.real.dtype:
        return True
    if dtypes.is_inexact(x.dtype) and np.isnan(x).any():
        return False
    if not dtypes.is_inexact(part) or x.nbytes % part.itemsize:
        return True
    sizes = np.abs(widen(np.ascontiguousarray(x).ravel().view(part)))
    return not ((sizes > 0) & (sizes < dtypes.limits(part).tiny)).any()


@op(
    "Bitcast",
    "input: T -> output: type",
    T=NUMBERS,
    type=NUMBERS,
    traits=Trait.STEP,
    infer=_bitcast_shape,
    make=_make_bitcast,
    defined=_bitcast_defined,
    inverse="Bitcast",
)
def bitcast(x: Array, *, type: DType) -> Array:
    if x.itemsize == type.itemsize:
        return x.view(type)
    if x.itemsize > type.itemsize:
        dims = (*x.shape, x.itemsize // type.itemsize)
    else:
        ratio = type.itemsize // x.itemsize
        require(x.shape[-1:] == (ratio,), f"the last dimension must be {ratio}")
        dims = x.shape[:-1]
    return x.ravel().view(type).reshape(dims)

"""Ops that make a tensor from a few scalars."""

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes, tensors
from grapple.model.dtypes import FLOATS, INDICES, NUMBERS, Array, Computed, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_int, read_sizes, static_size
from grapple.ops.context import Handle
from grapple.ops.numerics import magnitude, require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample, unary
from grapple.ops.shapes import Static, same_shape, shape_from_value
from grapple.ops.signature import ANY, INDEX, types


def _filled_shape(dims: Static, _: Static) -> Shape:
    require(min(dims.ints() or [0]) >= 0, "dims can't be negative")
    return shape_from_value(dims)


def _make_fill(d: Draw) -> Sample:
    value = d.operand(0)
    return Sample(d.index(d.shape()), value)


@op(
    "Fill",
    "dims: index_type, value: T -> output: T",
    T=ANY,
    index_type=INDEX,
    traits=Trait.EXACT,
    ranks={"dims": 1, "value": 0},
    infer=shape_from_value,
    imported=_filled_shape,
    make=_make_fill,
)
def fill(dims: Array, value: Array) -> Array:
    # Old graphs mix up scalars and vectors of one element, in both inputs.
    require(value.shape in ((), (1,)), "the value must be a scalar")
    shape = read_sizes(dims if dims.ndim else dims[None], "dims")
    check_tensor_size(shape, value.itemsize)
    result = np.empty(shape, value.dtype)
    result[...] = value.reshape(())
    return result


@op(
    "ZerosLike",
    "x: T -> y: T",
    T=ANY,
    traits=Trait.EXACT | Trait.NEVER_FAILS,
    infer=same_shape,
    make=unary,
)
def zeros_like(x: Array | Handle) -> Computed:
    return x.zeros_like() if isinstance(x, Handle) else tensors.zeros(x.shape, x.dtype)


@op(
    "OnesLike",
    "x: T -> y: T",
    T=Group(NUMBERS, dtypes.bool_),
    traits=Trait.EXACT | Trait.NEVER_FAILS,
    infer=same_shape,
    make=unary,
)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    require({start.shape, limit.shape, delta.shape} <= {(), (1,)}, "the inputs must be scalars")
    first, last, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta can't be 0")
    require(first <= last if step > 0 else first >= last, "delta leads away from the limit")
    if start.dtype.kind == "i":
        return int(-((first - last) // step))
    # The count is rounded in the op's own type, as TensorFlow's is.
    with np.errstate(all="ignore"):
        length = np.ceil(abs((limit - start) / delta)).item()
    require(length < 2**63, "the range has no finite length")
    return int(length)


def _range_shape(start: Static, limit: Static, delta: Static) -> Shape:
    if start.value is None or limit.value is None or delta.value is None:
        return (None,)
    return (_range_length(start.value, limit.value, delta.value),)


def _make_range(d: Draw) -> Sample:
    """Only the operand's length is used: a computed bound would make the shape vary by feed."""
    length = len(d.operand(1))
    steps = (1, 1, -1, 2, -3) if d.dtype.kind == "i" else (1, 1, -1, 2, 0.5, 0.1, -0.3)
    start, delta = d.choice((0, 0, 1, -2, 5)), d.choice(steps)
    limit = start + delta * (length - (0.5 if length and d.flip(0.3) else 0))
    # TensorFlow runs a float16 Range, but can't import one whose inputs are constant.
    dtype = dtypes.float32 if d.dtype == dtypes.float16 else d.dtype
    return Sample(*[np.array(value).astype(dtype) for value in (start, limit, delta)])


def _range_noise(start: Array, limit: Array, delta: Array) -> Array:
    steps = np.arange(_range_length(start, limit, delta))
    return np.asarray(magnitude(start) + steps * magnitude(delta))


@op(
    "Range",
    "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx",
    Tidx=types(Group(dtypes.float32, INDICES, FLOATS.without(dtypes.float32)), dtypes.int32),
    traits=Trait.DISCONTINUOUS,
    ranks={"start": 0, "limit": 0, "delta": 0},
    infer=_range_shape,
    make=_make_range,
    noise=_range_noise,
)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    length = _range_length(start, limit, delta)
    check_tensor_size([length], dtypes.int64.itemsize)
    return np.asarray(start + np.arange(length).astype(start.dtype) * delta)


def _make_lin_space(d: Draw) -> Sample:
    start = d.operand(0)
    return Sample(start, d.tensor(()), d.index(d.integer(1, 6)))


def _lin_space_shape(start: Static, stop: Static, num: Static) -> Shape:
    count = static_size(num, "num")
    require(count != 0, "num must be positive")
    return (count,)


def _lin_space_noise(start: Array, stop: Array, num: Array) -> Array:
    reach = np.linspace(0, 1, int(num)) * (magnitude(start) + magnitude(stop))
    return np.asarray(magnitude(start) + reach)


@op(
    "LinSpace",
    "start: T, stop: T, num: Tidx -> output: T",
    T=(dtypes.float32, dtypes.float64),
    Tidx=INDEX,
    ranks={"start": 0, "stop": 0, "num": 0},
    infer=_lin_space_shape,
    make=_make_lin_space,
    noise=_lin_space_noise,
)
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    require(start.shape == stop.shape == (), "start and stop must be scalars")
    count = read_int(num, "num")
    require(count > 0, "num must be positive")
    check_tensor_size([count], start.itemsize)
    step = (stop - start) / max(count - 1, 1)
    result: Array = start + step * np.arange(count, dtype=start.dtype)
    result[-1], result[0] = stop, start
    return result

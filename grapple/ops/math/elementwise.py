"""The helpers that make an elementwise op one line."""

from collections.abc import Callable
from math import log
from typing import Any, TypeAlias

import numpy as np

from grapple.limits import MAX_TENSOR_BYTES, check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import Array, Computed, DType
from grapple.ops import sampling
from grapple.ops.numerics import magnitude, widen
from grapple.ops.record import Trait, op
from grapple.ops.shapes import broadcast_shape, same_shape

Kernel: TypeAlias = Callable[..., Computed]

# A result of no more elements than this is within the limit, whatever its type.
SAFE_ELEMENTS = MAX_TENSOR_BYTES // dtypes.complex128.itemsize


def unary(
    name: str,
    kernel: Kernel,
    allowed: Any,
    traits: Trait = Trait.NONE,
    *,
    arguments: str = "x: T -> y: T",
    **record: Any,
) -> None:
    """Registers an op of one input. `allowed` is its attr `T`, or None if it has none."""
    _register(
        name,
        arguments,
        kernel,
        allowed,
        traits,
        {"infer": same_shape, "make": sampling.unary, **record},
    )


def binary(
    name: str,
    function: Kernel,
    allowed: Any,
    traits: Trait = Trait.NONE,
    *,
    arguments: str = "x: T, y: T -> z: T",
    **record: Any,
) -> None:
    """Registers an op of two inputs that broadcast."""

    def kernel(x: Array, y: Array) -> Computed:
        if x.size * y.size > SAFE_ELEMENTS:
            check_broadcast(x, y, 1 if arguments.endswith("bool") else x.itemsize)
        return function(x, y)

    record = {"infer": broadcast_shape, "make": sampling.binary, **record}
    _register(name, arguments, kernel, allowed, traits, record)


def _register(
    name: str, arguments: str, kernel: Kernel, allowed: Any, traits: Trait, record: dict[str, Any]
) -> None:
    if allowed is not None:
        record["T"] = allowed
    op(name, arguments, traits=traits | Trait.ELEMENTWISE, **record)(kernel)


def check_broadcast(x: Array, y: Array, itemsize: int) -> None:
    check_tensor_size(np.broadcast(x, y).shape, itemsize)


def widened(function: Kernel) -> Kernel:
    """A kernel that computes `function` of 16-bit floats in float32, and rounds once."""

    def kernel(*inputs: Array) -> Computed:
        if inputs[0].itemsize != 2:
            return function(*inputs)
        return function(*map(widen, inputs)).astype(inputs[0].dtype)

    return kernel


def from_parts(real: Array, imag: Array, dtype: DType) -> Array:
    """Complex numbers. Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    z = np.empty(np.broadcast(real, imag).shape, dtype)
    z.real, z.imag = real, imag
    return z


def tame(*inputs: Array) -> bool:
    """Whether the inputs are real, or complex with squares that neither overflow nor underflow.

    Past that, Eigen's vector code and the C++ library give different NaNs and infinities, and the
    place of an element in its tensor decides which of them computes it.
    """
    if inputs[0].dtype.kind != "c":
        return True
    _, tiny, huge = dtypes.limits(inputs[0].dtype)
    low, high = 4 * tiny**0.5, huge**0.5 / 4
    return not any(
        np.count_nonzero(z) - np.count_nonzero((z > low) & (z < high)) for z in map(np.abs, inputs)
    )


def tame_and(condition: Kernel) -> Callable[..., bool]:
    """A `defined` rule: complex inputs must be tame, and meet `condition` in every element."""

    def defined(*inputs: Array) -> bool:
        return inputs[0].dtype.kind != "c" or (tame(*inputs) and bool(condition(*inputs).all()))

    return defined


def log_of_max(x: Array) -> float:
    """Just under the number whose exponential overflows the type of `x`."""
    return log(dtypes.limits(x.dtype).max) - 1


def log_noise(logarithm: Array) -> Computed:
    """A complex logarithm is that of a rounded modulus, so its error stays as it nears zero."""
    return magnitude(logarithm) + (logarithm.dtype.kind == "c")

"""What long sums and products share: their noise, and when their order decides the result.

An `add` or `multiply` argument combines an array of the terms' shape as the op groups its terms.
"""

from collections.abc import Sequence

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array, Computed, DType
from grapple.ops.math.elementwise import Kernel, tame
from grapple.ops.numerics import largest, magnitude, sum_noise


def divide_by_count(total: Array, count: Array | int) -> Computed:
    """Integers are divided toward zero."""
    if total.dtype.kind not in "iu":
        return total / count
    divisor = np.maximum(count, 1).astype(total.dtype)
    return (total - np.fmod(total, divisor)) // divisor


def reduction_type(dtype: DType) -> DType:
    """The type in which TensorFlow adds along axes: it widens bfloat16, but not float16."""
    return dtypes.float32 if dtypes.is_bfloat16(dtype) else dtype


def running_sum_noise(sizes: Array, total: Array, terms: int, dtype: DType) -> Array:
    """`sum_noise` for a kernel that adds in `dtype`: a long sum in 16 bits stops growing."""
    noise = sum_noise(sizes, total, terms)
    stalls = dtype in dtypes.HALVES and terms * dtypes.limits(dtype).eps >= 1
    return noise + sizes * (terms / 16) if stalls else noise


def product_noise(product: Array, factors: int) -> Computed:
    return magnitude(product) * max(factors, 1) ** 0.5


def _stays_in_range(add: Kernel, inputs: Sequence[Array]) -> bool:
    sizes = [np.where(np.isfinite(x), magnitude(x), 0) for x in inputs]
    huge = min(dtypes.limits(x.dtype).max for x in inputs if dtypes.is_inexact(x.dtype))
    return not (add(*sizes) > huge).any()


def sum_is_defined(add: Kernel, *inputs: Array) -> bool:
    """False if, in some order, finite terms could overflow and then meet an infinite one.

    An overflow among finite terms alone needs no rule: the noise is past the type's range there.
    """
    for x in inputs:
        if dtypes.is_inexact(x.dtype) and np.count_nonzero(np.isinf(x)):
            return _stays_in_range(add, inputs)
    return True


def mean_is_defined(add: Kernel, x: Array) -> bool:
    """False if, in some order, the terms overflow before the division."""
    if not dtypes.is_inexact(x.dtype):
        return True
    far_from_it = largest(x) * x.size <= dtypes.limits(x.dtype).max / 2
    return tame(x) and (far_from_it or _stays_in_range(add, [x]))


def product_is_defined(multiply: Kernel, x: Array) -> bool:
    """False if some factors leave the range together, and others could have brought them back."""
    if not dtypes.is_inexact(x.dtype):
        return True
    _, tiny, huge = dtypes.limits(x.dtype)
    size = magnitude(x)
    small, large = size < 1, size > 1
    overflows = multiply(np.where(large & (size < np.inf), size, 1)) > huge / 2
    underflows = multiply(np.where(small & (size > 0), size, 1)) < tiny * 2
    if x.dtype.kind == "c":
        return tame(x) and not (overflows | underflows).any()
    has_small, has_large = (multiply(np.where(mask, 0.0, 1.0)) == 0 for mask in (small, large))
    return not ((overflows & has_small) | (underflows & has_large)).any()

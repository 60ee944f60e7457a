"""XLA's slices at a computed position, which is moved until the slice lies inside the tensor.

TensorFlow compiles each use of these with XLA, which is too slow for generated graphs.
"""

from collections.abc import Sequence
from typing import Any

from grapple.model.dtypes import COMPLEX, INDICES, REALS, Array, Computed, Group, bool_
from grapple.ops.array.index_inputs import read_ints, read_sizes
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import same_shape, shape_from_value

_TYPES = Group(REALS, COMPLEX, bool_)


def _region(x: Array, starts: Array, sizes: Sequence[int]) -> tuple[Any, ...]:
    require(len(sizes) == x.ndim, "the slice must have the rank of the input")
    region = []
    for start, size, dim in zip(read_ints(starts, "the indices", x.ndim), sizes, x.shape):
        require(size <= dim, "the slice is larger than the input")
        start = min(max(start, 0), dim - size)
        region.append(slice(start, start + size))
    return ..., *region


@op(
    "XlaDynamicSlice",
    "input: T, start_indices: Tindices, size_indices: Tindices -> output: T",
    T=_TYPES,
    Tindices=INDICES,
    traits=Trait.EXACT,
    infer=lambda x, starts, sizes: shape_from_value(sizes),
)
def dynamic_slice(x: Array, starts: Array, sizes: Array) -> Computed:
    return x[_region(x, starts, read_sizes(sizes, "size_indices"))]


@op(
    "XlaDynamicUpdateSlice",
    "input: T, update: T, indices: Tindices -> output: T",
    T=_TYPES,
    Tindices=INDICES,
    traits=Trait.EXACT,
    infer=same_shape,
)
def dynamic_update_slice(x: Array, update: Array, starts: Array) -> Array:
    result = x.copy()
    result[_region(x, starts, update.shape)] = update
    return result

"""What TensorArrays and TensorLists share: elements of one dtype, with a partly known shape."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from grapple.errors import UnsupportedError
from grapple.model import dtypes, tensors
from grapple.model.dtypes import Array, DType
from grapple.model.tensors import Shape, format_shape
from grapple.ops.shapes import is_known, unify


def check_dtype(held: DType, wanted: DType) -> None:
    if held != wanted:
        raise ValueError(f"the elements are {dtypes.name(held)}, not {dtypes.name(wanted)}")


def merge_shapes(shape: Shape, others: Iterable[Shape]) -> Shape:
    """All that these say of the elements' shape. Raises if they disagree."""
    for other in others:
        if not tensors.compatible(shape, other):
            raise ValueError(
                f"the elements have shape {format_shape(shape)}, not {format_shape(other)}"
            )
        shape = unify([shape, other])
    return shape


def blank(shape: Any, dtype: DType, *leading: int) -> Array:
    """The zeros that stand for an element that was never set, or for a stack of such."""
    if not is_known(shape):
        raise ValueError(
            f"no element tells the shape, and {format_shape(shape)} is incomplete; "
            "state the whole element shape"
        )
    if not dtypes.is_data(dtype):
        raise UnsupportedError(f"grapple can't make a tensor of {dtypes.name(dtype)} elements")
    return tensors.zeros((*leading, *shape), dtype)


def stack(elements: Sequence[Array | None], shape: Shape, dtype: DType) -> Array:
    shape = merge_shapes(shape, {element.shape for element in elements if element is not None})
    result = blank(shape, dtype, len(elements))
    for position, element in enumerate(elements):
        if element is not None:
            np.copyto(result[position, ...], element)
    return result


def unstack(value: Array) -> list[Array]:
    if not value.ndim:
        raise ValueError("a scalar can't be split into elements")
    return [value[position, ...] for position in range(len(value))]

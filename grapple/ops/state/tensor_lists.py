"""TensorLists. A list never changes: an op that edits one gives a new list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import INDICES, Array, DType
from grapple.model.tensors import Shape
from grapple.ops.array.filling import zeros_like
from grapple.ops.array.index_inputs import read_int, read_ints
from grapple.ops.context import Handle
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static, scalar_shape, size_of
from grapple.ops.signature import ANY, INDEX
from grapple.ops.state.elements import blank, check_dtype, merge_shapes, stack, unstack


@dataclass(frozen=True, eq=False)
class TensorList(Handle):
    dtype = dtypes.variant

    element_dtype: DType
    element_shape: Shape
    elements: tuple[Array | None, ...] = ()  # None where one was never set
    capacity: int = -1

    def at(self, index: int) -> Array | None:
        if not 0 <= index < len(self.elements):
            raise ValueError(f"index {index} is outside the list of {len(self.elements)} elements")
        return self.elements[index]

    def __add__(self, other: object) -> "TensorList":
        """For AddN, with which gradients add lists. An element that was never set counts as 0."""
        added = _list(other, self.element_dtype)
        require(len(added.elements) == len(self.elements), "the lists must have one length")
        shape = merge_shapes(self.element_shape, [added.element_shape])
        sums = tuple(map(_sum, self.elements, added.elements))
        return TensorList(self.element_dtype, shape, sums)

    def zeros_like(self) -> "TensorList":
        zeros = [None if x is None else zeros_like(x) for x in self.elements]
        return TensorList(self.element_dtype, self.element_shape, tuple(zeros))

    def shape_with(self, hint: Array) -> Shape:
        return merge_shapes(self.element_shape, [_read_shape(hint)])

    def stacked(self, elements: Sequence[Array | None], hint: Array) -> Array:
        return stack(elements, self.shape_with(hint), self.element_dtype)


def _sum(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    require(a.shape == b.shape, "the elements that are added must have one shape")
    return a + b if isinstance(a, Handle) else np.asarray(a + b)


def _list(handle: object, dtype: DType | None = None) -> TensorList:
    if not isinstance(handle, TensorList):
        raise ValueError("its handle is not a TensorList")
    if dtype is not None:
        check_dtype(handle.element_dtype, dtype)
    return handle


def _accepting(handle: object, element: Array) -> TensorList:
    source = _list(handle, element.dtype)
    merge_shapes(source.element_shape, [element.shape])
    return source


def _read_shape(shape: Array) -> Shape:
    """-1 is an unknown dimension, or as a scalar an unknown rank."""
    if shape.ndim == 0 and shape == -1:
        return None
    dims = read_ints(shape, "the element shape")
    require(min(dims, default=0) >= -1, f"{dims} is not a shape")
    return tuple([None if dim == -1 else dim for dim in dims])


def _unset(count: int) -> tuple[None, ...]:
    check_tensor_size([count], 8)
    return (None,) * count


def _stacked_shape(length: int | None, hint: Static) -> Shape:
    dims = None if hint.value is None else _read_shape(hint.value)
    return None if dims is None else (length, *dims)


def _list_op(name: str, arguments: str, **more: Any) -> Callable[[Any], Any]:
    if arguments.endswith("handle: variant"):
        more["infer"] = scalar_shape
    return op(name, arguments, element_dtype=ANY, traits=Trait.EXACT, **more)


@_list_op(
    "EmptyTensorList",
    "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
    shape_type=INDICES,
)
def empty(shape: Array, capacity: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _read_shape(shape), (), read_int(capacity, "max_num_elements"))


@_list_op(
    "TensorListReserve",
    "element_shape: shape_type, num_elements: int32 -> handle: variant",
    shape_type=INDICES,
)
def reserve(shape: Array, length: Array, *, element_dtype: DType) -> TensorList:
    count = read_int(length, "num_elements")
    require(count >= 0, "num_elements can't be negative")
    return TensorList(element_dtype, _read_shape(shape), _unset(count))


@_list_op(
    "TensorListFromTensor",
    "tensor: element_dtype, element_shape: shape_type -> output_handle: variant",
    shape_type=INDICES,
)
def from_tensor(tensor: Array, shape: Array) -> TensorList:
    merge_shapes(_read_shape(shape), [tensor.shape[1:]])
    return TensorList(tensor.dtype, _read_shape(shape), tuple(unstack(tensor)))


@_list_op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
    Tshape=INDEX,
)
def get_item(handle: object, index: Array, hint: Array, *, element_dtype: DType) -> Array:
    """An element that was never set takes its shape from the others, if it has to."""
    source = _list(handle, element_dtype)
    element = source.at(read_int(index, "the index"))
    if element is not None:
        return element
    shape = source.shape_with(hint)
    if shape is None or None in shape:
        shape = merge_shapes(shape, {other.shape for other in source.elements if other is not None})
    return blank(shape, element_dtype)


@_list_op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
    resize_if_index_out_of_bounds=False,
)
def set_item(
    handle: object, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    source, at = _accepting(handle, item), read_int(index, "the index")
    if resize_if_index_out_of_bounds and at >= len(source.elements):
        source = replace(source, elements=source.elements + _unset(at + 1 - len(source.elements)))
    source.at(at)
    return replace(source, elements=(*source.elements[:at], item, *source.elements[at + 1 :]))


@_list_op(
    "TensorListPushBack", "input_handle: variant, tensor: element_dtype -> output_handle: variant"
)
def push_back(handle: object, tensor: Array) -> TensorList:
    source = _accepting(handle, tensor)
    require(source.capacity == -1 or len(source.elements) < source.capacity, "the list is full")
    return replace(source, elements=(*source.elements, tensor))


@_list_op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
    infer=lambda handle, hint: ((), None),
)
def pop_back(handle: object, hint: Array, *, element_dtype: DType) -> tuple[TensorList, Array]:
    source = _list(handle, element_dtype)
    require(source.elements, "the list is empty")
    last = source.elements[-1]
    if last is None:
        last = blank(source.shape_with(hint), element_dtype)
    return replace(source, elements=source.elements[:-1]), last


def _whole_shape(handle: Static, hint: Static, *, num_elements: int) -> Shape:
    return _stacked_shape(num_elements if num_elements >= 0 else None, hint)


@_list_op(
    "TensorListStack",
    "input_handle: variant, element_shape: int32 -> tensor: element_dtype",
    num_elements=-1,
    infer=_whole_shape,
)
def stack_all(handle: object, hint: Array, *, element_dtype: DType, num_elements: int) -> Array:
    source = _list(handle, element_dtype)
    if num_elements not in (-1, len(source.elements)):
        raise ValueError(f"the list has {len(source.elements)} elements, not {num_elements}")
    return source.stacked(source.elements, hint)


@_list_op(
    "TensorListGather",
    "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
    infer=lambda handle, indices, hint: _stacked_shape(size_of(indices.shape), hint),
)
def gather(handle: object, indices: Array, hint: Array, *, element_dtype: DType) -> Array:
    source = _list(handle, element_dtype)
    return source.stacked([source.at(index) for index in indices.ravel().tolist()], hint)


@op(
    "TensorListLength",
    "input_handle: variant -> length: int32",
    traits=Trait.EXACT,
    infer=scalar_shape,
)
def length(handle: object) -> Array:
    return np.array(len(_list(handle).elements), np.int32)


@op(
    "TensorListElementShape",
    "input_handle: variant -> element_shape: shape_type",
    shape_type=INDICES,
    traits=Trait.EXACT,
)
def element_shape(handle: object, *, shape_type: DType) -> Array:
    dims = _list(handle).element_shape
    return np.array(-1 if dims is None else [-1 if d is None else d for d in dims], shape_type)

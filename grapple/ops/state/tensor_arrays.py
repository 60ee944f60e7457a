"""TensorArrays, in their three versions. One lasts for a run, and each element is written once.

The float `flow` that these ops pass along only puts them in order.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from grapple.limits import check_tensor_size
from grapple.model.attrs import ShapeAttr
from grapple.model.dtypes import Array, DType, string
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_int, read_ints, read_sizes
from grapple.ops.context import Handle
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static, scalar_shape
from grapple.ops.signature import ANY
from grapple.ops.state.elements import blank, check_dtype, merge_shapes, stack, unstack

_UNKNOWN = ShapeAttr(None)


class TensorArray(Handle):
    def __init__(self, length: int, dtype: DType, shape: Shape, grows: bool, clears: bool) -> None:
        require(length >= 0, "the size can't be negative")
        self.length = length
        self.element_dtype = dtype
        self.element_shape = shape
        self.grows = grows
        self.clears = clears
        self.same_shapes = False
        self.closed = False
        self._elements: dict[int, Array | None] = {}  # None once cleared

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self.length:
            raise ValueError(f"index {index} is outside the TensorArray of size {self.length}")

    def read(self, index: int) -> Array:
        self._check_index(index)
        if index not in self._elements:
            require(self.element_dtype != string, f"element {index} was never written")
            self._elements[index] = blank(self.element_shape, self.element_dtype)
        element = self._elements[index]
        if element is None:
            raise ValueError(f"element {index} was read before; set clear_after_read to false")
        if self.clears:
            self._elements[index] = None
        return element

    def write(self, indices: Iterable[int], values: Iterable[Array]) -> None:
        for index, value in zip(indices, values):
            if self.grows:
                self.length = max(self.length, index + 1)
            self._check_index(index)
            shape = merge_shapes(self.element_shape, [value.shape])
            if self.same_shapes:
                self.element_shape = shape
            require(index not in self._elements, f"element {index} was already written or read")
            self._elements[index] = value


def _array(handle: object, dtype: DType | None = None) -> TensorArray:
    if not isinstance(handle, TensorArray):
        raise ValueError("its handle is not a TensorArray's")
    require(not handle.closed, "the TensorArray is closed")
    if dtype is not None:
        check_dtype(handle.element_dtype, dtype)
    return handle


def new(
    size: Array,
    *,
    dtype: DType,
    element_shape: ShapeAttr,
    dynamic_size: bool,
    clear_after_read: bool,
) -> TensorArray:
    length = read_int(size, "the size")
    return TensorArray(length, dtype, element_shape.dims, dynamic_size, clear_after_read)


def new_with_flow(
    size: Array,
    *,
    dtype: DType,
    element_shape: ShapeAttr,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
) -> tuple[TensorArray, Array]:
    length = read_int(size, "the size")
    array = TensorArray(length, dtype, element_shape.dims, dynamic_size, clear_after_read)
    array.same_shapes = identical_element_shapes
    return array, np.zeros((), np.float32)


def read(handle: object, index: Array, flow: Array, *, dtype: DType) -> Array:
    return _array(handle, dtype).read(read_int(index, "the index"))


def write(handle: object, index: Array, value: Array, flow: Array) -> Array:
    _array(handle, value.dtype).write([read_int(index, "the index")], [value])
    return flow


def gather(
    handle: object, indices: Array, flow: Array, *, dtype: DType, element_shape: ShapeAttr
) -> Array:
    array = _array(handle, dtype)
    array.element_shape = merge_shapes(array.element_shape, [element_shape.dims])
    elements = [array.read(index) for index in read_ints(indices, "indices")]
    return stack(elements, element_shape.dims, dtype)


def _gathered_shape(_: Static, indices: Static, flow: Static, *, element_shape: ShapeAttr) -> Shape:
    return None if element_shape.dims is None else (indices.dim(0), *element_shape.dims)


def scatter(handle: object, indices: Array, value: Array, flow: Array) -> Array:
    rows = unstack(value)
    _array(handle, value.dtype).write(read_ints(indices, "indices", len(rows)), rows)
    return flow


def concat(
    handle: object, flow: Array, *, dtype: DType, element_shape_except0: ShapeAttr
) -> tuple[Array, Array]:
    array = _array(handle, dtype)
    check_tensor_size([array.length], 8)
    elements = [array.read(index) for index in range(array.length)]
    require(all(element.ndim for element in elements), "scalars can't be concatenated")
    row = merge_shapes(element_shape_except0.dims, {element.shape[1:] for element in elements})
    lengths = np.array([len(element) for element in elements], np.int64)
    result = blank(row, dtype, int(lengths.sum()))
    return np.concatenate(elements, out=result) if elements else result, lengths


def split(handle: object, value: Array, lengths: Array, flow: Array) -> Array:
    array, sizes = _array(handle, value.dtype), read_sizes(lengths, "lengths")
    require(value.shape[:1] == (sum(sizes),), "the lengths must add up to the value's rows")
    require(len(sizes) >= array.length, "there are fewer lengths than elements")
    array.write(range(len(sizes)), np.split(value, lengths.cumsum()[:-1]))
    return flow


def size(handle: object, flow: Array) -> Array:
    return np.array(_array(handle).length, np.int32)


def close(handle: object) -> None:
    if not isinstance(handle, TensorArray):
        raise ValueError("its handle is not a TensorArray's")
    handle.closed = True


_RANKS = {
    "": {"size": 0},
    "Read": {"index": 0},
    "Write": {"index": 0},
    "Gather": {"indices": 1},
    "Scatter": {"indices": 1},
    "Split": {"lengths": 1},
}


def _register(version: str, kind: str, retired: int | None = None, **others: int | None) -> None:
    """`others` are the ops that were retired at another version than the rest."""

    def add(name: str, arguments: str, kernel: Callable[..., Any], **more: Any) -> None:
        traits = Trait.STATEFUL | Trait.EXACT
        more["retired"] = others.get(name, retired)
        if kind != "resource" and "infer" in more:
            more["imported"] = lambda *inputs: None  # It knows next to nothing of the old ones.
        if version:
            more["ranks"] = _RANKS.get(name)
        op(f"TensorArray{name}{version}", arguments, traits=traits, **more)(kernel)

    handle, flow = f"handle: {kind}", "flow_in: float32"
    options: dict[str, Any] = {
        "dtype": ANY,
        "element_shape": _UNKNOWN,
        "dynamic_size": False,
        "clear_after_read": True,
        "tensor_array_name": "",
    }
    if kind == "resource":
        options["identical_element_shapes"] = False
        add("", f"size: int32 -> {handle}, flow: float32", new_with_flow, **options)
    else:
        add("", f"size: int32 -> {handle}", new, **options)
    for name, inputs, kernel in (
        ("Write", "index: int32, value: T", write),
        ("Scatter", "indices: int32, value: T", scatter),
        ("Split", "value: T, lengths: int64", split),
    ):
        arguments = f"{handle}, {inputs}, {flow} -> flow_out: float32"
        add(name, arguments, kernel, T=ANY, infer=lambda *inputs: inputs[-1].shape)
    add("Read", f"{handle}, index: int32, {flow} -> value: dtype", read, dtype=ANY)
    add(
        "Gather",
        f"{handle}, indices: int32, {flow} -> value: dtype",
        gather,
        dtype=ANY,
        element_shape=_UNKNOWN,
        infer=_gathered_shape,
    )
    add(
        "Concat",
        f"{handle}, {flow} -> value: dtype, lengths: int64",
        concat,
        dtype=ANY,
        element_shape_except0=_UNKNOWN,
    )
    add("Size", f"{handle}, {flow} -> size: int32", size, infer=scalar_shape)
    add("Close", f"{handle} ->", close)


_register("", "ref string", retired=16, Scatter=19)
_register("V2", "string", retired=26, Concat=None)
_register("V3", "resource")

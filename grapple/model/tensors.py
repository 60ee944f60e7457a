"""Tensors and shapes, between protobuf and NumPy."""

import hashlib
from math import prod
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from grapple.errors import InvalidGraphError, UnsupportedError
from grapple.limits import check_tensor_size
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.protos import DataType, TensorProto, TensorShapeProto

# None is an unknown dimension, or in place of the tuple an unknown rank.
Dims: TypeAlias = tuple[int | None, ...]
Shape: TypeAlias = Dims | None

# Where each dtype's elements are listed, and the type of that list's entries.
_LISTS: dict[int, tuple[str, DType]] = {
    DataType.DT_BOOL: ("bool_val", dtypes.bool_),
    DataType.DT_HALF: ("half_val", dtypes.int32),
    DataType.DT_BFLOAT16: ("half_val", dtypes.int32),
    DataType.DT_FLOAT: ("float_val", dtypes.float32),
    DataType.DT_DOUBLE: ("double_val", dtypes.float64),
    DataType.DT_COMPLEX64: ("scomplex_val", dtypes.float32),
    DataType.DT_COMPLEX128: ("dcomplex_val", dtypes.float64),
    DataType.DT_INT64: ("int64_val", dtypes.int64),
    DataType.DT_UINT32: ("uint32_val", dtypes.uint32),
    DataType.DT_UINT64: ("uint64_val", dtypes.uint64),
    DataType.DT_STRING: ("string_val", dtypes.string),
}
_INT_LIST = ("int_val", dtypes.int32)
_MAX_LISTED = 16  # Up to here a tensor is written as numbers that a person can read.
_MAX_EXPANDED = 4096  # Past here a tensor of one repeated value stays a view of that value.
_MAX_UNSHARED = 1 << 16  # bytes
_decoded: WeakValueDictionary[object, Array] = WeakValueDictionary()  # by a sample of each


def decode_shape(proto: TensorShapeProto) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def encode_shape(shape: Shape, proto: TensorShapeProto) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(p is None or q is None or p == q for p, q in zip(a, b))


def format_shape(shape: Shape) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def decode_tensor(proto: TensorProto) -> Array:
    """A read-only array. As in TensorFlow, a short list of values repeats its last one."""
    dtype = dtypes.from_number(proto.dtype)
    if not dtypes.is_data(dtype):
        raise UnsupportedError(f"grapple can't compute with {dtypes.name(dtype)} tensors")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if (shape and min(shape) < 0) or proto.tensor_shape.unknown_rank:
        raise InvalidGraphError(f"a tensor value has the incomplete shape {shape}")
    check_tensor_size([max(dim, 1) for dim in shape] if 0 in shape else shape, dtype.itemsize)
    size = prod(shape)
    content = proto.tensor_content
    if content and dtype != dtypes.string:
        if len(content) != size * dtype.itemsize:
            raise InvalidGraphError(
                f"a {dtypes.name(dtype)} tensor of shape {shape} holds {len(content)} bytes"
            )
        flat = np.frombuffer(content, dtype)
        return (_shared(flat) if len(content) > _MAX_UNSHARED else flat).reshape(shape)
    flat = _unpack_strings(content, size) if content else _listed(proto, dtype)
    if len(flat) != size:
        if len(flat) == 0:
            flat = zeros((1,), dtype)
        if len(flat) == 1 and size > _MAX_EXPANDED:
            return np.broadcast_to(flat[0:1].reshape(()), shape)
        flat = np.concatenate([flat[:size], flat[-1:].repeat(max(size - len(flat), 0))])
    array = flat.reshape(shape)
    array.setflags(write=False)
    return array


def _shared(flat: Array) -> Array:
    """Two graphs under comparison have most of their weights in common."""
    known = _decoded.setdefault((flat.dtype, flat.size, flat[:: flat.size // 64].tobytes()), flat)
    return known if known.base == flat.base else flat


def _listed(proto: TensorProto, dtype: DType) -> Array:
    field, entry = _LISTS.get(proto.dtype, _INT_LIST)
    flat = np.array(getattr(proto, field)[:], entry)
    if entry is dtype:
        return flat
    if field == "half_val":
        return flat.astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return flat[: len(flat) // 2 * 2].view(dtype)
    return flat.astype(dtype)


def _unpack_strings(content: bytes, size: int) -> Array:
    """Packed strings are all their lengths as varints, then all their bytes."""
    lengths: list[int] = []
    position = length = shift = 0
    while len(lengths) < size and position < len(content):
        byte = content[position]
        position, length, shift = position + 1, length | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) != size or position + sum(lengths) != len(content):
        raise InvalidGraphError("a string tensor's bytes don't match its shape")
    ends = position + np.cumsum(lengths)
    return np.array([content[end - n : end] for n, end in zip(lengths, ends)], object)


def encode_tensor(array: Array, proto: TensorProto) -> None:
    proto.dtype = dtypes.NUMBER_OF[array.dtype]
    encode_shape(array.shape, proto.tensor_shape)
    dtype = array.dtype
    field, entry = _LISTS.get(proto.dtype, _INT_LIST)
    if array.size > _MAX_LISTED and field != "string_val":
        if not is_uniform(array):
            proto.tensor_content = array.tobytes()
            return
        array = array.flat[:1]
    flat = array.ravel()
    if field == "half_val":
        flat = flat.view(np.uint16)
    elif dtype.kind == "c":
        flat = flat.view(entry)
    getattr(proto, field).extend(flat.tolist())


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros, or empty strings."""
    check_tensor_size(shape, dtype.itemsize)
    return np.full(shape, b"", object) if dtype == dtypes.string else np.zeros(shape, dtype)


def as_tensor(value: Any, dtype: DType | None = None) -> Array:
    """An array of one of our dtypes. Python floats become float32 and ints int32, as in TensorFlow.

    Raises ValueError if the value can't be held in `dtype` without changing its meaning.
    """
    typed = isinstance(value, (np.ndarray, np.generic))
    array = np.asarray(value)
    as_given = typed and (dtype is None or dtype is array.dtype)
    if as_given and array.dtype.kind != "O" and dtypes.is_data(array.dtype):
        return array
    if array.dtype.kind in "SUO":
        if dtype is not None and dtype != dtypes.string:
            raise ValueError(f"expected {dtypes.name(dtype)} values, not strings or objects")
        return _as_strings(np.array(value, object))
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if not dtypes.is_data(array.dtype):
        raise ValueError(f"{array.dtype} is not a tensor type")
    if dtype is None:
        narrow = {"f": dtypes.float32, "i": dtypes.int32, "c": dtypes.complex64}
        dtype = array.dtype if typed else narrow.get(array.dtype.kind, array.dtype)
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return zeros(array.shape, dtype)
    if dtype != dtypes.string and (dtype.kind == "c" or array.dtype.kind != "c"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtypes.is_inexact(dtype) or np.array_equal(converted, array):
            return converted
    raise ValueError(f"these {dtypes.name(array.dtype)} values don't fit {dtypes.name(dtype)}")


def _as_strings(array: Array) -> Array:
    texts = [text.encode() if isinstance(text, str) else text for text in array.ravel().tolist()]
    if not all(isinstance(text, bytes) for text in texts):
        raise ValueError("expected numbers or strings")
    return np.array(texts, object).reshape(array.shape)


def fingerprint(array: Array) -> tuple[Any, ...]:
    """A hashable value that is equal for tensors of the same dtype, shape and bits."""
    flat = array.flat[:1] if array.size > _MAX_EXPANDED and is_uniform(array) else array
    if array.dtype == dtypes.string:
        return array.dtype, array.shape, tuple(flat.ravel().tolist())
    if flat.nbytes <= _MAX_EXPANDED:
        return array.dtype, array.shape, flat.tobytes()
    digest = hashlib.sha1(flat.ravel().view(np.uint8).data, usedforsecurity=False).digest()
    return array.dtype, array.shape, digest


def is_uniform(array: Array) -> bool:
    """Whether all elements have the same bits, so that -0.0 is not taken for 0.0."""
    if array.size <= 1 or not any(array.strides):
        return True
    if array.dtype == dtypes.string:
        return len(set(array.flat)) == 1
    first = array.flat[:1].tobytes()
    return array.flat[-1:].tobytes() == first and array.tobytes() == first * array.size

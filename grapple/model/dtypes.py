"""Element types. Every one is a NumPy dtype, so kernels and attrs speak the same language.

Strings are object arrays of `bytes`. A type with no NumPy twin (resource, variant, the quantized
ones) is a one-field structured dtype that carries its name and nothing else.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from grapple.errors import GrappleError, InvalidGraphError
from grapple.protos import DataType

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
# What NumPy arithmetic gives: an array, or a NumPy scalar where the array would have rank 0.
Computed: TypeAlias = Any


def _opaque(name: str) -> DType:
    return np.dtype([(name, "V1")])


bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)
string: DType = np.dtype(object)
resource = _opaque("resource")
variant = _opaque("variant")

# Tuples, in order of how common each type is: the generator draws from them, so order matters.
HALVES = (float16, bfloat16)
FLOATS = (float32, float64, *HALVES)
COMPLEX = (complex64, complex128)
INDICES = (int32, int64)
SIGNED = (*INDICES, int8, int16)
UNSIGNED = (uint8, uint16, uint32, uint64)
INTEGERS = (*SIGNED, *UNSIGNED)
INEXACT = (*FLOATS, *COMPLEX)
REALS = (*FLOATS, *INTEGERS)
NUMBERS = (*REALS, *COMPLEX)
DATA = (*NUMBERS, bool_, string)

_DATA = frozenset(DATA)
_INEXACT = frozenset(INEXACT)
_RENAMED = {"float": float32, "double": float64, "half": float16, "string": string}


def _from_proto_name(proto_name: str) -> DType:
    short = proto_name.removeprefix("DT_").lower()
    if short in _RENAMED:
        return _RENAMED[short]
    return next((dtype for dtype in DATA if dtype.name == short), _opaque(short))


_BY_NUMBER = {number: _from_proto_name(label) for label, number in DataType.items()}
NUMBER_OF: dict[DType, Any] = {dtype: number for number, dtype in _BY_NUMBER.items()}


def from_number(number: int) -> DType:
    """The dtype of a DataType enum value."""
    try:
        return _BY_NUMBER[number]
    except KeyError:
        raise InvalidGraphError(f"{number} is not a DataType") from None


def name(dtype: DType) -> str:
    if dtype.names:
        return dtype.names[0]
    return "string" if dtype == string else dtype.name


_BY_NAME = {name(dtype): dtype for dtype in NUMBER_OF}


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy type or a dtype stands for."""
    if isinstance(spec, np.dtype) and spec in _DATA:
        return spec
    if isinstance(spec, str):
        dtype = _BY_NAME.get(spec)
    else:
        dtype = np.dtype(spec)
        dtype = string if dtype.kind in "SU" else dtype
    if dtype is None or dtype not in NUMBER_OF:
        raise GrappleError(f"unknown dtype {spec!r}; choose from {', '.join(map(name, DATA))}")
    return dtype


def is_data(dtype: DType) -> bool:
    """Whether grapple computes with values of this type."""
    return dtype in _DATA


is_inexact: Callable[[DType], bool] = _INEXACT.__contains__


class Limits(NamedTuple):
    eps: float
    tiny: float  # the smallest normal number
    max: float


@cache
def limits(dtype: DType) -> Limits:
    """The precision and range of a float type, or of the parts of a complex one."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Limits(float(info.eps), float(info.tiny), float(info.max))

"""Element types. Every one is a NumPy dtype, so kernels and attrs speak the same language.

Strings are object arrays of `bytes`. A type with no NumPy twin (resource, variant, the quantized
ones) is a one-field structured dtype that carries its name and nothing else.

ml_dtypes can take half a second to import. So bfloat16, and the groups that hold it, get their
values on first use, and the functions here load it only when they meet that type.
"""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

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
bfloat16: DType
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)
string: DType = np.dtype(object)
resource = _opaque("resource")
variant = _opaque("variant")

# Tuples, in order of how common each type is: the generator draws from them, so order matters.
COMPLEX = (complex64, complex128)
INDICES = (int32, int64)
SIGNED = (*INDICES, int8, int16)
UNSIGNED = (uint8, uint16, uint32, uint64)
INTEGERS = (*SIGNED, *UNSIGNED)
HALVES: tuple[DType, ...]
FLOATS: tuple[DType, ...]
INEXACT: tuple[DType, ...]
REALS: tuple[DType, ...]
NUMBERS: tuple[DType, ...]
DATA: tuple[DType, ...]


def _groups(*halves: DType) -> dict[str, tuple[DType, ...]]:
    floats = (float32, float64, *halves)
    return {
        "HALVES": halves,
        "FLOATS": floats,
        "INEXACT": (*floats, *COMPLEX),
        "REALS": (*floats, *INTEGERS),
        "NUMBERS": (*floats, *INTEGERS, *COMPLEX),
        "DATA": (*floats, *INTEGERS, *COMPLEX, bool_, string),
    }


_NATIVE = {key: frozenset(group) for key, group in _groups(float16).items()}  # NumPy's own


@cache
def _bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _is_bfloat16(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.name == "bfloat16" and dtype == _bfloat16()


if not TYPE_CHECKING:  # A type checker would let any misspelled name pass.

    def __getattr__(name: str) -> Any:
        if name != "bfloat16" and name not in _NATIVE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals().update(_groups(float16, _bfloat16()), bfloat16=_bfloat16())
        return globals()[name]


_RENAMED = {"float": float32, "double": float64, "half": float16, "string": string}


def _from_proto_name(proto_name: str) -> DType:
    short = proto_name.removeprefix("DT_").lower()
    if short in _RENAMED:
        return _RENAMED[short]
    return next((dtype for dtype in _NATIVE["DATA"] if dtype.name == short), _opaque(short))


class _Numbers(dict[DType, Any]):
    def __missing__(self, dtype: DType) -> Any:
        if not _is_bfloat16(dtype):
            raise KeyError(dtype)
        return self.setdefault(dtype, DataType.DT_BFLOAT16)


_BY_NUMBER = {n: _from_proto_name(label) for label, n in DataType.items() if label != "DT_BFLOAT16"}
NUMBER_OF = _Numbers({dtype: number for number, dtype in _BY_NUMBER.items()})


def from_number(number: int) -> DType:
    """The dtype of a DataType enum value."""
    try:
        return _BY_NUMBER[number]
    except KeyError:
        if number == DataType.DT_BFLOAT16:
            return _bfloat16()
        raise InvalidGraphError(f"{number} is not a DataType") from None


def name(dtype: DType) -> str:
    if dtype.names:
        return dtype.names[0]
    return "string" if dtype == string else dtype.name


_BY_NAME = {name(dtype): dtype for dtype in NUMBER_OF}


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy type or a dtype stands for."""
    if isinstance(spec, np.dtype) and is_data(spec):
        return spec
    if isinstance(spec, str):
        dtype = _bfloat16() if spec == "bfloat16" else _BY_NAME.get(spec)
    else:
        dtype = np.dtype(spec)
        dtype = string if dtype.kind in "SU" else dtype
    if dtype is None or not (is_data(dtype) or dtype in NUMBER_OF):
        known = ", ".join(map(name, _groups(float16, _bfloat16())["DATA"]))
        raise GrappleError(f"unknown dtype {spec!r}; choose from {known}")
    return dtype


@cache
def is_data(dtype: DType) -> bool:
    """Whether grapple computes with values of this type."""
    return dtype in _NATIVE["DATA"] or _is_bfloat16(dtype)


@cache
def is_inexact(dtype: DType) -> bool:
    return dtype in _NATIVE["INEXACT"] or _is_bfloat16(dtype)


class Limits(NamedTuple):
    eps: float
    tiny: float  # the smallest normal number
    max: float


@cache
def limits(dtype: DType) -> Limits:
    """The precision and range of a float type, or of the parts of a complex one."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Limits(float(info.eps), float(info.tiny), float(info.max))

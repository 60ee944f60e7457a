"""Discrete Fourier transforms over the last one, two or three axes."""

from math import log2, prod
from typing import Any

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.dtypes import COMPLEX, Array, DType
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import read_sizes
from grapple.ops.numerics import largest, magnitude, require
from grapple.ops.record import op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, same_shape, unify
from grapple.ops.signature import types

_COMPLEX = types(COMPLEX, dtypes.complex64)
_REAL = types((dtypes.float32, dtypes.float64), dtypes.float32)
_PARTNER = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}
_PARTNER |= {whole: part for part, whole in _PARTNER.items()}


def _noise(x: Array, lengths: tuple[int, ...], inverse: bool, shape: tuple[int, ...]) -> Array:
    """Each pass of a fast transform spreads an error of the signal's norm over all results."""
    if not x.size:
        return np.zeros(shape)
    sizes, count = magnitude(x), prod(lengths)
    norm = np.hypot.reduce(sizes.reshape(*x.shape[: -len(lengths)], -1), -1, initial=0)
    scale = norm * (1 + log2(count) / 2) / (count if inverse else 1)
    return np.broadcast_to(np.reshape(scale, norm.shape + (1,) * len(lengths)), shape)


def _defined(x: Array, *_: Array) -> bool:
    """The order of the butterflies decides where a NaN or an overflow spreads."""
    return bool(x.size) and largest(x) * x.size < dtypes.limits(x.dtype).max / 4


def _complex_transform(name: str, rank: int, inverse: bool, undone_by: str) -> None:
    @op(
        name,
        "input: Tcomplex -> output: Tcomplex",
        Tcomplex=_COMPLEX,
        ranks={"input": at_least(rank)},
        infer=same_shape,
        make=lambda d: Sample(d.operand(min_rank=rank, empty=False)),
        noise=lambda x: _noise(x, x.shape[-rank:], inverse, x.shape),
        defined=_defined,
        inverse=undone_by,
    )
    def kernel(x: Array) -> Array:
        require(x.ndim >= rank, f"the input must have a rank of at least {rank}")
        if not x.size:
            return x
        transform = np.fft.ifftn if inverse else np.fft.fftn
        return transform(x.astype(np.complex128), axes=range(-rank, 0)).astype(x.dtype)


def _halved(lengths: tuple[int, ...]) -> tuple[int, ...]:
    """The spectrum of a real signal is symmetric, so only half of the last axis is kept."""
    return (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)


def _real_transform(name: str, rank: int, inverse: bool) -> None:
    def cropped(x: Array, fft_length: Array) -> tuple[Array, tuple[int, ...], tuple[int, ...]]:
        """The part of the input that is used, the signal's lengths and the result's shape."""
        require(x.ndim >= rank, f"the input must have a rank of at least {rank}")
        lengths = read_sizes(fft_length, "fft_length", rank)
        taken, given = (_halved(lengths), lengths) if inverse else (lengths, _halved(lengths))
        fits = all(dim == 0 or dim >= length for dim, length in zip(x.shape[-rank:], taken))
        require(fits, "the input is shorter than fft_length needs")
        used: Any = (..., *map(slice, taken))
        return x[used], lengths, (*x.shape[:-rank], *given)

    def shape(x: Static, fft_length: Static) -> Shape:
        unify([fft_length.shape, (rank,)])
        if x.shape is None:
            return None
        lengths = tuple(fft_length.ints() or ())
        if min(lengths, default=-1) < 0:
            return (*x.shape[:-rank], *[None] * rank)
        return (*x.shape[:-rank], *(lengths if inverse else _halved(lengths)))

    def noise(x: Array, fft_length: Array) -> Array:
        used, lengths, dims = cropped(x, fft_length)
        return _noise(used, lengths, inverse, dims) * (1 + inverse)

    def make(d: Draw) -> Sample:
        x = d.operand(min_rank=rank, empty=False)
        lengths = [dim if d.flip(0.7) else d.integer(1, dim) for dim in x.shape[-rank:]]
        if inverse:
            lengths[-1] = max(2 * lengths[-1] - d.integer(1, 2), 1)
        other = {"Treal" if inverse else "Tcomplex": _PARTNER[x.dtype]}
        return Sample(x, np.array(lengths, dtypes.int32), **other)

    takes, gives = ("Tcomplex", "Treal") if inverse else ("Treal", "Tcomplex")

    @op(
        name,
        f"input: {takes}, fft_length: int32 -> output: {gives}",
        Treal=_REAL,
        Tcomplex=_COMPLEX,
        ranks={"input": at_least(rank), "fft_length": 1},
        infer=shape,
        make=make,
        noise=noise,
        defined=lambda x, fft_length: _defined(cropped(x, fft_length)[0]),
    )
    def kernel(x: Array, fft_length: Array, *, Treal: DType, Tcomplex: DType) -> Array:
        require(_PARTNER[Treal] == Tcomplex, "Treal and Tcomplex must have one precision")
        used, lengths, dims = cropped(x, fft_length)
        result = tensors.zeros(dims, _PARTNER[x.dtype])
        if used.size:
            transform: Any = np.fft.irfftn if inverse else np.fft.rfftn
            wide = used.astype(np.complex128 if inverse else np.float64)
            result[...] = transform(wide, lengths, range(-rank, 0))
        return result


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    _complex_transform(f"FFT{_suffix}", _rank, False, f"IFFT{_suffix}")
    _complex_transform(f"IFFT{_suffix}", _rank, True, f"FFT{_suffix}")
    _real_transform(f"RFFT{_suffix}", _rank, False)
    _real_transform(f"IRFFT{_suffix}", _rank, True)

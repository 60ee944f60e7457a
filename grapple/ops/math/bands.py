"""Ops on a band of diagonals, which a tensor holds one to a row, from the uppermost."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.dtypes import NUMBERS, Array, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import ROOMY, any_dims, read_int
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, at_most, is_known, same_shape
from grapple.ops.signature import choice

_TYPES = Group(NUMBERS, dtypes.bool_)
# Which end of its row a short diagonal keeps to: one above the main diagonal, then one below.
_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")


class _Band(NamedTuple):
    lower: int
    upper: int
    rows: int
    columns: int

    def checked(self) -> "_Band":
        inside = all(k == 0 or -self.rows < k < self.columns for k in self[:2])
        require(inside, "a diagonal in k lies outside the matrix")
        return self

    @property
    def length(self) -> int:
        return min(self.rows + min(self.upper, 0), self.columns - max(self.lower, 0))

    @property
    def dims(self) -> tuple[int, ...]:
        """A single diagonal has no axis that counts diagonals."""
        count = self.upper - self.lower + 1
        return (self.length,) if count == 1 else (count, self.length)

    def cells(self, align: str) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The index of the band's elements in the matrices, and in the tensor of diagonals."""
        k = np.arange(self.upper, self.lower - 1, -1)
        lengths = np.minimum(self.rows + np.minimum(k, 0), self.columns - np.maximum(k, 0))
        above, below = [side == "RIGHT" for side in align.split("_")]
        starts = np.where(np.where(k > 0, above, below), self.length - lengths, 0)
        which, step = (np.arange(self.length) < lengths[:, None]).nonzero()
        in_matrix = step + np.maximum(-k[which], 0), step + np.maximum(k[which], 0)
        return (..., *in_matrix), (..., *(which, step + starts[which])[-len(self.dims) :])


def _read_k(k: Array) -> tuple[int, int]:
    require(k.ndim <= 1 and k.size in (1, 2), "k must hold one or two numbers")
    lower, upper = int(k.flat[0]), int(k.flat[-1])
    require(lower <= upper, "k must give the lower diagonal first")
    return lower, upper


def _band_in(shape: tuple[int, ...], k: Array) -> _Band:
    require(len(shape) >= 2, "the input must have a rank of at least 2")
    return _Band(*_read_k(k), *shape[-2:]).checked()


def _band_for(shape: tuple[int, ...], k: Array, num_rows: Array, num_cols: Array) -> _Band:
    """A size of -1 is the smallest that fits. If both are, the matrix is square."""
    (lower, upper), rows, columns = (
        _read_k(k),
        read_int(num_rows, "num_rows"),
        read_int(num_cols, "num_cols"),
    )
    require(len(shape) > (lower < upper), "the diagonals have too low a rank")
    least = shape[-1] - min(upper, 0), shape[-1] + max(lower, 0)
    if rows == columns == -1:
        rows = columns = max(least)
    rows, columns = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    require(min(rows - least[0], columns - least[1]) == 0, "the diagonals don't fit the matrix")
    band = _Band(lower, upper, rows, columns)
    require(shape[-len(band.dims) :] == band.dims, "k names another number of diagonals")
    return band


def _filled(shape: tuple[int, ...], padding: Array) -> Array:
    require(padding.ndim == 0, "padding_value must be a scalar")
    result = tensors.zeros(shape, padding.dtype)
    result[...] = padding
    return result


def _build(x: Array, k: Array, rows: Array, columns: Array, padding: Array, *, align: str) -> Array:
    band = _band_for(x.shape, k, rows, columns)
    result = _filled((*x.shape[: -len(band.dims)], band.rows, band.columns), padding)
    if x.size:
        in_matrix, in_band = band.cells(align)
        result[in_matrix] = x[in_band]
    return result


def _extract(x: Array, k: Array, padding: Array, *, align: str) -> Array:
    band = _band_in(x.shape, k)
    result = _filled((*x.shape[:-2], *band.dims), padding)
    if x.size:
        in_matrix, in_band = band.cells(align)
        result[in_band] = x[in_matrix]
    return result


def _replace(x: Array, diagonals: Array, k: Array, *, align: str) -> Array:
    band, result = _band_in(x.shape, k), x.copy()
    require(diagonals.shape == (*x.shape[:-2], *band.dims), "the diagonals don't fit the matrix")
    if x.size:
        in_matrix, in_band = band.cells(align)
        result[in_matrix] = diagonals[in_band]
    return result


def _built_shape(x: Static, k: Static, rows: Static, columns: Static, _: Static) -> Shape:
    if x.shape is None or k.value is None:
        return None
    lower, upper = _read_k(k.value)
    batch = x.shape[: -1 - (lower < upper)]
    if not is_known(x.shape) or rows.value is None or columns.value is None:
        return (*batch, None, None)
    dims: Any = x.shape
    return (*batch, *_band_for(dims, k.value, rows.value, columns.value)[2:])


def _extracted_shape(x: Static, k: Static, _: Static) -> Shape:
    if x.shape is None or k.value is None:
        return None
    lower, upper = _read_k(k.value)
    matrix: Any = x.shape[-2:]
    dims = _band_in(matrix, k.value).dims if is_known(matrix) else any_dims(1 + (lower < upper))
    return (*x.shape[:-2], *(dims or ()))


def _replaced_shape(x: Static, diagonals: Static, k: Static) -> Shape:
    if k.value is not None:
        lower, upper = _read_k(k.value)
        if x.shape is not None:
            diagonals.dims(len(x.shape) - (lower == upper))
            _extracted_shape(x, k, diagonals)
    return x.shape


def _draw_k(d: Draw, lower: int, upper: int) -> Array:
    return np.array(lower if lower == upper and d.flip(0.7) else (lower, upper), dtypes.int32)


def _draw_band(d: Draw, x: Array, single: bool = False) -> Array:
    """Beside an unknown dimension, import refuses to replace more than one diagonal."""
    ends = [d.integer(1 - x.shape[-2], x.shape[-1] - 1) for _ in range(2)]
    return _draw_k(d, *(d.choice(([0, 0], ends[:1] * 2)) if single or d.flip() else sorted(ends)))


def _draw_padding(d: Draw) -> Array:
    return tensors.zeros((), d.dtype) if d.flip() else d.tensor(())


def _make_build(d: Draw) -> Sample:
    """Only the main diagonal: for another of unknown length, import works out a wrong shape."""
    x = d.operand(min_rank=1, max_rank=3, empty=False)
    x = x if x.size * x.shape[-1] <= ROOMY else d.tensor([d.size()])
    sizes = [-1, -1]
    if d.flip(0.3):
        sizes[d.integer(0, 1)] = x.shape[-1] + d.integer(0, 2)
    rows, columns = (np.array(size, dtypes.int32) for size in sizes)
    return Sample(x, _draw_k(d, 0, 0), rows, columns, _draw_padding(d))


def _make_extract(d: Draw) -> Sample:
    x = d.operand(min_rank=2, empty=False)
    return Sample(x, _draw_band(d, x), _draw_padding(d))


def _make_replace(d: Draw) -> Sample:
    x = d.operand(min_rank=2, empty=False)
    k = _draw_band(d, x, single=True)
    return Sample(x, d.tensor((*x.shape[:-2], *_band_in(x.shape, k).dims)), k)


def _versions(
    name: str,
    arguments: str,
    kernel: Callable[..., Array],
    make: Callable[[Draw], Sample],
    **record: Any,
) -> None:
    """The second version has no `align`, and keeps every diagonal to the left."""
    record |= {"T": _TYPES, "traits": Trait.EXACT}
    op(f"{name}V2", arguments, **record)(partial(kernel, align="LEFT_LEFT"))
    op(
        f"{name}V3",
        arguments,
        align=choice(*_ALIGNMENTS, default="RIGHT_LEFT"),
        make=lambda d: Sample(*make(d).inputs, align=d.choice(_ALIGNMENTS)),
        **record,
    )(kernel)


_versions(
    "MatrixDiag",
    "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T",
    _build,
    _make_build,
    ranks={
        "diagonal": at_least(1),
        "k": at_most(1),
        "num_rows": 0,
        "num_cols": 0,
        "padding_value": 0,
    },
    infer=_built_shape,
)
_versions(
    "MatrixDiagPart",
    "input: T, k: int32, padding_value: T -> diagonal: T",
    _extract,
    _make_extract,
    ranks={"input": at_least(2), "k": at_most(1), "padding_value": 0},
    infer=_extracted_shape,
)
_versions(
    "MatrixSetDiag",
    "input: T, diagonal: T, k: int32 -> output: T",
    _replace,
    _make_replace,
    ranks={"input": at_least(2), "diagonal": at_least(1), "k": at_most(1)},
    infer=_replaced_shape,
)


@op(
    "MatrixSetDiag",
    "input: T, diagonal: T -> output: T",
    T=_TYPES,
    traits=Trait.EXACT,
    ranks={"input": at_least(2), "diagonal": at_least(1)},
    infer=same_shape,
)
def set_main_diagonal(x: Array, diagonal: Array) -> Array:
    return _replace(x, diagonal, np.array(0), align="LEFT_LEFT")

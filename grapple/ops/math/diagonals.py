"""Ops that build, extract or keep the diagonals of matrices."""

from math import prod

import numpy as np

from grapple.model import dtypes, tensors
from grapple.model.dtypes import COMPLEX, INDICES, NUMBERS, Array, Group
from grapple.model.tensors import Shape
from grapple.ops.array.index_inputs import ROOMY, read_int
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, same_shape, unify
from grapple.ops.signature import types

_MATRIX_TYPES = Group(NUMBERS, dtypes.bool_)
_DIAG_TYPES = (dtypes.float32, dtypes.float64, dtypes.float16, *INDICES, *COMPLEX)


def _make_band_part(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    widths = d.index([d.choice((-1, 0, d.integer(0, dim))) for dim in x.shape[-2:]])
    return Sample(x, widths[0, ...], widths[1, ...])


@op(
    "MatrixBandPart",
    "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
    T=_MATRIX_TYPES,
    Tindex=types(INDICES, dtypes.int64),
    traits=Trait.EXACT,
    infer=same_shape,
    make=_make_band_part,
)
def matrix_band_part(x: Array, num_lower: Array, num_upper: Array) -> Array:
    require(x.ndim >= 2, "the input must have a rank of at least 2")
    rows, columns = x.shape[-2:]
    lower, upper = read_int(num_lower, "num_lower"), read_int(num_upper, "num_upper")
    require(lower <= rows and upper <= columns, "the band is wider than the matrix")
    if not x.size:
        return x
    row, column = np.arange(rows)[:, None], np.arange(columns)
    below, above = rows if lower < 0 else lower, columns if upper < 0 else upper
    return np.where((row - below <= column) & (column <= row + above), x, np.zeros((), x.dtype))


def _make_matrix_diag(d: Draw) -> Sample:
    x = d.operand(min_rank=1, max_rank=4)
    return Sample(x if x.size * x.shape[-1] <= 3 * ROOMY else d.tensor(d.shape(1, 2)))


@op(
    "MatrixDiag",
    "diagonal: T -> output: T",
    T=_MATRIX_TYPES,
    traits=Trait.EXACT,
    ranks={"diagonal": at_least(1)},
    infer=lambda x: None if x.shape is None else (*x.shape, x.shape[-1]),
    make=_make_matrix_diag,
    inverse="MatrixDiagPart",
)
def matrix_diag(x: Array) -> Array:
    require(x.ndim, "the input can't be a scalar")
    *batch, side = x.shape
    flat = tensors.zeros((*batch, side * side), x.dtype)
    flat[..., :: side + 1] = x
    return flat.reshape(*batch, side, side)


def _matrix_diag_part_shape(x: Static) -> Shape:
    if x.shape is None:
        return None
    rows, columns = x.shape[-2:]
    return (*x.shape[:-2], None if rows is None or columns is None else min(rows, columns))


@op(
    "MatrixDiagPart",
    "input: T -> diagonal: T",
    T=_MATRIX_TYPES,
    traits=Trait.EXACT,
    ranks={"input": at_least(2)},
    infer=_matrix_diag_part_shape,
    make=lambda d: Sample(d.operand(min_rank=2)),
    inverse="MatrixDiag",
)
def matrix_diag_part(x: Array) -> Array:
    require(x.ndim >= 2, "the input must have a rank of at least 2")
    return x.diagonal(0, -2, -1)


def _make_diag(d: Draw) -> Sample:
    x = d.operand(min_rank=1, max_rank=2)
    return Sample(x if x.size**2 <= 3 * ROOMY else d.tensor([d.size()]))


@op(
    "Diag",
    "diagonal: T -> output: T",
    T=_DIAG_TYPES,
    traits=Trait.EXACT,
    ranks={"diagonal": at_least(1)},
    infer=lambda x: None if x.shape is None else x.shape * 2,
    make=_make_diag,
    inverse="DiagPart",
)
def diag(x: Array) -> Array:
    require(x.ndim, "the input can't be a scalar")
    return matrix_diag(x.ravel()).reshape(x.shape * 2)


def _diag_part_shape(x: Static) -> Shape:
    if x.shape is None:
        return None
    half = len(x.shape) // 2
    return unify([x.shape[:half], x.shape[half:]])


def _make_diag_part(d: Draw) -> Sample:
    x = d.operand(d.choice((2, 2, 4)))
    half = x.shape[: x.ndim // 2]
    return Sample(x if half * 2 == x.shape else d.tensor([min(dim, 4) for dim in half * 2]))


@op(
    "DiagPart",
    "input: T -> diagonal: T",
    T=_DIAG_TYPES,
    traits=Trait.EXACT,
    ranks={"input": at_least(2)},
    infer=_diag_part_shape,
    make=_make_diag_part,
    inverse="Diag",
)
def diag_part(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    require(half and half * 2 == x.shape, "the shape must be the same dimensions twice over")
    return x.reshape(prod(half), prod(half)).diagonal().reshape(half)

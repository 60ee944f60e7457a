"""What is known of the integers that a graph computes from shapes."""

from typing import NamedTuple, TypeAlias

import numpy as np

from grapple.model import dtypes
from grapple.model.nodes import Ref
from grapple.model.tensors import Shape
from grapple.passes.constfold.folding import compute
from grapple.passes.engine.matching import Value

_PICKS = ("StridedSlice", "Slice", "Gather", "GatherV2")
_MAX_ENTRIES = 32
_MAX_DEPTH = 6


class Dimension(NamedTuple):
    """The size of one axis of a tensor, which only a run will tell."""

    tensor: Ref
    axis: int


# A number, a dimension, or None for anything else.
Entry: TypeAlias = int | Dimension | None


def shape_of(x: Value) -> Shape:
    """The tensor's own shape. The static shape of a variable's handle is not that."""
    return x.shape if x.dtype is not None and dtypes.is_data(x.dtype) else None


def dimensions(x: Value) -> list[Entry] | None:
    shape = shape_of(x)
    if shape is None:
        return None
    return [Dimension(x.ref, axis) if dim is None else dim for axis, dim in enumerate(shape)]


def entries(x: Value, depth: int = _MAX_DEPTH) -> list[Entry] | None:
    """The elements of a short integer vector or scalar, or None if their count is unknown."""
    if x.shape is None or len(x.shape) > 1 or x.dtype not in dtypes.INDICES:
        return None
    count = x.shape[0] if x.shape else 1
    if count is None or count > _MAX_ENTRIES:
        return None
    if x.value is not None:
        return list(x.value.ravel().tolist())
    found = _traced(x, depth - 1) if depth else None
    return found if found is not None and len(found) == count else [None] * count


def _traced(x: Value, depth: int) -> list[Entry] | None:
    if x.op in ("Shape", "ShapeN"):
        found = dimensions(x.inputs[x.ref.port])
        limit = np.iinfo(x.dtype).max
        return found and [None if isinstance(n, int) and n > limit else n for n in found]
    if x.op in ("Reshape", "ExpandDims", "Squeeze"):
        return entries(x.inputs[0], depth)
    if x.op in ("Pack", "ConcatV2") and len(x.inputs) <= _MAX_ENTRIES:
        parts = [entries(part, depth) for part in x.inputs[: x.attrs["N"]]]
        return None if None in parts else [entry for part in parts for entry in part or ()]
    if x.op == "Unpack":
        found = entries(x.inputs[0], depth)
        return found and found[x.ref.port : x.ref.port + 1]
    return _picked(x, depth) if x.op in _PICKS else None


def _picked(x: Value, depth: int) -> list[Entry] | None:
    """Runs the op on the positions of its input, to see which of them it takes."""
    source, *indices = x.inputs
    if source.rank != 1 or any(index.value is None for index in indices):
        return None
    found = entries(source, depth)
    if found is None:
        return None
    taken = compute(x.node, [np.arange(len(found), dtype=x.dtype), *[i.value for i in indices]])
    return [found[position] for position in taken[0].flat] if taken else None


def positive(found: list[Entry]) -> list[int] | None:
    """The entries, if all are known and above zero."""
    numbers = [entry for entry in found if isinstance(entry, int) and entry > 0]
    return numbers if len(numbers) == len(found) else None

"""What is known of a tensor before a run, and the shape rules that many ops share.

A shape rule must be sound: whatever it states holds in every run that succeeds. It may always say
less, with None for a dimension or for the whole shape. It raises ValueError or IndexError on the
inputs that TensorFlow's import refuses, and on no others: the validator goes by that.
"""

from collections.abc import Iterable
from typing import NamedTuple

from grapple.model.dtypes import Array, DType
from grapple.model.tensors import Dims, Shape, compatible, format_shape

MAX_IMPORTED_RANK = 254


class Static(NamedTuple):
    """A tensor's dtype (None out of an unknown op), its shape, and its value if it is constant.

    The shape of a variable's handle is the shape of the variable.
    """

    dtype: DType | None
    shape: Shape = None
    value: Array | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def dim(self, axis: int) -> int | None:
        return None if self.shape is None else self.shape[axis]

    def dims(self, rank: int) -> Dims:
        """The dimensions of a tensor that must have this rank."""
        if self.shape is None:
            return (None,) * rank
        if len(self.shape) != rank:
            raise ValueError(f"expected rank {rank}, not {len(self.shape)}")
        return self.shape

    def ints(self) -> list[int] | None:
        """The elements, if the tensor is constant."""
        return None if self.value is None else [int(v) for v in self.value.flat]


def at_least(rank: int) -> range:
    return range(rank, MAX_IMPORTED_RANK + 1)


def at_most(rank: int) -> range:
    return range(rank + 1)


def same_dim(what: str, *dims: int | None) -> int | None:
    """All that is known of dimensions that must be equal."""
    known = set(dims) - {None}
    if len(known) > 1:
        sizes = " and ".join(str(dim) for dim in dims if dim is not None)
        raise ValueError(f"{what} must be equal, but are {sizes}")
    return known.pop() if known else None


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def size_of(shape: Shape) -> int | None:
    if shape is None:
        return None
    size = 1
    for dim in shape:
        if dim is None:
            return None
        size *= dim
    return size


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    dims = []
    for p, q in zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b):
        if p == 1 or (p is None and q != 1):
            p = q
        elif q not in (p, 1, None):
            raise ValueError(f"shapes {format_shape(a)} and {format_shape(b)} don't broadcast")
        dims.append(p)
    return tuple(dims)


def unify(shapes: Iterable[Shape]) -> Shape:
    """All that is known of a tensor that has every one of these shapes."""
    result: Shape = None
    for shape in shapes:
        if result is None:
            result = shape
        elif shape is not None and shape != result:
            if not compatible(result, shape):
                raise ValueError(f"shapes {format_shape(result)} and {format_shape(shape)} differ")
            result = tuple(q if p is None else p for p, q in zip(result, shape))
    return result


def generalize(a: Shape, b: Shape) -> Shape:
    """All that is known of a tensor that has one of these shapes."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(p if p == q else None for p, q in zip(a, b))


def same_shape(first: Static, *_: object) -> Shape:
    return first.shape


def common_shape(*inputs: Static) -> Shape:
    return unify([x.shape for x in inputs])


def scalar_shape(*_: object) -> Shape:
    return ()


def broadcast_shape(x: Static, y: Static) -> Shape:
    return broadcast_shapes(x.shape, y.shape)


def row_shape(data: Static, indices: Static) -> Shape:
    """The shape of the part of `data` that goes with one of the indices."""
    if data.shape is None or indices.shape is None:
        return None
    unify([data.shape[: len(indices.shape)], indices.shape])
    return data.shape[len(indices.shape) :]


def shape_from_value(shape: Static, *_: object) -> Shape:
    """The shape that a tensor of dimensions spells out."""
    dims = shape.ints()
    if dims is not None:
        if min(dims, default=0) < -1:
            raise ValueError(f"{dims} is not a shape")
        return tuple(dim if dim >= 0 else None for dim in dims)
    rank = shape.dim(0) if shape.rank == 1 else None
    return None if rank is None or rank > 32 else (None,) * rank

"""Ops that move blocks of an image between its space and its depth or batch."""

from math import prod

import numpy as np

from grapple.model.dtypes import REALS, Array
from grapple.model.tensors import Dims, Shape
from grapple.ops.array.index_inputs import ROOMY, any_dims, read_margins, read_sizes
from grapple.ops.array.padding import pad_with
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, unify
from grapple.ops.signature import ANY, INDEX, Attr, choice

_BLOCK_SIZE = Attr("int", minimum=2)
_LAYOUT = choice("NHWC", "NCHW", "NCHW_VECT_C", default="NHWC")


def _scaled(dim: int | None, up: int, down: int = 1, plus: int = 0) -> int | None:
    if dim is None:
        return None
    scaled, rest = divmod(dim * up + plus, down)
    require(scaled >= 0, "crops remove more than there is")
    require(not rest, f"a size of {dim * up + plus} is not a multiple of {down}")
    return scaled


def _traded(x: Static, layout: str, up: int, down: int) -> Shape:
    """The shape of an image whose sides grow by `up / down`, at the cost of its depth."""
    if layout == "NCHW_VECT_C":
        return any_dims(5)
    return tuple(
        dim if role == "N" else _scaled(dim, *((down**2, up**2) if role == "C" else (up, down)))
        for role, dim in zip(layout, x.dims(4))
    )


def _image_dims(x: Array, layout: str) -> tuple[int, ...]:
    require(layout == "NHWC", "a CPU runs only data_format NHWC")
    require(x.ndim == 4, "the input must have rank 4")
    return tuple(x.shape)


def _make_depth_to_space(d: Draw) -> Sample:
    x = d.operand(4)
    sizes = [size for size in (2, 3) if x.shape[3] % size**2 == 0]
    if not sizes:
        sizes = [d.choice((2, 2, 3))]
        x = d.tensor([*[d.integer(1, 2) for _ in range(3)], sizes[0] ** 2 * d.integer(1, 2)])
    return Sample(x, block_size=d.choice(sizes))


@op(
    "DepthToSpace",
    "input: T -> output: T",
    T=ANY,
    block_size=_BLOCK_SIZE,
    data_format=_LAYOUT,
    traits=Trait.EXACT | Trait.SHUFFLES,
    infer=lambda x, *, block_size, data_format: _traded(x, data_format, block_size, 1),
    make=_make_depth_to_space,
    inverse="SpaceToDepth",
)
def depth_to_space(x: Array, *, block_size: int, data_format: str) -> Array:
    batch, height, width, channels = _image_dims(x, data_format)
    depth, rest = divmod(channels, block_size**2)
    require(not rest, "the depth must be a multiple of block_size squared")
    blocks = x.reshape(batch, height, width, block_size, block_size, depth)
    return blocks.swapaxes(2, 3).reshape(batch, height * block_size, width * block_size, depth)


def _make_space_to_depth(d: Draw) -> Sample:
    x = d.operand(4)
    sizes = [size for size in (2, 3) if x.shape[1] % size == x.shape[2] % size == 0]
    if not sizes:
        sizes = [d.choice((2, 2, 3))]
        sides = [sizes[0] * d.integer(1, 2) for _ in range(2)]
        x = d.tensor([d.integer(1, 2), *sides, d.integer(1, 2)])
    return Sample(x, block_size=d.choice(sizes))


@op(
    "SpaceToDepth",
    "input: T -> output: T",
    T=ANY,
    block_size=_BLOCK_SIZE,
    data_format=_LAYOUT,
    traits=Trait.EXACT | Trait.SHUFFLES,
    infer=lambda x, *, block_size, data_format: _traded(x, data_format, 1, block_size),
    make=_make_space_to_depth,
    inverse="DepthToSpace",
)
def space_to_depth(x: Array, *, block_size: int, data_format: str) -> Array:
    batch, height, width, depth = _image_dims(x, data_format)
    require(height % block_size == width % block_size == 0, "block_size must divide both sides")
    rows, columns = height // block_size, width // block_size
    blocks = x.reshape(batch, rows, block_size, columns, block_size, depth)
    return blocks.swapaxes(2, 3).reshape(batch, rows, columns, depth * block_size**2)


def _read_block(block_shape: Array, rank: int) -> tuple[int, ...]:
    block = read_sizes(block_shape, "block_shape")
    require(len(block) < rank, "block_shape must be shorter than the input's rank")
    require(0 not in block, "block_shape must be positive")
    return block


def _batched_shape(x: Static, block_shape: Static, margins: Static, to_batch: bool) -> Shape:
    count = block_shape.dim(0)
    unify([margins.shape, (count, 2)])
    require(x.rank is None or x.rank > (count or 0), "block_shape must be shorter than the rank")
    if x.shape is None or block_shape.value is None:
        return any_dims(x.rank)
    block = _read_block(block_shape.value, len(x.shape))
    space: Dims = (None,) * len(block)
    if margins.value is not None:
        extras = map(sum, read_margins(margins.value, "the margins", len(block)))
        space = tuple(
            _scaled(dim, 1, size, extra) if to_batch else _scaled(dim, size, 1, -extra)
            for dim, size, extra in zip(x.shape[1:], block, extras)
        )
    batch = _scaled(x.shape[0], prod(block)) if to_batch else _scaled(x.shape[0], 1, prod(block))
    return (batch, *space, *x.shape[1 + len(block) :])


def _imported_batches(x: Static, block_shape: Static, margins: Static, to_batch: bool) -> Shape:
    require(block_shape.dim(0) is not None, "the length of block_shape must be known")
    return _batched_shape(x, block_shape, margins, to_batch)


def _make_space_to_batch(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    block, margins = [], []
    for dim in x.shape[1 : 1 + d.integer(1, min(x.ndim - 1, 3))]:
        size = d.integer(1, 3) if x.size <= ROOMY or dim % 6 == 0 else 1
        extra = -dim % size + (size if x.size < 16 and d.flip(0.2) else 0)
        before = d.integer(0, extra)
        block.append(size)
        margins.append((before, extra - before))
    return Sample(x, d.index(block), d.index(margins))


@op(
    "SpaceToBatchND",
    "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
    T=REALS,
    Tblock_shape=INDEX,
    Tpaddings=INDEX,
    traits=Trait.EXACT,
    ranks={"block_shape": 1},
    infer=lambda x, block, paddings: _batched_shape(x, block, paddings, to_batch=True),
    imported=lambda x, block, paddings: _imported_batches(x, block, paddings, to_batch=True),
    make=_make_space_to_batch,
    inverse="BatchToSpaceND",
)
def space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    block = _read_block(block_shape, x.ndim)
    count = len(block)
    rest = x.shape[1 + count :]
    padded = pad_with(
        x, [[0, 0], *read_margins(paddings, "paddings", count), *[[0, 0]] * len(rest)]
    )
    space = padded.shape[1 : 1 + count]
    require(not np.remainder(space, block).any(), "block_shape must divide the padded dimensions")
    grid = [dim // size for dim, size in zip(space, block)]
    split = padded.reshape(len(x), *[n for pair in zip(grid, block) for n in pair], prod(rest))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return split.transpose(order).reshape(len(x) * prod(block), *grid, *rest)


def _make_batch_to_space(d: Draw) -> Sample:
    x = d.operand(min_rank=2)
    batch, block, crops = len(x), [], []
    for dim in x.shape[1 : 1 + d.integer(1, min(x.ndim - 1, 3))]:
        size = d.choice([size for size in (1, 2, 2, 3, 3) if batch % size == 0])
        batch //= size
        extra = d.integer(0, min(dim * size, 2)) if d.flip(0.4) else 0
        before = d.integer(0, extra)
        block.append(size)
        crops.append((before, extra - before))
    return Sample(x, d.index(block), d.index(crops))


@op(
    "BatchToSpaceND",
    "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
    T=REALS,
    Tblock_shape=INDEX,
    Tcrops=INDEX,
    traits=Trait.EXACT,
    ranks={"block_shape": 1},
    infer=lambda x, block, crops: _batched_shape(x, block, crops, to_batch=False),
    imported=lambda x, block, crops: _imported_batches(x, block, crops, to_batch=False),
    make=_make_batch_to_space,
    inverse="SpaceToBatchND",
)
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    block = _read_block(block_shape, x.ndim)
    count = len(block)
    batch, remainder = divmod(len(x), prod(block))
    require(not remainder, "the size of a block must divide the batch")
    grid, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    space = [dim * size for dim, size in zip(grid, block)]
    margins = read_margins(crops, "crops", count)
    kept = [slice(before, dim - after) for dim, (before, after) in zip(space, margins)]
    require(all(part.start <= part.stop for part in kept), "crops remove more than there is")
    order = [count, *[n for axis in range(count) for n in (count + 1 + axis, axis)], -1]
    joined = x.reshape(*block, batch, *grid, prod(rest)).transpose(order)
    return joined.reshape(batch, *space, *rest)[(slice(None), *kept)]

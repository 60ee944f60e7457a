"""Reshapes to computed shapes, and the shuffles that reshapes and transposes spell out."""

from collections.abc import Callable
from functools import partial

from grapple.expr import Expr, op, placeholder
from grapple.yielders.blocks.parts import (
    SEQUENCE,
    Family,
    block,
    channels_first,
    element,
    values,
    weight,
)


def _unknown(shape: tuple[int, ...], count: int = 1) -> Callable[[], Expr]:
    """An input whose first dimensions show only in the feed."""
    return lambda: placeholder("x", [None] * count + list(shape[count:]), value=values("x", *shape))


def _batch(x: Expr) -> Expr:
    return element(op.Shape(x), 0)


def _flatten_by_product(x: Expr) -> Expr:
    shape = op.Shape(x)
    rest = op.Prod(op.StridedSlice(shape, [1], [0], [1], end_mask=1), [0])
    return op.Reshape(x, op.Pack([element(shape, 0), rest]))


def _gathered(shape: Expr, axis: int) -> Expr:
    """One dimension as a vector, as exporters from PyTorch write it."""
    return op.ExpandDims(op.GatherV2(shape, axis, 0), 0)


def _torch_view(x: Expr, kept: int, rest: list[int]) -> Expr:
    dims = [_gathered(op.Shape(x, out_type="int64"), axis) for axis in range(kept)]
    return op.Reshape(x, op.ConcatV2([*dims, rest], 0))


def _heads_by_pack(x: Expr) -> Expr:
    shape = op.Shape(x)
    return op.Reshape(x, op.Pack([element(shape, 0), element(shape, 1), 2, 3]))


def _heads_by_unpack(x: Expr) -> Expr:
    batch, length, width = op.Unpack(op.Shape(x), num=3)
    return op.Reshape(x, op.Pack([batch, length, 2, width // 2]))


def _heads_by_concat(x: Expr) -> Expr:
    leading = op.StridedSlice(op.Shape(x), [0], [-1], [1], begin_mask=1)
    return op.Reshape(x, op.ConcatV2([leading, [2, 3]], 0))


def _heads_by_slices(x: Expr) -> Expr:
    shape = op.Shape(x)
    dims = [op.StridedSlice(shape, [axis], [axis + 1], [1]) for axis in range(2)]
    return op.Reshape(x, op.ConcatV2([*dims, [2, 3]], 0))


def _unstack_by_split(x: Expr) -> list[Expr]:
    parts = op.Split(1, x, num_split=3)
    return [op.Squeeze(parts[i], squeeze_dims=[1]) for i in range(3)]


def _tensordot(x: Expr) -> Expr:
    shape = op.Shape(x)
    free, summed = op.GatherV2(shape, [0, 1], 0), op.GatherV2(shape, [2], 0)
    sizes = op.Pack([op.Prod(free, [0]), op.Prod(summed, [0])])
    rows = op.Reshape(op.Transpose(x, [0, 1, 2]), sizes)
    return op.Reshape(rows @ weight("kernel", 4, 5), op.ConcatV2([free, [5]], 0))


def _rows_and_back(x: Expr) -> Expr:
    shape = op.Shape(x)
    product = op.Reshape(x, [-1, 4]) @ weight("kernel", 4, 5)
    return op.Reshape(product, op.Pack([element(shape, 0), element(shape, 1), 5]))


def _shuffle(split: list[int], order: list[int], joined: list[int], x: Expr) -> Expr:
    return op.Reshape(op.Transpose(op.Reshape(x, split), order), joined)


def _sliced_patches(x: Expr) -> Expr:
    corners = [[0, row, column, 0] for row in range(2) for column in range(2)]
    parts = [op.StridedSlice(x, at, [0] * 4, [1, 2, 2, 1], end_mask=15) for at in corners]
    return op.ConcatV2(parts, 3)


def _upsample_by_concat(x: Expr) -> Expr:
    wide = op.Reshape(op.ConcatV2([x, x], 3), [1, 2, 6, 4])
    return op.Reshape(op.ConcatV2([wide, wide], 2), [1, 4, 6, 4])


def _upsample(spread: Callable[[Expr], Expr], x: Expr) -> Expr:
    return op.Reshape(spread(op.Reshape(x, [1, 2, 1, 3, 1, 4])), [1, 4, 6, 4])


BLOCKS: Family = {
    "flatten": block(
        _unknown(SEQUENCE),
        keras=lambda x: op.Reshape(x, op.Pack([_batch(x), 12])),
        tf1=lambda x: op.Reshape(x, op.Pack([_batch(x), -1])),
        prod=_flatten_by_product,
        slice=lambda x: op.Reshape(x, op.ConcatV2([op.Slice(op.Shape(x), [0], [1]), [-1]], 0)),
        torch=lambda x: _torch_view(x, 1, [-1]),
    ),
    "split-heads": block(
        _unknown((4, 5, 6), 2),
        pack=_heads_by_pack,
        unpack=_heads_by_unpack,
        concat=_heads_by_concat,
        slices=_heads_by_slices,
        torch=lambda x: _torch_view(x, 2, [2, 3]),
    ),
    "unstack": block(
        SEQUENCE,
        op=lambda x: list(op.Unpack(x, num=3, axis=1)),
        split=_unstack_by_split,
        gathers=lambda x: [op.GatherV2(x, i, 1) for i in range(3)],
    ),
    "tensordot": block(_unknown(SEQUENCE, 2), tf=_tensordot, pack=_rows_and_back),
    "reshape-and-back": block(
        _unknown(SEQUENCE),
        shape=lambda x: op.Reshape(op.Tanh(op.Reshape(x, [-1, 4])), op.Shape(x)),
        constant=lambda x: op.Reshape(op.Tanh(op.Reshape(x, [-1, 12])), [-1, 3, 4]),
        squeeze=lambda x: op.Squeeze(op.Tanh(op.ExpandDims(x, 1)), squeeze_dims=[1]),
    ),
    "class-token": block(
        _unknown(SEQUENCE),
        tile=lambda x: op.ConcatV2(
            [op.Tile(weight("token", 1, 1, 4), op.Pack([_batch(x), 1, 1])), x], 1
        ),
        broadcast_to=lambda x: op.ConcatV2(
            [op.BroadcastTo(weight("token", 4), op.Pack([_batch(x), 1, 4])), x], 1
        ),
    ),
    "depth-to-space": block(
        (1, 2, 3, 12),
        op=lambda x: op.DepthToSpace(x, block_size=2),
        reshapes=partial(_shuffle, [1, 2, 3, 2, 2, 3], [0, 1, 3, 2, 4, 5], [1, 4, 6, 3]),
        channels_first=lambda x: channels_first(
            x, partial(_shuffle, [1, 2, 2, 3, 2, 3], [0, 3, 4, 1, 5, 2], [1, 3, 4, 6])
        ),
    ),
    # PyTorch's order: the channel varies slowest, where DepthToSpace has it vary fastest.
    "pixel-shuffle": block(
        (1, 2, 3, 12),
        reshapes=partial(_shuffle, [-1, 2, 3, 3, 2, 2], [0, 1, 4, 2, 5, 3], [-1, 4, 6, 3]),
        torch=lambda x: channels_first(
            x, partial(_shuffle, [1, 3, 2, 2, 2, 3], [0, 1, 4, 2, 5, 3], [1, 3, 4, 6])
        ),
    ),
    "space-to-depth": block(
        (1, 4, 6, 3),
        op=lambda x: op.SpaceToDepth(x, block_size=2),
        reshapes=partial(_shuffle, [1, 2, 2, 3, 2, 3], [0, 1, 3, 2, 4, 5], [1, 2, 3, 12]),
        slices=_sliced_patches,
    ),
    "channel-shuffle": block(
        (1, 4, 5, 6),
        reshapes=partial(_shuffle, [-1, 4, 5, 2, 3], [0, 1, 2, 4, 3], [-1, 4, 5, 6]),
        torch=lambda x: channels_first(
            x, partial(_shuffle, [1, 2, 3, 4, 5], [0, 2, 1, 3, 4], [1, 6, 4, 5])
        ),
        gather=lambda x: op.GatherV2(x, [0, 3, 1, 4, 2, 5], 3),
    ),
    "upsample": block(
        (1, 2, 3, 4),
        resize=lambda x: op.ResizeNearestNeighbor(x, [4, 6]),
        tile=partial(_upsample, lambda x: op.Tile(x, [1, 1, 2, 1, 2, 1])),
        ones=partial(_upsample, lambda x: x * op.Fill([1, 1, 2, 1, 2, 1], 1.0)),
        concat=_upsample_by_concat,
    ),
}

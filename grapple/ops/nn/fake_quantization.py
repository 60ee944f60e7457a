"""Ops that round floats to the levels of a quantized type, and their gradients.

They jump from level to level. They are no STEP, which would make them exact: a level is a rounded
product, and moves with the range.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grapple.model.dtypes import Array, Computed
from grapple.model.tensors import Shape
from grapple.ops.numerics import magnitude, require, sum_noise
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, at_least, common_shape, same_dim, same_shape

_LEVELS: dict[str, Any] = {"num_bits": 8, "narrow_range": False, "traits": Trait.DISCONTINUOUS}
_RANGES = ((-6, 6), (0, 6), (-1, 1), (-2.5, 0.7), (0.5, 3), (-3, -1), (0, 255))


class _Grid(NamedTuple):
    """The levels, shifted from the given range so that zero is one of them. All in float32."""

    low: Array
    high: Array
    step: Array
    per_unit: Array
    is_unset: Array  # The range is [0, 0], as before training.
    shift: Array  # in steps, from the given range


def _grid(low: Array, high: Array, num_bits: int, narrow_range: bool) -> _Grid:
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    step = (high - low) / (last - first)
    exact = np.clip(first - low / step, first, last)
    zero = np.floor(exact.astype(np.float64) + 0.5).astype(np.float32)
    per_unit, is_unset = (last - first) / (high - low), (low == 0) & (high == 0)
    return _Grid(
        (first - zero) * step, (last - zero) * step, step, per_unit, is_unset, zero - exact
    )


def _quantize(x: Array, grid: _Grid, divides: bool = False) -> Array:
    """One kernel divides by the step, and the others multiply. That decides where a tie goes."""

    def in_steps(distance: Array) -> Computed:
        return distance / grid.step if divides else distance * grid.per_unit

    half = np.float32(0.5)
    shifted = np.maximum(np.minimum(x, grid.high), grid.low) - grid.low
    zero = np.floor(in_steps(-grid.low) + half)
    result = np.floor(in_steps(shifted) - zero + half) * grid.step
    return np.where(grid.is_unset, np.float32(0), result)


def _noise(x: Array, grid: _Grid) -> Computed:
    """A level can also be counted from the lowest one."""
    return np.where(grid.is_unset, 0, magnitude(np.clip(x, grid.low, grid.high)) + abs(grid.low))


def _defined(x: Array, grid: _Grid) -> bool:
    proper = (grid.step > 1e-30) & np.isfinite(grid.high - grid.low)
    return bool((proper | grid.is_unset).all()) and not np.isnan(x).any()


def _has_no_tie(x: Array, grid: _Grid) -> bool:
    """The documentation doesn't say where a value, or a zero, goes from between two levels,
    or what a range of [0, 0] means."""
    steps = np.clip(x, grid.low, grid.high) * grid.per_unit
    margin = 1e-6 * (grid.high - grid.low) * grid.per_unit
    is_tie = any(np.any(np.abs(part % 1 - 0.5) < margin) for part in (steps, grid.shift))
    return not (is_tie or grid.is_unset.any())


def _shares(gradient: Array, x: Array, grid: _Grid) -> list[Array]:
    """The gradient where `x` is inside the range, below it and above it."""
    require(gradient.shape == x.shape, "gradients and inputs must have one shape")
    inside, below, above = (x >= grid.low) & (x <= grid.high), x < grid.low, x > grid.high
    is_set = ~grid.is_unset
    return [gradient * mask for mask in (inside | grid.is_unset, below & is_set, above & is_set)]


def _draw_levels(d: Draw) -> dict[str, Any]:
    return {"num_bits": d.choice((8, 8, 2, 4, 16)), "narrow_range": d.flip(0.3)}


def _on_fixed_grid(function: Callable[..., Any]) -> Callable[..., Any]:
    def bound(*xs: Array, min: float, max: float, num_bits: int, narrow_range: bool) -> Any:
        require(min < max, "min must be below max")
        low, high = np.array(min, np.float32), np.array(max, np.float32)
        return function(*xs, _grid(low, high, num_bits, narrow_range))

    return bound


def _make_fixed(d: Draw, inputs: int) -> Sample:
    x, (low, high) = d.operand(), d.choice(_RANGES)
    others = [d.tensor(x.shape) for _ in range(inputs - 1)]
    return Sample(x, *others, min=low, max=high, **_draw_levels(d))


op(
    "FakeQuantWithMinMaxArgs",
    "inputs: float32 -> outputs: float32",
    min=-6.0,
    max=6.0,
    infer=same_shape,
    make=lambda d: _make_fixed(d, 1),
    noise=_on_fixed_grid(_noise),
    defined=_on_fixed_grid(_defined),
    promised=_on_fixed_grid(_has_no_tie),
    **_LEVELS,
)(_on_fixed_grid(_quantize))
op(
    "FakeQuantWithMinMaxArgsGradient",
    "gradients: float32, inputs: float32 -> backprops: float32",
    min=-6.0,
    max=6.0,
    infer=same_shape,
    make=lambda d: _make_fixed(d, 2),
    **_LEVELS,
)(_on_fixed_grid(lambda *arguments: _shares(*arguments)[0]))


def _with_range_inputs(name: str, quantize: Callable[..., Array], rank: int) -> None:
    """`min` and `max` have this rank. As vectors, they go with the last axis."""

    def on_grid(function: Callable[..., Any]) -> Callable[..., Any]:
        def bound(*inputs: Array, num_bits: int, narrow_range: bool) -> Any:
            *xs, low, high = inputs
            wanted = xs[-1].shape[-1:] if rank else ()
            fits = low.ndim == rank and low.shape == high.shape == wanted
            require(fits, f"min and max must have shape {list(wanted)}")
            return function(*xs, _grid(low, high, num_bits, narrow_range))

        return bound

    def shape(x: Static, low: Static, high: Static) -> Shape:
        if rank:
            same_dim("the numbers of channels and of ranges", x.dim(-1), low.dim(0), high.dim(0))
        return x.shape

    def gradient_shapes(dy: Static, x: Static, low: Static, high: Static) -> tuple[Shape, ...]:
        both = Static(None, common_shape(dy, x))
        return shape(both, low, high), low.shape, high.shape

    def total(share: Array) -> Computed:
        return share.sum(tuple(range(share.ndim - rank)))

    def gradients(*arguments: Any) -> tuple[Array, ...]:
        inside, below, above = _shares(*arguments)
        return inside, total(below), total(above)

    def gradient_noise(gradient: Array, x: Array, grid: _Grid) -> tuple[Array | None, ...]:
        outside, terms = _shares(gradient, x, grid)[1:], x.size // max(grid.low.size, 1)
        return None, *[sum_noise(total(magnitude(s)), total(s), terms) for s in outside]

    def make(d: Draw, inputs: int) -> Sample:
        x = d.operand(min_rank=rank, max_rank=4, empty=False)
        ends = np.array([d.choice(_RANGES) for _ in range(x.shape[-1] if rank else 1)], np.float32)
        bounds = [end.reshape(x.shape[-1:] if rank else ()) for end in ends.T.copy()]
        others = [d.tensor(x.shape) for _ in range(inputs - 1)]
        return Sample(x, *others, *bounds, **_draw_levels(d))

    ranks: dict[str, Any] = {"min": rank, "max": rank}
    op(
        name,
        "inputs: float32, min: float32, max: float32 -> outputs: float32",
        ranks=ranks | {"inputs": at_least(rank)},
        infer=shape,
        make=lambda d: make(d, 1),
        noise=on_grid(_noise),
        defined=on_grid(_defined),
        promised=on_grid(_has_no_tie),
        **_LEVELS,
    )(on_grid(quantize))
    op(
        f"{name}Gradient",
        "gradients: float32, inputs: float32, min: float32, max: float32"
        " -> backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32",
        ranks=ranks | ({"gradients": range(1, 5)} if rank else {}),
        infer=gradient_shapes,
        make=lambda d: make(d, 2),
        noise=on_grid(gradient_noise),
        defined=on_grid(lambda dy, x, grid: _defined(x, grid) and np.isfinite(dy).all()),
        **_LEVELS,
    )(on_grid(gradients))


_with_range_inputs("FakeQuantWithMinMaxVars", partial(_quantize, divides=True), 0)
_with_range_inputs("FakeQuantWithMinMaxVarsPerChannel", _quantize, 1)

"""The feeds that are tried after an item's own."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from grapple import ops
from grapple.analysis.validation import CheckedGraph
from grapple.model import dtypes
from grapple.model.dtypes import Array, Computed
from grapple.model.nodes import parse_ref
from grapple.ops import Trait

OWN = "the item's own"
_MAX_VARIED_BYTES = 2**26  # A larger feed is kept as it is, rather than held twice.


class Trial(NamedTuple):
    label: str
    feed: dict[str, Array]


class _Style(NamedTuple):
    label: str
    floats: Callable[[Computed], Computed]  # from standard normal numbers
    # Integers are often indices or sizes. Were they always varied, one that the graph refuses
    # would cost every trial.
    varies_integers: bool = False
    flips_booleans: bool = False


_STYLES = (
    _Style("other signs", lambda z: z * 2, flips_booleans=True),
    _Style("ties and zeros", lambda z: np.rint(z * 1.5) / 2 + 0.0, varies_integers=True),
    _Style("large values", lambda z: z * 40),
    _Style("small positive values", lambda z: np.abs(z) * 0.01, True, True),
    _Style("negative values", lambda z: -np.abs(z) - 0.05),
)


def extra_trials(graph: CheckedGraph, feed: Mapping[str, Array], seed: int) -> Iterator[Trial]:
    """Other signs, ties, scales and sizes. The caller drops those that the original refuses."""
    if not feed:
        return
    rng = np.random.default_rng(seed)
    loops = any(ops.has(node.op, Trait.LOOPS) for node in graph.nodes.values())
    for style in _STYLES:
        varied = {name: _vary(value, style, rng, loops) for name, value in feed.items()}
        if any(varied[name] is not value for name, value in feed.items()):
            yield Trial(style.label, varied)
    yield from _resized(graph, feed, rng)


def _vary(value: Array, style: _Style, rng: np.random.Generator, loops: bool) -> Array:
    dtype, shape = value.dtype, value.shape
    if not value.size or value.nbytes > _MAX_VARIED_BYTES or dtype == dtypes.string:
        return value
    if dtype == dtypes.bool_:
        if not style.flips_booleans:
            return value
        return np.asarray(rng.random(shape) < 0.5 if style.varies_integers else ~value)
    # In a graph with a loop, a scalar may set how long that runs and how much memory it takes.
    gentle = loops and not shape
    if dtypes.is_inexact(dtype):
        if gentle:
            with np.errstate(over="ignore"):
                return np.asarray(value * rng.uniform(0.7, 1.1)).astype(dtype)
        drawn = style.floats(rng.standard_normal(shape))
        if dtype.kind == "c":
            drawn = drawn + 1j * style.floats(rng.standard_normal(shape))
        return np.asarray(drawn).astype(dtype)
    if not style.varies_integers:
        return value
    if gentle or not style.flips_booleans:
        nearby = np.asarray(rng.integers(-3 if dtype.kind == "i" else 0, 4, shape)).astype(dtype)
        with np.errstate(over="ignore"):
            return np.asarray(value + nearby if gentle else nearby)
    return np.asarray(
        rng.permutation(value.ravel()).reshape(shape)
        if shape
        else -value
        if dtype.kind == "i"
        else value // 2
    )


def _resized(
    graph: CheckedGraph, feed: Mapping[str, Array], rng: np.random.Generator
) -> Iterator[Trial]:
    """Unknown dimensions of one size change together, as they most likely belong together."""
    free: dict[str, list[int]] = {}
    for name, value in feed.items():
        node = graph.nodes[parse_ref(name).node]
        if ops.has(node.op, Trait.INPUT) and value.size and value.nbytes <= _MAX_VARIED_BYTES:
            dims = node.attrs["shape"].dims
            free[name] = [i for i in range(value.ndim) if dims is None or dims[i] is None]
    first = next((name for name, axes in free.items() if axes), None)
    resizings: tuple[tuple[str, Callable[[str, int, int], int]], ...] = (
        ("larger unknown dimensions", lambda name, axis, size: size + 2),
        ("a larger batch", lambda name, axis, size: size if axis else size + 1),
        ("unknown dimensions of 1", lambda name, axis, size: 1),
        (
            "one input's unknown dimensions of 1",
            lambda name, axis, size: 1 if name == first else size,
        ),
        (
            "all other unknown dimensions of 1",
            lambda name, axis, size: size if name == first else 1,
        ),
    )
    seen = {tuple(value.shape for value in feed.values())}
    for label, resize in resizings if first else ():
        resized = dict(feed)
        for name, axes in free.items():
            for axis in axes:
                old = feed[name].shape[axis]
                if (new := resize(name, axis, old)) != old:
                    picks = np.concatenate([np.arange(old), rng.integers(0, old, 2)])[:new]
                    resized[name] = resized[name].take(picks, axis)
        shapes = tuple(value.shape for value in resized.values())
        if shapes not in seen:
            seen.add(shapes)
            yield Trial(label, resized)

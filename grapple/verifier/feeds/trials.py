"""Chooses the trials, the most promising first."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import chain, zip_longest
from math import prod
from typing import Any, TypeAlias

import numpy as np

from grapple import ops
from grapple.engines.reference import key_of
from grapple.errors import GrappleError
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import VARIABLES, needed_nodes
from grapple.ops import Trait
from grapple.verifier.changes import Changes
from grapple.verifier.feeds import values
from grapple.verifier.feeds.mining import Hints, Miner
from grapple.verifier.feeds.sizes import other_shapes, reshaped
from grapple.verifier.feeds.values import Style
from grapple.verifier.outcomes import Trial

Variables: TypeAlias = Callable[[], Mapping[str, Array]]
NONFINITE = "NaN and infinities"
_MAX_VARIED_BYTES = 2**26  # A larger feed is kept as it is, rather than held twice.
_MAX_HINTED, _MAX_STEPS, _MAX_SWEEP, _MAX_SIZE = 12, 130, 128, 1024
_MAX_PLAIN_INTEGER = 64  # A larger one may be a size or a number of trips.


class Trials:
    """`feed` is one that the original takes, once there is any."""

    def __init__(self, changes: Changes, feed: dict[str, Array], seed: int) -> None:
        self._changes, self.feed = changes, feed
        self._graph = changes.before.graph
        self._rng = np.random.default_rng(seed)
        self._changed = [*changes.old.values(), *changes.new.values()]
        self.vary_only(feed.keys())

    def vary_only(self, names: Set[str]) -> None:
        """The other feeds keep their values. They still change size along with these."""
        self._idle = self.feed.keys() - names
        self._open = [
            n for n, v in self.feed.items() if n in names and 0 < v.nbytes <= _MAX_VARIED_BYTES
        ]

    @cached_property
    def _miners(self) -> list[Miner]:
        changes = self._changes
        return [Miner(changes.before, changes.old), Miner(changes.after, changes.new)]

    def _hints(self, ref: Ref, dtype: Any) -> Array:
        found: Hints = {}
        for miner in self._miners:
            found = miner.hints.get(ref, {}) | found
        return values.fitting(sorted(found, key=found.__getitem__), dtype)

    def _styled(
        self, style: Style, feed: Mapping[str, Array] | None = None, but: Container[str] = ()
    ) -> Trial:
        feed = dict(feed or self.feed)
        for name in (name for name in self._open if name not in but):
            is_integer = style.integers is not None and feed[name].dtype.kind in "iu"
            rows = self._miners[0].tables.get(parse_ref(name), 0) if is_integer else 0
            feed[name] = values.varied(feed[name], style, rows, self._rng)
        return Trial(style.label, feed, is_risky=style.is_risky)

    def _each(self, styles: Iterable[Style]) -> Iterator[Trial]:
        for trial in map(self._styled, styles):
            if any(trial.feed[name] is not value for name, value in self.feed.items()):
                yield trial

    def fallbacks(self) -> Iterator[Trial]:
        """For an original that refuses the item's own feeds."""
        styles = values.POSITIVE, values.ROTATED, values.PLAIN, values.ZEROS
        yield from self._each(styles)
        yield from self._hinted(_MAX_HINTED)
        for label, shapes in other_shapes(self._graph, self.feed, self._rng):
            if all(map(all, shapes.values())):
                yield self._styled(values.POSITIVE, self._resized(shapes))._replace(label=label)

    def search(self, variables: Variables, nonfinite: bool) -> Iterator[Trial]:
        """`variables` gives those whose values may change. Each kind of trial gets its turn."""
        kinds = [self._each(values.BASIC), self._sized()]
        if self._changed:
            kinds += [self._hinted(_MAX_HINTED), self._stateful(variables)]
            if self._changes_arithmetic(dtypes.INEXACT):
                kinds.append(self._each(values.FURTHER + values.LAST * self._changes.is_small))
            if self._changes_arithmetic(dtypes.INTEGERS):
                more = [values.ANY_SIZE] * (12 if self._changes.is_small else 1)
                kinds.append(self._each([values.EXTREMES, values.ROTATED, *more]))
            if self._changes_arithmetic((dtypes.string,)):
                kinds.append(self._each([values.FEW_WORDS] * (24 if self._changes.is_small else 2)))
            if any(node.op == "Const" for node in self._changed) and self._changes.is_small:
                kinds.append(self._every_row())
            if nonfinite:
                kinds.append(self._nonfinite())
        return filter(None, chain.from_iterable(zip_longest(*kinds)))

    def mended(self, trial: Trial, refusal: GrappleError) -> Trial | None:
        """With accepted values for the feeds of the node that refused, if that leaves any new."""
        nodes, accepted = self._graph.nodes, self.feed
        culprit = re.search(r"node '([^']+)'|\{\{node ([^}]+)\}\}", str(refusal))
        name = culprit and (culprit[1] or culprit[2])
        if name not in nodes:
            return None
        behind = [n for n in self._feeds_of([name]) if trial.feed[n] is not accepted[n]]
        whole = [n for n in behind if not dtypes.is_inexact(accepted[n].dtype)]
        if any(trial.feed[n].shape != accepted[n].shape for n in behind):
            whole = behind
        feed = trial.feed | {n: accepted[n] for n in whole or behind}
        is_new = behind and any(value is not accepted[n] for n, value in feed.items())
        return trial._replace(feed=feed) if is_new else None

    def _feeds_of(self, names: Iterable[str]) -> list[str]:
        """Those that these nodes of the original depend on."""
        nodes = self._graph.nodes
        needed = needed_nodes(nodes, [f"^{name}" for name in names], self.feed)
        read = {ref for name in needed for ref in nodes[name].inputs}
        return [name for name in self.feed if parse_ref(name) in read]

    def more(self) -> Iterator[Trial]:
        """For a changed node that no trial has made run."""
        return self._hinted(4 * _MAX_HINTED, at_random=True)

    def _changes_arithmetic(self, among: Sequence[Any]) -> bool:
        ports = (node.attrs.ports for node in self._changed if node.inputs)
        return any(p is None or any(t in among for t in p[0][:2] + p[1][:1]) for p in ports)

    def _resized(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        small = {n: s for n, s in shapes.items() if self.feed[n].nbytes <= _MAX_VARIED_BYTES}
        return self.feed | {n: reshaped(self.feed[n], s, self._rng) for n, s in small.items()}

    def _every_row(self) -> Iterator[Trial]:
        """A table that was folded may be wrong in any one row."""
        for name in self._open:
            rows, x = self._miners[0].tables.get(parse_ref(name), 0), self.feed[name]
            if x.dtype.kind in "iu" and rows <= x.size * _MAX_SWEEP:
                for start in range(0, rows, x.size):
                    picks = (np.arange(x.size).reshape(x.shape) + start) % rows
                    yield Trial("every row", self.feed | {name: np.asarray(picks, x.dtype)})

    def _sized(self) -> Iterator[Trial]:
        counts = [n for n in self._changes.counts() if 4 < n <= _MAX_SIZE][-2:]
        fresh = Style("", lambda z: z)  # Copies of one row would hide a mix-up of rows.
        for label, shapes in other_shapes(self._graph, self.feed, self._rng, counts):
            if all(n in self._idle or s == self.feed[n].shape for n, s in shapes.items()):
                continue
            if any(prod(shape) > _most(self.feed[name]) for name, shape in shapes.items()):
                continue
            feed = self._resized(shapes)
            for name in (name for name in shapes if name not in self._idle):
                if dtypes.is_inexact(feed[name].dtype) and feed[name].size:
                    factor = 1 + values.varied(feed[name], fresh, 0, self._rng) / 4
                    feed[name] = np.asarray(feed[name] * np.abs(factor), feed[name].dtype)
            yield Trial(label, feed, is_risky=not all(map(all, shapes.values())))

    def _hinted(self, limit: int, at_random: bool = False) -> Iterator[Trial]:
        hints = {name: self._hints(parse_ref(name), self.feed[name].dtype) for name in self._open}
        hints = {name: found for name, found in hints.items() if found.size}
        # A large input holds many at once. It also gets some alone, for the sake of sums.
        needed = [min(len(h), -(-len(h) // self.feed[n].size) + 2) for n, h in hints.items()]
        for turn in range(limit if at_random else min(max(needed, default=0), limit)):
            style = values.PLAIN if at_random else values.OTHER_SIGNS._replace(booleans=None)
            feed, is_risky = self._styled(style, but=hints).feed, False
            for name, found in hints.items():
                size = feed[name].size
                is_mixed = size > 1 and turn * size < len(found)
                picks = np.arange(size) + turn * size if is_mixed else np.full(size, turn)
                if size > 1 and not is_mixed:
                    picks -= -(-len(found) // size)
                if at_random:
                    picks = self._rng.integers(0, len(found), size if turn % 2 else 1)
                feed[name] = np.resize(found[picks % len(found)], feed[name].shape)
                is_risky |= _is_large(feed[name])
            yield Trial("values from the graphs", feed, is_risky=is_risky)

    def _nonfinite(self) -> Iterator[Trial]:
        changes = self._changes
        upstream = set(self._feeds_of(changes.before.top_level(changes.old)))
        names = [n for n in self._open if n in upstream and dtypes.is_inexact(self.feed[n].dtype)]
        # Regrouping turns inf - inf into a number, but only a choice may do that to a NaN.
        sorts = [(np.nan,), (np.inf, -np.inf)][: 1 + changes.chooses]
        plans = [(names, kinds, 0.5) for kinds in sorts]
        if changes.touches(Trait.ASSERTS) or changes.is_small:  # One may hide another.
            groups = [names[first::4] for first in range(4)]
            plans += [(group, kinds[:1], 0) for kinds in sorts for group in groups]
        for group, kinds, share in plans:
            if group:
                new = {
                    n: values.with_nonfinite(self.feed[n], kinds, share, self._rng) for n in group
                }
                yield Trial(NONFINITE, self._styled(values.OTHER_SIGNS, but=new).feed | new)

    def _stateful(self, free: Variables) -> Iterator[Trial]:
        changes, nodes = self._changes, self._graph.nodes
        near = needed_nodes(nodes, [f"^{name}" for name in changes.affected], self.feed)
        handles = {key_of(nodes[name]): Ref(name) for name in near if nodes[name].op in VARIABLES}
        variables = {
            k: x for k, x in (free() if handles else {}).items() if k in handles and x.size
        }
        hints = {key: self._hints(handles[key], value.dtype) for key, value in variables.items()}
        hints = {key: found for key, found in hints.items() if found.size}
        for style in (values.POSITIVE, values.PLAIN) if variables else ():
            state = {key: _moved(value, style, self._rng) for key, value in variables.items()}
            yield Trial("other values of the variables", self.feed, variables=state)
        steps = max(map(_count_in, self._changed), default=0) + 2
        if steps > 3 and self._changes_state():
            yield Trial(f"{steps} steps", self.feed, steps, is_risky=True)
        for turn in range(min(max(map(len, hints.values()), default=0), 4)):
            state = {k: np.resize(np.roll(h, -turn), variables[k].shape) for k, h in hints.items()}
            is_risky = any(map(_is_large, state.values()))
            yield Trial("values from the graphs", self.feed, 1, state, is_risky)

    def _changes_state(self) -> bool:
        """Whether the change touches, or depends on, what an earlier step has written."""
        changes, nodes = self._changes, self._graph.nodes
        roots = [f"^{name}" for name in changes.before.top_level(changes.old)]
        behind = needed_nodes(nodes, roots, self.feed)
        writes = any(ops.has(node.op, Trait.WRITES) for _, node in changes.before)
        return writes and any(
            ops.has(nodes[n].op, Trait.QUEUE) or nodes[n].op in VARIABLES for n in behind
        )


def _most(feed: Array) -> int:
    """Elements, for another size of a feed."""
    return max(16 * feed.size, _MAX_SIZE * 16)


def _moved(value: Array, style: Style, rng: values.Random) -> Array:
    """Trained weights keep their size, or a deep network would overflow."""
    drawn = values.varied(value, style, 0, rng)
    if not dtypes.is_inexact(value.dtype) or value.size < 2 or not value.any():
        return drawn
    if (value == value.flat[0]).all():  # It may be a variance.
        return np.asarray(values.varied(value, values.POSITIVE, 0, rng) * value.flat[0])
    filled = np.where(value == 0, drawn * np.abs(value).mean(), value)
    return np.asarray(filled * (0.5 + rng.random(value.shape)), value.dtype)


def _is_large(value: Array) -> bool:
    return value.dtype.kind in "iu" and bool(np.abs(value.astype(float)).max() > _MAX_PLAIN_INTEGER)


def _count_in(node: Node) -> int:
    """A number in a node that could be one of steps: a scalar constant, or a queue's capacity."""
    value = node.attrs["value"] if node.op == "Const" else node.attrs.get("capacity", 0)
    is_number = type(value) is int or (
        type(value) is np.ndarray and value.size == 1 and value.dtype in dtypes.REALS
    )
    count = float(np.asarray(value).flat[0]) if is_number else 0
    return int(count) if 0 < count < _MAX_STEPS else 0

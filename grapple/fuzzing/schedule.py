"""Which items a campaign has done, and which it should do next.

Item `i` is of kind `i % kinds`. Each kind is worked through in order, at a pace of its own.
"""

import random
from collections.abc import Sequence
from typing import Any

from grapple.fuzzing.jobs import JobResult

_CHUNK = 24
_FLOOR = 0.15  # No kind's weight falls below this, so that none is given up.
_MEMORY = 0.7


class Schedule:
    """With a `count`, it hands out exactly the items below that. Without, it steers by feedback."""

    def __init__(self, kinds: int, count: int | None, done: Sequence[Sequence[int]] = ()) -> None:
        # Another release may have other kinds. Its step still covers each index once.
        kinds = done[0][2] if done else kinds
        self._kinds, self._count = kinds, count
        # Per kind, the runs of finished positions within that kind, each as [start, stop).
        self._done: list[list[tuple[int, int]]] = [[] for _ in range(kinds)]
        self._out: list[list[tuple[int, int]]] = [[] for _ in range(kinds)]
        self._promise = [1.0] * kinds
        self._turns = [0] * kinds
        self._seen: set[str] = set()
        self._random = random.Random(0)
        for start, stop, step in done:
            if step != kinds or step < 1:
                raise ValueError("its ranges of finished items are damaged")
            self._add_done(range(start, stop, step))

    def done(self) -> list[list[int]]:
        """The finished indices, as the arguments of ranges."""
        runs = (
            self._indices(kind, *run) for kind in range(self._kinds) for run in self._done[kind]
        )
        return [[run.start, run.stop, run.step] for run in runs]

    def _indices(self, kind: int, start: int, stop: int) -> range:
        return range(kind + start * self._kinds, kind + stop * self._kinds, self._kinds)

    def _run(self, indices: range) -> tuple[int, tuple[int, int]]:
        start, kind = divmod(indices.start, self._kinds)
        return kind, (start, start + len(indices))

    def _gap(self, kind: int) -> tuple[int, int]:
        """The first positions of a kind that are neither done nor being worked on."""
        start, stop = 0, None
        for first, last in sorted(self._done[kind] + self._out[kind]):
            if first > start:
                stop = first
                break
            start = last
        # The first jobs are short, so that every kind is soon seen.
        stop = min(stop or start + _CHUNK, start + min(_CHUNK, 4 + start))
        if self._count is not None:
            stop = min(stop, len(range(kind, self._count, self._kinds)))
        return start, stop

    def take(self) -> range | None:
        kinds: Any = sorted(range(self._kinds), key=self._turns.__getitem__)
        if self._count is None and self._turns[kinds[0]]:
            kinds = self._random.choices(range(self._kinds), [_FLOOR + p for p in self._promise])
        for kind in kinds:
            start, stop = self._gap(kind)
            if start < stop:
                self._turns[kind] += 1
                self._out[kind].append((start, stop))
                return self._indices(kind, start, stop)
        return None

    def settle(self, indices: range, result: JobResult, new_findings: int) -> None:
        kind, run = self._run(indices)
        self._out[kind].remove(run)
        self._add_done(indices[: result.tally.items])
        novel = len(result.rewrites - self._seen)
        self._seen |= result.rewrites
        stale = (result.repeats.total() + len(result.findings) - new_findings) / max(
            result.tally.items, 1
        )
        reward = min(novel / 3, 1) + 2 * new_findings - stale
        self._promise[kind] = max(_MEMORY * self._promise[kind] + (1 - _MEMORY) * reward, 0)

    def _add_done(self, indices: range) -> None:
        kind, run = self._run(indices)
        merged: list[tuple[int, int]] = []
        for start, stop in sorted([*self._done[kind], run]) if indices else self._done[kind]:
            if merged and merged[-1][1] == start:
                start = merged.pop()[0]
            merged.append((start, stop))
        self._done[kind] = merged

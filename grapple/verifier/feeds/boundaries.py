"""Feeds on either side of a decision.

A comparison or an ArgMax hides a wrong value from all but the inputs that are close to where it
flips. Halving the way between two feeds on which it differs leads there, through any ops.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.verifier.outcomes import Trial
from grapple.verifier.rounding.noise import Tape
from grapple.verifier.subjects import Subject

_HALVINGS = (7, 13)  # after which the two feeds are tried
_MAX_TRIED = 8


def near_boundaries(
    original: Subject, deciding: Container[str], tried: Sequence[Trial]
) -> Iterator[Trial]:
    """`deciding` has the names of the nodes whose decisions are of interest."""

    def decisions(feed: dict[str, Array]) -> dict[str, Any]:
        tape = Tape()
        original.attempt(Trial("", feed), tape)
        ran = ((step.node.name, runs[0][1][0]) for step, runs in tape.jumps.items())
        return {name: y for name, y in ran if name in deciding and y.size}

    low = tried[0].feed
    at_low = decisions(low)
    floats = [name for name, value in low.items() if dtypes.is_inexact(value.dtype)]
    for trial in tried[1:_MAX_TRIED] if at_low else ():
        ends = [(low[name], trial.feed[name]) for name in floats]
        if not all(a.shape == b.shape and np.isfinite(b - a).all() for a, b in ends):
            continue
        high = low | {name: trial.feed[name] for name in floats}
        at_high = decisions(high)
        flips = (n for n, y in at_low.items() if n in at_high and y.shape == at_high[n].shape)
        name = next((n for n in flips if (at_low[n] != at_high[n]).any()), None)
        if name is None:
            continue
        for halving in range(1, _HALVINGS[-1] + 1):
            middle = low | {n: np.asarray(low[n] / 2 + high[n] / 2, low[n].dtype) for n in floats}
            is_low = np.array_equal(decisions(middle).get(name), at_low[name])  # type: ignore[arg-type]
            low, high = (middle, high) if is_low else (low, middle)
            if halving in _HALVINGS:
                yield from (Trial(f"close to where {name!r} flips", feed) for feed in (low, high))
        return

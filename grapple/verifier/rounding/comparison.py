"""Decides whether rounding explains the difference between two outcomes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.ops.numerics import magnitude
from grapple.verifier.outcomes import Label, Outcome, as_reals, same_bits
from grapple.verifier.rounding.noise import SPREADS, Mode
from grapple.verifier.verdict import Element


class _Stage(NamedTuple):
    """So many probes settle a difference that is within, or beyond, so many of their deviations.

    A few samples can overstate or understate a spread, so they count for less either way. The
    factors that convict follow the tail of Student's t: one element in 1e11, or in 1e5 where
    each probe is a run of a large graph.
    """

    probes: int
    accepts: float
    convicts: float
    convicts_if_large: float


_STAGES = (
    _Stage(2, 3, 3e5, 256),
    _Stage(3, 4, 6000, 64),
    _Stage(4, 5, 1024, 32),
    _Stage(12, SPREADS, 32, 16),
    _Stage(64, SPREADS, math.inf, math.inf),
)
_TIE_PROBES, _FEW_TIE_PROBES = 48, 6
_MAX_PARTIAL_PROBES = 4
_FAR = 128  # allowances
# What the new graph's own noise may explain, in rounding errors of the largest value. Winograd and
# a stable softmax are off by a few, and the real faults that we know by 42 and more.
_MAX_OWN_ERRORS = 48


class Original(Protocol):
    """One of the graphs, on one trial's feeds."""

    is_interpreted: bool
    is_large: bool
    is_opaque: bool
    met_an_edge: bool  # in the probes so far

    def can_jump(self) -> bool:
        """Whether it has an op at which a small change can make a large one."""

    def baseline(self) -> Outcome | None:
        """The reference engine's undisturbed outcome, or None if it can't run the graph."""

    def probe(self, mode: Mode, number: int) -> Outcome | None:
        """A disturbed outcome, or None if that run failed."""

    def probe_small(self, number: int) -> Outcome | None:
        """A smooth probe that spares the larger tensors, which hold most of the cost."""

    def alternatives(self) -> list[Outcome | None]:
        """Other undisturbed outcomes that are just as right: under another order of racing ops."""

    def peak(self) -> float:
        """The largest finite value in the part that the rewrite changed."""

    def doubt(self, label: Label) -> str:
        """Which node left this open in the probes so far, why, and what the user can do."""


class Difference(NamedTuple):
    kind: str
    label: Label
    message: str
    element: Element | None = None
    share: float = 0  # the largest allowance, as a share of the largest value


def distance(a: Array, b: Array) -> Array:
    """Per element: zero if equal, NaN if a NaN or an infinity differs, and infinite for other
    types that differ."""
    if not dtypes.is_inexact(a.dtype):
        return np.where(a == b, 0.0, np.inf)
    x, y = as_reals(a), as_reals(b)
    gap = np.abs(x - y)
    if not np.isfinite(gap).all():
        same = (x == y) | (np.isnan(x) & np.isnan(y))
        gap = np.where(np.isfinite(x) & np.isfinite(y), np.fmin(gap, np.finfo(float).max), np.nan)
        gap = np.where(same, 0.0, gap)
    if a.dtype.kind != "c":
        return np.asarray(gap)
    # Beside a part that isn't finite, the other has no scale to measure its noise by.
    return np.asarray(np.where(np.isfinite(x).all(-1), gap.max(-1), gap.max(-1) * 0))


class Spread:
    """The root-mean-square deviation of each element of one tensor."""

    def __init__(self, base: Array) -> None:
        self._base = base
        self._norm = np.zeros(base.shape)
        # The square of a float64 may be out of range, and `hypot` is slow.
        self._is_wide = base.dtype in (dtypes.float64, dtypes.complex128)
        self._samples = np.zeros(base.shape)

    def add(self, sample: Array | None) -> None:
        if sample is not None and sample.shape == self._base.shape:
            gap = distance(self._base, sample)
            usable = np.isfinite(gap)
            norm, gap = self._norm, np.where(usable, gap, 0)
            self._norm = np.hypot(norm, gap) if self._is_wide else np.sqrt(norm * norm + gap * gap)
            self._samples += usable

    def allowance(self, spreads: float) -> Array:
        return np.asarray(spreads * self._norm / np.sqrt(np.maximum(self._samples, 1)))


class _Suspect:
    """A tensor that differs, and which of its elements are still unexplained."""

    def __init__(self, label: Label, before: Array, after: Array) -> None:
        self.label, self.before, self.after = label, before, after
        self.reshaped = before.shape != after.shape
        self.is_float = dtypes.is_inexact(before.dtype) and not self.reshaped
        self.gap = np.full((), np.inf) if self.reshaped else distance(before, after)
        self.allowance: Array = np.zeros(self.gap.shape)
        self.excused = np.zeros(self.gap.shape, bool)
        self.unsure = np.zeros(self.gap.shape, bool)  # It would take more probes to tell.

    @property
    def beyond(self) -> Array:
        return np.asarray(~(self.gap <= self.allowance))

    @property
    def wrong_values(self) -> Array:
        return np.asarray((self.gap > self.allowance) & ~self.excused & ~self.unsure)

    @property
    def wrong_nonfinite(self) -> Array:
        return np.asarray(np.isnan(self.gap) & ~self.excused)

    @cached_property
    def scale(self) -> float:
        sizes = magnitude(self.before) if self.is_float else np.zeros(0)
        return float(sizes[np.isfinite(sizes)].max(initial=0))

    @property
    def share(self) -> float:
        return float(self.allowance.max(initial=0)) / self.scale if self.scale else 0

    def allow_for_kernels(self, ours: Array | None) -> None:
        """Another engine may pick its kernels by an op's neighbours, also for an unchanged op."""
        if self.is_float and ours is not None and ours.shape == self.before.shape:
            gaps = distance(ours, self.before)
            slight = gaps[gaps <= 256 * dtypes.limits(ours.dtype).eps * self.scale]
            self.allowance = self.allowance + 2 * slight.max(initial=0)

    def moved(self, base: Array | None, other: Array | None, at_least: Any = 0) -> Array:
        """The elements that two runs of the original itself disagree on, beyond rounding."""
        if (
            base is None
            or other is None
            or base.shape != other.shape
            or base.shape != self.before.shape
        ):
            return np.ones(self.gap.shape, bool)
        if self.reshaped:
            return np.zeros((), bool)
        least = np.where(np.isfinite(at_least), at_least, 0)
        return np.asarray(~(distance(base, other) <= np.fmax(self.allowance, least)))

    def describe(self, kind: str, mask: Array, why: str) -> Difference:
        if self.reshaped:
            shapes = f"had shape {list(self.before.shape)}, and now has {list(self.after.shape)}"
            return Difference(kind, self.label, f"{self.label} {shapes}{why}")
        excess = np.where(np.isfinite(self.gap), self.gap / np.fmax(self.allowance, 1e-300), np.inf)
        index = np.unravel_index(int(np.argmax(np.where(mask, excess, -1))), mask.shape)
        before, after = (_show(x[index]) for x in (self.before, self.after))
        count = int((mask | (self.unsure & self.beyond)).sum())
        where = tuple(map(int, index))
        element = Element(where, before, after, float(self.allowance[index]), count, mask.size)
        message = f"{self.label} differs in {count} of {mask.size} elements{why}"
        return Difference(kind, self.label, message, element)


def _show(element: object) -> str:
    return repr(element) if isinstance(element, bytes) else str(element)


def compare(
    before: Outcome,
    after: Outcome,
    original: Original,
    fast_math: bool,
    rewritten: Original | None = None,
) -> Difference | None:
    """The worst difference, or None if the outcomes have the same bits."""
    suspects = []
    for label, value in before.items():
        other = after.get(label)
        if other is None:
            continue
        if value.dtype != other.dtype:
            change = f"was {dtypes.name(value.dtype)}, and is now {dtypes.name(other.dtype)}"
            return Difference("dtype", label, f"{label} {change}")
        if not same_bits(value, other):
            with np.errstate(all="ignore"):
                suspects.append(_Suspect(label, value, other))
    if not suspects:
        return None
    with np.errstate(all="ignore"):
        found = _judge(suspects, original, fast_math, rewritten, hasty=True)
        if found.kind == "value" or not any(suspect.unsure.any() for suspect in suspects):
            return found
        suspects = [_Suspect(s.label, s.before, s.after) for s in suspects]
        return _judge(suspects, original, fast_math, rewritten, hasty=False)


def _judge(
    suspects: list[_Suspect],
    original: Original,
    fast_math: bool,
    rewritten: Original | None,
    hasty: bool,
) -> Difference:
    """If `hasty`, it goes by the elements that are far off, once there are any."""
    first = suspects[0]
    if not any(suspect.gap.any() for suspect in suspects):
        what = "the sign of a zero" + ", or beside a part that isn't finite" * (
            first.before.dtype.kind == "c"
        )
        return Difference("rounding", first.label, f"{first.label} differs in {what}")
    base = original.baseline()
    if base is None:
        why = f", but {original.doubt(first.label)}"
        return first.describe("inconclusive", first.beyond, why)
    _measure(suspects, base, original, hasty)
    if not original.is_interpreted:
        for suspect in suspects:
            suspect.allow_for_kernels(base.get(suspect.label))
    if rewritten is not None and any(suspect.beyond.any() for suspect in suspects):
        _allow_own_noise(suspects, original, rewritten, hasty)
    if not any(suspect.beyond.any() for suspect in suspects):
        first = next(suspect for suspect in suspects if suspect.gap.any())
        found = first.describe("rounding", first.gap > 0, ", by no more than rounding explains")
        return found._replace(share=max(suspect.share for suspect in suspects))
    suspects = [suspect for suspect in suspects if suspect.beyond.any()]
    for suspect in suspects:
        ours = base.get(suspect.label)
        # The noise that we measure says nothing where our kernels are far from the engine's.
        suspect.excused |= suspect.moved(ours, suspect.before, suspect.gap / SPREADS)
        for other in original.alternatives():
            was = ours if original.is_interpreted else suspect.before
            suspect.excused |= suspect.moved(was, (other or {}).get(suspect.label))
    _excuse(suspects, lambda s: s.wrong_values, base, original, Mode.TIES)
    _excuse(suspects, lambda s: s.wrong_nonfinite, base, original, Mode.EDGES)
    tolerated = [
        s.describe("nonfinite", s.wrong_nonfinite, ": a NaN or an infinity appears or vanishes")
        for s in suspects
        if s.wrong_nonfinite.any()
    ]
    if fast_math:
        why = ", which depend on a NaN or an infinity"
        maybe = [
            s.describe("nonfinite", s.wrong_values, why) for s in suspects if s.wrong_values.any()
        ]
        _excuse(suspects, lambda s: s.wrong_values, base, original, Mode.FINITE, probes=4)
        tolerated += maybe
    for suspect in suspects:
        if suspect.wrong_values.any():
            return suspect.describe(
                "shape" if suspect.reshaped else "value", suspect.wrong_values, ""
            )
    if tolerated:
        return tolerated[0]
    why = f", but {original.doubt(suspects[0].label)}"
    return suspects[0].describe("inconclusive", suspects[0].beyond, why)


def _measure(
    suspects: list[_Suspect], base: Outcome, original: Original, hasty: bool = False
) -> None:
    """Sets each suspect's allowance, from as few probes as settle the matter."""
    if original.is_large:  # Part of the noise is enough to accept, though never to convict.
        for stage, spreads in _unsettled(suspects, base, original.probe_small):
            is_hopeless = any(np.mean(s.gap > s.allowance) > 1 / 4 for s in spreads)
            if is_hopeless or stage.probes >= _MAX_PARTIAL_PROBES:
                break
        else:
            return
    for stage, spreads in _unsettled(suspects, base, partial(original.probe, Mode.SMOOTH)):
        factor = stage.convicts_if_large if original.is_large else stage.convicts
        far = {s: (s.gap > x.allowance(factor)) & (s.allowance > 0) for s, x in spreads.items()}
        if hasty and any(mask.any() for mask in far.values()):
            for suspect, mask in far.items():
                suspect.allowance = spreads[suspect].allowance(SPREADS)
                suspect.unsure = ~mask & ~np.isnan(suspect.gap)
            return


def _unsettled(
    suspects: list[_Suspect], base: Outcome, probe: Callable[[int], Outcome | None]
) -> Iterator[tuple[_Stage, dict[_Suspect, Spread]]]:
    """Sets the allowances stage by stage, until they cover every gap."""
    spreads = {
        suspect: Spread(base[suspect.label])
        for suspect in suspects
        if suspect.is_float
        if suspect.label in base and base[suspect.label].shape == suspect.before.shape
    }
    done = 0
    for stage in _STAGES if spreads else ():
        for number in range(done, stage.probes):
            sample = probe(number) or {}
            for suspect, spread in spreads.items():
                spread.add(sample.get(suspect.label))
        done = stage.probes
        for suspect, spread in spreads.items():
            suspect.allowance = spread.allowance(stage.accepts)
        if not any((suspect.gap > suspect.allowance).any() for suspect in spreads):
            return
        yield stage, spreads


def _allow_own_noise(
    suspects: list[_Suspect], original: Original, rewritten: Original, hasty: bool
) -> None:
    """A fast algorithm spreads its errors over the whole tensor, also where the result is small."""
    if rewritten.is_opaque:  # We can't measure its noise, so it gets that of a Winograd.
        for s in (suspect for suspect in suspects if suspect.is_float):
            s.allowance = np.fmax(
                s.allowance, SPREADS * dtypes.limits(s.before.dtype).eps * s.scale
            )
        return
    caps = {
        s: _MAX_OWN_ERRORS * dtypes.limits(s.before.dtype).eps * max(s.scale, original.peak())
        for s in suspects
        if s.is_float and s.wrong_values.any()
    }
    if hasty and any((s.gap[s.wrong_values] > cap).any() for s, cap in caps.items()):
        for suspect, cap in caps.items():
            suspect.unsure |= suspect.wrong_values & (suspect.gap <= cap)
    near = [s for s, cap in caps.items() if (s.gap[s.wrong_values] <= cap).any()]
    base = rewritten.baseline() if near else None
    twins = [_Suspect(s.label, s.after, s.before) for s in near]
    if base is not None:
        _measure(twins, base, rewritten, hasty)
        for suspect, twin in zip(near, twins):
            suspect.allowance = np.fmax(suspect.allowance, np.fmin(twin.allowance, caps[suspect]))
            suspect.unsure |= twin.unsure & (suspect.gap <= caps[suspect])


def _is_settled(suspects: list[_Suspect], original: Original) -> bool:
    """With no jump and no edge on the way, no further probe would move an element that far."""
    if original.can_jump() or (original.met_an_edge and not original.is_large):
        return False
    far = ((s.gap > _FAR * s.allowance) & s.wrong_values for s in suspects)
    return original.is_large or any(mask.any() for mask in far)


def _excuse(
    suspects: list[_Suspect],
    wrong: Callable[[_Suspect], Array],
    base: Outcome,
    original: Original,
    mode: Mode,
    probes: int = _TIE_PROBES,
) -> None:
    """Marks the wrong elements that the original itself changes under this kind of probe."""
    for number in range(probes):
        open_suspects = [suspect for suspect in suspects if wrong(suspect).any()]
        if not open_suspects:
            return
        if mode is Mode.TIES and number >= _FEW_TIE_PROBES and _is_settled(open_suspects, original):
            return
        sample = original.probe(mode, number) or {}
        for suspect in open_suspects:
            was, now = base.get(suspect.label), sample.get(suspect.label)
            moved = suspect.moved(was, now)
            if (
                mode is Mode.EDGES
                and was is not None
                and now is not None
                and was.shape == now.shape
            ):
                # Next to a pole, a probe may not hit the infinity, but it swings widely.
                gap, size = distance(was, now), distance(was, np.zeros_like(was))
                moved = np.isnan(gap) | (gap > size / 4)
            suspect.excused |= moved & wrong(suspect)

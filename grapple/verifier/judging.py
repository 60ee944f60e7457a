"""The verdict on one trial."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from grapple import ops
from grapple.errors import (
    AssertionFailedError,
    CompiledRunError,
    CompileError,
    DeclinedError,
    GrappleError,
    LimitError,
    RunError,
    StepLimitError,
    UnsupportedError,
)
from grapple.interpreter.state import Observer
from grapple.model import dtypes
from grapple.model.order import needed_nodes
from grapple.ops import Trait
from grapple.ops.numerics import magnitude
from grapple.verifier.changes import Changes
from grapple.verifier.declarations import Declarations
from grapple.verifier.divergence import Divergence, first_divergence
from grapple.verifier.effects import Trace, lost_order, lost_print
from grapple.verifier.feeds.trials import NONFINITE
from grapple.verifier.narrowing.focus import Focus
from grapple.verifier.options import Options
from grapple.verifier.outcomes import (
    OWN,
    Label,
    Outcome,
    Trial,
    are_same,
    is_informative,
    same_bits,
)
from grapple.verifier.rounding.comparison import compare, distance
from grapple.verifier.rounding.provenance import Region
from grapple.verifier.rounding.ranges import is_at_the_edge
from grapple.verifier.rounding.reruns import Reruns, by_name, changed_regions
from grapple.verifier.subjects import Subject
from grapple.verifier.verdict import Verdict

# For a graph with state or random ops, until a set of feeds is informative. The sets after that
# take one step, which is enough as the variables and queues are compared too.
STEPS = 3
_LARGE_SHARE = 0.05
_LEEWAY = 4  # Real rounding errors stay below an eighth of their allowance.


class Judged(NamedTuple):
    verdict: Verdict
    informative: bool = False  # whether a wrong rewrite could have shown
    refusal: GrappleError | None = None  # why the original didn't run


class Judge:
    def __init__(self, original: Subject, rewritten: Subject, options: Options) -> None:
        self.original, self.rewritten, self._options = original, rewritten, options
        declared = options.precision
        self._precision = rewritten.precision if declared is None else dtypes.as_dtype(declared)
        self._branches = original.branches or rewritten.branches
        # Of the first informative feeds. Without branches, all feeds take that same path.
        self.traces: tuple[Trace | None, Trace | None] | None = None
        self.only_finite = False  # once a NaN has shown a fault, and only a better one is sought
        self._first_identical: Verdict | None = None
        self._regions: list[Region] | None = None
        # In a large graph, the largest relative difference of each output that probes explained.
        self._usual: dict[Label, float] = {}

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.original.outline, self.rewritten.outline)

    def only(self, focus: Focus) -> "Judge":
        """A judge of that part. It doesn't explain a fault, which has to be shown on the whole."""
        part = copy(self)
        part.original, part.rewritten = (
            side.only(focus.fetch, focus.needs_state) for side in (self.original, self.rewritten)
        )
        part._options = replace(self._options, explain=False)
        return part

    def verdict(self, kind: str, message: str, trial: Trial, **details: Any) -> Verdict:
        details |= {"trial": trial.label, "feed": trial.feed, "variables": dict(trial.variables)}
        steps = trial.steps if trial.steps > STEPS else 0
        return Verdict(kind, message, self._options.tolerate, steps=steps, **details)

    def _identical(self, trial: Trial) -> Verdict:
        """Nearly every trial ends so, and only the first of them is ever reported."""
        if self._first_identical is None:
            message = "every output has the same bits"
            self._first_identical = self.verdict("identical", message, trial)
        return self._first_identical

    def _reruns(self, trial: Trial, trace: Trace | None) -> tuple[Reruns, Reruns]:
        @cache
        def regions() -> list[Region]:
            if self.rewritten.is_opaque:
                return [Region(approximate=self.rewritten.approximates)] * 2
            if self._regions and trial.steps == 1 and not trial.variables:
                return self._regions
            found = changed_regions(self.original, self.rewritten, trial, self.changes)
            self._regions = None if self._branches else found
            return found or [by_name(self.changes), Region()]

        return (
            Reruns(self.original, trial, trace, lambda: regions()[0], self._precision),
            Reruns(self.rewritten, trial, None, lambda: regions()[1]),
        )

    def _run_original(self, trial: Trial, traced: bool) -> tuple[Outcome, Trace | None, Trial]:
        """As many steps as the original can take: a later one may find its queue empty."""
        steps = max(trial.steps, STEPS if traced and not self.traces else 1)
        while steps > 1:
            try:
                attempt = trial._replace(steps=steps)
                if steps > STEPS and not self.original.is_interpreted:
                    self.original.interpret(attempt)  # It knows at once if a queue would block.
                return (*self.original.run(attempt, traced), attempt)
            except RunError:
                steps = steps - 1 if steps <= STEPS else steps // 2
        trial = trial if trial.steps == 1 else trial._replace(steps=1)
        return (*self.original.run(trial, traced), trial)

    def trial(self, trial: Trial, watcher: Observer | None = None) -> Judged:
        """`watcher` sees the new graph run."""
        original, rewritten, is_own = self.original, self.rewritten, trial.label == OWN
        has_effects = (original.has_effects or rewritten.has_effects) and not rewritten.is_opaque
        traced = has_effects and (not self.traces or self._branches)
        try:
            before, old_trace, trial = self._run_original(trial, traced)
        except GrappleError as error:
            if type(error) is LimitError and is_own:
                raise
            return Judged(self._original_failed(error, trial), refusal=error)
        if original.loop_limit is None:
            # Other feeds or a wrong rewrite can make a loop endless, and that should show soon.
            original.loop_limit = 1000 + 20 * original.longest_loop
            rewritten.loop_limit = 2 * original.loop_limit
        informative = is_informative(before, zeros_count=is_own)
        stand_ins = self.traces or (None, None)
        reruns = partial(self._reruns, trial, old_trace or stand_ins[0])
        try:
            after, new_trace = (
                (before, old_trace)
                if rewritten is original
                else rewritten.run(trial, traced, watcher)
            )
        except GrappleError as error:
            return Judged(self._rewrite_failed(error, trial, reruns()[0]), informative)
        if informative and not self.traces:
            self.traces = old_trace, new_trace
        if old_trace and new_trace and (lost := lost_order(old_trace, new_trace)):
            return Judged(self.verdict("effect", lost[0], trial, lost_edge=lost[1:]), informative)
        if not traced and are_same(before, after):
            return Judged(self._identical(trial), informative)
        old, new = reruns()
        compared = after if is_own else _leniently(before, after, self.only_finite)
        verdict = self._compare(before, compared, old, new, trial)
        if verdict.is_fault and verdict.kind != "rounding":
            if not is_own and self._proves_nothing(verdict, trial, before, after, old, new):
                return Judged(replace(verdict, kind="inconclusive"))
            if verdict.kind != "dtype" and (
                why := self._beyond_promise(trial, before, after, old, new)
            ):
                return Judged(replace(verdict, kind="inconclusive", message=why))
            verdict = _as_effect(verdict, *((old_trace, new_trace) if traced else stand_ins))
            if self._options.explain and verdict.output:
                verdict = self._located(verdict, trial, old)
        elif traced and verdict.ok and (doubt := self._hidden_effect(old_trace, new_trace)):
            verdict = self.verdict(*doubt, trial)
        return Judged(verdict, informative)

    def _beyond_promise(
        self, trial: Trial, before: Outcome, after: Outcome, old: Reruns, new: Reruns
    ) -> str:
        """Why a back end may differ here. What no such value reaches must still agree."""
        cause, is_nonfinite = self.rewritten.beyond_its_promise(trial)
        if not cause or self._options.tolerate == "exact":
            return ""
        found = is_nonfinite and compare(before, after, old, fast_math=True, rewritten=new)
        if found and found.kind in ("value", "shape", "dtype"):
            return ""
        return f"the outputs differ, but {cause}, where back ends vary; give other feeds"

    def _located(self, verdict: Verdict, trial: Trial, old: Reruns) -> Verdict:
        found = first_divergence(
            self.original, self.rewritten, trial, verdict.output, old.region(), self._precision
        )
        # If all tensors agree, another one is written to a variable or a table.
        writes = (place for place, n in self.changes.old.items() if ops.has(n.op, Trait.WRITES))
        node, function, turn = found or Divergence(*next(writes, ("", ""))[::-1])
        return replace(verdict, diverges_at=node, diverges_in=function, diverges_turn=turn)

    def _rewrite_failed(self, error: GrappleError, trial: Trial, old: Reruns) -> Verdict:
        if isinstance(error, DeclinedError):
            return self.verdict("unsupported", str(error), trial)
        if isinstance(error, CompileError):
            ran = isinstance(error, CompiledRunError)
            cause, is_nonfinite = self.rewritten.beyond_its_promise(trial)
            if ran and not cause and (old.is_fragile() or old.tape.undefined):
                cause = "rounding or an open result decides if the original does"
            if cause and (ran or not is_nonfinite) and self._options.tolerate != "exact":
                return self.verdict("inconclusive", f"{error}, but {cause}", trial)
            return self.verdict(
                "error" if ran else "crash", str(error), trial, crashed_at=error.place
            )
        if isinstance(error, UnsupportedError):
            return self.verdict("inconclusive", f"the new graph can't be run: {error}", trial)
        is_excused = trial.label != OWN and (type(error) is LimitError or self.is_misshapen(trial))
        if is_excused or (isinstance(error, RunError | StepLimitError) and old.is_fragile()):
            message = f"the new graph fails, but so can the original by rounding alone: {error}"
            return self.verdict("inconclusive", f"{message}; give other feeds", trial)
        return self.verdict("error", f"the new graph fails: {error}", trial)

    def _original_failed(self, error: GrappleError, trial: Trial) -> Verdict:
        if isinstance(error, AssertionFailedError) and not self._options.strips_debugging:
            try:
                self.rewritten.run(trial._replace(steps=1))
            except GrappleError:
                pass
            else:
                old, _ = self._reruns(trial, None)
                overflowed = (
                    trial.label != OWN and old.ranges.overflows and self._changes_arithmetic()
                )
                if not (overflowed or old.is_fragile()):
                    message = f"the new graph runs although the original stops: {error}"
                    return self.verdict("effect", message, trial)
        return self.verdict("inconclusive", f"the original fails: {error}", trial)

    def _changes_arithmetic(self) -> bool:
        return not all(
            ops.has(n.op, Trait.EXACT | Trait.ASSERTS) for n in self.changes.old.values()
        )

    def is_misshapen(self, trial: Trial) -> bool:
        """Whether these feeds, unlike the item's own, take a tensor out of its declared shape."""
        theirs, own, steps = Declarations(), Declarations(), STEPS if self.original.has_state else 1
        self.original.attempt(trial._replace(steps=steps), theirs)
        if theirs.broken:
            self.original.attempt(Trial(OWN, self.original.item.feed, steps), own)
        return not theirs.broken <= own.broken

    def _proves_nothing(
        self,
        verdict: Verdict,
        trial: Trial,
        before: Outcome,
        after: Outcome,
        old: Reruns,
        new: Reruns,
    ) -> bool:
        """A trial that we made up may be one on which a right rewrite differs."""
        if verdict.element is not None and is_at_the_edge(old.ranges, new.ranges):
            return True
        if trial.label == NONFINITE:
            if new.baseline() is None or (new.tape.undefined and not self.original.is_interpreted):
                return True
            # Arithmetic may spread a NaN further, as a fast algorithm does. A choice may not.
            if not self.changes.chooses:
                vanishes = any(_vanishes(x, after.get(label)) for label, x in before.items())
                return not vanishes or self.changes.drops_a_factor_of_zero
        return self.is_misshapen(trial)

    def _hidden_effect(self, before: Trace | None, after: Trace | None) -> tuple[str, str] | None:
        """What the values don't show."""
        if not (before and after):
            if not _may_conflict(self.original):
                return None
            cause = self.original.last_error or self.rewritten.last_error
            return "inconclusive", f"the values agree, but the effects can't be traced: {cause}"
        if not self._options.strips_debugging and (lost := lost_print(before, after)):
            return "effect", lost
        for op, *_ in before.unseen_writes.keys() ^ after.unseen_writes.keys() or (
            key for key, count in before.unseen_writes.items() if after.unseen_writes[key] != count
        ):
            message = f"the graphs differ in a {op} to a resource that can't be read"
            return "inconclusive", f"{message}; fetch a tensor that reads it"
        return None

    def _compare(
        self, before: Outcome, after: Outcome, old: Reruns, new: Reruns, trial: Trial
    ) -> Verdict:
        differing = [k for k, x in before.items() if k in after and not same_bits(x, after[k])]
        if before.keys() == after.keys():
            if not differing:
                return self._identical(trial)
            is_slight = trial.label != OWN and self._options.tolerate != "exact"
            if is_slight and all(_is_last_bits(before[label], after[label]) for label in differing):
                return self.verdict("rounding", f"{differing[0]} differs in its last bits", trial)
            if is_slight and all(self._is_usual(label, before, after) for label in differing):
                message = f"{differing[0]} differs about as much as rounding made it on other feeds"
                return self.verdict("rounding", message, trial)
        judge: Callable[..., Any] = partial(
            compare, after=after, fast_math=self._options.tolerate == "fast-math", rewritten=new
        )
        for label, part in old.small_parts(before, after):
            found = judge({label: before[label]}, original=part)
            if found is not None and found.kind in ("value", "shape", "dtype"):
                break
        else:
            found = judge({label: before[label] for label in differing}, original=old)
        agree = found is None or found.kind in ("rounding", "nonfinite")
        if agree and (missing := self._missing(before, after, trial)):
            return self.verdict(*missing, trial)
        if found is None:
            return self._identical(trial)
        kind, label = found.kind, found.label
        if kind == "rounding" and self.original.is_large:
            for other in differing:
                gap = _relative_gap(before[other], after[other])
                # One feed that rounding throws far off must not excuse all the later ones.
                if _LEEWAY * gap < _LARGE_SHARE:
                    self._usual[other] = max(self._usual.get(other, 0), gap)
        if label.step and kind in ("value", "shape", "dtype"):
            kind = "effect"  # The first step's outputs are right, so it is the state that isn't.
        wide = f"rounding could explain a difference of {found.share:.0%} of the largest value"
        notes = (wide,) if found.share > _LARGE_SHARE else ()
        return self.verdict(
            kind, found.message, trial, output=label.name, element=found.element, notes=notes
        )

    def _is_usual(self, label: Label, before: Outcome, after: Outcome) -> bool:
        usual = self._usual.get(label)
        return usual is not None and _relative_gap(before[label], after[label]) <= _LEEWAY * usual

    def _missing(self, before: Outcome, after: Outcome, trial: Trial) -> tuple[str, str] | None:
        """What only one of the graphs left behind. A variable that nothing changed may go."""
        if before.keys() == after.keys():
            return None
        untouched = self.original.attempt(trial._replace(steps=0)) or {}
        at_start = {(label.name, label.part): value for label, value in untouched.items()}
        for label, value in before.items():
            if label in after:
                continue
            if not label.part:
                return "error", f"{label} is gone"
            start = at_start.get((label.name, label.part))
            if label.part != "value" or start is None or not same_bits(start, value):
                return "effect", f"{label} is no longer written"
        for label in after:
            if label not in before and label.part and label.part != "value":
                return "effect", f"{label} is now written, and wasn't before"
        return None


def _are_floats_alike(a: Any, b: Any) -> bool:
    return b is not None and dtypes.is_inexact(a.dtype) and (a.dtype, a.shape) == (b.dtype, b.shape)


def _leniently(before: Outcome, after: Outcome, only_finite: bool) -> Outcome:
    """Regrouping turns an infinity into a NaN, so on made-up feeds either stands for both."""
    lenient, counts = dict(after), np.logical_and if only_finite else np.logical_or
    for label, a in before.items():
        b: Any = after.get(label)
        if _are_floats_alike(a, b) and not same_bits(a, b):
            lenient[label] = np.where(counts(np.isfinite(a), np.isfinite(b)), b, a)
    return lenient


def _vanishes(a: Any, b: Any) -> bool:
    return _are_floats_alike(a, b) and bool((~np.isfinite(a) & np.isfinite(b)).any())


def _is_last_bits(a: Any, b: Any) -> bool:
    """It takes no probe to see that this trial shows no fault."""
    if not _are_floats_alike(a, b):
        return False
    gap = distance(a, b)
    return bool(((gap == 0) | (gap <= 2 * dtypes.limits(a.dtype).eps * magnitude(a))).all())


def _relative_gap(a: Any, b: Any) -> float:
    """The largest, with each element measured against its own size plus the mean size."""
    if not _are_floats_alike(a, b):
        return 0 if same_bits(a, b) else np.inf
    gap, size = distance(a, b), magnitude(a)
    return float(np.where(gap == 0, 0, gap / (size + size.mean())).max(initial=0)) if a.size else 0


def _as_effect(verdict: Verdict, before: Trace | None, after: Trace | None) -> Verdict:
    """Puts wrong values down to an effect, if the graphs had different numbers of them."""
    if before is None or after is None:
        return verdict
    for what, old, new in (
        ("random ops", before.draws, after.draws),
        ("writes", before.writes, after.writes),
    ):
        if old != new and verdict.kind in ("value", "effect"):
            message = f"{verdict.message}; {new} {what} ran, and not {old}"
            return replace(verdict, kind="effect", message=message)
    return verdict


def _may_conflict(subject: Subject) -> bool:
    """Whether a step runs one of our ops that write, whose order would have to be checked."""
    nodes = subject.graph.nodes
    needed = needed_nodes(nodes, subject.item.fetch, subject.item.feed)
    return any(ops.has(nodes[name].op, Trait.WRITES | Trait.ASSERTS) for name in needed)

"""Looks for a trial that shows a fault, and sums up the trials if there is none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from grapple import ops, progress
from grapple.errors import GrappleError, LimitError, UnsupportedError
from grapple.interpreter.plan import Step
from grapple.interpreter.recording import Recorder
from grapple.interpreter.state import Scope
from grapple.limits import Budget
from grapple.model import dtypes
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import needed_nodes
from grapple.ops import Trait
from grapple.verifier.feeds.boundaries import near_boundaries
from grapple.verifier.feeds.trials import NONFINITE, Trials
from grapple.verifier.feeds.variables import free_variables
from grapple.verifier.judging import Judge, Judged
from grapple.verifier.narrowing.focus import focus_of
from grapple.verifier.narrowing.splice import spliced
from grapple.verifier.options import Options
from grapple.verifier.outcomes import OWN, Trial
from grapple.verifier.rounding.noise import Tape
from grapple.verifier.subjects import Subject
from grapple.verifier.verdict import Verdict

_SHORT = 6  # trials, for a rewrite like others that have passed
_MAX_SETTING = 4  # elements
_MIN_BUDGET = 1 << 20  # bytes in a tensor


class Search:
    def __init__(self, original: Subject, rewritten: Subject, options: Options) -> None:
        self._original, self._rewritten, self._options = original, rewritten, options
        self._judge = Judge(original, rewritten, options)
        self._screen = self._judge  # of the part that can differ, once that is all that is left
        graph, replay = original.graph, options.replay
        feed = {
            name: graph.feed_value(parse_ref(name), v) for name, v in original.item.feed.items()
        }
        self._own = Trial(OWN, feed)
        if replay is not None:
            self._own = Trial(OWN, feed, replay.steps or 1, replay.variables)
        self._budget = Budget()
        self._passed: list[tuple[Trial, Verdict]] = []
        self._saw_something = False
        self._unrun: dict[tuple[str, str], Node] = {}

    def run(self) -> Verdict:
        if not self._original.item.fetch:
            return self._judge.verdict("inconclusive", "the item fetches nothing", self._own)
        with np.errstate(all="ignore"), self._budget.in_force():
            verdict = self._search()
        if self._options.history and self._rewritten is not self._original:
            self._options.history.note(self._judge.changes.features, verdict.is_fault)
        return _unless_fed(verdict, self._original)

    def _search(self) -> Verdict:
        judge, options = self._judge, self._options
        if self._rewritten.branches and options.extra_feeds != 0:
            self._unrun = {place: n for place, n in judge.changes.new.items() if _computes(n)}
        first = self._try(self._own)
        verdict, notes = first.verdict, list(first.verdict.notes)
        if _is_final(verdict) or isinstance(first.refusal, UnsupportedError | LimitError):
            return verdict
        if verdict.kind == "unsupported" or "can't be run" in verdict.message:
            return verdict
        if self._rewritten is self._original and first.informative:
            return replace(verdict, message="the graph is unchanged")
        # A feed can ask for any amount of work, and the item's own shows what is usual.
        self._budget.limit = max(_MIN_BUDGET, 64 * self._budget.largest)
        if options.extra_feeds != 0:
            trials = Trials(judge.changes, self._own.feed, options.seed)
            if first.refusal is not None:
                verdict = self._fall_back(trials, verdict)
                notes = [f"the original refuses the item's own feeds: {first.refusal}"]
                if _is_final(verdict) or not self._passed:
                    return verdict
            effort = self._effort()
            if self._agrees_at_the_seam(trials, effort):
                return self._summed_up(notes)
            self._narrow(trials)
            for trial in islice(self._trials(trials, self._judge.changes.affected), effort):
                judge.only_finite = self._screen.only_finite = verdict.is_fault
                found = _mending(self._try, trial, trials)
                if _is_final(found):
                    return found
                verdict = found if found.is_fault and not verdict.is_fault else verdict
        return self._summed_up(notes) if verdict.ok else verdict

    @property
    def _may_narrow(self) -> bool:
        """Another engine may pick its kernels by an op's neighbours."""
        is_interpreted = self._original.is_interpreted and not self._rewritten.is_opaque
        return is_interpreted and self._saw_something

    def _agrees_at_the_seam(self, trials: Trials, effort: int | None) -> bool:
        """Whether a whole search passes on the changed nodes alone."""
        if not self._may_narrow or self._passed[0][1].kind != "identical":
            return False
        if (splice := spliced(self._original, self._rewritten)) is None:
            return False

        def attempt(trial: Trial) -> Judged:
            self._announce(trial)
            found = splice.trial(trial)
            self._passed += [(trial, found.verdict)] * found.verdict.ok
            return found

        trials.vary_only(splice.feeds)
        changed = [name for scope, name in self._judge.changes.old if not scope]
        tried = islice(self._trials(trials, changed), effort)
        if splice.trial(self._passed[0][0]).verdict.ok and not any(
            _mending(attempt, trial, trials).is_fault for trial in tried
        ):
            return True
        del self._passed[1:]
        return False

    def _narrow(self, trials: Trials) -> None:
        if self._may_narrow:
            original, focus = self._original, focus_of(self._original, self._rewritten)
            trials.vary_only(focus.feeds)
            if focus.fetch != original.item.fetch or (original.has_state and not focus.needs_state):
                self._screen = self._judge.only(focus)

    def _effort(self) -> int | None:
        history, most = self._options.history, self._options.extra_feeds
        if history and most is None and history.is_familiar(self._judge.changes.features):
            return _SHORT
        return most

    def _fall_back(self, trials: Trials, refused: Verdict) -> Verdict:
        for trial in trials.fallbacks():
            found = self._try(trial)
            if found.verdict.is_fault or found.verdict.ok:
                trials.feed = trial.feed
                return found.verdict
        return replace(refused, message=f"{refused.message}; give feeds that it takes")

    def _trials(self, trials: Trials, watched: Iterable[str]) -> Iterator[Trial]:
        """It ends with feeds near the decisions of the `watched` nodes."""
        tolerate, is_opaque = self._options.tolerate, self._rewritten.is_opaque
        nonfinite = tolerate == "exact" or not (is_opaque or tolerate == "fast-math")
        changes, start = self._judge.changes, self._passed[0][0] if self._passed else self._own
        variables = partial(free_variables, self._original, self._rewritten, changes, start)
        for trial in trials.search(variables, nonfinite):
            if not (is_opaque and trial.is_risky):  # Only TensorFlow is sure to wrap around.
                yield trial
        for trial in trials.more() if self._unrun else ():
            if not self._unrun:
                break
            yield trial
        graph, fetch = self._original.graph, self._original.item.fetch
        outputs = (graph.dtype(parse_ref(name)) for name in fetch if not graph.is_target(name))
        is_worthwhile = changes.is_small or not any(map(dtypes.INEXACT.__contains__, outputs))
        if changes.old and self._passed and is_worthwhile:
            inner = [n for (scope, _), n in changes.before if scope]
            affected = [*map(graph.nodes.__getitem__, watched), *inner]
            if deciding := {node.name for node in affected if _decides(node)}:
                tried = [trial for trial, _ in self._passed]
                yield from near_boundaries(self._screen.original, deciding, tried)

    def _try(self, trial: Trial) -> Judged:
        if trial.label != OWN and self._is_unbounded:
            trial = self._tamed(trial) if self._original.has_unknown_ops else trial
        if not self._is_safe(trial):
            return Judged(Verdict("inconclusive", "the trial was left out"))
        self._announce(trial)
        found = self._screen.trial(trial, self._watch if self._unrun else None)
        if found.verdict.is_fault and self._screen is not self._judge:
            found = self._judge.trial(trial)  # The rest may refuse these feeds.
        if found.verdict.ok:
            self._passed.append((trial, found.verdict))
            self._saw_something |= found.informative
        return found

    def _announce(self, trial: Trial) -> None:
        if self._original.is_large:
            count = len(self._passed)
            progress.note(f"verifying: {count} sets of feeds agree; next, {trial.label}")

    def _is_safe(self, trial: Trial) -> bool:
        """Only the interpreter keeps to a budget, and survives every input."""
        original = self._original
        is_risky = trial.is_risky or (self._is_unbounded and trial.label == NONFINITE)
        if original.is_interpreted or trial.label == OWN or not (is_risky or self._is_unbounded):
            return True
        if is_risky and original.has_unknown_ops:
            return False
        outcome = original.attempt(trial._replace(steps=1), tape := Tape())
        return bool(outcome) and not (is_risky and tape.undefined)

    @cached_property
    def _is_unbounded(self) -> bool:
        """Whether floats may decide a size or a number of trips, on an engine with no budget."""
        nodes = () if self._original.is_interpreted else self._judge.changes.before
        return any(ops.has(node.op, Trait.LOOPS) or _truncates(node) for _, node in nodes)

    def _tamed(self, trial: Trial) -> Trial:
        """A scalar may be a scale or a threshold, and a kernel that we borrow has no budget."""
        settings = {name: x for name, x in self._own.feed.items() if x.size <= _MAX_SETTING}
        return trial._replace(feed=trial.feed | settings)

    def _watch(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Any:
        self._unrun.pop((scope.function, step.node.name), None)
        return outputs

    def _summed_up(self, notes: list[str]) -> Verdict:
        if not self._saw_something:
            return self._judge.verdict("inconclusive", self._why_nothing(), self._own)
        order = ("identical", "rounding", "nonfinite").index
        worst = max((verdict for _, verdict in self._passed), key=lambda v: order(v.kind))
        count = len(self._passed)
        feeds = f"{count} sets of feeds" if count > 1 else "1 set of feeds"
        if self._rewritten is not self._original and self._options.extra_feeds != 0:
            notes += self._gaps()
        return replace(worst, message=f"{worst.message} ({feeds} checked)", notes=tuple(notes))

    def _gaps(self) -> Iterator[str]:
        """What the trials didn't reach."""
        yield from _about(list(self._unrun.values()), "never ran")
        yield from unreached(self._original, self._rewritten)
        before, after = self._judge.traces or (None, None)
        if before and after and len(after.assertions) < len(before.assertions):
            name = next(name for name in before.assertions if name not in after.assertions)
            if not self._options.strips_debugging:
                yield f"the assertion {name!r} no longer runs, and no feed that was tried trips it"

    def _why_nothing(self) -> str:
        recorder = Recorder()
        self._original.attempt(self._own, recorder)
        floats = ((ref, x) for ref, x in recorder.values.items() if dtypes.is_inexact(x.dtype))
        first = next(
            (
                f", from node {r.node!r} on"
                for r, x in floats
                if x.size and not np.isfinite(x).any()
            ),
            "",
        )
        return (
            f"the original gives only NaN and infinities{first}, so any rewrite would look right; "
            "give feeds in its domain"
        )


def refusal(original: Subject, options: Options) -> GrappleError | None:
    """Why the original takes no feeds, if that is so."""
    graph = original.graph
    feed = {name: graph.feed_value(parse_ref(name), v) for name, v in original.item.feed.items()}
    try:
        original.run(Trial(OWN, feed))
    except GrappleError as error:
        if options.extra_feeds == 0:
            return error
        return None if Search(original, original, options).run().ok else error
    return None


def unreached(original: Subject, rewritten: Subject) -> list[str]:
    """A note on the changed nodes that no output needs, if there are any."""
    old, new, feed = original.graph.nodes, rewritten.graph.nodes, original.item.feed
    idle = [
        node
        for name, node in new.items()
        if name not in rewritten.outline.scopes[""] and _computes(node)
        if name in old and old[name].attrs.key != node.attrs.key
    ]
    if idle:
        preserved = original.item.nodes_to_preserve()
        kept = needed_nodes(new, [f"^{name}" for name in preserved if name in new], feed)
        idle = [n for n in idle if n.name not in kept or parse_ref(n.name) in map(parse_ref, feed)]
    return _about(idle, "reached no output")


def _about(changed: list[Node], what: str) -> list[str]:
    more = f" and {len(changed) - 1} more" * (len(changed) > 1)
    return [f"the changed {node}{more} {what}" for node in changed[:1]]


def _mending(attempt: Callable[[Trial], Judged], trial: Trial, trials: Trials) -> Verdict:
    """If one node refuses its inputs, the other inputs still get their turn."""
    found = attempt(trial)
    if found.refusal is None or found.verdict.is_fault:
        return found.verdict
    mended = trials.mended(trial, found.refusal)
    return (found if mended is None else attempt(mended)).verdict


def _is_final(verdict: Verdict) -> bool:
    """A NaN may be only one sign of a wrong value, which is then the better report."""
    return verdict.is_fault and verdict.kind != "nonfinite"


def _computes(node: Node) -> bool:
    return bool(node.inputs) and not ops.has(node.op, Trait.FORWARDS | Trait.FLOW)


def _truncates(node: Node) -> bool:
    return (
        node.op == "Cast"
        and dtypes.is_inexact(node.attrs["SrcT"])
        and node.attrs["DstT"].kind in "iu"
    )


def _decides(node: Node) -> bool:
    takes, gives = node.attrs.ports or ([], [])
    if (
        not takes
        or not gives
        or not dtypes.is_inexact(takes[0])
        or ops.has(node.op, Trait.SHAPE_ONLY)
    ):
        return False
    return gives[0].kind in "biu" or ops.has(node.op, Trait.STEP)


def _unless_fed(verdict: Verdict, original: Subject) -> Verdict:
    item, nodes = original.item, original.graph.nodes
    fed = set(map(parse_ref, item.feed))
    echoed = [name for name in item.fetch if name[:1] != "^" and parse_ref(name) in fed]
    if not (verdict.ok and echoed):
        return verdict
    if len(echoed) == len(item.fetch):
        message = f"the fetch {echoed[0]!r} is fed, so nothing computes it"
        return replace(verdict, kind="inconclusive", message=f"{message}; drop that feed")
    # An input that is fetched beside real outputs hides no computation.
    hiding = [name for name in echoed if nodes[parse_ref(name).node].inputs]
    notes = [f"the fetch {name!r} is fed, so what computes it wasn't checked" for name in hiding]
    return replace(verdict, notes=(*verdict.notes, *notes))

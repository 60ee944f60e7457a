"""`verify`: runs two graphs on the same feeds, and judges what differs."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from grapple import ops
from grapple.engines.running import check_engine
from grapple.errors import (
    AssertionFailedError,
    GrappleError,
    LimitError,
    RunError,
    StepLimitError,
    UnsupportedError,
)
from grapple.model.bulk import bulk
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.order import needed_nodes
from grapple.ops import Trait
from grapple.verifier.comparison import compare
from grapple.verifier.declarations import Declarations
from grapple.verifier.divergence import first_divergence
from grapple.verifier.effects import Trace, lost_assertion, lost_order
from grapple.verifier.outcomes import Outcome, is_informative, same_bits
from grapple.verifier.pairing import Pairing
from grapple.verifier.signatures import with_signatures
from grapple.verifier.subjects import Reruns, Subject
from grapple.verifier.trials import OWN, Trial, extra_trials
from grapple.verifier.verdict import Verdict, check_tolerance

# For a graph with state or random ops, until a set of feeds is informative. The sets after
# that take one step, which is enough as the variables and queues are compared too.
STEPS = 3
_SAME_BITS = "every output has the same bits"


def verify(
    before: GrapplerItem,
    after: Any,
    engine: str = "reference",
    *,
    tolerate: str = "rounding",
    extra_feeds: int | None = None,
    seed: int = 0,
    explain: bool = True,
) -> Verdict:
    """Judges whether `after`, an item or a GraphDef, does what `before` does.

    After the item's own feeds it tries others, drawn from `seed`; `extra_feeds` caps their number.
    Without `explain`, a fault comes without the node at which the graphs diverge.
    """
    check_tolerance(tolerate)
    for option, value in ("seed", seed), ("extra_feeds", extra_feeds or 0):
        if not isinstance(value, int) or value < 0:
            raise GrappleError(f"{option} must be a whole number from 0, not {value!r}")
    check_engine(engine)
    if not isinstance(before, GrapplerItem):
        raise GrappleError(f"the original must be an item, not {type(before).__name__}")
    if not isinstance(after, GrapplerItem):
        after = before.with_graph(after)
    judge = partial(_verify_call, engine, tolerate, extra_feeds, seed, explain)
    return with_signatures(judge(before, after), before, after, judge)


def _verify_call(
    engine: str,
    tolerate: str,
    extra_feeds: int | None,
    seed: int,
    explain: bool,
    before: GrapplerItem,
    after: GrapplerItem,
) -> Verdict:
    with bulk(len(before.graph.node)), ExitStack() as cleanup:
        original = Subject(before, engine, cleanup)
        pairing = Pairing(before, original.graph) if original.has_state else None
        if pairing and (seeded := pairing.original()) is not before:
            original = Subject(seeded, engine, cleanup)
        check = _Check(original, tolerate, extra_feeds, seed, explain)
        if is_same(before, after):
            return check.run(original)
        if loss := _lost_parts(before, after, original):
            return check.if_original_runs(Verdict("error", loss, tolerate))
        after = replace(after, fetch=before.fetch, feed=before.feed)
        try:
            rewritten = Subject(after, engine, cleanup)
        except GrappleError as error:
            invalid = Verdict("error", f"the new graph is invalid: {error}", tolerate)
            return check.if_original_runs(invalid)
        verdicts = []
        for candidate in pairing.candidates(after, rewritten.graph) if pairing else [after]:
            verdicts.append(
                check.run(rewritten if candidate is after else Subject(candidate, engine, cleanup))
            )
            if not verdicts[-1].is_fault:
                return verdicts[-1]
        if pairing and not pairing.is_complete:
            message = "too many random ops or variables were renamed to tell which is which"
            return Verdict("inconclusive", f"{verdicts[0].message}, but {message}", tolerate)
        return verdicts[0]


def if_original_runs(item: GrapplerItem, engine: str, fault: Verdict) -> Verdict:
    """Nobody is at fault for what they do to a graph that doesn't run."""
    with ExitStack() as cleanup:
        check = _Check(Subject(item, engine, cleanup), fault.tolerate, 0, 0, False)
        return check.if_original_runs(fault)


def is_same(before: GrapplerItem, after: GrapplerItem) -> bool:
    return (
        before.graph == after.graph
        and (before.fetch, before.init_ops) == (after.fetch, after.init_ops)
        and before.assets == after.assets
        and before.queue_runners == after.queue_runners
        and before.variables.keys() == after.variables.keys()
        and all(
            value is after.variables[name] or same_bits(value, after.variables[name])
            for name, value in before.variables.items()
        )
    )


def _lost_parts(before: GrapplerItem, after: GrapplerItem, original: Subject) -> str:
    preserved = before.nodes_to_preserve() & original.graph.nodes.keys()
    if gone := preserved - {node.name for node in after.graph.node}:
        return f"the preserved node {min(gone)!r} is gone"
    for role, old, new in (
        ("fetch", before.fetch, after.fetch),
        ("init op", before.init_ops, after.init_ops),
    ):
        if old != new and (missing := set(map(parse_ref, old)) - set(map(parse_ref, new))):
            return f"the new item lacks the {role} {str(min(missing))!r}"
    if len(after.queue_runners) < len(before.queue_runners):
        return "the new item lacks a queue runner"
    return ""


class _Check:
    def __init__(
        self, original: Subject, tolerate: str, extra_feeds: int | None, seed: int, explain: bool
    ) -> None:
        self._original = original
        self._tolerate, self._explain = tolerate, explain
        self._extra_feeds, self._seed = extra_feeds, seed
        # Of the first informative feeds. Without branches, all feeds take that same path.
        self._traces: tuple[Trace | None, Trace | None] | None = None
        graph = original.graph
        self._feed = {n: graph.feed_value(parse_ref(n), v) for n, v in original.item.feed.items()}

    def _verdict(self, kind: str, message: str, trial: Trial, **details: Any) -> Verdict:
        return Verdict(kind, message, self._tolerate, trial=trial.label, feed=trial.feed, **details)

    def if_original_runs(self, fault: Verdict) -> Verdict:
        try:
            self._original.run(self._feed, 1, traced=False)
        except GrappleError as error:
            message = f"the original fails: {error}; so it is no fault that {fault.message}"
            return self._verdict("inconclusive", message, Trial(OWN, self._feed))
        return fault

    def run(self, rewritten: Subject) -> Verdict:
        verdict = self._search(rewritten)
        item, nodes = self._original.item, self._original.graph.nodes
        fed = set(map(parse_ref, item.feed))
        echoed = [name for name in item.fetch if name[:1] != "^" and parse_ref(name) in fed]
        # An input that is fetched beside real outputs hides no computation.
        hiding = [name for name in echoed if nodes[parse_ref(name).node].inputs]
        if verdict.ok and (hiding or len(echoed) == len(item.fetch)):
            message = f"the fetch {(hiding or echoed)[0]!r} is fed, so nothing computes it"
            return replace(verdict, kind="inconclusive", message=f"{message}; drop that feed")
        return verdict

    def _search(self, rewritten: Subject) -> Verdict:
        original, own = self._original, Trial(OWN, self._feed)
        self._traces = None
        if not original.item.fetch:
            return self._verdict("inconclusive", "the item fetches nothing", own)
        first, saw_something = self._trial(own, rewritten)
        if _is_final(first) or (first.kind == "inconclusive" and saw_something is None):
            return first
        if rewritten is original and saw_something:
            return replace(first, message="the graph is unchanged")
        verdicts = [first]
        for trial in islice(extra_trials(original.graph, own.feed, self._seed), self._extra_feeds):
            verdict, informative = self._trial(trial, rewritten)
            if verdict.is_fault and self._misshapen(trial) <= self._misshapen(own):
                if _is_final(verdict):
                    return verdict
                first = first if first.is_fault else verdict
            if verdict.ok:
                verdicts.append(verdict)
                saw_something = saw_something or informative
        if not first.ok:
            return first
        if not saw_something:
            message = "the original gives only NaN and infinities, so any rewrite would look right"
            return self._verdict("inconclusive", message, own)
        worst = max(verdicts, key=lambda v: ("identical", "rounding", "nonfinite").index(v.kind))
        feeds = f"{len(verdicts)} sets of feeds" if len(verdicts) > 1 else "1 set of feeds"
        return replace(worst, message=f"{worst.message} ({feeds} checked)")

    def _misshapen(self, trial: Trial) -> set[str]:
        """The variables that these feeds take out of their declared shapes."""
        declarations = Declarations()
        if self._original.has_state:
            self._original.attempt(trial.feed, STEPS, declarations)
        return declarations.broken

    def _run_original(self, trial: Trial, traced: bool) -> tuple[Outcome, Trace | None, int]:
        """As many steps as the original can take: a later one may find its queue empty."""
        for steps in range(STEPS if traced and not self._traces else 1, 1, -1):
            try:
                return (*self._original.run(trial.feed, steps, traced), steps)
            except RunError:
                continue
        return (*self._original.run(trial.feed, 1, traced), 1)

    def _trial(self, trial: Trial, rewritten: Subject) -> tuple[Verdict, bool | None]:
        """The verdict on one set of feeds, and whether it saw anything: None if nothing ran."""
        original = self._original
        has_effects = original.has_effects or rewritten.has_effects
        traced = has_effects and (not self._traces or original.branches or rewritten.branches)
        try:
            before, old_trace, steps = self._run_original(trial, traced)
        except GrappleError as error:
            if type(error) is LimitError and trial.label == OWN:
                raise
            return self._original_failed(error, trial, rewritten), None
        if trial.label == OWN:
            # Other feeds or a wrong rewrite can make a loop endless, and that should show soon.
            original.loop_limit = rewritten.loop_limit = 1000 + 20 * original.longest_loop
        informative = is_informative(before, zeros_count=trial.label == OWN)
        stand_ins = self._traces or (None, None)
        reruns = Reruns(original, trial.feed, steps, old_trace or stand_ins[0])
        try:
            after, new_trace = (
                (before, old_trace)
                if rewritten is original
                else rewritten.run(trial.feed, steps, traced)
            )
        except UnsupportedError as error:
            return self._verdict(
                "inconclusive", f"the new graph can't be run: {error}", trial
            ), None
        except GrappleError as error:
            if isinstance(error, RunError | StepLimitError) and reruns.is_fragile():
                message = f"the new graph fails, but so can the original by rounding alone: {error}"
                return self._verdict("inconclusive", message, trial), informative
            return self._verdict("error", f"the new graph fails: {error}", trial), informative
        if informative and not self._traces:
            self._traces = old_trace, new_trace
        if old_trace and new_trace and (lost := lost_order(old_trace, new_trace)):
            return self._verdict("effect", lost[0], trial, lost_edge=lost[1:]), informative
        verdict = self._compare(before, after, reruns, trial)
        if verdict.is_fault and verdict.kind != "rounding":
            verdict = _as_effect(verdict, *((old_trace, new_trace) if traced else stand_ins))
            if self._explain and verdict.output:
                node = first_divergence(original, rewritten, trial.feed, steps, verdict.output)
                verdict = replace(verdict, diverges_at=node)
        elif traced and (doubt := self._hidden_effect(verdict, old_trace, new_trace)):
            verdict = self._verdict(*doubt, trial)
        return verdict, informative

    def _hidden_effect(
        self, verdict: Verdict, before: Trace | None, after: Trace | None
    ) -> tuple[str, str] | None:
        """What the values don't show."""
        if before and after and (lost := lost_assertion(before, after)):
            return "inconclusive" if verdict.kind == "inconclusive" else "effect", lost
        if not verdict.ok:
            return None
        if before and after and before.unseen_writes != after.unseen_writes:
            return "inconclusive", "the graphs write differently to a resource that can't be read"
        if not (before and after) and _may_conflict(self._original):
            message = "the values agree, but the order of this graph's effects can't be traced"
            return "inconclusive", message
        return None

    def _original_failed(self, error: GrappleError, trial: Trial, rewritten: Subject) -> Verdict:
        if isinstance(error, AssertionFailedError):
            try:
                rewritten.run(trial.feed, 1, traced=False)
            except GrappleError:
                pass
            else:
                if not Reruns(self._original, trial.feed, 1, None).is_fragile():
                    message = f"the new graph runs although the original stops: {error}"
                    return self._verdict("effect", message, trial)
        return self._verdict("inconclusive", f"the original fails: {error}", trial)

    def _compare(self, before: Outcome, after: Outcome, reruns: Reruns, trial: Trial) -> Verdict:
        fast_math = self._tolerate == "fast-math"
        if before.keys() == after.keys() and all(same_bits(v, after[k]) for k, v in before.items()):
            return self._verdict("identical", _SAME_BITS, trial)
        found = None
        for label, part in reruns.small_parts(before, after):
            found = compare({label: before[label]}, after, part, fast_math)
            if found is not None and found.kind in ("value", "shape", "dtype"):
                break
        else:
            found = compare(before, after, reruns, fast_math)
        agree = found is None or found.kind in ("rounding", "nonfinite")
        if agree and (missing := self._missing(before, after, trial)):
            return self._verdict(*missing, trial)
        if found is None:
            return self._verdict("identical", _SAME_BITS, trial)
        kind, label = found.kind, found.label
        if label.step and kind in ("value", "shape", "dtype"):
            kind = "effect"  # The first step's outputs are right, so it is the state that isn't.
        return self._verdict(kind, found.message, trial, output=label.name, element=found.element)

    def _missing(self, before: Outcome, after: Outcome, trial: Trial) -> tuple[str, str] | None:
        """What only one of the graphs left behind. A variable that nothing changed may go."""
        if before.keys() == after.keys():
            return None
        untouched = self._original.attempt(trial.feed, 0) or {}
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


def _is_final(verdict: Verdict) -> bool:
    """A NaN may be only one sign of a wrong value, which is then the better report."""
    return verdict.is_fault and verdict.kind != "nonfinite"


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
    needed = needed_nodes(subject.graph.nodes, subject.item.fetch, subject.item.feed)
    records = [ops.find(subject.graph.nodes[name].op) for name in needed]
    return any(
        record is not None and record.has(Trait.WRITES | Trait.ASSERTS) for record in records
    )

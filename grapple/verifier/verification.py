"""`verify`: runs two graphs on the same feeds, and judges what differs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from grapple.errors import DeclinedError, GrappleError
from grapple.model.bulk import bulk
from grapple.model.item import GrapplerItem, as_item
from grapple.model.nodes import parse_ref
from grapple.verifier.calls import with_kept_ops, with_signatures
from grapple.verifier.changes import is_same
from grapple.verifier.compiled import Compilation, Compiled
from grapple.verifier.groups import in_groups
from grapple.verifier.options import Options
from grapple.verifier.pairing import Pairing
from grapple.verifier.search import Search, refusal, unreached
from grapple.verifier.subjects import Subject
from grapple.verifier.threads import one_blas_thread
from grapple.verifier.untraced import untraced
from grapple.verifier.verdict import Verdict


def verify(before: GrapplerItem, after: Any, engine: str = "reference", **options: Any) -> Verdict:
    """Judges whether `after`, an item or a GraphDef, does what `before` does.

    After the item's own feeds it searches for others that show a fault. The options are
    `tolerate`, `precision`, `strips_debugging`, `extra_feeds`, `seed` and `explain`.
    """
    before = as_item(before, "the original")
    after = after if isinstance(after, GrapplerItem) else before.with_graph(after)
    return judge(Options.of(engine=engine, **options), before, after)


@untraced()
@one_blas_thread()
def judge(options: Options, before: GrapplerItem, after: GrapplerItem) -> Verdict:
    one_call = partial(_judge_call, options)
    verdict = with_signatures(one_call(before, after), before, after, one_call)
    return with_kept_ops(verdict, before, after, one_call)


@untraced()
@one_blas_thread()
def judge_compiled(
    options: Options, item: GrapplerItem, compile: Callable[[GrapplerItem], Compilation]
) -> Verdict:
    """Judges a back end, on each of an item's signatures."""

    def one_call(call: GrapplerItem, _: GrapplerItem) -> Verdict:
        with bulk(len(call.graph.node)), ExitStack() as cleanup:
            original = Subject(call, options.engine, cleanup)
            try:
                compiled = Compiled(original, compile(call), cleanup)
            except DeclinedError as error:
                return Verdict("unsupported", str(error), options.tolerate)
            return Search(original, compiled, options).run()

    return with_signatures(one_call(item, item), item, item, one_call)


def _judge_call(
    options: Options, before: GrapplerItem, after: GrapplerItem, may_cut: bool = True
) -> Verdict:
    engine, tolerate = options.engine, options.tolerate
    with bulk(len(before.graph.node)), ExitStack() as cleanup:
        original = Subject(before, engine, cleanup)
        pairing = Pairing(before, original.graph) if original.has_state else None
        if pairing and (seeded := pairing.original()) is not before:
            original = Subject(seeded, engine, cleanup)
        if is_same(before, after):
            return Search(original, original, options).run()
        if loss := _lost_parts(before, after, original):
            return _convict(original, options, Verdict("error", loss, tolerate))
        after = replace(after, fetch=before.fetch, feed=before.feed)
        try:
            rewritten = Subject(after, engine, cleanup)
        except GrappleError as error:
            invalid = Verdict("error", f"the new graph is invalid: {error}", tolerate)
            return _convict(original, options, invalid)
        may_cut &= options.extra_feeds != 0 and options.replay is None
        groups = in_groups(original, rewritten) if may_cut else []
        if changed := [pair for pair in groups if not is_same(*pair)]:
            found = _judge_groups(options, before, after, changed)
            idle = unreached(original, rewritten) if found.ok else []
            return replace(found, notes=(*found.notes, *idle))
        verdicts = []
        for candidate in pairing.candidates(after, rewritten.graph) if pairing else [after]:
            paired = rewritten if candidate is after else Subject(candidate, engine, cleanup)
            verdicts.append(Search(original, paired, options).run())
            if not verdicts[-1].is_fault:
                return verdicts[-1]
        if pairing and not pairing.is_complete:
            message = "too many random ops or variables were renamed to tell which is which"
            return Verdict(
                "inconclusive", f"{verdicts[0].message}, but {message}; keep their names", tolerate
            )
        return verdicts[0]


def _judge_groups(
    options: Options,
    before: GrapplerItem,
    after: GrapplerItem,
    groups: list[tuple[GrapplerItem, GrapplerItem]],
) -> Verdict:
    verdicts = []
    for old, new in groups:
        found = _judge_call(options, old, new, may_cut=False)
        if found.is_fault:  # It is best shown on the item as it came, if that takes these feeds.
            whole = replace(before, feed=before.feed | found.feed)
            again = _judge_call(replace(options, replay=found, extra_feeds=0), whole, after)
            return replace(again, trial=found.trial) if again.is_fault else replace(found, call=old)
        verdicts.append(found)
    worst = max(verdicts, key=Verdict.severity)
    notes = tuple(dict.fromkeys(note for verdict in verdicts for note in verdict.notes))
    message = f"{worst.message}, in one of {len(groups)} changed groups of outputs"
    return replace(worst, message=message, notes=notes)


def if_original_runs(options: Options, item: GrapplerItem, fault: Verdict) -> Verdict:
    """Nobody is at fault for what they do to a graph that doesn't run."""
    with ExitStack() as cleanup:
        return _convict(Subject(item, options.engine, cleanup), options, fault)


def _convict(original: Subject, options: Options, fault: Verdict) -> Verdict:
    if (error := refusal(original, options)) is None:
        return fault
    message = f"the original fails: {error}; so it is no fault that {fault.message}"
    return Verdict("inconclusive", message, fault.tolerate)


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

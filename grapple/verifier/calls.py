"""Extends the verdict on an item's own fetches to what else can be run: signatures and kept ops."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from grapple.analysis.validation import CheckedGraph
from grapple.errors import GrappleError
from grapple.loading.guessing import data_outputs, guess_feeds
from grapple.loading.signatures import for_main_op, for_signature
from grapple.model import serving
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.order import needed_nodes
from grapple.verifier.verdict import Verdict


def with_signatures(
    verdict: Verdict,
    before: GrapplerItem,
    after: GrapplerItem,
    judge: Callable[[GrapplerItem, GrapplerItem], Verdict],
) -> Verdict:
    """The worst of `verdict` and those on each signature, and on a main op that none needs."""
    if verdict.is_fault or not before.served():
        return verdict
    graph = CheckedGraph(before.graph)
    # One that names a missing node can't be called in the original either.
    signatures = {
        key: names
        for key, names in _interface(before).items()
        if all(parse_ref(name).node in graph.nodes for group in names for name in group)
    }
    main_ops = [name for name in serving.main_ops(before.meta) if name in graph.nodes]
    kept = _interface(after)
    lost = [f"signature {key!r}" for key, names in signatures.items() if kept.get(key) != names]
    lost += [f"main op {name!r}" for name in main_ops if name not in serving.main_ops(after.meta)]
    if lost:
        return Verdict("error", f"the new item lacks the {lost[0]}", verdict.tolerate)
    verdicts, done = [verdict], [before]

    def check(label: str, make: Callable[[], GrapplerItem]) -> None:
        try:
            old = make()
            if any(_same_call(old, other) for other in done):
                return
            done.append(old)
            known = {*before.init_ops, *after.init_ops}
            init_ops = after.init_ops + [name for name in old.init_ops if name not in known]
            new = replace(after, fetch=old.fetch, feed=old.feed, init_ops=init_ops)
            found = judge(old, new)
            found = replace(found, call=found.call or old)
        except GrappleError as error:
            found = Verdict("inconclusive", f"the original fails: {error}", verdict.tolerate)
        hint = "; --signature leaves out all but one" * (not found.ok and not found.is_fault)
        verdicts.append(replace(found, message=f"{label}: {found.message}{hint}"))

    for key in signatures:
        check(f"signature {key!r}", partial(for_signature, before, graph, key))
    for name in main_ops:
        if graph.nodes[name].predecessors() and not any(name in other.init_ops for other in done):
            check(f"main op {name!r}", partial(for_main_op, before, graph, name))
    worst = max(verdicts, key=Verdict.severity)
    if not worst.ok or len(signatures) < 2:
        return worst
    return replace(worst, message=f"{worst.message}; signatures checked: {', '.join(signatures)}")


def with_kept_ops(
    verdict: Verdict,
    before: GrapplerItem,
    after: GrapplerItem,
    judge: Callable[[GrapplerItem, GrapplerItem], Verdict],
) -> Verdict:
    """Each kept op is run by itself, if anything that it needs has changed."""
    if not verdict.ok or not before.keep_ops:
        return verdict
    graph, new = CheckedGraph(before.graph), {node.name: node for node in after.graph.node}
    changed = {node.name for node in before.graph.node if new.get(node.name) != node}
    same_functions = before.graph.library == after.graph.library
    for name in dict.fromkeys(parse_ref(name).node for name in before.keep_ops):
        needed = needed_nodes(graph.nodes, [name], before.feed)
        if not needed or name in before.fetch or (same_functions and changed.isdisjoint(needed)):
            continue
        old = replace(before, fetch=data_outputs(graph.nodes[name], graph) or [f"^{name}"])
        try:
            old.feed = old.feed | guess_feeds(old, graph)
            found = judge(old, replace(after, fetch=old.fetch, feed=old.feed))
        except GrappleError as error:
            found = Verdict("inconclusive", str(error))
        if found.is_fault:
            return replace(
                found, message=f"kept op {name!r}: {found.message}", call=found.call or old
            )
        if not found.ok:  # It may need what only its own caller has.
            note = f"the kept op {name!r} changed, and wasn't checked: {found.message}"
            verdict = replace(verdict, notes=(*verdict.notes, note))
    return verdict


def _interface(item: GrapplerItem) -> dict[str, tuple[list[str], list[str]]]:
    return {
        key: (serving.tensor_names(signature.inputs), serving.tensor_names(signature.outputs))
        for key, signature in serving.signatures(item.meta).items()
    }


def _same_call(a: GrapplerItem, b: GrapplerItem) -> bool:
    return (a.fetch, a.init_ops, a.feed.keys()) == (b.fetch, b.init_ops, b.feed.keys())

"""Names what sets a failing graph apart from a graph that the pass rewrites rightly."""

import time
from collections.abc import Set
from typing import NamedTuple

from grapple.aiming.facts import CONTROL_EDGE, USUAL, facts, families
from grapple.aiming.firing import firing
from grapple.errors import GrappleError
from grapple.model.item import GrapplerItem
from grapple.targets.checking import Result, Runner
from grapple.verifier.verdict import Verdict
from grapple.yielders.extraction import Recorded
from grapple.yielders.generator.menu import Menu
from grapple.yielders.mutants.plainer import plainer

_MAX_OPS, _SECONDS = 40, 15


class Named(NamedTuple):
    trigger: str
    families: frozenset[str]  # of the failing graph's ops
    right: GrapplerItem  # the same without the trigger
    way: str  # in which the pass fires on that
    cleared: frozenset[str]  # its facts


def named(
    runner: Runner, item: GrapplerItem, verdict: Verdict, cleared: Set[str]
) -> tuple[GrapplerItem, Named | None]:
    """Also gives the item, which fails as before and has lost the oddities that don't matter.

    `cleared` are the facts of other graphs that the pass got right.
    """
    quick, deadline = runner.replaying(verdict), time.monotonic() + _SECONDS
    menu = Menu(without=runner.check.without)
    try:
        wrong = Recorded(item)
    except GrappleError:
        return item, None
    if len(wrong.working) > _MAX_OPS or not wrong.runs:
        return item, None
    result = quick.run(item)
    while True:
        true, touched = facts(wrong), _touched(wrong.item, result)
        rights: list[tuple[set[str], Recorded, str]] = []
        innocent: set[str] = set()
        for other in plainer(wrong, menu):
            now = facts(other)
            lost, gained = true.keys() - now, now.keys() - true
            if not lost or time.monotonic() > deadline:
                continue
            tried = quick.run(other.item)
            if (tried.verdict.kind, tried.verdict.crashed_at) == (verdict.kind, verdict.crashed_at):
                # A fact that no right graph has had may be a second trigger.
                is_plainer = gained <= cleared and _oddness(now, cleared) < _oddness(true, cleared)
                if is_plainer and len(other.nodes) <= len(wrong.nodes):
                    wrong, result = other, tried
                    break
                innocent |= lost
            elif tried.verdict.ok and tried.report and tried.changed:
                seen = firing(other.item, tried.report)
                if touched & other.nodes.keys() <= seen.fates.keys():  # by the same rewrite
                    # What a node waited for goes with the edge, and so do all facts about that.
                    rights.append((lost & {CONTROL_EDGE} or lost, other, seen.way))
        else:
            break
    ranked = [
        ((true[fact], fact in cleared, len(lost), fact), right, way)
        for lost, right, way in rights
        for fact in lost - innocent
    ]
    for (*_, trigger), right, way in sorted(ranked, key=lambda entry: entry[0])[:3]:
        if runner.but(explain=False).run(right.item).verdict.ok:  # on other feeds too
            name = Named(trigger, families(wrong), right.item, way, frozenset(facts(right)))
            return wrong.item, name
    return wrong.item, None


def _oddness(true: dict[str, int], cleared: Set[str]) -> tuple[int, int]:
    return len(true.keys() - cleared), sum(rank != USUAL for rank in true.values())


def _touched(item: GrapplerItem, result: Result) -> set[str]:
    if result.report is None:
        return set()
    ops = {node.name: node.op for node in item.graph.node}
    return {name for name in firing(item, result.report).fates if ops[name] != "Identity"}

"""Names what sets a failing graph apart from a graph that the pass rewrites rightly."""

import time
from collections import Counter
from collections.abc import Set
from itertools import cycle
from typing import NamedTuple

from grapple.aiming.facts import USUAL, facts, families
from grapple.aiming.firing import firing
from grapple.errors import GrappleError
from grapple.model.item import GrapplerItem
from grapple.ops.sampling import Draw
from grapple.targets.checking import Result, Runner
from grapple.verifier.verdict import Verdict
from grapple.yielders.extraction import Recorded
from grapple.yielders.generator.menu import Menu
from grapple.yielders.mutants import UNDOING, mutant

_PATIENCE, _TRIES_PER_DIFFERENCE, _MAX_OPS, _SECONDS = 400, 3, 40, 15


class Named(NamedTuple):
    trigger: str
    families: frozenset[str]  # of the failing graph's ops
    right: GrapplerItem  # the same without the trigger
    way: str  # in which the pass fires on that
    cleared: frozenset[str]  # its facts


def named(
    runner: Runner, item: GrapplerItem, verdict: Verdict, cleared: Set[str]
) -> tuple[GrapplerItem, Named | None]:
    """Also gives the item, which fails as before and may have become plainer.

    `cleared` are the facts of other graphs that the pass got right.
    """
    quick, d, menu = runner.replaying(verdict), Draw(0), Menu()
    try:
        wrong = Recorded(item)
    except GrappleError:
        return item, None
    if len(wrong.working) > _MAX_OPS or not wrong.runs:
        return item, None
    true, touched = facts(wrong), _touched(item, quick.run(item))
    tried, idle = Counter[frozenset[str]](), 0
    found: list[tuple[tuple[bool, int, int, str], Recorded, str]] = []
    deadline = time.monotonic() + _SECONDS
    for change in cycle(UNDOING):
        if (idle := idle + 1) > _PATIENCE or time.monotonic() > deadline:
            break
        if (other := mutant(wrong, menu, d.random, [change], most=1)) is None:
            continue
        now = facts(other)
        lost, gained = frozenset(true.keys() - now), now.keys() - true
        if not lost or len(gained) > len(lost) or tried[lost] == _TRIES_PER_DIFFERENCE:
            continue
        tried[lost] += 1
        result = quick.run(other.item)
        if result.verdict.kind == verdict.kind and result.verdict.crashed_at == verdict.crashed_at:
            is_no_larger = len(other.nodes) <= len(wrong.nodes)
            is_plainer = gained <= cleared and (lost - cleared or not gained)
            if is_plainer and is_no_larger and other.hazards <= wrong.hazards:
                wrong, true, touched = other, now, _touched(other.item, result)
                tried, found, idle = Counter(), [], 0
        elif result.verdict.ok and result.report and result.changed:
            seen = firing(other.item, result.report)
            is_same_rewrite = touched & other.nodes.keys() <= seen.fates.keys()
            if is_same_rewrite and runner.but(explain=False).run(other.item).verdict.ok:
                tried[lost] = _TRIES_PER_DIFFERENCE
                for fact in lost:
                    if true[fact] != USUAL or (cleared and fact not in cleared):
                        rank = fact in cleared, true[fact], len(lost), fact
                        found.append((rank, other, seen.way))
    if not found:
        return wrong.item, None
    (*_, trigger), right, way = min(found, key=lambda entry: entry[0])
    return wrong.item, Named(trigger, families(wrong), right.item, way, frozenset(facts(right)))


def _touched(item: GrapplerItem, result: Result) -> set[str]:
    if result.report is None:
        return set()
    ops = {node.name: node.op for node in item.graph.node}
    return {name for name in firing(item, result.report).fates if ops[name] != "Identity"}

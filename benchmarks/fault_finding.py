"""How many items it takes to catch each deliberately faulty pass.

    python -m benchmarks.fault_finding [NAME ...] [--seed N] [--plain]
    python -m benchmarks.fault_finding --shrink [NAME ...]

The items are aimed at each pass, and with `--plain` they are random. `--shrink` finds each fault
through Hypothesis, and counts the nodes of the shrunk item. Each fails if one of the goals that it
prints is missed.
"""

import argparse
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from hypothesis import HealthCheck, Phase, given, settings

import grapple
from benchmarks.faulty_passes import FAULTY, LEGAL
from benchmarks.faulty_passes.catalog import Pass
from benchmarks.verdict_rates import met
from grapple import strategies
from grapple.aiming.corpus import Corpus
from grapple.aiming.pool import explored
from grapple.aiming.reading import read
from grapple.aiming.seeds import Seeds
from grapple.model.item import GrapplerItem
from grapple.targets.checking import Runner
from grapple.targets.running import check_of
from grapple.testing import assert_preserves
from grapple.verifier.verdict import Verdict
from grapple.yielders import RandomGraphYielder

ITEMS = 2000
GOAL_SHARE = 0.95
GOAL_NODES = 8


def judge(run: Pass, item: GrapplerItem, engine: str = "reference") -> Verdict | None:
    """The verdict on a pass, or None if it left the graph alone."""
    copy = item.copy()
    try:
        after = run(copy)
    except Exception as error:
        return Verdict("crash", f"{type(error).__name__}: {error}")
    return None if after.graph == item.graph else grapple.verify(item, after, engine, explain=False)


def first_fault(run: Pass, items: Iterable[GrapplerItem]) -> tuple[int, int, Verdict | None]:
    """How many items were tried, how many of those the pass changed, and the fault if any."""
    tried = fired = 0
    for tried, item in enumerate(items, 1):
        verdict = judge(run, item)
        if verdict is not None:
            fired += 1
            if verdict.is_fault:
                return tried, fired, verdict
    return tried, fired, None


def verdicts(run: Pass, items: Iterable[GrapplerItem]) -> dict[int, Verdict]:
    """By index, for the items that the pass changed."""
    return {i: v for i, item in enumerate(items) if (v := judge(run, item)) is not None}


def aimed(run: Pass, seed: int) -> tuple[int, int, Verdict | None]:
    """How many items were tried, how many calls of the pass those took, and the fault if any."""
    check, corpus = check_of(run), Corpus()
    seeds = Seeds(RandomGraphYielder(seed), read(check.target.python()))
    found = islice(explored(Runner(check), seeds, corpus), ITEMS)
    faults = ((tried, verdict) for tried, (_, verdict) in enumerate(found, 1) if verdict.is_fault)
    tried, fault = next(faults, (ITEMS, None))
    return tried, corpus.calls["all"], fault


def aiming(names: Sequence[str], seed: int) -> dict[str, bool]:
    print(f"{'pass':32}{'items':>6}{'calls':>7}  verdict")
    costs, alarms = [], 0
    for name in names:
        tried, calls, fault = aimed(FAULTY[name].run if name in FAULTY else LEGAL[name], seed)
        costs += [(tried, calls)] * (fault is not None and name in FAULTY)
        alarms += fault is not None and name in LEGAL
        result = ("MISSED" if name in FAULTY else "legal") if fault is None else fault.kind
        print(f"{name:32}{tried:6}{calls:7}  {result}", flush=True)
    faulty = len(FAULTY.keys() & names)
    items, calls = map(statistics.median_high, zip(*costs or [(0, 0)]))
    return {
        f"98% caught in {ITEMS} items ({len(costs)} of {faulty})": len(costs) >= 0.98 * faulty,
        f"a median of at most 20 items ({items}, which took {calls} calls)": items <= 20,
        f"no alarm on a legal pass ({alarms})": not alarms,
    }


def shrunk(run: Pass) -> GrapplerItem | None:
    """The failing item that Hypothesis ends on, or None if it finds none."""
    failing: list[GrapplerItem] = []

    @settings(
        max_examples=ITEMS,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(strategies.items())
    def preserves(item: GrapplerItem) -> None:
        try:
            assert_preserves(run, item)
        except AssertionError:
            failing.append(item)
            raise

    try:
        preserves()
    except AssertionError:
        return failing[-1]  # Hypothesis runs its smallest example once more, to report it.
    return None


def catching(names: Sequence[str], seed: int) -> dict[str, bool]:
    items = list(islice(RandomGraphYielder(seed), ITEMS))
    goals = {}
    if faulty := [name for name in names if name in FAULTY]:
        print(f"{'faulty pass':32}{'items':>6}{'fired':>7}  verdict")
        caught = 0
        for name in faulty:
            tried, fired, fault = first_fault(FAULTY[name].run, items)
            caught += fault is not None
            result = f"MISSED: {FAULTY[name].run.__doc__}" if fault is None else fault.kind
            print(f"{name:32}{tried:6}{fired:7}  {result}", flush=True)
        share = caught / len(faulty)
        goal = f"{GOAL_SHARE:.0%} caught in {ITEMS} items ({caught} of {len(faulty)}, {share:.1%})"
        goals[goal] = share >= GOAL_SHARE
    if legal := [name for name in names if name in LEGAL]:
        print(f"{'legal pass':32}{'fired':>6}{'rounding':>10}{'inconclusive':>14}{'alarms':>8}")
        total = 0
        for name in legal:
            found = verdicts(LEGAL[name], items)
            kinds = Counter(verdict.kind for verdict in found.values())
            alarms = {index: verdict for index, verdict in found.items() if verdict.is_fault}
            total += len(alarms)
            counts = f"{len(found):6}{kinds['rounding']:10}{kinds['inconclusive']:14}"
            print(f"{name:32}{counts}{len(alarms):8}", flush=True)
            for index, verdict in alarms.items():
                print(f"  items[{index}]: {verdict.kind}: {verdict.message}")
        goals[f"no alarm on a legal pass ({total})"] = not total
    return goals


def shrinking(names: Sequence[str]) -> dict[str, bool]:
    print(f"{'faulty pass':32}{'nodes':>6}")
    sizes = []
    for name in names:
        item = shrunk(FAULTY[name].run)
        if item is not None:
            sizes.append(len(item.graph.node))
        print(f"{name:32}{'MISSED' if item is None else sizes[-1]:>6}", flush=True)
    if not sizes:
        return {"a fault to shrink": False}
    median = statistics.median(sizes)
    found = f"{median:g}, over the {len(sizes)} of {len(names)} faults that were found"
    return {f"a median of at most {GOAL_NODES} nodes ({found})": median <= GOAL_NODES}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="passes to run; all by default")
    parser.add_argument("--plain", action="store_true", help="random items, aimed at nothing")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--seed", type=int, default=0, help="of the random items")
    mode.add_argument("--shrink", action="store_true", help="find and shrink through Hypothesis")
    options = parser.parse_args(arguments)
    known = list(FAULTY) if options.shrink else [*FAULTY, *LEGAL]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"unknown pass {unknown[0]!r}; choose from {', '.join(known)}")
    names = options.names or known
    measure = catching if options.plain else aiming
    return 0 if met(shrinking(names) if options.shrink else measure(names, options.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())

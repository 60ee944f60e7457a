"""How time and memory grow with a graph: `python -m benchmarks.scaling [WORK ...]`.

Each work runs on staged graphs of 10,000 and 100,000 nodes, in a new process. Its memory is how far
it raises the peak RSS, its input included. Figures are medians of three turns. The exit status is 1
if a goal is missed.
"""

import argparse
import cProfile
import pstats
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

import grapple
from benchmarks.measuring import apart, campaign_arguments, duration, hardware
from grapple.loading.models import load_unchecked
from grapple.model.item import GrapplerItem
from grapple.passes import BUILT_IN
from grapple.yielders import TrivialTestGraphInputYielder

SIZES = (10_000, 100_000)
WIDTHS = {"deep": 1, "deep-4": 4, "wide": None}  # None is one stage of all the nodes.
WORKS = ("yield", "load", *BUILT_IN, "evaluate", "verify")
_WARM_UP_SIZE = 40
_TURNS = 3
_MAX_GROWTH = 13
_MAX_RSS = 10**9
_MAX_LIVE_TENSORS = 4
_MAX_CAMPAIGN_GROWTH = 1.1


class Cost(NamedTuple):
    seconds: float
    added_bytes: int
    peak_bytes: int


def _staged(shape: str, size: int) -> GrapplerItem:
    width = WIDTHS[shape] or size
    return next(iter(TrivialTestGraphInputYielder(size // width, width, unary_op="Sign")))


def _path(folder: str, shape: str, size: int) -> Path:
    return Path(folder, f"{shape}-{size}.pb")


def _save_items(folder: str, shape: str) -> None:
    for size in (_WARM_UP_SIZE, *SIZES):
        grapple.save(_staged(shape, size), _path(folder, shape, size))


def _with_identity(item: GrapplerItem) -> GrapplerItem:
    """An equivalent graph of full size, which differs from its first stage on."""
    graph = deepcopy(item.graph)
    for node in graph.node:
        if node.input[:1] == ["x"]:
            node.input[0] = "same"
    same = graph.node.add(name="same", op="Identity", input=["x"])
    same.attr["T"].CopyFrom(graph.node[-2].attr["T"])
    return item.with_graph(graph)


def _prepared(work: str, folder: str, shape: str, size: int) -> Callable[[], object]:
    if work == "yield":
        return partial(_staged, shape, size)
    if work == "load":
        return partial(grapple.load, _path(folder, shape, size))
    item = load_unchecked(_path(folder, shape, size))
    if work == "verify":
        return partial(grapple.verify, item, _with_identity(item))
    return partial(grapple.evaluate if work == "evaluate" else BUILT_IN[work], item)


def _peak_rss() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _cost(work: str, folder: str, shape: str, size: int) -> Cost:
    _prepared(work, folder, shape, _WARM_UP_SIZE)()  # Imports would hide the growth.
    before = psutil.Process().memory_info().rss
    run = _prepared(work, folder, shape, size)
    start = time.process_time()
    run()
    return Cost(time.process_time() - start, _peak_rss() - before, _peak_rss())


def _say(text: str, met: bool) -> bool:
    print(f"{text}  {'met' if met else 'missed'}", flush=True)
    return met


def _check_growth(work: str, folder: str, shape: str) -> bool:
    turns = [[apart(partial(_cost, work, folder, shape, n)) for n in SIZES] for _ in range(_TURNS)]
    small, large = (Cost(*map(median, zip(*costs))) for costs in zip(*turns))
    slower, larger = large.seconds / small.seconds, large.added_bytes / small.added_bytes
    return _say(
        f"{shape:8}{work:17}{duration(small.seconds):>11}{duration(large.seconds):>11}"
        f"{slower:8.1f}{small.added_bytes / 1e6:8.0f}{large.added_bytes / 1e6:9.0f}{larger:8.1f}"
        f"{large.peak_bytes / 1e6:8.0f}",
        max(slower, larger) <= _MAX_GROWTH and large.peak_bytes <= _MAX_RSS,
    )


def _profile(work: str, folder: str, shape: str) -> None:
    run = _prepared(work, folder, shape, SIZES[-1])
    with cProfile.Profile() as profile:
        run()
    pstats.Stats(profile).sort_stats("tottime").print_stats(10)


def check_graphs(works: list[str], shapes: list[str], profile: bool) -> bool:
    print(f"Goals: growth of at most {_MAX_GROWTH} times, and an RSS of {_MAX_RSS / 1e6:.0f} MB.")
    print(
        f"{'shape':8}{'work':17}{SIZES[0]:11,}{SIZES[1]:11,}{'growth':>8}"
        f"{'MB':>8}{'MB':>9}{'growth':>8}{'RSS':>8}"
    )
    all_met = True
    with TemporaryDirectory() as folder:
        for shape in shapes:
            apart(partial(_save_items, folder, shape))
            for work in works:
                all_met &= _check_growth(work, folder, shape)
                if profile:
                    apart(partial(_profile, work, folder, shape))
    return all_met


def check_freeing() -> bool:
    stages = 100
    item = next(iter(TrivialTestGraphInputYielder(stages, 1, 4_000_000, unary_op="Sign")))
    grapple.evaluate(item)
    tracemalloc.start()  # NumPy reports its arrays to it.
    grapple.evaluate(item)
    tensors = tracemalloc.get_traced_memory()[1] / item.feed["x"].nbytes
    tracemalloc.stop()
    return _say(
        f"A chain of {stages} tensors of 16 MB peaks at {tensors:.1f}; goal {_MAX_LIVE_TENSORS}",
        tensors <= _MAX_LIVE_TENSORS,
    )


def check_campaign(count: int, out: str | None) -> bool:
    samples: list[tuple[int, int]] = []
    with TemporaryDirectory() as folder:
        command = [sys.executable, *campaign_arguments(out or folder, count, jobs=2)]
        campaign = psutil.Popen(command)
        while campaign.poll() is None:
            with suppress(psutil.NoSuchProcess):
                workers = sum(c.memory_info().rss for c in campaign.children(recursive=True))
                samples.append((campaign.memory_info().rss, workers))
            time.sleep(0.2)
    if campaign.returncode not in (0, 1):  # 1 is for findings.
        sys.exit(f"the campaign failed with status {campaign.returncode}")
    if len(samples) < 10:
        sys.exit("the campaign was too short to sample; give --campaign more items")
    print(f"Peak RSS in MB, in each tenth of the time of a campaign of {count:,} items:")
    all_met = campaign.returncode == 0
    for name, sizes in zip(("coordinator", "workers"), zip(*samples)):
        peaks = [max(sizes[len(sizes) * i // 10 : len(sizes) * (i + 1) // 10]) for i in range(10)]
        growth = max(peaks[2:]) / peaks[1]  # The first tenth is for start-up.
        all_met &= _say(
            f"{name:12}{''.join(f'{peak / 1e6:5.0f}' for peak in peaks)}"
            f"  growth {growth:.2f}; goal {_MAX_CAMPAIGN_GROWTH}",
            growth <= _MAX_CAMPAIGN_GROWTH,
        )
    return all_met


def main() -> int:
    known = [*WORKS, "freeing"]
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(known))
    parser.add_argument("--shape", action="append", choices=WIDTHS, help="only this shape")
    parser.add_argument("--profile", action="store_true", help="also profile the larger size")
    parser.add_argument("--campaign", type=int, metavar="N", help="only a campaign of N items")
    parser.add_argument("--out", metavar="DIR", help="keep that campaign's folder here")
    options = parser.parse_args()
    chosen = options.works or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"unknown work {unknown[0]!r}; choose from {', '.join(known)}")
    print(hardware(), flush=True)
    if options.campaign is not None:
        return 0 if check_campaign(options.campaign, options.out) else 1
    all_met = "freeing" not in chosen or apart(check_freeing)
    if works := [name for name in chosen if name in WORKS]:
        all_met &= check_graphs(works, options.shape or list(WIDTHS), options.profile)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

"""Measures grapple beside its peers: `python -m benchmarks.speed [ROW ...]`.

Times are CPU time for one unit of work, children included, except in the row `jobs`, which goes by
the clock. The ratio is the peer's time over ours, so more is better, and the goal is its least
value. The exit status is 1 if a goal is missed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.measuring import Figures, apart, duration, hardware
from benchmarks.peers import fuzzing, kernels, whole_runs

_TENSORFLOW = ("tensorflow",)
_NNSMITH = ("tensorflow", "nnsmith")


class Row(NamedTuple):
    measure: Callable[[], list[Figures]]
    peer: str
    goal: float
    needs: tuple[str, ...] = ()


ROWS = {
    "generate-10": Row(partial(fuzzing.generating, 10), "NNSmith", 30, _NNSMITH),
    "generate-30": Row(partial(fuzzing.generating, 30), "NNSmith", 75, _NNSMITH),
    "loop": Row(fuzzing.loop_with_our_passes, "NNSmith's loop", 10, _NNSMITH),
    "loop-grappler": Row(fuzzing.loop_with_grappler, "NNSmith's loop", 5, _NNSMITH),
    "evaluate": Row(kernels.evaluating, "TensorFlow", 10, _TENSORFLOW),
    "evaluate-new": Row(kernels.evaluating_new_graphs, "TensorFlow", 1, _TENSORFLOW),
    "step-run": Row(kernels.power_step_by_run, "TensorFlow", 5, _TENSORFLOW),
    "step-callable": Row(kernels.power_step_by_callable, "TensorFlow", 1, _TENSORFLOW),
    "training": Row(kernels.training, "TensorFlow", 0.75, _TENSORFLOW),
    "sdca-small": Row(partial(kernels.sdca, "small"), "TensorFlow", 1 / 5, _TENSORFLOW),
    "sdca-large-dense": Row(partial(kernels.sdca, "large-dense"), "TensorFlow", 1 / 2, _TENSORFLOW),
    "sdca-large-sparse": Row(
        partial(kernels.sdca, "large-sparse"), "TensorFlow", 1 / 2, _TENSORFLOW
    ),
    "pipeline": Row(whole_runs.pipeline, "Grappler", 1, _TENSORFLOW),
    "start-up": Row(whole_runs.start_up, "import numpy", 1 / 4),
    "jobs": Row(whole_runs.jobs, "--jobs 1", 1.7),
}


def _line(name: str, ours: float, peer: float) -> str:
    return f"{name:20}{duration(ours):>11}{duration(peer):>11}{peer / ours:9.2f}"


def _report(name: str, row: Row, parts: list[Figures]) -> bool:
    ours = geometric_mean(part.ours for part in parts)
    peer = geometric_mean(part.peer for part in parts)
    met = peer / ours >= row.goal
    print(f"{_line(name, ours, peer)}{row.goal:7g}  {'met' if met else 'missed':8}{row.peer}")
    for part in parts:
        if part.label:
            print(_line(f"  {part.label}", part.ours, part.peer))
    return met


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"unknown row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    print(hardware())
    print(f"{'row':20}{'ours':>11}{'peer':>11}{'ratio':>9}{'goal':>7}", flush=True)
    all_met = True
    for name in names:
        row = ROWS[name]
        if missing := [module for module in row.needs if not find_spec(module)]:
            print(f"{name:20}skipped: {missing[0]} isn't installed; see the `benchmarks` extra")
            continue
        # TensorFlow's first Session fixes the thread count of a process, so rows can't share one.
        # A single row stays in this one, where a profiler can see it.
        all_met &= _report(name, row, row.measure() if len(names) == 1 else apart(row.measure))
        sys.stdout.flush()
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

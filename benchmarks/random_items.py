"""Whether default random items are valid, and how much of real Grappler they provoke.

    python -m benchmarks.random_items validity [--count 1000] [--seed N]
    python -m benchmarks.random_items grappler [--count 2000] [--seed N]

Both need TensorFlow. Each fails if one of the goals that it prints is missed.
"""

import argparse
import sys
from collections import Counter
from contextlib import closing
from itertools import islice

import numpy as np

import grapple
from benchmarks.grappler_stages import STAGES, provoked
from benchmarks.verdict_rates import met
from grapple.engines.bridge import tensorflow
from grapple.model.dtypes import Array, is_inexact
from grapple.model.item import GrapplerItem
from grapple.model.nodes import all_node_defs
from grapple.targets.worker import Died, Worker
from grapple.verifier.agreement import check_engines
from grapple.yielders import RandomGraphYielder


def _has_finite(output: Array) -> bool:
    return bool(np.isfinite(output).any() if is_inexact(output.dtype) else output.size)


def validity(items: list[GrapplerItem]) -> bool:
    refused = agreed = blank = 0
    for item in items:
        try:
            blank += not any(map(_has_finite, grapple.evaluate(item, "tensorflow")))
        except grapple.GrappleError as error:
            refused += 1
            print(f"{item.id}: {error}")
            continue
        verdict = check_engines(item)
        agreed += verdict.ok
        if not verdict.ok:
            print(f"{item.id}: {verdict.kind}: {verdict.message}")
    ops = {node.op for item in items for node in all_node_defs(item.graph)}
    print(f"{sum(len(item.graph.node) for item in items) / len(items):.0f} nodes an item")
    return met(
        {
            f"TensorFlow runs all ({len(items) - refused} of {len(items)})": not refused,
            f"the engines agree on 99% ({agreed})": agreed >= 0.99 * len(items),
            f"150 op types ({len(ops)})": len(ops) >= 150,
            f"under 10% without a finite output ({blank})": blank < 0.1 * len(items),
        }
    )


def grappler(items: list[GrapplerItem]) -> bool:
    changed, failed, stages = 0, 0, Counter[str]()
    with closing(Worker(tensorflow)) as worker:
        for item in items:
            try:
                is_changed, fired = worker.call(provoked, item, seconds=60)
            except (Died, grapple.GrappleError) as error:
                print(f"{item.id}: {str(error)[:150]}")
                failed += 1
                continue
            changed += is_changed
            stages.update(fired)
    print(f"{'stage':24}{'items':>6}")
    for name in STAGES:
        print(f"{name:24}{stages[name]:6}")
    print(f"Not counted, as Grappler failed or gave an invalid graph: {failed}")
    return met(
        {
            f"90% changed ({changed} of {len(items)})": changed >= 0.9 * len(items),
            f"24 of {len(STAGES)} stages fire ({len(stages)})": len(stages) >= 24,
        }
    )


def main() -> int:
    parts = {"validity": (validity, 1000), "grappler": (grappler, 2000)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    measure, count = parts[given.part]
    return 0 if measure(list(islice(RandomGraphYielder(given.seed), given.count or count))) else 1


if __name__ == "__main__":
    sys.exit(main())

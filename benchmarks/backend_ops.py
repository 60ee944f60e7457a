"""Learns which ops a back end has, and for which dtypes, by trying each alone.

python -m benchmarks.backend_ops xla  # prints each verdict, and rewrites backends/takes/xla.txt
"""

import sys
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import numpy as np

import grapple.backends
from grapple.model import dtypes
from grapple.model.dtypes import DType
from grapple.model.item import GrapplerItem
from grapple.ops import Op
from grapple.targets.running import check_of, runner_for
from grapple.yielders.generator.menu import Menu
from grapple.yielders.generator.operands import Picker

DTYPES = "float32 float16 float64 bfloat16 complex64 int32 int64 int8 uint8 bool"
TRIES = 2


def alone(record: Op, dtype: DType, menu: Menu) -> Iterator[GrapplerItem]:
    """Items of that op on an input, since a back end may fold an op that it can't run."""
    for seed in range(12):
        p = Picker(menu, f"{record.name} {dtype} {seed}")
        p.main_dtype = dtype
        with np.errstate(all="ignore"):
            results = p.grow(record, None)
            item = p.builder.finish() if results else None
        names = {node.op for node in item.graph.node} if item else set()
        if item and item.feed and names <= {record.name, "Const", "Placeholder", "Identity"}:
            yield item


def main(name: str) -> None:
    rows = []
    with runner_for(check_of(name, extra_feeds=0, explain=False), seconds=20) as runner:
        packages = ["tensorflow-cpu", *runner.check.target.packages(runner.remote)]
        menu = Menu(None, runner.remote(runner.check.target.generating)["dtypes"], [])
        for record in menu.ops:
            taken = []
            for dtype in (t for t in menu.dtypes_of(record) if dtypes.name(t) in DTYPES.split()):
                for item in islice(alone(record, dtype, menu), TRIES):
                    verdict = runner.run(item).verdict
                    print(record.name, dtypes.name(dtype), verdict.kind, verdict.message, sep="\t")
                    if verdict.kind != "unsupported":
                        taken.append(dtypes.name(dtype))
                        break
            rows += [" ".join([record.name, *taken])] * bool(taken)
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    table = Path(grapple.backends.__file__).with_name("takes") / f"{name}.txt"
    table.write_text("\n".join([f"# Written by benchmarks.backend_ops, on {versions}.", *rows, ""]))


if __name__ == "__main__":
    main(sys.argv[1])

"""What users wait for, each row beside its yardstick: `python -m benchmarks.waits [ROW ...]`.

Times are CPU time. Some rows run the code of the first release too, which git supplies.
The Keras models are built by `../shared/modern_models.py`, once if `--models` names a folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import grapple
from benchmarks.measuring import compare, cpu_time, hardware, once
from grapple.engines.bridge import tensorflow, unoptimized_config
from grapple.expr import const, item, op, placeholder
from grapple.model.item import GrapplerItem
from grapple.yielders import RandomGraphYielder

ROOT, RELEASE = Path(__file__).parents[1], "88d40d3"
CNNS = ("mnv3", "mnv3_224", "effb0", "resnet50", "convnext")
FAULTS = """
def wrong_epsilon(item):
    for node in item.graph.node:
        if node.op == "Const" and node.name.endswith("conv_5_depthwise_bn/batchnorm/add/y"):
            node.attr["value"].tensor.float_val[0] *= 100
    return item

def neg_to_abs(item):
    for node in item.graph.node:
        node.op = "Abs" if node.op == "Neg" and node.attr["T"].type == 1 else node.op
    return item

def swapped_sub(item):
    for node in item.graph.node:
        if node.op == "Sub":
            node.input[:2] = node.input[1], node.input[0]
    return item
"""
PROPERTY = """
import sys, time
from hypothesis import given, seed, settings
import faults
from grapple import strategies
from grapple.testing import assert_preserves

failures = []

@seed(int(sys.argv[2]))
@settings(deadline=None, database=None, max_examples=1000)
@given(strategies.items())
def check(before):
    try:
        assert_preserves(getattr(faults, sys.argv[1]), before)
    except AssertionError:
        failures.append(time.process_time())
        raise

try:
    check()
except (AssertionError, ExceptionGroup):
    print(time.process_time() - failures[0])
"""
VERIFY = """
import sys, time, grapple
before = grapple.load(sys.argv[1])
after, start = grapple.optimize(before), time.process_time()
assert grapple.verify(before, after).ok
print(time.process_time() - start)
"""
# Not `ru_maxrss`, which a process inherits from its parent.
PEAK = """
import re, sys, grapple.cli
try:
    grapple.cli.main(sys.argv[1:])
finally:
    print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**20)
"""


class Figure(NamedTuple):
    label: str
    ours: float
    yardstick: float
    most: float  # for their ratio


class Bench(NamedTuple):
    scratch: Path
    models: Path

    def model(self, name: str) -> Path:
        if not (self.models / f"{name}.pb").exists():
            self.python(ROOT, ROOT.parent / "shared/modern_models.py", self.models, name)
        return self.models / f"{name}.pb"

    def release(self) -> Path:
        if not (folder := self.scratch / RELEASE).exists():
            folder.mkdir()
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
            subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        return folder

    def python(self, code: Path, *words: object, status: int = 0, **variables: str) -> str:
        usual = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=self.scratch,
            env=usual | {"PYTHONPATH": str(code)} | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode != status:
            raise RuntimeError(done.stderr)
        return done.stdout


def _on_tensorflow(*items: GrapplerItem) -> None:
    tf = tensorflow().compat.v1
    for each in items:
        with tf.Graph().as_default(), tf.Session(config=unoptimized_config()) as session:
            tf.import_graph_def(tf.GraphDef.FromString(each.graph.SerializeToString()), name="")
            feed = {f"{name.partition(':')[0]}:0": x for name, x in each.feed.items()}
            session.run([f"{name.partition(':')[0]}:0" for name in each.fetch], feed)


def _verifying(before: GrapplerItem, after: GrapplerItem, is_right: bool) -> None:
    verdict = grapple.verify(before, after)
    assert verdict.ok if is_right else verdict.kind == "value", verdict


def cnns(bench: Bench, is_right: bool) -> Iterator[Figure]:
    """The default pipeline's result, or the same after one epsilon has grown 1,000 times."""
    for name in CNNS:
        before = grapple.load(bench.model(name))
        after = before.copy()
        epsilons = [n for n in after.graph.node if n.op == "Const" and n.name.endswith("add/y")]
        epsilons[len(epsilons) // 2].attr["value"].tensor.float_val[0] *= 1 if is_right else 1000
        after = grapple.optimize(after)
        ours, theirs = (
            partial(_verifying, before, after, is_right),
            partial(_on_tensorflow, before, after),
        )
        theirs()
        yield Figure(name, *compare(once(ours), once(theirs), rounds=3)[:2], 5 if is_right else 8)


def threads(bench: Bench) -> Iterator[Figure]:
    for is_busy in False, True:
        with ExitStack() as cleanup:
            for _ in range((os.cpu_count() or 1) * is_busy):
                spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                cleanup.enter_context(spinner)
                cleanup.callback(spinner.kill)
            run = partial(bench.python, ROOT, "-c", VERIFY, bench.model("resnet50"))
            times = float(run()), float(run(OPENBLAS_NUM_THREADS="1"))
        yield Figure("busy cores" if is_busy else "idle cores", *times, 1.3)


def failing_property(bench: Bench) -> Iterator[Figure]:
    for name in "neg_to_abs", "swapped_sub":
        ours, theirs = (
            np.mean([float(bench.python(code, "-c", PROPERTY, name, seed)) for seed in range(8)])
            for code in (ROOT, bench.release())
        )
        yield Figure(name, float(ours), float(theirs), 1 / 3)


def reducing(bench: Bench) -> Iterator[Figure]:
    """The whole command, by the clock: the CPU time of a worker that was killed is lost."""
    words = ["-m", "grapple", "reduce", bench.model("mnv3"), "--target", "faults.py:wrong_epsilon"]
    times = []
    for number, code in enumerate((ROOT, bench.release())):
        start = time.perf_counter()
        bench.python(code, *words, "-o", f"finding{number}", status=1)
        times.append(time.perf_counter() - start)
    yield Figure("mnv3, by the clock", *times, 1 / 3)


def growth(bench: Bench) -> Iterator[Figure]:
    def seconds(size: int, count: int) -> float:
        items = [RandomGraphYielder(19, size)[index] for index in range(count)]
        pairs = [(each, grapple.optimize(each)) for each in items]
        return cpu_time(lambda: len([grapple.verify(*pair) for pair in pairs])).seconds / count

    seconds(30, 20)
    yield Figure("3,000 ops to 300", seconds(3000, 6), seconds(300, 20), 13)


def memory(bench: Bench) -> Iterator[Figure]:
    """In GiB. Each of 30 dense layers has a scale for `optimize` to fold into its weights."""
    rng, y = np.random.default_rng(0), placeholder("x", [1, 2048])
    for _ in range(30):
        weights = const(rng.standard_normal((2048, 2048), np.float32) / 45)
        y = op.Tanh(op.BiasAdd(y @ weights * 1.1, rng.standard_normal(2048, np.float32)))
    grapple.save(item(y), bench.scratch / "large.pb")
    ours, theirs = (
        float(bench.python(code, "-c", PEAK, "optimize", "large.pb", "-o", "optimized.pb"))
        for code in (ROOT, bench.release())
    )
    yield Figure("GiB, 500 MB of weights", ours, theirs, 2 / theirs)


ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "legal": partial(cnns, is_right=True),
    "fault": partial(cnns, is_right=False),
    "threads": threads,
    "property": failing_property,
    "reduce": reducing,
    "growth": growth,
    "memory": memory,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.waits", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--models", type=Path)
    given, missed = parser.parse_args(), False
    print(hardware(), f"{'row':34}{'ours':>8}{'yardstick':>10}{'ratio':>8}{'most':>7}", sep="\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), (given.models or Path(scratch)).resolve())
        (bench.scratch / "faults.py").write_text(FAULTS)
        for name in given.rows or ROWS:
            for label, ours, yardstick, most in ROWS[name](bench):
                missed |= (is_over := ours > most * yardstick)
                numbers = f"{ours:8.2f}{yardstick:10.2f}{ours / yardstick:8.2f}{most:7.2f}"
                print(f"{name:10}{label:24}{numbers}  {'missed' if is_over else 'met'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

"""Times two sides of a comparison in turns, so that a change in the machine's load hits both."""

import gc
import os
import platform
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import psutil

T = TypeVar("T")
# Does some work, and gives how many units of it were completed.
Batch: TypeAlias = Callable[[], int]

_BATCH_SECONDS = 0.1


class Figures(NamedTuple):
    """Seconds for one unit of work."""

    ours: float
    peer: float
    label: str = ""  # where a row has several parts


class Sample(NamedTuple):
    seconds: float
    units: int


def _children_seconds() -> float:
    """The CPU time of all descendants, running or ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = ended.ru_utime + ended.ru_stime
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def cpu_time(batch: Batch) -> Sample:
    children = _children_seconds()
    start = time.process_time()
    units = batch()
    own = time.process_time() - start
    return Sample(own + _children_seconds() - children, units)


def clock_time(batch: Batch) -> Sample:
    start = time.perf_counter()
    units = batch()
    return Sample(time.perf_counter() - start, units)


def median(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds / sample.units for sample in samples)


def mean(samples: list[Sample]) -> float:
    """For random items. A median would hide the slow ones, which a fuzzer has to pay for."""
    return sum(sample.seconds for sample in samples) / sum(sample.units for sample in samples)


def compare(
    ours: Batch,
    peer: Batch,
    rounds: int = 9,
    timer: Callable[[Batch], Sample] = cpu_time,
    summary: Callable[[list[Sample]], float] = median,
) -> Figures:
    # Otherwise each full collection would walk all that importing TensorFlow left behind.
    gc.collect()
    gc.freeze()
    our_samples: list[Sample] = []
    peer_samples: list[Sample] = []
    turns = [(ours, our_samples), (peer, peer_samples)]
    for _ in range(rounds):
        for batch, samples in turns:
            samples.append(timer(batch))
        turns.reverse()
    return Figures(summary(our_samples), summary(peer_samples))


def once(work: Callable[[], object]) -> Batch:
    def batch() -> int:
        work()
        return 1

    return batch


def repeated(step: Callable[[], object]) -> Batch:
    """Warms `step` up. The batch repeats it for long enough to time, and at least once."""
    step()

    def batch() -> int:
        count, end = 0, time.perf_counter() + _BATCH_SECONDS
        while not count or time.perf_counter() < end:
            step()
            count += 1
        return count

    return batch


def apart(work: Callable[[], T]) -> T:
    """Runs `work` in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def campaign_arguments(folder: str, count: int, jobs: int) -> list[str]:
    options = {"target": "default", "out": folder, "count": count, "jobs": jobs}
    return ["-m", "grapple", "fuzz", *(f"--{name}={value}" for name, value in options.items())]


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{next(models, platform.machine())}, {cores} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {version('numpy')}"
    )

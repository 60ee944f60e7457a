"""Runs a campaign: hands out ranges of items, and records what comes back."""

import hashlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grapple.errors import FileError, GrappleError
from grapple.files.reading import PathLike
from grapple.fuzzing import jobs
from grapple.fuzzing.causes import Cause
from grapple.fuzzing.folder import Entry, Folder, Summary, opened, read_known
from grapple.fuzzing.jobs import Job, Result, Settings
from grapple.fuzzing.schedule import Ledger
from grapple.targets.names import pipeline_of

DEFAULT_SECONDS = 60.0
_SAVE_EVERY = 1.0
_GRACE = 120.0  # for Dask's jobs to come back after the time is up


def fuzz(
    settings: Settings,
    out: PathLike,
    *,
    seconds: float | None = None,
    count: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    known: Iterable[PathLike] = (),
    on_progress: Callable[[Summary], None] = lambda summary: None,
    on_finding: Callable[[Entry], None] = lambda entry: None,
) -> Summary:
    """Fuzzes until `seconds` are spent or items 0 to `count` - 1 are done, counting earlier runs.

    `workers` defaults to the number of cores. With `scheduler`, Dask's workers do the work.
    """
    if seconds is None:
        seconds = DEFAULT_SECONDS if count is None else math.inf
    kinds, known_causes = len(jobs.yielder_for(settings).kinds), read_known(known)
    pipeline_of(settings.method.stages)  # A misspelt target fails before a folder is made.
    with (
        _pool(workers, scheduler) as (pool, slots),
        opened(Path(out), _identity(settings)) as folder,
    ):
        try:
            ledger = Ledger(kinds, count, folder.summary.done)
        except (ValueError, TypeError, IndexError) as error:
            raise FileError(f"can't go on with the campaign in {out}: {error}") from None
        campaign = _Campaign(folder, ledger, known_causes, on_finding)
        try:
            campaign.run(settings, seconds, pool, slots, on_progress)
        finally:
            campaign.save(everything=True)
        return folder.summary


def _identity(settings: Settings) -> dict[str, Any]:
    """What makes two commands the same campaign."""
    method = settings.method
    chosen = {
        "ops": settings.ops,
        "dtypes": settings.dtypes,
        "features": settings.features,
        "patterns": settings.patterns or None,
    }
    return {
        "target": method.name,
        "engine": method.engine,
        "tolerate": method.tolerate,
        "seed": settings.seed,
        "num_ops": settings.num_ops,
        **{key: names and sorted(names) for key, names in chosen.items()},
        "model": hashlib.sha256(settings.model).hexdigest() if settings.model else None,
    }


@contextmanager
def _pool(
    workers: int | None, scheduler: str | None
) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """An executor, and how many jobs it can run at the moment."""
    if scheduler is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        size = workers or cores or 1
        pool = ThreadPoolExecutor(size, "grapple-job")
        try:
            yield pool, lambda: size
        finally:
            jobs.interrupt_jobs()
            pool.shutdown(cancel_futures=True)
            jobs.close_workers()
        return
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise GrappleError("--scheduler needs Dask; install grapple's `dask` extra") from None
    try:
        get_address_host(scheduler)  # A Client would wait out its time on a malformed address.
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GrappleError(f"can't reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        # Dask runs a lost worker's job again elsewhere, and delivers each result once.
        yield (
            client.get_executor(pure=False),
            lambda: workers or max(sum(client.nthreads().values()), 1),
        )


class _Campaign:
    def __init__(
        self,
        folder: Folder,
        ledger: Ledger,
        known: list[Cause],
        on_finding: Callable[[Entry], None],
    ) -> None:
        self._folder, self._summary, self._ledger = folder, folder.summary, ledger
        self._known, self._on_finding = known, on_finding
        self._saved = 0.0
        for entry in self._summary.findings:
            self._classify(entry)

    def run(
        self,
        settings: Settings,
        seconds: float,
        pool: Executor,
        slots: Callable[[], int],
        on_progress: Callable[[Summary], None],
    ) -> None:
        summary = self._summary
        start = time.monotonic() - summary.seconds
        running: dict[Future[Result], range] = {}
        while True:
            left = seconds - summary.seconds
            for _ in range(slots() - len(running) if left > 0 else 0):
                if (indices := self._ledger.take()) is None:
                    break
                causes = tuple(Cause.parse(entry.cause) for entry in summary.findings)
                running[pool.submit(jobs.run_job, settings, Job(indices, left, causes))] = indices
            if not running:
                return
            finished, _ = wait(running, 0.5, FIRST_COMPLETED)
            summary.seconds = time.monotonic() - start
            for future in finished:
                with _uninterrupted():
                    self._record(running.pop(future), future.result())
            if left < -_GRACE and not any(future.running() for future in running):
                return  # These jobs wait for a Dask worker that may never come.
            on_progress(summary)

    def _record(self, indices: range, result: Result) -> None:
        summary, new = self._summary, []
        repeats = result.repeats.copy()
        for finding in result.findings:
            if self._entry_for(finding.cause) is None:
                new.append(self._classify(self._folder.add(finding)))
            else:
                repeats[finding.cause] += 1
        for cause, count in repeats.items():
            if (entry := self._entry_for(cause)) is not None:
                entry.count += count
        summary.verdicts += result.verdicts
        summary.rewritten += result.rewritten
        self._ledger.settle(indices, result, len(new))
        if new or time.monotonic() - self._saved > _SAVE_EVERY:
            self.save(everything=bool(new))
        for entry in new:
            self._on_finding(entry)

    def _entry_for(self, cause: Cause) -> Entry | None:
        return next((e for e in self._summary.findings if Cause.parse(e.cause).covers(cause)), None)

    def _classify(self, entry: Entry) -> Entry:
        if entry.category != "interpreter":
            is_known = any(cause.covers(Cause.parse(entry.cause)) for cause in self._known)
            entry.category = "known" if is_known else "fault"
        return entry

    def save(self, everything: bool) -> None:
        self._summary.done = self._ledger.done()
        self._folder.save_all() if everything else self._folder.save_state()
        self._saved = time.monotonic()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C, so that the counts and the ledger never disagree."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        signal.raise_signal(signal.SIGINT)

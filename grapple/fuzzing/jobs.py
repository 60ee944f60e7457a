"""A campaign's unit of work: a range of items, screened by a worker and then followed up."""

import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import grapple
from grapple.errors import GrappleError
from grapple.fuzzing import screening
from grapple.fuzzing.findings import Finding, investigate, investigate_engines, passing_fault
from grapple.fuzzing.screening import Screened, Settings
from grapple.fuzzing.summary import Tally, reason
from grapple.reducer.causes import Cause
from grapple.targets.checking import Runner
from grapple.targets.sources import Sources, new_sources
from grapple.targets.worker import Died, Worker

# A symptom that led to a known cause this often is no longer reduced, only counted.
_SETTLED_AFTER = 2


class Run(NamedTuple):
    """One run of a campaign. No worker outlives it, so none has the code of an earlier one."""

    id: str
    settings: Settings
    version: str
    environment: dict[str, str]


class Job(NamedTuple):
    indices: range
    seconds: float  # It stops early when these are up.
    causes: tuple[Cause, ...]  # found so far


@dataclass
class JobResult:
    tally: Tally = field(default_factory=Tally)  # of the job's indices, from the first
    rewrites: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    repeats: Counter[Cause] = field(default_factory=Counter)
    sources: Sources = field(default_factory=dict)  # the code that ran, if not given before


def start_runner(settings: Settings, environment: dict[str, str] | None = None) -> Runner:
    worker = Worker(settings.load, environment, settings.memory_limit << 20)
    return Runner(settings.check, worker, settings.timeout)


class Supervisor:
    """Has one worker process screen jobs, and investigates what that flags."""

    def __init__(self, run: Run, runner: Runner | None = None) -> None:
        self.run, self._settings = run, run.settings
        self._runner = runner or start_runner(run.settings, run.environment)
        assert self._runner.worker is not None
        self.worker = self._runner.worker
        self._history: dict[str, tuple[Cause, int]] = {}  # by symptom

    def do(self, job: Job) -> JobResult:
        deadline, result = time.monotonic() + job.seconds, JobResult()
        tally, pending = result.tally, list[Screened]()
        for done, index in enumerate(job.indices):
            if done and time.monotonic() > deadline:
                break
            pending = pending or self._screen(job.indices[done:], deadline - time.monotonic())
            screened = self._follow_up(pending.pop(0), index, job, result)
            tally.verdicts[screened.kind] += 1
            tally.rewritten += screened.changed
            tally.untouched += screened.kind == "identical" and not screened.changed
            tally.reasons.update([screened.reason] if screened.reason else [])
            result.rewrites |= screened.rewrites
            result.sources |= screened.sources
        for screened in pending:
            result.sources |= screened.sources
        return result

    def _is_settled(self, symptom: str) -> bool:
        needed = 1 if symptom.startswith("crash") else _SETTLED_AFTER
        return symptom in self._history and self._history[symptom][1] >= needed

    def _screen(self, indices: range, seconds: float) -> list[Screened]:
        """At least one result. It stops after an item that kills the worker."""
        settings, results = self._settings, list[Screened]()
        settled = set(filter(self._is_settled, self._history))
        try:
            self.worker.call(
                screening.screen,
                settings,
                indices,
                seconds,
                settled,
                seconds=settings.timeout,
                on_report=results.append,
            )
        except Died as death:
            if len(results) < len(indices):
                results.append(self._after_death(indices[len(results)], death))
        return results

    def _after_death(self, index: int, death: Died) -> Screened:
        check, patience = self._settings.check, screening.GENERATOR_PATIENCE
        if death.stage != "generator":
            with suppress(Died):
                item = self._runner.call(
                    screening.make_item, self._settings, index, patience=patience
                )
                engine = check.target.judge or check.engine
                result = self._runner.but(engine=engine).after_death(item, death)
                screened = screening.outcome(item, result, engine)
                return screened._replace(sources=self._runner.call(new_sources))
        return Screened("skipped", reason=reason(f"the generator {death}"))

    def _follow_up(self, screened: Screened, index: int, job: Job, result: JobResult) -> Screened:
        """Investigates an item if need be, and gives its final outcome."""
        if not screened.symptom:
            return screened
        if self._is_settled(screened.symptom):
            result.repeats[self._history[screened.symptom][0]] += 1
            return screened
        assert screened.suspect is not None
        item, seen, engine = screened.suspect
        if engine == "both":
            finding = investigate_engines(self._runner, item)
        else:
            finding = investigate(self._runner.but(engine=engine), item, seen)
        if finding is None:
            return screened._replace(
                kind="inconclusive", reason=passing_fault(seen.verdict).message
            )
        finding.origin = {"seed": self._settings.seed, "index": index}
        known = [*job.causes, *(earlier.cause for earlier in result.findings)]
        cause = next((cause for cause in known if cause.covers(finding.cause)), None)
        if cause is None:
            result.findings.append(finding)
        else:
            result.repeats[cause] += 1
        cause = cause or finding.cause
        last, times = self._history.get(screened.symptom, (cause, 0))
        self._history[screened.symptom] = cause, times + 1 if last == cause else 1
        return screened


_supervisors: dict[int, Supervisor] = {}  # by thread
_spare: list[Supervisor] = []


def offer(supervisor: Supervisor) -> None:
    """The first thread to need a worker gets this one, which is running already."""
    _spare.append(supervisor)


def run_job(run: Run, job: Job) -> JobResult:
    """Runs in a thread here or in a Dask worker. Each thread keeps its own worker process."""
    if grapple.__version__ != run.version:
        raise GrappleError(f"a worker has grapple {grapple.__version__}, and not {run.version}")
    thread = threading.get_ident()
    if thread in _supervisors and _supervisors[thread].run.id != run.id:
        _supervisors.pop(thread).worker.close()
    if thread not in _supervisors:
        try:
            _supervisors[thread] = _spare.pop()
        except IndexError:
            _supervisors[thread] = Supervisor(run)
    return _supervisors[thread].do(job)


def interrupt_jobs() -> None:
    for supervisor in list(_supervisors.values()):
        supervisor.worker.interrupt()


def close_workers() -> None:
    _spare.clear()
    while _supervisors:
        _supervisors.popitem()[1].worker.close()

"""A campaign's unit of work: a range of item indices, screened in a worker process."""

import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from grapple.files import item_format
from grapple.files.reading import parse
from grapple.fuzzing.causes import Cause, gist, rewrites
from grapple.fuzzing.findings import Finding, investigate, investigate_engines
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.protos import MetaGraphDef
from grapple.targets import checking as targets
from grapple.targets.checking import Bench, Method
from grapple.targets.names import load_object
from grapple.targets.worker import Died, Sandbox, announce
from grapple.verifier.agreement import check_engines
from grapple.verifier.verdict import Verdict
from grapple.yielders.random_graphs import DEFAULT_OPS, RandomGraphYielder

# One in so many items that the reference engine passes is also judged on TensorFlow.
_SAMPLE_EVERY = 7
# A symptom that led to a known cause this often is no longer reduced, only counted.
_SETTLED_AFTER = 2
_SETUP_PATIENCE = 30


@dataclass(frozen=True)
class Settings:
    """All that a worker needs to make and judge item number `i`."""

    method: Method
    seed: int = 0
    num_ops: int = DEFAULT_OPS
    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    patterns: tuple[str, ...] = ()  # each as `module:name` or `file.py:name`
    model: bytes = field(default=b"", repr=False)  # a saved item
    timeout: float = 10
    memory_limit: int = 2048  # in megabytes


@lru_cache(maxsize=2)
def yielder_for(settings: Settings) -> RandomGraphYielder:
    stored = parse(settings.model) if settings.model else None
    return RandomGraphYielder(
        settings.seed,
        settings.num_ops,
        ops=settings.ops,
        dtypes=settings.dtypes,
        features=settings.features,
        patterns=[load_object(name) for name in settings.patterns],
        model=item_format.from_meta_graph(stored) if isinstance(stored, MetaGraphDef) else None,
    )


class Job(NamedTuple):
    indices: range
    seconds: float  # It stops early when these are up.
    causes: tuple[Cause, ...]  # found so far


@dataclass
class Result:
    done: int = 0  # of the job's indices, from the first
    verdicts: Counter[str] = field(default_factory=Counter)
    rewritten: int = 0
    rewrites: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    repeats: Counter[Cause] = field(default_factory=Counter)


class _Screened(NamedTuple):
    kind: str
    rewrites: set[str]
    symptom: str = ""
    # Only for an item that needs a closer look.
    item: GrapplerItem | None = None
    verdict: Verdict | None = None
    engine: str = ""  # that gave the verdict, or "both" where the engines disagree


def _symptom(item: GrapplerItem, verdict: Verdict) -> str:
    """What a fault looks like before it is reduced."""
    if not verdict.diverges_at:
        return f"{verdict.kind} {gist(verdict)}"
    nodes = {node.name: node for node in item.graph.node}
    node = nodes[verdict.diverges_at]
    sources = sorted(
        {nodes[parse_ref(name).node].op for name in node.input} - {"Placeholder", "EnsureShape"}
    )
    return f"{verdict.kind} {node.op}({' '.join(sources)})"


def _screen(settings: Settings, indices: range, seconds: float, settled: set[str]) -> None:
    """In the worker: announces a result for each item."""
    deadline = time.monotonic() + seconds
    announce("generator", patience=_SETUP_PATIENCE)
    yielder = yielder_for(settings)
    for index in indices:
        screened = _screen_item(settings.method, yielder[index], index, settled)
        announce("generator", screened, _SETUP_PATIENCE)
        if time.monotonic() > deadline:
            return


def _screen_item(method: Method, item: GrapplerItem, index: int, settled: set[str]) -> _Screened:
    found = targets.examine(method, item)
    verdict, after, engine = found.verdict, found.after, method.engine
    changes = rewrites(item.graph, after.graph) if after else set()
    if verdict.is_fault and (symptom := _symptom(item, verdict)) in settled:
        return _Screened(verdict.kind, changes, symptom)
    if after is not None and method.is_grappler and engine == "reference":
        sampled = verdict.ok and index % _SAMPLE_EVERY == 0
        if sampled or verdict.is_fault or "can't be run" in verdict.message:
            ours, engine = verdict, "tensorflow"
            item = targets.with_failing_feed(item, ours) if ours.is_fault else item
            verdict = targets.judge(replace(method, engine=engine), item, after, quick=True)
            if not verdict.is_fault and (ours.is_fault or sampled):
                for side in [item, replace(after, feed=item.feed)][: 1 + ours.is_fault]:
                    if (agreement := check_engines(side)).is_fault:
                        if _is_unchecked_by_tensorflow(agreement):
                            return _Screened("inconclusive", changes)
                        return _Screened(
                            verdict.kind, changes, gist(agreement), side, agreement, "both"
                        )
            elif ours.is_fault:
                return _Screened(verdict.kind, changes, symptom, item, verdict, engine)
    if verdict.is_fault:
        return _Screened(verdict.kind, changes, _symptom(item, verdict), item, verdict, engine)
    return _Screened(verdict.kind, changes)


def _is_unchecked_by_tensorflow(agreement: Verdict) -> bool:
    """Its internal kernels trust Grappler, and read past the end of an input that ours refuse."""
    return bool(re.search(r"engine refuses: node '[^']*' \(_", agreement.message))


def _warm_up(settings: Settings) -> None:
    targets.warm_up(settings.method)
    yielder_for(settings)


class Inspector:
    """Supervises one worker process: has it screen jobs, and investigates what it flags."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sandbox = Sandbox(
            partial(_warm_up, settings), memory_bytes=settings.memory_limit << 20
        )
        self._bench = Bench(self.sandbox, settings.timeout)
        self._history: dict[str, tuple[Cause, int]] = {}  # by symptom

    def run(self, job: Job) -> Result:
        deadline, result = time.monotonic() + job.seconds, Result()
        pending: list[_Screened] = []
        while result.done < len(job.indices) and (not result.done or time.monotonic() < deadline):
            if not pending:
                pending = self._screen(job.indices[result.done :], deadline - time.monotonic())
            screened, index = pending.pop(0), job.indices[result.done]
            result.done += 1
            result.rewritten += bool(screened.rewrites)
            result.rewrites |= screened.rewrites
            result.verdicts[self._follow_up(screened, index, job, result)] += 1
        return result

    def _is_settled(self, symptom: str) -> bool:
        needed = 1 if symptom.startswith("crash") else _SETTLED_AFTER
        return symptom in self._history and self._history[symptom][1] >= needed

    def _screen(self, indices: range, seconds: float) -> list[_Screened]:
        """At least one result. It stops after an item that kills the worker."""
        settings, results = self.settings, list[_Screened]()
        settled = set(filter(self._is_settled, self._history))
        try:
            self.sandbox.call(
                _screen,
                settings,
                indices,
                seconds,
                settled,
                seconds=settings.timeout,
                on_report=results.append,
            )
        except Died as death:
            if len(results) < len(indices):
                item = yielder_for(settings)[indices[len(results)]]
                engine = "tensorflow" if death.stage == "tensorflow" else settings.method.engine
                verdict = self._bench.inquest(
                    replace(settings.method, engine=engine), item, death
                ).verdict
                flagged = (
                    (_symptom(item, verdict), item, verdict, engine) if verdict.is_fault else ()
                )
                results.append(_Screened(verdict.kind, set(), *flagged))
        return results

    def _follow_up(self, screened: _Screened, index: int, job: Job, result: Result) -> str:
        """Investigates an item if need be. Gives its final verdict."""
        if not screened.symptom:
            return screened.kind
        if self._is_settled(screened.symptom):
            result.repeats[self._history[screened.symptom][0]] += 1
            return screened.kind
        assert screened.item is not None and screened.verdict is not None
        method = self.settings.method
        if screened.engine == "both":
            finding = investigate_engines(self._bench, method, screened.item, screened.verdict)
        else:
            finding = investigate(
                self._bench,
                replace(method, engine=screened.engine),
                screened.item,
                screened.verdict,
            )
        if finding is None:
            return "inconclusive"  # It didn't happen again.
        finding.origin = {"seed": self.settings.seed, "index": index}
        known = [*job.causes, *(earlier.cause for earlier in result.findings)]
        cause = next((cause for cause in known if cause.covers(finding.cause)), None)
        if cause is None:
            result.findings.append(finding)
        else:
            result.repeats[cause] += 1
        cause = cause or finding.cause
        last, times = self._history.get(screened.symptom, (cause, 0))
        self._history[screened.symptom] = cause, times + 1 if last == cause else 1
        return screened.kind


_inspectors: dict[Any, Inspector] = {}


def run_job(settings: Settings, job: Job) -> Result:
    """Runs in a thread here or in a Dask worker. Each thread keeps its own worker process."""
    thread = threading.get_ident()
    inspector = _inspectors.get(thread)
    if inspector is None or inspector.settings != settings:
        if inspector is not None:
            inspector.sandbox.close()
        inspector = _inspectors[thread] = Inspector(settings)
    return inspector.run(job)


def interrupt_jobs() -> None:
    for inspector in list(_inspectors.values()):
        inspector.sandbox.interrupt()


def close_workers() -> None:
    while _inspectors:
        _inspectors.popitem()[1].sandbox.close()

"""Runs a target on an item, in a worker process where that is safer, and judges the result."""

import atexit
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from grapple.engines.bridge import tensorflow
from grapple.engines.protocol import ENGINES, evaluate, unknown_engine
from grapple.errors import GrappleError, PassError
from grapple.model.item import GrapplerItem
from grapple.passes import Pass, Report
from grapple.targets import names
from grapple.targets.grappler import DEFAULT_OPTIMIZERS
from grapple.targets.names import Target
from grapple.targets.worker import Died, Sandbox, announce, in_worker
from grapple.verifier.verdict import Verdict, check_tolerance
from grapple.verifier.verification import verify

DEFAULT_SECONDS = 600.0  # for one run of a target, outside a campaign
_JUDGE_PATIENCE = 30  # The time limit is the target's. Judging its result may take longer.


@dataclass(frozen=True)
class Method:
    """How a target's result is made and judged."""

    stages: tuple[str | Pass, ...]
    engine: str = "reference"
    tolerate: str = "rounding"
    fast_math: bool = False
    verify_each: bool = False  # A fault after any pass then ends the run.

    def __post_init__(self) -> None:
        check_tolerance(self.tolerate)
        if self.engine not in ENGINES:
            raise unknown_engine(self.engine)

    @property
    def is_grappler(self) -> bool:
        return any(map(names.is_grappler, self.stages))

    @property
    def name(self) -> str:
        return ",".join(
            s if isinstance(s, str) else names.pipeline_of([s]).name for s in self.stages
        )


class Examination(NamedTuple):
    verdict: Verdict
    report: Report | None  # None after a crash
    error: BaseException | None = None  # what the pass raised, if it ran in this process

    @property
    def after(self) -> GrapplerItem | None:
        return None if self.report is None else self.report.item


class _Faulty(PassError):
    """A pass in the middle of a pipeline gave a wrong graph."""

    def __str__(self) -> str:
        return str(self.args[0])


def rewrite(method: Method, item: GrapplerItem, fuel: int | None = None) -> Report:
    pipeline = names.pipeline_of(method.stages, method.fast_math)

    def check(name: str, result: GrapplerItem) -> None:
        verdict = judge(method, item, result)
        if verdict.is_fault:
            raise _Faulty(replace(verdict, blamed_pass=name), result)
        announce("target")

    announce("target")
    return pipeline.run(item, fuel, check if method.verify_each else None)


def examine(
    method: Method,
    item: GrapplerItem,
    quick: bool = False,
    fuel: int | None = None,
    explain: bool = True,
) -> Examination:
    """Runs the target in this process. `quick` tries only the item's own feeds."""
    try:
        report = rewrite(method, item, fuel)
    except _Faulty as fault:
        return Examination(fault.args[0], Report(fault.args[1], len(item.graph.node)))
    except PassError as error:
        cause = None if in_worker() else error.__cause__
        return Examination(Verdict("crash", str(error), method.tolerate), None, cause)
    return Examination(judge(method, item, report.item, quick, explain), report)


def judge(
    method: Method,
    before: GrapplerItem,
    after: GrapplerItem,
    quick: bool = False,
    explain: bool = True,
) -> Verdict:
    announce(method.engine, patience=_JUDGE_PATIENCE)
    extra_feeds = 0 if quick else None
    return verify(
        before,
        after,
        method.engine,
        tolerate=method.tolerate,
        extra_feeds=extra_feeds,
        explain=explain,
    )


def warm_up(method: Method) -> None:
    names.pipeline_of(method.stages)
    if method.is_grappler or method.engine == "tensorflow":
        tensorflow()


def _runs_on_tensorflow(item: GrapplerItem) -> None:
    evaluate(item, "tensorflow")


class Bench:
    """Where a target runs: in `sandbox`, or without one in this process."""

    def __init__(self, sandbox: Sandbox | None, seconds: float = DEFAULT_SECONDS) -> None:
        self.sandbox, self.seconds = sandbox, seconds

    def rewrite(self, method: Method, item: GrapplerItem) -> Report:
        if self.sandbox is None:
            return rewrite(method, item)
        try:
            report: Report = self.sandbox.call(rewrite, method, item, seconds=self.seconds)
        except Died as death:
            raise PassError(f"pass {method.name!r} {death}") from None
        return report

    def examine(
        self,
        method: Method,
        item: GrapplerItem,
        quick: bool = False,
        fuel: int | None = None,
        explain: bool = True,
    ) -> Examination:
        if self.sandbox is None:
            return examine(method, item, quick, fuel, explain)
        try:
            found: Examination = self.sandbox.call(
                examine, method, item, quick, fuel, explain, seconds=self.seconds
            )
        except Died as death:
            return self.inquest(method, item, death)
        return found

    def inquest(self, method: Method, item: GrapplerItem, death: Died) -> Examination:
        """Whose fault it was that the worker died."""
        assert self.sandbox is not None
        if death.stage == "target":
            return Examination(
                Verdict("crash", f"pass {method.name!r} {death}", method.tolerate), None
            )
        if death.stage == "tensorflow":
            report = None
            try:
                self.sandbox.call(_runs_on_tensorflow, item, seconds=self.seconds * _JUDGE_PATIENCE)
                report = self.rewrite(method, item)
                self.sandbox.call(
                    _runs_on_tensorflow, report.item, seconds=self.seconds * _JUDGE_PATIENCE
                )
            except Died as second:
                if report is not None:
                    message = f"the new graph fails: TensorFlow {second}"
                    return Examination(Verdict("error", message, method.tolerate), report)
            except GrappleError:
                pass
        return Examination(
            Verdict("inconclusive", f"the check itself {death}", method.tolerate), None
        )

    def blamed(self, method: Method, item: GrapplerItem, found: Examination) -> Verdict:
        """The verdict, with the pass and the rule whose rewrite first makes the check fail."""
        verdict = found.verdict
        if not verdict.is_fault or verdict.blamed_pass:
            return verdict
        item = with_failing_feed(item, verdict)
        if len(method.stages) == 1 and method.is_grappler and isinstance(method.stages[0], str):
            return replace(verdict, blamed_pass=self._grappler_culprit(method, item))
        if found.report is None or not found.report.log:
            return replace(verdict, blamed_pass=method.name)
        log = found.report.log
        good, bad = 0, len(log)
        while bad - good > 1:
            middle = (good + bad) // 2
            if self.examine(method, item, quick=True, fuel=middle, explain=False).verdict.is_fault:
                bad = middle
            else:
                good = middle
        name, rule, node = log[bad - 1]
        return replace(verdict, blamed_pass=name, blamed_rule=rule, blamed_node=node)

    def _grappler_culprit(self, method: Method, item: GrapplerItem) -> str:
        """The one pass of Grappler's that shows the fault alone, or else the fewest that do."""
        given = str(method.stages[0])
        suspects = given.partition(":")[2].split(",") if ":" in given else list(DEFAULT_OPTIMIZERS)

        def fails(optimizers: list[str]) -> bool:
            alone = replace(method, stages=(f"grappler:{','.join(optimizers)}",))
            return self.examine(alone, item, quick=True, explain=False).verdict.is_fault

        for name in suspects:
            if fails([name]):
                return f"grappler:{name}"
        # The default pipeline runs twice, and a list of passes once.
        suspects *= 1 if fails(suspects) else 2
        if not fails(suspects):
            return given
        for position in reversed(range(len(suspects))):
            rest = suspects[:position] + suspects[position + 1 :]
            suspects = rest if len(rest) > 1 and fails(rest) else suspects
        return f"grappler:{','.join(suspects)}"


def with_failing_feed(item: GrapplerItem, verdict: Verdict) -> GrapplerItem:
    return replace(item, feed=dict(verdict.feed)) if verdict.feed else item


_idle: dict[tuple[object, ...], Sandbox] = {}
_idle_lock = threading.Lock()


@contextmanager
def bench_for(
    method: Method,
    environment: Mapping[str, str] | None = None,
    seconds: float = DEFAULT_SECONDS,
    memory_bytes: int | None = None,
) -> Iterator[Bench]:
    """A worker if the target is foreign code, given by name. Workers are kept for the next call."""
    by_name = all(isinstance(stage, str) for stage in method.stages)
    if environment and not by_name:
        raise GrappleError("a pass that needs an environment must be given by name")
    if not by_name or not (environment or any(map(names.is_foreign, method.stages))):
        yield Bench(None)
        return
    # What a worker has loaded, and all that it took over from this process.
    loaded = method.stages if not all(map(names.is_grappler, method.stages)) else "grappler"
    inherited = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    key = (
        loaded,
        os.getpid(),
        os.getcwd(),
        memory_bytes,
        frozenset((inherited | dict(environment or {})).items()),
    )
    with _idle_lock:
        sandbox = _idle.pop(key, None) or Sandbox(
            partial(warm_up, method), environment, memory_bytes
        )
    try:
        yield Bench(sandbox, seconds)
    finally:
        with _idle_lock:
            retired = [_idle.pop(old) for old in list(_idle) if old == key or len(_idle) > 3]
            _idle[key] = sandbox
        for other in retired:
            other.close()


@atexit.register
def _close_idle() -> None:
    for key, sandbox in _idle.items():
        if key[1] == os.getpid():
            sandbox.close()


def optimize(
    item: GrapplerItem, passes: Target = None, *, fast_math: bool = False, verify_each: bool = False
) -> GrapplerItem:
    """Runs passes, given by name or as callables. None is the default pipeline.

    `verify_each` checks the graph after each pass, and raises a PassError at the first fault.
    """
    stages = tuple(names.split(passes))
    fast_math = fast_math or "fast-math" in stages
    method = Method(stages, tolerate="fast-math" if fast_math else "rounding", fast_math=fast_math)
    if not isinstance(item, GrapplerItem):
        raise GrappleError(f"expected an item, not {type(item).__name__}")
    with bench_for(method) as bench:
        return bench.rewrite(replace(method, verify_each=verify_each), item).item

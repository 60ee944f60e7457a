"""Does with a file what the commands do, and notes any outcome that a user shouldn't see."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import grapple
from benchmarks.damage.cases import Case
from grapple.errors import GrappleError, PassError
from grapple.files.arrays import read_arrays
from grapple.files.writing import serialize
from grapple.loading.models import load_rewritten
from grapple.reports.listing import listing
from grapple.targets.worker import announce


class Outcome(NamedTuple):
    passed: list[str]  # the steps that gave a result
    failures: list[str]


def use(case: Case) -> Outcome:
    outcome = Outcome([], [])

    def step(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        announce(name)
        try:
            result = function(*arguments)
        except Exception as error:
            # The pipeline wraps whatever a pass raises, but from one of ours that is a crash.
            if isinstance(error, PassError) or not isinstance(error, GrappleError):
                outcome.failures.append(f"{name}: {_describe(error.__cause__ or error)}")
            return None
        outcome.passed.append(name)
        return result

    def load() -> grapple.GrapplerItem:
        return grapple.load(case.path, feed=case.feed and read_arrays(case.feed))

    if item := step("load", load):
        step("save", serialize, item)
        step("list", listing, item)
        step("validate", grapple.validate, item)
    if "validate" in outcome.passed:
        step("evaluate", grapple.evaluate, item)
        if optimized := step("optimize", grapple.optimize, item):
            step("verify", grapple.verify, item, optimized)
    if not case.feed and (after := step("load as AFTER", load_rewritten, case.path, case.original)):
        verdict = step("verify as AFTER", grapple.verify, case.original, after)
        step("list as AFTER", listing, case.original, after, verdict)
    return outcome


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-4:-1])
    return f"{type(error).__name__} at {places}: {str(error)[:200]}"

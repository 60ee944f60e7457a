"""From a failing item to a finding: confirmed, reduced, blamed, and written to a folder."""

import json
import os
import platform
import re
import shutil
from dataclasses import dataclass, field, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import grapple
from grapple.engines.bridge import has_onednn
from grapple.errors import FileError, GrappleError
from grapple.files.writing import SCRATCH_PREFIX, serialize, write_atomically
from grapple.fuzzing.causes import SCAFFOLDING, Cause, cause_of
from grapple.model.item import GrapplerItem
from grapple.reducer.search import Reducer
from grapple.targets.checking import Bench, Method, with_failing_feed
from grapple.targets.worker import Died
from grapple.verifier.agreement import check_engines
from grapple.verifier.verdict import Verdict

FORMAT_VERSION = 1
REDUCTION_SECONDS = 45.0


@dataclass
class Finding:
    before: GrapplerItem
    after: GrapplerItem | None
    verdict: Verdict
    method: Method
    cause: Cause
    nodes_at_first: int
    environment: dict[str, str]
    # "fault" for the target's, or "interpreter" where our own engine disagrees with TensorFlow.
    category: str = "fault"
    origin: dict[str, Any] = field(default_factory=dict)  # the seed and index that it came from


def investigate(
    bench: Bench,
    method: Method,
    item: GrapplerItem,
    verdict: Verdict,
    seconds: float = REDUCTION_SECONDS,
) -> Finding | None:
    """Reduces a fault, and finds whom to blame. None if it doesn't happen again."""
    # The reference engine is much the faster, so it leads wherever it sees the fault too.
    methods = (
        [replace(method, engine="reference"), method] if method.engine != "reference" else [method]
    )
    item, reduced = with_failing_feed(item, verdict), None
    for leader in methods:

        def check(candidate: GrapplerItem, leader: Method = leader) -> Verdict:
            return bench.examine(leader, candidate, quick=True, explain=False).verdict

        if leader is not method and check(item).kind != verdict.kind:
            continue
        reduced = Reducer(item, verdict, check, seconds, leader.engine, method.is_grappler).run()
        if bench.sandbox is not None:  # A reproducer must not depend on what ran before it.
            bench.sandbox.renew()
        found = bench.examine(method, reduced)
        if found.verdict.kind == verdict.kind:
            blamed = bench.blamed(method, reduced, found)
            cause = cause_of(reduced, found.after, blamed)
            size, environment = len(item.graph.node), _environment(bench, method)
            return Finding(reduced, found.after, blamed, method, cause, size, environment)
    return None


def reduce_item(
    bench: Bench, method: Method, item: GrapplerItem, seconds: float = REDUCTION_SECONDS
) -> tuple[Verdict, Finding | None]:
    """Runs a target on an item. Gives the verdict, and the finding if that is a fault."""
    if method.is_grappler:  # Only TensorFlow itself can convict Grappler.
        method = replace(method, engine="tensorflow")
    verdict = bench.examine(method, item).verdict
    if not verdict.is_fault:
        return verdict, None
    finding = investigate(bench, method, item, verdict, seconds)
    if finding is None:
        message = f"a fault showed once, and not again ({verdict.kind}: {verdict.message})"
        return Verdict("inconclusive", message, method.tolerate), None
    return finding.verdict, finding


def investigate_engines(
    bench: Bench, method: Method, item: GrapplerItem, verdict: Verdict
) -> Finding | None:
    """Reduces an item on which our interpreter and TensorFlow disagree, if they do so again."""
    assert bench.sandbox is not None
    bench.sandbox.renew()  # oneDNN's caches can make a kernel fail on what an earlier graph left.

    def check(candidate: GrapplerItem) -> Verdict:
        assert bench.sandbox is not None
        try:
            found: Verdict = bench.sandbox.call(check_engines, candidate, seconds=60)
        except Died as death:
            return Verdict("crash", f"TensorFlow {death}")
        return found

    if not check(item).is_fault:
        return None
    reduced = Reducer(item, verdict, check, REDUCTION_SECONDS / 3).run()
    cause = Cause("interpreter", frozenset(node.op for node in reduced.graph.node) - SCAFFOLDING)
    size, environment = len(item.graph.node), _environment(bench, method)
    return Finding(reduced, None, check(reduced), method, cause, size, environment, "interpreter")


def _environment(bench: Bench, method: Method) -> dict[str, str]:
    """oneDNN decides which fusions and kernels TensorFlow has, and its default varies by CPU."""
    if not method.is_grappler and method.engine != "tensorflow":
        return {}
    enabled = bench.sandbox.call(has_onednn, seconds=60) if bench.sandbox else has_onednn()
    return {"TF_ENABLE_ONEDNN_OPTS": str(int(enabled))}


def versions() -> dict[str, str]:
    found = {"grapple": grapple.__version__, "python": platform.python_version()}
    for package in "numpy", "tensorflow", "tensorflow-cpu":
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found


def slug(text: str) -> str:
    """Safe in a file name and in a Python name, whatever the text."""
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:48].rstrip("_")


def finding_files(finding: Finding, name: str) -> dict[str, bytes]:
    """The content of a finding's folder. `name` keeps its test apart from the others."""
    from grapple.reports import pages, reproducers

    method, verdict, environment = finding.method, finding.verdict, finding.environment
    files = {"before.pbtxt": _as_text(finding.before)}
    if finding.after is not None:
        files["after.pbtxt"] = _as_text(finding.after)
    if finding.category == "fault":
        target = (
            "fast-math," * (method.fast_math and "fast-math" not in method.stages) + method.name
        )
        test = reproducers.regression_test(
            target, verdict, engine=method.engine, tolerate=method.tolerate, environment=environment
        )
        files[f"test_{slug(name)}.py"] = test.encode()
        if method.is_grappler and len(method.stages) == 1:
            optimizers = [o for o in method.name.partition(":")[2].split(",") if o]
            files["reproduce.py"] = reproducers.tensorflow_script(
                finding.before, verdict, optimizers, environment
            ).encode()
    facts = {
        "format": FORMAT_VERSION,
        "category": finding.category,
        "cause": str(finding.cause),
        "target": method.name,
        "engine": method.engine,
        "seed": None,
        **finding.origin,
        "nodes": len(finding.before.graph.node),
        "nodes_before_reduction": finding.nodes_at_first,
        "versions": versions(),
        "environment": {"platform": f"{platform.system()} {platform.machine()}", **environment},
    }
    files["report.json"] = json.dumps(verdict.to_json() | facts, indent=2).encode() + b"\n"
    shown = {
        key.replace("_", " "): ", ".join(f"{k} {v}" for k, v in value.items())
        if isinstance(value, dict)
        else str(value)
        for key, value in facts.items()
        if key != "format" and value is not None
    }
    files["report.html"] = pages.finding_page(
        finding.before, finding.after, verdict, shown, list(files)
    ).encode()
    return files


def _as_text(item: GrapplerItem) -> bytes:
    try:
        return serialize(item, text=True)
    except GrappleError:  # It has fields that text can't hold. `load` goes by content.
        return serialize(item)


def write_finding(finding: Finding, folder: Path) -> None:
    """The folder appears whole or not at all. It must be new, or empty."""
    files = finding_files(finding, folder.resolve().name)
    scratch = folder.resolve().with_name(f"{SCRATCH_PREFIX}{os.urandom(6).hex()}")
    try:
        if folder.is_dir():  # It may be where the user stands, so it can't be replaced.
            for name, content in files.items():
                write_atomically(folder / name, content)
            return
        scratch.mkdir(parents=True)
        for name, content in files.items():
            write_atomically(scratch / name, content)
        scratch.rename(folder)
    except OSError as error:
        raise FileError(f"can't write {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

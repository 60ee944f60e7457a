"""NNSmith's models on a back end, judged as NNSmith judges: random inputs and a fixed tolerance.

Two things favour it. The back end is called through grapple's adapter, which saves no model, and
what it flags is reduced and told apart by grapple, outside its time.
"""

import time
from collections import Counter, defaultdict
from functools import partial
from itertools import count

import numpy as np

import grapple
from grapple.errors import CompileError, GrappleError
from grapple.fuzzing.findings import reduce_item
from grapple.fuzzing.summary import reason
from grapple.model.item import GrapplerItem
from grapple.reducer.causes import Cause
from grapple.targets.compilation import Compilation
from grapple.targets.compilers import backend_of
from grapple.targets.running import check_of, runner_for
from grapple.targets.worker import Died, Worker, announce

NUM_OPS = 10
_MAX_ALIKE = 8  # of those with one symptom, that are reduced


def _load(name: str) -> None:
    from benchmarks.peers import nnsmith_loop  # noqa: F401

    backend_of(name)


def _ready() -> None:
    from benchmarks.peers.nnsmith_loop import opset

    opset()


def _symptom(name: str, seed: int) -> str:
    """Empty if the back end passes, or declines."""
    from benchmarks.peers.nnsmith_loop import case

    backend = backend_of(name)
    graph, feed, fetch = case(NUM_OPS, seed, narrow=name != "xla")
    item = GrapplerItem(f"nnsmith:{seed}", graph, feed, fetch)
    try:
        expected = grapple.evaluate(item, "tensorflow")
        announce("target", item)
        actual = Compilation(name, backend, backend.stages, item).outputs(feed)
    except CompileError as error:
        return reason(str(error))
    except GrappleError:
        return "declined"
    for key, x in zip(fetch, expected):
        if not np.isfinite(x).all():
            return ""
        if x.shape != actual[key].shape or not np.allclose(actual[key], x, rtol=1e-2, atol=1e-3):
            return f"differs {sorted({node.op for node in graph.node})}"
    return ""


def distinct_faults(name: str, seconds: float, seed: int) -> tuple[Counter[str], list[Cause]]:
    worker, tally, flagged = Worker(partial(_load, name)), Counter[str](), defaultdict(list)
    deadline, tried = 0.0, list[GrapplerItem]()
    for number in count(seed << 20):
        if not tried:  # Its start is free.
            start = time.monotonic()
            worker.call(_ready, seconds=900)
            deadline = (deadline or start + seconds) + time.monotonic() - start
        if time.monotonic() > deadline:
            break
        try:
            symptom = worker.call(_symptom, name, number, seconds=60, on_report=tried.append)
        except Died as death:
            symptom = reason(str(death)) if death.stage == "target" else "declined"
        tally["declined" if symptom == "declined" else "flagged" if symptom else "passed"] += 1
        if symptom not in ("", "declined"):
            flagged[symptom].append(tried[-1])
        del tried[:-1]
    worker.close()
    causes: list[Cause] = []
    with runner_for(check_of(name), seconds=20) as runner:
        for item in (item for items in flagged.values() for item in items[:_MAX_ALIKE]):
            finding = reduce_item(runner, item, 10)[1]
            if finding and not any(cause.covers(finding.cause) for cause in causes):
                causes.append(finding.cause)
    return tally, causes

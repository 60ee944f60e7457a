"""Assertions for the tests of a pass."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from grapple.model.item import GrapplerItem
from grapple.model.nodes import as_graph_def
from grapple.protos import GraphDef
from grapple.targets import names
from grapple.targets.checking import DEFAULT_SECONDS, Method, bench_for

__all__ = ["assert_graphs_equal", "assert_op_counts", "assert_preserves", "op_counts"]


def assert_preserves(
    target: names.Target,
    item: GrapplerItem,
    *,
    engine: str = "reference",
    tolerate: str = "rounding",
    environment: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_SECONDS,
    memory_limit: int | None = None,
) -> GrapplerItem:
    """Runs a pass on an item, asserts that the verdict is ok, and returns the rewritten item.

    An inconclusive check fails too. Under Hypothesis it discards the example instead.
    A pass given by name runs in a worker process, with `environment`, `timeout` seconds and
    `memory_limit` megabytes.
    """
    __tracebackhide__ = True
    method = Method(tuple(names.split(target)), engine, tolerate, fast_math=tolerate == "fast-math")
    with bench_for(method, environment, timeout, memory_limit and memory_limit << 20) as bench:
        found = bench.examine(method, item)
        verdict = bench.blamed(method, item, found)
    if verdict.ok and found.after is not None:
        return found.after
    hypothesis = sys.modules.get("hypothesis")
    if verdict.kind == "inconclusive" and hypothesis and hypothesis.currently_in_test_context():
        hypothesis.reject()
    lines = [str(verdict)]
    if found.after is not None:
        lines += _differences(item.graph, found.after.graph)
    raise AssertionError("\n".join(lines)) from found.error


def _graph(subject: Any) -> GraphDef:
    return subject.graph if isinstance(subject, GrapplerItem) else as_graph_def(subject)


def _differences(before: GraphDef, after: GraphDef) -> list[str]:
    from grapple.reports.diff import describe_differences

    lines = describe_differences(before, after)
    return lines if len(lines) <= 30 else [*lines[:30], f"... and {len(lines) - 30} more"]


def assert_graphs_equal(actual: Any, expected: Any) -> None:
    """The same nodes, inputs, devices and attrs, in any order. Takes items or GraphDefs."""
    __tracebackhide__ = True
    if lines := _differences(_graph(expected), _graph(actual)):
        raise AssertionError("\n".join(["the graph differs from the expected one:", *lines]))


def op_counts(subject: Any) -> Counter[str]:
    return Counter(node.op for node in _graph(subject).node)


def assert_op_counts(subject: Any, **expected: int) -> None:
    """For example `assert_op_counts(after, Neg=0, Sub=1)`. Ops that aren't named don't count."""
    __tracebackhide__ = True
    counts = op_counts(subject)
    wrong = [f"{counts[op]} {op}, not {n}" for op, n in expected.items() if counts[op] != n]
    if wrong:
        held = ", ".join(f"{n} {op}" for op, n in sorted(counts.items()))
        raise AssertionError(f"the graph has {'; '.join(wrong)} (in all: {held})")

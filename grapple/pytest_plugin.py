"""The pytest plugin. It loads in every test run beside grapple, so it imports little."""

import sys
from collections import Counter
from collections.abc import Generator

import pytest

from grapple import firing

_MARK = "expect_unchanged"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARK}: grapple's assert_preserves need not see the pass fire in this property",
    )


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Two campaigns can have tests of one name, which pytest would take for one module."""
    if isinstance(collector, pytest.Module) and collector.path.with_name("before.pbtxt").exists():
        sys.modules.pop(collector.path.stem, None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    firing.take()
    try:
        yield
    finally:
        counts, idle = firing.take()
        item.user_properties += [("grapple", _fired(name, n)) for name, n in counts.items()]
    if idle and not item.get_closest_marker(_MARK):
        pytest.fail(
            f"this property tested nothing: {_fired(idle[0], counts[idle[0]])}. Give the strategy "
            f"graphs that the pass rewrites, or mark the test with @pytest.mark.{_MARK}",
            pytrace=False,
        )


def _fired(name: str, counts: Counter[str]) -> str:
    unjudged = counts["changed"] - counts["tested"]
    doubt = f", and {unjudged} of those couldn't be judged" if unjudged else ""
    return f"pass {name!r} changed {counts['changed']} of {counts['calls']} graphs{doubt}"


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    lines = [
        f"{report.nodeid}: {text}"
        for report in reports
        for key, text in getattr(report, "user_properties", ())
        if key == "grapple"
    ]
    if lines:
        terminalreporter.section("grapple: how often each pass fired")
        terminalreporter.write_line("\n".join(sorted(lines)))

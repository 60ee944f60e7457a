"""The pytest plugin. It loads in every test run beside grapple, so it imports little."""

import re
import sys
import zlib
from collections import Counter
from collections.abc import Generator
from pathlib import Path

import pytest

from grapple import firing_counts

_MARK = "expect_unchanged"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("grapple")
    for name, metavar, text in (
        ("target", "PASS", "Run each finding and each item file as a test of this pass."),
        ("pages", "DIR", "Write a page here for each failed assert_preserves."),
    ):
        group.addoption(f"--grapple-{name}", metavar=metavar, help=text)
        parser.addini(f"grapple_{name}", text)


def _setting(config: pytest.Config, name: str) -> tuple[str, Path]:
    """With the folder that its paths are relative to."""
    if given := config.getoption(f"grapple_{name}"):
        return given, config.invocation_params.dir
    return config.getini(f"grapple_{name}"), config.rootpath


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARK}: grapple's assert_preserves need not see the pass fire in this property",
    )


def _is_in_finding(path: Path) -> bool:
    return path.with_name("before.pbtxt").exists() and path.with_name("report.json").exists()


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """A finding is one test, and so is a SavedModel."""
    path = collection_path
    if not _setting(config, "target")[0] or not path.name:
        return None
    is_beside_finding = _is_in_finding(path) and path.name != "before.pbtxt"
    is_beside_model = path.with_name("saved_model.pb").exists() and path.name != "saved_model.pb"
    return is_beside_finding or is_beside_model or None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if _setting(parent.config, "target")[0] and file_path.suffix.lower() in (".pb", ".pbtxt"):
        return _ItemFile.from_parent(parent, path=file_path)
    return None


class _ItemFile(pytest.File):
    def collect(self) -> list[pytest.Function]:
        path, (name, root) = self.path, _setting(self.config, "target")

        def preserves() -> None:
            __tracebackhide__ = True
            import grapple
            from grapple.fuzzing.finding_folder import options_of
            from grapple.targets.names import target_of

            options = options_of(path.parent) if _is_in_finding(path) else {}
            target = target_of(name, options.get("tolerate") == "fast-math", root)
            grapple.testing.assert_preserves(target, grapple.load(path), **options)

        return [pytest.Function.from_parent(self, name="preserves", callobj=preserves)]


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Two campaigns can have tests of one name, which pytest would take for one module."""
    if isinstance(collector, pytest.Module) and _is_in_finding(collector.path):
        sys.modules.pop(collector.path.stem, None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    firing_counts.take()
    try:
        yield
    except Exception as error:
        _write_pages(item, error)
        raise
    finally:
        counts, idle = firing_counts.take()
        item.user_properties += [("grapple", _fired(name, n)) for name, n in counts.items()]
    if idle and not item.get_closest_marker(_MARK):
        pytest.fail(
            f"this property tested nothing: {_fired(idle[0], counts[idle[0]])}. Give the strategy "
            f"graphs that the pass rewrites, or mark the test with @pytest.mark.{_MARK}",
            pytrace=False,
        )


def _write_pages(test: pytest.Item, error: BaseException) -> None:
    """Hypothesis raises a group if it has found several failures."""
    (folder, root), testing = _setting(test.config, "pages"), sys.modules.get("grapple.testing")
    errors = error.exceptions if isinstance(error, BaseExceptionGroup) else [error]
    failures = [e for e in errors if isinstance(e, testing.NotPreserved)] if testing else []
    for number, failure in enumerate(failures if folder else ()):
        from grapple.reports.pages import graph_page

        words = re.sub(r"\W+", "_", test.nodeid, flags=re.ASCII)[-100:]
        path = root / folder / f"{words}_{zlib.crc32(f'{test.nodeid}{number}'.encode()):08x}.html"
        path.parent.mkdir(parents=True, exist_ok=True)
        page = graph_page(failure.before, failure.result.after, failure.result.verdict)
        path.write_text(page, "utf-8")
        test.add_report_section("call", "grapple page", str(path))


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

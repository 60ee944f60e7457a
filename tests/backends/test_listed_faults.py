"""Each fault that the manual lists shows on the versions that it names."""

import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

import grapple

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "back-end-faults.md").read_text()
ROWS = re.findall(r"\(\.\./reproducers/(\w+)/([\w-]+)\.pbtxt\) \|[^|]+\| `(\w+)` \| (\d+) \|", PAGE)
VERSIONS = re.findall(r"`([\w-]+)` (\d[\d.]*\d)", PAGE)


def test_every_reproducer_has_a_row():
    stored = {(path.parent.name, path.stem) for path in ROOT.glob("reproducers/*/*")}
    assert {row for row in stored if row[0] != "grappler"} == {row[:2] for row in ROWS}


@pytest.mark.parametrize(("backend", "name", "kind", "nodes"), ROWS)
def test_the_back_end_has_the_fault(backend, name, kind, nodes):
    try:
        if any(version(package) != number for package, number in VERSIONS):
            pytest.skip("the page is about other versions")
    except PackageNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")
    item = grapple.load(ROOT / "reproducers" / backend / f"{name}.pbtxt")
    assert len(item.graph.node) == int(nodes)
    options = {"extra_feeds": 0, "explain": False, "environment": {"TF_ENABLE_ONEDNN_OPTS": "1"}}
    assert grapple.check(backend, item, engine="tensorflow", **options).verdict.kind == kind

"""A property that never saw its pass fire fails."""

import subprocess
import sys

TESTS = """
import pytest
from hypothesis import given, settings, strategies as st
from grapple.expr import item, op, placeholder
from grapple.testing import assert_preserves

items = st.integers(1, 5).map(lambda n: item(op.Identity(-placeholder("x", [n])) + 1))
few = settings(deadline=None, database=None)

@few
@given(items)
def test_idle(before):
    assert_preserves("dependency", before)
    assert_preserves("cse", before)

@pytest.mark.expect_unchanged
@few
@given(items)
def test_declared(before):
    assert_preserves("cse", before)

@few
@given(items, st.sampled_from(["dependency", "cse"]))
def test_drawn(before, name):
    assert_preserves(name, assert_preserves(name, before))

def test_near_miss():
    assert_preserves("cse", item(-placeholder("x", [2])))
"""


def test_a_property_must_see_its_pass_fire(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    words = [sys.executable, "-m", "pytest", "--strict-markers", "-p", "no:cacheprovider"]
    out = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in out and "FAILED test_it.py::test_idle" in out
    assert "this property tested nothing: pass 'cse' changed 0 of 5 graphs" in out
    assert "test_it.py::test_idle: pass 'dependency' changed 5 of 5 graphs" in out

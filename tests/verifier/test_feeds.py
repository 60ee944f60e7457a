"""Faults that the item's own feeds don't show."""

from dataclasses import replace

import numpy as np
import pytest

from grapple import verify
from grapple.expr import const, item, op, placeholder
from tests.passes.structures import loop_item

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = placeholder("x", value=np.linspace(0.6, 1.9, 24, dtype=np.float32))
Y = placeholder("y", value=np.full(24, 1.23, np.float32))
ROWS = placeholder("rows", [None, 3], value=np.ones((2, 3), np.float32))
OTHERS = placeholder("others", [None, 3], value=np.ones((2, 3), np.float32))
N = placeholder("n", value=np.arange(1, 25, dtype=np.int32))
FLAG = placeholder("flag", value=True)
HIDDEN = {
    "signs": (abs(X), op.Identity(X), "other signs"),
    "ties": (X > Y, X >= Y, "ties and zeros"),
    "large": (op.Minimum(X, 20), op.Identity(X), "values from the graphs"),
    "integers": (N // 2, op.TruncateDiv(N, 2), "ties and zeros"),
    "booleans": (op.SelectV2(FLAG, X, -X), op.Identity(X), "other signs"),
    "size": (op.Mean(ROWS, 0), op.Sum(ROWS, 0) / 2, "unknown dimensions that differ"),
    "shape": (op.Shape(ROWS), const([2, 3]), "unknown dimensions that differ"),
    "broadcast": (ROWS + OTHERS, op.AddN([ROWS, OTHERS]), "one input's unknown dimensions of 1"),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_other_feeds_show_the_fault_and_are_reported(name):
    old, new, label = HIDDEN[name]
    before, after = item(old), item(new, extra=[old])
    assert verify(before, after, extra_feeds=0).ok
    verdict = verify(before, after)
    assert verdict.is_fault and verdict.trial == label
    assert f"feeds ({label})" in str(verdict)
    again = verify(replace(before, feed=verdict.feed), after, extra_feeds=0)
    assert again.kind == verdict.kind


def test_small_values():
    x = placeholder("x", value=[0.7, 1.3])
    verdict = verify(item(op.Log(x)), item(op.Log(op.Maximum(x, 0.02))), tolerate="fast-math")
    assert (verdict.kind, verdict.trial) == ("value", "values from the graphs")


def test_feeds_that_the_original_refuses_do_not_count():
    guard = op.Assert(op.All(X > 0, 0), [X])
    assert verify(item(abs(X).after(guard)), item(op.Identity(X).after(guard))).ok
    assert verify(item(op.Reshape(ROWS, [6])), item(op.Reshape(ROWS, [-1]))).ok


def test_known_dimensions_stay():
    assert verify(item(op.Shape(X)), item(const([24]), extra=[X])).ok


def test_the_seed_decides_the_feeds():
    pair = item(abs(X)), item(op.Identity(X))
    first, same, other = (verify(*pair, seed=seed).feed["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_the_items_are_left_as_they_were():
    before, after = item(op.Mean(ROWS, 0)), item(op.Sum(ROWS, 0) / 2)
    copies = before.copy(), after.copy()
    verify(before, after)
    assert (before, after) == copies


def test_a_scalar_near_the_limit_of_its_type_is_varied_quietly():
    half = placeholder("half", value=np.float16(65000))
    start = op.Cast(half, DstT="float32")
    before, after = (loop_item(s, lambda value, *_: -value) for s in (start, op.Identity(start)))
    assert all(verify(before, after, seed=seed).ok for seed in range(3))


def test_no_feed_breaks_the_declared_shape_of_a_default():
    given = op.PlaceholderWithDefault(ROWS, shape=[2, 3])
    assert verify(item(op.Shape(given)), item(const([2, 3]), keep=[given])).ok


def stored_rows(declared, hide=lambda value: value):
    """ROWS, by way of a variable that is set back afterwards. Also gives its init op."""
    start = hide(np.zeros((2, 3), np.float32))
    handle = op.VarHandleOp(dtype="float32", shape=declared, shared_name="v")
    read = op.ReadVariableOp(handle, dtype="float32").after(op.AssignVariableOp(handle, hide(ROWS)))
    reset = op.AssignVariableOp(handle, start).after(read)
    return op.Identity(read).after(reset), op.AssignVariableOp(handle, start)


@pytest.mark.parametrize("engine", ["reference", "tensorflow"])
@pytest.mark.parametrize(("declared", "kind"), [([2, 3], "identical"), ([None, 3], "error")])
def test_a_rewrite_may_trust_the_declared_shape_of_a_variable(declared, kind, engine, request):
    if engine == "tensorflow":
        request.getfixturevalue("tf")
    rows, init = stored_rows(declared)
    ones = np.ones((2, 3), np.float32)
    before, after = (item(total, init=[init]) for total in (rows + ones, op.AddN([rows, ones])))
    assert verify(before, after, engine).kind == kind


def test_a_variable_that_never_fits_its_declared_shape_hides_no_fault():
    """Import would refuse the assignments if it could see their shapes."""
    rows, init = stored_rows([5, 3], lambda value: op.PlaceholderWithDefault(value, shape=None))
    before, after = (item(result, init=[init]) for result in (abs(rows), op.Identity(rows)))
    assert verify(before, after).trial == "other signs"


def test_a_rewrite_may_trust_the_declared_shape_of_an_accumulation():
    x = placeholder("x", [None, 3], value=np.ones((2, 3), np.float32))
    before = item(op.ZerosLike(op.AccumulateNV2([x, x], shape=[2, 3]), name="y"))
    assert verify(before, item(const(np.zeros((2, 3), np.float32), name="y"), keep=[x])).ok


def test_an_accumulation_may_read_a_ref_variable():
    x, v = placeholder("x", [], value=np.float32(1)), op.VariableV2(dtype="float32", shape=[])
    total, init = op.AccumulateNV2([v, x], shape=[]), op.Assign(v, 1.0, name="init")
    before, after = (item(op.Identity(y, name="y"), init=[init]) for y in (abs(total), total))
    assert verify(before, after).kind == "value"

import numpy as np
import pytest

import grapple
from grapple.errors import AssertionFailedError
from grapple.expr import const, item, op, placeholder
from grapple.passes import DEFAULT, Pipeline, default_pipeline
from grapple.passes.debug_stripper import strip_debugging
from grapple.testing import assert_preserves
from tests.passes.structures import count, counter, loop_item

x = placeholder("x", [2, 3])
DEBUGGING = ("Assert", "PrintV2", "CheckNumerics", "Print")


def test_failing_checks_are_gone():
    checked = op.CheckNumerics(op.Sqrt(-abs(x)), message="m").after(op.Assert(False, [x]))
    before = item(op.Print(checked, [x]).after(op.PrintV2("text")))
    with pytest.raises(AssertionFailedError):
        grapple.evaluate(before)
    after = strip_debugging(before)
    assert count(after, *DEBUGGING) == 0
    assert np.isnan(grapple.evaluate(after)[0]).all()


@pytest.mark.parametrize(
    "debug",
    [
        lambda bump: op.Identity(x).after(op.Assert(True, [bump])),
        lambda bump: op.Print(x, [bump], first_n=0),
        lambda bump: op.CheckNumerics(x, message="m").after(bump),
    ],
)
def test_effects_before_a_check_still_happen(debug):
    variable, init = counter()
    bump = op.ReadVariableOp(variable, dtype="float32").after(op.AssignAddVariableOp(variable, 1.0))
    after = strip_debugging(item(debug(bump), init=[init]))
    after = default_pipeline()(after)
    assert count(after, *DEBUGGING) == 0
    assert count(after, "AssignAddVariableOp") == 1


def test_a_check_on_a_branch_stays_dead_with_it():
    no, yes = op.Switch(x, placeholder("p", value=False))
    merged = op.Merge([const(1.0).after(op.Print(x, [yes])), const(2.0).after(op.Identity(no))])
    after = assert_preserves(strip_debugging, item(merged[0]))
    assert count(after, "Print") == 0


def test_a_check_in_a_loop_stays_in_its_frame():
    def body(value, enter, pivot):
        return op.Identity(value).after(op.Assert(enter(True), [value]))

    before = loop_item(x, body)
    after = strip_debugging(before)
    assert count(after, "Assert") == 0
    np.testing.assert_array_equal(grapple.evaluate(after), grapple.evaluate(before))


def test_a_fetched_check_stays():
    assert Pipeline([strip_debugging]).run(item(op.Assert(True, [x], name="check"))).log == []


def test_it_is_opt_in():
    assert strip_debugging.name not in DEFAULT

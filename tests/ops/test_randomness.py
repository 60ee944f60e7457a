"""The random ops over successive runs and at larger sizes, against real TensorFlow."""

import numpy as np
import pytest

from grapple.engines.running import evaluate, prepare
from grapple.expr import const, item, op
from grapple.model import dtypes
from tests.ops.scenarios import assert_engines_agree, assert_engines_refuse
from tests.ops.test_variables import unknown

SHAPES = [], [0], [3], [7, 9], [40_003]
SEEDS = {"seed": 7}, {"seed2": 7}, {"seed": -5, "seed2": 2**62 + 1}


def draws(name, *bounds, **attrs):
    shapes = [const(np.int32(shape)) for shape in SHAPES]
    return [op[name](shape, *bounds, **seeds, **attrs) for shape in shapes for seeds in SEEDS]


def floats(name):
    return item(*[x for dtype in dtypes.FLOATS for x in draws(name, dtype=dtype)])


def integers():
    ranges = [np.array([-3, 11], dtype) for dtype in dtypes.INDICES]
    ranges += [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in dtypes.INDICES]
    return item(*[x for bounds in ranges for x in draws("RandomUniformInt", *map(const, bounds))])


def shuffles():
    values = [np.arange(rows * 2).reshape(rows, 2) for rows in (0, 1, 2, 5, 6, 300)]
    return item(*[op.RandomShuffle(const(value), **seeds) for value in values for seeds in SEEDS])


SCENARIOS = {
    "uniform": lambda: floats("RandomUniform"),
    "integers": integers,
    "shuffles": shuffles,
    "normal": lambda: floats("RandomStandardNormal"),
    "truncated-normal": lambda: floats("TruncatedNormal"),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_agrees_with_tensorflow(tf, name):
    assert_engines_agree(SCENARIOS[name](), errors=2 if "normal" in name else 0)


def test_unseeded_draws_repeat_but_differ_by_node_and_by_step():
    built = item(*[op.RandomUniform([8], dtype="float32", name=name) for name in "ab"])
    with prepare(built).start({}) as instance:
        first, second = instance.step(), instance.step()
    np.testing.assert_array_equal(first, evaluate(built))
    assert len({values.tobytes() for values in first + second}) == 4


REFUSED = {
    "negative-size": lambda: op.RandomUniform(unknown([-1]), dtype="float32"),
    "matrix-as-shape": lambda: op.TruncatedNormal(unknown([[2]]), dtype="float32"),
    "empty-range": lambda: op.RandomUniformInt([2], 3, 3),
    "vector-bound": lambda: op.RandomUniformInt([2], unknown([0]), 3),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_tensorflow_refuses(tf, name):
    assert_engines_refuse(item(REFUSED[name]()))

"""Ops without a recipe are compared with TensorFlow on lists of calls."""

import numpy as np

from grapple.expr import const, item, op
from grapple.model import tensors
from grapple.ops.sampling import Draw, Sample
from tests.ops import judge


def call(name, *inputs, **attrs):
    """A Python list is a tensor, and a tuple is a list argument."""

    def tensor(x):
        return list(map(tensor, x)) if isinstance(x, tuple) else tensors.as_tensor(x)

    return name, Sample(*map(tensor, inputs), **attrs)


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-3, 3, shape).astype(dtype)


def label(value):
    return value if isinstance(value, str) else ""


def assert_agrees(tf, name, sample):
    # Import wants some inputs to be constants if it sees their shape. The scenarios cover import.
    judge.assert_agrees(tf, name, sample, hide_shapes=True)
    if judge.prepare(name, sample)[0].infer:
        judge.assert_shapes_sound(name, sample, Draw(name))


def scenarios(calls):
    """The first call of each op as a graph, which also has to pass validation."""

    def constant(x):
        return list(map(const, x)) if isinstance(x, list) else const(x)

    def graph(name, sample):
        return lambda: item(op[name](*map(constant, sample.inputs), **sample.attrs))

    return {name: graph(name, sample) for name, sample in reversed(calls)}

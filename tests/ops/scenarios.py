"""Ops with state or control flow are compared with TensorFlow inside whole graphs.

A test module lists its scenarios in a dict `SCENARIOS`, of functions that return an item, and
passes each to `assert_engines_agree`. `test_conformance.py` counts the ops in them as compared.
"""

import numpy as np
import pytest

from grapple import GrappleError
from grapple.engines.running import prepare
from grapple.model import dtypes
from grapple.model.nodes import all_node_defs


def ops_in(scenarios):
    return {node.op for make in scenarios.values() for node in all_node_defs(make().graph)}


def assert_close(ours, theirs, errors=64):
    """Equal to within a number of rounding errors of the tensor's largest element."""
    if ours is None or theirs is None:
        assert ours is theirs
        return
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if not dtypes.is_inexact(ours.dtype):
        np.testing.assert_array_equal(ours, theirs)
        return
    ours, wide = ours.astype(np.complex128), theirs.astype(np.complex128)
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    np.testing.assert_allclose(ours, wide, 0, errors * dtypes.limits(theirs.dtype).eps * scale)


def assert_engines_agree(item, steps=3, errors=64):
    """Each step's fetches, and the variables and queues at the end, are TensorFlow's."""
    with (
        prepare(item).start(item.feed) as ours,
        prepare(item, "tensorflow").start(item.feed) as theirs,
    ):
        for _ in range(steps):
            for got, want in zip(ours.step(), theirs.step(), strict=True):
                assert_close(got, want, errors)
        wanted = theirs.contents()
        for key, parts in ours.contents().items():
            assert parts.keys() == wanted.get(key, {}).keys()
            for label, value in parts.items():
                assert_close(value, wanted[key][label], errors)


def assert_engines_refuse(item):
    for engine in "reference", "tensorflow":
        with pytest.raises(GrappleError), prepare(item, engine).start(item.feed) as instance:
            instance.step()

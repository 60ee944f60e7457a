"""The listing for golden tests."""

import numpy as np

from grapple.expr import const, function, item, op, placeholder
from grapple.reports.diff import describe_differences
from grapple.testing import listing

x, a = placeholder("x", [2, 8]), placeholder("a", None)


def model(last=1.0, **attrs):
    weights = const(np.float32([[1] * 7 + [last]] * 8), name="w")
    product = op.MatMul(x, weights, name="y", **attrs)
    return item(op.PartitionedCall([product], f=function("f", [a], [-a])))


def test_it_goes_with_a_snapshot_library(snapshot):
    assert listing(model(transpose_b=True)) == snapshot


def test_order_and_default_attrs_make_no_difference():
    shuffled = model()
    shuffled.graph.node.reverse()
    del next(node for node in shuffled.graph.node if node.name == "y").attr["transpose_a"]
    assert listing(shuffled) == listing(model()) and "transpose" not in listing(model())


def test_an_element_that_is_not_shown_does():
    assert listing(model(last=2.0)) != listing(model())


def test_a_diff_leaves_out_the_defaults_of_a_new_op():
    w = const(np.ones((8, 8), "float32"))
    before, after = (item(op[name](x, w, name="y")).graph for name in ("MatMul", "BatchMatMulV2"))
    assert describe_differences(before, after) == ["node 'y': op MatMul -> BatchMatMulV2"]

"""The names of the ways in which a pass fires, by which a campaign shares out its effort."""

import numpy as np
import pytest

from grapple.analysis.ways import essence, is_mixture, way_between
from grapple.expr import const, item, op, placeholder

X = placeholder("x", [2])
TWOS = np.full(2, 2, np.float32)


def shown(*tensors):
    return item(*(op.Identity(x, name=f"out{i}") for i, x in enumerate(tensors)))


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ([op.Mul(X, X)], [op.Square(X)], "Mul > Square"),
        ([op.Cos(const(TWOS))], [const(np.cos(TWOS), name="folded")], "Cos > Const (constant)"),
        (
            [op.Sin(X, name="a"), op.Sin(X, name="b")],
            [op.Sin(X, name="a")] * 2,
            "Sin > (duplicate)",
        ),
        # The folded Cos is no part of the rewrite.
        ([op.Pow(X, op.Cos(const(TWOS)))], [op.Square(X)], "Pow > Square"),
        # Nor is the Tanh, which only the product read.
        ([op.Mul(op.Tanh(X), 0.0)], [const(TWOS * 0, name="zeros")], "Mul > Const"),
        # What a folded Size feeds is folded as any constant is.
        ([op.Cos(op.Cast(op.Size(X), DstT="float32"))], [const(TWOS[0], name="c")], "Size > Const"),
        (
            [op.Mul(X, TWOS, name="m")],
            [op.Mul(const(TWOS), X, name="m")],
            "Mul > Mul (swapped)",
        ),
    ],
)
def test_a_way_names_the_rewrite_alone(before, after, text):
    assert way_between(shown(*before), shown(*after)).text == text


def test_a_control_input_makes_no_rewrite_of_its_own():
    plain = shown(op.Sin(X, name="y"))
    waiting, late = plain.copy(), shown(op.Add(X, op.Cos(const(TWOS), name="y"), name="z"))
    for each in waiting, late:
        next(node for node in each.graph.node if node.name == "y").input.append("^x")
    assert essence(way_between(waiting, plain).text) == {"control"}
    folded = shown(op.Add(X, const(TWOS, name="y"), name="z"))
    assert essence(way_between(late, folded).text) == {"constant"}


def test_the_ways_of_one_rewrite_have_one_essence():
    assert essence("BiasAdd Conv2D > _FusedConv2D") == essence("AddV2 Conv2D > Const _FusedConv2D")
    assert essence("Cos > Const (constant)") == essence("Sin > (constant)")
    assert essence("Tile > Identity") == essence("Tile >") != essence("Slice > Identity")


def test_a_mixture_is_explained_by_simpler_ways():
    known = ["Mul > Square", "Log Softmax > LogSoftmax", "RealDiv > Mul", "Pow > Rsqrt"]
    assert is_mixture("Log Mul Softmax > LogSoftmax Square", known)
    assert not is_mixture("RealDiv Sqrt > Mul Rsqrt", known)
    assert not is_mixture("Pow > Square", known)

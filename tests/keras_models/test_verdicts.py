"""Faults in models with loops, and under mixed precision."""

import numpy as np
import pytest

import grapple
from benchmarks.verdict_rates import scaled
from grapple.expr import const, item, op, placeholder

keras = pytest.importorskip("keras", reason="TensorFlow is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
@pytest.mark.parametrize("layer", ["LSTM", "GRU", "SimpleRNN"])
def test_a_doubled_output_of_a_recurrent_layer_is_a_wrong_value(layer, masked, tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input([5], dtype="int32")
    embedded = keras.layers.Embedding(9, 4, mask_zero=masked)(ids)
    keras.Model(ids, getattr(keras.layers, layer)(3)(embedded)).export(str(tmp_path), verbose=False)
    before = grapple.load(tmp_path)
    doubled, same = (scaled(before, before.fetch[0], factor) for factor in (2, 1))
    for engine in "reference", "tensorflow":
        assert grapple.verify(before, doubled, engine).kind == "value"
    assert grapple.verify(before, same).ok


def test_a_fault_beside_an_op_that_only_tensorflow_has():
    x = placeholder("x", value=np.float32([[4, 1], [1, 3]]))
    before = item(op.Neg(op.Sin(x, name="root")))
    for node in before.graph.node:
        node.op = {"Sin": "MatrixSquareRoot"}.get(node.op, node.op)
    assert grapple.verify(before, scaled(before, "out", 1.001), "tensorflow").kind == "value"


def test_grapplers_mixed_precision_passes_when_it_is_declared():
    rng, x = np.random.default_rng(0), placeholder("x", [4, 16])
    w1, w2, bias = (const(rng.normal(size=s) / 4, "float32") for s in ((16, 16), (16, 8), (16,)))
    before = item(op.Softmax(op.Relu(op.BiasAdd(x @ w1, bias)) @ w2))
    after = grapple.optimize(before, "grappler:auto_mixed_precision_cpu")
    assert grapple.verify(before, after, "tensorflow").kind == "value"
    assert grapple.verify(before, after, "tensorflow", precision="float16").kind == "rounding"
    (node,) = [node for node in after.graph.node if node.op == "BiasAdd"]
    node.op = "Identity"
    del node.input[1], node.attr["data_format"]
    assert grapple.verify(before, after, "tensorflow", precision="float16").kind == "value"

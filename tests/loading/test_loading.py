"""The feeds that `load` makes up fit the graph."""

import numpy as np
import pytest

import grapple
from grapple.expr import const, graph, op, placeholder
from grapple.model.tensors import encode_shape
from grapple.protos import MetaGraphDef


def write(tmp_path, message):
    (tmp_path / "model.pb").write_bytes(message.SerializeToString())
    return tmp_path / "model.pb"


def shapes(item):
    return {name: value.shape for name, value in item.feed.items()}


def ones(*shape):
    return const(np.ones(shape, np.float32))


def resource_weights():
    handle = op.VarHandleOp(dtype="float32", shape=[5, 3], shared_name="w")
    return op.ReadVariableOp(handle, dtype="float32")


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda x: op.MatMul(x, ones(5, 3)), (1, 5)),
        (lambda x: op.MatMul(x, ones(5, 3), transpose_b=True), (1, 3)),
        (lambda x: op.MatMul(x, ones(5, 3), transpose_a=True), (5, 8)),
        (lambda x: op.MatMul(x, op.Identity(op.VariableV2(dtype="float32", shape=[5, 3]))), (1, 5)),
        (lambda x: op.MatMul(x, resource_weights()), (1, 5)),
        (lambda x: op.Conv2D(x, ones(1, 1, 3, 2), strides=[1] * 4, padding="SAME"), (1, 32, 32, 3)),
        (lambda x: op.Reshape(x, [-1, 7, 2]), (1, 7, 2)),
        (op.Relu, ()),
    ],
)
def test_an_input_of_unknown_rank_fits_its_use(tmp_path, use, expected):
    item = grapple.load(write(tmp_path, graph(use(placeholder("x", None)))))
    assert shapes(item) == {"x:0": expected}


def test_a_product_of_two_unknown_inputs_runs(tmp_path):
    product = op.MatMul(placeholder("a", None), placeholder("b", None))
    assert grapple.evaluate(grapple.load(write(tmp_path, graph(product))))[0].ndim == 2


def test_the_shape_that_tensorflow_recorded_comes_first(tmp_path):
    stored = graph(op.MatMul(placeholder("x", None), ones(5, 3)))
    node = next(node for node in stored.node if node.name == "x")
    encode_shape((4, 5), node.attr["_output_shapes"].list.shape.add())
    assert shapes(grapple.load(write(tmp_path, stored))) == {"x:0": (4, 5)}


def test_a_signature_may_take_its_input_behind_a_parser(tmp_path):
    parsed = op.Identity(op.Abs(placeholder("raw", None)), name="x")
    meta = MetaGraphDef(graph_def=graph(op.Neg(parsed, name="y")))
    signature = meta.signature_def["serving_default"]
    signature.inputs["x"].name, signature.outputs["y"].name = "x:0", "y:0"
    encode_shape((None, 2), signature.inputs["x"].tensor_shape)
    path = write(tmp_path, meta)
    assert shapes(grapple.load(path)) == {"x:0": (1, 2)}
    # What the caller feeds must reach the output.
    assert grapple.evaluate(grapple.load(path, feed={"raw": [1, -2]}))[0].tolist() == [-1, -2]

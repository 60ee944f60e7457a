"""`load` on TensorFlow's objects."""

import numpy as np
import pytest

import grapple
from grapple.errors import GrappleError
from grapple.expr import graph, op, placeholder

X = np.float32([[1, -2]])


def test_a_message_needs_no_tensorflow():
    loaded = grapple.load(graph(op.Neg(placeholder("x", [1, 2]))), feed={"x": X})
    assert grapple.evaluate(loaded)[0].tolist() == [[-1, 2]]
    with pytest.raises(GrappleError, match=r"^fetch 'y' is not in the graph"):
        grapple.load(loaded.graph, fetch=["y"])


@pytest.mark.parametrize("other", [3, None, [], len])
def test_any_other_object_is_named(other):
    with pytest.raises(GrappleError, match=f"can't load {type(other).__name__} objects"):
        grapple.load(other)


def test_a_graph(tf):
    with tf.Graph().as_default() as theirs:
        tf.multiply(tf.compat.v1.placeholder("float32", [1, 2], "x"), tf.Variable(3.0), "y")
    assert grapple.evaluate(grapple.load(theirs, ["y"], {"x": X}))[0].tolist() == [[3, -6]]


def test_a_function_has_its_variables_present_values(tf):
    scale, spec = tf.Variable(1.0), tf.TensorSpec([None, 2])
    scale.assign(5.0)

    def scaled(x):
        return x * scale

    plain, typed = tf.function(scaled), tf.function(scaled, input_signature=[spec])
    for source in plain, typed, plain.get_concrete_function(spec):
        assert grapple.evaluate(grapple.load(source, feed={"x": X}))[0].tolist() == [[5, -10]]
    assert grapple.evaluate(grapple.load(typed))[0].shape == (1, 2)
    with pytest.raises(GrappleError, match="give it an input signature"):
        grapple.load(plain)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_a_keras_model(tf):
    x = tf.keras.Input([2], name="x")
    model = tf.keras.Model(x, tf.keras.layers.Dense(3, "tanh")(x))
    (ours,) = grapple.evaluate(grapple.load(model, feed={"x": X}))
    np.testing.assert_allclose(ours, model(X), rtol=1e-5)

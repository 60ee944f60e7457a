"""SdcaOptimizer against real TensorFlow, whose order of examples is random.

So the two are compared where order can't matter, and at convergence.
"""

import numpy as np
import pytest

from grapple.engines.running import evaluate, prepare
from grapple.expr import const, item, op
from grapple.ops.state.sdca_losses import LOSSES
from tests.ops.scenarios import assert_engines_agree, assert_engines_refuse
from tests.ops.test_variables import variable

INTEGER_INPUTS = "owners", "features", "known"
SINGLE_INPUTS = "weights", "labels", "state"


def problem(count, disjoint, seed=0):
    """The op's inputs in order: two sparse groups, the second without values, and two dense."""
    random = np.random.default_rng(seed)
    owners = np.arange(count).repeat(2)
    width = 2 * count + 1 if disjoint else 3
    places = np.arange(2 * count) % width
    known = [random.permutation(width) * 7 - 5, np.arange(width)]
    dense = [np.diag(random.normal(size=count)) for _ in range(2)]
    if not disjoint:
        dense = [random.normal(size=(count, columns)) / 2 for columns in (3, 1)]
    labels = random.integers(2, size=count)
    state = random.random((count, 4)) * np.where(labels, 0.9, -0.9)[:, None]
    return {
        "owners": [owners, owners[1:]],
        "features": [known[0][places], places[1:]],
        "values": [random.normal(size=2 * count) / 2],
        "dense": dense,
        "weights": random.uniform(0.5, 1.5, count),
        "labels": labels,
        "known": known,
        "sparse_weights": [random.normal(size=width) / 2 for _ in known],
        "dense_weights": [random.normal(size=matrix.shape[1]) / 2 for matrix in dense],
        "state": state,
    }


def sdca(inputs, loss, name="SdcaOptimizerV2", **attrs):
    def operand(key, value):
        if not isinstance(value, np.ndarray):
            return value
        tensor = const(value.astype(np.int64 if key in INTEGER_INPUTS else np.float32))
        # TensorFlow writes over the state that it is given.
        return tensor + 0 if key == "state" else tensor

    arguments = [
        operand(key, value) if key in SINGLE_INPUTS else [operand(key, part) for part in value]
        for key, value in inputs.items()
    ]
    defaults = {"l1": 0.0, "l2": 1.5, "num_loss_partitions": 1, "num_inner_iterations": 2}
    return op[name](*arguments, loss_type=loss, **defaults | attrs)


def without(inputs, *keys):
    return inputs | {key: [] for key in keys}


SPARSE_KEYS = "owners", "features", "values", "known", "sparse_weights"


def orderless(loss):
    apart, single = problem(6, disjoint=True), problem(1, disjoint=False)
    unordered = apart | {"owners": [np.array([0, 0, 2, 1, *[3] * 8]), np.arange(11)]}
    featureless = without(unordered, "dense", "dense_weights")
    infeasible = apart | {"state": apart["state"] * -3}
    nodes = [
        sdca(apart, loss, "SdcaOptimizer"),
        sdca(apart, loss, l1=0.3, num_loss_partitions=3),
        sdca(without(apart, *SPARSE_KEYS), loss, l2=0.1),
        sdca(featureless, loss),
        sdca(infeasible, loss),
        sdca(single, loss, "SdcaOptimizer", adaptative=True),
        sdca(single, loss, adaptive=True, l1=0.2),
        sdca(without(problem(0, disjoint=False), *SPARSE_KEYS), loss),
    ]
    return item(*[output for node in nodes for output in node])


def nonfinite(loss):
    nodes = []
    for key in "values", "dense", "sparse_weights", "dense_weights":
        for value in np.nan, np.inf:
            inputs = problem(1, disjoint=False)
            inputs[key][0].flat[0] = value
            nodes.append(sdca(inputs, loss))
    return item(*[output for node in nodes for output in node])


SCENARIOS = {
    f"{make.__name__}-{loss}": lambda make=make, loss=loss: make(loss)
    for make in (orderless, nonfinite)
    for loss in LOSSES
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_agrees_with_tensorflow(tf, name):
    assert_engines_agree(SCENARIOS[name](), steps=2, errors=16)


def training(loss, **attrs):
    """Each step applies one pass to variables, and fetches the weights."""
    inputs = problem(8, disjoint=False)
    starts = [*inputs["sparse_weights"], *inputs["dense_weights"], inputs["state"]]
    variables, init = zip(*[variable(np.zeros(x.shape, np.float32)) for x in starts])
    inputs |= {"sparse_weights": variables[:2], "dense_weights": variables[2:4]}
    state, *deltas = sdca(inputs | {"state": variables[4] + 0}, loss, **attrs)
    stored = op.Assign(variables[4], state)
    updated = [op.AssignAdd(v, delta).after(stored) for v, delta in zip(variables, deltas)]
    return item(*updated, init=init)


@pytest.mark.parametrize("attrs", [{}, {"l1": 0.2}, {"adaptive": True}], ids=str)
@pytest.mark.parametrize("loss", LOSSES)
def test_converges_to_the_weights_that_tensorflow_finds(tf, loss, attrs):
    results, steps = [], 1500 if "adaptive" in attrs else 300  # Its draws there have no seed.
    for engine in "reference", "tensorflow":
        with prepare(training(loss, **attrs), engine).start({}) as instance:
            results.append(np.concatenate([instance.step() for _ in range(steps)][-1]))
    assert np.abs(results[1]).max() > 0.1
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_order_is_seeded(adaptive):
    built = item(sdca(problem(20, disjoint=False), "squared_loss", adaptive=adaptive)[0])
    with prepare(built).start({}) as instance:
        (first,), (second,) = instance.step(), instance.step()
    np.testing.assert_array_equal(first, evaluate(built)[0])
    assert not np.allclose(first, second)


def spoilt(loss="logistic_loss", **changes):
    return item(sdca(problem(2, disjoint=True) | changes, loss)[0])


REFUSED = {
    "label-not-binary": lambda: spoilt("hinge_loss", labels=np.array([0, 0.5])),
    "negative-count": lambda: spoilt("poisson_loss", labels=np.array([0, -1])),
    "too-few-labels": lambda: spoilt(labels=np.array([0])),
    "state-shape": lambda: spoilt(state=np.zeros((2, 3))),
    "unknown-feature": lambda: spoilt(known=[np.arange(100, 105), np.arange(5)]),
    "repeated-feature": lambda: spoilt(features=[np.full(4, 2), np.arange(3)]),
    "too-many-columns": lambda: spoilt(dense=[np.ones((2, 3))] * 2),
    "no-features": lambda: spoilt(**without({}, *SPARSE_KEYS, "dense", "dense_weights")),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_tensorflow_refuses(tf, name):
    assert_engines_refuse(REFUSED[name]())

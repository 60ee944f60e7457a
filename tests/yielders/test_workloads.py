"""The built-in workloads: their graphs, their seeds, and their results against TensorFlow's."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from grapple import GrappleError
from grapple.engines.running import evaluate, prepare
from grapple.files.writing import save
from grapple.interpreter.session import Session
from grapple.yielders.workloads import sdca
from grapple.yielders.workloads.power_iteration import PowerIterationYielder
from grapple.yielders.workloads.sdca import SdcaYielder
from grapple.yielders.workloads.training import OPTIMIZERS, TrainingYielder
from tests.ops.scenarios import assert_close, assert_engines_agree

YIELDERS = {
    "power-iteration": PowerIterationYielder,
    "training": lambda seed: TrainingYielder("adam", 100, seed),
    "sdca": SdcaYielder,
}


def first(yielder):
    return next(iter(yielder))


@pytest.mark.parametrize("name", YIELDERS)
def test_the_seed_decides_the_item(name):
    make = YIELDERS[name]
    items = iter(make(seed=1))
    next(items).graph.Clear()
    assert list(islice(items, 2)) == [first(make(seed=1))] * 2
    assert first(make(seed=1)) != first(make(seed=2))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: PowerIterationYielder(seed=-1), "seed must be"),
        (lambda: TrainingYielder("lion"), "choose from sgd, adagrad"),
        (lambda: TrainingYielder("sgd", 0), "size must be"),
        (lambda: TrainingYielder("sgd", 1.5), "size must be"),
        (lambda: TrainingYielder("sgd", 2**40), "over the limit"),
        (lambda: SdcaYielder("huge"), "choose from small"),
        (lambda: SdcaYielder(examples=0), "examples must be"),
        (lambda: SdcaYielder("large-dense", 10**6), "over the limit"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(GrappleError, match=message):
        make()


@pytest.mark.parametrize("use_gpu, device", [(False, "/cpu:0"), (True, "/gpu:0")])
def test_power_iteration_finds_the_eigenvalue(use_gpu, device):
    item = first(PowerIterationYielder(use_gpu))
    assert item.fetch == ["y", "y_normalized"]
    assert {node.device for node in item.graph.node} == {device}
    assert [node.op for node in item.graph.node if node.name in item.feed] == ["Const"]
    normalized = item.feed["x"]
    with Session(item.graph) as session:
        for _ in range(40):
            x = normalized
            y, normalized = session.run(item.fetch, {"x": x})
    assert y[0, 0] / x[0, 0] == pytest.approx(2, abs=1e-5)


def test_power_iteration_matches_tensorflow(tf):
    item = first(PowerIterationYielder())
    for _ in range(10):
        assert_engines_agree(item, steps=1, errors=4)
        item = replace(item, feed={"x": evaluate(item)[1]})


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_matches_tensorflow(tf, optimizer):
    assert_engines_agree(first(TrainingYielder(optimizer)), steps=10, errors=8)


@pytest.fixture
def narrow_presets(monkeypatch):
    """The large presets with a thousandth of their features."""
    for name in "large-dense", "large-sparse":
        preset = sdca.PRESETS[name]
        narrow = preset._replace(
            sparse_features=preset.sparse_features // 1000,
            dense_features=preset.dense_features // 1000,
        )
        monkeypatch.setitem(sdca.PRESETS, name, narrow)


@pytest.mark.parametrize(
    "preset, examples", [("small", 1), ("large-dense", 1), ("large-sparse", 128)]
)
def test_sdca_matches_tensorflow_where_order_cannot_matter(tf, narrow_presets, preset, examples):
    assert_engines_agree(first(SdcaYielder(preset, examples)), steps=10)


def test_sdca_matches_tensorflow_at_convergence(tf):
    item = first(SdcaYielder(examples=16))
    weights = [name.removesuffix("/init") for name in item.init_ops]
    zeros = [np.zeros_like(value) for value in evaluate(item)]
    item = replace(item, feed=dict(zip(["example_state_data", *weights], zeros)), init_ops=[])
    results = []
    for name in "reference", "tensorflow":
        engine, values = prepare(item, name), zeros
        for _ in range(100):
            with engine.start(dict(zip(item.feed, map(np.copy, values)))) as instance:
                state, *deltas = instance.step()
            values = [state, *map(np.add, values[1:], deltas)]
        results.append(np.concatenate(values[1:]))
    assert np.abs(results[1]).max() > 0.1
    assert_close(*results, errors=1000)


def test_saving_an_item_that_does_not_fit_is_a_clear_error(tmp_path):
    item = first(SdcaYielder("large-dense", examples=1))
    # The feeds of 1,024 examples, without the memory that they take.
    feed = {name: np.broadcast_to(x, (1024, *x.shape[1:])) for name, x in item.feed.items()}
    with pytest.raises(GrappleError, match="doesn't fit protobuf's limit of 2 GiB"):
        save(replace(item, feed=feed), tmp_path / "item.pb")
    assert not list(tmp_path.iterdir())

"""The staged graph: its nodes, its queue and its feeds."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from google.protobuf import text_format

import grapple
from grapple.errors import InvalidGraphError
from grapple.protos import GraphDef, QueueRunnerDef
from grapple.yielders import TrivialTestGraphInputYielder

INVALID = "invalid-stages3-width4-size10-queue1.pbtxt"


def staged(*args, **options):
    return next(iter(TrivialTestGraphInputYielder(*args, **options)))


def wiring(item):
    return [(node.name, node.op, *node.input) for node in item.graph.node]


def ours_and_theirs(path):
    """The item that a file's name describes, and the graph in the file."""
    stages, width, size, queue = map(int, re.findall(r"(?<=[a-z])-?\d+", path.stem))
    devices = [f"/CPU:{i}" for i in range(width)]
    ours = staged(stages, width, size, bool(queue), devices)
    theirs = text_format.Parse(path.read_text(), GraphDef())
    return ours, theirs


def narrow_the_queue(graph):
    """Gives the queue and the dequeue one component, as TensorFlow's own builder does."""
    for node in graph.node:
        if node.name in ("queue", "dequeue"):
            del node.attr["component_types"].list.type[1:]


def test_graphs_equal_tensorflows_node_for_node(shared):
    paths = sorted((shared / "trivial-graphs").glob("stages*"))
    assert len(paths) == 6
    for path in paths:
        ours, theirs = ours_and_theirs(path)
        assert list(ours.graph.node) == list(theirs.node), path.name
        assert ours.graph == theirs, path.name


def test_tensorflows_wide_queue_is_refused_and_differs_only_in_its_components(shared):
    ours, theirs = ours_and_theirs(shared / "trivial-graphs" / INVALID)
    with pytest.raises(InvalidGraphError, match=r"node 'enqueue' .* queue 'queue' holds"):
        grapple.validate(theirs)
    grapple.validate(ours)
    narrow_the_queue(ours.graph)
    assert ours.graph == theirs


def test_a_queue_with_too_few_components_is_refused():
    item = staged(1, 2, insert_queue=True)
    narrow_the_queue(item.graph)
    with pytest.raises(InvalidGraphError, match=r"node 'enqueue' .* queue 'queue' holds"):
        grapple.validate(item)


def test_a_wide_graph_has_squares_and_then_sums():
    item = staged(2, 3, 7, device_names=["/CPU:1", "/GPU:0"])
    squares, sums = ["Square", "Square_1", "Square_2"], ["AddN", "AddN_1", "AddN_2"]
    assert wiring(item) == [
        ("Const/Const", "Const"),
        ("x", "RandomStandardNormal", "Const/Const"),
        *[(name, "Square", "x") for name in squares],
        *[(name, "AddN", *squares) for name in sums],
        ("y", "AddN", *sums),
    ]
    stage = ["/CPU:1", "/GPU:0", "/CPU:1"]
    assert [node.device for node in item.graph.node] == [*["/CPU:0"] * 2, *stage * 2, "/CPU:0"]
    assert (item.id, list(item.feed), item.fetch) == ("ns:2/w:3/ts:7", ["x"], ["y"])
    assert (item.feed["x"].shape, item.feed["x"].dtype) == ((7, 1), np.float32)


def test_a_queue_stands_between_the_last_stage_and_y():
    item = staged(1, 2, insert_queue=True, device_names=["/CPU:1"])
    assert wiring(item)[4:] == [
        ("queue", "FIFOQueueV2"),
        ("enqueue", "QueueEnqueueV2", "queue", "Square", "Square_1"),
        ("dequeue", "QueueDequeueV2", "queue"),
        ("cancel", "QueueCloseV2", "queue"),
        ("y", "AddN", "dequeue"),
    ]
    assert {node.device for node in item.graph.node[4:]} == {"/CPU:0"}
    assert item.queue_runners == [
        QueueRunnerDef(queue_name="queue", enqueue_op_name=["enqueue"], cancel_op_name="cancel")
    ]
    assert item.nodes_to_preserve() == {"x", "y", "enqueue", "cancel"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, 4), lambda x: x),
        ((3, 1), lambda x: x**8),
        ((3, 4), lambda x: 64 * x**2),
        ((3, 1, 10, True), lambda x: x**8),
        ((3, 4, 10, True), lambda x: 16 * x**2),
        ((3, 4, 10, False, ["/CPU:0"], "Sign"), lambda x: 64 * np.sign(x)),
    ],
)
def test_y_has_its_closed_form(arguments, expected):
    item = staged(*arguments)
    (y,) = grapple.evaluate(item)
    np.testing.assert_allclose(y, expected(item.feed["x"]), rtol=1e-5, strict=True)


@pytest.mark.parametrize("width", [1, 4])
def test_tensorflow_gives_the_same_y_through_the_queue(tf, width):
    item = staged(3, width, insert_queue=True, device_names=["/CPU:0", "/CPU:1"])
    (ours,), (theirs,) = grapple.evaluate(item), grapple.evaluate(item, "tensorflow")
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_a_negative_size_is_a_batch_of_one():
    item = staged(1, 1, -1)
    assert item.id == "ns:1/w:1/ts:-1"
    assert item.feed["x"].shape == grapple.evaluate(replace(item, feed={}))[0].shape == (1, 1)


def test_it_yields_equal_and_separate_items_that_the_seed_decides():
    items = iter(TrivialTestGraphInputYielder(2, 2, seed=1))
    spoilt = next(items)
    spoilt.graph.Clear()
    spoilt.feed["x"][:] = 0
    assert list(islice(items, 3)) == [staged(2, 2, seed=1)] * 3
    assert staged(2, 2, seed=1) != staged(2, 2, seed=2)


@pytest.mark.parametrize(
    ("stages", "width"),
    [(8, 1), (20, 1), (24, 1), (29, 1), (30, 1), (2000, 1), (100, 2), (240, 2), (100, 4), (30, 30)],
)
def test_a_deep_graph_gets_a_feed_that_neither_overflows_nor_vanishes(stages, width):
    item = staged(stages, width, 200)
    (y,) = grapple.evaluate(item)
    assert np.isfinite(y).all()
    assert y.min() >= np.finfo(np.float32).tiny
    assert set(np.sign(item.feed["x"]).flat) == {-1, 1}


def test_a_wrong_rewrite_of_a_deep_graph_is_caught():
    before, after = staged(12, 1), staged(12, 1)
    after.graph.node[5].op = "Abs"
    assert grapple.verify(before, after).kind == "value"


def test_a_graph_that_overflows_on_every_feed_is_inconclusive():
    before, after = staged(400, 2), staged(400, 2)
    after.graph.node[-2].op = "Mul"
    del after.graph.node[-2].attr["N"]
    assert grapple.verify(before, after).kind == "inconclusive"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_stages": -1}, "stages must be at least 0"),
        ({"width": 0}, "width at least 1"),
        ({"device_names": []}, "at least one device"),
        ({"device_names": "/CPU:0"}, "give a list"),
        ({"unary_op": "Neg"}, "Square or Sign"),
        ({"num_stages": 10**7}, "over the limit"),
        ({"width": 10**4}, "over the limit"),
        ({"tensor_size": 10**9}, "over the limit"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(grapple.GrappleError, match=message):
        TrivialTestGraphInputYielder(**{"num_stages": 3, "width": 4, **options})

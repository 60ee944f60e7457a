"""Saving and loading items, the released format, and the yielder of files."""

import logging
import os
import stat
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import grapple
from grapple.analysis.validation import CheckedGraph
from grapple.errors import FileError
from grapple.expr import const, graph, item, op, placeholder
from grapple.files.arrays import read_arrays, serialize_arrays
from grapple.files.item_format import FORMAT_VERSION, to_meta_graph
from grapple.files.writing import serialize
from grapple.model import dtypes, tensors
from grapple.protos import AttrValue, GraphDef, MetaGraphDef
from grapple.targets.grappler import Grappler, _cluster
from grapple.yielders import FileInputYielder, RandomGraphYielder, TrivialTestGraphInputYielder

STORED = Path(__file__).parents[1] / "stored"
SUFFIXES = (".pb", ".pbtxt")


def with_state():
    """What `stored/v1-state.*` holds."""
    weights = op.VariableV2(shape=[2], dtype="float32", name="weights")
    step = op.VariableV2(shape=[], dtype="int64", name="step")
    queue = op.FIFOQueueV2(component_types=["float32"], name="queue")
    x = placeholder("x", value=np.float32([1.5, -2]))
    enqueue = op.QueueEnqueueV2(queue, [op.Mul(x, weights)], name="enqueue")
    built = item(
        op.QueueDequeueV2(queue, component_types=["float32"], name="y"),
        op.AssignAdd(step, const(1, "int64"), name="count"),
        init=[op.Assign(step, const(41, "int64"), name="init")],
        keep=[op.Neg(x, name="kept")],
        extra=[
            op.QueueCloseV2(queue, name="close"),
            op.QueueCloseV2(queue, cancel_pending_enqueues=True, name="cancel"),
        ],
        runners={queue: [enqueue]},
        id="state",
    )
    built.queue_runners[0].close_op_name, built.queue_runners[0].cancel_op_name = "close", "cancel"
    built.fetch.append("^kept")
    built.variables = {"weights": np.float32([2, 3])}
    built.meta.collection_def["train_op"].node_list.value.append("count")
    return built


def with_feeds():
    """What `stored/v1-feeds.*` holds."""
    values = {
        "floats": np.float32([[-0.0, np.inf], [np.nan, 1e-45]]),
        "long": np.arange(20, dtype=np.float64) / 3,
        "uniform": np.full((5, 5), 7, np.uint8),
        "half": np.float16([0.1, -65504]),
        "brain": np.array([1.5, -3], dtypes.bfloat16),
        "complex": np.array(1 - 2j, np.complex64),
        "integers": np.int64([-(2**63), 2**63 - 1]),
        "flag": np.array(True),
        "text": np.array([b"", b"\xff\0", "é".encode()], object),
        "empty": np.zeros((0, 3), np.int32),
    }
    return item(*[placeholder(name, value=value) for name, value in values.items()], id="données")


def staged():
    return next(iter(TrivialTestGraphInputYielder(2, 2, insert_queue=True)))


def reloaded(original, path):
    grapple.save(original, path)
    return grapple.load(path)


def write(path, message):
    path.write_bytes(message.SerializeToString())
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_released_item_with_state_opens_whole(suffix):
    stored, expected = grapple.load(STORED / f"v1-state{suffix}"), with_state()
    assert stored == replace(expected, graph=stored.graph)
    assert [node.name for node in stored.graph.node] == [node.name for node in expected.graph.node]
    assert [value.tolist() for value in grapple.evaluate(stored)] == [[3, -6], 42, []]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_released_item_with_feeds_opens_whole(suffix):
    stored, expected = grapple.load(STORED / f"v1-feeds{suffix}"), with_feeds()
    assert stored == replace(expected, graph=stored.graph)
    results = map(tensors.fingerprint, grapple.evaluate(stored))
    assert list(results) == list(map(tensors.fingerprint, expected.feed.values()))


@pytest.mark.parametrize("name", ["v1-state", "v1-feeds"])
def test_what_is_written_is_still_version_1(name):
    """Once this fails, raise FORMAT_VERSION and store new files beside the old ones."""
    written = to_meta_graph(grapple.load(STORED / f"{name}.pbtxt"))
    assert written == MetaGraphDef.FromString((STORED / f"{name}.pb").read_bytes())


@pytest.mark.parametrize("has_graph", [True, False])
def test_a_later_version_is_refused_before_anything_else_is_read(tmp_path, has_graph):
    meta = to_meta_graph(staged())
    meta.collection_def["grapple.version"].int64_list.value[:] = [FORMAT_VERSION + 1]
    meta.collection_def["queue_runners"].bytes_list.value[:] = [b"\xff"]
    if not has_graph:
        meta.ClearField("graph_def")
    with pytest.raises(FileError, match=r"later\.pb: .*format version 2.*upgrade grapple"):
        grapple.load(write(tmp_path / "later.pb", meta))


def test_a_collection_that_a_later_release_adds_is_kept(tmp_path):
    meta = to_meta_graph(staged())
    meta.collection_def["grapple.note"].bytes_list.value.append(b"new")
    assert to_meta_graph(grapple.load(write(tmp_path / "a.pb", meta))) == meta


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("grapple.version", {}, "no valid 'grapple.version'"),
        ("grapple.init_ops", {"bytes_list": {"value": [b"init"]}}, "must hold node_list"),
        ("grapple.run_only", {"int64_list": {"value": [9]}}, "a fetch that it doesn't have"),
        ("grapple.feed_names", {}, "names 0 feeds, but holds 1"),
        ("grapple.feed_values", {"bytes_list": {"value": [b"\xff"]}}, "collections is damaged"),
        ("grapple.variable_values", {"bytes_list": {"value": [b""]}}, "variable 'weights'"),
    ],
)
def test_a_damaged_collection(tmp_path, key, content, message):
    meta = to_meta_graph(with_state())
    meta.collection_def[key].CopyFrom(type(meta.collection_def[key])(**content))
    with pytest.raises(grapple.GrappleError, match=message):
        grapple.load(write(tmp_path / "a.pb", meta))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_round_trip_loses_nothing(tmp_path, suffix):
    odd_id = replace(staged(), id=os.fsdecode(b"caf\xe9\n"))
    for original in with_state(), with_feeds(), odd_id, *islice(RandomGraphYielder(seed=5), 40):
        again = reloaded(original, tmp_path / f"a{suffix}")
        assert again == original, original.id
        assert list(again.feed) == list(original.feed)
        assert serialize(again) == serialize(original)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "nodes", [[], [{"name": "y"}], [{"name": "y", "op": "Neg", "input": ["z"]}]]
)
def test_the_output_of_a_faulty_pass_can_be_saved(tmp_path, suffix, nodes):
    broken = staged().with_graph(GraphDef(node=nodes))
    assert reloaded(broken, tmp_path / f"a{suffix}") == broken


def test_an_unknown_op_and_an_unknown_field_are_kept(tmp_path):
    original = staged()
    node = original.graph.node.add(name="custom", op="Custom", attr={"k": AttrValue(s=b"\xff")})
    assert reloaded(original, tmp_path / "a.pbtxt") == original
    node.MergeFromString(b"\xf8\x07\x01")  # field 127
    assert reloaded(original, tmp_path / "a.pb") == original
    with pytest.raises(FileError, match=r"text can't hold; save it as \.pb"):
        grapple.save(original, tmp_path / "a.pbtxt")
    assert original.graph.node[-1].SerializeToString().endswith(b"\xf8\x07\x01")


def test_another_process_writes_the_same_bytes(tmp_path):
    code = (
        "import sys, grapple.yielders\n"
        "for path in sys.argv[1:]: grapple.save(grapple.yielders.RandomGraphYielder(3)[11], path)"
    )
    paths = [tmp_path / f"a{suffix}" for suffix in SUFFIXES]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", code, *paths], env=environment, check=True)
    expected = [serialize(RandomGraphYielder(3)[11], text) for text in (False, True)]
    assert [path.read_bytes() for path in paths] == expected


def test_the_order_of_attrs_is_not_in_the_bytes():
    attrs = [(key, AttrValue(i=1)) for key in "abcdefgh"]
    items = [
        grapple.GrapplerItem(graph=GraphDef(node=[{"name": "n", "op": "A", "attr": dict(order)}]))
        for order in (attrs, attrs[::-1])
    ]
    for text in False, True:
        assert serialize(items[0], text) == serialize(items[1], text)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(28, "No space left"), FileError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure, seen):
    def fail(descriptor):
        raise failure

    (tmp_path / "a.pb").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(seen):
        grapple.save(staged(), tmp_path / "a.pb")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.pb": b"old"}


def test_a_write_keeps_links_and_permissions_and_spares_a_reader(tmp_path):
    target, link = tmp_path / "a.pb", tmp_path / "link.pb"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    with target.open("rb") as reader:
        grapple.save(staged(), link)
        assert reader.read() == b"old"
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert grapple.load(target) == staged()


def test_arrays_round_trip(tmp_path):
    arrays = with_feeds().feed | {"text": np.array([b"", b"\0\xff"], object), "a/b:1": np.ones(2)}
    (tmp_path / "a.npz").write_bytes(serialize_arrays(arrays))
    again = read_arrays(tmp_path / "a.npz")
    assert list(again) == list(arrays)
    for name, value in arrays.items():
        assert tensors.fingerprint(again[name]) == tensors.fingerprint(value), name
    with pytest.raises(FileError, match="ends in NUL"):
        serialize_arrays(with_feeds().feed)


def their_meta_graph(tf, original, path):
    grapple.save(original, path)
    if path.suffix == ".pb":
        return tf.compat.v1.MetaGraphDef.FromString(path.read_bytes())
    parse = import_module("google.protobuf.text_format").Parse
    return parse(path.read_text(), tf.compat.v1.MetaGraphDef())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_grappler_takes_a_saved_item_as_it_is(tf, tmp_path, suffix):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    optimize = import_module("tensorflow.python.grappler.tf_optimizer").OptimizeGraph
    x = const([1.0, 2.0], name="x")
    fed_const = item(op.Neg(x) * (const(2.0) + 1), feed={x: [3, 4]}, extra=[op.Abs(x, name="idle")])
    for original in staged(), with_state(), with_feeds(), fed_const:
        meta = their_meta_graph(tf, original, tmp_path / f"a{suffix}")
        result = optimize(config, meta, verbose=False, cluster=_cluster())
        assert not grapple.verify(original, result).is_fault, original.id
    assert "idle" not in [node.name for node in result.node]


def test_grappler_as_a_pass_takes_a_runner_without_a_cancel_op(tf):
    original = staged()
    original.queue_runners[0].ClearField("cancel_op_name")
    assert grapple.verify(original, Grappler()(original)).ok


def test_tensorflow_imports_a_saved_item(tf, tmp_path):
    with tf.Graph().as_default() as imported:
        tf.compat.v1.train.import_meta_graph(their_meta_graph(tf, with_state(), tmp_path / "a.pb"))
    assert [node.name for node in imported.get_collection("train_op")] == ["y", "count", "kept"]
    assert [runner.name for runner in imported.get_collection("queue_runners")] == ["queue"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "b" / "model").mkdir(parents=True)
    grapple.save(staged(), tmp_path / "a.pbtxt")
    write(tmp_path / "b" / "graph.bin", graph(op.Neg(placeholder("x"))))
    (tmp_path / "b" / "model" / "assets.txt").write_text("not a graph, and not looked at")
    write(
        tmp_path / "b" / "model" / "saved_model.pb",
        grapple.protos.SavedModel(meta_graphs=[{"graph_def": graph(const(1.0))}]),
    )
    (tmp_path / "b" / "up").symlink_to(tmp_path)
    (tmp_path / "c-empty.pb").touch()
    (tmp_path / "d-notes.md").write_text("Notes")
    grapple.save(replace(staged(), fetch=["gone"]), tmp_path / "e-invalid.pb")
    os.mkfifo(tmp_path / "f-pipe")
    (tmp_path / "g-link").symlink_to("nowhere")
    return tmp_path


def test_the_yielder_walks_folders_in_order_and_says_what_it_skips(folder, caplog):
    yielder = FileInputYielder([folder, str(folder / "a.pbtxt")])
    with caplog.at_level(logging.WARNING, "grapple"):
        assert [found.id for found in yielder] == [staged().id, "graph", "model", staged().id]
    assert {path.name: reason for path, reason in yielder.skipped.items()} == {
        "c-empty.pb": "the file is empty",
        "d-notes.md": "not a GraphDef, a MetaGraphDef or a SavedModel: it starts 'Notes'",
        "e-invalid.pb": "fetch 'gone' is not in the graph",
        "f-pipe": "not a regular file",
        "g-link": "not a regular file",
    }
    assert caplog.messages == [f"skipped {path}: {why}" for path, why in yielder.skipped.items()]


def test_the_yielder_refuses_a_missing_path_before_the_first_item(folder):
    with pytest.raises(FileError, match=r"typo\.pb: No such file"):
        next(iter(FileInputYielder([folder / "a.pbtxt", folder / "typo.pb"])))


def test_the_yielder_cycles_and_reports_each_skip_once(folder):
    skips = []
    yielder = FileInputYielder(folder, cycle=True, on_skip=lambda path, _: skips.append(path))
    assert [found.id for found in islice(yielder, 9)] == [staged().id, "graph", "model"] * 3
    assert len(skips) == len(set(skips)) == 5
    assert list(FileInputYielder(folder / "c-empty.pb", cycle=True)) == []


def test_equal_weights_are_decoded_once_and_others_never_mixed_up():
    weights = np.arange(100_000, dtype=np.float32)
    other = np.where(weights == 1, 0, weights)
    graphs = [item(const(x, name="w")).graph for x in (weights, weights, other)]
    first, second, third = (CheckedGraph(graph).nodes["w"].attrs["value"] for graph in graphs)
    assert np.shares_memory(first, second)
    assert np.array_equal(first, weights) and np.array_equal(third, other)

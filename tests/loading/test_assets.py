"""A SavedModel's graph reads the model's own assets, wherever the item goes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import grapple
from grapple.errors import FileError, RunError, UnsupportedError

WORDS = np.array([b"b", b"c"], object)


def table_of(tf, kind):
    return kind(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), -1)


def export_v1(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [2], "x")
        y = table_of(tf, v1.lookup.StaticHashTable).lookup(x)
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        assets = v1.get_collection("asset_filepaths")
        builder = v1.saved_model.Builder("model")
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, assets, main_op=v1.tables_initializer()
        )
        builder.save()
    return "x"


def export_v2(tf):
    module = tf.Module()
    module.table = table_of(tf, tf.lookup.StaticHashTable)
    spec = tf.TensorSpec([2], tf.string, "x")
    find = tf.function(lambda x: module.table.lookup(x), input_signature=[spec], autograph=False)
    tf.saved_model.save(module, "model", find)
    return "serving_default_x"


@pytest.fixture(params=[export_v1, export_v2])
def feed(request, tf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("words.txt").write_text("a\nb\nc\n")
    name = request.param(tf)
    Path("words.txt").write_text("c\nb\na\n")  # The graph still has this file's path.
    return {name: WORDS}


def test_the_item_carries_the_assets(feed):
    item = grapple.load("model", feed=feed)
    for passes in "default", "grappler":
        grapple.save(grapple.optimize(item, passes), f"{passes}.pb")
    grapple.save(item, "item.pbtxt")
    shutil.rmtree("model")
    assert grapple.load("item.pbtxt") == item
    for path in "item.pbtxt", "default.pb", "grappler.pb":
        again = grapple.load(path)
        for engine in "reference", "tensorflow":
            assert grapple.evaluate(again, engine)[0].tolist() == [1, 2]
            assert grapple.verify(item, again, engine).ok


def test_no_other_file_stands_in_for_an_asset(feed):
    asset = Path("model/assets/words.txt")
    asset.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileError, match=r"asset 'words\.txt': the file is a Git LFS pointer"):
        grapple.load("model")
    asset.unlink()
    with pytest.raises(RunError, match=r"missing/words\.txt"):
        grapple.evaluate(grapple.load("model", feed=feed), "tensorflow")
    with pytest.raises(UnsupportedError, match=r"missing/words\.txt' is not among"):
        grapple.evaluate(grapple.load("model", feed=feed))
    asset.symlink_to("../../words.txt")
    with pytest.raises(FileError, match="outside the model's folder"):
        grapple.load("model")

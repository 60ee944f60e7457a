"""A mutable table comes out of a checkpoint with its entries, and an item keeps them."""

import numpy as np
import pytest

import grapple
from grapple.errors import FileError, GrappleError
from grapple.files import item_format

FEED = {"serving_default_x": np.array([b"b", b"z", b"a"], object)}
ENGINES = "reference", "tensorflow"


def export(tf, folder, values=(3, 4), kind="MutableHashTable", **options):
    module = tf.Module()
    module.table = getattr(tf.lookup.experimental, kind)(tf.string, tf.int64, -1, **options)
    module.table.insert(["a", "b"], np.int64(values))
    spec = tf.TensorSpec([3], tf.string, "x")
    find = tf.function(lambda x: module.table.lookup(x), input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(folder), find)
    return grapple.load(folder, feed=FEED)


def test_the_entries_go_wherever_the_item_goes(tf, tmp_path):
    item = export(tf, tmp_path / "model")
    for path in tmp_path / "item.pb", tmp_path / "item.pbtxt":
        grapple.save(item, path)
        assert grapple.load(path) == item
    optimized = [grapple.optimize(item, passes) for passes in ("default", "grappler")]
    for again in grapple.load(path), item.copy(), *optimized:
        for engine in ENGINES:
            assert grapple.evaluate(again, engine)[0].tolist() == [4, -1, 3]
            assert grapple.verify(item, again, engine).ok


def test_another_checkpoint_gives_other_entries(tf, tmp_path):
    item = export(tf, tmp_path / "a")
    export(tf, tmp_path / "b", (5, 6))
    other = grapple.load(tmp_path / "a", feed=FEED, checkpoint=tmp_path / "b")
    assert other != item
    assert grapple.evaluate(other)[0].tolist() == [6, -1, 5]
    empty = tf.train.Checkpoint().write(str(tmp_path / "empty"))
    with pytest.raises(FileError, match=r"can't restore table 'MutableHashTable'.* no key"):
        grapple.load(tmp_path / "a", checkpoint=empty)


def test_entries_that_dont_fit_are_refused(tf, tmp_path):
    item = export(tf, tmp_path)
    ((name, (keys, values)),) = item.tables.items()
    item.tables[name] = keys, values[:1]
    for engine in ENGINES:
        with pytest.raises(GrappleError):
            grapple.evaluate(item, engine)
    meta = item_format.to_meta_graph(item)
    meta.collection_def["grapple.table_key_names"].bytes_list.value[0] = b"other"
    with pytest.raises(FileError, match="keys of other tables"):
        item_format.from_meta_graph(meta)

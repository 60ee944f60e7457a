"""Every built-in Keras layer, exported, gives TensorFlow's outputs on the reference engine."""

import numpy as np
import pytest

import grapple
from grapple.errors import UnsupportedError
from grapple.model import serving
from tests.ops.scenarios import assert_close

pytest.importorskip("tensorflow", reason="TensorFlow is not installed")

from keras import layers as L

from tests.keras_models.layer_models import CASES, IDS, IMAGE, SEQUENCE, TEXT, WORDS, around, build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

BUILT_IN = {
    cls.__name__: cls
    for cls in vars(L).values()
    if isinstance(cls, type) and issubclass(cls, L.Layer)
}
# Base classes, and wrappers of another framework's models.
NO_MODEL = {
    "Layer",
    "Wrapper",
    "InputLayer",
    "TFSMLayer",
    "FlaxLayer",
    "JaxLayer",
    "TorchModuleWrapper",
}
AUGMENTATIONS = {
    name for name, cls in BUILT_IN.items() if "image_preprocessing" in cls.__module__
} - CASES.keys()
NAMES = sorted(BUILT_IN.keys() - NO_MODEL - AUGMENTATIONS)


def assert_export_matches(model, inputs, folder):
    """The judge is TensorFlow's own loader, so that a mistake in ours shows too."""
    import tensorflow as tf

    model.export(str(folder), verbose=False)
    signature = serving.signatures(grapple.load(folder).meta)["serving_default"]
    given = {symbol.name: x for symbol, x in zip(model.inputs, inputs, strict=True)}
    item = grapple.load(folder, feed={signature.inputs[key].name: x for key, x in given.items()})
    ours = dict(zip(item.fetch, grapple.evaluate(item), strict=True))
    loaded = tf.saved_model.load(str(folder))
    theirs = loaded.signatures["serving_default"](**{k: tf.constant(x) for k, x in given.items()})
    assert theirs
    for key, value in theirs.items():
        assert_close(ours[signature.outputs[key].name], np.asarray(value))


@pytest.mark.parametrize("name", NAMES)
def test_a_layer(name, tmp_path):
    assert_export_matches(*build(BUILT_IN[name]), tmp_path)


def adapted(layer, data):
    layer.adapt(data)
    return layer


def from_file(cls, lines, folder):
    (folder / "words.txt").write_text(lines)
    return cls(vocabulary=str(folder / "words.txt"))


VARIANTS = {
    "tf-idf": lambda _: around(adapted(L.TextVectorization(output_mode="tf_idf"), TEXT), TEXT),
    "characters": lambda _: around(
        adapted(L.TextVectorization(split="character", output_sequence_length=30), TEXT), TEXT
    ),
    "words-from-a-file": lambda folder: around(
        from_file(L.StringLookup, "blue\nred\n", folder), WORDS
    ),
    "ids-from-a-file": lambda folder: around(from_file(L.IntegerLookup, "9\n3\n", folder), IDS),
    "inverted": lambda _: around(L.StringLookup(vocabulary=list("abcd"), invert=True), IDS),
    "no-unknown-words": lambda _: around(adapted(L.IntegerLookup(num_oov_indices=0), IDS), IDS),
    "multi-hot": lambda _: around(adapted(L.StringLookup(output_mode="multi_hot"), WORDS), WORDS),
    "salted": lambda _: around(L.Hashing(9, mask_value=0, salt=[1, 2]), IDS),
    "antialiased": lambda _: around(L.Resizing(3, 4, antialias=True), IMAGE),
    "causal": lambda _: around(
        L.MultiHeadAttention(2, 2), SEQUENCE, SEQUENCE, use_causal_mask=True
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name, tmp_path):
    assert_export_matches(*VARIANTS[name](tmp_path), tmp_path / "model")


def test_all_the_missing_ops_of_a_model_are_named(tmp_path):
    import tensorflow as tf

    layer = L.Lambda(lambda x: tf.linalg.inv(tf.linalg.cholesky(x)), output_shape=(6, 6))
    around(layer, IMAGE[..., 0])[0].export(str(tmp_path), verbose=False)
    with pytest.raises(UnsupportedError, match=r"function .*'Cholesky', which .*'MatrixInverse'"):
        grapple.evaluate(grapple.load(tmp_path))

"""Traced training steps change the variables as they do in TensorFlow."""

import numpy as np
import pytest

import grapple
from tests.ops.scenarios import assert_engines_agree

pytest.importorskip("tensorflow", reason="TensorFlow is not installed")

import keras
import tensorflow as tf
from keras import layers as L
from keras import losses, optimizers

from tests.keras_models.layer_models import IDS, IMAGE, SEQUENCE, VECTOR, VOLUME, floats

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Bag(L.Layer):
    def build(self, _):
        self.rows = self.add_weight(shape=(10, 3))

    def compute_output_shape(self, shape):
        return shape[0], 3

    def call(self, ids):
        return tf.nn.safe_embedding_lookup_sparse(self.rows.value, tf.sparse.from_dense(ids))


def resizings():
    return [
        L.Resizing(5 + i, 9 - i, name)
        for i, name in enumerate(("bilinear", "bicubic", "nearest", "lanczos3"))
    ]


# The input, the layers before the head, the loss and the optimizer.
STEPS = {
    "separable": lambda: (
        IMAGE,
        [
            L.SeparableConv2D(3, 2, use_bias=False),
            L.BatchNormalization(),
            L.SpatialDropout2D(0.3),
            L.MaxPool2D(),
        ],
        losses.SparseCategoricalCrossentropy(from_logits=True),
        optimizers.SGD(0.1, momentum=0.9, nesterov=True),
    ),
    "resizing": lambda: (
        IMAGE,
        [L.Conv2DTranspose(2, 2), *resizings()],
        losses.Huber(),
        optimizers.RMSprop(),
    ),
    "volumes": lambda: (
        VOLUME,
        [L.Conv3DTranspose(2, 2), L.MaxPool3D(2, 1), L.Conv3D(2, 2), L.AveragePooling3D(2)],
        losses.MeanSquaredError(),
        optimizers.Adagrad(),
    ),
    "recurrent": lambda: (
        IDS,
        [
            L.Embedding(10, 3, mask_zero=True),
            L.LSTM(3, return_sequences=True, dropout=0.2),
            L.GRU(2),
        ],
        losses.BinaryCrossentropy(from_logits=True),
        optimizers.Adam(global_clipnorm=1.0),
    ),
    "bidirectional": lambda: (
        SEQUENCE,
        [
            L.Dense(3),
            L.Bidirectional(L.SimpleRNN(2, return_sequences=True)),
            L.LayerNormalization(),
        ],
        losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1),
        optimizers.AdamW(),
    ),
    "bags": lambda: (IDS, [Bag()], losses.Hinge(), optimizers.Ftrl()),
    "noisy": lambda: (
        VECTOR,
        [L.Dense(5, "gelu"), L.GaussianNoise(0.1), L.AlphaDropout(0.2)],
        losses.CosineSimilarity(),
        optimizers.LossScaleOptimizer(optimizers.Adadelta()),
    ),
    "spectra": lambda: (
        floats(64),
        [L.Dense(64), L.MelSpectrogram(32, 8, num_mel_bins=4, power_to_db=False)],
        losses.LogCosh(),
        optimizers.Adamax(),
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_three_steps(name, tmp_path):
    keras.utils.set_random_seed(0)
    x, layers, loss, optimizer = STEPS[name]()
    model = keras.Sequential(
        [keras.Input(x.shape[1:], dtype=x.dtype.name), *layers, L.Flatten(), L.Dense(3)]
    )
    optimizer.build(model.trainable_variables)
    labels = np.int32([2, 0]) if "sparse" in loss.name else np.eye(3, dtype=np.float32)[:2]

    @tf.function(
        input_signature=[tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")], autograph=False
    )
    def step(x):
        with tf.GradientTape() as tape:
            value = loss(labels, model(x, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)
        return value

    module = tf.Module()
    module.state = [variable.value for variable in model.variables + optimizer.variables]
    tf.saved_model.save(module, str(tmp_path), step)
    assert_engines_agree(grapple.load(tmp_path, feed={"serving_default_x": x}), errors=1024)

"""A small model around each built-in Keras layer, and inputs for it."""

import keras
import numpy as np
from keras import layers as L


def floats(*shape):
    return np.random.default_rng(shape).uniform(-2, 2, (2, *shape)).astype(np.float32)


VECTOR, SEQUENCE, IMAGE, VOLUME = floats(4), floats(6, 4), floats(6, 6, 4), floats(4, 4, 4, 2)
IDS = np.array([[1, 4, 0], [3, 3, 9]], np.int64)
WORDS = np.array([["red", "teal", ""], ["blue", "red", "grün"]], object)
TEXT = np.array([["The quick, brown FOX!"], ["the  lazy dog's fox"]], object)
SPATIAL = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}

# By class: the arguments of its constructor, and its inputs. A list is passed as one argument.
CASES = {
    "Activation": (["gelu"], VECTOR),
    "ActivityRegularization": ([0.1], VECTOR),
    "AdditiveAttention": ([], [SEQUENCE, floats(3, 4)]),
    "Attention": ([], [SEQUENCE, floats(3, 4)]),
    "BatchNormalization": ([], IMAGE),
    "Bidirectional": (lambda: [L.LSTM(3)], SEQUENCE),
    "CategoryEncoding": ([10, "count"], IDS),
    "CenterCrop": ([3, 4], IMAGE),
    "Dense": ([3], SEQUENCE),
    "Discretization": ([[-1.0, 0.0, 0.5]], VECTOR),
    "Dot": ([-1, True], [VECTOR, VECTOR + 1]),
    "EinsumDense": (["abc,cd->abd", (6, 3)], SEQUENCE),
    "Embedding": ([10, 3], IDS),
    "Flatten": ([], IMAGE),
    "GroupNormalization": ([2], IMAGE),
    "GroupedQueryAttention": ([2, 4, 2], SEQUENCE, floats(3, 4)),
    "HashedCrossing": ([7], [IDS[:, :1], WORDS[:, :1]]),
    "Hashing": ([64], WORDS),
    "IntegerLookup": ({"vocabulary": [3, 9, 12], "num_oov_indices": 2}, IDS),
    "Lambda": ([keras.ops.square], VECTOR),
    "MelSpectrogram": ([32, 8, None, "hann", 8000, 4], floats(64)),
    "MultiHeadAttention": ([2, 3], SEQUENCE, floats(3, 4)),
    "Normalization": ([-1, 0.5, 2.0], VECTOR),
    "Permute": ([(2, 1)], SEQUENCE),
    "Pipeline": (lambda: [[L.Rescaling(2.0), L.CenterCrop(3, 3)]], IMAGE),
    "RNN": (lambda: [L.StackedRNNCells([L.LSTMCell(3), L.GRUCell(2)])], SEQUENCE),
    "RepeatVector": ([3], VECTOR),
    "Rescaling": ([0.5, 1.0], IMAGE),
    "Reshape": ([(3, -1)], SEQUENCE),
    "Resizing": ([9, 4, "bicubic"], IMAGE),
    "ReversibleEmbedding": ([10, 3], IDS),
    "STFTSpectrogram": (["log", 16, 8, 16], floats(64, 1)),
    "SpectralNormalization": (lambda: [L.Dense(3)], VECTOR),
    "StringLookup": ({"vocabulary": ["red", "blue"], "num_oov_indices": 3}, WORDS),
    "TextVectorization": ({"vocabulary": ["the", "fox", "the quick"], "ngrams": 2}, TEXT),
    "StackedRNNCells": (lambda: [[L.SimpleRNNCell(3)]], VECTOR, [floats(3)]),
    "TernaryDense": ([3], VECTOR),
    "TimeDistributed": (lambda: [L.Dense(3)], SEQUENCE),
}
for name in ["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"]:
    CASES[name] = [], [SEQUENCE, SEQUENCE[::-1]]
for name in ["ELU", "Identity", "LeakyReLU", "Masking", "PReLU", "ReLU", "Softmax"]:
    CASES[name] = [], SEQUENCE
for name in ["LayerNormalization", "RMSNormalization", "UnitNormalization"]:
    CASES[name] = [], SEQUENCE
for name in ["AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise"]:
    CASES[name] = [0.3], SEQUENCE
for name in ["GRU", "LSTM", "SimpleRNN"]:
    CASES[name] = [3], SEQUENCE
for name in ["GRUCell", "LSTMCell", "SimpleRNNCell"]:
    CASES[name] = [3], VECTOR, [floats(3)] * (2 if name == "LSTMCell" else 1)
for rank, x in SPATIAL.items():
    for name in ["AveragePooling", "MaxPooling", "AdaptiveAveragePooling", "AdaptiveMaxPooling"]:
        CASES[name + rank] = [2], x
    for name in [
        "Cropping",
        "GlobalAveragePooling",
        "GlobalMaxPooling",
        "UpSampling",
        "ZeroPadding",
    ]:
        CASES[name + rank] = [1] if name == "Cropping" else [], x
    CASES[f"Conv{rank}"] = CASES[f"SeparableConv{rank}"] = [3, 2], x
    CASES[f"Conv{rank}Transpose"] = [3, 2, 2], x
    CASES[f"ConvLSTM{rank}"] = [2, 2], np.stack([x, -x], 1)
    CASES[f"DepthwiseConv{rank}"] = [2], x
    CASES[f"SpatialDropout{rank}"] = [0.3], x


def build(cls):
    """The model, with weights that aren't the usual zeros and ones, and its inputs."""
    arguments, *inputs = CASES[cls.__name__]
    arguments = arguments() if callable(arguments) else arguments
    layer = cls(**arguments) if isinstance(arguments, dict) else cls(*arguments)
    return around(layer, *inputs)


def around(layer, *inputs, **options):
    def symbol(x):
        return keras.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype.name)

    symbols = keras.tree.map_structure(symbol, inputs)
    outputs = keras.tree.flatten(layer(*symbols, **options))
    model = keras.Model(keras.tree.flatten(symbols), outputs)
    for weight in model.trainable_weights:
        weight.assign(np.random.default_rng(0).uniform(-1, 1, weight.shape))
    return model, keras.tree.flatten(inputs)

"""Writes one of TensorFlow's objects to a file, which is then loaded like any other."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from grapple.errors import GrappleError

_KINDS = "a path, a GraphDef, a MetaGraphDef, a tf.Graph, a tf.function or a Keras model"


def write_object(source: object, folder: Path, feed: Mapping[str, Any]) -> Path:
    """`feed` gives the arguments of a function that has no input signature."""
    tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    if tf and isinstance(source, tf.Graph):
        with source.as_default():
            source = tf.compat.v1.train.export_meta_graph()
    if isinstance(source, Message) and source.DESCRIPTOR.name in ("GraphDef", "MetaGraphDef"):
        (folder / "graph.pb").write_bytes(source.SerializeToString())
        return folder / "graph.pb"
    is_model = keras and isinstance(source, keras.Model)
    if not is_model and not (tf and isinstance(source, tf.types.experimental.Callable)):
        raise GrappleError(f"can't load {type(source).__name__} objects; give {_KINDS}")
    name = getattr(source, "__name__", None) or getattr(source, "name", "")
    path = folder / "model"
    try:
        if is_model:
            source.export(str(path), verbose=False)  # type: ignore[attr-defined]
        else:
            _save_function(tf, source, path, feed)
    except (ValueError, TypeError, AssertionError, RuntimeError) as error:
        raise GrappleError(f"TensorFlow can't save {name!r}: {error}") from None
    return path


def _save_function(tf: Any, function: Any, path: Path, feed: Mapping[str, Any]) -> None:
    if hasattr(function, "get_concrete_function"):
        given = {} if function.input_signature is not None else feed
        arguments = {key: tf.TensorSpec.from_tensor(tf.constant(x)) for key, x in given.items()}
        try:
            function = function.get_concrete_function(**arguments)
        except TypeError as error:
            raise TypeError(
                f"{error}; give it an input signature, or each argument in feed="
            ) from None
    holder = tf.Module()
    holder.captured = list(function.variables)
    tf.saved_model.save(holder, str(path), signatures=function)

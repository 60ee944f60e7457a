"""The values of a model's variables and mutable tables, from its checkpoint."""

import re
from math import prod
from pathlib import Path

from grapple.analysis.validation import CheckedGraph
from grapple.errors import FileError, InvalidGraphError, LimitError
from grapple.files import checkpoint_paths
from grapple.files.checkpoint import (
    Region,
    SavedTensor,
    find_region,
    read_checkpoint,
    region_shape,
    whole,
)
from grapple.files.reading import Stored
from grapple.limits import MAX_FILE_BYTES
from grapple.loading.saver import Source, find_sources, find_table_sources
from grapple.model import dtypes, tensors
from grapple.model.dtypes import Array, DType
from grapple.model.nodes import Node
from grapple.ops.context import resource_key
from grapple.protos import MetaGraphDef, SavedModel

_NUMBER = "[0-9]{1,18}"
_EXTENT = f"(?:-|{_NUMBER},{_NUMBER})"
_PART = re.compile(f"((?:{_NUMBER} )+)({_EXTENT}(?::{_EXTENT})*)")


def find_checkpoint(file: Path, stored: Stored) -> Path | None:
    """The prefix of the checkpoint that was saved along with the graph in `file`."""
    if isinstance(stored, SavedModel):
        prefix = file.parent / "variables" / "variables"
    elif isinstance(stored, MetaGraphDef) and file.suffix.lower() == ".meta":
        prefix = file.with_suffix("")
    else:
        return None
    return prefix if checkpoint_paths.exists(prefix) else None


def variable_values(meta: MetaGraphDef, graph: CheckedGraph, checkpoint: Path) -> dict[str, Array]:
    """What each variable would hold after TensorFlow restored it, in the order of the graph."""
    saved = read_checkpoint(checkpoint)
    sources = find_sources(meta, graph)
    wanted = []
    for name, node in graph.nodes.items():
        if name in sources and dtypes.is_data(node.attrs["dtype"]):
            try:
                wanted.append((name, *_match(node, sources[name], saved)))
            except FileError as error:
                raise FileError(f"{checkpoint}: can't restore variable {name!r}: {error}") from None
    size = sum(prod(shape) * tensor.dtype.itemsize for _, tensor, _, shape in wanted)
    _check_size(size, f"{checkpoint}: the variables")
    return {name: tensor.read(region).reshape(shape) for name, tensor, region, shape in wanted}


def table_entries(
    meta: MetaGraphDef, graph: CheckedGraph, checkpoint: Path
) -> dict[str, tuple[Array, Array]]:
    """The keys and the values that each table would hold, by its shared name."""
    sources = find_table_sources(meta, graph)
    saved = read_checkpoint(checkpoint) if sources else {}
    wanted = {}
    for name, node in graph.nodes.items():
        if name in sources and dtypes.is_data(node.attrs["value_dtype"]):
            kinds = node.attrs["key_dtype"], node.attrs["value_dtype"]
            try:
                pair = [_find(source, kind, saved) for source, kind in zip(sources[name], kinds)]
            except FileError as error:
                raise FileError(f"{checkpoint}: can't restore table {name!r}: {error}") from None
            wanted[resource_key(name, node.attrs["container"], node.attrs["shared_name"])] = pair
    size = sum(prod(t.shape) * t.dtype.itemsize for pair in wanted.values() for t in pair)
    _check_size(size, f"{checkpoint}: the tables")
    return {
        key: (keys.read(whole(keys.shape)), values.read(whole(values.shape)))
        for key, (keys, values) in wanted.items()
    }


def _check_size(size: int, what: str) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(
            f"{what} take {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for one item"
        )


def _find(source: Source, dtype: DType, saved: dict[str, SavedTensor]) -> SavedTensor:
    tensor = saved.get(source.key)
    if tensor is None:
        some = ", ".join(list(saved)[:3]) + (", ..." if len(saved) > 3 else "")
        raise FileError(f"the checkpoint has no key {source.key!r}; it has: {some or 'none'}")
    if tensor.dtype != dtype:
        raise FileError(
            f"it is {dtypes.name(dtype)}, but {source.key!r} is {dtypes.name(tensor.dtype)}"
        )
    return tensor


def _match(
    variable: Node, source: Source, saved: dict[str, SavedTensor]
) -> tuple[SavedTensor, Region, tuple[int, ...]]:
    """The tensor and the part of it that a variable gets, and the shape that this takes."""
    tensor, declared = _find(source, variable.attrs["dtype"], saved), variable.attrs["shape"].dims
    region = _partition(source.part, tensor) if source.part else whole(tensor.shape)
    shape = region_shape(region)
    if variable.op == "Variable" and declared == ():
        declared = None  # The oldest op writes an unknown shape as it does a scalar's.
    if source.reshape and declared is not None and None not in declared:
        shape = declared if prod(declared) == prod(shape) else shape
    if not tensors.compatible(shape, declared) and (source.reshape or not source.any_shape):
        raise FileError(
            f"it has shape {tensors.format_shape(declared)}, but {source.key!r} gives {list(shape)}"
        )
    return tensor, region, shape


def _partition(part: str, tensor: SavedTensor) -> Region:
    match = _PART.fullmatch(part)
    if match is None:
        raise InvalidGraphError(f"the saver has the malformed slice {part!r} of {tensor.key!r}")
    shape = [int(size) for size in match[1].split()]
    if tuple(shape) != tensor.shape:
        raise FileError(
            f"it is a part of shape {shape}, but {tensor.key!r} is {list(tensor.shape)}"
        )
    pairs = [("0,-1" if text == "-" else text).split(",") for text in match[2].split(":")]
    return find_region([(int(start), int(length)) for start, length in pairs], tensor)

"""The paths that a graph is given for an item's assets.

They are in TensorFlow's file system in memory, and made from the content. So nothing is left on
disk, and two graphs that store a path agree on it.
"""

from collections.abc import Container
from hashlib import sha256

import numpy as np

from grapple.engines.bridge import tensorflow
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.serving import asset_files


def asset_feed(item: GrapplerItem, nodes: Container[str]) -> dict[str, Array]:
    """A path for each asset's tensor, unless the item feeds it itself."""
    fed = set(map(parse_ref, item.feed))
    return {
        tensor: np.array(_path(item, name).encode(), object)
        for tensor, name in asset_files(item.meta).items()
        if (ref := parse_ref(tensor)).node in nodes and ref not in fed
    }


def assets_by_path(item: GrapplerItem) -> dict[bytes, bytes]:
    """All the files that the reference engine has."""
    return {_path(item, name).encode(): content for name, content in item.assets.items()}


def place_assets(item: GrapplerItem) -> None:
    """Puts the files where those paths lead."""
    files = tensorflow().io.gfile
    for name, content in item.assets.items():
        if not files.exists(path := _path(item, name)):
            with files.GFile(path, "wb") as file:
                file.write(content)


def _path(item: GrapplerItem, name: str) -> str:
    # Left unfed, the tensor would name the file on the machine that exported the model.
    folder = sha256(item.assets[name]).hexdigest() if name in item.assets else "missing"
    return f"ram://assets/{folder}/{name}"

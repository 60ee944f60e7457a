"""Imports what `module:name` or `file.py:name` stands for."""

import sys
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from grapple.errors import GrappleError


def is_file(home: str) -> bool:
    return home.lower().endswith(".py")


def load_object(name: str, root: Path) -> Any:
    """A file is looked for in `root`, and so is a module that isn't installed."""
    home, _, attribute = name.rpartition(":")
    try:
        if is_file(home):
            path = (root / home).resolve()
            module = _load_file(path, path.read_bytes())
        else:
            _search_in(root)  # as for `python -m`
            module = import_module(home)
        return reduce(getattr, attribute.split("."), module)
    except (Exception, SystemExit) as error:
        raise GrappleError(f"can't load {name!r}: {type(error).__name__}: {error}") from error


def load_pattern(name: str, root: Path) -> Any:
    """`block:NAME` is for the generator to look up."""
    return name if name.startswith("block:") else load_object(name, root)


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@cache
def _load_file(path: Path, source: bytes) -> ModuleType:
    name = f"grapple_file_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _search_in(path.parent)  # It may import its neighbours.
    exec(compile(source, path, "exec"), module.__dict__)
    return module

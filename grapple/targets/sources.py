"""The code behind a target, so that results aren't taken for those of other code."""

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

_MAX_READ = 1 << 24  # A larger file is some library's binary, and its size will do.
_reported: set[str] = set()


class Source(NamedTuple):
    path: str
    digest: str

    @classmethod
    def read(cls, path: str) -> "Source":
        try:
            size = os.path.getsize(path)
            content = Path(path).read_bytes() if size <= _MAX_READ else b"%d" % size
        except OSError:
            return cls(path, "")
        return cls(path, hashlib.sha256(content).hexdigest()[:16])


Sources: TypeAlias = dict[str, Source]  # by the name of a module or a program
_read: Sources = {}


def note_sources(programs: Iterable[Path] = ()) -> None:
    """Reads the files of the modules that were imported since the last call, and these others."""
    for program in programs:
        _read[f"program {program.name}"] = Source.read(str(program))
    for name in sys.modules.keys() - _read.keys():
        standard = name.partition(".")[0] in sys.stdlib_module_names or name.startswith("__")
        # A lazy module would load itself if it were asked for an attribute in the usual way.
        path = None if standard else inspect.getattr_static(sys.modules[name], "__file__", None)
        _read[name] = Source.read(os.path.abspath(path)) if type(path) is str else Source("", "")


def new_sources() -> Sources:
    """The code that this process has loaded, but for what it has given before."""
    note_sources()
    new = {name: _read[name] for name in _read.keys() - _reported if _read[name].path}
    _reported.update(_read)
    return new


def first_difference(known: Sources, seen: Sources) -> str:
    """The first of `seen` that isn't as `known` has it, or else as it is on this disk."""
    for name, source in sorted(seen.items()):
        if (known.get(name) or Source.read(source.path)).digest not in (source.digest, ""):
            return name
    return ""

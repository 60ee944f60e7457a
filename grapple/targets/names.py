"""Turns the name of a pass, in any of its forms, into something to call."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from grapple import plugins
from grapple.errors import GrappleError, PassError
from grapple.files.writing import serialize
from grapple.loading.models import load_unchecked
from grapple.model.item import GrapplerItem
from grapple.passes import BUILT_IN, Pass, Pipeline, default_pipeline
from grapple.protos import GraphDef
from grapple.targets.grappler import OPTIMIZERS, Grappler

# A name, several joined by commas, a callable, or a list of those. None is the default pipeline.
Target: TypeAlias = str | Pass | Iterable[str | Pass] | None

_OWN = ("default", "fast-math", *BUILT_IN)


def split(target: Target) -> list[str | Pass]:
    """One entry per pass. `grappler:` takes along the names of its passes, and `exec:` the rest."""
    if target is None:
        return ["default"]
    if callable(target):
        return [target]
    if not isinstance(target, Iterable):
        raise GrappleError(f"a pass is a name or a callable, not {target!r}")
    if not isinstance(target, str):
        return [stage for part in target for stage in split(part)]
    start = re.search(r"(?:^|,)\s*exec:", target)
    names: list[str] = []
    for name in target[: start.start()].split(",") if start else target.split(","):
        name = name.strip()
        if (
            names
            and names[-1].startswith("grappler:")
            and (
                name in OPTIMIZERS
                or (name not in _OWN and ":" not in name and name not in plugins.names("passes"))
            )
        ):
            names[-1] += f",{name}"
        elif name or not start:
            names.append(name)
    return [*names, *([target[start.start() :].lstrip(", ")] if start else [])]


def anchored(name: str) -> str:
    """The name with any file in it made absolute, for use from another folder or machine."""
    home, _, attribute = name.rpartition(":")
    if home.lower().endswith(".py") and not name.startswith("exec:"):
        return f"{Path(home).resolve()}:{attribute}"
    return name


def is_foreign(stage: str | Pass) -> bool:
    """Whether it names code that may abort or hang, and so belongs in a worker process."""
    return isinstance(stage, str) and stage not in _OWN


def is_grappler(stage: str | Pass) -> bool:
    return (isinstance(stage, str) and stage.partition(":")[0] == "grappler") or isinstance(
        stage, Grappler
    )


def pipeline_of(stages: Iterable[str | Pass], fast_math: bool = False) -> Pipeline:
    stages = list(stages)
    return Pipeline(map(resolve, stages), fast_math=fast_math or "fast-math" in stages)


def resolve(name: str | Pass) -> Pass:
    if not isinstance(name, str):
        return name
    if name in ("default", "fast-math"):
        return default_pipeline()
    if name in BUILT_IN:
        return BUILT_IN[name]
    if is_grappler(name):
        return Grappler(name.partition(":")[2].split(",") if ":" in name else ())
    if name.startswith("exec:"):
        return Command(name.removeprefix("exec:"))
    if ":" in name:
        found = load_object(name)
    elif name in plugins.names("passes"):
        found = plugins.load("passes", name)
    else:
        known = [*_OWN, *plugins.names("passes"), "grappler"]
        guess = "".join(
            f" (did you mean {close!r}?)" for close in get_close_matches(name, known, 1)
        )
        raise GrappleError(
            f"unknown pass {name!r}{guess}; choose from {', '.join(known)}, or write "
            "module:function, file.py:function or 'exec:COMMAND {in} {out}'"
        )
    if not callable(found):
        raise GrappleError(f"pass {name!r} is not callable")
    stage: Pass = found
    return stage


def load_object(name: str) -> Any:
    """What `module:name` or `file.py:name` stands for."""
    home, _, attribute = name.rpartition(":")
    try:
        if home.lower().endswith(".py"):
            path = Path(home).resolve()
            module = _load_file(path, path.read_bytes())
        else:
            if os.getcwd() not in sys.path:  # as for `python -m`
                sys.path.append(os.getcwd())
            module = import_module(home)
        return reduce(getattr, attribute.split("."), module)
    except (Exception, SystemExit) as error:
        raise GrappleError(f"can't load {name!r}: {type(error).__name__}: {error}") from error


@cache
def _load_file(path: Path, source: bytes) -> ModuleType:
    name = f"grapple_file_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:  # It may import its neighbours.
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), module.__dict__)
    return module


class Command:
    """A tool in any language. It reads an item from `{in}`, and writes an item or a GraphDef to
    `{out}`, in binary or text. No shell is involved."""

    def __init__(self, line: str) -> None:
        self.name = f"exec:{line}"
        try:
            self._words = shlex.split(line)
        except ValueError as error:
            raise GrappleError(f"can't read the command {line!r}: {error}") from None
        if "{in}" not in line or "{out}" not in line:
            raise GrappleError(f"the command {line!r} must hold {{in}} and {{out}}")
        if not shutil.which(self._words[0]):
            raise GrappleError(f"the command {self._words[0]!r} was not found")

    def __call__(self, item: GrapplerItem) -> GraphDef:
        with tempfile.TemporaryDirectory(prefix="grapple-") as folder:
            paths = {"{in}": Path(folder, "in.pb"), "{out}": Path(folder, "out.pb")}
            paths["{in}"].write_bytes(serialize(item))
            words = [
                re.sub(r"\{in\}|\{out\}", lambda m: str(paths[m[0]]), word) for word in self._words
            ]
            done = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                check=False,
            )
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
                raise PassError(
                    ": ".join([f"the command exited with status {done.returncode}", *said])[:400]
                )
            try:
                return load_unchecked(paths["{out}"]).graph
            except GrappleError as error:
                cause = str(error).removeprefix(f"{paths['{out}']}: ")
                raise PassError(f"the command's output is no graph: {cause}") from None

"""From what a user calls a checkpoint to its prefix, the common start of its files' names."""

import re
from pathlib import Path

from grapple.errors import FileError
from grapple.files.reading import read_bytes

_SUFFIX = re.compile(r"(?:\.index|(?:\.data)?-[0-9]{5}-of-[0-9]{5})$")
_NEWEST = re.compile(rb'^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', re.MULTILINE)


def index_file(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.index")


def data_file(prefix: Path, shard: int, count: int) -> Path:
    return prefix.with_name(f"{prefix.name}.data-{shard:05}-of-{count:05}")


def single_files(prefix: Path) -> list[Path]:
    """The files of a checkpoint that has no index: the prefix itself, or its numbered shards."""
    if prefix.is_file():
        return [prefix]
    pattern = re.compile(re.escape(prefix.name) + r"-[0-9]{5}-of-([0-9]{5})")
    matches = (pattern.fullmatch(file.name) for file in _files(prefix.parent))
    count = max((int(match[1]) for match in matches if match), default=0)
    return [prefix.with_name(f"{prefix.name}-{i:05}-of-{count:05}") for i in range(count)]


def exists(prefix: Path) -> bool:
    """Whether any of the checkpoint's files is there, even if others are lost."""
    return prefix.is_file() or prefix.name in _prefixes(prefix.parent)


def is_part(file: Path) -> bool:
    """Whether the file is a checkpoint's index or data, or the list of a folder's checkpoints."""
    if file.name == "checkpoint":
        with file.open("rb") as stream:
            return _NEWEST.search(stream.read(1 << 16)) is not None
    return _SUFFIX.search(file.name) is not None


def locate(path: Path) -> Path:
    """The prefix that a prefix, one of a checkpoint's files or its folder stands for."""
    if path.name in _prefixes(path.parent):
        return path
    if path.is_dir():
        return _in_folder(path)
    if not path.is_file():
        raise FileError(
            "there is no such checkpoint; give its prefix, its .index file or its folder"
        )
    stem = _SUFFIX.sub("", path.name.removesuffix(".meta"))
    return path.with_name(stem) if stem and exists(path.parent / stem) else path


def _in_folder(folder: Path) -> Path:
    if exists(folder / "variables" / "variables"):
        return folder / "variables" / "variables"
    metas = {file.stem for file in _files(folder) if file.suffix == ".meta"}
    names = sorted(_prefixes(folder) | {name for name in metas if (folder / name).is_file()})
    state = folder / "checkpoint"
    # The path in this file is often from another machine, so only its last part counts.
    newest = _NEWEST.search(read_bytes(state)) if state.is_file() else None
    if newest and (name := newest[1].decode(errors="replace")) in names:
        return folder / name
    if not names:
        raise FileError("the folder holds no checkpoint")
    if len(names) > 1:
        raise FileError(f"the folder holds several checkpoints; name one of {', '.join(names)}")
    return folder / names[0]


def _prefixes(folder: Path) -> set[str]:
    matches = (_SUFFIX.search(file.name) for file in _files(folder))
    return {match.string[: match.start()] for match in matches if match and match.start()}


def _files(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []

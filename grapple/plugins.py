"""What other packages add through the entry points `grapple.ops`, `.passes` and so on."""

from functools import cache
from typing import Any

from grapple.errors import GrappleError


@cache
def _entries(kind: str) -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=f"grapple.{kind}")}


def names(kind: str) -> list[str]:
    return sorted(_entries(kind))


def load(kind: str, name: str) -> Any:
    entry = _entries(kind)[name]
    try:
        return entry.load()
    except Exception as error:
        raise GrappleError(
            f"entry point {name!r} in grapple.{kind} ({entry.value}) failed to load: {error!r}"
        ) from error

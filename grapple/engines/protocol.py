"""What every engine can do: start an item, run steps, read state."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol, TypeAlias

from grapple.model.dtypes import Array

# By variable, queue or table, and then by a label for each of its parts.
Contents: TypeAlias = dict[str, dict[str, Array]]


class Instance(Protocol):
    """An item that is set up, with its own variables and queues."""

    def step(self) -> list[Array | None]:
        """Computes the fetches once. An op without outputs gives None."""

    def run_ops(self, names: list[str]) -> None:
        """Runs nodes without fetching their outputs."""

    def assign(self, values: Mapping[str, Array]) -> None:
        """Sets those of these variables, by key, that have a value. Each keeps its shape."""

    def contents(self) -> Contents:
        """Variables, tables, and the queues that no runner fills. Call it last: it drains them."""


class Engine(Protocol):
    """An item that is ready to start any number of times."""

    def start(self, feed: Mapping[str, Array]) -> AbstractContextManager[Instance]: ...

    def interpreter(self, cleanup: ExitStack) -> Any:
        """The `ReferenceEngine` in which the item's runs can be watched and disturbed."""

"""What every target can do. No code outside a target's own file asks which one it has."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from grapple.model.item import GrapplerItem
from grapple.passes import Report
from grapple.passes.engine.rewriter import Rewrite
from grapple.verifier.verdict import Verdict

# Sees the name of each pass that changed the graph, and its result.
AfterEach: TypeAlias = Callable[[str, GrapplerItem], None]
# Calls a module-level function in the target's own process. Raises `Died` if that ends it.
Remote: TypeAlias = Callable[..., Any]


class Script(NamedTuple):
    """A template in `grapple.reports` that shows a fault without grapple, and its values."""

    template: str
    values: dict[str, Any]


@runtime_checkable
class Target(Protocol):
    """A target is a small value that can be sent to a worker. Only `load` and `build` run its code,
    so the process that coordinates never does."""

    @property
    def name(self) -> str:
        """As `--target` takes it."""

    @property
    def is_named(self) -> bool:
        """Whether another process can find it. A callable that was handed to us stays here."""

    @property
    def is_foreign(self) -> bool:
        """Whether it is code that may abort or hang, and so belongs in a worker process."""

    @property
    def judge(self) -> str | None:
        """The engine that alone can convict it in a finding, if any."""

    @property
    def needs_shapes(self) -> bool:
        """Whether it ignores the shape that a Placeholder declares."""

    def load(self) -> None:
        """Imports its code. Raises a GrappleError if there is no such target."""

    def programs(self) -> list[Path]:
        """The files that it runs as processes, in which we can't see what they import."""

    def python(self) -> list[Any]:
        """The Python objects that do its work, for the generator to read."""

    def strips_debugging(self) -> bool:
        """Whether it is meant to drop assertions and prints. It may have to load to tell."""

    def build(self, item: GrapplerItem, after_each: AfterEach | None = None) -> Report:
        """Raises a PassError if the target fails."""

    def blame(self, report: Report | None, fails: Callable[["Target"], bool]) -> Rewrite:
        """The smallest part of it to blame. `fails` tries a variant on the item."""

    def culprit(self, verdict: Verdict) -> str:
        """The part of a cause that says who it was."""

    def script(self) -> Script | None: ...

    def impact(self, item: GrapplerItem, verdict: Verdict, remote: Remote) -> str:
        """What its own users see of a fault, if that isn't just what we saw."""

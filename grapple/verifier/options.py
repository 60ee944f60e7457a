"""How a rewrite is judged."""

from collections import Counter
from collections.abc import Hashable, Set
from dataclasses import dataclass, field, fields
from typing import Any

from grapple.engines.running import check_engine
from grapple.errors import GrappleError
from grapple.verifier.verdict import TOLERATED, Verdict

_FAMILIAR, _MAX_FEATURES, _FULL_EVERY = 2, 50_000, 8


class History:
    """The rewrites that passed a full search. Another one like them gets a short search."""

    def __init__(self) -> None:
        self._passed: Counter[int] = Counter()
        self._failed: set[int] = set()
        self._turn = 0

    def is_familiar(self, features: Set[Hashable]) -> bool:
        self._turn += 1
        keys = list(map(hash, features))
        is_known = all(self._passed[key] >= _FAMILIAR for key in keys)
        return is_known and self._failed.isdisjoint(keys) and self._turn % _FULL_EVERY != 0

    def note(self, features: Set[Hashable], is_fault: bool) -> None:
        if len(self._passed) > _MAX_FEATURES:
            self._passed.clear()
        (self._failed if is_fault else self._passed).update(map(hash, features))


@dataclass(frozen=True)
class Options:
    engine: str = "reference"
    tolerate: str = "rounding"
    precision: str | None = None  # a narrower float type that the rewrite may compute in
    strips_debugging: bool = False  # whether it may drop assertions and prints
    extra_feeds: int | None = None  # the most trials after the item's own
    seed: int = 0
    explain: bool = True  # whether a fault comes with the node at which the graphs diverge
    # A fault to show again. The item has its feeds, and this has its variables and its steps.
    replay: Verdict | None = field(default=None, compare=False)
    history: History | None = field(default=None, compare=False)

    @classmethod
    def of(cls, **given: Any) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise GrappleError(f"unknown option {name!r}; choose from {', '.join(known)}")
        return cls(**given)

    def __post_init__(self) -> None:
        check_engine(self.engine)
        for what, value, known in (
            ("tolerance", self.tolerate, TOLERATED),
            ("precision", self.precision or "float16", ("float16", "bfloat16")),
        ):
            if value not in known:
                raise GrappleError(f"unknown {what} {value!r}; choose from {', '.join(known)}")
        for option, number in ("seed", self.seed), ("extra_feeds", self.extra_feeds or 0):
            if not isinstance(number, int) or number < 0:
                raise GrappleError(f"{option} must be a whole number from 0, not {number!r}")

"""Counts how often a pass fires in a property. `assert_preserves` writes, the plugin reads."""

from collections import Counter, defaultdict
from collections.abc import Hashable

# By the pass's name and the place of the call.
_counts: dict[tuple[str, Hashable], Counter[str]] = defaultdict(Counter)


def note(name: str, place: Hashable, changed: bool, judged: bool) -> None:
    _counts[name, place].update(calls=1, changed=int(changed), tested=int(changed and judged))


def take() -> tuple[dict[str, Counter[str]], list[str]]:
    """The counts by pass since the last call, and the passes that were never tested.

    A property may draw its pass, so one that doesn't fire is excused by another at the same place.
    """
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    for (name, _), counts in _counts.items():
        by_name[name] += counts
    tested = {place for (_, place), counts in _counts.items() if counts["tested"]}
    idle = [name for name, place in _counts if place not in tested and not by_name[name]["tested"]]
    _counts.clear()
    return by_name, list(dict.fromkeys(idle))

"""One graph on one trial's feeds, run again with noise: see `comparison.Original`."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

import numpy as np

from grapple import ops
from grapple.model.dtypes import Array, DType, is_inexact
from grapple.model.order import needed_nodes
from grapple.ops.numerics import magnitude
from grapple.verifier.changes import Changes, Place
from grapple.verifier.effects import Trace
from grapple.verifier.outcomes import Label, Outcome, Trial, same_bits
from grapple.verifier.rounding.comparison import distance
from grapple.verifier.rounding.noise import Mode, Probe, Tape
from grapple.verifier.rounding.provenance import Provenance, Region, changed_region
from grapple.verifier.rounding.ranges import Ranges
from grapple.verifier.subjects import Subject

_MAX_PARTS = 8
_CAUSES = {
    "tie": "rounding decides the result of {}; give feeds that are further from where it jumps",
    "undefined": "TensorFlow leaves the result of {} open for these inputs; give other feeds",
    "range": "{} leaves the range of the narrower type; give smaller feeds",
}


class Reruns:
    """`region` gives the part of the graph that counts as noisy; by default that is all of it."""

    def __init__(
        self,
        subject: Subject,
        trial: Trial,
        trace: Trace | None = None,
        region: Callable[[], Region] = Region,
        precision: DType | None = None,
    ) -> None:
        self._subject, self._trial, self._trace = subject, trial, trace
        self.region, self._precision = region, precision
        self.is_interpreted, self.is_large = subject.is_interpreted, subject.is_large
        self.is_opaque = subject.is_opaque
        self.tape, self.met_an_edge = Tape(), False
        self._idle_modes: set[Mode] = set()
        self._causes: dict[Place, str] = {}
        self._alternatives: list[Outcome | None] | None = None

    @cached_property
    def _baseline(self) -> Outcome | None:
        return self._subject.attempt(self._trial, self.tape)

    def baseline(self) -> Outcome | None:
        return self._baseline

    def probe(self, mode: Mode, number: int) -> Outcome | None:
        if mode in self._idle_modes:
            return self.baseline()
        probe = Probe(self.tape, mode, number, self.region(), self._precision)
        outcome = self._subject.attempt(self._trial, probe)
        self._causes |= probe.causes
        self.met_an_edge |= probe.met_an_edge
        if not probe.has_acted:
            self._idle_modes.add(mode)
        return outcome

    def probe_small(self, number: int) -> Outcome | None:
        probe = Probe(self.tape, Mode.SMOOTH, number, self.region(), max_size=self.tape.mean_size)
        return self._subject.attempt(self._trial, probe)

    def can_jump(self) -> bool:
        return bool(self.tape.jumps or self.tape.undefined)

    def alternatives(self) -> list[Outcome | None]:
        if self._alternatives is None:
            subject, self._alternatives = self._subject, []
            if self._trace is not None and self._trace.count_races():
                self._alternatives.append(subject.attempt(self._trial, writes_first=True))
            if subject.has_state and not subject.is_interpreted:  # It may not repeat itself.
                self._alternatives.append(subject.run(self._trial)[0])
        return self._alternatives

    @cached_property
    def ranges(self) -> Ranges:
        ranges = Ranges(self.region(), self._precision)
        self._subject.attempt(self._trial, ranges)
        return ranges

    def peak(self) -> float:
        return self.ranges.peak

    def doubt(self, label: Label) -> str:
        subject = self._subject
        if self.baseline() is None:
            cause = subject.last_error.partition("; run it with")[0]
            return f"its rounding can't be measured, as {cause}; register that op, or fetch less"
        nodes, outline = subject.graph.nodes, subject.outline
        needed = nodes if label.part else needed_nodes(nodes, [label.name], self._trial.feed)
        for (scope, name), cause in self._causes.items():
            if any(top in needed for top in outline.top_level([(scope, name)])):
                node = outline.scopes.get(scope, nodes).get(name, name)
                return _CAUSES[cause].format(f"{node} in function {scope!r}" if scope else node)
        for first, second in self._trace.races().values() if self._trace else ():
            return f"nothing orders {first} and {second} in the original; add a control edge"
        source = f"variable {label.name!r}" if label.part else nodes[next(iter(needed))]
        if self.is_interpreted:
            return (
                f"{source} depends on a value at the edge of its type; give feeds of ordinary size"
            )
        return f"the original's {source} varies between runs or engines; give other feeds"

    def small_parts(self, before: Outcome, after: Outcome) -> Iterator[tuple[Label, "Reruns"]]:
        """Outputs that differ and need only a small, stateless part of the graph, each with the
        reruns of that part. A fault takes many probes, and these are the cheap ones."""
        subject, graph = self._subject, self._subject.graph
        if len(subject.item.fetch) < 2 or not subject.is_interpreted:
            return
        tried = 0
        for label in filter(before.__contains__, map(Label, subject.item.fetch)):
            if tried == _MAX_PARTS or label not in after or same_bits(before[label], after[label]):
                continue
            if not subject.is_large and not _is_far_off(before[label], after[label]):
                continue  # Most likely rounding, which two probes of the whole graph settle.
            needed = needed_nodes(graph.nodes, [label.name], subject.item.feed)
            records = (ops.find(graph.nodes[name].op) for name in needed)
            if len(needed) * 2 < len(graph.nodes) and all(r and r.pure for r in records):
                tried += 1
                part, trial = subject.only([label.name]), self._trial._replace(steps=1)
                part.is_large = False
                yield label, Reruns(part, trial, None, self.region, self._precision)

    def is_fragile(self) -> bool:
        """Whether rounding alone, or undefined behaviour, decides if the original fails."""
        fails = self.baseline() is None
        if not self.can_jump():
            return False
        return any((self.probe(Mode.TIES, number) is None) != fails for number in range(16))


def _is_far_off(before: Array, after: Array) -> bool:
    if (before.dtype, before.shape) != (after.dtype, after.shape) or not is_inexact(before.dtype):
        return True
    with np.errstate(all="ignore"):
        return bool((distance(before, after) > magnitude(before) / 16).any())


def changed_regions(old: Subject, new: Subject, trial: Trial, changes: Changes) -> list[Region]:
    """Of both graphs, or nothing if one of them fails."""
    numbers: dict[Hashable, int] = {}
    sides: list[tuple[Provenance, list[int]]] = []
    for subject in old, new:
        provenance = Provenance(numbers, trial.feed)
        outcome = subject.attempt(trial, provenance)
        if outcome is None:
            return []
        results = [value for label, value in outcome.items() if not label.part]
        sides.append((provenance, [*map(provenance.of, [*results, *subject.resources])]))
    regions = changed_region(*sides[0], *sides[1]), changed_region(*sides[1], *sides[0])
    return [
        region._replace(kept=region.kept - differing.keys())
        for region, differing in zip(regions, (changes.old, changes.new))
    ]


def by_name(changes: Changes) -> Region:
    """All that the graphs have in common by name counts as the same."""
    return Region(
        frozenset(("", n) for n in changes.before.scopes[""] if n not in changes.affected)
    )

"""One of the two graphs under comparison, with the ways in which the verifier runs it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from grapple import ops
from grapple.analysis.validation import CheckedGraph
from grapple.engines.bridge import all_node_defs
from grapple.engines.reference import ReferenceEngine
from grapple.engines.running import prepare
from grapple.errors import GrappleError
from grapple.interpreter.state import Observer
from grapple.model.dtypes import Array, is_inexact
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.order import needed_nodes
from grapple.ops import Trait
from grapple.ops.numerics import magnitude
from grapple.verifier.comparison import distance
from grapple.verifier.effects import Trace
from grapple.verifier.noise import Mode, Probe, Tape
from grapple.verifier.outcomes import Label, Outcome, observe, same_bits

_EFFECTS = Trait.WRITES | Trait.ASSERTS | Trait.RANDOM
_STEERING = Trait.FLOW | Trait.CALLS
_LARGE, _MAX_PARTS = 200, 8


class Subject:
    """Raises a GrappleError if the item is invalid. `cleanup` ends what it starts."""

    def __init__(self, item: GrapplerItem, engine: str, cleanup: ExitStack) -> None:
        self.item = item
        self.loop_limit: int | None = None
        self.longest_loop = 0
        self._engine = prepare(item, engine)
        self._reference: ReferenceEngine = self._engine.interpreter(cleanup)
        # Otherwise the values come from one run, and all that we see inside from another.
        self.is_interpreted = self._reference is self._engine
        self.graph: CheckedGraph = self._reference.program
        self._fed = frozenset(map(parse_ref, item.feed))
        fed_nodes = {ref.node for ref in self._fed}
        names = {node.op for name, node in self.graph.nodes.items() if name not in fed_nodes}
        if self.graph.library.definitions:
            names |= {node.op for node in all_node_defs(item.graph)}
        records = [ops.find(name) for name in names]
        self.has_effects = any(record is None or record.has(_EFFECTS) for record in records)
        # Other feeds, or a later step, may then take another path.
        self.branches = any(record is None or record.has(_STEERING) for record in records)
        self.has_state = any(record is None or record.has(Trait.STATEFUL) for record in records)

    def only(self, fetch: str) -> "Subject":
        """The same graph on the reference engine, for one fetch that needs no state."""
        part = copy(self)
        part.item = replace(self.item, fetch=[fetch], init_ops=[], queue_runners=[], variables={})
        part._reference = copy(self._reference)
        part._reference.item = part.item
        return part

    def run(
        self, feed: Mapping[str, Array], steps: int, traced: bool
    ) -> tuple[Outcome, Trace | None]:
        """The outcome on the chosen engine, and the trace if one was asked for and can be had."""
        trace = Trace(self._fed) if traced else None
        if self.is_interpreted:
            return self.interpret(feed, steps, trace), trace
        with self._engine.start(feed) as instance:
            outcome = observe(instance, self.item.fetch, steps, self.has_state)
        if traced and self.attempt(feed, steps, trace) is None:
            trace = None
        return outcome, trace

    def interpret(
        self,
        feed: Mapping[str, Array],
        steps: int,
        observer: Observer | None = None,
        writes_first: bool = False,
    ) -> Outcome:
        with self._reference.start(feed, observer, writes_first, self.loop_limit) as instance:
            outcome = observe(instance, self.item.fetch, steps, self.has_state)
            self.longest_loop = max(self.longest_loop, instance.state.longest_loop)
            return outcome

    def attempt(
        self,
        feed: Mapping[str, Array],
        steps: int,
        observer: Observer | None = None,
        writes_first: bool = False,
    ) -> Outcome | None:
        try:
            return self.interpret(feed, steps, observer, writes_first)
        except (GrappleError, ValueError, IndexError):  # A probe may call a kernel itself.
            return None


class Reruns:
    """The original on one trial's feeds: see `comparison.Original`."""

    def __init__(
        self, subject: Subject, feed: Mapping[str, Array], steps: int, trace: Trace | None
    ) -> None:
        self._subject, self._feed, self._steps, self._trace = subject, feed, steps, trace
        self.tape = Tape()
        self._alternatives: list[Outcome | None] | None = None

    @cached_property
    def _baseline(self) -> Outcome | None:
        return self._subject.attempt(self._feed, self._steps, self.tape)

    def baseline(self) -> Outcome | None:
        return self._baseline

    def probe(self, mode: Mode, number: int) -> Outcome | None:
        return self._subject.attempt(self._feed, self._steps, Probe(self.tape, mode, number))

    def alternatives(self) -> list[Outcome | None]:
        if self._alternatives is None:
            subject, self._alternatives = self._subject, []
            if self._trace is not None and self._trace.count_races():
                self._alternatives.append(
                    subject.attempt(self._feed, self._steps, writes_first=True)
                )
            if subject.has_state and not subject.is_interpreted:  # It may not repeat itself.
                self._alternatives.append(subject.run(self._feed, self._steps, traced=False)[0])
        return self._alternatives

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
            if len(graph.nodes) < _LARGE and not _is_far_off(before[label], after[label]):
                continue  # Most likely rounding, which two probes of the whole graph settle.
            needed = needed_nodes(graph.nodes, [label.name], subject.item.feed)
            records = (ops.find(graph.nodes[name].op) for name in needed)
            if len(needed) * 2 < len(graph.nodes) and all(r and r.pure for r in records):
                tried += 1
                yield label, Reruns(subject.only(label.name), self._feed, 1, None)

    def is_fragile(self) -> bool:
        """Whether rounding alone, or undefined behaviour, decides if the original fails."""
        fails = self.baseline() is None
        if not self.tape.jumps and not self.tape.undefined:
            return False
        return any((self.probe(Mode.TIES, number) is None) != fails for number in range(16))


def _is_far_off(before: Array, after: Array) -> bool:
    if (before.dtype, before.shape) != (after.dtype, after.shape) or not is_inexact(before.dtype):
        return True
    with np.errstate(all="ignore"):
        return bool((distance(before, after) > magnitude(before) / 16).any())

"""One of the two graphs under comparison, with the ways in which the verifier runs it."""

from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

from grapple import ops
from grapple.engines.protocol import Instance
from grapple.engines.reference import ReferenceEngine
from grapple.engines.running import prepare
from grapple.errors import GrappleError
from grapple.interpreter.recording import Recorder
from grapple.interpreter.state import Observer
from grapple.model.dtypes import DType
from grapple.model.item import GrapplerItem
from grapple.model.nodes import all_node_defs, count_nodes, parse_ref
from grapple.model.order import PLAIN_CALLS
from grapple.ops import Trait
from grapple.verifier.changes import Outline
from grapple.verifier.effects import Trace
from grapple.verifier.outcomes import Outcome, Trial, observe

_EFFECTS = Trait.WRITES | Trait.ASSERTS | Trait.RANDOM | Trait.PRINTS
_LARGE = 200
_STEERING = Trait.FLOW | Trait.CALLS


class Subject:
    """Raises a GrappleError if the item is invalid. `cleanup` ends what it starts."""

    is_opaque = False  # whether only its outputs can be seen
    approximates: frozenset[str] = frozenset()  # the ops that it computes less exactly
    precision: DType | None = None  # a narrower type that it computes in

    def __init__(self, item: GrapplerItem, engine: str, cleanup: ExitStack) -> None:
        self.item = item
        self.loop_limit: int | None = None
        self.longest_loop = 0
        self.last_error = ""
        self.resources: list[Any] = []  # as the last run in the interpreter left them
        self._engine = prepare(item, engine)
        self._reference: ReferenceEngine = self._engine.interpreter(cleanup)
        # Otherwise the values come from one run, and all that we see inside from another.
        self.is_interpreted = self._reference is self._engine
        self.graph = self._reference.program
        self._fed = frozenset(map(parse_ref, item.feed))
        fed_nodes = {ref.node for ref in self._fed}
        names = {node.op for name, node in self.graph.nodes.items() if name not in fed_nodes}
        self.has_state = _any_has(names, Trait.STATEFUL)
        if self.graph.library.definitions:  # A SavedModel can also save itself, but doesn't here.
            inner = {node.op for node in all_node_defs(item.graph)}
            self.has_state = _any_has(names | inner, Trait.STATEFUL)
            is_whole = self.outline.callers.keys() <= self.outline.scopes.keys()
            names = {node.op for _, node in self.outline} if is_whole else names | inner
        self.has_effects = _any_has(names, _EFFECTS)
        # Other feeds, or a later step, may then take another path.
        self.branches = _any_has(names - PLAIN_CALLS, _STEERING)
        self.has_unknown_ops = not all(map(ops.find, names))
        self.is_large = count_nodes(item.graph) >= _LARGE  # Each run then counts.

    def only(self, fetch: list[str], with_state: bool = False) -> "Subject":
        """The same graph on the reference engine, for some of its fetches."""
        part = copy(self)
        part.item = replace(self.item, fetch=fetch)
        if not with_state:
            part.item = replace(part.item, init_ops=[], queue_runners=[], variables={}, tables={})
            part.has_state = False
        part._reference = copy(self._reference)
        part._reference.item = part.item
        return part

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.item, self.graph)

    def run(
        self, trial: Trial, traced: bool = False, watcher: Observer | None = None
    ) -> tuple[Outcome, Trace | None]:
        """The outcome on the chosen engine, and the trace if one was asked for and can be had."""
        trace = Trace(self._fed) if traced else None
        observer = chained(trace, watcher)
        if self.is_interpreted:
            return self.interpret(trial, observer), trace
        with self._engine.start(trial.feed) as instance:
            outcome = self._observe(instance, trial)
        if observer is not None and self.attempt(trial, observer) is None:
            trace = None
        return outcome, trace

    def _observe(self, instance: Instance, trial: Trial) -> Outcome:
        if trial.variables:
            instance.assign(trial.variables)
        return observe(instance, self.item.fetch, trial.steps, self.has_state)

    def interpret(
        self, trial: Trial, observer: Observer | None = None, writes_first: bool = False
    ) -> Outcome:
        with self._reference.start(trial.feed, observer, writes_first, self.loop_limit) as instance:
            outcome = self._observe(instance, trial)
            self.longest_loop = max(self.longest_loop, instance.state.longest_loop)
            self.resources = list(instance.state.shared.values())
            return outcome

    def attempt(
        self, trial: Trial, observer: Observer | None = None, writes_first: bool = False
    ) -> Outcome | None:
        try:
            return self.interpret(trial, observer, writes_first)
        except (GrappleError, ValueError, IndexError) as error:  # A probe may call a kernel itself.
            self.last_error = str(error)
            return None

    def record(self, trial: Trial, *inner: Observer) -> Recorder:
        recorder = Recorder(*inner, last=True, in_calls=True)
        self.attempt(trial, recorder)
        return recorder

    def beyond_its_promise(self, trial: Trial) -> tuple[str, bool]:
        """What the original meets in this trial that this subject needn't get right, and whether
        that is only a NaN or an infinity."""
        return "", False


def _any_has(names: set[str], traits: Trait) -> bool:
    """An unknown op may have any trait."""
    return any(record is None or record.has(traits) for record in map(ops.find, names))


def chained(first: Observer | None, second: Observer | None) -> Observer | None:
    if first is None or second is None:
        return first or second
    return lambda scope, step, xs, ys: second(scope, step, xs, first(scope, step, xs, ys))

"""Finds the ops whose rounding a rewrite could have changed.

Each tensor of a run gets a number for how it was computed, and both graphs share the numbering.
From the outputs back, a tensor that both graphs compute in the same way ends the search: all that
is behind it has the same bits on both sides, and so excuses nothing.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from grapple.interpreter.plan import Step
from grapple.interpreter.state import Read, Scope
from grapple.model.nodes import Form
from grapple.model.order import reachable
from grapple.model.tensors import fingerprint
from grapple.ops import Trait
from grapple.ops.context import Resource, Variable
from grapple.ops.control.flow import DEAD
from grapple.verifier.changes import Place

_PASSES_ON = Trait.FORWARDS | Trait.FLOW | Trait.CALLS
_WRITES, _STATEFUL, _COMMUTATIVE = Trait.WRITES, Trait.STATEFUL, Trait.COMMUTATIVE
_MAX_RECOMPUTED = 3  # ops in a row that a rewrite may compute a second time, in another way


class _Making(NamedTuple):
    place: Place
    form: Form
    inputs: list[int]


class Provenance:
    """An observer."""

    def __init__(self, numbers: dict[Hashable, int], feed: dict[str, Any]) -> None:
        self._numbers = numbers
        self.makers: dict[int, list[_Making]] = {}
        self.constants: set[int] = set()
        self._held: dict[int, tuple[Any, int]] = {}  # by `id`, which is good while we hold on
        self._draws: dict[Hashable, int] = {}
        for name, value in feed.items():
            self._held[id(value)] = value, self._number(name)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _content(self, value: Any) -> int:
        """A constant goes by its bits, as a pass may have folded it, and by its layout in memory,
        which decides the order in which NumPy sums it."""
        array = value.value if isinstance(value, Variable) else value
        if not isinstance(array, np.ndarray):
            return self._number(getattr(value, "name", object()))
        number = self._number((fingerprint(array), array.flags.c_contiguous or array.strides))
        self.constants.add(number)
        return number

    def of(self, value: Any) -> int:
        value = value.variable if type(value) is Read else value
        if id(value) not in self._held:
            self._held[id(value)] = value, self._content(value)
        return self._held[id(value)][1]

    def __call__(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        op, form = step.op, step.node.attrs
        if not inputs and not op.has(Trait.RANDOM):
            return outputs
        given = [self.of(x) for x in inputs if x is not DEAD]
        is_constant = self.constants.issuperset(given) and not op.has(Trait.RANDOM)
        # A longer sum rounds by its order, and so does a complex product.
        swaps = len(given) == 2 and op.has(_COMMUTATIVE) and step.dtypes[0].kind != "c"
        key: Hashable = form.key, *(sorted(given) if swaps else given)
        if (
            len(given) > 2 and op.family == "add"
        ):  # TensorFlow starts at an input that it can reuse.
            key = key, step.node.inputs
        if op.has(Trait.RANDOM):
            self._draws[key] = self._draws.get(key, 0) + 1
            key = key, self._draws[key]
        results = [y for y in outputs if y is not DEAD and not isinstance(y, Resource)]
        if op.has(_WRITES):  # The resource takes a new number, which its next reader inherits.
            results += [x for x in inputs if isinstance(x, Resource)]
            is_constant |= self.constants.issuperset(given[1:]) and op.has(Trait.EXACT)
        making = _Making((scope.function, step.node.name), form, given)
        for port, y in enumerate(results):
            if op.has(_PASSES_ON) and len(inputs) == 1 == len(outputs) and not op.has(Trait.CALLS):
                self._held[id(y)] = y, given[0]
            elif id(y) not in self._held or isinstance(y, Resource):
                by_bits = is_constant and isinstance(y, np.ndarray | Variable)
                number = self._content(y) if by_bits else self._number((key, port))
                self._held[id(y)] = y, number
                self.makers.setdefault(number, []).append(making)
            elif op.has(_STATEFUL) and (number := self.of(y)) in self.makers:
                self.makers[number].append(making)  # A second read gave the very same array.
        return outputs

    @property
    def tensors(self) -> set[int]:
        return {number for _, number in self._held.values()}

    def behind(self, numbers: Iterable[int], stops: set[int]) -> dict[int, None]:
        """These tensors and all that they come from, up to and with the `stops`."""

        def sources(number: int) -> list[int]:
            makers = () if number in stops else self.makers.get(number, ())
            return [x for making in makers for x in making.inputs]

        return reachable(numbers, sources)

    def makings(self, numbers: Iterable[int]) -> list[_Making]:
        return [making for number in numbers for making in self.makers.get(number, ())]


class Region(NamedTuple):
    """Says of one graph's ops how they count. Any other has its usual noise."""

    quiet: frozenset[Place] = frozenset()  # Both graphs give them the same inputs.
    exact: frozenset[Place] = frozenset()  # Casts that the other graph dropped: no mere rounding.
    kept: frozenset[Place] = frozenset()  # Both graphs have them, after the change.
    approximate: frozenset[str] = (
        frozenset()
    )  # ops whose error is relative to their input, and to 1


def changed_region(
    ours: Provenance, our_results: list[int], theirs: Provenance, their_results: list[int]
) -> Region:
    our_tensors = ours.tensors
    same = set(our_results) & set(their_results)
    their_side = theirs.behind(set(their_results) - same, our_tensors)
    shared = their_side.keys() & our_tensors
    # A constant that only they have may stand for any of ours, folded.
    has_folded = not theirs.constants.isdisjoint(their_side.keys() - shared)

    def is_at_hand(number: int, depth: int) -> bool:
        if number in ours.constants:
            return has_folded or number in shared
        return number in shared or is_recomputable(number, depth + 1)

    def is_recomputable(number: int, depth: int = 0) -> bool:
        makers = ours.makers.get(number, ()) if depth < _MAX_RECOMPUTED else ()
        return any(all(is_at_hand(x, depth) for x in making.inputs) for making in makers)

    stops = {n for n in shared if n in ours.constants or not is_recomputable(n)}
    reached = ours.behind(set(our_results) - same, stops).keys() - stops
    loud = ours.makings(reached)
    quiet = {m.place for m in ours.makings(ours.behind(stops | same, set()))}
    their_makings = theirs.makings(their_side.keys() - our_tensors)
    their_forms = {(making.place, making.form.key) for making in their_makings}
    casts = {making.form["DstT"] for making in their_makings if making.form.op == "Cast"}
    # An op whose weights were folded bears the rounding of each weight.
    refolded = ours.constants - shared
    kept = [m for m in loud if (m.place, m.form.key) in their_forms]
    return Region(
        frozenset(quiet - {making.place for making in loud}),
        frozenset(m.place for m in loud if m.form.op == "Cast" and m.form["DstT"] not in casts),
        frozenset(m.place for m in kept if refolded.isdisjoint(m.inputs)),
    )

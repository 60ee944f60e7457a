"""Finds the first node at which two graphs stop agreeing, also inside functions."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from grapple.interpreter.state import Observer, Scope
from grapple.model.dtypes import Array, DType
from grapple.model.nodes import Ref, parse_ref
from grapple.model.order import reachable
from grapple.verifier.outcomes import Trial, same_bits
from grapple.verifier.rounding.comparison import Spread, distance
from grapple.verifier.rounding.noise import SPREADS, Mode, Probe, Tape
from grapple.verifier.rounding.provenance import Region
from grapple.verifier.subjects import Subject

_STAGES = (2, 12)  # probes
_DECISIVE = 256  # A difference of so many deviations needs no better estimate of them.

# The name that a tensor's node would have if it were inlined, its port, and the turn of its call.
_Key: TypeAlias = tuple[str, int, int]


class Divergence(NamedTuple):
    node: str = ""
    function: str = ""
    turn: int = 0  # how many calls from the same place came first


class _Tensor(NamedTuple):
    ref: Ref
    value: Array
    scope: Scope | None = None  # of the call that it is in


def _tensors(subject: Subject, trial: Trial, *inner: Observer) -> dict[_Key, _Tensor]:
    recorder = subject.record(trial, *inner)
    found = {(*ref, 0): _Tensor(ref, value) for ref, value in recorder.values.items()}
    for (path, turn), (scope, values) in recorder.calls.items():
        found |= {(path + r.node, r.port, turn): _Tensor(r, x, scope) for r, x in values.items()}
    return found


def first_divergence(
    before: Subject,
    after: Subject,
    trial: Trial,
    output: str,
    region: Region,
    precision: DType | None,
) -> Divergence | None:
    """The earliest node of both graphs from which differing values lead to `output`."""
    for steps in sorted({1, trial.steps}):  # After the first step, all the state may differ.
        runs = _Runs(before, after, trial._replace(steps=steps), parse_ref(output).node)
        if found := runs.first_wrong(region, precision):
            return found
    return None


class _Runs:
    def __init__(self, before: Subject, after: Subject, trial: Trial, output: str) -> None:
        self._before, self._trial, self._output, self._tape = before, trial, output, Tape()
        self._old = old = _tensors(before, trial, self._tape)
        new = _tensors(after, trial)
        self._shared = {old[key].ref.node for key in old if key in new and not old[key].scope}
        self._changed = {
            key: new[key].value
            for key in old
            if key in new and not same_bits(old[key].value, new[key].value)
        }
        self._spreads = {
            key: Spread(was)
            for key, now in self._changed.items()
            if ((was := old[key].value).dtype, was.shape) == (now.dtype, now.shape)
        }

    def first_wrong(self, region: Region, precision: DType | None) -> Divergence | None:
        done, found = 0, None
        with np.errstate(all="ignore"):
            for count in _STAGES:
                for number in range(done, count if self._spreads else 0):
                    probe = Probe(self._tape, Mode.SMOOTH, number, region, precision)
                    sample = _tensors(self._before, self._trial, probe)
                    for key, spread in self._spreads.items():
                        spread.add(sample[key].value if key in sample else None)
                done = count
                found = self._place([key for key in self._changed if self._is_beyond(key, SPREADS)])
                if found is None or self._is_beyond(found[0], _DECISIVE):
                    break
        return found and found[1]

    def _is_beyond(self, key: _Key, spreads: float) -> bool:
        if key not in self._spreads:
            return True
        gap = distance(self._old[key].value, self._changed[key])
        return not np.all(gap <= self._spreads[key].allowance(spreads))

    def _place(self, wrong: list[_Key]) -> tuple[_Key, Divergence] | None:
        """From the outside in: the first node that is wrong, or that calls one that is."""
        old, nodes = self._old, self._before.graph.nodes
        routes = {key: list(_route(old[key]))[::-1] for key in wrong}
        tops = {route[0][1] for route in routes.values()}
        if self._output in tops:  # Otherwise it is a variable or a queue that differs.
            # A pass may reuse a name for something else, so the trail ends at a node that agrees.
            agreeing = self._shared - tops
            trail = reachable(
                [self._output],
                lambda n: [r.node for r in nodes[n].inputs if r.node not in agreeing],
            )
            wrong = [key for key in wrong if routes[key][0][1] in trail]
        if not wrong:
            return None
        times = {(tensor.scope, tensor.ref.node): i for i, tensor in enumerate(old.values())}
        key = min(wrong, key=lambda key: self._moment(routes[key], times))
        route = routes[key]
        while route[1:] and self._is_argument(*route[-1]):  # The call got something else.
            route = route[:-1]
        scope, name = route[-1]
        return key, Divergence(name, scope.function, key[2]) if scope else Divergence(name)

    @staticmethod
    def _moment(
        route: list[tuple[Scope | None, str]], times: dict[tuple[Scope | None, str], int]
    ) -> list[int]:
        """A call's own results come after all that is in it."""
        return [*(times.get(stop, len(times)) for stop in route), len(times) + 1]

    def _is_argument(self, scope: Scope | None, name: str) -> bool:
        body = self._before.outline.bodies.get(scope.function) if scope else None
        return body is not None and name in body.arguments


def _route(tensor: _Tensor) -> Iterator[tuple[Scope | None, str]]:
    """Its node, and then each calling node, with the call that it is in."""
    scope = tensor.scope
    yield scope, tensor.ref.node
    while scope is not None and scope.caller is not None and scope.step is not None:
        yield scope.caller if scope.caller.depth else None, scope.step.node.name
        scope = scope.caller

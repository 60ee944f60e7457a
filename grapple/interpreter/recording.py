"""The one recorder of tensors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grapple.interpreter.plan import Step
from grapple.interpreter.state import Observer, Read, Scope
from grapple.model.dtypes import Array
from grapple.model.nodes import Ref
from grapple.ops import Trait

_MAX_CALLS = 64  # by one node, in one run


class Call(NamedTuple):
    """One call of a function, and the tensors in it."""

    scope: Scope
    values: dict[Ref, Array]


class Recorder:
    """An observer that keeps each tensor outside functions, in the order in which they came to be.

    It keeps the first value, or with `last` the latest. `inner` observers see each step before it.
    With `in_calls` it also fills `calls`, by a path of calling nodes such as `model/while#body/`
    and by how often that path was taken before in the same run.
    """

    def __init__(self, *inner: Observer, last: bool = False, in_calls: bool = False) -> None:
        self.values: dict[Ref, Array] = {}
        self.ran: dict[str, None] = {}
        self.calls: dict[tuple[str, int], Call] = {}
        self._inner, self._in_calls = inner, in_calls
        self._keep: Any = self.values.__setitem__ if last else self.values.setdefault
        self._entered: dict[Scope, tuple[str, Any]] = {}
        self._turns: Counter[tuple[Scope, str]] = Counter()

    def __call__(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        for observer in self._inner:
            outputs = observer(scope, step, inputs, outputs)
        node, keep = step.node, self._keep
        if scope.depth == 0:
            self.ran[node.name] = None
        elif not self._in_calls or (keep := self._enter(scope)[1]) is None:
            return outputs
        for ref, value in zip(node.inputs, inputs):  # Feeds and constants are no steps.
            if type(value := value.value if type(value) is Read else value) is np.ndarray:
                keep(ref, value)
        for port, value in enumerate(outputs):
            if type(value) is np.ndarray and port not in step.op.unspecified:
                keep(Ref(node.name, port), value)
        return outputs

    def _enter(self, scope: Scope) -> tuple[str, Any]:
        """The call's path, and what keeps its tensors."""
        if scope.caller is None or scope.step is None:
            return "", self._keep
        if scope not in self._entered:
            node = scope.step.node
            roles = (k for k, v in node.attrs.items() if getattr(v, "name", "") == scope.function)
            role = f"#{next(roles)}" if scope.step.op.has(Trait.LOOPS) else ""
            path = f"{self._enter(scope.caller)[0]}{node.name}{role}/"
            turn, call = self._turns[scope.root, path], Call(scope, {})
            self._turns[scope.root, path] += 1
            if turn < _MAX_CALLS:
                self.calls.pop((path, turn), None)
                self.calls[path, turn] = call
            self._entered[scope] = path, call.values.setdefault if turn < _MAX_CALLS else None
        return self._entered[scope]

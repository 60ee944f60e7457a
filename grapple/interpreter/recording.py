"""The one recorder of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grapple.interpreter.plan import Step
from grapple.interpreter.state import Observer, Read, Scope
from grapple.model.dtypes import Array
from grapple.model.nodes import Ref


class Recorder:
    """An observer that keeps each tensor outside functions, in the order in which they came to be.

    It keeps the first value, or with `last` the latest. `inner` observers see each step before it.
    """

    def __init__(self, *inner: Observer, last: bool = False) -> None:
        self.values: dict[Ref, Array] = {}
        self.ran: dict[str, None] = {}
        self._inner = inner
        self._keep: Any = self.values.__setitem__ if last else self.values.setdefault

    def __call__(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        for observer in self._inner:
            outputs = observer(scope, step, inputs, outputs)
        if scope.depth == 0:
            node = step.node
            self.ran[node.name] = None
            for ref, value in zip(node.inputs, inputs):  # Feeds and constants are no steps.
                if type(value := value.value if type(value) is Read else value) is np.ndarray:
                    self._keep(ref, value)
            for port, value in enumerate(outputs):
                if type(value) is np.ndarray and port not in step.op.unspecified:
                    self._keep(Ref(node.name, port), value)
        return outputs

"""Notices when a resource variable or an AccumulateNV2 doesn't fit its declared shape.

No kernel checks that, but shape inference relies on it, in TensorFlow as here. So an optimizer
isn't at fault for what it does to such a run.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from grapple.interpreter.plan import Step
from grapple.interpreter.state import Scope
from grapple.model.tensors import Shape, compatible
from grapple.ops.context import Variable


class Declarations:
    """An observer."""

    def __init__(self) -> None:
        self.broken: set[str] = set()  # their names
        self._shapes: dict[Variable, set[Shape]] = defaultdict(set)

    def __call__(
        self, scope: Scope, step: Step, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        node = step.node
        if node.op == "VarHandleOp":
            self._shapes[outputs[0]].add(node.attrs["shape"].dims)
        if node.op == "AccumulateNV2" and not compatible(
            node.attrs["shape"].dims, outputs[0].shape
        ):
            self.broken.add(node.name)
        for used in inputs:
            if not isinstance(used, Variable) or used.value is None:
                continue
            if not all(compatible(shape, used.value.shape) for shape in self._shapes[used]):
                self.broken.add(used.name)
        return outputs

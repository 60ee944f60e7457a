"""Old-style control flow. Deadness and frames are the interpreter's; these pass values on."""

from typing import Any

import numpy as np

from grapple.model.dtypes import Array
from grapple.model.tensors import Shape
from grapple.ops.array.sources import identity, no_op
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static, generalize, same_shape
from grapple.ops.signature import ANY, Attr


class _Dead:
    def __repr__(self) -> str:
        return "DEAD"


# What the port of a Switch that wasn't taken holds, and so does everything computed from it.
DEAD: Any = _Dead()

_FLOW = Trait.FLOW | Trait.EXACT


def switch(data: Any, pred: Array) -> tuple[Any, Any]:
    require(pred.ndim == 0, f"the predicate must be a scalar, not of shape {list(pred.shape)}")
    return (DEAD, data) if pred else (data, DEAD)


def merge(inputs: list[Any]) -> tuple[Any, Array]:
    index = next(i for i, value in enumerate(inputs) if value is not DEAD)
    return inputs[index], np.array(index, np.int32)


def _merged_shape(inputs: list[Static]) -> tuple[Shape, Shape]:
    shape = inputs[0].shape
    for other in inputs[1:]:
        shape = generalize(shape, other.shape)
    return shape, ()


def _entered_shape(data: Static, *, is_constant: bool) -> Shape:
    return data.shape if is_constant else None


def _register(prefix: str, t: str) -> None:
    op(
        f"{prefix}Switch",
        f"data: {t}, pred: bool -> output_false: {t}, output_true: {t}",
        T=ANY,
        traits=_FLOW,
        ranks={"pred": 0},
        infer=lambda data, pred: (data.shape, data.shape),
    )(switch)
    op(
        f"{prefix}Merge",
        f"inputs: {t.replace('T', 'N * T')} -> output: {t}, value_index: int32",
        T=ANY,
        N=Attr("int", minimum=1),
        traits=_FLOW,
        infer=_merged_shape,
        defined=lambda inputs: sum(value is not DEAD for value in inputs) == 1,
    )(merge)
    frame: dict[str, Any] = {"frame_name": str, "is_constant": False, "parallel_iterations": 10}
    passing = f"data: {t} -> output: {t}"
    frame["imported"] = _entered_shape
    for name, attrs in ("Enter", frame), ("Exit", {}), ("NextIteration", {}):
        op(prefix + name, passing, T=ANY, traits=_FLOW, infer=same_shape, **attrs)(identity)


_register("", "T")
_register("Ref", "ref T")
op("RefIdentity", "input: ref T -> output: ref T", T=ANY, traits=_FLOW, infer=same_shape)(identity)
op(
    "LoopCond",
    "input: bool -> output: bool",
    traits=_FLOW | Trait.LOOPS,
    ranks={"input": 0},
    infer=same_shape,
)(identity)
op("ControlTrigger", "->", traits=_FLOW)(no_op)

"""What the built-in workloads share: checked arguments, seeded data and zeroed variables."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from grapple.errors import GrappleError
from grapple.expr import Expr, const, op


def whole_number(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise GrappleError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def one_of(name: str, value: str, options: Iterable[str]) -> str:
    if value not in list(options):
        raise GrappleError(f"unknown {name} {value!r}; choose from {', '.join(options)}")
    return value


def zeroed_variable(name: str, size: int) -> tuple[Expr, Expr]:
    """A float32 vector, and the init op that sets it to zero."""
    variable = op.VariableV2(shape=[size], dtype="float32", name=name)
    zeros = const(np.broadcast_to(np.float32(0), size), name=f"{name}/zeros")
    return variable, op.Assign(variable, zeros, name=f"{name}/init")

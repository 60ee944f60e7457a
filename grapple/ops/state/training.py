"""The optimizers' update ops. Each rule serves both kinds of variable.

A rule works in place, on one block of the variables at a time, in as few passes as it can.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from grapple.model.dtypes import INEXACT, Array, float32, resource
from grapple.model.tensors import Shape
from grapple.ops.context import Variable
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static, common_shape
from grapple.ops.state.variables import as_variable, check_shape

_BLOCK_BYTES = 2**20  # A block stays in the cache, and is too short for BLAS to start threads.
_MIN_BLAS_LENGTH = 4096  # Less isn't worth importing SciPy for.
_ONE = np.ones(1, float32)


def _scalars(*hyperparameters: Array) -> list[Any]:
    """NumPy computes ten times as fast with its scalars as with arrays of rank 0."""
    scalars = []
    for value in hyperparameters:
        if value.ndim:
            raise ValueError(f"a hyperparameter has shape {list(value.shape)}; give a scalar")
        scalars.append(value[()])
    return scalars


def _blocks(grad: Array, *handles: Any) -> Iterable[Sequence[Array]]:
    """The same stretch of `grad` and of each variable, flat, for one stretch after another."""
    arrays = [grad.ravel()]
    for handle in handles:
        value = as_variable(handle, grad.dtype).writable()
        check_shape(handle, value.shape, grad)
        arrays.append(value.ravel())
    if grad.nbytes <= _BLOCK_BYTES:
        return (arrays,)
    step = _BLOCK_BYTES // grad.itemsize
    return ([x[start : start + step] for x in arrays] for start in range(0, grad.size, step))


def _optimizer(name: str, slots: str, inputs: str, **attrs: bool) -> Callable[[Any], Any]:
    """Registers both ops of a rule, which returns its first variable as the old op's output."""

    scalars = {value: 0 for value in inputs.split() if value not in ("grad", "delta")}
    names = f"{slots} {inputs}".split()

    def imported(*given: Static) -> Shape:
        """Of an op on resource variables, import doesn't compare the input called `grad`."""
        ignored = {*scalars, "grad"} if given[0].dtype == resource else scalars
        return common_shape(*[x for x, name in zip(given, names) if name not in ignored])

    def register(rule: Callable[..., Variable]) -> Callable[..., Variable]:
        values = ", ".join(f"{value}: T" for value in inputs.split())
        for prefix, kind, output in ("", "ref T", "out: ref T"), ("Resource", "resource", ""):
            variables = ", ".join(f"{slot}: {kind}" for slot in slots.split())
            flags: dict[str, Any] = {"use_locking": False, **attrs}
            arguments = f"{variables}, {values} -> {output}"
            op(
                f"{prefix}Apply{name}",
                arguments,
                T=INEXACT,
                traits=Trait.WRITES,
                ranks=scalars,
                imported=imported,
                **flags,
            )(rule)
        return rule

    return register


@cache
def _sgemv() -> Any:
    from scipy.linalg.blas import sgemv

    return sgemv


def _add_scaled(total: Array, terms: Array, factor: Any, decay: Any = None) -> None:
    """Sets `total` to `total * decay + terms * factor`.

    BLAS does this in one pass, but skips a factor of zero, which must still spread a NaN. Its axpy
    would start threads at these sizes, so the terms go in as a matrix of one column.
    """
    kept = 1.0 if decay is None else decay
    if len(total) >= _MIN_BLAS_LENGTH and total.dtype == float32 and factor and kept:
        _sgemv()(float(factor), terms, _ONE, float(kept), total, 0, 1, 0, 1, 0, True)
        return
    if decay is not None:
        total *= decay
    total += terms * factor


@_optimizer("GradientDescent", "var", "alpha delta")
def gradient_descent(var: Variable, alpha: Array, grad: Array) -> Variable:
    (lr,) = _scalars(alpha)
    for g, x in _blocks(grad, var):
        _add_scaled(x, g, -lr)
    return var


@_optimizer("Adagrad", "var accum", "lr grad", update_slots=True)
def adagrad(
    var: Variable, accum: Variable, lr: Array, grad: Array, *, update_slots: bool
) -> Variable:
    (lr,) = _scalars(lr)
    for g, x, squares in _blocks(grad, var, accum):
        step = np.square(g)
        if update_slots:
            squares += step
        _add_scaled(x, np.divide(g, np.sqrt(squares, step), step), -lr)
    return var


@_optimizer("Momentum", "var accum", "lr grad momentum", use_nesterov=False)
def with_momentum(
    var: Variable, accum: Variable, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> Variable:
    lr, momentum = _scalars(lr, momentum)
    for g, x, velocity in _blocks(grad, var, accum):
        velocity *= momentum
        velocity += g
        _add_scaled(x, g + velocity * momentum if use_nesterov else velocity, -lr)
    return var


@_optimizer(
    "Adam", "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", use_nesterov=False
)
def adam(var: Variable, m: Variable, v: Variable, *inputs: Array, use_nesterov: bool) -> Variable:
    beta1_power, beta2_power, lr, beta1, beta2, epsilon = _scalars(*inputs[:-1])
    one = type(lr)(1)
    alpha = lr * np.sqrt(one - beta2_power) / (one - beta1_power)
    for g, x, mean, mean_square in _blocks(inputs[-1], var, m, v):
        step = g - mean
        _add_scaled(mean, step, one - beta1)
        _add_scaled(mean_square, np.subtract(np.square(g, step), mean_square, step), one - beta2)
        np.add(np.sqrt(mean_square, step), epsilon, step)
        direction = g * (one - beta1) + beta1 * mean if use_nesterov else mean
        _add_scaled(x, np.divide(direction, step, step), -alpha)
    return var


@_optimizer("RMSProp", "var ms mom", "lr rho momentum epsilon grad")
def rms_prop(var: Variable, ms: Variable, mom: Variable, *inputs: Array) -> Variable:
    lr, rho, momentum, epsilon = _scalars(*inputs[:-1])
    for g, x, mean_square, velocity in _blocks(inputs[-1], var, ms, mom):
        step = np.square(g)
        step -= mean_square
        _add_scaled(mean_square, step, type(rho)(1) - rho)
        np.sqrt(np.add(mean_square, epsilon, step), step)
        _add_scaled(velocity, np.divide(g, step, step), lr, momentum)
        x -= velocity
    return var

"""Function calls, and the conditionals and loops that are made of them."""

from typing import Any

from grapple.model.attrs import Function, ShapeAttr
from grapple.model.dtypes import Array
from grapple.model.tensors import Shape
from grapple.ops.context import Context
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static
from grapple.ops.signature import ANY, TYPE_LIST, Attr

_SHAPES = Attr("list(shape)", ())


def call(args: list[Any], *, f: Function, ctx: Context) -> list[Any]:
    return ctx.call(f, args)


def is_true(value: Array) -> bool:
    """A scalar counts as it does in Python, and any other tensor if it isn't empty."""
    return bool(value.item()) if value.ndim == 0 else value.size > 0


def if_(
    cond: Array, args: list[Any], *, then_branch: Function, else_branch: Function, ctx: Context
) -> list[Any]:
    return ctx.call(then_branch if is_true(cond) else else_branch, args)


def chosen_branch(index: Array, branches: tuple[Function, ...]) -> Function:
    """The last branch is also the default, for any index out of range."""
    require(index.ndim == 0, "the branch index must be a scalar")
    return branches[int(index)] if 0 <= index < len(branches) else branches[-1]


def case(index: Array, args: list[Any], *, branches: tuple[Function, ...], ctx: Context) -> Any:
    return ctx.call(chosen_branch(index, branches), args)


def while_(values: list[Any], *, cond: Function, body: Function, ctx: Context) -> list[Any]:
    while True:
        verdict = ctx.call(cond, values)
        require(len(verdict) == 1, "the loop's condition must return one value")
        if not is_true(verdict[0]):
            return values
        ctx.count_step()
        values = ctx.call(body, values)


def _imported_loop(values: list[Static], *, output_shapes: tuple[ShapeAttr, ...]) -> list[Shape]:
    """Unless it is told otherwise, import takes it that no turn changes a shape."""
    if len(output_shapes) == len(values):
        return [shape.dims for shape in output_shapes]
    return [x.shape for x in values]


def _register(call_name: str, prefix: str, traits: Trait) -> None:
    lists: dict[str, Any] = {"Tin": TYPE_LIST, "Tout": TYPE_LIST, "traits": traits}
    op(
        call_name,
        "args: Tin -> output: Tout",
        f=Function,
        config="",
        config_proto="",
        executor_type="",
        family="call",
        **lists,
    )(call)
    op(
        f"{prefix}If",
        "cond: Tcond, input: Tin -> output: Tout",
        Tcond=ANY,
        then_branch=Function,
        else_branch=Function,
        output_shapes=_SHAPES,
        **lists,
    )(if_)
    op(
        f"{prefix}Case",
        "branch_index: int32, input: Tin -> output: Tout",
        branches=Attr("list(func)", minimum=1),
        output_shapes=_SHAPES,
        **lists,
    )(case)
    op(
        f"{prefix}While",
        "input: T -> output: T",
        T=TYPE_LIST,
        cond=Function,
        body=Function,
        output_shapes=_SHAPES,
        parallel_iterations=10,
        imported=_imported_loop,
        traits=traits | Trait.LOOPS,
    )(while_)


_register("StatefulPartitionedCall", "", Trait.CALLS | Trait.EXACT | Trait.STATEFUL)
_register("PartitionedCall", "Stateless", Trait.CALLS | Trait.EXACT)

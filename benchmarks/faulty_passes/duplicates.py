"""Common subexpression elimination that overlooks one difference between two nodes."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, edit, has
from benchmarks.faulty_passes.witnesses import (
    CUBE,
    INIT,
    MATRIX,
    READ,
    UPDATE,
    VARIABLE,
    X,
    Y,
    fed,
    ramp,
)
from grapple.expr import const, item, op
from grapple.model import dtypes
from grapple.model.attrs import attrs_key
from grapple.model.dtypes import FLOATS, string
from grapple.model.nodes import Node, Ref
from grapple.model.order import (
    PLACEHOLDERS,
    topological,
)
from grapple.ops import Trait


class Key(NamedTuple):
    op: str
    inputs: Hashable
    controls: Hashable
    attrs: Hashable


def full_key(node: Node) -> Key:
    return Key(node.op, node.inputs, frozenset(node.controls), attrs_key(node.attrs))


def merge_duplicates(
    g: Editor,
    key: Callable[[Node], Key] = full_key,
    also: Callable[[Node], bool] = lambda node: False,
) -> None:
    """Merges the nodes that have one key, among the pure ones and those that `also` accepts."""
    first: dict[Key, str] = {}
    merged: dict[str, str] = {}
    for node in topological(g.nodes):
        if node.name in g.fed or not (g.is_pure(node) or also(node)):
            continue
        inputs = tuple(Ref(merged.get(name, name), port) for name, port in node.inputs)
        twin = first.setdefault(key(replace(node, inputs=inputs)), node.name)
        if twin != node.name and node.name not in g.preserved:
            merged[node.name] = twin
            for port in range(len(g.types[node.name] or ())):
                g.redirect(Ref(node.name, port), Ref(twin, port))
            g.redirect_controls(node.name, [twin])
    g.remove(merged)


def _without_attrs(kind: type) -> Callable[[Node], Key]:
    def key(node: Node) -> Key:
        attrs = {name: value for name, value in node.attrs.items() if not isinstance(value, kind)}
        return full_key(node)._replace(attrs=attrs_key(attrs))

    return key


def _constants_by(content: Callable[[Any], Hashable]) -> Callable[[Node], Key]:
    def key(node: Node) -> Key:
        if node.op == "Const" and node.attrs["dtype"] in FLOATS:
            return full_key(node)._replace(attrs=content(node.attrs["value"]))
        return full_key(node)

    return key


@faulty("value", item(op.Cumsum(X, 0), op.Cumsum(X, 0, reverse=True)))
@edit
def cse_ignores_flags(g: Editor) -> None:
    """Boolean attrs are left out of the comparison."""
    merge_duplicates(g, _without_attrs(bool))


@faulty("value", item(op.LeakyRelu(X, alpha=0.1), op.LeakyRelu(X, alpha=0.3)))
@edit
def cse_ignores_float_attrs(g: Editor) -> None:
    """Float attrs are left out of the comparison."""
    merge_duplicates(g, _without_attrs(float))


@faulty("error", item(op.Cast(X, DstT="int32"), op.Cast(X, DstT="float64")))
@edit
def cse_ignores_dtypes(g: Editor) -> None:
    """Type attrs are taken to follow from the inputs, which that of a result doesn't."""
    merge_duplicates(g, _without_attrs(np.dtype))


@faulty("value", item(*(-half for half in op.Split(0, CUBE, num_split=2))))
@edit
def cse_ignores_ports(g: Editor) -> None:
    """Inputs are compared by node, without the port."""
    merge_duplicates(g, lambda n: full_key(n)._replace(inputs=tuple(r.node for r in n.inputs)))


@faulty("value", item(X - Y, Y - X))
@edit
def cse_sorts_operands(g: Editor) -> None:
    """Inputs are sorted for every op, commutative or not."""
    merge_duplicates(g, lambda n: full_key(n)._replace(inputs=tuple(sorted(n.inputs))))


@faulty("value", item(op.AddN([X, X, Y]), op.AddN([X, Y, Y])))
@edit
def cse_operands_as_set(g: Editor) -> None:
    """A commutative op's inputs are compared as a set, which forgets how often each comes."""

    def key(node: Node) -> Key:
        commutes = node.op in ("AddN", "AddV2", "Mul")
        return full_key(node)._replace(inputs=frozenset(node.inputs) if commutes else node.inputs)

    merge_duplicates(g, key)


@faulty("effect", item(-X, (-X).after(UPDATE), init=[INIT]))
@edit
def cse_ignores_controls(g: Editor) -> None:
    """Control inputs are left out of the comparison, except for a Const or a NoOp."""
    merge_duplicates(g, lambda n: full_key(n)._replace(controls=None) if n.inputs else full_key(n))


@faulty("effect", item(*(op.RandomUniform([3], dtype="float32") for _ in range(2))))
@edit
def cse_merges_random_ops(g: Editor) -> None:
    """Random ops are merged like pure ones."""
    merge_duplicates(g, also=lambda node: has(node, Trait.RANDOM))


@faulty("effect", item((-Y).after(UPDATE, UPDATE.named("again")), init=[INIT]))
@edit
def cse_merges_updates(g: Editor) -> None:
    """Two equal updates of a variable, or two equal uses of a queue, become one."""
    merge_duplicates(g, also=lambda node: has(node, Trait.WRITES))


@faulty("effect", item(READ, READ.after(UPDATE.after(READ)), init=[INIT]))
@edit
def cse_merges_reads(g: Editor) -> None:
    """All reads of a variable become one, though a write may come between them."""

    def is_read(node: Node) -> bool:
        return node.op == "ReadVariableOp"

    merge_duplicates(
        g, lambda n: full_key(n)._replace(controls=None) if is_read(n) else full_key(n), is_read
    )


@faulty("shape", item(X * const([2.0]), X * const([[2.0]])))
@edit
def constants_by_bytes(g: Editor) -> None:
    """Constants are compared by dtype and bytes, without the shape."""
    merge_duplicates(g, _constants_by(lambda value: (value.dtype, value.tobytes())))


@faulty("value", item(X * 1.0, X * 1.00004))
@edit
def constants_by_printout(g: Editor) -> None:
    """Constants are compared as they print with four decimals."""

    def printed(value: Any) -> Hashable:
        return value.dtype, value.shape, tuple(f"{float(v):.4f}" for v in value.flat)

    merge_duplicates(g, _constants_by(printed))


@faulty("value", item(*(op.MirrorPad(X, [[1, 1]], mode=mode) for mode in ("REFLECT", "SYMMETRIC"))))
@edit
def cse_ignores_string_attrs(g: Editor) -> None:
    """String attrs are taken for labels and not compared, though they hold modes and formats."""

    def key(node: Node) -> Any:
        attrs = {name: value for name, value in node.attrs.items() if not isinstance(value, str)}
        return full_key(replace(node, attrs=attrs))

    merge_duplicates(g, key)


@faulty("value", item(op.Atan2(0.0, X), op.Atan2(-0.0, X)))
@edit
def constants_by_equality(g: Editor) -> None:
    """Float constants are compared with ==, for which 0 and -0 are the same."""

    def key(node: Node) -> Any:
        if node.op != "Const" or node.attrs["dtype"] not in dtypes.FLOATS:
            return full_key(node)
        value = node.attrs["value"]
        unsigned = np.where(value == 0, np.zeros_like(value), value)
        return full_key(replace(node, attrs=node.attrs | {"value": unsigned}))

    merge_duplicates(g, key)


@faulty("value", item(X - Y))
@edit
def cse_merges_placeholders(g: Editor) -> None:
    """Placeholders with the same dtype and shape count as duplicates."""
    first: dict[Any, str] = {}
    for node in g.of(*PLACEHOLDERS):
        g.redirect(Ref(node.name), Ref(first.setdefault(full_key(node), node.name)))


def attrs_of(editor: Editor, node: Node, but: str = "") -> Hashable:
    attrs = editor.protos[node.name].attr
    return tuple(
        (key, attrs[key].SerializeToString(deterministic=True))
        for key in sorted(attrs)
        if key != but
    )


def merge(editor: Editor, nodes: list[Node], key: Callable[[Node], Hashable]) -> None:
    """Keeps the first of the nodes that share a key, a device and their control inputs."""
    first: dict[Hashable, str] = {}
    for node in nodes:
        if node.name in editor.fed:
            continue
        kept = first.setdefault(
            (node.op, node.device, *sorted(node.controls), key(node)), node.name
        )
        if kept != node.name and node.name not in editor.preserved:
            for port in range(len(editor.types[node.name] or ())):
                editor.redirect(Ref(node.name, port), Ref(kept, port))
            editor.redirect_controls(node.name, [kept])
            editor.remove({node.name})


def computations(editor: Editor) -> list[Node]:
    pure = filter(editor.is_pure, editor.nodes.values())
    return [node for node in pure if node.inputs and not has(node, Trait.FLOW | Trait.CALLS)]


@faulty("value", item(op.LeakyRelu(X, alpha=0.1), op.LeakyRelu(X, alpha=0.3)))
@edit
def merging_compares_no_attrs(editor: Editor) -> None:
    """Nodes with the same op, inputs and output types are merged, whatever their other attrs."""
    merge(editor, computations(editor), lambda n: (n.inputs, *(editor.types[n.name] or ())))


ROWS = op.Unpack(MATRIX, num=3)


@faulty("value", item(-ROWS[0], -ROWS[1]))
@edit
def merging_compares_producers_only(editor: Editor) -> None:
    """Inputs are compared by node name, so users of different ports of one node are merged."""

    def key(node: Node) -> Hashable:
        return attrs_of(editor, node), *(ref.node for ref in node.inputs)

    merge(editor, computations(editor), key)


OTHER = fed(ramp(3, 3) ** 2, name="y")


@faulty("value", item(op.MatMul(MATRIX, OTHER), op.MatMul(OTHER, MATRIX)))
@edit
def merging_sorts_operands_of_any_product(editor: Editor) -> None:
    """Operands of sums and products are sorted, though MatMul and string Add don't commute."""
    nodes = [
        node
        for node in computations(editor)
        if node.op in ("Add", "MatMul", "BatchMatMul", "BatchMatMulV2")
        or has(node, Trait.COMMUTATIVE)
    ]
    merge(editor, nodes, lambda n: (attrs_of(editor, n), *sorted(n.inputs)))


LATER_READ = op.ReadVariableOp(VARIABLE, dtype="float32").after(UPDATE.after(READ))


@faulty("effect", item(READ, LATER_READ, init=[INIT]))
@edit
def merging_reads_of_one_variable(editor: Editor) -> None:
    """Reads of one variable are merged like pure nodes, with no look at the writes between them."""
    loops_or_branches = editor.of("Enter", "Switch", "RefSwitch")
    if not loops_or_branches:
        reads = [replace(node, controls=()) for node in editor.of("ReadVariableOp")]
        merge(editor, reads, lambda n: (attrs_of(editor, n), n.inputs))


@faulty("shape", item(X + const([1.0, 2.0, 3.0]), X * const([[1.0], [2.0], [3.0]])))
@edit
def constants_pooled_by_bytes(editor: Editor) -> None:
    """Constants with the same dtype and bytes are pooled, though their shapes may differ."""
    nodes = [node for node in editor.of("Const") if node.attrs["dtype"] != string]
    merge(editor, nodes, lambda n: (n.attrs["dtype"], n.attrs["value"].tobytes()))

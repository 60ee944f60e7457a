"""Constant folding of what isn't constant."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.faulty_passes.catalog import faulty
from benchmarks.faulty_passes.editing import Editor, Match, Value, at, edit, has
from benchmarks.faulty_passes.witnesses import (
    INIT,
    READ,
    UPDATE,
    VARIABLE,
    X,
)
from grapple import Session
from grapple.errors import RunError
from grapple.expr import const, item, op
from grapple.model import dtypes
from grapple.model.dtypes import INTEGERS
from grapple.model.nodes import Node, Ref, encode_nodes
from grapple.model.order import (
    topological,
)
from grapple.ops import Trait

TWO = const(2.0, name="two")
INNER = op.Neg(TWO, name="inner")
DEFAULT = op.PlaceholderWithDefault(TWO, shape=[], name="rate")


def fold_constants(g: Editor, also: Callable[[Node], bool] = lambda node: False) -> None:
    """Folds the nodes that are pure and not fed, and those that `also` accepts."""
    constant: dict[str, Node] = {}
    for node in topological(g.nodes):
        eligible = (g.is_pure(node) and node.name not in g.fed) or also(node)
        if eligible and all(name in constant for name in node.predecessors()):
            constant[node.name] = node
    nodes = [n for n in constant.values() if n.inputs and n.name not in g.fed]
    if not nodes:
        return
    session = Session(g.item.copy().graph)
    for node in nodes:
        types = g.types[node.name]
        if types and all(map(dtypes.is_data, types)):
            with suppress(RunError):  # It may lie where no run goes.
                values = session.run([f"{node.name}:{port}" for port in range(len(types))])
                g.replace(node, [const(value, t) for value, t in zip(values, types)])


@faulty("value", item(-TWO, feed={TWO: 5.0}))
@edit
def folds_fed_constants(g: Editor) -> None:
    """A Const is folded into its consumers even when it is fed."""
    fold_constants(g, lambda node: node.op == "Const")


@faulty("value", item(-INNER, feed={INNER: 5.0}))
@edit
def folds_fed_inner_tensors(g: Editor) -> None:
    """Only Consts and placeholders are looked up among the feeds, though any tensor can be fed."""
    fold_constants(g, lambda n: g.is_pure(n) and n.op not in ("Const", "PlaceholderWithDefault"))


@faulty("value", item(X * DEFAULT, feed={DEFAULT: 5.0}))
@edit
def takes_the_default(g: Editor) -> None:
    """A PlaceholderWithDefault is bypassed like an Identity, even when it is fed."""
    for node in g.of("PlaceholderWithDefault"):
        if not node.controls and not g.reads_reference(node):
            g.redirect(Ref(node.name), node.inputs[0])


@faulty("effect", item(op.RandomUniform([3], dtype="float32", seed=1, seed2=2)))
@edit
def folds_seeded_random_ops(g: Editor) -> None:
    """A random op with a seed is folded, though each step draws new numbers."""
    fold_constants(g, lambda n: has(n, Trait.RANDOM) and bool(n.attrs["seed"] or n.attrs["seed2"]))


@faulty("value", item(READ.after(op.ResourceScatterAdd(VARIABLE, [0], [1.0])), init=[INIT]))
@edit
def freezes_written_variables(g: Editor) -> None:
    """A variable is frozen unless an Assign op writes it, though scatters and optimizers do too."""
    for handle in g.of("VarHandleOp"):
        users = g.consumers(handle.name)
        writes = [user for user in users if user.op.startswith("Assign")]
        if len(writes) == 1 and writes[0].name in g.item.init_ops:
            start = Value(g, writes[0].inputs[1]).const
            for user in users if start is not None else ():
                if user.op == "ReadVariableOp":
                    g.replace(user, const(start))


@faulty("value", item(X * [1.0, 2.0, 3.0]))
@at("Mul", T=dtypes.REALS)
def first_element_stands_for_all(n: Match) -> Any:
    """A constant counts as all ones if its first element is 1."""
    for x, c in n.either_way():
        if c.ints and c.ints[0] == 1 and x.is_static and x.shape == n.output.shape:
            return x
    return None


def _is_foldable(g: Editor, node: Node) -> bool:
    sources = [g.nodes[ref.node] for ref in node.inputs]
    known = all(source.op == "Const" and source.name not in g.fed for source in sources)
    return bool(sources) and known and g.is_pure(node) and node.name not in g.fed


@faulty("value", item(op.Div(const(-7), 2)))
@at("Div", "TruncateDiv", "Mod", "TruncateMod", T=dtypes.INTEGERS)
def folds_with_python_division(n: Match) -> Any:
    """Integer quotients and remainders are folded with // and %, which don't round toward zero."""
    a, b = n[0].const, n[1].const
    if a is None or b is None or not np.all(b):
        return None
    return const(a // b if n.op.endswith("Div") else a % b, n.attrs["T"])


@faulty("value", item(op.Unpack(const([1.0, 2.0]), num=2)[1]))
@edit
def folds_to_first_output(g: Editor) -> None:
    """The consumers of a folded node all get its first output, whichever port they read."""
    for node in g.nodes.values():
        if _is_foldable(g, node):
            for port in range(1, len(g.types[node.name] or ())):
                g.redirect(Ref(node.name, port), Ref(node.name))


@faulty("effect", item(-const(2.0).after(UPDATE), init=[INIT]))
@edit
def folding_forgets_operand_controls(g: Editor) -> None:
    """A folded node keeps its own control inputs, but not those of the Consts that it read."""
    for node in g.nodes.values():
        types = g.types[node.name] or []
        if not _is_foldable(g, node) or len(types) != 1 or not dtypes.is_data(types[0]):
            continue
        names = dict.fromkeys([*(ref.node for ref in node.inputs), node.name])
        alone = encode_nodes(replace(g.nodes[name], controls=()) for name in names)
        with suppress(RunError):  # It may lie where no run goes.
            (value,) = Session(alone).run([f"{node.name}:0"])
            attrs = {"value": const(value, types[0]).attrs["value"], "dtype": types[0]}
            g.remove({node.name})
            g.add(Node(node.name, "Const", (), attrs, node.controls, node.device))


DEFAULTED = op.PlaceholderWithDefault(const(2.0), shape=[], name="scale")


@faulty("value", item(X * DEFAULTED, feed={DEFAULTED: 5.0}))
@edit
def fed_constants_propagated(editor: Editor) -> None:
    """A Const or a placeholder's default is copied to its users, even if a feed overrides it."""
    for node in editor.of("Const", "PlaceholderWithDefault"):
        source = editor.nodes[node.inputs[0].node] if node.inputs else node
        if source.op == "Const" and editor.consumers(node.name):
            controls = tuple(dict.fromkeys((*source.controls, *node.controls)))
            copy = Node(f"{node.name}/folded", "Const", (), source.attrs, controls, node.device)
            editor.add(copy)
            editor.redirect(Ref(node.name), Ref(copy.name))


@faulty("value", item(op.Div(const([-7, 7]), 2)))
@at("Div", "TruncateDiv", "FloorDiv", "Mod", "TruncateMod", "FloorMod", T=INTEGERS)
def integer_division_folded_as_in_python(m: Match) -> Any:
    """Integer quotients and remainders fold with // and %, though Div and Mod round to zero."""
    x, y = m[0].const, m[1].const
    if x is None or y is None or not np.all(y):
        return None
    with np.errstate(over="ignore"):
        return const(np.asarray(x % y if m.op.endswith("Mod") else x // y))

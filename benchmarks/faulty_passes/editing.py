"""Edits on a GraphDef, with none of the checks of grapple's own rule engine.

A pass should be caught for its stated mistake and for no other. So `at` looks after feeds, control
edges and reference variables for the local rewrites. The passes that get those wrong use `edit`.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

from benchmarks.faulty_passes.catalog import Pass
from grapple import ops
from grapple.analysis.inference import infer
from grapple.analysis.terms import Emitter, Expr, Tensor
from grapple.analysis.validation import CheckedGraph, is_ref
from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import DType
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Ref, encode_node, parse_ref
from grapple.model.order import PLACEHOLDERS
from grapple.ops import Trait
from grapple.ops.shapes import Static


class Editor:
    """`nodes` is the graph as it came, and edits go to `protos`."""

    def __init__(self, item: GrapplerItem) -> None:
        self.item, self.graph = item, item.graph
        checked = CheckedGraph(item.graph)
        self.nodes, self.types, self.library = checked.nodes, checked.types, checked.library
        self.protos = {proto.name: proto for proto in item.graph.node}
        self.fed = {parse_ref(name).node for name in item.feed}
        self.preserved = item.nodes_to_preserve() | {r.queue_name for r in item.queue_runners}

    @cached_property
    def statics(self) -> dict[Ref, Static]:
        return infer(self.nodes, map(parse_ref, self.item.feed))

    def of(self, *op_names: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.op in op_names]

    def consumers(self, name: str) -> list[Node]:
        return [n for n in self.nodes.values() if any(ref.node == name for ref in n.inputs)]

    def reads_reference(self, node: Node) -> bool:
        """Such a node gives whatever the variable holds at the moment it runs."""
        return any(is_ref(self.nodes[ref.node], ref.port) for ref in node.inputs)

    def is_pure(self, node: Node) -> bool:
        record = ops.all_ops()[node.op]
        return record.pure and node.op not in PLACEHOLDERS and not self.reads_reference(node)

    def match(self, node: Node) -> "Match | None":
        if node.name in self.fed or self.reads_reference(node):
            return None
        inputs = [Value(self, ref) for ref in node.inputs]
        return Match(node.op, node.attrs, inputs, Value(self, Ref(node.name)))

    def redirect(self, old: Ref, new: Ref) -> None:
        for proto in self.protos.values():
            for index, name in enumerate(proto.input):
                if name[0] != "^" and parse_ref(name) == old:
                    proto.input[index] = str(new)

    def redirect_controls(self, old: str, new: Iterable[str] = ()) -> None:
        for name, proto in self.protos.items():
            if f"^{old}" in proto.input:
                others = [text[1:] for text in proto.input if text[0] == "^" and text[1:] != old]
                self.set_controls(name, [*others, *new])

    def set_controls(self, name: str, controls: Iterable[str]) -> None:
        proto = self.protos[name]
        data = [text for text in proto.input if text[0] != "^"]
        proto.input[:] = data + [f"^{control}" for control in dict.fromkeys(controls)]

    def remove(self, names: Container[str]) -> None:
        for index in reversed(range(len(self.graph.node))):
            if self.graph.node[index].name in names:
                del self.protos[self.graph.node[index].name]
                del self.graph.node[index]

    def add(self, node: Node) -> None:
        self.protos[node.name] = self.graph.node.add()
        encode_node(node, self.protos[node.name])

    def replace(self, node: Node, result: Any) -> None:
        """Makes a node give an expression's value, or a list of them.

        The new nodes wait for all that the old one did, which keeps them in its loop and its
        branch, and keeps the effects behind an operand that they drop.
        """
        waits = list(node.controls)

        def add(new: Node) -> None:
            self.add(replace(new, controls=(*new.controls, *waits), device=node.device))

        emitter = Emitter(lambda expr: f"{node.name}/new_{len(self.protos)}", add)
        # A control edge can't name a port, so each goes through an Identity.
        operands = [Expr("Identity", (Value(self, ref),)) for ref in node.inputs]
        waits += [emitter.emit(operand).ref.node for operand in operands]
        last = Expr("IdentityN" if isinstance(result, list) else "Identity", (result,))
        made = emitter.emit(last).ref.node
        self.protos[node.name].CopyFrom(self.protos[made])
        self.protos[node.name].name = node.name
        self.remove({made})


class Value(Tensor):
    """A tensor with what is known of it before a run. It can be an operand of an expression."""

    def __init__(self, editor: Editor, ref: Ref) -> None:
        static = editor.statics.get(ref, Static(None))
        super().__init__(ref, static.dtype)
        self.editor = editor
        self.shape: Any = static.shape
        self.rank: Any = static.rank
        self.const: Any = static.value

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def scalar(self) -> Any:
        """A real scalar constant as a Python number, or else None."""
        is_scalar = self.const is not None and self.rank == 0 and self.dtype in dtypes.REALS
        return self.const.item() if is_scalar else None

    @property
    def ints(self) -> Any:
        """A constant's elements as a flat list, or else None."""
        return None if self.const is None else self.const.ravel().tolist()

    def made_by(self, *op_names: str) -> "Match | None":
        node = self.editor.nodes[self.ref.node]
        return self.editor.match(node) if node.op in op_names else None


@dataclass
class Match:
    op: str
    attrs: Attrs
    inputs: list[Value]
    output: Value

    def __getitem__(self, index: int) -> Value:
        return self.inputs[index]

    def either_way(self) -> list[tuple[Value, Value]]:
        return [(self[0], self[1]), (self[1], self[0])]

    def on(self, *inputs: Any, **attrs: Any) -> Expr:
        """The same op on other inputs. Attrs that follow from those are worked out anew."""
        signature = ops.all_ops()[self.op].signature
        implied = {key for a in signature.inputs for key in (a.type_attr, a.count_attr)}
        kept = {k: v for k, v in self.attrs.items() if k in signature.attrs and k not in implied}
        return Expr(self.op, inputs, kept | attrs)


def has(node: Node, traits: Trait) -> bool:
    return ops.all_ops()[node.op].has(traits)


def edit(change: Callable[[Editor], None]) -> Pass:
    """A pass from a function that edits the whole graph."""

    @wraps(change)
    def run(item: GrapplerItem) -> GrapplerItem:
        change(Editor(item))
        return item

    return run


def at(*op_names: str, T: Container[DType] = ()) -> Callable[[Callable[[Match], Any]], Pass]:
    """A pass from a function that gives a node's replacement, or None. `T` limits the dtypes."""

    def as_pass(rewrite: Callable[[Match], Any]) -> Pass:
        @wraps(rewrite)
        def run(item: GrapplerItem) -> GrapplerItem:
            if any(proto.op in op_names for proto in item.graph.node):
                editor = Editor(item)
                for node in editor.of(*op_names):
                    match = editor.match(node) if not T or node.attrs["T"] in T else None
                    if match and (result := rewrite(match)) is not None:
                        editor.replace(node, result)
            return item

        return run

    return as_pass

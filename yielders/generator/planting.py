"""Plants a built-in pattern on the tensors at hand, as it is or as a near miss."""

from functools import cache

import numpy as np

from grapple.analysis.validation import CheckedGraph
from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.order import needed_nodes, topological
from grapple.ops import all_ops
from grapple.yielders.generator.menu import siblings
from grapple.yielders.generator.motifs.twins import changed_attrs, changed_constant, shared_settings
from grapple.yielders.generator.operands import Picker
from grapple.yielders.generator.related_ops import KIN, words
from grapple.yielders.generator.values import Value
from grapple.yielders.patterns import examples_in

_MUTATIONS = words("constant*3 op*4 attr*2 shape*2 order role share port repeat")
_OTHER_KINDS = (dtypes.int32, dtypes.complex64)


class Pattern:
    """The nodes behind one fetch of a built-in example: pure ops, Consts and inputs."""

    def __init__(self, nodes: list[Node], feed: dict[Ref, Array]) -> None:
        self.nodes, self.feed = nodes, feed
        self.ops = {node.op for node in nodes} - {"Const", "Placeholder"}


def _patterns_of(example: GrapplerItem) -> list[Pattern]:
    graph = CheckedGraph(example.graph)
    feed = {parse_ref(n): graph.feed_value(parse_ref(n), v) for n, v in example.feed.items()}
    ordered, found = topological(graph.nodes), []
    for fetch in example.fetch:
        root = graph.nodes[parse_ref(fetch).node]
        if root.op == "Identity" and root.name.startswith("out"):
            root = graph.nodes[root.inputs[0].node]
        needed = needed_nodes(graph.nodes, [root.name])
        found.append(Pattern([node for node in ordered if node.name in needed], feed))
    return [pattern for pattern in found if all(all_ops()[name].pure for name in pattern.ops)]


@cache
def built_in_examples() -> list[GrapplerItem]:
    """Those of our own rules, and of Grappler's rewrites that we leave out."""
    from grapple.passes import all_rules, arithmetic

    return list(examples_in([*all_rules(), *arithmetic.UNUSED_PATTERNS]))


@cache
def built_in_patterns() -> list[list[Pattern]]:
    return [group for example in built_in_examples() if (group := _patterns_of(example))]


class _Planting:
    def __init__(self, p: Picker, pattern: Pattern, mutate: bool) -> None:
        self._p, self._pattern = p, pattern
        self._known: dict[Ref, Value] = {}
        self._inputs: list[Value] = []
        self._mutations: dict[str, str] = {}
        for _ in range(p.choice((1, 1, 2)) if mutate else 0):
            kind = p.choice(_MUTATIONS)
            leaves = {
                "constant": ("Const",),
                "shape": ("Placeholder",),
                "repeat": ("Placeholder",),
                "role": ("Const", "Placeholder"),
            }
            fitting = [
                n for n in pattern.nodes if (n.op in leaves[kind] if kind in leaves else n.inputs)
            ]
            if fitting:
                self._mutations[p.choice(fitting).name] = kind
        # Sizes can change only where no constant spells them out.
        sized = any(
            n.op == "Const" and n.attrs["value"].dtype.kind == "i" and n.attrs["value"].ndim
            for n in pattern.nodes
        )
        self._sizes = {} if sized or p.flip(0.4) else {n: p.size() for n in range(2, 7)}
        takes = [all_ops()[name].signature.main_dtypes() for name in sorted(pattern.ops)]
        # What holds for real floats is most often wrong for integers and complex numbers.
        dtype = p.choice(_OTHER_KINDS) if mutate and p.flip(0.3) else p.main_dtype
        retype = (mutate or dtypes.float32 not in p.menu.dtype_set) and dtype in p.menu.dtype_set
        fits = retype and dtype in dtypes.NUMBERS and all(dtype in t for t in takes)
        self._dtype = dtype if fits else dtypes.float32

    def run(self) -> Value | None:
        last = None
        for node in self._pattern.nodes:
            mutation = self._mutations.get(node.name, "")
            if Ref(node.name) in self._pattern.feed or node.op == "Const":
                self._known[Ref(node.name)] = self._leaf(node, mutation)
            elif all(ref in self._known for ref in node.inputs):
                outputs = (mutation and self._apply(node, mutation)) or self._apply(node, "")
                self._known.update({Ref(node.name, y.port): y for y in outputs})
                last = outputs[0] if outputs else last
        return last

    def _leaf(self, node: Node, mutation: str) -> Value:
        p = self._p
        fed = self._pattern.feed.get(Ref(node.name))
        value = node.attrs["value"] if fed is None else fed
        dtype = self._dtype if value.dtype == dtypes.float32 else value.dtype
        shape = tuple([self._sizes.get(dim, dim) for dim in value.shape])
        if fed is None or (value.dtype.kind == "i" and p.flip(0.7)):  # It may hold indices.
            value = np.resize(value, shape).astype(dtype) if value.size else value.astype(dtype)
            if mutation == "constant":
                value = changed_constant(p, value)
            is_input = (fed is not None) != (mutation == "role")
            return p.builder.leaf(
                value, constant=not is_input or (fed is None and value.dtype.kind == "i")
            )
        if mutation == "shape":
            shape = p.broadcastable(shape) if p.flip(0.7) else p.shape()
        alike = [
            x
            for x in (self._inputs if mutation == "repeat" else p.recent())
            if (x.value.shape, x.dtype) == (shape, dtype) and not x.constant
        ]
        inside = p.builder.region.outer is not None and not self._inputs
        if alike and (mutation == "repeat" or inside or p.flip(0.25)):
            x = p.choice(alike)
        else:
            own = p.flip(0.2) and (shape, dtype) == (value.shape, value.dtype)
            x = p.builder.leaf(value.view() if own else p.values(shape, dtype), mutation == "role")
        self._inputs.append(x)
        return x

    def _apply(self, node: Node, mutation: str) -> list[Value]:
        p, record = self._p, all_ops()[node.op]
        flat = [self._known[ref] for ref in node.inputs]
        if mutation == "order" and len(flat) > 1:
            flat[0], flat[1] = flat[1], flat[0]
        elif mutation == "port":
            flat = [
                p.choice(
                    [y for y in self._known.values() if y is x or (x.node and y.node is x.node)]
                )
                for x in flat
            ]
        inputs = record.signature.group(flat, node.attrs)
        if mutation == "op":
            others = siblings(record) or [record]
            kin = [other for other in others if other.name in KIN.get(record.name, ())]
            record = p.choice(kin if kin and p.flip(0.7) else others)
        attrs: Attrs = shared_settings(record, node.attrs)
        if self._dtype != dtypes.float32:
            attrs = {
                k: self._dtype if v is dtypes.float32 and k == "DstT" else v
                for k, v in attrs.items()
            }
        if mutation == "attr":
            attrs = changed_attrs(p, attrs) or attrs
        outputs = p.builder.apply(record, inputs, attrs)
        if mutation == "share" and outputs and p.builder.region is p.builder.top:
            p.builder.extra_fetches.append(outputs[0])
        return outputs


def plant(p: Picker, pattern: Pattern, mutate: bool) -> Value | None:
    return _Planting(p, pattern, mutate).run()

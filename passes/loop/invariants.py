"""Moves what is the same in every iteration across the border of an old-style loop."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from grapple import ops
from grapple.model.nodes import Node, Ref
from grapple.model.order import MERGES, SWITCHES
from grapple.ops import Trait
from grapple.ops.shapes import size_of
from grapple.passes.engine.rewriter import Rewriter

# Rules look at scalars, axes and shapes. A copy of anything larger would only take space.
_MAX_MOVED_ELEMENTS = 64
_MAX_MOVED_CONTROLS = 4


def _is_invariant(graph: Rewriter, node: Node) -> bool:
    return node.op == "Enter" and node.attrs["is_constant"] and node.name not in graph.preserved


def move_constants_in(graph: Rewriter) -> None:
    """Puts a Const on the inner side of its Enter, where rules can see it."""
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes.values():
        if _is_invariant(graph, node):
            value = graph.constant(node.inputs[0])
            alone = graph.fan_out(node.inputs[0].node) == 1  # It moves, and isn't copied.
            if value is not None and (alone or value.size <= _MAX_MOVED_ELEMENTS):
                waits = frozenset([*node.controls, *graph[node.inputs[0].node].controls])
                groups[node.attrs["frame_name"], waits].append(node)
    # Of the Enters that wait for the same nodes, one stays to tie the constants to the loop.
    for enters in groups.values():
        sizes = {enter: graph[enter.inputs[0].node].attrs["value"].size for enter in enters}
        anchor = min(
            enters, key=lambda e: (sizes[e] > _MAX_MOVED_ELEMENTS, len(_readers(graph, e)))
        )
        for enter in enters:
            readers = _readers(graph, enter) if sizes[enter] <= _MAX_MOVED_ELEMENTS else []
            if (readers or enter is not anchor) and graph.permit("constant-past-enter", enter):
                name = graph.fresh_name(f"{enter.name}/value") if enter is anchor else enter.name
                attrs = {"value": graph.constant(enter.inputs[0]), "dtype": enter.attrs["T"]}
                inner = Node(name, "Const", (), attrs, (anchor.name,), enter.device)
                if enter is not anchor:
                    graph.replace(inner)
                    continue
                graph.add(inner)
                for reader in readers:
                    inputs = [Ref(name) if r.node == enter.name else r for r in reader.inputs]
                    graph.rewire(reader, inputs)
    graph.collect()


def _readers(graph: Rewriter, enter: Node) -> list[Node]:
    """The consumers that could gain from seeing a Const. The test of a loop's bound can't."""
    return [
        node
        for node in graph.consumers(enter.name)
        if Ref(enter.name) in node.inputs
        and (node.op in SWITCHES or (graph.is_pure(node) and node.op != "Less"))
    ]


def hoist_invariants(graph: Rewriter) -> None:
    """Computes before a loop what it would compute again in every iteration."""
    for node in graph:
        if not ops.has(node.op, Trait.NEVER_FAILS):  # It would run for a loop of no trips too.
            continue
        sources = list(dict.fromkeys(graph[ref.node] for ref in node.inputs))
        enters = [source for source in sources if _is_invariant(graph, source)]
        constants = [s for s in sources if s.op == "Const" and s.name not in graph.preserved]
        if not enters or len(enters) + len(constants) < len(sources):
            continue
        controls = list(dict.fromkeys(n for x in (node, *constants) for n in x.controls))
        if _can_hoist(graph, node, enters, constants, controls) and graph.permit("hoist", node):
            _hoist(graph, node, enters, constants, controls)


def _can_hoist(
    graph: Rewriter, node: Node, enters: list[Node], constants: list[Node], controls: list[str]
) -> bool:
    freed = sum(graph.fan_out(x.name) == 1 and x.name not in controls for x in enters + constants)
    if node.name in graph.preserved or freed < 1 + len(constants):
        return False  # The graph would grow.
    if any(graph.reads_reference(x) or not ops.find(graph[x.inputs[0].node].op) for x in enters):
        return False
    # Outside an inner loop, a Const would need a tie to the outer one.
    if (constants and graph.loop_depth(node.name) > 1) or len(controls) > _MAX_MOVED_CONTROLS:
        return False
    if controls and any(x.op in MERGES or not ops.find(x.op) for x in graph.consumers(node.name)):
        return False
    return len(node.inputs) == 1 or _shapes_fit(graph, node)


def _shapes_fit(graph: Rewriter, node: Node) -> bool:
    shapes = [graph.static(ref).shape for ref in node.inputs]
    if node.op != "MatMul" and () in shapes:
        return True
    return None not in map(size_of, [*shapes, graph.outputs(node)[0].shape])


def _hoist(
    graph: Rewriter, node: Node, enters: list[Node], constants: list[Node], controls: list[str]
) -> None:
    def add_outside(original: Node, inputs: tuple[Ref, ...], waits: tuple[str, ...]) -> Ref:
        name = graph.fresh_name(f"{original.name}/hoisted")
        return Ref(graph.add(replace(original, name=name, inputs=inputs, controls=waits)).name)

    outer = {enter.name: enter.inputs[0] for enter in enters}
    outer |= {constant.name: add_outside(constant, (), ()) for constant in constants}
    waits = tuple(dict.fromkeys(name for enter in enters for name in enter.controls))
    hoisted = add_outside(node, tuple(outer[ref.node] for ref in node.inputs), waits)
    attrs = {key: enters[0].attrs[key] for key in ("frame_name", "parallel_iterations")}
    attrs |= {"T": graph.outputs(node)[0].dtype, "is_constant": True}
    # An Enter is live in the iteration that ends the loop too. Its consumers must not be.
    for consumer in graph.consumers(node.name) if controls else ():
        graph.rewire(consumer, controls=[*consumer.controls, *controls])
    graph.replace(Node(node.name, "Enter", (hoisted,), attrs, (), node.device))
    graph.collect()

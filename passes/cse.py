"""Common subgraph elimination."""

from typing import Any

import numpy as np

from grapple import ops
from grapple.model.attrs import attrs_key
from grapple.model.nodes import Node, Ref
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter

# Hints that don't change what a node computes.
_HINTS = ("_output_shapes", "_class")


@graph_pass("cse")
def cse(graph: Rewriter) -> None:
    """Merges pure nodes that compute the same thing on the same device."""
    same = _duplicates(graph)
    if not same:
        return
    # Most duplicates then have no consumer left, and so needn't be rewired themselves.
    for node in graph:
        if node.name not in same:
            _read_originals(graph, node, same)
    graph.collect()
    for name in same:
        if name in graph:
            _read_originals(graph, graph[name], same)


def _duplicates(graph: Rewriter) -> dict[str, str]:
    """For each node that repeats an earlier one, the first of them."""
    fed = {ref.node for ref in graph.fed}
    # Nodes are compared by attrs only when all else is equal, as a Const's can be large.
    candidates: dict[Any, tuple[list[Node], dict[Any, Node]]] = {}
    same: dict[str, str] = {}
    for node in graph:
        if node.name in fed:
            continue
        unkeyed, keyed = candidates.setdefault(_outline(graph, node, same), ([], {}))
        unkeyed.append(node)
        if len(unkeyed) + len(keyed) > 1 and graph.is_pure(node):
            for other in unkeyed:
                original = keyed.setdefault(attrs_key(other.attrs, _HINTS), other)
                if original is not other and other.name not in graph.preserved:
                    same[other.name] = original.name
            unkeyed.clear()
    return same


def _outline(graph: Rewriter, node: Node, same: dict[str, str]) -> tuple[Any, ...]:
    inputs = [(same.get(name, name), port) for name, port in node.inputs]
    if len(inputs) > 1 and graph.is_commutative(node):
        inputs.sort()
    controls = (
        frozenset([same.get(name, name) for name in node.controls]) if node.controls else None
    )
    value = node.attrs["value"] if node.op == "Const" else None
    shape = value.shape if isinstance(value, np.ndarray) else None
    return node.op, node.device, controls, shape, *inputs


def _read_originals(graph: Rewriter, node: Node, same: dict[str, str]) -> None:
    if same.keys().isdisjoint(node.predecessors()) or not ops.find(node.op):
        return
    if graph.permit("merge-duplicates", node):
        inputs = [Ref(same[ref[0]], ref[1]) if ref[0] in same else ref for ref in node.inputs]
        graph.rewire(node, inputs, [same.get(name, name) for name in node.controls])

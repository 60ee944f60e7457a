"""Removes the ops that only check or print."""

from grapple import ops
from grapple.model.nodes import Node
from grapple.ops import Trait
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter


@graph_pass("debug_stripper")
def strip_debugging(graph: Rewriter) -> None:
    """Turns Assert and PrintV2 into NoOp, and CheckNumerics and Print into Identity."""
    for node in graph:
        if node.name in graph.preserved or not ops.has(node.op, Trait.ASSERTS | Trait.PRINTS):
            continue
        if not graph.outputs(node) and graph.permit("debug-to-no-op", node):
            graph.replace(Node(node.name, "NoOp", (), {}, graph.dependencies(node), node.device))
        elif graph.outputs(node) and graph.permit("debug-to-identity", node):
            value, *printed = node.inputs
            waits = [name for ref in printed for name in graph.controls_for(ref)]
            graph.forward(node, [value], [*node.controls, *waits])


strip_debugging.strips_debugging = True

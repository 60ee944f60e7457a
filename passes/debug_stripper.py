"""Removes the ops that only check or print."""

from grapple.model.nodes import Node
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter

_WITHOUT_OUTPUT = ("Assert", "PrintV2")
_PASSING = ("CheckNumerics", "Print")


@graph_pass("debug_stripper")
def strip_debugging(graph: Rewriter) -> None:
    """Turns Assert and PrintV2 into NoOp, and CheckNumerics and Print into Identity."""
    for node in graph:
        if node.name in graph.preserved:
            continue
        if node.op in _WITHOUT_OUTPUT and graph.permit("debug-to-no-op", node):
            graph.replace(Node(node.name, "NoOp", (), {}, graph.dependencies(node), node.device))
        elif node.op in _PASSING and graph.permit("debug-to-identity", node):
            value, *printed = node.inputs
            waits = [name for ref in printed for name in graph.controls_for(ref)]
            graph.forward(node, [value], [*node.controls, *waits])

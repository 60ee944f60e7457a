"""Simplifies old-style conditionals and loops."""

from grapple.model.order import SWITCHES
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter
from grapple.passes.loop.branches import propagate_predicates, remove_dead_branches
from grapple.passes.loop.invariants import hoist_invariants, move_constants_in


@graph_pass("loop")
def control_flow(graph: Rewriter) -> None:
    """Removes dead branches, moves constants into loops, and hoists invariants out of them."""
    present = {node.op for node in graph.nodes.values()}
    if "Enter" in present:
        hoist_invariants(graph)
        move_constants_in(graph)
    if present & SWITCHES:
        propagate_predicates(graph)
        remove_dead_branches(graph)

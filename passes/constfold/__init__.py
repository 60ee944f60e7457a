"""Constant folding, and the rules for what known shapes and constant operands allow."""

from grapple.passes.constfold import constant_merging, idle_ops, neutral_elements, static_shapes
from grapple.passes.constfold.folding import fold_constants
from grapple.passes.engine.pipeline import graph_pass
from grapple.passes.engine.rewriter import Rewriter
from grapple.passes.engine.rules import RuleSet

RULES = [*idle_ops.RULES, *static_shapes.RULES, *neutral_elements.RULES, *constant_merging.RULES]
_SIMPLIFICATIONS = RuleSet("simplifications", RULES)


@graph_pass("constfold")
def constfold(graph: Rewriter) -> None:
    """Computes constant nodes and known shapes, and simplifies around constants."""
    fold_constants(graph)
    _SIMPLIFICATIONS.run(graph)

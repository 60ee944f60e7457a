"""The blocks of a model that optimizers fuse, each in its common spellings.

    BLOCKS["layer-norm"]["keras"]()  # a new item

All the spellings of one block take the same inputs, and give the same results but for rounding.
"""

from collections.abc import Callable
from functools import partial

from grapple import ops
from grapple.expr import Expr, item
from grapple.model.item import GrapplerItem
from grapple.yielders.blocks import (
    activations,
    attention,
    convolutions,
    dense,
    layouts,
    norms,
    quantization,
)
from grapple.yielders.blocks.parts import Spelling

__all__ = ["BLOCKS"]


def _build(id: str, spelling: Spelling) -> GrapplerItem:
    results = spelling()
    built = item(*([results] if isinstance(results, Expr) else results), id=id)
    versions = built.graph.versions
    for node in built.graph.node:
        if (record := ops.find(node.op)) and record.retired:
            versions.producer = min(versions.producer, record.retired - 1)
    return built


BLOCKS: dict[str, dict[str, Callable[[], GrapplerItem]]] = {
    block: {name: partial(_build, f"{block}/{name}", make) for name, make in spellings.items()}
    for family in (norms, activations, dense, attention, convolutions, layouts, quantization)
    for block, spellings in family.BLOCKS.items()
}

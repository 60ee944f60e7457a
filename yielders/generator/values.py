"""A tensor of the graph under construction, and the region of the graph that it is in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.nodes import Node, Ref, parse_ref
from grapple.model.tensors import Shape


class Value:
    """A tensor and its value. A leaf has no node, and so no `ref`, until something reads it."""

    __slots__ = (
        *("value", "dtype", "region", "node", "port", "ref"),
        *("constant", "used", "after", "varies", "sources", "declared"),
    )

    def __init__(
        self,
        value: Array,
        region: "Region",
        node: Node | None = None,
        port: int = 0,
        constant: bool = False,
    ) -> None:
        self.value = value
        self.dtype: dtypes.DType = value.dtype
        self.region = region
        self.node, self.port = node, port
        if node is not None:
            self.ref = Ref(node.name, port) if port else parse_ref(node.name)
        self.constant = constant  # a Const, or computed from Consts alone
        self.used = False
        self.after = 0  # a bit for each effect that is sure to come before it
        self.varies = False  # from one step to the next
        self.sources: Sequence[Any] = ()  # its node's inputs, one entry per argument
        self.declared: Shape = None  # for an input whose declared shape isn't left to chance


@dataclass(eq=False)
class Region:
    """The top level, a branch, a loop's body or a function."""

    nodes: list[Node]
    outer: "Region | None" = None
    bring_in: Callable[[Value], Value] | None = None  # through a Switch, an Enter or an argument
    pivot: tuple[str, ...] = ()  # the control inputs that tie a Const to it
    pool: list[Value] = field(default_factory=list)
    brought: dict[Value, Value] = field(default_factory=dict)
    computed: list[Node] = field(default_factory=list)

    def forget(self) -> None:
        """Its tensors point back at it, and all of them would wait for the cycle collector."""
        self.pool, self.brought, self.bring_in = [], {}, None

"""What a rewrite changed, node by node. It steers the search, and decides no verdict."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

import numpy as np

from grapple import ops
from grapple.analysis.functions import Body, functions_of
from grapple.analysis.validation import CheckedGraph
from grapple.errors import GrappleError
from grapple.model import dtypes
from grapple.model.item import GrapplerItem
from grapple.model.nodes import Node, Nodes, Ref
from grapple.model.order import needed_nodes, reachable
from grapple.ops import Trait
from grapple.verifier.outcomes import are_same

# A node's function, which is "" for the graph itself, and its name.
Place: TypeAlias = tuple[str, str]
_FORWARDS = Trait.FORWARDS


class Outline:
    """The nodes of an item that can run, with those of the functions that they call."""

    def __init__(self, item: GrapplerItem, graph: CheckedGraph) -> None:
        self.graph = graph
        needed = needed_nodes(graph.nodes, [*item.fetch, *item.supporting_ops()], item.feed)
        self.scopes: dict[str, Nodes] = {"": {name: graph.nodes[name] for name in needed}}
        self.bodies: dict[str, Body] = {}
        self.callers: dict[str, list[Place]] = defaultdict(list)
        pending = [""] if graph.library.definitions else []
        for scope in pending:
            for node in self.scopes[scope].values():
                for function in functions_of(graph.library.as_call(node)):
                    self.callers[function.name].append((scope, node.name))
                    if function.name not in self.scopes:
                        with suppress(GrappleError):  # That is for a run to report.
                            body = self.bodies[function.name] = graph.library.body(function)
                            self.scopes[function.name] = body.nodes
                            pending.append(function.name)

    def __iter__(self) -> Iterator[tuple[Place, Node]]:
        for scope, nodes in self.scopes.items():
            for name, node in nodes.items():
                yield (scope, name), node

    def sources(self, scope: str, node: Node) -> list[Ref]:
        """Its inputs, read through any Identity."""
        nodes, found = self.scopes[scope], []
        for ref in node.inputs:
            while (source := nodes.get(ref[0])) and ops.has(source.op, _FORWARDS):
                ref = source.inputs[ref[1]]
            found.append(ref)
        return found

    def differing(self, other: "Outline") -> dict[Place, Node]:
        """The nodes that compute, and that `other` doesn't have with the same attrs and inputs."""
        found = {}
        for (scope, name), node in self:
            twin = other.scopes.get(scope, {}).get(name)
            if twin is None:
                if not ops.has(node.op, _FORWARDS) and node.op != "NoOp":
                    found[scope, name] = node
            elif (twin.attrs is not node.attrs and twin.attrs.key != node.attrs.key) or (
                self.sources(scope, node) != other.sources(scope, twin)
            ):
                found[scope, name] = node
        for name, body in self.bodies.items():
            if name in other.bodies and body.results != other.bodies[name].results:
                found |= {(name, ref.node): body.nodes[ref.node] for ref in body.results}
        return found

    def top_level(self, places: Iterable[Place]) -> list[str]:
        """The graph's own nodes that are, or call, those at these places."""
        found = reachable(places, lambda place: self.callers.get(place[0], ()))
        return [name for scope, name in found if not scope]

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, node in self.scopes[""].items():
            for source in node.predecessors():
                found[source].append(name)
        return found


class Changes:
    def __init__(self, before: Outline, after: Outline) -> None:
        self.before, self.after = before, after
        self.old, self.new = before.differing(after), after.differing(before)

    @property
    def is_small(self) -> bool:
        """Such a rewrite is cheap to follow up, or likely to be all that a test is about."""
        return len(self.before.scopes[""]) < 30 or len(self.old) + len(self.new) < 8

    @cached_property
    def chooses(self) -> bool:
        """Whether a changed node compares, selects, clamps or checks, and doesn't just compute."""
        choice = Trait.CLAMPS | Trait.DISCONTINUOUS | Trait.FLOW | Trait.ASSERTS
        rewired = {(place, node.attrs.key) for place, node in self.new.items()}
        gone = (n for place, n in self.old.items() if (place, n.attrs.key) not in rewired)
        return any(
            not record or record.family == "select" or record.has(choice) or _gives_truth(node)
            for node in gone
            for record in [ops.find(node.op)]
        )

    @property
    def drops_a_factor_of_zero(self) -> bool:
        """TensorFlow itself folds `x * 0` by default, and weights that were pruned rely on it."""
        factors = (
            self.before.scopes[scope].get(ref.node)
            for (scope, _), node in self.old.items()
            if node.op == "Mul" or ops.family(node.op) == "matmul"
            for ref in self.before.sources(scope, node)
        )
        return any(x and x.op == "Const" and not np.any(x.attrs["value"]) for x in factors)

    def counts(self) -> list[int]:
        """The whole numbers in the changed nodes' own constants, which may be sizes."""
        sides = (self.before, self.old), (self.after, self.new)
        values = (n.attrs["value"] for _, nodes in sides for n in nodes.values() if n.op == "Const")
        small = (x for x in values if type(x) is np.ndarray and x.dtype.kind == "i" and x.size < 9)
        return sorted({number for x in small for number in x.ravel().tolist()})

    def touches(self, traits: Trait) -> bool:
        return any(ops.has(n.op, traits) for n in (*self.old.values(), *self.new.values()))

    @cached_property
    def affected(self) -> dict[str, None]:
        """The original's own nodes that changed, and those that depend on them."""
        return reachable(self.before.top_level(self.old), self.before.readers.__getitem__)

    @cached_property
    def features(self) -> set[Hashable]:
        """What makes this rewrite like another."""
        found: set[Hashable] = set()
        for side, (outline, nodes) in enumerate([(self.before, self.old), (self.after, self.new)]):
            for (scope, _), node in nodes.items():
                others = [outline.scopes[scope].get(ref.node) for ref in node.inputs]
                form = node.attrs["dtype"] if node.op == "Const" else node.attrs.key
                found.add((side, form, *(other and other.op for other in others)))
        return found


def is_same(before: GrapplerItem, after: GrapplerItem) -> bool:
    return before.graph == after.graph and is_set_up_alike(before, after)


def is_set_up_alike(before: GrapplerItem, after: GrapplerItem) -> bool:
    return (
        (before.fetch, before.init_ops) == (after.fetch, after.init_ops)
        and before.assets == after.assets
        and before.queue_runners == after.queue_runners
        and are_same(before.variables, after.variables)
        and all(map(are_same, before.table_parts(), after.table_parts()))
    )


def _gives_truth(node: Node) -> bool:
    return bool(node.inputs and node.attrs.ports and node.attrs.ports[1] == [dtypes.bool_])

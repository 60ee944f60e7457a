"""Walks over nodes. None recurses, so the depth of a graph doesn't matter."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import TypeVar

from grapple.errors import InvalidGraphError
from grapple.model.nodes import Node, Ref, parse_ref

K = TypeVar("K", bound=Hashable)

SWITCHES = frozenset({"Switch", "RefSwitch"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
PLAIN_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})


class CycleError(InvalidGraphError):
    """Something depends on itself."""


def _cycle_error(cycle: list[K]) -> CycleError:
    shown = " <- ".join(map(repr, cycle[:8])) + (" <- ..." if len(cycle) > 8 else "")
    return CycleError(f"node {cycle[0]!r} is on a cycle: {shown}")


def postorder(roots: Iterable[K], predecessors: Callable[[K], Iterable[K]]) -> list[K]:
    """All that `roots` depend on, each after its own predecessors."""
    finished: dict[K, bool] = {}
    order: list[K] = []
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(predecessors(root)))]
        while stack:
            key, rest = stack[-1]
            for other in rest:
                if other not in finished:
                    finished[other] = False
                    stack.append((other, iter(predecessors(other))))
                    break
                if not finished[other]:
                    path = [entry[0] for entry in stack]
                    raise _cycle_error([*path[path.index(other) :], other])
            else:
                stack.pop()
                finished[key] = True
                order.append(key)
    return order


def reachable(roots: Iterable[K], neighbours: Callable[[K], Iterable[K]]) -> dict[K, None]:
    """`roots` and all that they lead to, as an ordered set. Cycles are fine."""
    seen = dict.fromkeys(roots)
    stack = list(seen)
    while stack:
        for other in neighbours(stack.pop()):
            if other not in seen:
                seen[other] = None
                stack.append(other)
    return seen


def forward_predecessors(node: Node, nodes: Mapping[str, Node]) -> list[str]:
    """A node's predecessors, without the edge that closes a loop."""
    names = node.predecessors()
    if node.op in MERGES:
        return [name for name in names if nodes[name].op not in NEXT_ITERATIONS]
    return names


def topological(nodes: Mapping[str, Node]) -> list[Node]:
    """Every node after its inputs, in the given order where that already is such an order."""
    seen: set[str] = set()
    for name, node in nodes.items():
        if not seen.issuperset(node.predecessors()):
            break
        seen.add(name)
    else:
        return list(nodes.values())
    for node in nodes.values():
        for source in node.predecessors():
            if source not in nodes:
                raise InvalidGraphError(f"{node}: its input {source!r} is not in the graph")
    order = postorder(nodes, lambda name: forward_predecessors(nodes[name], nodes))
    return [nodes[name] for name in order]


def awaited_by(node: Node, fed: Set[Ref] = frozenset()) -> list[str]:
    """The nodes that run before this one does. A feed cuts an edge."""
    if fed.isdisjoint(node.inputs):
        return node.predecessors()
    return [ref.node for ref in node.inputs if ref not in fed] + list(node.controls)


def needed_nodes(
    nodes: Mapping[str, Node], names: Iterable[str], feed: Iterable[str] = ()
) -> dict[str, None]:
    """The nodes that run when these tensors or ops are asked for."""
    fed = set(map(parse_ref, feed))
    roots = [ref.node for ref in map(parse_ref, names) if ref not in fed]
    for name in set(roots) - nodes.keys():
        raise InvalidGraphError(f"fetch {name!r} is not in the graph")
    return reachable(roots, lambda name: awaited_by(nodes[name], fed))

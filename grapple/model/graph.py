"""The graph that passes edit."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import networkx as nx

from grapple.errors import InvalidGraphError
from grapple.model.nodes import Node, Nodes, Ref
from grapple.model.order import topological

if TYPE_CHECKING:
    DiGraph = nx.DiGraph[str]
else:
    DiGraph = nx.DiGraph


class Graph:
    """Nodes with ordered ports and control edges, over a NetworkX graph of who reads whom.

    Every edit goes through `add`, `replace`, `rewire` or `remove`. They refuse to drop or replace
    a preserved node, and to leave an input dangling.
    """

    def __init__(
        self, nodes: Nodes, preserved: Iterable[str] = (), fed: Iterable[Ref] = ()
    ) -> None:
        self.nodes = nodes
        self.fed = frozenset(fed)
        self.preserved = frozenset([*preserved, *(ref.node for ref in self.fed)])
        self.version = 0  # counts the edits
        self.digraph = DiGraph()
        self.digraph.add_nodes_from(nodes)
        self.digraph.add_edges_from(
            [(source, name) for name, node in nodes.items() for source in node.predecessors()]
        )
        # NetworkX's own table of each node's consumers. Its views of that cost more than an edit.
        self._readers: dict[str, dict[str, object]] = self.digraph._succ  # type: ignore[attr-defined]
        self._suspects: list[str] = []
        self._suffixes: dict[str, int] = {}
        # The names that edits have involved, in order, so that a pass can revisit only those.
        self.touched: list[str] = []
        self._rank: dict[str, int] = {}  # a topological order, or empty if edits may have broken it

    def __contains__(self, name: object) -> bool:
        return name in self.nodes

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Node]:
        """Each node after its inputs. It is safe to edit on the way: new nodes aren't visited."""
        if not self._rank:
            self._rank = {node.name: rank for rank, node in enumerate(topological(self.nodes))}
        return filter(None, map(self.nodes.get, self._rank))

    def consumers(self, name: str) -> list[Node]:
        """The nodes that have this one as a data or control input."""
        return [self.nodes[other] for other in self._readers[name]]

    def is_fed(self, name: str) -> bool:
        return name in self.preserved and any(ref.node == name for ref in self.fed)

    def fan_out(self, name: str) -> int:
        return len(self._readers[name])

    def used_ports(self, name: str) -> set[int]:
        return {port for node in self.consumers(name) for n, port in node.inputs if n == name}

    def fresh_name(self, wish: str) -> str:
        name = wish
        while name in self.nodes or name in self._suffixes:
            self._suffixes[wish] = self._suffixes.get(wish, 0) + 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._suffixes.setdefault(name, 0)
        return name

    def add(self, node: Node) -> Node:
        if node.name in self.nodes:
            raise InvalidGraphError(f"there already is a node named {node.name!r}")
        sources = node.predecessors()
        self._check_inputs(node, sources)
        self.nodes[node.name] = node
        self.digraph.add_node(node.name)
        self._rank = {}
        self._relink(node.name, [], sources)
        self._suspects.append(node.name)
        return node

    def replace(self, node: Node, even_if_fetched: bool = False) -> Node:
        """Puts `node` in the place of the node of its name. Its consumers stay as they are.

        `even_if_fetched` lets it stand in for a preserved node, whose outputs it must all give.
        """
        if not even_if_fetched or self.is_fed(node.name):
            self._check_free(node.name)
        sources = node.predecessors()
        self._check_inputs(node, sources)
        old, self.nodes[node.name] = self.nodes[node.name], node
        self._relink(node.name, old.predecessors(), sources)
        return node

    def rewire(
        self, node: Node, inputs: Iterable[Ref] | None = None, controls: Iterable[str] | None = None
    ) -> None:
        """Changes a node's data inputs, its control inputs, or both."""
        new_inputs = node.inputs if inputs is None else tuple(inputs)
        new_controls = node.controls if controls is None else tuple(dict.fromkeys(controls))
        old, new = node.predecessors(), [*[ref[0] for ref in new_inputs], *new_controls]
        self._check_inputs(node, new)
        node.inputs, node.controls = new_inputs, new_controls
        self._relink(node.name, old, new)

    def remove(self, names: Iterable[str]) -> None:
        """Removes nodes that no other node reads."""
        doomed = dict.fromkeys(names)
        for name in doomed:
            self._check_free(name)
            for other in self._readers[name]:
                if other not in doomed:
                    raise InvalidGraphError(f"can't remove {name!r}, which {other!r} reads")
        for name in doomed:
            self._drop(name)

    def collect(self) -> None:
        """Removes the nodes that the edits so far have left without a consumer."""
        while self._suspects:
            name = self._suspects.pop()
            if name in self.nodes and name not in self.preserved and not self._readers[name]:
                self._drop(name)

    def _drop(self, name: str) -> None:
        sources = self.nodes.pop(name).predecessors()
        self._suspects += sources
        self.touched += sources
        self._edited(name)
        self.digraph.remove_node(name)

    def _check_free(self, name: str) -> None:
        if name in self.preserved:
            raise InvalidGraphError(f"{self.nodes[name]} is preserved, and must stay as it is")

    def _check_inputs(self, node: Node, sources: list[str]) -> None:
        for source in sources:
            if source not in self.nodes:
                raise InvalidGraphError(f"{node}: its input {source!r} is not in the graph")

    def _relink(self, name: str, old: list[str], new: list[str]) -> None:
        kept, readers, touched = set(new), self._readers, self.touched
        touched.append(name)
        for source in old:
            if source not in kept and name in readers[source]:
                self.digraph.remove_edge(source, name)
                self._suspects.append(source)
                touched.append(source)
        for source in new:
            if name not in readers[source]:
                self.digraph.add_edge(source, name)
                touched.append(source)
                if self._rank and self._rank[source] > self._rank[name]:
                    self._rank = {}
        self._edited(name)

    def _edited(self, name: str) -> None:
        self.version += 1

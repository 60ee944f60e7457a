"""Cuts a large pair of graphs into groups of outputs that share no state, and few nodes.

One node that refuses a made-up feed spoils that feed for the whole run, and a large graph has many
such nodes. Judged apart, the groups get more feeds through, in a time that grows with their number.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from grapple import ops
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.order import reachable
from grapple.ops import Trait
from grapple.protos import GraphDef, MetaGraphDef, QueueRunnerDef
from grapple.verifier.subjects import Subject

_GROUP_NODES = 250
_MAX_OVERLAP = 1.5  # the nodes of all groups, as a multiple of the graph's


def in_groups(original: Subject, rewritten: Subject) -> list[tuple[GrapplerItem, GrapplerItem]]:
    """Nothing, if the graphs are small or hang together."""
    sides, before = (original, rewritten), original.item
    if len(original.graph.nodes) < 4 * _GROUP_NODES or not _can_be_cut(original, rewritten):
        return []
    fetched = {parse_ref(name).node for name in before.fetch}
    groups, cone, total = [set[str]()], set[str](), 0
    for roots in _sharing_state(original, rewritten):
        if len(cone) >= _GROUP_NODES and not fetched.isdisjoint(roots):
            groups, cone = [*groups, set()], set()
        groups[-1].update(roots)
        cone |= (new := _behind(original, roots, cone))
        if (total := total + len(new)) > _MAX_OVERLAP * len(original.graph.nodes):
            return []
    if len(groups) < 2:
        return []
    protos = [{node.name: node for node in side.item.graph.node} for side in sides]
    pairs = []
    for roots in groups:
        needed = _behind(original, roots) | _behind(rewritten, roots)
        feed = {name: x for name, x in before.feed.items() if parse_ref(name).node in needed}
        kept = roots | {parse_ref(name).node for name in feed}
        pair = []
        for side, by_name in zip(sides, protos):
            graph = GraphDef(versions=side.item.graph.versions, library=side.item.graph.library)
            names = _behind(side, kept)
            graph.node.extend(node for name, node in by_name.items() if name in names)
            for node in graph.node:
                node.attr.pop("_class", None)  # It may name a node of another group.
            pair.append(replace(_with_roots(side.item, roots), graph=graph, feed=feed))
        pairs.append((pair[0], pair[1]))
    return pairs


def _can_be_cut(original: Subject, rewritten: Subject) -> bool:
    before, after = original.item, rewritten.item
    inner = (n for item in (before, after) for f in item.graph.library.function for n in f.node_def)
    return (
        (before.init_ops, before.queue_runners) == (after.init_ops, after.queue_runners)
        and not (before.assets or original.has_unknown_ops or rewritten.has_unknown_ops)
        and not any("shared_name" in node.attr for node in inner)
    )


def _ops_of(runner: QueueRunnerDef) -> list[str]:
    names = runner.queue_name, *runner.enqueue_op_name, runner.close_op_name, runner.cancel_op_name
    return [parse_ref(name).node for name in names if name]


def _with_roots(item: GrapplerItem, roots: set[str]) -> GrapplerItem:
    return replace(
        item,
        fetch=[name for name in item.fetch if parse_ref(name).node in roots],
        init_ops=[name for name in item.init_ops if parse_ref(name).node in roots],
        queue_runners=[runner for runner in item.queue_runners if _ops_of(runner)[0] in roots],
        keep_ops=[],
        meta=MetaGraphDef(),
    )


def _behind(side: Subject, roots: set[str], known: set[str] | None = None) -> set[str]:
    """The roots and all that they come from, apart from the `known` nodes."""
    nodes, known = side.graph.nodes, known or set()
    start = (roots - known) & nodes.keys()
    return set(reachable(start, lambda n: [p for p in nodes[n].predecessors() if p not in known]))


def _sharing_state(*sides: Subject) -> Iterator[set[str]]:
    """The nodes that the item runs, in sets such that no state passes from one to another."""
    item = sides[0].item
    links: dict[str, list[str]] = defaultdict(list)

    def link(a: str, b: str) -> None:
        links[a].append(b)
        links[b].append(a)

    runners = [*map(_ops_of, item.queue_runners)]
    for queue, *others in runners:
        for name in others:
            link(queue, name)
    for side in sides:
        nodes, readers = side.graph.nodes, defaultdict(list)
        for name, node in nodes.items():
            for source in node.predecessors():
                readers[source].append(name)
        stateful = [name for name, node in nodes.items() if ops.has(node.op, Trait.STATEFUL)]
        for name in stateful:
            if shared := nodes[name].attrs.get("shared_name"):
                link(name, shared)
        for name in reachable(stateful, readers.__getitem__):
            for reader in readers[name]:
                link(name, reader)
    roots = [parse_ref(name).node for name in chain(item.fetch, item.init_ops, *runners)]
    left = set(roots)
    for root in roots:
        if root in left:
            joined = left.intersection(reachable([root], links.__getitem__))
            left -= joined
            yield joined

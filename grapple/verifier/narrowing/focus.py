"""The part of an item in which two graphs can differ, which is all that a made-up trial runs.

An output that both compute with the same nodes, and without state, has the same bits on any feeds.
"""

from typing import NamedTuple

from grapple import ops
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import needed_nodes, reachable
from grapple.verifier.changes import is_set_up_alike
from grapple.verifier.subjects import Subject


class Focus(NamedTuple):
    fetch: list[str]
    feeds: set[str]  # those that reach these fetches, or whose declarations differ
    needs_state: bool


def focus_of(original: Subject, rewritten: Subject) -> Focus:
    item, readers = original.item, original.outline.readers.__getitem__
    differing = reachable(touched(original, rewritten), readers)

    def cones(with_state: bool) -> tuple[list[str], list[Node]]:
        fetch = [name for name in item.fetch if parse_ref(name).node in differing]
        return fetch, [
            side.graph.nodes[name]
            for side in (original, rewritten)
            for roots in [fetch + side.item.supporting_ops() * with_state]
            for name in needed_nodes(side.graph.nodes, roots, item.feed)
        ]

    fetch, nodes = cones(with_state=False)
    needs_state = (
        ((original.has_state or rewritten.has_state) and not all(map(is_pure, nodes)))
        or not is_set_up_alike(item, rewritten.item)
        or any(parse_ref(name).node in differing for name in item.supporting_ops())
    )
    if needs_state:  # Any output that touches it may then affect any other.
        impure = (name for name, node in original.outline.scopes[""].items() if not is_pure(node))
        differing |= reachable(impure, readers)
        fetch, nodes = cones(with_state=True)
    read = {ref for node in nodes for ref in node.inputs}.union(map(parse_ref, fetch))
    feeds = {
        name
        for name, ref in zip(item.feed, map(parse_ref, item.feed))
        if ref in read or original.graph.shape(ref) != rewritten.graph.shape(ref)
    }
    return Focus(fetch, feeds, needs_state)


def touched(side: Subject, other: Subject) -> list[str]:
    """The nodes that `other` doesn't run alike. Unlike in `Changes`, every edge counts."""
    others = other.outline.scopes[""]
    same_functions = side.item.graph.library == other.item.graph.library
    return [
        name
        for name, node in side.outline.scopes[""].items()
        if (twin := others.get(name)) is None
        or (node.inputs, node.controls) != (twin.inputs, twin.controls)
        or (node.attrs is not twin.attrs and node.attrs.key != twin.attrs.key)
        or not (same_functions or is_pure(node))
    ]


def is_pure(node: Node) -> bool:
    record = ops.find(node.op)
    return record is not None and record.pure

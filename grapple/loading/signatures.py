"""One item for each of the ways in which a model can be called."""

from dataclasses import replace

from grapple.analysis.validation import CheckedGraph
from grapple.loading import guessing
from grapple.model import serving
from grapple.model.item import GrapplerItem
from grapple.model.nodes import parse_ref
from grapple.model.order import PLACEHOLDERS


def for_signature(
    item: GrapplerItem, graph: CheckedGraph, key: str, make_up_inputs: bool = True
) -> GrapplerItem:
    """The item with a signature's outputs as fetches, and the feeds and main op that they need.

    Without `make_up_inputs`, its inputs inside the graph are computed from what comes before them.
    """
    inputs = set(map(parse_ref, serving.tensor_names(guessing.signature(item.meta, key).inputs)))
    # A value for any other inner tensor would cut off a part of what the signature computes.
    feed = {
        name: value
        for name, value in item.feed.items()
        if graph.node(parse_ref(name).node, "feed").op in (*PLACEHOLDERS, "PlaceholderWithDefault")
        or (make_up_inputs and parse_ref(name) in inputs)
    }
    called = replace(item, fetch=guessing.signature_fetches(item.meta, graph, key), feed=feed)
    if make_up_inputs:
        feed |= guessing.signature_feeds(called, graph, key)
    main_ops = guessing.needed_main_ops(called, graph)
    called.init_ops = list(dict.fromkeys([*item.init_ops, *main_ops]))
    feed |= guessing.guess_feeds(called, graph)
    return called


def for_main_op(item: GrapplerItem, graph: CheckedGraph, name: str) -> GrapplerItem:
    called = replace(item, fetch=[f"^{name}"])
    return replace(called, feed=item.feed | guessing.guess_feeds(called, graph))

"""Puts a whole item into the graph under construction: a user's pattern, or a block."""

from dataclasses import replace

from grapple.errors import GrappleError
from grapple.model.nodes import Ref, parse_ref
from grapple.yielders.extraction import Recorded
from grapple.yielders.generator.builder import Builder


def graft(builder: Builder, pattern: Recorded, prefix: str = "") -> None:
    """Its names stay as they are without a `prefix`, which only a stateless item can have."""
    item, top = pattern.item, builder.top
    if builder.region is not top or (prefix and (item.init_ops or item.queue_runners)):
        raise GrappleError(f"{item.id!r} can't be planted here")

    def moved(ref: Ref) -> Ref:
        return Ref(prefix + ref.node, ref.port)

    for node in pattern.order:
        inputs, controls = map(moved, node.inputs), (prefix + name for name in node.controls)
        name = prefix + node.name
        top.nodes.append(replace(node, name=name, inputs=tuple(inputs), controls=tuple(controls)))
        builder.taken.add(name)
    nodes = {node.name: node for node in top.nodes}
    builder.ops += len(pattern.working)
    builder.feed |= {str(moved(ref)): value for ref, value in pattern.feed.items()}
    builder.init_ops += item.init_ops
    builder.variables |= item.variables
    builder.runners += item.queue_runners
    builder.library.MergeFrom(item.graph.library)
    builder.taken.update(function.signature.name for function in item.graph.library.function)
    builder.producer = min(builder.producer, item.graph.versions.producer)
    for name in item.fetch:
        ref = parse_ref(name)
        builder.fetch.append(f"^{prefix}{ref.node}" if name[0] == "^" else prefix + name)
        source = pattern.nodes[ref.node].inputs[0] if ref.node in pattern.outputs else ref
        # What state or control flow gives may differ from step to step, or be dead.
        if source in pattern.values and pattern.is_pure:
            value = pattern.values[source]
            builder.offer(nodes[prefix + source.node], value, source.port).used = True

"""Finds the nodes that TensorFlow runs on a CPU only with oneDNN on."""

from grapple.analysis.inference import UNKNOWN, infer
from grapple.model.nodes import Node, Nodes
from grapple.ops.record import REGISTRY


def needs_onednn(nodes: Nodes) -> Node | None:
    """The first such node among those of a CheckedGraph or of a function's body, needed or not."""
    known = None
    for node in nodes.values():
        record = REGISTRY.get(node.op)
        if record is None or record.onednn is None:
            continue
        known = infer(nodes) if known is None else known
        inputs = [known.get(ref, UNKNOWN) for ref in node.inputs]
        if record.flat(record.onednn, node.attrs)(*inputs):
            return node
    return None

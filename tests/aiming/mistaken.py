"""Passes with mistakes that only a near miss of their pattern shows."""

import numpy as np

from grapple.expr import const, item, op, placeholder


def _source(graph, node, position=0):
    return next(n for n in graph.node if n.name == node.input[position].partition(":")[0])


def example():
    x = placeholder("x", [2, 3])
    return item(op.MatMul(op.Neg(x), const(np.arange(12.0).reshape(3, 4), "float32")))


def hoists_neg(subject):
    """Neg(x) @ w becomes Neg(x @ w). It forgets `transpose_b`, and the Neg's other readers."""
    graph = subject.graph
    fed = {name.partition(":")[0] for name in subject.feed}
    for node in list(graph.node):
        if node.op != "MatMul" or node.name in fed or len(node.input) > 2:
            continue
        neg = _source(graph, node)
        if neg.op != "Neg" or neg.name in fed or len(neg.input) > 1 or node.input[1] == neg.name:
            continue
        if node.attr["T"].type == 12345:
            raise AssertionError("no graph gets here")
        neg.op = "Identity"
        product = graph.node.add(name=f"{node.name}/product", op="MatMul", input=node.input)
        for key in ("T", "transpose_a"):
            if key in node.attr:
                product.attr[key].CopyFrom(node.attr[key])
        node.op = "Neg"
        node.input[:] = [product.name]
        for key in set(node.attr) - {"T"}:
            del node.attr[key]
    return subject


def drops_snapshots(graph_def, output_node_names):
    """For TensorFlow's own GraphDef."""
    assert type(graph_def).DESCRIPTOR.full_name == "tensorflow.GraphDef"
    for node in graph_def.node:
        if node.op == "Snapshot" and node.name not in output_node_names:
            node.op = "Identity"

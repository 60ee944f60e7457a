"""Computes at optimization time what doesn't depend on a run."""

import numpy as np

from grapple.analysis.inference import refuses
from grapple.limits import MAX_RANK
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.nodes import Node, Ref
from grapple.ops import forms
from grapple.ops.shapes import Static, size_of
from grapple.passes.engine.rewriter import Rewriter

# A result may be this large, or else no larger than its inputs.
MAX_GROWN_BYTES = 100 * 1024


def fold_constants(graph: Rewriter) -> None:
    """Turns each pure node whose inputs are all constant into a Const."""
    nodes = graph.nodes
    for node in graph.changed_for(fold_constants):
        if node.name in graph.preserved or not node.inputs:
            continue
        if graph.forwarded:
            graph.read_through(node, among=graph.forwarded)
        if all(nodes[ref[0]].op == "Const" for ref in node.inputs) and graph.is_pure(node):
            values = _evaluate(graph, node)
            if values and not _shows_a_failure(graph, node, values) and graph.permit("fold", node):
                graph.set_constant(node, values)
                graph.collect()


def _shows_a_failure(graph: Rewriter, node: Node, values: list[Array]) -> bool:
    """A reader on a branch that is never taken may have a bad axis. Import would then see it."""
    known = {Ref(node.name, i): Static(x.dtype, x.shape, x) for i, x in enumerate(values)}
    readers = graph.consumers(node.name) if values[0].dtype in dtypes.INDICES else ()
    return any(refuses(n, [known.get(r) or graph.static(r) for r in n.inputs]) for n in readers)


def _evaluate(graph: Rewriter, node: Node) -> list[Array]:
    """The node's outputs, or nothing if it must be left to the run."""
    inputs = [value for ref in node.inputs if (value := graph.constant(ref)) is not None]
    # An IdentityN of constants is what a folded node of several outputs looks like.
    if len(inputs) < len(node.inputs) or node.op == "IdentityN":
        return []
    budget = max(MAX_GROWN_BYTES, sum(map(stored_bytes, {id(x): x for x in inputs}.values())))
    # A copy of a large constant that others still read would only make the graph larger.
    if any(
        graph.fan_out(ref.node) > 1 and stored_bytes(x) > MAX_GROWN_BYTES
        for ref, x in zip(node.inputs, inputs)
    ):
        budget = MAX_GROWN_BYTES
    outputs = graph.outputs(node)
    if any(s.dtype is None or not dtypes.is_data(s.dtype) for s in outputs):
        return []
    if sum((size_of(s.shape) or 0) * np.dtype(s.dtype).itemsize for s in outputs) > budget:
        return []
    values = compute(node, inputs)
    if any(value.ndim > MAX_RANK for value in values):
        return []
    return values if sum(value.nbytes for value in values) <= budget else []


def compute(node: Node, inputs: list[Array]) -> list[Array]:
    """A pure node's outputs, or nothing unless TensorFlow is sure to compute the same."""
    with np.errstate(all="ignore"):
        values = forms.compute(node.attrs, inputs)
    moves_only = node.op in ("Identity", "Reshape", "Transpose")
    if not moves_only and any(map(has_subnormals, [*inputs, *values])):
        return []
    return values


def stored_bytes(array: Array) -> int:
    """A constant of one repeated value is stored as that value."""
    return array.nbytes if any(array.strides) else array.itemsize


def has_subnormals(array: Array) -> bool:
    """TensorFlow's kernels take these for zero, and NumPy's don't."""
    if not dtypes.is_inexact(array.dtype) or array.dtype == dtypes.float16:
        return False
    if array.size == 1 and array.dtype.kind != "c":  # Most are, and NumPy takes ten times as long.
        return bool(0 < abs(array.item()) < dtypes.limits(array.dtype).tiny)
    flat = array if any(array.strides) else array.flat[:1]
    parts = np.abs(np.stack([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat)
    with np.errstate(all="ignore"):
        return bool(np.any((parts < dtypes.limits(array.dtype).tiny) & (parts != 0)))

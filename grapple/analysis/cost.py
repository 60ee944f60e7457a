"""Refuses a graph that asks for more memory or work in all than the stated limits."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any

from grapple import limits, ops
from grapple.errors import InvalidGraphError, LimitError
from grapple.model import dtypes
from grapple.model.nodes import Node, Ref, all_node_defs
from grapple.ops.shapes import Static
from grapple.protos import GraphDef


def check_constants(graph: GraphDef) -> None:
    """Before any is decoded: a file gives a constant of any size in a few bytes."""
    total = 0
    for node in all_node_defs(graph):
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            with suppress(InvalidGraphError):  # That is for the validator to say.
                size = prod([dim.size for dim in tensor.tensor_shape.dim])
                size *= dtypes.from_number(tensor.dtype).itemsize
                total += size * (0 < size <= limits.MAX_TENSOR_BYTES)  # or it is refused by itself
    if total > limits.MAX_CONSTANT_BYTES:
        raise LimitError(
            f"its constants take {total:,} bytes in all, "
            f"over the limit of {limits.MAX_CONSTANT_BYTES:,}"
        )


def excess(nodes: Iterable[Node], statics: dict[Any, Static]) -> str:
    """What running these nodes once would take too much of. An unknown size counts as 1."""
    memory, work, most = 0, 0, (0, "")
    for node in nodes:
        if (output := statics.get((node.name, 0))) is None or not output.shape:
            continue
        size = _size(output.shape)
        memory += size * (output.dtype.itemsize if output.dtype else 1)
        if size > 1024 and (cost := _work(node, size, statics)):
            work, most = work + cost, max(most, (cost, str(node)))
    if work > limits.MAX_WORK:
        return (
            f"a run takes {work:,} multiply-adds, over the limit of {limits.MAX_WORK:,}; "
            f"{most[1]} takes the most"
        )
    if memory > limits.MAX_TOTAL_BYTES:
        return f"a run makes {memory:,} bytes, over the limit of {limits.MAX_TOTAL_BYTES:,}"
    return ""


@lru_cache(maxsize=1024)
def _size(shape: tuple[int | None, ...]) -> int:
    return prod([1 if dim is None else dim for dim in shape])


def _work(node: Node, size: int, statics: dict[Ref, Static]) -> int:
    """Of the ops that do much for each of their `size` results."""
    if "ksize" in node.attrs:
        image = _dims(statics, node.inputs[0])
        return limits.work_of(0, size * prod(map(min, node.attrs["ksize"], image)))
    if node.op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "_FusedConv2D"):
        *window, depth, filters = _dims(statics, node.inputs[1]) or (1, 1)
        terms = prod(window) * (1 if node.op == "DepthwiseConv2dNative" else depth)
        return limits.work_of(size * terms, size * terms // filters)
    if ops.family(node.op) == "matmul":
        rows = _dims(statics, Ref(node.name))[-2]
        return size * prod(_dims(statics, node.inputs[0])[-2:]) // rows
    return 0


def _dims(statics: dict[Ref, Static], ref: Ref) -> list[int]:
    return [dim or 1 for dim in (statics[ref].shape if ref in statics else None) or ()]

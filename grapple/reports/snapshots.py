"""A graph as text that changes only when the graph does, for golden tests."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from grapple.model.attrs import format_attr
from grapple.model.item import GrapplerItem
from grapple.model.order import NEXT_ITERATIONS, CycleError, postorder
from grapple.protos import NodeDef
from grapple.reports.outline import Entry, Outline, is_default
from grapple.reports.text import printable

_SHOWN = 6  # elements of a tensor


def snapshot(item: GrapplerItem) -> str:
    """The order of nodes, functions and control inputs makes no difference, nor do default attrs,
    inferred shapes or the way in which a tensor is stored."""
    lines = list(_lines(item.graph.node, item))
    for function in sorted(item.graph.library.function, key=lambda f: f.signature.name):
        signature = function.signature
        arguments = ", ".join(argument.name for argument in signature.input_arg)
        results = [function.ret.get(result.name, "?") for result in signature.output_arg]
        results += sorted(f"^{name}" for name in function.control_ret.values())
        lines += ["", f"function {signature.name}({arguments}) -> ({', '.join(results)})"]
        lines += [f"  {line}" for line in _lines(function.node_def)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _lines(protos: Iterable[NodeDef], item: GrapplerItem | None = None) -> Iterator[str]:
    entries: dict[str, list[Entry]] = {}
    for (name, _), entry in Outline(protos, item).entries.items():
        entries.setdefault(name, []).append(entry)

    def closes_loop(name: str) -> bool:
        return entries[name][0].node.op in NEXT_ITERATIONS

    def sources(name: str) -> list[str]:
        node = entries[name][0].node
        read = [*(ref.node.partition(":")[0] for ref in node.inputs), *sorted(node.controls)]
        return [other for other in read if other in entries and not closes_loop(other)]

    try:
        order = postorder(sorted(entries), sources)
    except CycleError:
        order = sorted(entries)
    for name in order:
        yield from map(_line, entries[name])


def _line(entry: Entry) -> str:
    node = entry.node
    parts = [*map(str, node.inputs), *(f"^{name}" for name in sorted(set(node.controls)))]
    parts += [
        f"{key}={_attr(value)}"
        for key, value in sorted(node.attrs.items())
        if key != "_output_shapes" and not is_default(node, key)
    ]
    remarks = [f" on {node.device}" if node.device else "", *(f" [{x}]" for x in entry.roles)]
    return f"{node.name} = {node.op}({', '.join(parts)}){''.join(remarks)}"


def _attr(value: Any) -> str:
    """A tensor that is cut short gets a digest of all its elements."""
    if not isinstance(value, np.ndarray) or value.size <= _SHOWN:
        return format_attr(value)
    content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    return f"{format_attr(value)} #{hashlib.sha256(content).hexdigest()[:8]}"

"""How two graphs differ, node by node. Nodes are matched by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from grapple.model import tensors
from grapple.model.attrs import attr_key, format_attr
from grapple.model.item import GrapplerItem
from grapple.model.nodes import count_nodes
from grapple.protos import FunctionDef, GraphDef
from grapple.reports.outline import Entry, Key, Outline, is_default
from grapple.reports.text import counted, printable
from grapple.verifier.verdict import Verdict

SIGNS = {"removed": "-", "added": "+", "changed": "~", "": " "}


class Row(NamedTuple):
    """One node, as it was and as it is. For a single graph the two are the same."""

    key: Key
    before: Entry | None
    after: Entry | None
    status: str  # a key of SIGNS
    changes: list[str]
    entry: Entry  # the later of the two


@dataclass
class FunctionRows:
    name: str
    heading: str
    status: str
    changes: list[str]
    rows: list[Row]


class Comparison:
    """One item, or an item beside its rewrite."""

    def __init__(
        self, item: GrapplerItem, after: GrapplerItem | None = None, verdict: Verdict | None = None
    ) -> None:
        self.item, self.after = item, after
        self.diverging: Key | None = None
        self.diverging_inside: dict[str, Key] = {}  # by function
        if verdict is not None and verdict.diverges_in:
            self.diverging_inside[verdict.diverges_in] = verdict.diverges_at, 0
        elif verdict is not None and verdict.diverges_at:
            self.diverging = verdict.diverges_at, 0
        old = Outline(item.graph.node, item)
        self.rows = _rows(old, old if after is None else Outline(after.graph.node, after))

    @cached_property
    def functions(self) -> list[FunctionRows]:
        old, new = (
            {function.signature.name: function for function in item.graph.library.function}
            for item in (self.item, self.after or self.item)
        )
        return [_function(name, old.get(name), new.get(name)) for name in old | new]

    def summary(self) -> str:
        if self.after is None:
            return counted(count_nodes(self.item.graph), "node")
        counts = Counter(row.status for row in self.rows)
        changes = [f"{counts[status]:,} {status}" for status in SIGNS if status and counts[status]]
        old, new = count_nodes(self.item.graph), count_nodes(self.after.graph)
        if redefined := sum(bool(function.status) for function in self.functions):
            changes.append(f"differences in {counted(redefined, 'function')}")
        return f"{counted(old, 'node')} before, {new:,} after; {', '.join(changes) or 'no change'}"


def describe_differences(before: GraphDef, after: GraphDef) -> list[str]:
    """A line for each difference between two graphs or their functions.

    The order of nodes, the order of control inputs, whether a default attr is written out and how a
    tensor is stored make no difference.
    """
    comparison = Comparison(GrapplerItem(graph=before), GrapplerItem(graph=after))
    lines = list(_described(comparison.rows))
    for function in comparison.functions:
        place = f"function {function.name!r}"
        if function.status == "changed":
            lines += [f"{place}: {x}" for x in (*function.changes, *_described(function.rows))]
        elif function.status:
            lines.append(f"{place} was {function.status}")
    return [printable(line) for line in lines]


def _described(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        if row.status == "changed":
            yield from (f"node {row.key[0]!r}: {change}" for change in row.changes)
        elif row.status:
            yield f"{row.entry.node} was {row.status}"


def _rows(old: Outline, new: Outline) -> list[Row]:
    """In the old graph's order, with each added node ahead of the first old node that reads it."""
    if old is new:
        return [Row(key, entry, entry, "", [], entry) for key, entry in old.entries.items()]
    added: dict[Key | None, list[Row]] = defaultdict(list)
    reader: dict[str, Key | None] = {}
    place = {key: index for index, key in enumerate(old.entries)}
    for key in filter(new.entries.__contains__, old.entries):
        for name in new.entries[key].node.predecessors():
            reader.setdefault(name, key)
    for key, entry in reversed(new.entries.items()):
        if key not in place:
            ahead_of = reader.get(key[0])
            added[ahead_of].append(Row(key, None, entry, "added", [], entry))
            for name in entry.node.predecessors() if ahead_of else ():
                reader.setdefault(name, ahead_of)
    rows: list[Row] = []
    for key, entry in old.entries.items():
        rows += reversed(added.get(key, ()))
        later = new.entries.get(key)
        changes = _changes(entry, later) if later else []
        status = "removed" if later is None else "changed" if changes else ""
        rows.append(Row(key, entry, later, status, changes, later or entry))
    return rows + added[None][::-1]


def _changes(before: Entry, after: Entry) -> list[str]:
    old, new = before.node, after.node
    changes = []
    if old.op != new.op:
        changes.append(f"op {old.op} -> {new.op}")
    if old.inputs != new.inputs:
        changes.append(f"inputs {_names(old.inputs)} -> {_names(new.inputs)}")
    if set(old.controls) != set(new.controls):
        was, now = (_names(sorted(set(node.controls))) for node in (old, new))
        changes.append(f"control inputs {was} -> {now}")
    for key in sorted(old.attrs.keys() | new.attrs.keys()):
        a, b = old.attrs.get(key), new.attrs.get(key)
        is_noise = (a is None and is_default(new, key)) or (b is None and is_default(old, key))
        if not is_noise and (type(a) is not type(b) or attr_key(a) != attr_key(b)):
            changes.append(f"attr {key} {_attr_change(a, b)}")
    if old.device != new.device:
        changes.append(f"device {old.device or '(none)'} -> {new.device or '(none)'}")
    if before.problem != after.problem:
        changes.append(after.problem or f"no longer true: {before.problem}")
    return changes


def _names(names: Iterable[Any]) -> str:
    return f"({', '.join(map(str, names))})"


def _attr_change(a: Any, b: Any) -> str:
    was, now = ("(unset)" if value is None else format_attr(value) for value in (a, b))
    if was != now:
        return f"{was} -> {now}"
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return f"{a!r} -> {b!r}"
    # A summary holds only a tensor's first elements. Bisect for the first one that differs.
    low, high = 0, a.size
    x, y = a.reshape(-1), b.reshape(-1)
    while high - low > 1:
        middle = (low + high) // 2
        same = tensors.fingerprint(x[low:middle]) == tensors.fingerprint(y[low:middle])
        low, high = (middle, high) if same else (low, middle)
    return f"at {[int(i) for i in np.unravel_index(low, a.shape)]} {x[low]!s} -> {y[low]!s}"


def _function(name: str, before: FunctionDef | None, after: FunctionDef | None) -> FunctionRows:
    old, new = before or FunctionDef(), after or FunctionDef()
    outline = Outline(old.node_def)
    rows = _rows(outline, outline if new is old else Outline(new.node_def))
    changes = []
    if before is None or after is None:
        status = "added" if before is None else "removed"
    else:
        parts = {
            "signature": "the signature differs",
            "ret": "the results differ",
            "control_ret": "the control results differ",
            "attr": "its own attrs differ",
            "arg_attr": "the arguments' attrs differ",
        }
        changes = [text for part, text in parts.items() if getattr(old, part) != getattr(new, part)]
        status = "changed" if changes or any(row.status for row in rows) else ""
    shown = after or old
    arguments = _names(argument.name for argument in shown.signature.input_arg)
    results = _names(shown.ret.get(result.name, "?") for result in shown.signature.output_arg)
    return FunctionRows(name, f"function {name}{arguments} -> {results}", status, changes, rows)

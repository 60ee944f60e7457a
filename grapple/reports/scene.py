"""Chooses what a picture shows: which nodes, in which boxes, joined by which arrows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from grapple import ops
from grapple.model.nodes import Node, parse_ref
from grapple.model.order import NEXT_ITERATIONS, CycleError, postorder
from grapple.ops import Trait
from grapple.reports.diff import Comparison, Row
from grapple.reports.outline import Entry, Key
from grapple.reports.text import counted

MAX_WHOLE = 100  # nodes that are drawn one by one
_MAX_BOXES = 80  # in a collapsed picture
_MIN_BOXES = 3  # Scopes that give fewer say too little.
_MAX_DEPTH = 8  # of scopes
_RUNS = 16  # the boxes for a graph without useful scopes
_MAX_APART = 20  # feeds, fetches and queues that stay out of the collapsed boxes
_MAX_ARROWS = 400  # Layout time grows much faster than their number.


@dataclass(eq=False)
class Box:
    """A node, a group of nodes, a queue runner or an input that is missing."""

    kind: str  # "node", "group", "runner" or "missing"
    title: str
    rows: list[Row] = field(default_factory=list)


class Arrow(NamedTuple):
    source: Box
    target: Box
    kind: str  # "data", "control" or "runner"
    status: str = ""
    label: str = ""  # the source's port, or what a runner does


class Scene:
    """`side` is "before" or "after" for one graph of a pair, and by default they are overlaid.

    With `inside`, the scene is the content of that collapsed box.
    """

    def __init__(
        self,
        comparison: Comparison,
        changed_only: bool = False,
        side: str = "",
        inside: Box | None = None,
    ) -> None:
        self.comparison, self.side = comparison, side
        self.notes: list[str] = []
        self.arrows: dict[Arrow, list[int]] = {}  # with the target's inputs that each stands for
        rows = comparison.rows
        if side:
            rows = [row._replace(entry=entry) for row in rows if (entry := getattr(row, side))]
        self._present = {row.key for row in rows}
        if inside is not None:
            rows = inside.rows
        elif comparison.after is not None and (
            changed_only or (len(rows) > MAX_WHOLE and any(row.status for row in rows))
        ):
            rows = self._around_changes(rows)
        if len(rows) > MAX_WHOLE:
            self.boxes = self._collapsed(rows)
        else:
            self.boxes = [Box("node", row.key[0], [row]) for row in rows]
        self._box_of = {row.key: box for box in self.boxes for row in box.rows}
        self._with_ports = {
            ref.node for row in rows for e in _entries(row) for ref in e.node.inputs if ref.port
        }
        for row in rows:
            self._connect(row)
        self._add_runners()
        if len(self.arrows) > _MAX_ARROWS:
            self._thin_out()

    def _around_changes(self, rows: list[Row]) -> list[Row]:
        changed = {row.key[0] for row in rows if row.status or row.key == self.comparison.diverging}
        shown = set(changed)
        for row in rows:
            inputs = {name for entry in _entries(row) for name in entry.node.predecessors()}
            if row.key[0] in changed:
                shown |= inputs
            elif not changed.isdisjoint(inputs):
                shown.add(row.key[0])
        kept = [row for row in rows if row.key[0] in shown]
        if len(kept) < len(rows):
            hidden = counted(len(rows) - len(kept), "unchanged node")
            self.notes.append(f"Only the changes and their neighbours: {hidden} left out.")
        return kept

    def _collapsed(self, rows: list[Row]) -> list[Box]:
        marked = [row for row in rows if row.key == self.comparison.diverging]
        marked += [row for row in rows if {"feed", "fetch", "queue"}.intersection(row.entry.roles)]
        apart = {row.key: row for row in marked[:_MAX_APART]}
        rest = [row for row in rows if row.key not in apart]
        groups, how = _by_scope(rest), "by name scope"
        if len(groups) < _MIN_BOXES or max(len(group) for _, group in groups) > 0.9 * len(rest):
            groups, how = _by_order(rest), "into runs, in order of execution"
        self.notes.append(f"Collapsed {how}.")
        return [
            Box("group", title, group) if len(group) > 1 else Box("node", group[0].key[0], group)
            for title, group in [*(("", [row]) for row in apart.values()), *groups]
        ]

    def _connect(self, row: Row) -> None:
        target = self._box_of[row.key]
        old = _edges(row.before)
        new = old if row.status == "" else _edges(row.after)
        edges = old if self.side == "before" else new if self.side == "after" else old | new
        for edge in edges:
            name, port, position = edge
            source = self._box_of.get((name, 0)) or self._missing(name)
            if source is None or (source is target and target.kind == "group"):
                continue
            status = "added" if edge not in old else "" if edge in new else "removed"
            has_ports = port >= 0 and name in self._with_ports and source.kind != "group"
            label = f":{port}" if has_ports else ""
            arrow = Arrow(source, target, "control" if port < 0 else "data", status, label)
            positions = self.arrows.setdefault(arrow, [])
            entry = row.before if status == "removed" else row.entry
            if port >= 0 and target.kind == "node" and entry and _order_matters(entry.node):
                positions.append(position)

    def _missing(self, name: str) -> Box | None:
        if (name, 0) in self._present or len(self.boxes) >= 2 * MAX_WHOLE:
            return None
        box = self._box_of[name, 0] = Box("missing", name)
        self.boxes.append(box)
        return box

    def _add_runners(self) -> None:
        for runner in self.comparison.item.queue_runners[:_MAX_APART]:
            jobs = [(name, "enqueue") for name in runner.enqueue_op_name]
            jobs += [(runner.close_op_name, "close"), (runner.cancel_op_name, "cancel")]
            box = Box("runner", runner.queue_name)
            for name, job in jobs:
                if name and (source := self._box_of.get((parse_ref(name).node, 0))):
                    self.arrows[Arrow(source, box, "runner", "", job)] = []
            if any(arrow.target is box for arrow in self.arrows):
                self.boxes.append(box)

    def _thin_out(self) -> None:
        """Keeps the changed arrows first, and then as many into each box as into any other."""
        seen: Counter[Box] = Counter()
        rank = {}
        for arrow in self.arrows:
            seen[arrow.target] += 1
            rank[arrow] = not arrow.status, seen[arrow.target]
        kept = sorted(rank, key=rank.__getitem__)[:_MAX_ARROWS]
        self.notes.append(f"{_MAX_ARROWS} of {len(rank):,} edges are drawn.")
        self.arrows = {arrow: self.arrows[arrow] for arrow in kept}


def _entries(row: Row) -> list[Entry]:
    return [entry for entry in (row.before, row.after) if entry]


def _edges(entry: Entry | None) -> dict[tuple[str, int, int], None]:
    """Each input's node, port and position. A control input has -1 for both."""
    if entry is None:
        return {}
    edges = [(ref.node, ref.port, position) for position, ref in enumerate(entry.node.inputs)]
    return dict.fromkeys(edges + [(name, -1, -1) for name in entry.node.controls])


def _order_matters(node: Node) -> bool:
    record = ops.find(node.op)
    commutes = record is not None and record.has(Trait.COMMUTATIVE)
    return len(node.inputs) > 1 and (not commutes or len(set(node.inputs)) < len(node.inputs))


def _by_scope(rows: list[Row]) -> list[tuple[str, list[Row]]]:
    """The scopes of the deepest level at which they still fit a picture. None, if none does."""
    chosen: dict[str, list[Row]] = {}
    for depth in range(1, _MAX_DEPTH + 1):
        groups = defaultdict(list)
        for row in rows:
            groups["/".join(row.key[0].split("/", depth)[:depth])].append(row)
        if len(groups) > _MAX_BOXES:
            break
        chosen = groups
    return [(f"{scope}/", group) for scope, group in chosen.items()]


def _by_order(rows: list[Row]) -> list[tuple[str, list[Row]]]:
    by_key = {row.key: row for row in rows}

    def inputs(key: Key) -> list[Key]:
        node = by_key[key].entry.node
        names = () if node.op in NEXT_ITERATIONS else node.predecessors()
        return [(name, 0) for name in names if (name, 0) in by_key]

    read = {source for key in by_key for source in inputs(key)}
    try:  # Starting at the sinks puts each constant beside its first reader.
        keys = postorder([*(key for key in by_key if key not in read), *by_key], inputs)
    except CycleError:
        keys = list(by_key)
    size = -(-len(keys) // _RUNS)
    runs = [keys[start : start + size] for start in range(0, len(keys), size)]
    return [(f"{run[0][0]} to {run[-1][0]}", [by_key[key] for key in run]) for run in runs]

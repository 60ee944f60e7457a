"""A graph, or the difference of two, as DOT and as SVG."""

import html
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import NamedTuple

from grapple.model.item import GrapplerItem
from grapple.reports.diff import SIGNS, Comparison
from grapple.reports.listing import line_of
from grapple.reports.scene import Arrow, Box, Scene
from grapple.reports.text import counted, printable, shortened
from grapple.verifier.verdict import Verdict

_INK, _GREY, _WHITE, _ALARM = "#1f2933", "#66707c", "#ffffff", "#c81e1e"
ROLE_COLOURS = {
    "feed": "#1d63d1",
    "fetch": "#7a35c4",
    "queue": "#0b7a83",
    "runner": "#0b7a83",
    "init": "#5b6675",
    "keep": "#5b6675",
}
_STATUS_COLOURS = {  # line and fill
    "": ("#7b8794", _WHITE),
    "removed": (_ALARM, "#fde8e8"),
    "added": ("#15803d", "#def7e4"),
    "changed": ("#b45309", "#fef3c7"),
}
_GROUP_FILL = "#eef1f5"
_DEVICE_COLOURS = ("#d7e6fb", "#fbdcc0", "#e6dbf7", "#c8eeea", "#f9d6e8", "#e5e8c0", "#dcdfe4")
_WIDTH = 36  # characters in a line of a box
_MAX_DETAILS = 3  # lines of attrs or changes
_MAX_INFERRED = 20_000  # Past this many nodes, shapes would take longer than the whole picture.


class Swatch(NamedTuple):
    """An entry of the legend."""

    sample: str
    ink: str
    fill: str
    meaning: str = ""


def dot(
    item: GrapplerItem,
    after: GrapplerItem | None = None,
    verdict: Verdict | None = None,
    changed_only: bool = False,
) -> str:
    """Graphviz source. A large graph is collapsed, and of a large pair only the changes show."""
    return Drawing(Scene(Comparison(item, after, verdict), changed_only)).dot()


def svg(
    item: GrapplerItem,
    after: GrapplerItem | None = None,
    verdict: Verdict | None = None,
    changed_only: bool = False,
) -> str:
    """The picture that `dot` describes, with each node's details as its tooltip."""
    return Drawing(Scene(Comparison(item, after, verdict), changed_only)).svg()


def _text(text: str, colour: str = _INK, size: int = 11, bold: bool = False) -> str:
    """The only way by which a user's text enters a label."""
    # Graphviz expands \N and its kin even in an HTML-like label.
    escaped = html.escape(printable(text)).replace("\\", "\\\\") or " "
    content = f"<b>{escaped}</b>" if bold else escaped
    return f'<font color="{colour}" point-size="{size}">{content}</font>'


def _cell(content: str, fill: str = "", more: str = "") -> str:
    return "<td" + (f' bgcolor="{fill}"' if fill else "") + f"{more}>{content}</td>"


def _table(rows: list[str], spacing: int = 0, padding: int = 1) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="{padding}">{body}</table>'


def _short_device(device: str) -> str:
    return shortened(device.replace("/device:", "/").lstrip("/") or device, _WIDTH)


class Drawing:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._ids = {box: f"n{index}" for index, box in enumerate(scene.boxes)}
        self._rows = [row for box in scene.boxes for row in box.rows]
        comparison = scene.comparison
        self._detailed = len(comparison.rows) <= _MAX_INFERRED
        devices = {
            entry.node.device for r in comparison.rows for entry in (r.before, r.after) if entry
        }
        self._devices = dict(zip(sorted(devices - {""}), cycle(_DEVICE_COLOURS)))

    def legend(self) -> list[Swatch]:
        """Explains the marks that this picture has, and no others."""
        scene, rows = self.scene, self._rows
        roles = {role for row in rows for role in row.entry.roles}
        statuses = {row.status for row in rows}
        keys = [Swatch(role, _WHITE, fill) for role, fill in ROLE_COLOURS.items() if role in roles]
        keys += [
            Swatch(f"{SIGNS[s]} {s}", *_STATUS_COLOURS[s]) for s in SIGNS if s and s in statuses
        ]
        if any(row.key == scene.comparison.diverging for row in rows):
            keys.append(Swatch("first to diverge", _WHITE, _ALARM))
        devices = sorted({row.entry.node.device for row in rows} - {""})[: len(_DEVICE_COLOURS)]
        keys += [
            Swatch(_short_device(name), _INK, self._devices[name], "device") for name in devices
        ]
        if any(box.kind == "group" for box in scene.boxes):
            keys.append(Swatch("n nodes", _INK, _GROUP_FILL, "collapsed"))
        kinds = {arrow.kind for arrow in scene.arrows}
        edges = [
            ("data" in kinds, "——", _INK, "data"),
            ("control" in kinds, "- - -", _INK, "control edge"),
            ("runner" in kinds, "· · · ·", ROLE_COLOURS["runner"], "run by a queue runner"),
            (any(a.label for a in scene.arrows if a.kind == "data"), ":1", _INK, "output port"),
            (any(scene.arrows.values()), "0, 1", _GREY, "input position"),
        ]
        return keys + [Swatch(sample, ink, _WHITE, text) for has, sample, ink, text in edges if has]

    def dot(self, legend: bool = True) -> str:
        lines = [
            "digraph grapple {",
            'graph [fontname="Arial" labelloc=t labeljust=l nodesep=0.3 ranksep=0.42 pad=0.15'
            " nslimit=20 mclimit=0.5]",
            'node [fontname="Arial" shape=box margin="0.14,0.07" height=0.3]',
            'edge [fontname="Arial" fontsize=10 arrowsize=0.7 labeldistance=1.9 labelangle=22]',
        ]
        for index, (scope, boxes) in enumerate(self._clusters().items()):
            nodes = [self._node(box) for box in boxes]
            if scope:
                label = _text(shortened(scope, _WIDTH), _GREY, 13, True)
                style = 'style="rounded,filled" color="#d5dae1" fillcolor="#fafbfc"'
                nodes = [
                    f"subgraph cluster{index} {{",
                    f"graph [label=<{label}> {style}]",
                    *nodes,
                    "}",
                ]
            lines += nodes
        lines += [self._edge(arrow, positions) for arrow, positions in self.scene.arrows.items()]
        if legend:
            lines.append(f"graph [label=<{self._heading()}>]")
        return "\n  ".join(lines) + "\n}\n"

    def svg(self, legend: bool = True) -> str:
        import pygraphviz

        graph = pygraphviz.AGraph(string=self.dot(legend))
        with _without_stderr():
            source = graph.draw(format="svg", prog="dot").decode()
        boxes = {name: box for box, name in self._ids.items()}

        def tooltip(match: re.Match[str]) -> str:
            box = boxes.get(match[1])
            return f"<title>{html.escape(self._tooltip(box))}</title>" if box else ""

        return re.sub(r"<title>([^<]*)</title>", tooltip, source[source.index("<svg") :])

    def _clusters(self) -> dict[str, list[Box]]:
        """In a collapsed picture, the boxes of one top scope share a frame."""
        boxes = self.scene.boxes
        if not any(box.kind == "group" and box.title.endswith("/") for box in boxes):
            return {"": boxes}
        scopes = [box.title.partition("/")[0] if box.rows else "" for box in boxes]
        sizes = Counter(scopes)
        clusters = defaultdict(list)
        for scope, box in zip(scopes, boxes):
            clusters[scope if 1 < sizes[scope] < len(boxes) else ""].append(box)
        return clusters

    def _heading(self) -> str:
        comparison, keys = self.scene.comparison, self.legend()
        title = f"{shortened(comparison.item.id, 60) or 'graph'}: {comparison.summary()}"
        parts = [_text(title, size=13, bold=True), *(_text(n, _GREY) for n in self.scene.notes)]
        filled = [key for key in keys if key.fill != _WHITE]
        cells = [
            _cell(_text(f"{k.meaning} {k.sample}".strip(), k.ink, 10, True), k.fill) for k in filled
        ]
        parts += [_table(["".join(cells[i : i + 7])], 3, 3) for i in range(0, len(cells), 7)]
        edges = [
            _text(key.sample, key.ink, 10, True) + _text(f" {key.meaning}    ", _GREY, 10)
            for key in keys
            if key.fill == _WHITE
        ]
        parts += ["".join(edges)] if edges else []
        return _table([_cell(part, more=' align="left"') for part in parts])

    def _node(self, box: Box) -> str:
        statuses = Counter(row.status for row in box.rows)
        status = next(iter(statuses)) if len(statuses) == 1 else "changed" if statuses else ""
        line, fill = _STATUS_COLOURS[status]
        roles = list(dict.fromkeys(role for row in box.rows for role in row.entry.roles))
        banners = [(" + ".join(roles), ROLE_COLOURS[roles[0]])] if roles else []
        shape, style, width = "box", "rounded,filled", 1.0
        if roles and not status:
            line, width = ROLE_COLOURS[roles[0]], 1.8
        if box.kind == "group":
            shape, style, fill = "box3d", "filled", fill if status else _GROUP_FILL
        elif box.kind == "runner":
            line, style = ROLE_COLOURS["runner"], "rounded,dotted,bold"
            banners = [("runner of", line)]
        elif box.kind == "missing":
            line, style, banners = _ALARM, "rounded,dashed", [("missing", _ALARM)]
        elif "queue" in roles:
            shape, style = "cylinder", "filled"
        if any(row.key == self.scene.comparison.diverging for row in box.rows):
            line, width = _ALARM, 3
            banners.insert(0, ("first to diverge", _ALARM))
        title = shortened(box.title, _WIDTH)
        rows = [_cell(_text(text, _WHITE, 10, True), colour) for text, colour in banners]
        rows.append(
            _cell(_text(f"{SIGNS[status]} {title}" if status else title, size=12, bold=True))
        )
        details = self._group_details(box, statuses) if box.kind == "group" else self._details(box)
        rows += [
            _cell(_text(shortened(text, _WIDTH + 8), ink, size)) for text, ink, size in details
        ]
        devices = sorted({row.entry.node.device for row in box.rows} - {""})
        rows += [
            _cell(_text(_short_device(device), size=9), self._devices[device])
            for device in devices[:_MAX_DETAILS]
        ]
        return (
            f'{self._ids[box]} [shape={shape} style="{style}" color="{line}" fillcolor="{fill}" '
            f"penwidth={width} label=<{_table(rows)}>]"
        )

    def _details(self, box: Box) -> list[tuple[str, str, int]]:
        if not box.rows:
            return []
        row = box.rows[0]
        entry = row.entry
        types, attrs = (entry.types, entry.attrs) if self._detailed else ("", [])
        details = [(f"{entry.node.op}  {types}".rstrip(), _INK, 11)]
        details += [(attr, _GREY, 10) for attr in attrs[:_MAX_DETAILS]]
        if not self.scene.side:  # The arrows show what became of the inputs.
            changes = [c for c in row.changes if not c.startswith(("inputs", "control inputs"))]
            details += [(c, _STATUS_COLOURS["changed"][0], 10) for c in changes[:_MAX_DETAILS]]
        return details + [(entry.problem, _ALARM, 10)] * bool(entry.problem)

    def _group_details(self, box: Box, statuses: Counter[str]) -> list[tuple[str, str, int]]:
        counts = Counter(row.entry.node.op for row in box.rows)
        ranked = sorted(counts, key=lambda op: (op in ("Const", "Identity"), -counts[op]))
        names = ", ".join(ranked[:3] + ["..."] * (len(ranked) > 3))
        details = [(counted(len(box.rows), "node"), _INK, 11), (names, _GREY, 10)]
        return details + [
            (f"{statuses[s]:,} {s}", _STATUS_COLOURS[s][0], 10) for s in SIGNS if s and statuses[s]
        ]

    def _tooltip(self, box: Box) -> str:
        if box.kind == "node" and self._detailed:
            line = line_of(box.rows[0])
            parts = [f"{line.name} = {line.call}", line.types, line.attrs, line.device]
            return "\n".join(
                shortened(p, 400) for p in (*parts, *line.changes, *line.problems) if p
            )
        names = [shortened(row.key[0], 200) for row in box.rows[:12]] or [printable(box.title)]
        return "\n".join(names + ["..."] * (len(box.rows) > 12))

    def _edge(self, arrow: Arrow, positions: list[int]) -> str:
        colour = _STATUS_COLOURS[arrow.status][0] if arrow.status else "#52606d"
        style = ""
        if arrow.kind == "control":
            style = " style=dashed arrowhead=empty"
        elif arrow.kind == "runner":
            colour, style = ROLE_COLOURS["runner"], ' style="dotted,bold" arrowhead=none'
        if arrow.label:
            style += f' label=" {arrow.label}" fontcolor="{colour}"'
        if positions:
            shown = ",".join(map(str, positions[:3])) + ",..." * (len(positions) > 3)
            style += f' headlabel="{shown}" labelfontsize=9 labelfontcolor="{_GREY}"'
        tail, head = self._ids[arrow.source], self._ids[arrow.target]
        if _hands_queue_to_enqueue(arrow):  # Laid out upwards, so that the elements flow down.
            tail, head, style = head, tail, " dir=back"
        return f'{tail} -> {head} [color="{colour}"{style}]'


def _hands_queue_to_enqueue(arrow: Arrow) -> bool:
    if (arrow.kind, arrow.source.kind, arrow.target.kind) != ("data", "node", "node"):
        return False
    source, target = arrow.source.rows[0].entry, arrow.target.rows[0].entry
    return "queue" in source.roles and "Tcomponents" in target.node.attrs


@contextmanager
def _without_stderr() -> Iterator[None]:
    """The Fontconfig inside Graphviz warns of every setting that is newer than it is."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)

"""A graph, or the difference of two, as one line per node."""

from collections.abc import Iterator
from typing import NamedTuple

from grapple.model.item import GrapplerItem
from grapple.reports.diff import SIGNS, Comparison, Row
from grapple.reports.outline import Key
from grapple.reports.text import printable, shortened
from grapple.verifier.verdict import Verdict

_MAX_ATTR = 100  # characters
_MAX_CHANGE = 240
_MAX_PADDING = 48  # A longer cell pushes its own line out, and not the whole column.


class Line(NamedTuple):
    """One node's cells, all printable. A function's heading has only a status and a name."""

    status: str
    name: str
    call: str = ""
    types: str = ""
    attrs: str = ""
    device: str = ""
    roles: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    diverges: bool = False


def listing(
    item: GrapplerItem,
    after: GrapplerItem | None = None,
    verdict: Verdict | None = None,
    changed_only: bool = False,
) -> str:
    """For a terminal. With `after`, lines start with `-` removed, `+` added or `~` changed."""
    comparison = Comparison(item, after, verdict)
    found = list(lines(comparison, changed_only))
    table = [(line.name, f"= {line.call}", line.types) for line in found if line.call]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _MAX_PADDING), default=0)
        for column in zip(*table)
    ]
    cells = iter(table)
    text = [f"# {printable(item.id) or 'graph'}: {comparison.summary()}"]
    for line in found:
        sign = "" if after is None else f"{SIGNS[line.status]} "
        if line.call:
            name, call, types = map(str.ljust, next(cells), widths)
            text.append(f"{sign}{name} {call}  {types}  {_remarks(line)}".rstrip())
        else:
            text += ["", f"{sign}{line.name}  {_remarks(line)}".rstrip()]
    return "\n".join(text)


def _remarks(line: Line) -> str:
    remarks = [
        line.attrs,
        line.device and f"on {line.device}",
        " ".join(f"[{role}]" for role in line.roles),
        "<< first to diverge" if line.diverges else "",
        "; ".join(line.problems) and f"!! {'; '.join(line.problems)}",
        "; ".join(line.changes) and f"# {'; '.join(line.changes)}",
    ]
    return "  ".join(filter(None, remarks))


def lines(comparison: Comparison, changed_only: bool = False) -> Iterator[Line]:
    """The graph's nodes, and then each function's under its heading."""
    changed_only = changed_only and comparison.after is not None

    def shown(rows: list[Row], diverging: Key | None) -> list[Line]:
        wanted = (row for row in rows if row.status or not changed_only or row.key == diverging)
        return [line_of(row, diverging) for row in wanted]

    yield from shown(comparison.rows, comparison.diverging)
    for function in comparison.functions:
        diverging = comparison.diverging_inside.get(function.name)
        if function.status or diverging or not changed_only:
            yield Line(function.status, printable(function.heading), changes=(*function.changes,))
            yield from shown(function.rows, diverging)


def line_of(row: Row, diverging: Key | None = None) -> Line:
    entry, node = row.entry, row.entry.node
    return Line(
        row.status,
        printable(node.name),
        printable(f"{node.op}({', '.join(node.input_names())})"),
        entry.types,
        " ".join(shortened(attr, _MAX_ATTR) for attr in entry.attrs),
        printable(node.device),
        tuple(entry.roles),
        tuple([shortened(change, _MAX_CHANGE) for change in row.changes]),
        tuple(map(printable, entry.problems)),
        row.key == diverging,
    )

"""The ops that a run needs and the reference engine lacks."""

from collections.abc import Iterator

from grapple import ops
from grapple.analysis.functions import Library, MissingOpError, unknown_op
from grapple.model.nodes import Node
from grapple.ops.forms import is_up_to_the_cpu, read_form


def name_all(nodes: list[Node], library: Library) -> MissingOpError | None:
    """One error for the missing ops of these nodes, and of the functions that they can call."""
    found: dict[str, tuple[Node, str]] = {}
    for node, function in _with_bodies(nodes, library):
        record = ops.find(node.op)
        if is_up_to_the_cpu(node.attrs, record) if record else node.op not in library.definitions:
            found.setdefault(node.op, (node, function))
    if not found:
        return None
    (node, function), *others = found.values()
    error = unknown_op(node, sorted(other.op for other, _ in others))
    return MissingOpError(f"in function {function!r}: {error}") if function else error


def _with_bodies(nodes: list[Node], library: Library) -> Iterator[tuple[Node, str]]:
    """Each node, with its function's name. A body with a missing op can't be decoded as a whole."""
    yield from ((node, "") for node in nodes)
    for name in library.used_by(nodes):
        for proto in library.definitions[name].node_def:
            record = ops.find(proto.op)
            if record is None or record.is_internal:
                yield Node(proto.name, proto.op, (), read_form(proto) if record else {}), name

"""An item as Python source. Each short form is used only where it reads back bit for bit."""

import base64
import math
import textwrap
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from grapple import expr, ops
from grapple.errors import GrappleError
from grapple.files.writing import serialize
from grapple.model import dtypes, tensors
from grapple.model.attrs import Function, ShapeAttr, decode_attrs, encode_attr
from grapple.model.dtypes import Array
from grapple.model.item import GrapplerItem
from grapple.model.nodes import count_nodes
from grapple.protos import AttrValue, NodeDef

M = TypeVar("M", bound=Message)

_MAX_NODES = 2_000  # to spell out
_MAX_ELEMENTS = 50_000  # to write as numbers, in one tensor
_MAX_CHARACTERS = 400_000
_MAX_PACKED_BYTES = 20_000_000  # before compression
_NO_SHORT_FORM = (GrappleError, ValueError, TypeError, OverflowError, text_format.Error)


def item_expression(item: GrapplerItem) -> str:
    """An expression that needs only `import grapple`, and gives an item equal to this one.

    It has a line per node. A large item is packed, and a huge one is only named.
    """
    try:
        arrays = [*item.tensor_feed().values(), *item.variables.values()]
        size = item.graph.ByteSize() + item.meta.ByteSize() + sum(a.nbytes for a in arrays)
        if size <= _MAX_PACKED_BYTES:
            for write in (_packed,) if item.assets else (_spelled_out, _packed):
                source = write(item)
                if source and len(source) <= _MAX_CHARACTERS:
                    return source
    except GrappleError as error:
        return f"{item!r}  # can't be written as code: {str(error)!r}"
    return f"{item!r}  # too large to write as code; use grapple.save"


def _packed(item: GrapplerItem) -> str:
    packed = base64.b64encode(zlib.compress(serialize(item))).decode()
    lines = [f'    "{packed[start : start + 92]}"' for start in range(0, len(packed), 92)]
    note = f"    # {len(item.graph.node):,} nodes, too large or too unusual to spell out"
    return "\n".join(["grapple.expr.unpack(", note, *lines, ")"])


def _spelled_out(item: GrapplerItem) -> str | None:
    graph = item.graph
    if count_nodes(graph) > _MAX_NODES:
        return None
    header = without(graph, "node")
    if header.library.function:
        header.library.ClearField("function")
        if not header.library.ListFields():
            header.ClearField("library")
    try:
        nodes = [_node(node) for node in graph.node]
        functions = [
            [one_line(without(function, "node_def")), *map(_node, function.node_def)]
            for function in graph.library.function
        ]
        given: dict[str, Any] = {
            "feed": array_literals(item.tensor_feed()),
            "fetch": list(item.fetch),
            "init": list(item.init_ops),
            "keep": list(item.keep_ops),
            "runners": [
                {f.name: v if isinstance(v, str) else list(v) for f, v in runner.ListFields()}
                for runner in item.queue_runners
            ],
            "variables": array_literals(item.variables),
            "meta": one_line(item.meta),
            "id": item.id,
        }
        given = {key: value for key, value in given.items() if value}
        if one_line(header) != expr.DEFAULT_HEADER:
            given["header"] = one_line(header)
        if expr.assemble(*nodes, functions=functions, **given) != item:
            return None  # Text can't hold an unknown field, for one.
    except _NO_SHORT_FORM:
        return None
    lines = [_row(node) for node in nodes]
    if functions:
        lines.append(
            _block("functions=[", (_block("[", map(_row, f), "],") for f in functions), "],")
        )
    for key, value in given.items():
        if isinstance(value, dict) and len(repr(value)) > 80:
            lines.append(_block(f"{key}={{", (f"{k!r}: {v!r}," for k, v in value.items()), "},"))
        else:
            lines.append(f"{key}={value!r},")
    return _block("grapple.expr.assemble(", lines, ")")


def _row(value: Any) -> str:
    return f"{value!r},"


def _block(opening: str, lines: Iterable[str], closing: str) -> str:
    return "\n".join([opening, *(textwrap.indent(line, "    ") for line in lines), closing])


def without(message: M, *fields: str) -> M:
    """A copy of a message, with these fields cleared."""
    copy = type(message)()
    copy.CopyFrom(message)
    for name in fields:
        copy.ClearField(name)
    return copy


def one_line(message: Message) -> str:
    return text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )


def _same(a: Message, b: Message) -> bool:
    return a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True)


def _node(node: NodeDef) -> Any:
    if node.HasField("experimental_debug_info") or node.HasField("experimental_type"):
        return one_line(node)
    record = ops.find(node.op)
    defaults = record.signature.defaults if record else {}
    attrs: dict[str, Any] = {key: ... for key in defaults if key not in node.attr}
    for key in sorted(node.attr):
        default = AttrValue()
        if key in defaults:
            encode_attr(defaults[key], default)
        if key not in defaults or not _same(default, node.attr[key]):
            attrs[key] = _attr(node.op, key, node.attr[key])
    row = [node.name, node.op, list(node.input), attrs, node.device]
    while len(row) > 2 and not row[-1]:
        row.pop()
    return tuple(row)


def _attr(op_name: str, key: str, proto: AttrValue) -> Any:
    with suppress(*_NO_SHORT_FORM):
        literal = _plain(decode_attrs({key: proto})[key])
        if _same(expr.literal_attr(op_name, key, literal), proto):
            return literal
    return {"text": one_line(proto)}


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return dtypes.name(value)
    if isinstance(value, np.ndarray):
        if value.nbytes > _MAX_PACKED_BYTES:
            raise ValueError("this tensor is stored as one value, and is too large to expand")
        return array_literal(value)
    if isinstance(value, ShapeAttr):
        return None if value.dims is None else list(value.dims)
    if isinstance(value, Function):
        return value.name
    if isinstance(value, tuple):
        return [_plain(element) for element in value]
    if isinstance(value, AttrValue):
        raise ValueError("this attr has no plain value")
    return _number(np.float32(value)) if isinstance(value, float) else value


def array_literals(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: array_literal(tensors.as_tensor(value)) for name, value in arrays.items()}


def _number(value: Any) -> float | str:
    """The fewest digits that tell the value from its neighbours in its own dtype."""
    if value.dtype.kind == "c":
        return repr(complex(value))
    number = float(value)
    if math.isnan(number):
        return "-nan" if math.copysign(1, number) < 0 else "nan"
    return float(str(value)) if math.isfinite(number) else repr(number)


def array_literal(array: Array) -> tuple[Any, ...]:
    """The arguments with which `expr.literal_array` gives this array."""
    dtype, shape = array.dtype, list(array.shape)
    filled = array.size == 0 or (array.size > 4 and tensors.is_uniform(array))
    if array.size > _MAX_ELEMENTS and not filled and dtype != dtypes.string:
        return dtypes.name(dtype), array.tobytes(), shape
    listed = array
    if filled:
        listed = (array.flat[:1] if array.size else tensors.zeros((1,), dtype)).reshape(())
    if dtypes.is_inexact(dtype):
        listed = np.array([_number(value) for value in listed.flat], object).reshape(listed.shape)
    literal: tuple[Any, ...] = (dtypes.name(dtype), listed.tolist(), *([shape] if filled else []))
    if tensors.fingerprint(expr.literal_array(*literal)) == tensors.fingerprint(array):
        return literal
    return dtypes.name(dtype), array.tobytes(), shape  # A NaN with a payload.

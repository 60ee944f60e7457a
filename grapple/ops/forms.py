"""All of a node but its name and its inputs. Few forms occur, so each is worked out only once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from grapple.errors import InvalidGraphError
from grapple.model.attrs import Attrs, ShapeAttr
from grapple.model.nodes import Node, Ports, encode_node
from grapple.ops.record import Op
from grapple.protos import NodeDef

_MAX_FORMS = 4096
_known: dict[tuple[Any, ...], "Form"] = {}


class Form:
    """An op with all its attrs. If they don't fit it, `problem` says why."""

    def __init__(self, record: Op, attrs: Attrs) -> None:
        self.record, self.attrs = record, attrs
        self.problem = ""
        self.ports: Ports = [], []
        signature = record.signature
        try:
            signature.check(attrs)
        except InvalidGraphError as error:
            self.problem = str(error)
        else:
            self.ports = signature.input_dtypes(attrs), signature.output_dtypes(attrs)

    @cached_property
    def kernel(self) -> Callable[..., Any]:
        return self.record.flat(self.record.kernel, self.attrs)

    @cached_property
    def proto(self) -> NodeDef:
        """The `source` of a node of this form, which spares it the encoding of its attrs."""
        proto = NodeDef()
        encode_node(Node("", self.record.name, (), self.attrs), proto)
        return proto


def form_of(record: Op, inputs: Sequence[Any], given: Attrs | None = None) -> Form:
    """The form that these inputs and attrs imply: see `Signature.deduce`."""
    key: list[Any] = [record]
    for x in inputs:
        key.append(tuple([element.dtype for element in x]) if type(x) is list else x.dtype)
    try:
        if given:
            for name, value in given.items():
                key += name, _attr_key(value)
    except _Unique:
        return Form(record, record.signature.deduce(inputs, given or {}))
    form = _known.get(tuple(key))
    if form is None:
        if len(_known) >= _MAX_FORMS:
            _known.clear()
        form = _known[tuple(key)] = Form(record, record.signature.deduce(inputs, given or {}))
    return form


class _Unique(Exception):
    """An attr holds a tensor or a function, which are too large to remember."""


def _attr_key(value: Any) -> Any:
    """Tells apart what Python takes for equal: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in (int, bool, str) or isinstance(value, np.dtype):
        return kind, value
    if kind in (tuple, list):
        return tuple(map(_attr_key, value))
    if kind is float:
        return value.hex()
    if kind is ShapeAttr:
        return kind, value.dims
    raise _Unique

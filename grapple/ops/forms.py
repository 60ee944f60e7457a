"""All of a node but its name and its inputs. Few forms occur, so each is worked out only once."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from grapple.errors import InvalidGraphError
from grapple.model.attrs import Attrs, ShapeAttr
from grapple.model.nodes import encode_form
from grapple.ops.record import Op

_MAX_FORMS = 8192
_known: dict[tuple[Any, ...], "Form"] = {}


class Form:
    """An op with all its attrs. If they don't suit it, `problem` says why."""

    __slots__ = ("_wire", "attrs", "fits", "kernel", "op", "ports", "problem", "record")

    def __init__(self, record: Op, attrs: Attrs, inputs: Sequence[Any] = ()) -> None:
        self.record, self.op, self.attrs = record, record.name, attrs
        self.problem = ""
        self.fits = False  # whether there is no problem, and the dtypes of `inputs` are right too
        self._wire = b""
        signature = record.signature
        try:
            signature.check(attrs)
        except InvalidGraphError as error:
            self.problem = str(error)
            return
        self.ports = signature.input_dtypes(attrs), signature.output_dtypes(attrs)
        flat = flatten(inputs) if signature.list_inputs else inputs
        self.fits = self.ports[0] == [x.dtype for x in flat]
        self.kernel = record.flat(record.kernel, attrs)

    @property
    def wire(self) -> bytes:
        """The bytes of a NodeDef of this form that has no name and no inputs."""
        if not self._wire:
            self._wire = encode_form(self.op, self.attrs)
        return self._wire


def flatten(inputs: Sequence[Any]) -> list[Any]:
    """From one entry per argument to one per port."""
    return [x for entry in inputs for x in (entry if type(entry) is list else (entry,))]


def form_of(record: Op, inputs: Sequence[Any], given: Attrs | None = None) -> Form:
    """The form that these inputs and attrs imply: see `Signature.deduce`."""
    key: tuple[Any, ...] = (record,)
    try:
        for x in inputs:
            key += (tuple([element.dtype for element in x]) if type(x) is list else x.dtype,)
        if given:
            key += (*given, *map(_attr_key, given.values()))
    except _Unique:
        return Form(record, record.signature.deduce(inputs, given or {}), inputs)
    form = _known.get(key)
    if form is None:
        if len(_known) >= _MAX_FORMS:
            _known.clear()
        form = _known[key] = Form(record, record.signature.deduce(inputs, given or {}), inputs)
    return form


class _Unique(Exception):
    """An attr holds a tensor or a function, which are too large to remember."""


def _attr_key(value: Any) -> Any:
    """Tells apart what Python takes for equal: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in (int, bool, str, NoneType) or isinstance(value, np.dtype):
        return kind, value
    if kind in (tuple, list):
        return kind, *map(_attr_key, value)
    if kind is float:
        return value.hex()
    if kind is ShapeAttr:
        return kind, _attr_key(value.dims)
    raise _Unique

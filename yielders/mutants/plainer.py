"""Every way to take one oddity out of a graph, such as an attr, a type or a second reader."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from grapple import ops
from grapple.errors import GrappleError
from grapple.model import dtypes
from grapple.model.dtypes import Array
from grapple.model.nodes import Node, Ref, parse_ref, with_attrs
from grapple.model.order import PLACEHOLDERS
from grapple.yielders.extraction import Recorded
from grapple.yielders.generator.menu import Menu
from grapple.yielders.mutants import attrs, constants, shapes
from grapple.yielders.mutants.draft import Draft, NoSite

Edit: TypeAlias = Callable[[Draft], object]


@cache
def _menu(without: tuple[str, ...] = ()) -> Menu:
    """No edit brings in bfloat16, which is slow to load."""
    return Menu(types=dtypes.NUMPYS, without=without)


def plainer(graph: Recorded, without: Iterable[str] = ()) -> Iterator[Recorded]:
    """Those that are valid and run, and gain none of these features."""
    menu = _menu(tuple(without))
    model = Draft(graph, menu, 0)
    edits = *_of_attrs(model), *_of_wiring(model), *_of_indices(model), *_of_data(model)
    return _edited(graph, menu, edits)


def with_smaller_sizes(graph: Recorded) -> Iterator[Recorded]:
    """For a part of a real model. Sizes that differed still do."""
    menu = _menu()
    sizes = {dim for x in constants.data(Draft(graph, menu, 0)).values() for dim in x.shape}
    free = [size for size in (4, 6, 8, 5, 9, 10, 12) if size not in sizes][:3]
    changes = ({old: new} for old in sorted(sizes, reverse=True) for new in free if old > 12)
    edits = (
        partial(shapes.map_sizes, sizes=change, spelled=spelled)
        for change in changes
        for spelled in (True, False)
    )
    return _edited(graph, menu, edits)


def _edited(graph: Recorded, menu: Menu, edits: Iterable[Edit]) -> Iterator[Recorded]:
    for edit in edits:
        draft, found = Draft(graph, menu, 0), None
        with suppress(GrappleError, NoSite), np.errstate(all="ignore"):
            edit(draft)
            found = draft.finish()
        if found is not None:
            yield found


def _put(nodes: list[Node], d: Draft) -> None:
    d.nodes |= {node.name: node for node in nodes}


def _set(values: dict[Ref, Array], d: Draft) -> None:
    for ref, value in values.items():
        d.set_leaf(ref, np.asarray(value))


def _of_attrs(d: Draft) -> Iterator[Edit]:
    yield attrs.other_layout
    for site in sorted(d.left_out):
        yield partial(attrs.write_out, site=site)
    for node in d.computing:
        for key, value in attrs.settings(node).items():
            for other in _usual(node, key, d.rank(node)):
                if other != value:
                    unpadded = {"explicit_paddings": ()} if value == "EXPLICIT" else {}
                    yield partial(_put, [with_attrs(node, **{key: other}, **unpadded)])
                    alike = [n for n in d.computing if n.op == node.op and n.attrs[key] == value]
                    if alike[1:] and alike[0] is node:
                        yield partial(_put, [with_attrs(n, **{key: other}) for n in alike])


def _usual(node: Node, key: str, rank: int) -> list[Any]:
    spec, value = ops.all_ops()[node.op].signature.attrs[key], node.attrs[key]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, str):
        return [word for word in spec.allowed or () if word != "EXPLICIT"]
    if key in attrs.WINDOWS:
        return [(1,) * len(value)]
    found = [] if spec.default is None else [spec.default]
    if spec.kind == "list(int)":
        return [tuple(x + rank * (x < 0) for x in value), *found]
    return [value + rank, *found] if spec.kind == "int" and value < 0 else found


def _of_wiring(d: Draft) -> Iterator[Edit]:
    for name in d.fetch:
        yield partial(_fetch_less, name)
        if d.nodes[parse_ref(name).node].op != "Identity" and parse_ref(name) in d.values:
            yield partial(_fetch_less, name, shown=parse_ref(name))
        if parse_ref(name).port:
            yield partial(_fetch_less, name, shown=Ref(parse_ref(name).node))
    uses = Counter([*(ref for n in d.nodes.values() for ref in n.inputs), *map(parse_ref, d.fetch)])
    for node in d.nodes.values():
        if node.controls or node.device:
            yield partial(_put, [replace(node, controls=(), device="")])
        for position, ref in enumerate(node.inputs):
            if ref.port:
                yield partial(Draft.rewire, node=node, position=position, ref=Ref(ref.node))
            if uses[ref] > 1 and ref in d.values:
                yield partial(_own_copy, node, position)
    for ref in d.feed:
        yield partial(shapes.declare_sizes if d.nodes[ref.node].op in PLACEHOLDERS else _unfed, ref)


def _fetch_less(name: str, d: Draft, shown: Ref | None = None) -> None:
    d.fetch.remove(name)
    if shown in d.values and shown is not None:
        d.show(shown)
    elif not d.fetch:
        raise NoSite


def _own_copy(node: Node, position: int, d: Draft) -> None:
    ref = node.inputs[position]
    is_constant = d.nodes[ref.node].op == "Const" and ref not in d.feed
    d.rewire(node, position, d.adopt(d.p.builder.leaf(d.values[ref].view(), is_constant)))


def _unfed(ref: Ref, d: Draft) -> None:
    del d.feed[ref]


def _images(d: Draft) -> dict[Ref, Array]:
    """The inputs and constants that have a batch, as a filter doesn't."""
    filters = {node.inputs[1] for node in d.computing if ops.family(node.op) == "conv"}
    return {ref: x for ref, x in d.leaves.items() if x.ndim > 3 and x.size and ref not in filters}


def _of_indices(d: Draft) -> Iterator[Edit]:
    leaves = constants.indices(d)
    wide = {ref: x.astype(np.int32) for ref, x in leaves.items() if x.dtype == dtypes.int64}
    yield partial(_set, wide)
    for ref, x in leaves.items():
        yield from [partial(_set, {ref: wide[ref]})] if ref in wide else []
        rank = max((d.rank(node) for node, _ in d.readers(ref)), default=1)
        yield from [partial(_set, {ref: x + (x < 0) * x.dtype.type(rank)})] * bool((x < 0).any())
        if x.shape == (4, 2) and x[[0, -1]].any():  # The input then has what the padding added.
            widths = [(0, 0)] * 3 + [x[-1].clip(0)]
            grown = {r: np.pad(v, widths, "wrap") for r, v in _images(d).items() if v.ndim == 4}
            yield partial(_set, {ref: x * np.array([[0], [1], [1], [0]], x.dtype), **grown})


def _of_data(d: Draft) -> Iterator[Edit]:
    leaves = constants.data(d)
    for dtype in dict.fromkeys(x.dtype for x in leaves.values() if x.dtype in dtypes.NUMBERS):
        yield partial(constants.retype, old=dtype, new=dtypes.float32)
    if any(not x.size for x in leaves.values()):
        yield partial(shapes.map_sizes, sizes={0: 2}, spelled=False)
    yield partial(_set, {ref: x[:1] for ref, x in _images(d).items()})
    for ref, x in leaves.items():
        readers = [node for node, _ in d.readers(ref)]
        beside = [d.values[r].shape for node in readers for r in node.inputs if r in d.values]
        full = max(beside, key=lambda shape: (len(shape), shape), default=())
        others = [full, full[-1:], x.shape[-1:]]
        if ref in d.feed and x.ndim == 4:  # As many channels as a filter takes.
            others += [(*x.shape[:3], y.shape[2]) for y in leaves.values() if y.ndim == 4]
        for shape in dict.fromkeys(others):
            yield from [partial(shapes.resize, ref=ref, shape=shape)] * (shape != x.shape)
        if ref not in d.feed and x.dtype in dtypes.REALS:
            with np.errstate(all="ignore"):
                tame = np.where(np.isfinite(x), x, 1.5).astype(x.dtype)
                changed = [y for y in (tame, np.abs(tame)) if not np.array_equal(x, y)]
            yield from (partial(_set, {ref: np.asarray(y)}) for y in changed)
            # A value that goes wrong when it is fed too is no oddity of the graph.
            yield from [partial(constants.switch_role, ref)] * bool(changed)

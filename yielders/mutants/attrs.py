"""Changes to attrs."""

import re
from typing import Any

import numpy as np

from grapple import ops
from grapple.model.attrs import Attrs
from grapple.model.nodes import Node, with_attrs
from grapple.yielders.generator.motifs.twins import shared_settings
from grapple.yielders.mutants.draft import Draft, NoSite

WINDOWS = ("strides", "dilations", "ksize", "ksizes", "rates")
_SAY_NOTHING = ("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "explicit_paddings")
_OTHER_LAYOUT = {"NHWC": "NCHW", "NCHW": "NHWC", "NDHWC": "NCDHW", "NCDHW": "NDHWC"}


def settings(node: Node) -> Attrs:
    """The attrs that say what a node computes, and that its inputs don't imply."""
    record = ops.find(node.op)
    own = shared_settings(record, node.attrs) if record else {}
    return {key: value for key, value in own.items() if key not in _SAY_NOTHING}


def respelled(axis: int, rank: int) -> int:
    return axis - rank if axis >= 0 else axis + rank


def _spatial(node: Node, rank: int) -> range:
    first = 2 if node.attrs.get("data_format", "").startswith("NC") else 1
    return range(first, first + rank - 2)


def other_value(d: Draft) -> None:
    node, key = d.pick((node, key) for node in d.computing for key in settings(node))
    old, new = node.attrs[key], _other(d, node, key)
    changed = {key: new}
    if "explicit_paddings" in node.attrs and key == "padding":
        spatial = _spatial(node, 4)
        pads = (d.p.integer(0, 1) * (i // 2 in spatial) for i in range(8))
        changed["explicit_paddings"] = tuple(pads) if new == "EXPLICIT" else ()
    alike = [n for n in d.computing if n.op == node.op and n.attrs[key] == old]
    for each in alike if d.p.flip(0.4) else [node]:
        d.put(with_attrs(each, **changed))


def _other(d: Draft, node: Node, key: str) -> Any:
    p, value, rank = d.p, node.attrs[key], d.rank(node)
    spec = ops.all_ops()[node.op].signature.attrs[key]
    if isinstance(value, bool):
        return not value
    if isinstance(value, np.dtype):
        return d.pick(t for t in spec.allowed or d.menu.weighted_dtypes if t in d.menu.dtype_set)
    if key == "equation":
        return _other_equation(d, value)
    if isinstance(value, str):
        return d.pick(word for word in spec.allowed or () if word != value)
    if isinstance(value, float):
        options = (0, 1, 0.5, 2, -value, value * 10, value / 10, spec.default or 3, *d.menu.numbers)
        return spec.convert(p.choice(options))
    if isinstance(value, int):
        if key.endswith("_mask"):
            return value ^ 1 << p.integer(0, max(rank - 1, 0))
        return p.choice((value + 1, value - 1, value * 2, 0, -1, *[respelled(value, rank)] * 2))
    if spec.kind != "list(int)":
        raise NoSite
    if key in WINDOWS:
        axes, size = _spatial(node, len(value)), p.choice((1, 2, 2, 3))
        chosen = axes if p.flip(0.75) else [d.pick(axes)]
        return tuple(size if i in chosen else old for i, old in enumerate(value))
    at = p.integer(0, max(len(value) - 1, 0))
    one = p.choice((respelled(value[at], rank), value[at] + 1, -1, 0)) if value else 0
    flipped = tuple(respelled(axis, rank) for axis in value)
    changed = (*value[:at], one, *value[at + 1 :])
    return p.choice((changed, changed, flipped, value[::-1], value[1:], (*value, one)))


def _other_equation(d: Draft, equation: str) -> str:
    """Two letters of one term change places, or the result has one less."""
    pair = d.pick(re.finditer(r"(?=(\w\w))", equation))
    before, after = equation[: pair.start()], equation[pair.start() + 2 :]
    return before + (pair[1][1] if "->" in before and d.p.flip(0.2) else pair[1][::-1]) + after


def write_out(d: Draft, site: tuple[str, str]) -> None:
    d.left_out.remove(site)
    d.put(with_attrs(d.nodes[site[0]]))


def left_out(d: Draft) -> None:
    """An attr takes its default by not being there, or is written out again."""
    registry = ops.all_ops()
    if d.left_out and d.p.flip():
        write_out(d, d.pick(sorted(d.left_out)))
        return
    sites = [(n, key) for n in d.computing for key in registry[n.op].signature.defaults]
    node, key = d.pick(site for site in sites if site[1] not in _SAY_NOTHING)
    d.put(with_attrs(node, **{key: registry[node.op].signature.defaults[key]}))
    d.left_out |= {(n.name, k) for n, k in (sites if d.p.flip(0.2) else [(node, key)])}


def other_layout(d: Draft) -> None:
    """Channels first for the whole graph, or channels last again."""
    laid_out = [n for n in d.computing if n.attrs.get("data_format") in _OTHER_LAYOUT]
    sample = d.pick(laid_out)
    rank, was_first = d.rank(sample), sample.attrs["data_format"].startswith("NC")
    if rank < 3:
        raise NoSite
    order = [0, *range(2, rank), 1] if was_first else [0, rank - 1, *range(1, rank - 1)]
    for node in laid_out:
        changed = {"data_format": _OTHER_LAYOUT[node.attrs["data_format"]]}
        for key in node.attrs.keys() & {*WINDOWS, "explicit_paddings"}:
            if node.attrs[key] and len(node.attrs[key]) % rank == 0:
                rows = np.reshape(node.attrs[key], (rank, -1))[order]
                changed[key] = tuple(rows.ravel().tolist())  # type: ignore[assignment]
        d.put(with_attrs(node, **changed))
    for ref, value in d.leaves.items():
        ends = [(ops.find(node.op), position) for node, position in d.readers(ref)]
        families = {record.family for record, position in ends if record and position}
        is_operand = any(record and record.has(ops.Trait.ELEMENTWISE) for record, _ in ends)
        if value.shape == (rank, 2) and "pad" in families:
            d.set_leaf(ref, value[order])
        elif value.ndim == rank and "conv" not in families:
            d.set_leaf(ref, np.ascontiguousarray(value.transpose(order)))
        elif value.ndim == 1 and is_operand and not was_first:
            d.set_leaf(ref, value.reshape(-1, *[1] * (rank - 2)))
        elif value.ndim == rank - 1 and is_operand and value.size == len(value):
            d.set_leaf(ref, value.ravel())

"""Changes to the shapes of the data. Nothing repairs a graph that no longer fits."""

from collections.abc import Mapping

import numpy as np

from grapple import ops
from grapple.model import dtypes
from grapple.model.nodes import Ref
from grapple.model.order import PLACEHOLDERS
from grapple.model.tensors import is_uniform
from grapple.ops import Trait
from grapple.ops.shapes import is_known
from grapple.yielders.mutants.constants import data, indices
from grapple.yielders.mutants.draft import Draft


def resize(d: Draft, ref: Ref, shape: tuple[int, ...]) -> None:
    """The values keep their signs, as one may be a variance, but no row repeats another."""
    old = d.values[ref]
    if shape == old.shape:
        return
    new = np.resize(old, shape) if old.size else d.p.values(shape, old.dtype, 0)
    if new.size > old.size > 0 and dtypes.is_inexact(old.dtype) and not is_uniform(old):
        new = np.asarray(new * d.p.uniform(shape, 0.5, 1.5, old.dtype))
    d.set_leaf(ref, new)


def map_sizes(d: Draft, sizes: Mapping[int, int], spelled: bool) -> None:
    for ref, value in data(d).items():
        resize(d, ref, tuple(sizes.get(dim, dim) for dim in value.shape))
    if spelled:  # A constant may spell a size out.
        for ref, value in indices(d).items():
            numbers = [sizes.get(x, x) if x > 1 else x for x in value.ravel().tolist()]
            d.set_leaf(ref, np.array(numbers, value.dtype).reshape(value.shape))


def _sizes(d: Draft) -> list[int]:
    return sorted({dim for value in data(d).values() for dim in value.shape})


def one_size(d: Draft) -> None:
    """All dimensions of one size change together, as they most likely have to match."""
    old = d.pick(_sizes(d))
    new = d.pick(n for n in (1, 1, 1, 2, 3, 0, old + 1, *_sizes(d)) if n != old)
    map_sizes(d, {old: new}, d.p.flip(0.4))


def no_elements(d: Draft) -> None:
    """One size becomes 0, wherever it stands."""
    old = d.pick(size for value in d.feed.values() for size in value.shape if size)
    map_sizes(d, {old: 0}, spelled=True)
    for ref, value in indices(d).items() if d.p.flip() else ():  # It may be part of a product.
        is_shape = any(node.op == "Reshape" for node, _ in d.readers(ref))
        if is_shape and value.ndim == 1 and value.size and value.all():
            d.set_leaf(ref, value * (np.arange(value.size) != d.p.integer(0, value.size - 1)))


def grouped(d: Draft) -> None:
    """A convolution gets twice the channels, in two groups."""
    kernels = (node.inputs[1] for node in d.computing if node.op in ("Conv2D", "Conv3D"))
    kernel = d.pick(ref for ref in kernels if ref in d.leaves)
    *window, depth, outputs = d.values[kernel].shape
    map_sizes(d, {size: 2 * size for size in (depth, outputs)}, spelled=False)
    resize(d, kernel, (*window, depth, 2 * outputs))


def refactored(d: Draft) -> None:
    """A Reshape moves a factor to another axis, and the operands beside its result follow."""
    node = d.pick(node for node in d.computing if node.op == "Reshape")
    old = d.values[Ref(node.name)].shape
    axes = range(len(old))
    source, factor = d.pick((i, f) for i in axes for f in (2, 3, 5) if old[i] % f == 0)
    new = list(old)
    new[source] //= factor
    new[d.pick(i for i in axes if i != source)] *= factor
    d.rewire(node, 1, d.adopt(d.p.constant(new, node.attrs["Tshape"])))
    beside = (ref for reader, _ in d.readers(Ref(node.name)) for ref in reader.inputs)
    for ref in [ref for ref in beside if ref in data(d) and d.values[ref].ndim <= len(old)]:
        shape = d.values[ref].shape
        sizes = (new[i] if shape[i] == old[i] else shape[i] for i in range(-len(shape), 0))
        resize(d, ref, tuple(sizes))


def equal_sizes(d: Draft) -> None:
    """Then a wrong axis still gives the right shape."""
    sizes = _sizes(d)
    new = d.pick(n for n in (2, 3, *sizes) if 1 < n < 7)
    map_sizes(d, {old: new for old in sizes if old > 1 or d.p.flip(0.3)}, d.p.flip(0.4))


def _inputs_like(d: Draft, ref: Ref) -> list[Ref]:
    alike = [r for r in d.feed if d.values[r].ndim == d.values[ref].ndim]
    return alike if ref in d.feed and d.p.flip(0.4) else [ref]


def one_axis(d: Draft) -> None:
    leaves = [ref for ref, value in data(d).items() if value.ndim]
    ref = d.pick(leaves + [ref for ref in leaves if ref in d.feed] * 2)
    shape = d.values[ref].shape
    axis = d.p.choice((0, len(shape) - 1, d.p.integer(0, len(shape) - 1)))
    old = shape[axis]
    new = d.pick(n for n in (1, 1, 1, 2, old * 2, old + 1, -(-old // 2)) if n != old)
    for each in _inputs_like(d, ref):
        was = d.values[each].shape
        size = was[axis] * 2 if new == old * 2 else new
        resize(d, each, (*was[:axis], size, *was[axis + 1 :]))


def other_rank(d: Draft) -> None:
    ref, size = d.pick(ref for ref in data(d) if ref in d.feed), d.p.choice((1, 2))
    way = d.p.integer(0, 4)
    for each in _inputs_like(d, ref):
        was = d.values[each].shape
        resize(d, each, ((size, *was), (*was, size), was[1:], was[:-1], ())[way])


def narrower_operand(d: Draft) -> None:
    """One operand of an elementwise op has to be broadcast: as a scalar, or along some axes."""
    ends = [(n, i) for n, i in d.edges if len(n.inputs) > 1 and ops.has(n.op, Trait.ELEMENTWISE)]
    node, position = d.pick(end for end in ends if np.size(d.values.get(Ref(end[0].name), 0)) > 1)
    ref, p = node.inputs[position], d.p
    ref = d.nodes[ref.node].inputs[0] if d.nodes[ref.node].op == "EnsureShape" else ref
    old, full = d.values[ref], d.values[Ref(node.name)].shape
    axis = p.choice((len(full) - 1, p.integer(0, len(full) - 1)))
    but_one = (*full[:axis], 1, *full[axis + 1 :])
    only_one = (*[1] * axis, full[axis], *[1] * (len(full) - 1 - axis))
    shapes = (), but_one, but_one, only_one, only_one[axis:], full[1:]
    shape = d.pick(shape for shape in shapes if shape != old.shape)
    if ref in d.leaves:
        resize(d, ref, shape)
    else:
        d.rewire(node, position, d.adopt(p.other(shape, old.dtype)))


def declare_sizes(ref: Ref, d: Draft) -> None:
    d.set_leaf(ref, d.values[ref], [False] * d.values[ref].ndim or [False])


def known_sizes(d: Draft) -> None:
    """Many a rewrite waits for static shapes."""
    inputs = [d.nodes[ref.node] for ref in d.feed if d.nodes[ref.node].op in PLACEHOLDERS]
    declare_sizes(Ref(d.pick(n for n in inputs if not is_known(n.attrs["shape"].dims)).name), d)


def unknown_sizes(d: Draft) -> None:
    """Or known ones again."""
    inputs = [ref for ref in d.feed if d.nodes[ref.node].op in PLACEHOLDERS]
    way = d.p.integer(0, 4)
    for ref in inputs if d.p.flip() else [d.pick(inputs)]:
        axes = range(d.values[ref].ndim)
        some = [d.p.flip() for _ in axes]
        ways = None, some, [not i for i in axes], [True] * len(axes), [False] * len(axes)
        d.set_leaf(ref, d.values[ref], ways[way])

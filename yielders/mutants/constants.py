"""Changes to the values, the ranks and the types of constants and inputs."""

import numpy as np

from grapple import ops
from grapple.model import dtypes
from grapple.model.dtypes import Array, DType
from grapple.model.nodes import Node, Ref, with_attrs
from grapple.ops.signature import Argument
from grapple.yielders.generator.motifs.twins import changed_constant
from grapple.yielders.mutants.attrs import respelled, settings
from grapple.yielders.mutants.draft import Draft, NoSite

_AXES = {"axis", "dim", "dimension", "split_dim", "squeeze_dims", "reduction_indices"}
_OTHER_DTYPES = dtypes.Group(
    *(dtypes.float32, dtypes.float16, dtypes.int32) * 3,
    *(dtypes.float64, dtypes.complex64, dtypes.uint8) * 2,
    *("bfloat16", dtypes.int64, dtypes.int8),
)


def argument(node: Node, position: int) -> Argument:
    inputs = ops.all_ops()[node.op].signature.inputs
    return [each for each in inputs for _ in range(each.length(node.attrs))][position]


def is_index(node: Node, position: int) -> bool:
    """Whether an input says where or how many, like an axis, and is no data."""
    if (record := ops.find(node.op)) is None or position >= len(node.inputs):
        return False
    taken = argument(node, position)
    allowed = record.signature.attrs[taken.type_attr].allowed if taken.type_attr else [taken.dtype]
    is_whole = all(t is not None and t.kind in "iu" for t in allowed or [None])
    return is_whole and not record.has(ops.Trait.ELEMENTWISE)


def indices(d: Draft) -> dict[Ref, Array]:
    """The leaves that are indices, or that a shape is put together from."""
    leaves = d.leaves
    has_floats = any(dtypes.is_inexact(x.dtype) for x in leaves.values())
    return {
        ref: x
        for ref, x in leaves.items()
        if x.dtype.kind == "i"
        if (has_floats and ref not in d.feed) or any(is_index(*end) for end in d.readers(ref))
    }


def data(d: Draft) -> dict[Ref, Array]:
    others = indices(d)
    return {ref: value for ref, value in d.leaves.items() if ref not in others}


def _set_with_equals(d: Draft, ref: Ref, value: Array, share: float) -> None:
    old = d.values[ref]
    equal = [r for r, x in d.leaves.items() if x.dtype == old.dtype and np.array_equal(x, old)]
    for each in equal if equal and d.p.flip(share) else [ref]:
        d.set_leaf(each, value)


def other_integers(d: Draft) -> None:
    ref, value = d.pick(indices(d).items())
    rank = max((d.rank(node) for node, _ in d.readers(ref)), default=1)
    _set_with_equals(d, ref, near_integers(d, value, rank), 0.5)


def special_integer(d: Draft) -> None:
    """One index becomes a number that ops and rewrites give a meaning of its own."""
    ref, at = d.pick((ref, at) for ref, x in indices(d).items() for at in range(min(x.size, 8)))
    value = d.values[ref].copy()
    value.flat[at] = d.pick(x for x in (-1, -1, 0, 1, 2) if x != value.flat[at])
    d.set_leaf(ref, value)


def other_end(d: Draft) -> None:
    """One node's axes are counted from the other end, or those of all nodes that have the same."""
    axes: list[tuple[Node, str | int, Array]] = []
    for node in d.computing:
        axes += [(node, key, np.asarray(x)) for key, x in settings(node).items() if key in _AXES]
    for node, i in d.edges:
        if is_index(node, i) and argument(node, i).name in _AXES:
            axes.append((node, i, d.values[node.inputs[i]]))
    node, _, old = chosen = d.pick(axes)
    rank = max(d.rank(node), np.ndim(d.values.get(Ref(node.name), 0)))
    new = np.where(old < 0, old + rank, old - rank)
    alike = [site for site in axes if np.array_equal(site[2], old)]
    for node, where, was in alike if d.p.flip(0.4) else [chosen]:
        if isinstance(where, str):
            d.put(with_attrs(node, **{where: tuple(new.tolist()) if new.ndim else int(new)}))
        else:
            d.rewire(node, where, d.adopt(d.p.constant(new, was.dtype)))


def near_integers(d: Draft, value: Array, rank: int) -> Array:
    p, flat, roll = d.p, value.ravel().tolist(), d.p.random()
    if not flat:
        raise NoSite
    at, other = p.integer(0, len(flat) - 1), p.integer(0, len(flat) - 1)
    if roll < 0.2:
        flat = [respelled(x, rank) if p.flip(0.7) else x for x in flat]
    elif roll < 0.4 and value.ndim == 1 and len(flat) > 1:
        flat[at], flat[other] = flat[other], flat[at]
        flat = p.shuffled(flat) if p.flip(0.3) else flat
    elif roll < 0.55 and value.ndim == 1:  # One element more, or less.
        longer = [*flat[:at], p.choice((1, 1, 0, flat[at] + 1)), *flat[at:]]
        flat = p.choice((longer, longer, flat[:at] + flat[at + 1 :]))
    elif roll < 0.65 and value.ndim and len(flat) > 1:  # The sum stays, as that of two pads.
        amount, beside = p.choice((1, flat[at])), min(at ^ 1, len(flat) - 1)
        flat[at] -= amount
        flat[beside] += amount
    else:
        whole = [int(x) for x in d.menu.numbers if x == int(x) and abs(x) < 64]
        flat[at] = p.choice((flat[at] + 1, flat[at] - 1, 0, 1, -1, flat[other], *whole[:2]))
    return np.array(flat).astype(value.dtype).reshape(-1 if value.ndim == 1 else value.shape)


def other_numbers(d: Draft) -> None:
    p, leaves = d.p, {r: x for r, x in data(d).items() if x.size and x.dtype in dtypes.NUMBERS}
    ref, value = d.pick(
        [item for item in leaves.items() if item[0] not in d.feed] or leaves.items()
    )
    roll = p.random()
    if roll < 0.25:
        changed = p.special(value.shape, value.dtype).value
    elif roll < 0.35:
        changed = p.values(value.shape, value.dtype, 3)
    elif roll < 0.45 and d.menu.numbers:
        changed = np.full(value.shape, p.choice(d.menu.numbers))
    elif roll < 0.6:
        changed = value * np.float64(p.choice((-1, -1, 2, 0.5, 10, 1e-3, 1e3)))
    elif roll < 0.7:
        changed = np.where(np.arange(value.size) == p.integer(0, value.size - 1), -1, 1)
        changed = changed.reshape(value.shape) * value
    elif roll < 0.8:
        changed = np.where(np.isfinite(value) & (value != 0), np.abs(value), 1.5)
    elif roll < 0.88:  # Another constant's, or just past it.
        source = d.pick(x for x in leaves.values() if x.dtype == value.dtype)
        changed = np.resize(source, value.shape) + p.choice((0, 1, -1)) * np.float64(1)
    else:
        changed = changed_constant(p, value)
    _set_with_equals(d, ref, np.asarray(changed).astype(value.dtype), 0.3)


def other_rank(d: Draft) -> None:
    """A constant with or without axes of size 1, or as large as what it is used with."""
    p, leaves = d.p, {ref: x for ref, x in d.leaves.items() if x.size}
    constants = [item for item in leaves.items() if item[0] not in d.feed]
    fluid = data(d)  # An op seldom takes an axis or a permutation of another rank.
    likely = [item for item in constants if item[0] in fluid] if p.flip(0.75) else []
    ref, x = d.pick(likely or constants or leaves.items())
    beside = [d.values[r].shape for n, _ in d.readers(ref) for r in n.inputs if r in d.values]
    full = max(beside, key=len, default=())
    padded = (*[1] * (len(full) - x.ndim), *x.shape)
    squeezed = tuple(dim for dim in x.shape if dim != 1)
    shapes = [padded, padded, (1, *padded), (1, *padded), (1, *x.shape), (*x.shape, 1), squeezed]
    shapes += [(), (1,), full, p.broadcastable(full), *[full[-1:]] * (1 if x.ndim else 5)]
    shape = d.pick(shape for shape in shapes if shape != x.shape)
    changed = x.reshape(shape) if np.prod(shape) == x.size else np.resize(x, shape)
    if changed.size > x.size and dtypes.is_inexact(x.dtype) and p.flip(0.7):
        changed = np.asarray(changed * p.uniform(shape, 0.5, 1.5, x.dtype))
    same_kind = [r for r, y in leaves.items() if (y.dtype, y.shape) == (x.dtype, x.shape)]
    if changed.size == x.size and p.flip(0.35):
        for each in same_kind:
            d.set_leaf(each, leaves[each].reshape(shape))
    else:
        d.set_leaf(ref, changed)


def _takes(d: Draft, ref: Ref, dtype: DType) -> bool:
    for node, position in d.readers(ref):
        if (record := ops.find(node.op)) is None or not (key := argument(node, position).type_attr):
            return False
        if dtype not in (record.signature.attrs[key].allowed or dtypes.DATA):
            return False
    return True


def other_dtype(d: Draft) -> None:
    old = d.pick(x.dtype for x in data(d).values() if x.dtype in dtypes.NUMBERS)
    retype(d, old, d.pick(t for t in _OTHER_DTYPES if t != old and t in d.menu.dtype_set))


def retype(d: Draft, old: DType, new: DType) -> None:
    """All the data of one type, but for what an op takes only as it is."""
    leaves = data(d)
    changing = [ref for ref, x in leaves.items() if x.dtype == old and _takes(d, ref, new)]
    if not changing:
        raise NoSite
    for ref in changing:
        x = leaves[ref] if new.kind == "c" else leaves[ref].real
        if new.kind in "iu" and dtypes.is_inexact(old):
            x = np.nan_to_num(x.astype(np.float64) * (4 if ref in d.feed else 1))
            x = np.sign(x) * np.ceil(np.abs(x).clip(max=100))  # No divisor becomes a zero.
            x = np.abs(x) if new.kind == "u" else x
        elif new.kind == "c" and ref in d.feed:
            x = d.p.values(x.shape, new, 0)
        d.set_leaf(ref, np.asarray(x).astype(new))


def other_index_type(d: Draft) -> None:
    leaves = indices(d)
    ref = d.pick(leaves)
    new = dtypes.int64 if leaves[ref].dtype == dtypes.int32 else dtypes.int32
    for each in leaves if d.p.flip() else [ref]:
        if _takes(d, each, new):
            d.set_leaf(each, leaves[each].astype(new))


def other_role(d: Draft) -> None:
    switch_role(d.pick(d.leaves), d)


def switch_role(ref: Ref, d: Draft) -> None:
    """A constant becomes an input, or an input a constant."""
    d.redirect(ref, d.adopt(d.p.builder.leaf(d.values[ref].view(), constant=ref in d.feed)))

"""Operators that a law of arithmetic could cancel, merge or reorder, in each kind of number."""

from itertools import permutations

from grapple.model import dtypes
from grapple.yielders.generator.motifs.twins import sibling
from grapple.yielders.generator.motifs.walks import KINDS, either_way, member, step
from grapple.yielders.generator.operands import Picker
from grapple.yielders.generator.related_ops import KIN, PARTNERS, words
from grapple.yielders.generator.values import Value

_OPERATORS = words("AddV2*2 Sub*3 Mul*3 RealDiv*3 Maximum Minimum FloorMod*2 Pow")
_WRAPPING = (dtypes.uint8, dtypes.int8, dtypes.int32, dtypes.float32)
_CASTS = (
    *[(dtypes.float32, dtypes.int32), (dtypes.int32, dtypes.float32)] * 3,
    *permutations((dtypes.float16, dtypes.float32, dtypes.float64), 2),
    *permutations((dtypes.uint8, dtypes.int32, dtypes.int64), 2),
    (dtypes.float32, dtypes.bool_),
    (dtypes.uint8, dtypes.float32),
)
_AROUND_CASTS = (
    ("unary", words("Floor*2 Round Ceil Neg Abs Relu Square")),
    ("scale", words("Less Greater Equal LessEqual AddV2 Mul RealDiv Maximum")),
    ("reduce", words("Sum Mean Max ArgMax")),
    ("none", ("",)),
)
_WRAPPERS = words("Exp*3 Sqrt*3 Log*2 Neg*2 Square*2 Abs*2 Reciprocal Rsqrt Sigmoid Relu Floor")
_OUTER = words("Sub*4 RealDiv*4 AddV2*2 Mul*2 Greater*2 Maximum Pow")
_BETWEEN_TERMS = words("AddV2*4 Sub*2 Maximum Less Mul")
_UNDER_COMPARISONS = words("Sub*3 AddV2*2 Mul*2 RealDiv")
_EXPONENTS = (2, 2, 0.5, 0.5, 3, -1, 1.5, 4)


def nested(p: Picker) -> Value:
    """Two operators that could cancel or merge: (x / y) * y, (x % 6) % 4, Min(Max(x, a), b)."""
    x = _of_any_kind(p, 0.5)
    for _ in range(2):
        name = p.choice(_OPERATORS)
        first = member(p, (name,), x.dtype)
        second = first if p.flip(0.3) else member(p, PARTNERS[name], x.dtype)
        if first is None or second is None:
            continue
        shape = p.broadcastable(x.value.shape) if p.flip(0.3) else ()
        a = b = p.ordinary(shape, x.dtype) if p.flip(0.65) else p.other(x.value.shape, x.dtype)
        if p.flip(0.65 if a.constant else 0.3):
            b = p.special((), x.dtype, 0) if p.flip(0.2) else p.ordinary(shape, x.dtype)
        if name == "Pow" and dtypes.is_inexact(x.dtype):
            a, b = (p.constant(p.choice(_EXPONENTS), x.dtype) for _ in range(2))
        if p.flip(0.2) or (second.name in ("Maximum", "AddV2") and name == "Mul" and p.flip()):
            b = x
        if y := either_way(p, first.name, x, a):
            y = either_way(p, second.name, y, b) or y
            x = y if y.dtype == x.dtype else x
    return x


def distributed(p: Picker) -> Value:
    """Two terms with an operand in common, on the same side or not: a / c + b / c."""
    x = _of_any_kind(p, 0.6)
    inner = member(p, _OPERATORS, x.dtype)
    outer = member(p, _BETWEEN_TERMS, x.dtype)
    if inner is None or outer is None:
        return p.follow(x)
    shape = x.value.shape
    common = p.ordinary(shape if p.flip() else (), x.dtype) if p.flip() else p.other(shape, x.dtype)
    terms = [either_way(p, inner.name, y, common) or y for y in (x, p.fresh(shape, x.dtype))]
    return p.call(outer.name, *terms) or terms[0]


def compared(p: Picker) -> Value:
    """A comparison that a term could be moved across, were it not for wrapping: a - b > 0."""
    dtype = p.choice(_WRAPPING)
    x = p.fresh(dtype=dtype) if dtype in p.menu.dtype_set else p.start()
    name = p.counterpart(p.choice(_UNDER_COMPARISONS), x.dtype)
    y = either_way(p, name, x, p.other(x.value.shape, x.dtype)) or x
    bound = p.special((), y.dtype, 0) if p.flip() else p.ordinary((), y.dtype)
    return either_way(p, p.choice(("Less", *KIN["Less"])), y, bound) or y


def _of_any_kind(p: Picker, share: float) -> Value:
    dtype = p.choice(KINDS)
    return p.fresh(dtype=dtype) if dtype in p.menu.dtype_set and p.flip(share) else p.start()


def wrapped(p: Picker) -> Value:
    """A function or a difference as either operand: 1 - Exp(x), y // Sqrt(x), a - b > 0."""
    x = _of_any_kind(p, 0.35)
    inner = member(p, _OPERATORS if p.flip(0.3) else _WRAPPERS, x.dtype)
    outer = member(p, _OUTER, x.dtype)
    if inner is None or outer is None:
        return p.follow(x)
    y = (p.grow(inner, x) or [x])[0]
    name = p.choice(KIN.get(outer.name, (outer.name,))) if p.flip(0.35) else outer.name
    roll = p.random()
    if roll > 0.85:
        other = x
    elif roll < 0.45:
        other = p.special((), y.dtype, int(inner.name not in _OPERATORS) if p.flip(0.8) else None)
    else:
        other = (roll < 0.65 and sibling(p, y)) or p.other(y.value.shape, y.dtype)
    return p.call(name, *p.shuffled([y, other])) or y


def across_types(p: Picker) -> Value:
    """Arithmetic on both sides of a Cast between integers and floats, or between two widths."""
    options = [pair for pair in _CASTS if p.menu.dtype_set.issuperset(pair)]
    if not options:
        return p.follow(p.start())
    source, target = p.choice(options)
    x = p.fresh(dtype=source)
    for family, names in p.choice(_AROUND_CASTS), ("", ()), p.choice(_AROUND_CASTS):
        if not family:
            x = p.call("Cast", x, DstT=target) or x
        elif record := member(p, names, x.dtype):
            y = step(p, family, record, [x]) or x
            x = y if y.dtype == x.dtype else x
    return (p.flip(0.3) and p.call("Cast", x, DstT=source)) or x

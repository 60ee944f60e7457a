"""What the generator may use, and how often it reaches for each op and dtype."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from grapple import ops
from grapple.errors import GrappleError
from grapple.model import dtypes
from grapple.model.dtypes import DType
from grapple.ops import Op, Trait

# The ops that each feature brings along.
FEATURES: dict[str, tuple[str, ...]] = {
    "special-values": (),
    "unknown-dims": (),
    "inner-feeds": (),
    "control-edges": (),
    "devices": (),
    "patterns": (),
    "assertions": ("Assert", "NoOp", "LessEqual", "Abs", "All", "Less", "LogicalNot"),
    "variables": ("NoOp", "Neg", "AddV2", "Mul"),
    "random": ("RandomUniform", "RandomStandardNormal"),
    "queues": ("AddV2",),
    "conditionals": (),
    "loops": ("AddV2", "Less"),
    "functions": (),
    "unseeded-random": ("RandomUniform", "RandomStandardNormal"),
}
DEFAULT_FEATURES = tuple(name for name in FEATURES if name != "unseeded-random")
_ADD_NO_OPS = DEFAULT_FEATURES[:6]

# Rewrites are written for some ops far more often than for others.
_WEIGHTS = {
    12: "AddV2 Sub Mul RealDiv",
    7: "Neg Transpose Reshape Cast MatMul ConcatV2 Relu Sum Square Sqrt Pow",
    4: """Add AddN Div Abs Exp Log Reciprocal Rsqrt Maximum Minimum FloorDiv Max Min Mean Identity
        BiasAdd Conv2D Split Pack Unpack Slice StridedSlice Pad Tile ExpandDims Squeeze Select
        SelectV2 Less Greater LessEqual GreaterEqual Equal NotEqual LogicalNot LogicalAnd LogicalOr
        Sigmoid Tanh Softmax LeakyRelu Relu6 ArgMax ArgMin ReverseV2 Floor Sign FloorMod Conj""",
    2: """Shape Size Prod GatherV2 BroadcastTo Fill ZerosLike OnesLike SquaredDifference Elu Round
        Ceil Log1p Expm1 BatchMatMulV2 FusedBatchNormV3 MaxPool AvgPool DepthwiseConv2dNative
        ConjugateTranspose ClipByValue DivNoNan MulNoNan Xdivy TruncateDiv LogSoftmax All Any
        Bitcast Cumsum SplitV PadV2 TopKV2 IdentityN StopGradient Sin Cos""",
}
_WEIGHT = {name: weight for weight, names in _WEIGHTS.items() for name in names.split()}
_DTYPE_WEIGHTS = {
    dtypes.float32: 105,
    dtypes.int32: 36,
    dtypes.float64: 13,
    dtypes.float16: 8,
    dtypes.int64: 7,
    dtypes.bfloat16: 4,
    dtypes.complex64: 13,
    dtypes.bool_: 4,
    dtypes.uint8: 6,
    dtypes.int8: 2,
    dtypes.complex128: 2,
}


class Menu:
    """With `op_names` and no `features`, only the features that add no other ops are on."""

    def __init__(
        self,
        op_names: Iterable[str] | None = None,
        types: Iterable[Any] | None = None,
        features: Iterable[str] | None = None,
    ) -> None:
        chosen = None if op_names is None else _names(op_names)
        if features is None:
            features = DEFAULT_FEATURES if chosen is None else _ADD_NO_OPS
        self.features = frozenset(_names(features))
        for feature in sorted(self.features - FEATURES.keys()):
            raise GrappleError(f"unknown feature {feature!r}; choose from {', '.join(FEATURES)}")
        self.dtypes = dtypes.DATA if types is None else tuple(map(dtypes.as_dtype, _names(types)))
        self.dtype_set = frozenset(self.dtypes)
        self.records = {record.name: record for record in _records(chosen)}
        self.allowed = {"Identity", *self.records}
        self.allowed.update(name for feature in self.features for name in FEATURES[feature])
        self.by_dtype: dict[DType, list[Op]] = {}  # each op as many times as its weight
        for record in self.records.values():
            for dtype in self.dtypes_of(record):
                self.by_dtype.setdefault(dtype, []).extend([record] * _WEIGHT.get(record.name, 1))
        usable = [dtype for dtype in self.dtypes if dtype in self.by_dtype]
        if not usable:
            raise GrappleError("none of these ops takes any of these dtypes")
        self.weighted_dtypes = [t for t in usable for _ in range(_DTYPE_WEIGHTS.get(t, 1))]
        self.ops = [record for record in self.records.values() if self.dtypes_of(record)]
        self.structural = {
            dtype: [record for record in records if not record.has(Trait.ELEMENTWISE)]
            for dtype, records in self.by_dtype.items()
        }
        self.unary = self._narrowed(1)
        self.binary = self._narrowed(2)

    def dtypes_of(self, record: Op) -> list[DType]:
        return list(filter(self.dtype_set.__contains__, main_dtypes(record)))

    def _narrowed(self, arity: int) -> dict[DType, list[Op]]:
        return {
            dtype: [
                r
                for r in records
                if r.has(Trait.ELEMENTWISE)
                and len(r.signature.inputs) == arity
                and not r.signature.list_inputs
            ]
            for dtype, records in self.by_dtype.items()
        }


@cache
def main_dtypes(record: Op) -> Collection[DType]:
    """In order. As a dict, since telling two dtypes apart takes NumPy longer than hashing one."""
    return dict.fromkeys(record.signature.main_dtypes())


@cache
def siblings(record: Op) -> list[Op]:
    """The other ops of its file that take the same arguments: what a pattern is a near miss of."""
    found = [
        other
        for other in _records(None)
        if other is not record and _outline(other) == _outline(record)
        if other.has(Trait.ELEMENTWISE) or other.make is record.make or other.infer is record.infer
    ]
    return [other for other in found for _ in range(_WEIGHT.get(other.name, 1))]


@cache
def _outline(record: Op) -> tuple[Any, ...]:
    signature = record.signature
    inputs = [(a.type_attr == "T", a.is_list) for a in signature.inputs]
    required = {k for k, a in signature.attrs.items() if a.default is None and a.kind != "type"}
    return inputs, required, len(signature.outputs), record.has(Trait.ELEMENTWISE)


def _names(names: Iterable[Any]) -> list[Any]:
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


def _records(names: list[str] | None) -> list[Op]:
    registry = ops.all_ops()
    if names is None:
        # TensorFlow's internal ops are what Grappler writes. Random ops are a feature.
        usual = [n for n, r in registry.items() if r.make and r.pure and not r.is_internal]
        return [registry[name] for name in sorted(usual)]
    for name in names:
        if name not in registry:
            raise GrappleError(f"unknown op {name!r}")
        if registry[name].make is None and name not in ("Const", "Placeholder"):
            raise GrappleError(f"op {name!r} comes with a feature, and can't be chosen by name")
    return [registry[name] for name in sorted(set(names)) if registry[name].make]

"""Which ops belong together. A rewrite for one is often stretched, wrongly, to its kin."""


def words(text: str) -> tuple[str, ...]:
    """Names to choose from, where `Mul*3` counts three times."""
    parts = (word.partition("*") for word in text.split())
    return tuple(name for name, _, times in parts for _ in range(int(times or 1)))


_GROUPS = """
    RealDiv Div FloorDiv TruncateDiv DivNoNan Xdivy
    Mul MulNoNan
    AddV2 Add
    FloorMod TruncateMod Mod
    Less LessEqual Greater GreaterEqual Equal NotEqual
    Maximum Minimum
    LeftShift RightShift
    Floor Ceil Round Rint
    Relu Relu6 LeakyRelu Elu Selu Softplus
    Sigmoid Tanh
    Sqrt Rsqrt
    Exp Expm1
    Log Log1p
    Sum Mean Prod Max Min EuclideanNorm
    ArgMax ArgMin
    Cumsum Cumprod
    Softmax LogSoftmax
    MatMul BatchMatMulV2
    Conv2D DepthwiseConv2dNative
    MaxPool AvgPool
    Pad PadV2 MirrorPad
    Slice StridedSlice
    Split SplitV Unpack
    ConcatV2 Pack
    Gather GatherV2
    Transpose ConjugateTranspose
    Select SelectV2
    Tile BroadcastTo
    SpaceToDepth DepthToSpace
"""
KIN = {
    name: tuple(other for other in group if other != name)
    for group in map(words, _GROUPS.splitlines())
    for name in group
}

# What takes an op's place, for each kind of dtype.
_INTEGER_OPS = {
    "RealDiv": words("Div*3 TruncateDiv*2 FloorDiv*3"),
    "Exp": words("Invert Sign"),
    "Sqrt": words("Cast"),
    "Pow": words("Pow*2 LeftShift RightShift BitwiseAnd BitwiseOr BitwiseXor"),
}
COUNTERPARTS = {
    "i": _INTEGER_OPS,
    "u": _INTEGER_OPS,
    "c": {
        "Transpose": words("Transpose ConjugateTranspose"),
        "Relu": words("Conj*2 Real Imag"),
        "Abs": words("ComplexAbs"),
        "Pad": words("Pad ConjugateTranspose"),
    },
    "b": {
        "Neg": words("LogicalNot"),
        "Mul": words("LogicalAnd"),
        "AddV2": words("LogicalOr"),
        "Sub": words("Equal NotEqual"),
        "Sum": words("All Any"),
    },
}

# Besides its inverse and itself, what cancels an op or merges with it.
PARTNERS = {
    "AddV2": words("Sub*3 Mul Less"),
    "Sub": words("AddV2*3 Less Greater Equal Mul"),
    "Mul": words("RealDiv*3 Maximum*2 AddV2 Less FloorMod"),
    "RealDiv": words("Mul*3 AddV2"),
    "Maximum": words("Minimum*3 Greater"),
    "Minimum": words("Maximum*3 Less"),
    "FloorMod": words("FloorMod*2 RealDiv"),
    "Pow": words("Pow*2 Mul"),
    "Cast": words("Cast*2 Less Greater Equal AddV2 Mul Sum"),
    "Relu": words("ClipByValue*2 Minimum Maximum Relu6"),
    "ClipByValue": words("Relu Minimum Maximum"),
    "Floor": words("Cast"),
    "Ceil": words("Cast"),
    "Round": words("Cast"),
    "ConcatV2": words("Slice*3 StridedSlice GatherV2 Split"),
    "Pack": words("Unpack*2 StridedSlice GatherV2 Sum"),
    "Pad": words("Slice StridedSlice PadV2 Conv2D*2 MaxPool*2 AvgPool"),
    "Tile": words("Slice Sum Mean"),
    "BroadcastTo": words("Sum Slice Mean"),
    "ExpandDims": words("Squeeze*3 Sum Reshape"),
    "Transpose": words("MatMul*3 BatchMatMulV2 Sum Reshape"),
}

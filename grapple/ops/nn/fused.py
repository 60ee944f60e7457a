"""The ops that Grappler fuses others into. Each is computed as the chain that it replaces.

We run every chain that Grappler emits on a CPU. Without oneDNN, TensorFlow has kernels for only
some of them, and the recipes of `_FusedMatMul` and `_FusedConv2D` keep to those.
"""

from collections.abc import Callable
from typing import Any

from grapple.model import dtypes
from grapple.model.attrs import Attrs
from grapple.model.dtypes import Array, DType, Group
from grapple.model.tensors import Shape
from grapple.ops.nn import batch_norm, chains, convolution, epilogues, windows
from grapple.ops.nn.activations import SLOPES
from grapple.ops.nn.chains import Step
from grapple.ops.nn.epilogues import ONEDNN_FLOATS, RECTIFIERS, Function, Names, find_step
from grapple.ops.nn.windows import Ints, Sliding
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.sampling import Draw, Sample
from grapple.ops.shapes import Static, same_shape
from grapple.ops.signature import Attr, choice

_ARGS = "args: num_args * T"
_MATMUL_ACTIVATIONS = (*RECTIFIERS, "Tanh", "Sigmoid")


def _contraction(
    name: str, arguments: str, first: str, adapt: Callable[[Function], Function], **fields: Any
) -> None:
    """Registers the op `first`, followed by `fused_ops`.

    `adapt` turns a function of two inputs, `args`, `fused_ops` and the steps' attrs into one that
    asks the record for the attrs that this op has.
    """

    def over_steps(function: Function) -> Function:
        return adapt(lambda x, *rest: function(x, epilogues.steps_of(first, *rest)))

    def infer(x: Static, second: Static, _: object, __: Names, attrs: Attrs) -> Shape:
        record = find_step(first)
        assert record.infer is not None
        shape: Shape = record.bind(record.infer, attrs)(x, second)
        return shape

    op(
        name,
        arguments,
        num_args=Attr("int", minimum=0),
        fused_ops=Attr("list(string)", ()),
        epsilon=0.0001,
        leakyrelu_alpha=0.2,
        infer=adapt(infer),
        noise=over_steps(lambda x, steps: chains.noise(x, steps, steps[0].attrs["T"])),
        defined=over_steps(epilogues.defined),
        **fields,
    )(over_steps(chains.run))


def _adapt_matmul(function: Function) -> Function:
    def call(
        *inputs: Any,
        transpose_a: bool,
        transpose_b: bool,
        fused_ops: Names,
        epsilon: float,
        leakyrelu_alpha: float,
        T: DType,
    ) -> Any:
        attrs = {"transpose_a": transpose_a, "transpose_b": transpose_b, "data_format": "NHWC"}
        return function(
            *inputs, fused_ops, dict(attrs, epsilon=epsilon, alpha=leakyrelu_alpha, T=T)
        )

    return call


def _with_epilogue(d: Draw, plain: Sample, channels: int, activations: Names) -> Sample:
    names = ("BiasAdd", d.choice(activations)) if d.flip(0.7) else ("BiasAdd",)
    attrs = {**plain.attrs, "leakyrelu_alpha": d.choice(SLOPES)}
    return Sample(*plain.inputs, [d.tensor((channels,))], fused_ops=names, **attrs)


def _make_matmul(d: Draw) -> Sample:
    a, channels = d.operand(2, empty=False), d.size()
    flip_a, flip_b = d.flip(0.2), d.flip(0.3)
    inner = a.shape[not flip_a]
    b = d.tensor((channels, inner) if flip_b else (inner, channels))
    plain = Sample(a, b, transpose_a=flip_a, transpose_b=flip_b)
    return _with_epilogue(d, plain, channels, _MATMUL_ACTIVATIONS)


def _epilogue_needs_onednn(args: list[Static], names: Names, own: Names) -> bool:
    """`own` are the steps that TensorFlow's own kernel can fuse. Its bias must be a vector."""
    return not set(names) <= set(own) or any(x.rank not in (1, None) for x in args)


def _matmul_needs_onednn(a: Static, b: Static, args: list[Static], *, fused_ops: Names) -> bool:
    return _epilogue_needs_onednn(args, fused_ops, ("BiasAdd", *_MATMUL_ACTIVATIONS))


_contraction(
    "_FusedMatMul",
    f"a: T, b: T, {_ARGS} -> product: T",
    "MatMul",
    _adapt_matmul,
    transpose_a=False,
    transpose_b=False,
    T=Group(dtypes.float32, dtypes.HALVES),
    make=_make_matmul,
    onednn=_matmul_needs_onednn,
)


def _convolution_attrs(sliding: Sliding, epsilon: float, alpha: float, dtype: DType) -> Attrs:
    return {**sliding._asdict(), "epsilon": epsilon, "alpha": alpha, "T": dtype}


def _adapt_conv2d(function: Function) -> Function:
    def call(
        *inputs: Any,
        strides: Ints,
        padding: str,
        data_format: str,
        explicit_paddings: Ints,
        dilations: Ints,
        fused_ops: Names,
        epsilon: float,
        leakyrelu_alpha: float,
        T: DType,
    ) -> Any:
        sliding = Sliding(strides, padding, data_format, explicit_paddings, dilations)
        attrs = _convolution_attrs(sliding, epsilon, leakyrelu_alpha, T)
        return function(*inputs[:-1], fused_ops, attrs)  # Only a GPU has use for `host_args`.

    return call


def _conv2d_needs_onednn(*inputs: Any, fused_ops: Names, data_format: str) -> bool:
    own = ("BiasAdd", "FusedBatchNorm", *RECTIFIERS)
    return windows.channels_first(data_format) or _epilogue_needs_onednn(inputs[2], fused_ops, own)


def _make_conv2d(d: Draw) -> Sample:
    plain = convolution.draw_convolution(d, d.operand(4, empty=False))
    channels = plain.inputs[1].shape[3]
    fused = _with_epilogue(d, plain, channels, RECTIFIERS)
    args, attrs = fused.inputs[2], fused.attrs
    if d.flip(0.3):
        args = batch_norm.draw_statistics(d, channels, d.dtype)
        attrs["fused_ops"] = ("FusedBatchNorm", *attrs["fused_ops"][1:])
        attrs["epsilon"] = batch_norm.draw_epsilon(d)
    return Sample(*plain.inputs, args, [], num_args=len(args), **attrs)


_contraction(
    "_FusedConv2D",
    "input: T, filter: T, args: TArgs, host_args: num_host_args * float32 -> output: T",
    "Conv2D",
    _adapt_conv2d,
    T=(dtypes.float32, dtypes.float64),
    TArgs=Attr("list(type)", minimum=1),
    num_host_args=Attr("int", 0, minimum=0),
    filter_format=choice("HWIO", default="HWIO"),
    use_cudnn_on_gpu=True,
    make=_make_conv2d,
    onednn=_conv2d_needs_onednn,
    **convolution.ATTRS_2D,
)


def _adapt_depthwise(function: Function) -> Function:
    def call(
        *inputs: Any,
        strides: Ints,
        padding: str,
        data_format: str,
        dilations: Ints,
        fused_ops: Names,
        epsilon: float,
        leakyrelu_alpha: float,
        T: DType,
    ) -> Any:
        sliding = Sliding(strides, padding, data_format, (), dilations)
        attrs = _convolution_attrs(sliding, epsilon, leakyrelu_alpha, T)
        return function(*inputs, fused_ops, attrs)

    return call


def _make_depthwise(d: Draw) -> Sample:
    plain = convolution.make_depthwise(d, explicit=False)
    depth, multiplier = plain.inputs[1].shape[2:]
    return _with_epilogue(d, plain, depth * multiplier, ("Relu", "Relu6", "Elu"))


_contraction(
    "_FusedDepthwiseConv2dNative",
    f"input: T, filter: T, {_ARGS} -> output: T",
    "DepthwiseConv2dNative",
    _adapt_depthwise,
    T=ONEDNN_FLOATS,
    padding=windows.PADDING,
    make=_make_depthwise,
    onednn=lambda *inputs: True,
    **{key: convolution.ATTRS_2D[key] for key in ("strides", "data_format", "dilations")},
)


def _adapt_conv3d(function: Function) -> Function:
    def call(
        *inputs: Any,
        strides: Ints,
        padding: str,
        data_format: str,
        padding_list: Ints,
        dilations: Ints,
        fused_ops: Names,
        epsilon: float,
        leakyrelu_alpha: float,
        T: DType,
    ) -> Any:
        padding = "EXPLICIT" if padding_list else padding  # It holds a fused Pad.
        sliding = Sliding(strides, padding, data_format, padding_list, dilations)
        attrs = _convolution_attrs(sliding, epsilon, leakyrelu_alpha, T)
        return function(*inputs, fused_ops, attrs)

    return call


def _imported_conv3d(
    x: Static,
    filter: Static,
    _: object,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
) -> Shape:
    """Import overlooks `padding_list`."""
    return convolution.imported_3d_shape(
        x, filter, Sliding(strides, padding, data_format, (), dilations)
    )


def _make_conv3d(d: Draw) -> Sample:
    plain = convolution.draw_convolution(d, d.operand(5, empty=False))
    if plain.attrs["padding"] == "VALID" and d.flip(0.3):
        plain.attrs["padding_list"] = (0, 0, *[d.choice((0, 0, 1)) for _ in range(6)], 0, 0)
    return _with_epilogue(d, plain, plain.inputs[1].shape[4], (*RECTIFIERS, "Mish"))


_contraction(
    "_FusedConv3D",
    f"input: T, filter: T, {_ARGS} -> output: T",
    "Conv2D",  # Its functions work in any rank, and those of Conv3D take no explicit padding.
    _adapt_conv3d,
    T=ONEDNN_FLOATS,
    padding_list=windows.NO_INTS,
    make=_make_conv3d,
    onednn=lambda *inputs: True,
    imported=_imported_conv3d,
    **convolution.ATTRS_3D,
)

_HALF_COMPOSABLE = (
    *("Abs", "Ceil", "Cos", "Elu", "Exp", "Expm1", "Floor", "Inv", "Log", "Log1p", "Neg"),
    *("Reciprocal", "Relu", "Relu6", "Round", "Rsqrt", "Selu", "Sigmoid", "Sin", "Sqrt"),
    *("Square", "Tanh"),
)
_COMPOSABLE = (
    *_HALF_COMPOSABLE,
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Rint", "Sinh", "Tan"),
)


def composable(dtype: DType) -> Names:
    return _HALF_COMPOSABLE if dtype == dtypes.float16 else _COMPOSABLE


def _composed(names: Names, dtype: DType) -> list[Step]:
    require(names and set(names) <= set(composable(dtype)), f"can't compose {list(names)}")
    return [Step(find_step(name), (), {"T": dtype}) for name in names]


def _make_composition(d: Draw) -> Sample:
    x = d.operand()
    return Sample(x, op_names=[d.choice(composable(d.dtype)) for _ in range(d.integer(1, 3))])


@op(
    "_UnaryOpsComposition",
    "x: T -> y: T",
    T=(dtypes.float32, dtypes.float64, dtypes.float16),
    op_names=list[str],
    traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS,
    infer=same_shape,
    make=_make_composition,
    noise=lambda x, *, op_names, T: chains.noise(x, _composed(op_names, T), T),
    defined=lambda x, *, op_names, T: chains.defined(x, _composed(op_names, T)),
)
def unary_composition(x: Array, *, op_names: Names, T: DType) -> Array:
    return chains.run(x, _composed(op_names, T))

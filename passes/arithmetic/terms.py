"""What the arithmetic rules share: families of ops, common guards, and inputs for examples."""

from typing import Any

from grapple import ops
from grapple.expr import Expr, placeholder
from grapple.model import dtypes
from grapple.ops import Trait
from grapple.passes.engine.matching import Value

X, Y, Z = (placeholder(name, [2, 3]) for name in "xyz")
K, M, N = (placeholder(name, [2, 3], "int32") for name in "kmn")
POSITIVE = placeholder("p", value=[[0.25, 1.0, 2.0], [3.5, 0.75, 9.0]])
COMPLEX = placeholder("c", [2, 3], "complex64")


_ACTIVATIONS = frozenset({"Relu", "Relu6", "Elu", "Tanh", "Sigmoid"})


def is_integer(root: Value) -> bool:
    return root.dtype in dtypes.INTEGERS


def is_float(root: Value) -> bool:
    return root.dtype in dtypes.FLOATS


def is_real(root: Value) -> bool:
    """Complex identities fail at zeros, infinities and branch cuts, where real ones hold."""
    return root.dtype in dtypes.REALS


def may_fuse(value: Value) -> bool:
    """Whether this is the activation of a layer, which fusion wants to find where it is."""
    if value.op not in _ACTIVATIONS:
        return False
    source = value.inputs[0]
    if source.op in ("Add", "AddV2"):
        return any(term.value is not None for term in source.inputs)
    is_fused = "fused_ops" in source.attrs or ops.family(source.op) == "batchnorm"
    return bool(source.op) and (is_fused or source.op in ("BiasAdd", "BiasAddV1"))


def is_unary(op: str) -> bool:
    """Elementwise, with one input, and no attr but the dtype that it keeps."""
    record = ops.find(op)
    if record is None or record.is_internal or not record.has(Trait.ELEMENTWISE):
        return False
    first, *rest = (
        argument[1:] for argument in (*record.signature.inputs, *record.signature.outputs)
    )
    return rest == [first] and record.signature.attrs.keys() <= {"T"}


def reapply(value: Value, *first: Any, op: str = "", **changed: Any) -> Expr:
    """The node of `value` with other first inputs, and perhaps another op or other attrs."""
    signature = ops.all_ops()[value.op].signature
    implied = {key for arg in signature.inputs for key in (arg.type_attr, arg.count_attr)}
    attrs = {key: value.attrs[key] for key in signature.attrs if key not in implied}
    rest = signature.group(value.inputs, value.attrs)[len(first) :]
    return Expr(op or value.op, (*first, *rest), attrs | changed)

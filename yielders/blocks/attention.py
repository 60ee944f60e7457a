"""Attention: its core, its masks and its projections."""

from collections.abc import Callable

import numpy as np

from grapple.analysis.terms import Operand
from grapple.expr import Expr, const, op, placeholder
from grapple.model.dtypes import Array
from grapple.yielders.blocks.activations import stable_softmax
from grapple.yielders.blocks.parts import MATRIX, SEQUENCE, Family, block, values, weight

# The batch, the heads, the places and the depth. There are 5 keys for the 3 queries.
_QUERIES, _KEYS = (2, 2, 3, 4), (2, 2, 5, 4)
_ROLES = "query", "key", "value"
_SWAP_HEADS = [0, 2, 1, 3]


def _queries() -> Expr:
    return placeholder("query", _QUERIES)


def _keys() -> Expr:
    return placeholder("key", _KEYS)


def _scores(query: Expr, key: Expr) -> Expr:
    return op.BatchMatMulV2(query, key, adj_y=True)


def _transposed_scores(query: Expr) -> Expr:
    return op.BatchMatMulV2(query, op.Transpose(_keys(), [0, 1, 3, 2]))


def _scaled(query: Expr) -> Expr:
    return _scores(query, _keys()) * 0.5


def _attend(scores: Expr, softmax: Callable[[Expr], Expr] = op.Softmax) -> Expr:
    return op.BatchMatMulV2(softmax(scores), placeholder("value", _KEYS))


def _by_einsum(query: Expr) -> Expr:
    scores = op.Einsum([query * 0.5, _keys()], equation="bhqd,bhkd->bhqk")
    return op.Einsum([op.Softmax(scores), placeholder("value", _KEYS)], equation="bhqk,bhkd->bhqd")


def _mask() -> Expr:
    """True for the keys that are no padding."""
    return placeholder("mask", value=np.arange(5) < np.reshape([4, 2], (2, 1, 1, 1)))


def _float_mask() -> Expr:
    return op.Cast(_mask(), DstT="float32")


def _banded(query: Expr) -> Expr:
    """As GPT-2 has it."""
    band = op.MatrixBandPart(op.Fill([3, 5], 1.0), -1, 2)
    return _attend(_scaled(query) * band - 1e10 * (1.0 - band))


def _causal() -> Array:
    return np.tri(3, 5, 2, dtype=bool)


def _grouped(query: Expr, repeat: Callable[[Expr], Expr]) -> Expr:
    key, value = (repeat(placeholder(name, [2, 1, 5, 4])) for name in _ROLES[1:])
    return op.BatchMatMulV2(op.Softmax(_scores(query, key) * 0.5), value)


def _kernel(role: str, *shape: int) -> Expr:
    return weight(f"{role}_kernel", *shape)


def _bias(role: str, *shape: int) -> Expr:
    return weight(f"{role}_bias", *shape)


def _packed(x: Expr) -> list[Operand]:
    kernel = np.hstack([values(f"{role}_kernel", 4, 5) for role in _ROLES])
    bias = np.hstack([values(f"{role}_bias", 5) for role in _ROLES])
    product = op.BatchMatMulV2(x, const(kernel, name="kernel")) + const(bias, name="bias")
    return list(op.Split(2, product, num_split=3))


def _projections_of_matrix(x: Expr) -> list[Expr]:
    rows = op.Reshape(x, [-1, 4])
    products = [op.BiasAdd(rows @ _kernel(role, 4, 5), _bias(role, 5)) for role in _ROLES]
    return [op.Reshape(product, [2, 3, 5]) for product in products]


# Self-attention on a SEQUENCE has 2 heads of depth 5.
_SCALE = 5**-0.5


def _mix(query: Expr, key: Expr, value: Expr, mask: Expr | None = None) -> Expr:
    scores = op.Einsum([query, key], equation="BTNH,BSNH->BNTS") * _SCALE
    if mask is not None:
        allowed = const(np.ones((2, 2, 3, 3), bool)) & op.ExpandDims(mask, 1)
        scores = op.SelectV2(allowed, scores, -0.7 * 3.38953e38)
    return op.Einsum([op.Softmax(scores), value], equation="BNTS,BSNH->BTNH")


def _keras_heads(x: Expr, mask: Expr | None = None) -> Expr:
    def project(role: str) -> Expr:
        product = op.BatchMatMulV2(x, op.Reshape(_kernel(role, 4, 2, 5), [4, -1]))
        return op.Reshape(product, [-1, 3, 2, 5]) + _bias(role, 2, 5)

    query, key, value = map(project, _ROLES)
    mixed = op.Reshape(_mix(query, key, value, mask), [-1, 3, 10])
    kernel = op.Reshape(_kernel("output", 2, 5, 4), [-1, 4])
    return op.BiasAdd(op.BatchMatMulV2(mixed, kernel), _bias("output", 4))


def _einsum_heads(x: Expr) -> Expr:
    mixed = _mix(
        *(
            op.Einsum([x, _kernel(role, 4, 2, 5)], equation="abc,cde->abde") + _bias(role, 2, 5)
            for role in _ROLES
        )
    )
    product = op.Einsum([mixed, _kernel("output", 2, 5, 4)], equation="abcd,cde->abe")
    return product + _bias("output", 4)


def _bert_heads(x: Expr, mask: Expr | None = None) -> Expr:
    def project(role: str) -> Expr:
        product = op.BiasAdd(rows @ _kernel(role, 4, 10), _bias(role, 10))
        return op.Transpose(op.Reshape(product, [2, 3, 2, 5]), _SWAP_HEADS)

    rows = op.Reshape(x, [-1, 4])
    scores = op.BatchMatMul(project("query"), project("key"), adj_y=True) * _SCALE
    if mask is not None:
        scores += (1.0 - op.Cast(op.ExpandDims(mask, 1), DstT="float32")) * -10000.0
    mixed = op.Transpose(op.BatchMatMul(op.Softmax(scores), project("value")), _SWAP_HEADS)
    product = op.Reshape(mixed, [6, 10]) @ _kernel("output", 10, 4)
    return op.Reshape(op.BiasAdd(product, _bias("output", 4)), SEQUENCE)


def _torch_heads(x: Expr) -> Expr:
    def project(role: str, order: list[int]) -> Expr:
        product = _bias(role, 10) + op.BatchMatMulV2(x, _kernel(role, 4, 10))
        return op.Transpose(op.Reshape(product, [2, 3, 2, 5]), order)

    scores = op.BatchMatMulV2(project("query", _SWAP_HEADS), project("key", [0, 2, 3, 1]))
    mixed = op.BatchMatMulV2(op.Softmax(scores / 5**0.5), project("value", _SWAP_HEADS))
    joined = op.Reshape(op.Transpose(mixed, _SWAP_HEADS), [2, 3, 10])
    return _bias("output", 4) + op.BatchMatMulV2(joined, _kernel("output", 10, 4))


def _pair_mask() -> Expr:
    return placeholder("mask", value=np.array([np.tri(3), np.tri(3, k=1)], bool))


def _single_head(x: Expr) -> Expr:
    query, key, value = (x @ _kernel(role, 4, 5) for role in _ROLES)
    return op.Softmax(op.MatMul(query, key, transpose_b=True) * _SCALE) @ value


def _single_head_transposed(x: Expr) -> Expr:
    query, key, value = (x @ _kernel(role, 4, 5) for role in _ROLES)
    return op.Softmax(query @ op.Transpose(key, [1, 0]) / op.Sqrt(5.0)) @ value


def _rotate(x: Expr, first: Operand, second: Operand) -> Expr:
    angles = np.tile(np.outer(range(3), [1, 0.1]), 2).astype(np.float32)
    turned = op.ConcatV2([-second, first], -1)
    return x * const(np.cos(angles), name="cos") + turned * const(np.sin(angles), name="sin")


def _rotary_by_split(x: Expr) -> Expr:
    return _rotate(x, *op.Split(-1, x, num_split=2))


def _rotary_by_slices(x: Expr) -> Expr:
    first = op.StridedSlice(x, [0, 0], [0, 2], [1, 1], ellipsis_mask=1, begin_mask=2)
    second = op.StridedSlice(x, [0, 2], [0, 0], [1, 1], ellipsis_mask=1, end_mask=2)
    return _rotate(x, first, second)


BLOCKS: Family = {
    "attention": block(
        _queries,
        scaled_scores=lambda q: _attend(_scaled(q)),
        scaled_query=lambda q: _attend(_scores(q * 0.5, _keys())),
        scaled_key=lambda q: _attend(_scores(q, 0.5 * _keys())),
        scaled_both=lambda q: _attend(_scores(q * 0.5**0.5, _keys() * 0.5**0.5)),
        torch=lambda q: _attend(_transposed_scores(q) / 2.0),
        einsum=_by_einsum,
        decomposed=lambda q: _attend(_scaled(q), stable_softmax),
    ),
    "masked-attention": block(
        _queries,
        bert=lambda q: _attend(_scaled(q) + (1.0 - _float_mask()) * -10000.0),
        subtracted=lambda q: _attend(_scaled(q) - 1e9 * op.Cast(~_mask(), DstT="float32")),
        select=lambda q: _attend(op.SelectV2(_mask(), _scaled(q), -1e9)),
        torch=lambda q: _attend(op.SelectV2(~_mask(), -1e9, _transposed_scores(q) / 2.0)),
        selected_bias=lambda q: _attend(op.SelectV2(_mask(), 0.0, -1e9) + _scaled(q)),
    ),
    "biased-attention": block(
        _queries,
        add=lambda q: _attend(_scaled(q) + placeholder("bias", [2, 1, 3, 5])),
        torch=lambda q: _attend(placeholder("bias", [2, 1, 3, 5]) + _transposed_scores(q) / 2.0),
    ),
    "causal-attention": block(
        _queries,
        add=lambda q: _attend(_scaled(q) + const(np.where(_causal(), 0, -1e9), "float32")),
        select=lambda q: _attend(op.SelectV2(const(_causal()), _scaled(q), -1e9)),
        band=_banded,
    ),
    "multi-query-attention": block(
        _queries,
        broadcast=lambda q: _grouped(q, lambda shared: shared),
        tile=lambda q: _grouped(q, lambda shared: op.Tile(shared, [1, 2, 1, 1])),
        broadcast_to=lambda q: _grouped(q, lambda shared: op.BroadcastTo(shared, _KEYS)),
    ),
    "parallel-matmuls": block(
        MATRIX, matmul=lambda x: [x @ _kernel(role, 4, 5) for role in _ROLES]
    ),
    "qkv-projections": block(
        SEQUENCE,
        matmul=_projections_of_matrix,
        batch_matmul=lambda x: [
            op.BatchMatMulV2(x, _kernel(role, 4, 5)) + _bias(role, 5) for role in _ROLES
        ],
        einsum=lambda x: [
            op.Einsum([x, _kernel(role, 4, 5)], equation="abc,cd->abd") + _bias(role, 5)
            for role in _ROLES
        ],
        packed=_packed,
    ),
    "self-attention": block(MATRIX, matmul=_single_head, transposed=_single_head_transposed),
    "multi-head-attention": block(
        SEQUENCE, keras=_keras_heads, einsum=_einsum_heads, bert=_bert_heads, torch=_torch_heads
    ),
    "masked-multi-head-attention": block(
        SEQUENCE,
        keras=lambda x: _keras_heads(x, _pair_mask()),
        bert=lambda x: _bert_heads(x, _pair_mask()),
    ),
    "rotary-embedding": block(SEQUENCE, split=_rotary_by_split, slices=_rotary_by_slices),
}

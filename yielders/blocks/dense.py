"""Dense layers and what follows them, and embeddings."""

from collections.abc import Callable

from grapple.expr import Expr, const, op, placeholder
from grapple.yielders.blocks import activations, norms
from grapple.yielders.blocks.parts import (
    MATRIX,
    SEQUENCE,
    Family,
    Spelling,
    block,
    element,
    values,
    weight,
)


def _product(x: Expr) -> Expr:
    return x @ weight("kernel", 4, 5)


def _dense(x: Expr) -> Expr:
    return op.BiasAdd(_product(x), weight("bias", 5))


def _linear(x: Expr) -> Expr:
    """PyTorch keeps a row of weights for each output."""
    kernel = const(values("kernel", 4, 5).T, name="kernel")
    return op.MatMul(x, kernel, transpose_b=True) + weight("bias", 5)


def _activated(activation: Callable[[Expr], Expr]) -> dict[str, Spelling]:
    return block(
        MATRIX, bias_add=lambda x: activation(_dense(x)), torch=lambda x: activation(_linear(x))
    )


def _batched(x: Expr, name: str = "kernel", shape: tuple[int, int] = (4, 5)) -> Expr:
    return op.BatchMatMulV2(x, weight(name, *shape))


def _through_matrix(x: Expr) -> Expr:
    return op.BiasAdd(op.Reshape(_product(op.Reshape(x, [6, 4])), [2, 3, 5]), weight("bias", 5))


def _feed_forward(x: Expr, activation: Callable[[Expr], Expr]) -> Expr:
    hidden = activation(_batched(x) + weight("bias", 5))
    return x + (_batched(hidden, "down", (5, 4)) + weight("down_bias", 4))


def _low_rank(x: Expr) -> Expr:
    return _product(x) + x @ weight("down", 4, 2) @ weight("up", 2, 5) * 0.5


def _merged_low_rank(x: Expr) -> Expr:
    return x @ (weight("kernel", 4, 5) + weight("down", 4, 2) @ weight("up", 2, 5) * 0.5)


def _lstm_cell(x: Expr) -> list[Expr]:
    joined = op.ConcatV2([x, placeholder("hidden", [3, 2])], 1)
    gates = op.BiasAdd(joined @ weight("kernel", 6, 8), weight("bias", 8))
    admit, update, forget, emit = op.Split(1, gates, num_split=4)
    kept = placeholder("cell", [3, 2]) * op.Sigmoid(forget + 1.0)
    cell = kept + op.Sigmoid(admit) * op.Tanh(update)
    return [op.Tanh(cell) * op.Sigmoid(emit), cell]


def _ids() -> Expr:
    return placeholder("ids", dtype="int32", value=[[5, 0, 3], [6, 3, 1]])


def _table() -> Expr:
    return weight("table", 7, 4)


def _lookup(ids: Expr) -> Expr:
    return op.GatherV2(_table(), ids, 0)


def _keras_lookup(ids: Expr) -> Expr:
    """A negative id counts from the end."""
    return _lookup(op.SelectV2(ids < 0, ids + element(const([7, 4]), 0), ids))


def _one_hot_lookup(ids: Expr) -> Expr:
    return op.Reshape(op.OneHot(op.Reshape(ids, [-1]), 7, 1.0, 0.0) @ _table(), SEQUENCE)


def _sliced_positions() -> Expr:
    return op.Slice(weight("positions", 5, 4), [0, 0], [3, -1])


def _gathered_positions(ids: Expr) -> Expr:
    return op.GatherV2(weight("positions", 5, 4), op.Range(0, element(op.Shape(ids), 1), 1), 0)


def _segments() -> Expr:
    kinds = placeholder("segments", dtype="int32", value=[[0, 0, 1], [0, 1, 1]])
    return op.GatherV2(weight("segment_table", 2, 4), kinds, 0)


def _unique_bag(ids: Expr) -> Expr:
    """As `tf.nn.embedding_lookup_sparse` has it."""
    distinct = op.Unique(op.Reshape(ids, [-1]))
    return op.SparseSegmentMean(_lookup(distinct), distinct[1], [0, 0, 0, 1, 1, 1])


BLOCKS: Family = {
    "dense": block(
        MATRIX,
        keras=_dense,
        add=lambda x: _product(x) + weight("bias", 5),
        bias_first=lambda x: op.Add(weight("bias", 1, 5), _product(x)),
        torch=_linear,
        transposed=lambda x: op.BiasAdd(
            x @ op.Transpose(const(values("kernel", 4, 5).T, name="kernel"), [1, 0]),
            weight("bias", 5),
        ),
    ),
    "dense-relu": _activated(op.Relu),
    "dense-relu6": _activated(op.Relu6),
    "dense-elu": _activated(op.Elu),
    "dense-leaky-relu": _activated(op.LeakyRelu),
    "dense-tanh": _activated(op.Tanh),
    "dense-sigmoid": _activated(op.Sigmoid),
    "dense-swish": _activated(activations.swish),
    "dense-gelu": block(
        MATRIX,
        keras=lambda x: activations.keras_gelu(_dense(x)),
        erf=lambda x: activations.erf_gelu(_dense(x)),
    ),
    "dense-gelu-tanh": _activated(activations.tanh_gelu),
    "dense-scale": block(
        MATRIX,
        after=lambda x: _product(x) * weight("scale", 5),
        in_weights=lambda x: x @ (weight("kernel", 4, 5) * weight("scale", 5)),
    ),
    "scale-dense": block(
        MATRIX,
        before=lambda x: _product(x * 0.25),
        after=lambda x: _product(x) / 4.0,
    ),
    "feature-scale-dense": block(
        MATRIX,
        input=lambda x: _product(x * weight("scale", 4)),
        weights=lambda x: x @ (weight("scale", 4, 1) * weight("kernel", 4, 5)),
    ),
    "dense-batch-norm": block(
        MATRIX,
        tf_nn=lambda x: norms.batch_normalization(_dense(x), *norms.statistics(5)),
        torch=lambda x: norms.divided(_linear(x), *norms.statistics(5)),
    ),
    "dense-add": block(
        MATRIX,
        add=lambda x: _dense(x) + placeholder("skip", [3, 5]),
        add_n=lambda x: op.AddN([placeholder("skip", [3, 5]), _dense(x)]),
    ),
    "sequence-dense": block(
        SEQUENCE,
        keras=_through_matrix,
        batch_matmul=lambda x: op.BiasAdd(_batched(x), weight("bias", 5)),
        einsum=lambda x: (
            op.Einsum([x, weight("kernel", 4, 5)], equation="abc,cd->abd") + weight("bias", 5)
        ),
        bert=lambda x: op.Reshape(_dense(op.Reshape(x, [-1, 4])), [2, 3, 5]),
    ),
    "feed-forward": block(SEQUENCE, gelu=lambda x: _feed_forward(x, activations.erf_gelu)),
    "swiglu": block(
        SEQUENCE, two_products=lambda x: activations.swish(_batched(x, "gate")) * _batched(x)
    ),
    "low-rank-adapter": block(MATRIX, apart=_low_rank, merged=_merged_low_rank),
    "lstm-cell": block(MATRIX, tf1=_lstm_cell),
    "embedding": block(
        _ids,
        keras=_keras_lookup,
        gather=_lookup,
        tf1=lambda ids: op.Gather(_table(), ids),
        gather_nd=lambda ids: op.GatherNd(_table(), op.ExpandDims(ids, -1)),
        one_hot=_one_hot_lookup,
    ),
    "position-embedding": block(
        _ids,
        slice=lambda ids: _lookup(ids) * 2.0 + _sliced_positions(),
        range=lambda ids: _lookup(ids) * op.Sqrt(4.0) + _gathered_positions(ids),
    ),
    "embedding-norm": block(
        _ids,
        bert=lambda ids: norms.tf1_norm(
            _lookup(ids) + _segments() + _sliced_positions(), [2], *norms.affine(4)
        ),
        torch=lambda ids: norms.torch_norm(
            _lookup(ids) + _gathered_positions(ids) + _segments(), [-1], *norms.affine(4)
        ),
    ),
    "embedding-bag": block(_ids, mean=lambda ids: op.Mean(_lookup(ids), 1), unique=_unique_bag),
}

"""SdcaOptimizer: one pass of stochastic dual coordinate ascent over a batch of examples."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from grapple.model.dtypes import Array
from grapple.ops.context import Context
from grapple.ops.numerics import require
from grapple.ops.record import Trait, op
from grapple.ops.shapes import Static
from grapple.ops.signature import Attr, choice
from grapple.ops.state.sdca_features import DenseFeatures, Model, SparseFeatures
from grapple.ops.state.sdca_losses import LOSSES

_ARGUMENTS = """
    sparse_example_indices: num_sparse_features * int64,
    sparse_feature_indices: num_sparse_features * int64,
    sparse_feature_values: num_sparse_features_with_values * float32,
    dense_features: num_dense_features * float32,
    example_weights: float32,
    example_labels: float32,
    sparse_indices: num_sparse_features * int64,
    sparse_weights: num_sparse_features * float32,
    dense_weights: num_dense_features * float32,
    example_state_data: float32
    ->
    out_example_state_data: float32,
    out_delta_sparse_weights: num_sparse_features * float32,
    out_delta_dense_weights: num_dense_features * float32
"""


def _adaptive_order(random: np.random.Generator, urgency: Array) -> list[int]:
    """Draws examples by urgency, each repeat a tenth as likely, and tops up with those left out."""
    count, total = len(urgency), urgency.sum()
    usable = 0 < total < np.inf and urgency.min() >= 0
    picks = random.choice(count, 2 * count, p=urgency / total if usable else None)
    order: list[int] = []
    visits: Counter[int] = Counter()
    for example, luck in zip(picks.tolist(), random.random(2 * count)):
        if luck < 0.1 ** visits[example]:
            visits[example] += 1
            order.append(example)
    order += [example for example in np.argsort(-urgency).tolist() if not visits[example]]
    return order[:count]


def _optimize(
    inputs: Sequence[Any],
    loss_type: str,
    l1: float,
    l2: float,
    partitions: int,
    adaptive: bool,
    ctx: Context,
) -> tuple[Array, list[Array], list[Array]]:
    """The state has a row per example: its dual variable, primal loss, dual loss and weight."""
    owners, ids, values, matrices, weights, labels, known, sparse_w, dense_w, state = inputs
    loss, count = LOSSES[loss_type], weights.size
    require(owners or matrices, "it needs at least one group of features")
    require(labels.size == count, "each example needs one label and one weight")
    require(state.shape == (count, 4), f"the example state must have shape [{count}, 4]")
    weights, labels = weights.ravel().astype(float), loss.labels(labels.ravel().astype(float))

    model = Model(count, float(np.float32(l1) / np.float32(l2)), partitions)
    dense = [DenseFeatures(model, matrix, w) for matrix, w in zip(matrices, dense_w)]
    sparse = [SparseFeatures(model, owners, ids, values, known, sparse_w)] if owners else []
    features: list[SparseFeatures | DenseFeatures] = [*sparse, *dense]
    norms = np.sum([part.norms for part in features], 0, float)
    start = np.sum([part.start for part in features], 0, float)

    duals = state[:, 0].astype(float)
    random = ctx.private(lambda: np.random.default_rng(0))
    if adaptive and count:
        distance = np.abs(duals + loss.slope(start, labels))
        order = _adaptive_order(random, weights * np.sqrt(norms + l2 * loss.smoothness) * distance)
    else:
        order = random.permutation(count).tolist()

    previous = duals.copy()
    constants = np.column_stack([labels, partitions * weights * norms / l2, weights / l2]).tolist()
    for i in order:
        label, stiffness, pull = constants[i]
        previous[i] = old = duals.item(i)
        wx = sum([part.output(i) for part in features])
        duals[i] = new = float(loss.step(old, label, wx, stiffness))
        for part in features:
            part.add(i, (new - old) * pull)

    # Both losses are those from before the update, and an example left out keeps its row.
    losses = loss.primal(start, labels) * weights, loss.dual(previous, labels) * weights
    state = state.copy()
    state[order] = np.column_stack([duals, *losses, weights])[order]
    return state, sparse[0].deltas() if sparse else [], [part.delta for part in dense]


def _shapes(*inputs: Any) -> tuple[Any, ...]:
    sparse: list[Static] = inputs[-3]
    dense: list[Static] = inputs[-2]
    return (inputs[-1].dim(0), 4), [w.shape for w in sparse], [w.shape for w in dense]


_COUNT, _POSITIVE = Attr("int", minimum=0), Attr("int", minimum=1)
_RECORD: dict[str, Any] = {
    "loss_type": choice(*LOSSES),
    "num_sparse_features": _COUNT,
    "num_sparse_features_with_values": _COUNT,
    "num_dense_features": _COUNT,
    "l1": float,
    "l2": float,
    "num_loss_partitions": _POSITIVE,
    "num_inner_iterations": _POSITIVE,  # TensorFlow makes one pass, whatever this says.
    "traits": Trait.STATEFUL,  # The order of the examples changes from run to run.
    "infer": _shapes,
    "imported": lambda *inputs: ((None, 4), [None] * len(inputs[-3]), [None] * len(inputs[-2])),
}


@op("SdcaOptimizer", _ARGUMENTS, adaptative=False, **_RECORD)
def sdca(
    *inputs: Any,
    loss_type: str,
    l1: float,
    l2: float,
    num_loss_partitions: int,
    adaptative: bool,
    ctx: Context,
) -> Any:
    return _optimize(inputs, loss_type, l1, l2, num_loss_partitions, adaptative, ctx)


@op("SdcaOptimizerV2", _ARGUMENTS, adaptive=False, **_RECORD)
def sdca_v2(
    *inputs: Any,
    loss_type: str,
    l1: float,
    l2: float,
    num_loss_partitions: int,
    adaptive: bool,
    ctx: Context,
) -> Any:
    return _optimize(inputs, loss_type, l1, l2, num_loss_partitions, adaptive, ctx)

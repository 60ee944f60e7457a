"""SdcaOptimizer's two kinds of features, with their weights and the changes made to those.

Both have the same interface. `norms` and `start` hold each example's squared length and its output
under the given weights; `output` and `add` read and change the weights through one example.
"""

from itertools import pairwise, zip_longest
from math import isnan
from typing import NamedTuple

import numpy as np

from grapple.model.dtypes import Array, Computed
from grapple.ops.numerics import require


class Model(NamedTuple):
    examples: int
    shrinkage: float  # how far L1 pulls each weight towards zero
    partitions: int  # each of which is taken to make the same changes


class DenseFeatures:
    """One group. Its matrix can take gigabytes, so it is only ever read, row by row."""

    def __init__(self, model: Model, matrix: Array, weights: Array) -> None:
        if matrix.shape != (model.examples, weights.size):
            raise ValueError(
                f"dense features of shape {list(matrix.shape)} don't fit "
                f"{model.examples} examples and {weights.size} weights"
            )
        self._model, self._matrix, self._weights = model, matrix, weights.ravel()
        self.delta = np.zeros(weights.shape, np.float32)
        self._delta = self.delta.reshape(-1)
        self.norms = np.vecdot(matrix, matrix)
        self.start = np.vecdot(matrix, self._shrunk(self._weights))

    def _shrunk(self, weights: Array) -> Computed:
        bound = self._model.shrinkage
        return weights - weights.clip(-bound, bound)

    def output(self, example: int) -> float:
        row, partitions = self._matrix[example], self._model.partitions
        if self._model.shrinkage:
            return float(row.dot(self._shrunk(self._weights + self._delta * partitions)))
        return float(self.start[example]) + float(row.dot(self._delta)) * partitions

    def add(self, example: int, amount: float) -> None:
        self._delta += self._matrix[example] * amount


class _Group(NamedTuple):
    """The entries of a sparse group: each one's example, place among the weights, and value."""

    owners: Array
    places: Array
    values: Array


def _places(features: Array, known: Array) -> Array:
    """Where each feature is in `known`. Of repeats, the last counts."""
    order = None if (known[1:] >= known[:-1]).all() else known.argsort(kind="stable")
    places = known.searchsorted(features, "right", order) - 1
    if order is not None:
        places = order[places]
    found = known[places] == features if known.size else places >= 0
    if not found.all():
        raise ValueError(f"sparse feature {features[~found][0]} is not among the sparse indices")
    return places


def _group(
    count: int, owners: Array, features: Array, values: Array | None, known: Array
) -> _Group:
    owners, features = owners.ravel(), features.ravel()
    values = np.ones(len(features), np.float32) if values is None else values.ravel()
    require(len(owners) == len(features) == len(values), "a sparse group's lists differ in length")
    # TensorFlow stops reading at the first entry whose example is out of order or out of range.
    stops = (owners >= count) | (owners < 0)
    stops[1:] |= owners[1:] < owners[:-1]
    end = stops.argmax() if stops.any() else len(owners)
    return _Group(owners[:end], _places(features[:end], known.ravel()), values[:end])


class SparseFeatures:
    """All groups as one matrix in compressed rows, over only the weights that some example uses."""

    def __init__(
        self,
        model: Model,
        owners: list[Array],
        features: list[Array],
        values: list[Array],
        known: list[Array],
        weights: list[Array],
    ) -> None:
        sizes = [w.size for w in weights]
        require(sizes == [k.size for k in known], "each sparse index needs one weight")
        inputs = zip_longest(owners, features, values[: len(owners)], known)
        self._groups = groups = [_group(model.examples, *arrays) for arrays in inputs]
        self._model, self._shapes = model, [w.shape for w in weights]

        offsets = np.cumsum([0, *sizes])
        places = np.concatenate([g.places + offset for g, offset in zip(groups, offsets)])
        used, columns = np.unique(places, return_inverse=True)
        self._columns, self._rows = columns, np.concatenate([g.owners for g in groups])
        self._values = np.concatenate([g.values for g in groups]).astype(float)
        self._weights = np.empty(len(used))  # with the changes so far
        self._weights[columns] = np.concatenate([w.take(g.places) for w, g in zip(weights, groups)])
        self._amounts = [0.0] * model.examples
        self.norms = np.bincount(self._rows, self._values**2, model.examples)
        terms = self._values * self._shrunk(self._weights)[columns]
        self.start = np.bincount(self._rows, terms, model.examples)

        keys = self._rows * len(used) + columns
        order = keys.argsort(kind="stable")
        require(np.diff(keys[order]).all(), "an example has the same sparse feature twice")
        bounds = self._rows[order].searchsorted(np.arange(model.examples + 1)).tolist()
        columns, by_example = columns[order], self._values[order]
        self._examples = [(columns[a:b], by_example[a:b]) for a, b in pairwise(bounds)]

    def _shrunk(self, weights: Array) -> Computed:
        """Unlike a dense one, a sparse weight that is NaN counts as zero."""
        return np.copysign(np.fmax(np.abs(weights) - self._model.shrinkage, 0), weights)

    def output(self, example: int) -> float:
        columns, values = self._examples[example]
        weights = self._weights[columns]
        if not self._model.shrinkage and not isnan(output := float(values.dot(weights))):
            return output
        return float(values.dot(self._shrunk(weights)))

    def add(self, example: int, amount: float) -> None:
        columns, values = self._examples[example]
        self._weights[columns] += values * (amount * self._model.partitions)
        self._amounts[example] += amount

    def deltas(self) -> list[Array]:
        """The change of each group's weights."""
        terms = self._values * np.array(self._amounts)[self._rows]
        changes, deltas, start = np.bincount(self._columns, terms)[self._columns], [], 0
        for group, shape in zip(self._groups, self._shapes):
            deltas.append(np.zeros(shape, np.float32))
            deltas[-1].put(group.places, changes[start : start + len(group.places)])
            start += len(group.places)
        return deltas

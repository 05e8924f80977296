"""A random forest as plain arrays, so that a bundle can hold one without pickle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Forest:
    """The nodes of all its trees, end to end. A child comes after its parent, and a leaf is its own child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    children: NDArray[np.int32]
    """(nodes, 3): for a value at or below the threshold, above it, and missing."""
    shares: NDArray[np.float32]
    """(nodes, classes)"""

    def __post_init__(self) -> None:
        count = self.feature.size
        if not (
            self.feature.shape == self.threshold.shape == self.shares.shape[:-1] == (count,)
            and self.children.shape == (count, 3)
            and self.roots.ndim == 1
            and all(each.size and each.dtype == np.int32 for each in (self.roots, self.feature, self.children))
            and min(self.roots.min(), self.feature.min()) >= 0
            and max(self.roots.max(), self.children.max()) < count
            and (self.children >= np.arange(count)[:, None]).all()
            and np.isfinite(self.shares).all()
        ):
            raise ValueError("these arrays are not a forest")

    @classmethod
    def of(cls, fitted: Any) -> Self:
        """From scikit-learn's ``RandomForestClassifier``."""
        trees = [each.tree_ for each in fitted.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

        def children(tree: Any) -> NDArray[np.int64]:
            low = tree.children_left
            high = tree.children_right
            ways = np.column_stack([low, high, np.where(tree.missing_go_to_left, low, high)])
            return np.where(ways < 0, np.arange(tree.node_count)[:, None], ways)

        return cls(
            roots.astype(np.int32),
            np.concatenate([tree.feature.clip(0) for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([children(tree) + root for tree, root in zip(trees, roots, strict=True)]).astype(np.int32),
            np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Give the forest. Raises ``KeyError`` for a missing array, and ``ValueError`` for a damaged one."""
        return cls(*(arrays[each.name] for each in fields(cls)))

    def arrays(self) -> Arrays:
        """Give what :meth:`from_arrays` takes."""
        return dict(vars(self))

    def predict(self, features: NDArray[Any]) -> NDArray[np.float32]:
        """(n, features) to (n, classes): the mean of the trees' shares."""
        table = np.asarray(features, np.float32)
        return self.walk(np.arange(len(table)), lambda rows, columns: table[rows, columns])

    def walk(self, samples: Indices, measure: Callable[[Indices, Indices], NDArray[np.float32]]) -> NDArray[np.float32]:
        """As ``predict``, but ``measure(samples, features)`` is called for only the features on each sample's path."""
        total = np.zeros((len(samples), self.shares.shape[1]), np.float32)
        feature = self.feature.astype(np.intp)
        children = self.children.astype(np.intp).ravel()
        for root in self.roots:
            leaves = np.empty(len(samples), np.intp)
            walking = np.arange(len(samples))
            nodes = np.full(len(samples), root, np.intp)
            while len(walking):
                values = measure(samples[walking], feature[nodes])
                branch = (values > self.threshold[nodes]) + 2 * np.isnan(values)
                below = children[3 * nodes + branch]
                leaves[walking] = below
                moved = below > nodes
                walking = walking[moved]
                nodes = below[moved]
            total += self.shares.take(leaves, axis=0)
        return total / np.float32(len(self.roots))

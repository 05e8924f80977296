"""A random forest as plain arrays, so that a bundle can hold one without pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Forest:
    """The nodes of all its trees, end to end. A leaf is its own child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    children: NDArray[np.int32]
    """(nodes, 3): for a value at or below the threshold, above it, and missing."""
    shares: NDArray[np.float32]
    """(nodes, classes)"""

    @classmethod
    def of(cls, fitted: Any) -> Self:
        """From scikit-learn's ``RandomForestClassifier``."""
        trees = [each.tree_ for each in fitted.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

        def children(tree: Any) -> NDArray[np.int64]:
            low, high = tree.children_left, tree.children_right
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
        return cls(*(arrays[each.name] for each in fields(cls)))

    def arrays(self) -> Arrays:
        return dict(vars(self))

    def predict(self, features: NDArray[Any]) -> NDArray[np.float32]:
        """(n, features) to (n, classes): the mean of the trees' shares."""
        features = np.asarray(features, np.float32)
        nodes = np.broadcast_to(self.roots, (len(features), len(self.roots)))
        while True:
            values = np.take_along_axis(features, self.feature[nodes], axis=1)
            below = self.children[nodes, np.where(np.isnan(values), 2, values > self.threshold[nodes])]
            if (below <= nodes).all():
                return np.asarray(self.shares[nodes].mean(axis=1))
            nodes = np.maximum(below, nodes)

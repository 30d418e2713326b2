"""Extremely randomised trees as plain arrays, which can be saved and need no scikit-learn."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.subsampling import subsample
from condflow.features.tree_traversal import TreeTraversal
from condflow.numerics.arrays import Floats
from condflow.persistence.registry import DropsCaches, stored

RESOLUTION = 2**-20  # of the targets: a power of two, so that their sums are exact
USAGE_DEPTH = 8  # levels whose splits tell which features matter
MAX_LEAVES = 8192  # about, in each tree: bounds the model's size
MAX_ROWS = 65_536  # that one tree sees
FEATURE_SHARES = (0.2, 1.0)  # tried at a split, from the first tree to the last
MAX_FEATURES = 32  # tried at one split


def round_targets(y: Floats) -> Floats:
    """Rounded, so that the units of y cannot break a tie in any search."""
    return np.round(y / RESOLUTION) * RESOLUTION


@stored("Forest")
@dataclass(frozen=True)
class Forest(DropsCaches):
    """All trees' nodes in one list. A leaf is its own child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    children: NDArray[np.int32]  # (nodes, 2)
    value: NDArray[np.float32]  # (nodes, d)

    @classmethod
    def fit(
        cls, x: Floats, y: Floats, weights: Floats, n_trees: int, rng: np.random.Generator
    ) -> Self:
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        x, trees = np.asfortranarray(x, dtype=np.float32), []
        y = round_targets(y)
        n_rows = min(len(x), MAX_ROWS)
        tree = ExtraTreeRegressor(
            min_samples_split=2 + 2 * (n_rows // MAX_LEAVES),
            random_state=np.random.RandomState(rng.integers(2**32)),
        )
        with config_context(skip_parameter_validation=True):
            for share in np.linspace(*FEATURE_SHARES, n_trees):
                tree.max_features = min(math.ceil(share * x.shape[1]), MAX_FEATURES)
                rows = subsample(len(x), MAX_ROWS, rng)
                trees.append(tree.fit(x[rows], y[rows], weights[rows], check_input=False).tree_)

        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.vstack([np.column_stack([t.children_left, t.children_right]) for t in trees])
        itself = np.arange(len(children))[:, None]
        children = np.where(children < 0, itself, children + np.repeat(roots, sizes)[:, None])
        return cls(
            roots.astype(np.int32),
            np.concatenate([tree.feature.clip(min=0) for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            children.astype(np.int32),
            np.concatenate([tree.value[:, :, 0] for tree in trees]).astype(np.float32),
        )

    def usage(self, n_features: int) -> Floats:
        """For each feature, about how much variance its splits explain."""
        usage, nodes, share = np.zeros(n_features), self.roots, 1.0
        for _ in range(USAGE_DEPTH):
            nodes = nodes[self.children[nodes, 0] != nodes]
            left, right = self.value[self.children[nodes].T] - self.value[nodes]
            usage += share * np.bincount(
                self.feature[nodes], np.abs(left * right).sum(axis=1), n_features
            )
            nodes, share = self.children[nodes].ravel(), share / 2
        return usage

    @cached_property
    def _traversal(self) -> TreeTraversal:
        return TreeTraversal(self.roots, self.feature, self.threshold, self.children, self.value)

    def predictions(self, x: np.ndarray) -> NDArray[np.float32]:
        """Every tree's prediction, of shape (trees, n, d)."""
        return self._traversal.values_reached(x)

"""Extremely randomised trees as plain arrays, which can be saved and need no scikit-learn."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats
from condflow.records import record

MAX_LEAVES = 8192  # about, in each tree: bounds the model's size
MAX_ROWS = 65_536  # that one tree sees
FEATURE_SHARES = (0.2, 1.0)  # tried at a split, from the first tree to the last
MAX_FEATURES = 32  # tried at one split
LEVELS_PER_SWEEP = 4
BLOCK = 32_768  # walkers at once, to stay in the cache


@record
@dataclass(frozen=True)
class Forest:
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
        # With exact sums, the units that y came in cannot break a tie between two splits.
        y = np.round(y * 2**20) / 2**20
        n_rows = min(len(x), MAX_ROWS)
        tree = ExtraTreeRegressor(
            min_samples_split=2 + 2 * (n_rows // MAX_LEAVES),
            random_state=np.random.RandomState(rng.integers(2**32)),
        )
        with config_context(skip_parameter_validation=True):
            for share in np.linspace(*FEATURE_SHARES, n_trees):
                tree.max_features = min(math.ceil(share * x.shape[1]), MAX_FEATURES)
                rows = (
                    slice(None) if n_rows == len(x) else rng.choice(len(x), n_rows, replace=False)
                )
                trees.append(tree.fit(x[rows], y[rows], weights[rows], check_input=False).tree_)

        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.vstack([np.column_stack([t.children_left, t.children_right]) for t in trees])
        own = np.arange(len(children))[:, None]
        children = np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None])
        return cls(
            roots.astype(np.int32),
            np.concatenate([tree.feature.clip(min=0) for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            children.astype(np.int32),
            np.concatenate([tree.value[:, :, 0] for tree in trees]).astype(np.float32),
        )

    def votes(self, x: Floats) -> NDArray[np.float32]:
        """Every tree's prediction, of shape (n, trees, d)."""
        leaves = np.empty((len(self.roots), len(x)), dtype=np.int32)
        together = max(1, BLOCK // len(x))
        flat = np.ascontiguousarray(x, dtype=np.float32).ravel()
        starts = np.arange(0, x.size, x.shape[1])
        for first in range(0, len(self.roots), together):
            roots = self.roots[first : first + together]
            reached = self._descend(flat, np.tile(starts, len(roots)), roots.repeat(len(x)))
            leaves[first : first + together] = reached.reshape(len(roots), -1)
        return self.value[leaves.T]

    def _descend(self, flat: np.ndarray, starts: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        leaves, walking = np.empty_like(nodes), np.arange(len(nodes))
        children = self.children.ravel()
        # No path is longer than the list, so even a malformed file cannot loop for ever.
        for _ in range(len(self.feature)):
            for _ in range(LEVELS_PER_SWEEP):
                last = nodes.astype(np.intp)
                right = flat.take(starts + self.feature.take(last)) > self.threshold.take(last)
                nodes = children.take(2 * last + right)
            leaves[walking] = nodes
            moved = np.flatnonzero(nodes != last)
            if not len(moved):
                break
            nodes, starts, walking = nodes[moved], starts[moved], walking[moved]
        return leaves

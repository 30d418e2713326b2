"""Tree traversal for many rows and trees at once, in few array operations for each level."""

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.parallel import slices

AT_ONCE = 2**16  # pairs of a row and a tree
LEVELS_PER_SWEEP = 4
COMPACT_BELOW = 0.7  # finished pairs are dropped only once fewer than this share still move

Integers = NDArray[np.int64]


def _ordered(values: np.ndarray) -> Integers:
    """Integers in [0, 2^32) that are in the same order as these values in single precision."""
    bits = np.add(values, 0.0, dtype=np.float32, order="C").view(np.int32)  # no more -0.0
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) + 2**31


class TreeTraversal:
    """Trees renumbered so that siblings are neighbours, with one integer for each node's split.

    The integer's upper 32 bits are the left child, and its lower 32 are the complement of the
    threshold. Adding a value above the threshold carries into the upper bits, which gives the
    right child with no comparison. A leaf leads to itself.
    """

    def __init__(
        self,
        roots: np.ndarray,
        feature: np.ndarray,
        threshold: np.ndarray,
        children: np.ndarray,
        value: np.ndarray,
    ) -> None:
        inner = children[:, 0] != np.arange(len(children))
        order = np.concatenate([roots, children[inner].ravel()])
        left = len(roots) + 2 * (np.cumsum(inner, dtype=np.int64) - 1)
        splits = (left << 32) + (2**32 - 1 - _ordered(threshold))
        self.splits = np.where(inner[order], splits[order], np.arange(len(order)) << 32)
        self.feature, self.value = feature[order].astype(np.int64), value[order]
        self.n_trees = len(roots)

    def values_reached(self, x: np.ndarray) -> np.ndarray:
        """Shape (trees, n, d)."""
        cells, starts = _ordered(x).ravel(), np.arange(0, x.size, x.shape[1])
        values = np.empty((self.n_trees, len(x), self.value.shape[1]), self.value.dtype)
        for trees in slices(self.n_trees, AT_ONCE // len(x)):
            roots = np.arange(trees.start, trees.stop)
            leaves = self._descend(cells, np.tile(starts, len(roots)), roots.repeat(len(x)))
            values[trees] = self.value.take(leaves.reshape(len(roots), -1), axis=0)
        return values

    def _descend(self, cells: Integers, starts: Integers, nodes: Integers) -> Integers:
        leaves, moving = np.empty_like(nodes), None
        # No path is longer than the list, so even a malformed file cannot loop for ever.
        for _ in range(len(self.splits)):
            for _ in range(LEVELS_PER_SWEEP):
                last, places = nodes, self.feature.take(nodes, mode="clip")  # the quickest mode
                places += starts
                nodes = cells.take(places, mode="clip")
                nodes += self.splits.take(last, mode="clip")
                nodes >>= 32
            moved = nodes != last
            if (n_moved := np.count_nonzero(moved)) > COMPACT_BELOW * len(nodes):
                continue
            leaves[slice(None) if moving is None else moving] = nodes
            if not n_moved:
                return leaves
            kept = np.flatnonzero(moved)
            nodes, starts = nodes.take(kept), starts.take(kept)
            moving = kept if moving is None else moving.take(kept)
        raise ValueError("The model is damaged: one of its trees has a loop.")

"""Trained networks of one shape, run in NumPy."""

from itertools import groupby

import numpy as np

from condflow.nn.mlp import MLP, Parts
from condflow.numerics.parallel import slices

BLOCK = 2**18  # hidden values at once, so that they stay in the cache
MIN_ROWS = 128  # at once


class BatchedMLP:
    """Products are in the weights' precision. Each network skips the inputs that it ignores."""

    def __init__(self, network: MLP, weights: np.ndarray) -> None:
        self.network, self.size = network, len(weights)
        (first, *later), skip, shared = network.parts(weights)
        self.shared = shared.T[..., None]
        reads = first.any(axis=1) | skip.any(axis=1)
        reads[:, 0] = True
        self.reads = reads.any(axis=0)
        self._same_inputs: list[tuple[slice, np.ndarray, Parts]] = []
        for _, group in groupby(range(len(weights)), key=lambda member: reads[member].tobytes()):
            members = list(group)
            span, read = slice(members[0], members[-1] + 1), np.flatnonzero(reads[members[0]])
            layers = [first[span].take(read, axis=-1), *(layer[span] for layer in later)]
            self._same_inputs.append(
                (span, read, Parts(layers, skip[span].take(read, axis=-1), shared))
            )

    def raw(self, x: np.ndarray) -> np.ndarray:
        """The head's parameters (n_raw, M, n) for inputs (n, width), best in Fortran order."""
        network = self.network
        raw = np.empty((network.head.n_raw, self.size, len(x)), np.float32)
        for members, read, parts in self._same_inputs:
            units = len(parts.skip) * max(network.hidden_sizes, default=1)
            for rows in slices(len(x), max(BLOCK // units, MIN_ROWS)):
                raw[:, members, rows] = network.raw(parts, x[rows].T[read]).swapaxes(0, 1)
        return raw

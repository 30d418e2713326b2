"""Trained networks of one shape, run in NumPy."""

from itertools import groupby

import numpy as np

from condflow.nn.mlp import Network, Parts
from condflow.numerics.parallel import slices

BLOCK = 2**18  # hidden values at once, so that they stay in the cache


class Stack:
    """Products are in the weights' precision. Each network skips the inputs that it ignores."""

    def __init__(self, network: Network, weights: np.ndarray) -> None:
        self.network, self.size = network, len(weights)
        (first, *later), skip, shared = network.parts(weights)
        self.shared = shared.T[..., None]
        reads = first.any(axis=1) | skip.any(axis=1)
        reads[:, 0] = True
        self._alike: list[tuple[slice, np.ndarray, Parts]] = []
        for _, group in groupby(range(len(weights)), key=lambda member: reads[member].tobytes()):
            members = list(group)
            own, read = slice(members[0], members[-1] + 1), np.flatnonzero(reads[members[0]])
            layers = [first[own].take(read, axis=-1), *(layer[own] for layer in later)]
            self._alike.append((own, read, Parts(layers, skip[own].take(read, axis=-1), shared)))

    def raw(self, x: np.ndarray) -> np.ndarray:
        """The head's parameters (n_raw, M, n) for inputs (n, width), best in Fortran order."""
        network = self.network
        raw = np.empty((network.head.n_raw, self.size, len(x)), np.float32)
        for members, read, parts in self._alike:
            units = len(parts.skip) * max(network.hidden_sizes, default=1)
            for rows in slices(len(x), max(BLOCK // units, 128)):
                raw[:, members, rows] = network.raw(parts, x[rows].T[read]).swapaxes(0, 1)
        return raw

"""The one way to look at fewer rows."""

import numpy as np
from numpy.typing import NDArray


def subsample(
    n_rows: int, most: int, seed: int | np.random.Generator = 0
) -> slice | NDArray[np.intp]:
    """An index of at most so many rows, in order.

    It takes a random row from each of `most` equal stretches. That covers ordered data evenly,
    whereas every k-th row would see only one phase of a cycle whose length divides k.
    """
    if n_rows <= most:
        return slice(None)
    edges = np.arange(most + 1) * n_rows // most
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])

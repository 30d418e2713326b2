"""Finds repeated rows."""

import numpy as np
from numpy.typing import NDArray

from condflow.numerics.arrays import Floats

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which mixes bits well


def distinct_rows(rows: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each distinct row first appears, and each row's index among the distinct ones.

    They are numbered in order of appearance, which no change of units alters.
    """
    _, first, labels = np.unique(digests(rows), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[labels]


def digests(rows: Floats) -> NDArray[np.uint64]:
    """A hash of each row, far quicker to sort and to look up. Model files hold these."""
    digest = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        plain = np.where(np.isnan(column), np.nan, np.add(column, 0.0, dtype=float))  # no -0.0
        digest = (digest ^ plain.view(np.uint64)) * MULTIPLIER
        digest ^= digest >> np.uint64(32)
    return digest

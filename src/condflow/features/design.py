"""The design matrix of the additive models that prepare a fit."""

import numpy as np

from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats, Index

KNOTS = np.array([-0.8, 0.0, 0.8])  # on the encoded scale
ROWS_PER_HINGE = 30
MAX_ROWS, MAX_CELLS = 100_000, 2**23  # that such a model is fitted to


def additive_design(encoder: Encoder, columns: Floats, n_rows: int) -> Floats:
    """The encoded columns and, if `n_rows` can afford them, hinges of the numeric ones."""
    encoded, n_numbers = encoder.transform(columns), len(encoder.numbers)
    if n_numbers * len(KNOTS) * ROWS_PER_HINGE > n_rows:
        return encoded
    return np.hstack([encoded, *(np.maximum(encoded[:, :n_numbers] - k, 0.0) for k in KNOTS)])


def affordable(encoder: Encoder, rows: Index, most: int = MAX_ROWS) -> Index:
    """These rows, or a sample of as many as a design matrix may have."""
    size = min(most, MAX_CELLS // max(encoder.width, 1))
    if len(rows) <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))

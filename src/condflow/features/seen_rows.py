"""The base learners' out-of-fold outputs for the training rows, for when those are predicted.

Trees and nearest neighbours would give such a row its own target back. The networks never saw
inputs like that, so that answers and totals on the training table would be off.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from condflow.data.examples import Examples
from condflow.data.subsampling import subsample
from condflow.features.gaussian_process import MAX_ROWS
from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import digests, distinct_rows
from condflow.persistence.registry import stored

# Shares of the rows that repeat another's features. From the first share, a match is taken for a
# new row. So it is from the second, if such rows mostly repeat the target too.
COMMON, NOTABLE = 0.1, 0.01


@stored("SeenRows")
@dataclass(frozen=True)
class SeenRows:
    keys: NDArray[np.uint64]  # the digests of the rows' features, ascending
    outputs: NDArray[np.float32]
    varying: NDArray[np.bool_]  # a column that was constant in training tells no rows apart

    @classmethod
    def fit(cls, train: Examples, outputs: Floats) -> Self | None:
        first, labels = distinct_rows(train.columns)
        repeats = np.flatnonzero(first[labels] != np.arange(len(train)))
        if len(repeats) >= NOTABLE * len(train):
            targets = distinct_rows(train.points)[1]
            by_chance = np.mean(np.bincount(targets)[targets] - 1) / len(train)
            agreeing = np.mean(targets[repeats] == targets[first[labels[repeats]]])
            if len(repeats) >= COMMON * len(train) or agreeing > (1 + by_chance) / 2:
                return None
        rows = subsample(len(train), MAX_ROWS)  # those that the process keeps
        columns = train.columns[rows]
        varying = np.fmin.reduce(columns) < np.fmax.reduce(columns)
        if not varying.any():
            return None
        keys, kept = np.unique(digests(columns[:, varying]), return_index=True)
        return cls(keys, outputs[rows][kept].astype(np.float32), varying)

    def restore(self, columns: Floats, outputs: Floats) -> Floats:
        """`outputs`, with those of training rows replaced in place."""
        keys = digests(columns[:, self.varying])
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        seen = self.keys[places] == keys
        outputs[seen] = self.outputs[places[seen]]
        return outputs

"""Where rows depend on each other: second networks for unfamiliar rows, and the gate to them.

Random folds teach networks to lean on a row's neighbours, which next month or a new cluster will
not have. So each network has a twin that was chosen on blocked folds, and a row gets a mix of the
two networks' outputs, by how much it looks like a row that was held out in a block.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from condflow.ensemble.drift import Drift
from condflow.ensemble.widening import widened
from condflow.features.base_learners import BaseLearners
from condflow.features.inputs import Inputs
from condflow.nn.batched_mlp import BatchedMLP
from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import digests
from condflow.persistence.registry import stored

# The candidates for the growth of the variance over a typical horizon, equally likely a priori.
GROWTHS = np.array([0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0])
MAX_SQUARE = 25.0  # of a normal score, so that one row does not set the growth
EFFECTIVE_ROWS = 30.0  # errors in time are so alike that all folds together count as this many rows
CLOSED = 0.02  # a gate below this is shut, which spares running the twins
INVERSE_PENALTY = (
    10.0  # of its logistic regression: weak, since the two kinds of row may not overlap
)
FARTHEST = 1e3  # in spans of the training times; a time further off counts as this far


@stored("Horizon")
@dataclass(frozen=True)
class Horizon:
    """How the spread grows with the time h since the last training row: like sqrt(1 + growth h)."""

    column: int
    span: tuple[float, float]  # of the training rows
    typical: float  # the held-out rows' mean horizon, at which the twins are calibrated
    longest: float
    growth: float

    @classmethod
    def fit(cls, column: int, times: Floats, horizons: Floats, squares: Floats) -> Self:
        """`squares` are held-out rows' squared normal scores. The growth is a posterior median."""
        typical, squares = horizons.mean(), np.minimum(squares, MAX_SQUARE)
        variances = 1 + GROWTHS[:, None] * horizons / typical
        losses = np.log((squares / variances).mean(axis=1)) + np.log(variances).mean(axis=1)
        posterior = np.cumsum(np.exp((losses.min() - losses) * EFFECTIVE_ROWS))
        growth = GROWTHS[np.searchsorted(posterior, posterior[-1] / 2)]
        return cls(column, (times.min(), times.max()), typical, horizons.max(), growth)

    def bounded(self, columns: Floats) -> Floats:
        (first, last), bounded = self.span, columns.copy()
        reach = FARTHEST * (last - first)
        bounded[:, self.column] = columns[:, self.column].clip(first - reach, last + reach)
        return bounded

    def of(self, columns: Floats) -> Floats:
        times = columns[:, self.column]
        return np.nan_to_num(np.abs(times - times.clip(*self.span)))

    def factor(self, horizons: Floats) -> Floats:
        """On the twins' spread, which stays as it is between the training times."""
        variance = (1 + self.growth * horizons / self.typical) / (1 + self.growth)
        # Past all horizons that were tried, it grows even if none of them showed growth.
        least = np.where(horizons > self.longest, np.sqrt(horizons / self.longest), 0.0)
        return np.where(horizons > 0, np.sqrt(np.maximum(variance, least)), 1.0)


@stored("Gate")
@dataclass(frozen=True)
class Gate:
    twins: NDArray[np.float32]  # (M, size), like the ensemble's stack
    inputs: NDArray[np.intp]  # those that tell how far the nearest training rows are
    key: NDArray[np.intp]  # the columns in which clusters of rows agree, if there are any
    known: NDArray[np.uint64]  # the digests of their values in training, ascending
    coefficients: Floats  # of a logistic regression: the intercept, the inputs, and a known key
    horizon: Horizon | None
    drift: Drift | None = None
    reads_time: bool = True
    base_learners: BaseLearners | None = None  # the twins' own, if they have a drift or no time

    @staticmethod
    def coefficients_for(near: np.ndarray, far: np.ndarray) -> Floats:
        from sklearn.linear_model import LogisticRegression

        labels = np.repeat([0, 1], [len(near), len(far)])
        fitted = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced").fit(
            np.vstack([near, far]), labels
        )
        return np.append(fitted.intercept_, fitted.coef_).astype(float)

    def shares(self, columns: Floats, x: np.ndarray) -> Floats:
        """How much of each row's prediction comes from the twins."""
        keys = digests(columns[:, self.key])
        known = self.known.take(np.searchsorted(self.known, keys), mode="clip") == keys
        signs = np.column_stack([np.ones(len(x)), x[:, self.inputs], known])
        shares = expit(np.vecdot(signs, self.coefficients))
        if self.horizon:
            shares[self.horizon.of(columns) > 0] = 1.0
        return np.maximum(shares - CLOSED, 0.0) / (1 - CLOSED)

    def twins_raw(
        self, twins: BatchedMLP, inputs: Inputs, columns: Floats, x: np.ndarray
    ) -> np.ndarray:
        """The head's parameters (n_raw, M, n) by these twins, for rows whose usual inputs are x."""
        if not self.horizon:
            return twins.raw(x)
        columns, head = self.horizon.bounded(columns), twins.network.head
        if self.base_learners:
            read = columns.copy()
            if not self.reads_time:
                read[:, self.horizon.column] = np.nan
            x = inputs.transform(read, self.base_learners, float, "F")
        raw, horizons = twins.raw(x), self.horizon.of(columns)
        centre, spread = head.centre_and_spread(raw, twins.shared)
        shift, factor = np.zeros(1), self.horizon.factor(horizons)
        if self.drift:
            shift = self.drift.of(columns).T[:, None]
            factor = np.hypot(factor, self.drift.slope_errors[:, None, None] * horizons / spread)
        return widened(head, raw, centre, spread, shift, factor)

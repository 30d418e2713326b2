"""The covariance function of the Gaussian process, and how its hyperparameters are learned.

    k(x, x') = a Matern52(x, x') + b exp(-|ranks(x) - ranks(x')|) + c

Each term has its own length scale for each column. The first carries smooth trends, and the second
local structure, also along skewed columns. See Rasmussen and Williams (2006), chapters 4 and 5.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtri

from condflow.data.subsampling import subsample
from condflow.numerics.arrays import Floats, Index
from condflow.persistence.registry import stored

CONSTANT = 0.3  # c: the variance of the process's own mean
MIN_NOISE, START_NOISE = 1e-4, 0.15  # variances, of a standardised target
SOFTENING = 1e-6  # added to squared distances, so that rounding near zero does not matter
RANK_KNOTS, RANK_SPREAD = 33, 3.4  # ranks span this, which gives them a variance of about 1
MAX_ROWS = 8000  # that hyperparameters are learned from
BATCH, STEP_LIMITS, ROWS_PER_STEP = 128, (120, 300), 16
RATE, BETA1, BETA2 = 0.15, 0.8, 0.95
PRIOR_PRECISION = 0.5  # of a column's log length scale about the common one
MAX_LOG = 7.0


class Terms(NamedTuple):
    smooth: np.ndarray
    local: np.ndarray
    smooth_distance: np.ndarray
    local_distance: np.ndarray

    @property
    def distance(self) -> np.ndarray:
        return self.smooth_distance + self.local_distance


@stored("Covariance")
@dataclass(frozen=True)
class Covariance:
    columns: Index
    knots: Floats  # (p, RANK_KNOTS), the columns' quantiles
    gains: Floats  # (2, p): the inverse length scales of both terms
    variances: Floats  # a and b
    noise: float
    normal_scores: bool = False  # whether the smooth term reads these in place of the values

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: Floats,
        weights: Floats,
        columns: Index,
        rng: np.random.Generator,
        normal_scores: bool = False,
    ) -> "Covariance":
        """Adam on the marginal likelihood of small batches: random ones, and neighbourhoods."""
        rows, p = subsample(len(x), MAX_ROWS), len(columns)
        x, y, weights = x[rows], y[rows], weights[rows]
        knots = np.quantile(x[:, columns].astype(float), np.linspace(0, 1, RANK_KNOTS), axis=0).T
        unscaled = cls(columns, knots, np.ones((2, p)), np.ones(2), START_NOISE, normal_scores)
        points = unscaled.coordinates(x)

        def at(logs: Floats) -> "Covariance":
            by_column, common = logs[: 2 * p].reshape(2, p), logs[-5:-3]
            *variances, noise = np.exp(logs[-3:])
            gains = np.exp(by_column + common[:, None])
            return replace(
                unscaled, gains=gains, variances=np.array(variances), noise=noise + MIN_NOISE
            )

        # The logs of each column's gains over the common ones, of those, and of the variances.
        logs = np.log([*np.ones(2 * p), p**-0.5, p**-0.5 / 2, 0.5, 0.5, START_NOISE])
        first, second = np.zeros((2, len(logs)))
        n_steps, size = int(np.clip(len(y) / ROWS_PER_STEP, *STEP_LIMITS)), min(BATCH, len(y))
        for step in range(1, n_steps + 1):
            now = at(logs)
            if step % 2:
                offsets = points[1] - points[1, rng.integers(len(y))]
                batch = np.argpartition(offsets**2 @ now.gains[1] ** 2, size - 1)[:size]
            else:
                batch = rng.choice(len(y), size, replace=False)
            by_column, by_variance = now._gradient(points[:, batch], y[batch], weights[batch])
            prior = PRIOR_PRECISION * size / len(y) * logs[: 2 * p]
            gradient = np.concatenate(
                [by_column.ravel() - prior, by_column.sum(axis=1), by_variance]
            )
            first = BETA1 * first + (1 - BETA1) * gradient
            second = BETA2 * second + (1 - BETA2) * gradient**2
            direction = (
                first / (1 - BETA1**step) / (np.sqrt(second / (1 - BETA2**step)) + SOFTENING)
            )
            logs += RATE * min(1.0, 2 * (1 - (step - 1) / n_steps)) * direction
            logs = logs.clip(-MAX_LOG - 3, MAX_LOG)
        return at(logs)

    @property
    def relevance(self) -> Floats:
        """Each column's share in the distances of both terms, over the largest one."""
        shares = self.variances @ (self.gains**2 / (self.gains**2).sum(axis=1, keepdims=True))
        return np.sqrt(shares / shares.max())

    def coordinates(self, x: np.ndarray) -> Floats:
        """Shape (2, n, p): the values and their ranks, in length scales."""
        values = x[:, self.columns].astype(float)
        ranks = np.empty_like(values)
        for j, knots in enumerate(self.knots):
            # Interpolated, so that a tied value that rounding has moved keeps its rank.
            distinct, first, ties = np.unique(knots, return_index=True, return_counts=True)
            ranks[:, j] = np.interp(values[:, j], distinct, (first + ties / 2) / len(knots) - 0.5)
        if self.normal_scores:
            values = ndtri(ranks + 0.5)
        return np.stack([values, RANK_SPREAD * ranks]) * self.gains[:, None]

    def terms(self, rows: Floats, others: Floats, dtype: type = np.float32) -> Terms:
        """Between two sets of coordinates. Only the distances need double precision."""
        ones = np.ones((2, rows.shape[1], 1))
        left = np.concatenate(
            [-2 * rows, np.vecdot(rows, rows)[..., None] + SOFTENING, ones], axis=2
        )
        squares = np.vecdot(others, others)[..., None]
        right = np.concatenate([others, np.ones_like(squares), squares], axis=2)
        distances = np.sqrt(np.abs((left @ right.mT).astype(dtype, copy=False)))
        (smooth, local), r = np.exp(-distances), distances[0]
        smooth *= dtype(self.variances[0]) * (1 + r + r * r / 3)
        local *= dtype(self.variances[1])
        return Terms(smooth, local, r, distances[1])

    def precision(self, terms: Terms, weights: Floats) -> Floats:
        """The inverse covariance of rows with these weights."""
        matrix = terms.smooth + terms.local + CONSTANT + np.diag(self.noise / weights + MIN_NOISE)
        lower = lapack.dpotri(lapack.dpotrf(matrix, lower=True)[0], lower=True)[0]
        return lower + np.tril(lower, -1).T

    def _gradient(self, unscaled: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Of the log marginal likelihood, in the logs of the gains and of the three variances."""
        points = unscaled * self.gains[:, None]
        terms = self.terms(points, points, np.float64)
        precision = self.precision(terms, weights)
        dual = precision @ y
        sensitivity = (dual @ dual.T / y.shape[1] - precision) / 2
        smooth, local, r = (
            sensitivity * terms.smooth,
            sensitivity * terms.local,
            terms.smooth_distance,
        )
        # The derivatives in the squared distances.
        slopes = -np.stack(
            [smooth * (1 + r) / (6 + 6 * r + 2 * r * r), local / (2 * terms.local_distance)]
        )
        by_column = 4 * (points * (points * slopes.sum(axis=2)[..., None] - slopes @ points)).sum(
            axis=1
        )
        noise = sensitivity.diagonal() @ (self.noise / weights)
        return by_column, np.array([smooth.sum(), local.sum(), noise])

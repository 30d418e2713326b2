"""Two simple models that any estimator should beat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from condflow.data.examples import Examples
from condflow.data.folds import random_folds
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.estimators.base import DensityEstimator
from condflow.estimators.kernels import UncensoredEstimator
from condflow.features.encoding import Encoder
from condflow.kernels.kde import choose_bandwidths
from condflow.kernels.points import Points, nearness
from condflow.kernels.smoother import moments
from condflow.numerics.arrays import Floats
from condflow.numerics.centers import choose_centers, cluster_means
from condflow.numerics.glm import truncated_moments
from condflow.numerics.ridge import Ridge, RidgeSolver
from condflow.persistence.registry import stored

_PENALTIES = np.geomspace(1e-6, 1e6, 25)
_FOLDS = 5
_MIN_STD = 1e-6
_EM_STEPS, _EM_TOLERANCE = 300, 1e-5
# Of the variance. With only two values the scale is free, and the penalty would shrink it to zero.
_MIN_SHARE = 0.01
_KDE_ROWS, _MERGED_ROWS = 4000, 50_000  # that choose the bandwidth, and that give the kernels
_MAX_KERNELS = 64


@stored("LinearBaseline")
class LinearBaseline(DensityEstimator):
    """Ridge regression with Gaussian errors of one size, correlated between targets.

    The penalty and the errors' size come from held-out rows. Grids, bounds and censoring are fitted
    by their likelihood, which makes this a Tobit or an ordered probit model where need be.
    """

    def __init__(self, *, target: Any = "auto") -> None:
        self.target = target

    def _fit(self, train: Examples, validation: Examples | None) -> None:
        train, validation = train.dequantized(), validation and validation.dequantized()
        encoder = Encoder.fit(self.schema_, train.columns, train.weights)
        x, y, weights = encoder.transform(train.columns), train.points, train.weights

        errors, total = np.zeros((len(_PENALTIES), y.shape[1], y.shape[1])), 0.0
        for residuals, counts in _held_out_residuals(encoder, x, train, validation):
            errors += residuals.mT @ (residuals * counts[:, None])
            total += counts.sum()
        best = np.trace(errors, axis1=1, axis2=2).argmin()
        covariance, solver = errors[best] / total, RidgeSolver(x, weights)

        ridge = Ridge(*solver.solve(y, _PENALTIES[best]))
        variances = fitted = weights @ (y - ridge.predict(x)) ** 2 / len(y)
        for _ in range(_EM_STEPS if (train.lower < train.upper).any() else 0):
            means, stds = ridge.predict(x), np.sqrt(variances) + _MIN_STD
            ends = ((edge - means) / stds for edge in (train.lower, train.upper))
            _, shifts, spreads = truncated_moments(*ends)
            ridge = Ridge(*solver.solve(means + stds * shifts, _PENALTIES[best]))
            variances = np.maximum(stds**2 * (weights @ spreads) / len(y), _MIN_SHARE * fitted)
            if np.abs(np.log((np.sqrt(variances) + _MIN_STD) / stds)).max() < _EM_TOLERANCE:
                break

        # The held-out errors supply the correlations, and what overfitting hides.
        held_out = np.sqrt(covariance.diagonal()) + _MIN_STD
        hidden = (held_out**2 - fitted) * np.minimum(variances / (fitted + _MIN_STD**4), 1)
        stds = np.sqrt(variances + np.maximum(hidden, _MIN_STD**2))
        shrink = (len(stds) - 1) / (total + len(stds))
        correlation = (1 - shrink) * covariance / np.outer(held_out, held_out)
        np.fill_diagonal(correlation, 1.0)
        self.encoder_, self.coefficients_ = encoder, np.vstack([ridge.intercept, ridge.slopes])
        self.cholesky_ = stds[:, None] * np.linalg.cholesky(correlation)

    def _conditional(self) -> Callable[[Floats], Density]:
        return partial(_linear, self.encoder_, self.coefficients_, self.cholesky_)

    def _floats_per_row(self) -> int:
        return len(self.coefficients_) + self.cholesky_.size


@stored("NoFeaturesBaseline")
class NoFeaturesBaseline(UncensoredEstimator):
    """The distribution of y alone, the same for every row: a kernel density estimate."""

    random_state = 0

    def __init__(self, *, target: Any = "auto") -> None:
        self.target = target

    def _fit(self, train: Examples, validation: Examples | None) -> None:
        def points(examples: Examples) -> Points:
            return Points.of(examples.columns[:, :0], examples, np.ones(1))

        rng, rows = self._rng(), points(train)
        sample = rows.sample(_KDE_ROWS, rng)
        held_out = None if validation is None else points(validation)
        widths = choose_bandwidths("cv_ml", sample, held_out, rng)
        # Neighbouring kernels are merged, keeping their mean and variance: queries stay quick.
        rows = rows.sample(_MERGED_ROWS, rng)
        seeds = choose_centers(rows.y, rows.weights, _MAX_KERNELS, "k_means", True, rng)
        labels = np.unique(nearness(rows.y, seeds).argmax(axis=1), return_inverse=True)[1]
        centers = cluster_means(rows.y, rows.weights, labels)
        scatter = cluster_means((rows.y - centers[labels]) ** 2, rows.weights, labels)
        # One wide kernel, as heavy as one row, stands for values that were never seen.
        mean, std = moments(rows.y, rows.weights)
        shares = np.append(np.bincount(labels, rows.weights), rows.weights.mean())
        self.log_weights_ = np.log(shares / shares.sum())
        self.means_ = np.vstack([centers, mean])
        self.scales_ = np.vstack([np.sqrt(scatter + widths**2), 3 * std + widths])

    def _conditional(self) -> Callable[[Floats], Density]:
        return partial(_constant, self.log_weights_, self.means_, self.scales_)

    def _floats_per_row(self) -> int:
        return self.means_.size


def _constant(log_weights: Floats, means: Floats, scales: Floats, columns: Floats) -> Density:
    for_rows = np.broadcast_to(log_weights[:, None], (len(means), len(columns)))
    return gaussian_mixture(for_rows, means[:, None], scales[:, None])


def _linear(encoder: Encoder, coefficients: Floats, cholesky: Floats, columns: Floats) -> Density:
    means = Ridge(coefficients[1:], coefficients[0]).predict(encoder.transform(columns))
    return gaussian_mixture(np.zeros((1, len(columns))), means[None], cholesky[None, None])


def _held_out_residuals(
    encoder: Encoder, x: Floats, train: Examples, validation: Examples | None
) -> Iterator[tuple[Floats, Floats]]:
    """For each fold, the residuals (penalty, row, target) and the rows' weights."""
    y, weights = train.points, train.weights

    def path(rows: Any) -> Ridge:
        return Ridge(*RidgeSolver(x[rows], weights[rows]).solve(y[rows], _PENALTIES[:, None, None]))

    if validation is not None:
        predicted = path(slice(None)).predict(encoder.transform(validation.columns))
        yield validation.points - predicted, validation.weights
    elif len(train) == 1:
        yield np.zeros((len(_PENALTIES), *y.shape)), weights
    else:
        if train.groups is not None and not np.ptp(train.groups):
            train = replace(train, groups=None)
        for seen, held in random_folds(train, _FOLDS, np.random.default_rng(0)):
            yield y[held] - path(seen).predict(x[held]), weights[held]

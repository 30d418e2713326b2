"""Two simple models that any estimator should beat."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from condflow.data.examples import Examples
from condflow.densities.gaussian_mixture import gaussian_mixture
from condflow.distribution.density import Density
from condflow.estimators.base import DensityEstimator
from condflow.estimators.kernels import UncensoredEstimator
from condflow.features.encoding import Encoder
from condflow.kernels.kde import choose_bandwidths
from condflow.kernels.points import Points, nearness
from condflow.kernels.smoother import moments
from condflow.numerics.arrays import Floats, normal_log_mass, normal_logpdf
from condflow.numerics.centers import choose_centers, cluster_means
from condflow.numerics.distinct import distinct_rows
from condflow.persistence.registry import stored

_PENALTIES = np.geomspace(1e-6, 1e6, 25)
_FOLDS = 5
_MIN_STD = 1e-6
_EM_STEPS = 300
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
        x, y, weights = _design(encoder, train.columns), train.points, train.weights
        weighted = x.T * weights
        gram, moment = weighted @ x, weighted @ y

        errors, total = np.zeros((len(_PENALTIES), y.shape[1], y.shape[1])), 0.0
        for residuals, counts in _held_out_residuals(encoder, train, validation, gram, moment):
            errors += residuals.mT @ (residuals * counts[:, None])
            total += counts.sum()
        best = np.trace(errors, axis1=1, axis2=2).argmin()
        covariance = errors[best] / total

        inverse = np.linalg.inv(gram + np.diag(_PENALTIES[best] * (np.arange(len(gram)) > 0)))
        coefficients = inverse @ moment
        variances = fitted = weights @ (y - x @ coefficients) ** 2 / len(y)
        for _ in range(_EM_STEPS if (train.lower < train.upper).any() else 0):
            means, stds = x @ coefficients, np.sqrt(variances) + _MIN_STD
            shifts, spreads = _truncated_moments(train, means, stds)
            coefficients = inverse @ (weighted @ (means + stds * shifts))
            # With only two values the scale is free, and the penalty would shrink it to nothing.
            variances = np.maximum(stds**2 * (weights @ spreads) / len(y), 0.01 * fitted)
            if np.abs(np.log((np.sqrt(variances) + _MIN_STD) / stds)).max() < 1e-5:
                break

        # The held-out errors supply the correlations, and what overfitting hides.
        held_out = np.sqrt(covariance.diagonal()) + _MIN_STD
        hidden = (held_out**2 - fitted) * np.minimum(variances / (fitted + _MIN_STD**4), 1)
        stds = np.sqrt(variances + np.maximum(hidden, _MIN_STD**2))
        shrink = (len(stds) - 1) / (total + len(stds))
        correlation = (1 - shrink) * covariance / np.outer(held_out, held_out)
        np.fill_diagonal(correlation, 1.0)
        self.encoder_, self.coefficients_ = encoder, coefficients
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
    means, log_weights = _design(encoder, columns) @ coefficients, np.zeros((1, len(columns)))
    return gaussian_mixture(log_weights, means[None], cholesky[None, None])


def _design(encoder: Encoder, columns: Floats) -> Floats:
    return np.column_stack([np.ones(len(columns)), encoder.transform(columns)])


def _held_out_residuals(
    encoder: Encoder, train: Examples, validation: Examples | None, gram: Floats, moment: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """For each fold, the residuals (penalty, row, target) and the rows' weights."""
    if validation is not None:
        predicted = _design(encoder, validation.columns) @ _ridge_path(gram, moment)
        yield validation.points - predicted, validation.weights
        return
    y, groups = train.points, train.groups
    if groups is None or not np.ptp(groups):
        groups = distinct_rows(np.hstack([train.columns, y]))[1]
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) == 1:
        yield np.zeros((len(_PENALTIES), *y.shape)), train.weights
        return
    folds = np.random.default_rng(0).permutation(len(distinct))[codes] % _FOLDS
    for fold in range(folds.max() + 1):
        out = folds == fold
        x = _design(encoder, train.columns[out])
        weighted = x.T * train.weights[out]
        path = _ridge_path(gram - weighted @ x, moment - weighted @ y[out])
        yield y[out] - x @ path, train.weights[out]


def _ridge_path(gram: Floats, moment: Floats) -> Floats:
    """Coefficients for every penalty. The first column of the design is the free intercept."""
    sums = gram[0, 1:]
    mean_x, mean_y = sums / gram[0, 0], moment[0] / gram[0, 0]
    values, vectors = np.linalg.eigh(gram[1:, 1:] - np.outer(sums, mean_x))
    rotated = vectors.T @ (moment[1:] - np.outer(sums, mean_y))
    slopes = vectors @ (rotated / (values.clip(min=0)[:, None] + _PENALTIES[:, None, None]))
    return np.concatenate([(mean_y - mean_x @ slopes)[:, None], slopes], axis=1)


def _truncated_moments(train: Examples, means: Floats, stds: Floats) -> tuple[Floats, Floats]:
    """E[z] and E[z^2] of the standard normal error, given the interval that holds each target."""
    start, end = (((edge - means) / stds).clip(-1e3, 1e3) for edge in (train.lower, train.upper))
    first, second = start.copy(), start**2
    wide = end - start > 1e-6
    start, end = start[wide], end[wide]
    mass = normal_log_mass(start, end)
    at_start, at_end = np.exp(normal_logpdf(start) - mass), np.exp(normal_logpdf(end) - mass)
    first[wide], second[wide] = at_start - at_end, 1 + start * at_start - end * at_end
    return first, second

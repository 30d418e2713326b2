"""Counts with an exposure: a Poisson GLM as the start, and the balance of the total at the end.

That the networks correct a GLM follows Wüthrich and Merz's combined actuarial neural network.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from condflow.data.examples import Examples
from condflow.data.schema import Schema
from condflow.distribution.density import Density
from condflow.ensemble.constrained import Constrained, RateOffset
from condflow.features.design import affordable
from condflow.features.encoding import Encoder
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.glm import fit_glm
from condflow.numerics.parallel import slices
from condflow.numerics.ridge import Ridge

PENALTIES, N_FOLDS = (300.0, 60.0, 12.0, 2.0), 4
MAX_LOG_MEAN = 40.0
SOFTENING = 4.0  # counts below about this give linear residuals, and larger ones logarithmic
MAX_SPREAD = 4.0  # of the residuals. Very rare events would give inputs on which training diverges.
VARIATION = (0.1, 1.0)  # the range of the rates' coefficient of variation at the start
BLOCK, MAX_CORRECTION = 8192, 1.0  # rows at once, and the log of the largest factor on the rates


def _expected(counts: Floats, means: Floats, binary: bool) -> Floats:
    """The counts; or, if only known to be zero or not, what a Poisson count then averages."""
    return counts * means / -np.expm1(-means) if binary else counts


def with_glm(
    constrained: Constrained, schema: Schema, train: Examples, exposure: int, binary: bool
) -> Constrained:
    """`train` holds counts. If `binary`, a count of 1 stands for any above zero."""
    hidden, n_ramps = constrained.hide(train.columns), sum(constrained.sizes)
    encoder = Encoder.fit(schema, hidden, train.weights)
    rows = affordable(encoder, np.arange(len(train)))
    x = np.hstack([encoder.transform(hidden[rows]), constrained.ramp_values(train.columns[rows])])
    counts, exposures = train.lower[rows, 0], train.columns[rows, exposure]
    level = np.log(train.weights @ train.lower[:, 0] / (train.weights @ train.columns[:, exposure]))
    offsets = level + np.log(exposures)

    def deviance(fitted: Floats, weights: Floats) -> tuple[float, Floats]:
        log_means = (fitted + offsets).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN)
        means = np.exp(log_means)
        if binary:
            each = np.where(counts > 0, -np.log(-np.expm1(-means)), means)
        else:
            each = means - counts + counts * (np.log(counts.clip(min=1)) - log_means)
        return weights @ each, weights * (means - _expected(counts, means, binary))

    def fit(weights: Floats, penalty: float) -> Floats:
        return fit_glm(
            x, lambda fitted, none: (*deviance(fitted, weights), none), penalty, n_ramps
        )[0]

    def held_out_deviance(penalty: float) -> float:
        fits = [fit(weights * ~held, penalty) for held in folds]
        pairs = zip(fits, folds, strict=True)
        return sum(deviance(c[0] + x @ c[1:], weights * held)[0] for c, held in pairs)

    # Large counts would otherwise outweigh every penalty.
    weights = train.weights[rows] / max(counts.mean(), 1.0)
    labels = np.arange(len(train)) if train.groups is None else train.groups
    order = np.random.default_rng(0).permutation(labels.max() + 1)
    folds = order[labels[rows]] % N_FOLDS == np.arange(N_FOLDS)[:, None]
    coefficients = fit(weights, min(PENALTIES, key=held_out_deviance))

    slopes, heights = np.split(coefficients[1:], [encoder.width])
    means = np.exp((offsets + coefficients[0] + x @ coefficients[1:]).clip(max=MAX_LOG_MEAN))
    variance = weights @ ((counts - means) ** 2 - counts) / (weights @ means**2)
    spread = _residuals(counts, means, binary, means.mean()).std() or 1.0
    dispersion = np.clip(np.sqrt(max(variance, 0.0)), *VARIATION) / max(spread, VARIATION[0])
    glm = Ridge(slopes[:, None], level + coefficients[:1])
    offset = RateOffset(exposure, encoder, glm, float(np.log(dispersion)))
    return replace(constrained.with_heights(heights), offset=offset)


def _residuals(counts: Floats, means: Floats, binary: bool, typical: float) -> Floats:
    """They average about the error of the log mean, and are tame even at a tiny exposure."""
    ratios = (_expected(counts, means, binary) + SOFTENING) / (means + SOFTENING)
    residuals = np.log(ratios) * (typical + SOFTENING) / typical
    return (residuals - residuals.mean()) / max(residuals.std() / MAX_SPREAD, 1.0)


def with_residuals(constrained: Constrained, examples: Examples, binary: bool) -> Examples:
    """With their context, and the GLM's residuals for the base learners to predict."""
    context = constrained.context(examples.columns)
    means = np.exp(context[:, :-1].sum(axis=1).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN))
    residuals = _residuals(examples.lower[:, 0], means, binary, means.mean())
    return replace(examples, proxies=residuals[:, None], context=context)


def balanced_rate(
    constrained: Constrained, train: Examples, predict: Callable[[Index], Density], binary: bool
) -> tuple[Constrained, Floats]:
    """Scales all rates, so that the training rows' means add up to their total; and those means."""
    assert constrained.offset
    blocks = (np.arange(len(train))[block] for block in slices(len(train), BLOCK))
    means = np.concatenate([predict(block).marginal(0).mean() for block in blocks])

    def excess(log_factor: float) -> float:
        scaled = means * np.exp(log_factor)
        predicted = -np.expm1(-scaled) if binary else scaled
        return train.weights @ (predicted - train.lower[:, 0])

    if not excess(-MAX_CORRECTION) < 0 < excess(MAX_CORRECTION):
        return constrained, means
    glm, correction = constrained.offset.glm, brentq(excess, -MAX_CORRECTION, MAX_CORRECTION)
    offset = replace(constrained.offset, glm=Ridge(glm.slopes, glm.intercept + correction))
    return replace(constrained, offset=offset), means * np.exp(correction)

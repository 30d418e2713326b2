"""Bandwidths of the conditional KDE, one for each column, by gradient descent on held-out rows."""

from collections.abc import Callable

import numpy as np

from condflow.kernels.points import (
    BANDWIDTH_LIMITS,
    Points,
    held_out,
    nearness,
    normal_reference,
    normalize,
    search,
    target_kernel,
)
from condflow.numerics.arrays import Floats

_MAX_STEPS = 30
_SPREAD = 1.5  # of a weak prior on how far the features' log bandwidths lie from their mean
_LEAST_SQUARES_ROWS = 1000  # that criterion is cubic in the rows, so it sees a sample

# A loss, its gradient in the logits of the kernels' weights, and in the targets' log bandwidths.
Loss = tuple[float, Floats, Floats]


def choose_bandwidths(
    rule: str, train: Points, validation: Points | None, rng: np.random.Generator
) -> Floats:
    """The bandwidths of the features and then of the targets."""
    k, dimensions = train.x.shape[1], train.x.shape[1] + train.y.shape[1]
    reference = np.full(dimensions, normal_reference(train.effective_size, dimensions))
    if rule == "normal_reference":
        return reference
    if rule == "cv_ls":
        train = train.sample(_LEAST_SQUARES_ROWS, rng).jittered(rng)
        validation = validation and validation.jittered(rng)
    queries = held_out(train, validation, rng)
    if queries is None:
        return reference

    def objective(logs: Floats) -> tuple[float, Floats]:
        loss, gradient = held_out_loss(rule, train, queries, np.exp(logs))
        deviations = logs[:k] - logs[:k].sum() / max(k, 1)
        pull = deviations / (_SPREAD**2 * queries.effective_size)
        gradient[:k] += pull
        return loss + 0.5 * pull @ deviations, gradient

    start = np.full(dimensions, normal_reference(train.effective_size, dimensions))
    found = search(
        objective,
        np.log(start),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(BANDWIDTH_LIMITS)] * dimensions,
        options={"maxfun": _MAX_STEPS, "ftol": 1e-4, "gtol": 1e-3},
    )
    return np.exp(found.x) * reference / start  # more rows than were sampled want less smoothing


def held_out_loss(
    rule: str, train: Points, queries: Points, bandwidths: Floats
) -> tuple[float, Floats]:
    """The mean loss of the queries, and its gradient in the log bandwidths."""
    x_widths, y_widths = np.split(bandwidths, [train.x.shape[1]])
    criterion = (_squared_error if rule == "cv_ls" else _log_loss)(train.y, y_widths)
    centers, log_weights = train.x / x_widths, np.log(train.weights)
    loss, gradient, pull = 0.0, np.zeros(len(bandwidths)), np.zeros(len(train))
    for block in queries.blocks(len(train) * len(y_widths)):
        x = block.x / x_widths
        logits = nearness(x, centers, log_weights)
        logits[block.groups[:, None] == train.groups] = -np.inf
        part, by_logit, by_width = criterion(block, logits)
        loss += part
        # A logit's derivative is (x - centre)^2, whose x^2 drops out: each row sums to zero.
        gradient += np.concatenate([-2 * (x * (by_logit @ centers)).sum(axis=0), by_width])
        pull += by_logit.sum(axis=0)
    gradient[: len(x_widths)] += pull @ centers**2
    return loss, gradient


def _log_loss(centers: Floats, widths: Floats) -> Callable[[Points, Floats], Loss]:
    def criterion(block: Points, logits: Floats) -> Loss:
        joint, slopes = target_kernel(block, centers, widths)
        joint += logits
        (posterior, log_joint), (prior, log_total) = normalize(joint), normalize(logits)
        by_width = [-block.weights @ np.vecdot(posterior, slope) for slope in slopes]
        prior -= posterior
        prior *= block.weights[:, None]
        return float(block.weights @ (log_total - log_joint)), prior, np.array(by_width)

    return criterion


def _squared_error(centers: Floats, widths: Floats) -> Callable[[Points, Floats], Loss]:
    """The integral of p(y | x)^2, less 2 p at the observed y."""
    scaled = centers / widths
    overlap = np.exp(np.maximum(0.5 * nearness(scaled, scaled), -300))
    overlap /= np.prod(2 * np.sqrt(np.pi) * widths)

    def criterion(block: Points, logits: Floats) -> Loss:
        log_kernel, slopes = target_kernel(block, centers, widths)
        prior, kernel = normalize(logits)[0], np.exp(np.maximum(log_kernel, -300))
        smoothed, share = prior @ overlap, prior * block.weights[:, None]
        square, fit = np.vdot(share, smoothed), share * kernel
        by_prior = 2 * (smoothed - kernel)
        by_logit = share * (by_prior - np.vecdot(prior, by_prior)[:, None])
        # An overlap's derivative is ((a - b)^2 / 2 - 1) times itself, and it is symmetric in a, b.
        by_width = [
            np.vdot(share * y, smoothed * y - (prior * y) @ overlap) - 2 * np.vdot(fit, slope)
            for y, slope in zip(scaled.T, slopes, strict=True)
        ]
        return square - 2 * fit.sum(), by_logit, np.array(by_width) - square

    return criterion

"""Least-squares conditional density estimation (Sugiyama et al. 2010)."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from condflow.kernels.points import (
    BANDWIDTH_LIMITS,
    Points,
    nearness,
    normal_reference,
    normalize,
    search,
    target_kernel,
)
from condflow.kernels.smoother import GaussianWindow, Kernels
from condflow.numerics.arrays import Floats

_RIDGE_LIMITS = 1e-7, 1e2
_SEARCH_ROWS = 2400
_FOLDS = 4
_ENOUGH_HELD_OUT = 400  # rows, after which no more folds are scored
_MAX_TRIALS = 45


def solve(train: Points, centers: Floats, bandwidths: Floats, ridge: float) -> Kernels:
    """The kernels at `centers`, which hold x and then y, whose sum best fits p(x, y) / p(x)."""
    k = train.x.shape[1]
    u, v = np.split(centers / bandwidths, [k], axis=1)
    volume = np.prod(np.sqrt(np.pi) * bandwidths[k:])
    # Single precision is twice as fast, and will do where the ridge dwarfs its rounding.
    precision = np.float32 if ridge > 1e-5 * len(u) * volume else np.float64
    gram, moment = np.zeros((len(u), len(u))), np.zeros(len(u))
    for block in train.blocks(len(u) // 4 + 1):
        roots = np.sqrt(block.weights).astype(precision)
        in_x = _gaussian(block.x / bandwidths[:k], u, precision)
        in_x *= roots[:, None]
        gram += in_x.T @ in_x
        moment += roots @ (in_x * _gaussian(block.y / bandwidths[k:], v, precision))
    moment /= train.weights.sum()
    gram *= volume / train.weights.sum() * np.exp(nearness(v, v).clip(min=-200) / 2)
    gram[np.diag_indices_from(gram)] += ridge + 1e-12 * gram.trace()
    alpha = cho_solve(cho_factor(gram, overwrite_a=True, check_finite=False), moment)
    kept = alpha > 0
    x, y = np.split(centers[kept], [k], axis=1)
    return Kernels(x, y, np.log(alpha[kept]), GaussianWindow(bandwidths[:k]), bandwidths[k:])


def choose_smoothing(
    train: Points,
    validation: Points | None,
    centers_of: Callable[[Points], Floats],
    bandwidths: Floats | None,
    ridge: float | None,
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """Fill in whichever is None, by held-out likelihood: one bandwidth for x, and one for y."""
    sizes = [train.x.shape[1], train.y.shape[1]]
    free = np.array([bandwidths is None, bandwidths is None, ridge is None])
    reference = normal_reference(train.effective_size, sum(sizes))
    start = np.log([reference * max(1, sizes[0] ** 0.5 / 2), reference, 0.01])

    def settings(free_logs: Floats) -> tuple[Floats, float]:
        logs = start.copy()
        logs[free] = free_logs
        widths = np.repeat(np.exp(logs[:2]), sizes) if bandwidths is None else bandwidths
        return widths, float(np.exp(logs[2])) if ridge is None else ridge

    splits = _splits(train, validation, rng) if free.any() else []
    if not splits:
        return settings(start[free])
    folds = [(seen.jittered(rng), centers_of(seen), unseen) for seen, unseen in splits]

    def loss(free_logs: Floats) -> float:
        return -sum(
            _log_likelihood(solve(seen, centers, *settings(free_logs)), unseen)
            for seen, centers, unseen in folds
        ) / sum(unseen.weights.sum() for _, unseen in splits)

    steps = np.vstack([np.zeros(3), np.diag([-0.7, -0.7, 2.0])[free]])
    found = search(
        loss,
        start[free],
        method="Nelder-Mead",
        bounds=np.log([BANDWIDTH_LIMITS, BANDWIDTH_LIMITS, _RIDGE_LIMITS])[free],
        options={
            "initial_simplex": (start + steps)[:, free],
            "maxfev": _MAX_TRIALS,
            "xatol": 0.5,
            "fatol": 2e-3,
        },
    )
    return settings(found.x)


def _splits(
    train: Points, validation: Points | None, rng: np.random.Generator
) -> list[tuple[Points, Points]]:
    train = train.sample(_SEARCH_ROWS, rng)
    if validation is not None:
        return [(train, validation.sample(_SEARCH_ROWS, rng))]
    groups, codes = np.unique(train.groups, return_inverse=True)
    if len(groups) < 2:
        return []
    folds = rng.permutation(len(groups))[codes] % _FOLDS
    sizes = np.bincount(folds)
    return [
        (train.take(np.flatnonzero(folds != fold)), train.take(np.flatnonzero(folds == fold)))
        for fold in range(len(sizes))
        if sizes[:fold].sum() < _ENOUGH_HELD_OUT
    ]


def _log_likelihood(kernels: Kernels, queries: Points) -> float:
    total = 0.0
    for block in queries.blocks(kernels.y.size):
        logits = kernels.logits(block.x)
        joint = logits + target_kernel(block, kernels.y, kernels.y_bandwidths)[0]
        total += float(block.weights @ (normalize(joint)[1] - normalize(logits)[1]))
    return total


def _gaussian(points: Floats, centers: Floats, precision: type) -> np.ndarray:
    exponent: np.ndarray = nearness(points, centers).astype(precision, copy=False)
    # The floor keeps the system's right side positive, and products clear of subnormal numbers.
    return np.exp(np.maximum(exponent, -35, out=exponent), out=exponent)

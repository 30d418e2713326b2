"""How much each recipe counts in the model, and how wide its networks are."""

import numpy as np

from condflow.ensemble.selection import WIDENINGS, Checkpoint
from condflow.numerics.arrays import Floats, logsumexp

MIN_WEIGHT = 0.1  # below this, a recipe is not worth its time at prediction
PRIOR_ROWS = 3.0  # credited to each recipe: with few held-out rows the weights stay near equal
EM_STEPS = 40
NARROWINGS = np.linspace(0.0, 0.3, 16)
AVERAGED_AWAY = 0.65  # the share of a widening that very many members would not need


def blend(checkpoints: list[Checkpoint], row_weights: Floats) -> tuple[Floats, float]:
    """The recipes' weights and a common narrowing, under which the held-out rows are most likely.

    A mixture is wider than its parts, by as much as they disagree: the narrowing takes that back.
    """

    def row_scores(narrowing: float) -> Floats:
        return np.array([_scores_at(each, each.widening - narrowing) for each in checkpoints])

    weights = _mixture_weights(row_scores(0.0), row_weights)
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights)[:, None]
    totals = [logsumexp(log_weights + row_scores(each)) @ row_weights for each in NARROWINGS]
    return weights, float(NARROWINGS[np.argmax(totals)])


def averaged_widening(widening: float, n_members: int) -> float:
    """Held-out rows see one member's error, but part of that cancels in the members' average."""
    return widening - AVERAGED_AWAY * (1 - 1 / n_members) * max(widening, 0.0)


def _scores_at(checkpoint: Checkpoint, widening: float) -> Floats:
    position = np.interp(widening, WIDENINGS, np.arange(len(WIDENINGS)))
    below = min(int(position), len(WIDENINGS) - 2)
    low, high = checkpoint.row_scores[below : below + 2]
    return low + (position - below) * (high - low)


def _mixture_weights(row_scores: Floats, row_weights: Floats) -> Floats:
    likelihoods = np.exp(row_scores - row_scores.max(axis=0)) + 1e-300
    weights = np.ones(len(likelihoods))
    while True:
        for _ in range(EM_STEPS):
            shares = weights[:, None] * likelihoods
            counts = (shares / shares.sum(axis=0)) @ row_weights + PRIOR_ROWS * (weights > 0)
            weights = counts / counts.sum()
        weakest = np.argmin(np.where(weights > 0, weights, np.inf))
        if weights[weakest] >= MIN_WEIGHT:
            return weights
        weights[weakest] = 0.0

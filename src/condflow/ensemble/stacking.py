"""The stacking weights: how much each recipe counts in the ensemble."""

import numpy as np

from condflow.numerics.arrays import Floats

MIN_WEIGHT = 0.1  # below this, a recipe is not worth its time at prediction
PRIOR_ROWS = 3.0  # credited to each recipe: with few held-out rows the weights stay near equal
EM_STEPS = 40


def stacking_weights(row_scores: Floats, row_weights: Floats) -> Floats:
    """The mixture weights under which the held-out rows are most likely, by the EM algorithm.

    `row_scores` (recipes, rows) holds their log likelihoods.
    """
    likelihoods = np.exp(row_scores - row_scores.max(axis=0)) + np.finfo(float).tiny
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

"""A mean-field Gaussian posterior on a network's weights.

The trained vector holds the means, then the log standard deviations.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Array, Floats, namespace

PRIOR_DEVIATION = 0.3
INITIAL_LOG_DEVIATION = math.log(0.003)


class Prior(NamedTuple):
    """Gaussian, with mean zero and one variance for each layer."""

    layers: Array  # (layers, weights): 1 where a weight is random and in that layer
    learned: Array  # 1 to use each layer's best variance, 0 for the fixed one
    strength: Array  # 1 / rows

    @classmethod
    def of(cls, network: MLP, trained: Floats, learned: bool, n_rows: int) -> Self:
        layers = np.zeros((len(network.hidden_sizes) + 1, network.size), dtype=np.float32)
        for depth, layer in enumerate(network.parts(layers).layers):
            layer[depth, :, 1:] = 1.0
        return cls(layers * (trained > 0), np.float32(learned), np.float32(1 / n_rows))


def draw(posterior: Array, prior: Prior, noise: Array) -> Array:
    xp = namespace(posterior)
    mean, log_deviation = xp.split(posterior, 2)
    return mean + prior.layers.sum(axis=0) * xp.exp(log_deviation) * noise


def divergence(posterior: Array, prior: Prior) -> Array:
    """KL(posterior || prior), for each row."""
    xp = namespace(posterior)
    mean, log_deviation = xp.split(posterior, 2)
    counts = prior.layers.sum(axis=1)
    squares = prior.layers @ (mean**2 + xp.exp(2 * log_deviation))
    best = (squares + PRIOR_DEVIATION**2) / (counts + 1)
    variance = xp.where(prior.learned > 0, best, PRIOR_DEVIATION**2)
    each = (
        0.5 * (squares / variance + counts * (xp.log(variance) - 1)) - prior.layers @ log_deviation
    )
    return prior.strength * each.sum()

"""The weights that a network starts from."""

import numpy as np
from scipy.optimize import nnls

from condflow.data.subsampling import subsample
from condflow.features.base_learners import N_PREDICTIONS
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Floats, Index
from condflow.training.batches import TrainingData

MAX_ROWS = 20_000
MAX_GAIN = 1.2  # of the mix of base learners: they may be stretched a little, as each is shrunk
MIN_VARIANCE = 1e-6


def initial_weights(
    network: MLP,
    used: Floats,
    base_learners: slice,
    data: TrainingData,
    rows: Index,
    rng: np.random.Generator,
) -> Floats:
    """Random hidden layers. If it reads the base learners, it starts at their best mix."""
    rows = rows[subsample(len(rows), MAX_ROWS)]
    y, row_weights = data.points[rows].astype(float), data.weights[rows]
    weights = network.initial_weights(used, network.head.initial_shared(y, rng), rng)
    if not used[base_learners].any():
        return weights

    x, parts, d = data.x[rows], network.parts(weights), y.shape[1]
    for target, skip in enumerate(parts.skip):
        columns = base_learners.start + target + d * np.arange(N_PREDICTIONS)
        both = np.column_stack([x[:, columns], y[:, target]])
        mean = np.average(both, axis=0, weights=row_weights)
        centred = (both - mean) * np.sqrt(row_weights)[:, None]
        mix = nnls(centred[:, :-1], centred[:, -1])[0]
        skip[columns] = mix / max(mix.sum() / MAX_GAIN, 1.0)
        skip[0] = mean[-1] - mean[:-1] @ skip[columns]
    errors = np.average((y - x @ parts.skip.T) ** 2, axis=0, weights=row_weights)
    parts.layers[-1][network.head.slots.log_scale, 0] = np.log(errors + MIN_VARIANCE) / 2
    return weights

"""The weights that a network starts from."""

import numpy as np
from scipy.optimize import nnls

from condflow.data.subsampling import subsample
from condflow.nn.mlp import MLP
from condflow.numerics.arrays import Floats, Index
from condflow.training.batches import TrainingData

MAX_ROWS = 20_000
MAX_GAIN = 1.2  # of the mix of base learners: they may be stretched a little, as each is shrunk
MIN_VARIANCE = 1e-6
DISTANT, MIN_FLAGGED = 2.5, 5  # standard deviations of the target, and rows on each side of a flag


def initial_weights(
    network: MLP,
    used: Floats,
    predictions: Index,
    data: TrainingData,
    rows: Index,
    rng: np.random.Generator,
) -> Floats:
    """Random hidden layers. The linear path starts at the base learners' best mix, if the
    network reads them, and otherwise at the offsets of any distant segments."""
    rows = rows[subsample(len(rows), MAX_ROWS)]
    y, row_weights = data.points[rows].astype(float), data.weights[rows]
    weights = network.initial_weights(used, network.head.initial_shared(y, rng), rng)
    x, parts = data.x[rows], network.parts(weights)
    if not used[predictions].any():
        if len(flags := _distant_flags(x, y, used)):
            root, columns = np.sqrt(row_weights)[:, None], [0, *flags]
            parts.skip[:, columns] = np.linalg.lstsq(root * x[:, columns], root * y, MIN_VARIANCE)[
                0
            ].T
        return weights

    for target, skip in enumerate(parts.skip):
        columns = predictions[target]
        both = np.column_stack([x[:, columns], y[:, target]])
        mean = np.average(both, axis=0, weights=row_weights)
        centred = (both - mean) * np.sqrt(row_weights)[:, None]
        mix = nnls(centred[:, :-1], centred[:, -1])[0]
        skip[columns] = mix / max(mix.sum() / MAX_GAIN, 1.0)
        skip[0] = mean[-1] - mean[:-1] @ skip[columns]
    errors = np.average((y - x @ parts.skip.T) ** 2, axis=0, weights=row_weights)
    parts.layers[-1][network.head.slots.log_scale, 0] = np.log(errors + MIN_VARIANCE) / 2
    return weights


def _distant_flags(x: np.ndarray, y: Floats, used: Floats) -> Index:
    """The inputs of two values that set some rows' targets far apart from the others'.

    From a common start those rows would look like outliers, and keep a far too wide scale.
    """
    high = x == x.max(axis=0)
    flags = np.flatnonzero((used > 0) & (high | (x == x.min(axis=0))).all(axis=0))
    n_high, sums = high[:, flags].sum(axis=0)[:, None], high[:, flags].T.astype(np.float32) @ y
    enough = np.minimum(n_high, len(y) - n_high)[:, 0] >= MIN_FLAGGED
    gaps = sums / n_high - (y.sum(axis=0) - sums) / np.maximum(len(y) - n_high, 1)
    return flags[enough & (np.abs(gaps) > DISTANT).any(axis=1)]

"""Puts a fit's base learners to the search for dependent rows. See `features/dependence.py`."""

import numpy as np
from joblib import Parallel

from condflow.data.examples import Examples
from condflow.data.folds import Fold
from condflow.data.schema import Schema
from condflow.ensemble.preparation import Features
from condflow.features.dependence import Found, find_dependence
from condflow.numerics.arrays import Floats, Index

LOCAL_GAIN = 0.85  # of the linear error: no near copies are at work unless a learner gets below it


def detect_dependence(
    features: Features, schema: Schema, train: Examples, parallel: Parallel
) -> Found | None:
    """It takes the Gaussian process, so features without one find nothing."""
    learners, process = features.base_learners, features.process
    if not (learners and process):
        return None
    x, y, encoder = features.data.x, train.points, features.inputs.encoder

    def errors(partitions: list[list[Fold]]) -> Floats:
        """The process's absolute error out of fold, for each partition into folds."""
        predicted = x[:, features.inputs.layout["base_learners"]]
        rows = learners.compact_rows(encoder, x[:, 1 : 1 + encoder.width], predicted)
        _, outputs = process.cross_fit(
            process.covariance, rows, y, train.weights, partitions, parallel
        )
        means = np.array(outputs)[..., : y.shape[1]]
        return np.abs(means - y).sum(axis=2) @ train.weights

    def near_copies() -> Index | None:
        kept_all_rows = len(process.targets) == len(train)
        return process.near_copies() if kept_all_rows else None

    residuals = y[..., None] - x[:, features.predictions]
    linear, *others = np.abs(residuals).mean(axis=(0, 1))
    local = min(others) < LOCAL_GAIN * linear
    return find_dependence(schema, train, residuals[..., 0], near_copies if local else None, errors)

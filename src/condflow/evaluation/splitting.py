"""Folds that do not flatter: of later rows or unseen groups, where rows depend on each other."""

from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from condflow.data.observations import read_observations
from condflow.data.schema import Schema
from condflow.data.values import count
from condflow.ensemble.plan import Plan
from condflow.estimators.networks import NormalizingFlowNetwork
from condflow.features.dependence import MIN_ROWS, Dependence
from condflow.numerics.arrays import Index
from condflow.numerics.thread_limits import one_blas_thread
from condflow.targets.outliers import set_outliers_apart
from condflow.targets.target import TargetSpace


class AutomaticFolds(NamedTuple):
    """As `cv`: this many folds, of the kind that the rows call for."""

    n_folds: int = 5


class DependentRows(NamedTuple):
    dependence: Dependence
    units: Index  # each row's rank in time, or its group

    @property
    def groups(self) -> Index | None:
        return None if self.dependence.in_sequence else self.units

    def splitter(self, folds: int, seed: int | None) -> Any:
        if (n_units := int(self.units.max()) + 1) <= folds:
            units = count(n_units, "time" if self.dependence.in_sequence else "group")
            raise ValueError(f"{folds} folds are too many for {units}: {self.dependence}.")
        if self.dependence.in_sequence:
            return time_splits(self.units, folds)
        return list(shuffled_folds(folds, self.units, seed).split(self.units, groups=self.units))


def find_dependent_rows(X: Any, y: Any, sample_weight: Any, target: Any) -> DependentRows | None:
    """What a network's fit would find, at the cost of its base learners alone."""
    try:
        schema = Schema.infer(X)
        columns = schema.read(X)
    except (ValueError, TypeError):  # only a Pipeline's first step can read this X
        return None
    observations = read_observations(y, len(columns), sample_weight=sample_weight)
    if np.count_nonzero(observations.weights) < MIN_ROWS:
        return None
    observations, outliers = set_outliers_apart(observations, warn=False)
    train = TargetSpace.fit(target, observations, outliers).examples(columns, observations)
    settings = NormalizingFlowNetwork(effort="fast").get_params()
    plan = Plan.of(settings, len(train), columns.shape[1] + train.lower.shape[1])

    # Imported here, since scoring a fitted model needs none of the training code.
    from condflow.ensemble.detection import detect_dependence
    from condflow.ensemble.preparation import Features

    with one_blas_thread(), Parallel(-1, prefer="threads") as parallel:
        rng = np.random.default_rng(0)
        features = Features.fit(plan, schema, train, None, None, None, rng, parallel)
        found = detect_dependence(features, schema, train, parallel)
    if found is None:
        return None
    # A row of no weight goes with the row before it.
    units = found.units[np.maximum(np.cumsum(train.kept) - 1, 0)]
    return DependentRows(found.dependence, np.unique(units, return_inverse=True)[1])


def why_held_out(dependence: Dependence) -> str:
    tested = "later rows" if dependence.in_sequence else "unseen groups"
    cause = str(dependence)
    return (
        f"{cause[0].upper()}{cause[1:]}, so the scores are on {tested}: random rows would flatter."
    )


def shuffled_folds(folds: int, groups: Index | None, seed: int | None) -> Any:
    return (KFold if groups is None else GroupKFold)(folds, shuffle=True, random_state=seed)


def time_splits(times: np.ndarray, folds: int) -> list[list[np.ndarray]]:
    """`TimeSeriesSplit` over the distinct times, so that rows of one moment stay together."""
    splits = TimeSeriesSplit(folds).split(moments := np.unique(times))
    return [[np.flatnonzero(np.isin(times, moments[i])) for i in split] for split in splits]

"""The rows that a report rests on, and what the model says about each."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.utils import _safe_indexing

from condflow import evaluation
from condflow.data.containers import as_table
from condflow.data.observations import read_groups, read_observations
from condflow.distribution.distribution import Distribution
from condflow.distribution.pointwise import Rows
from condflow.estimators.base import predict_dist
from condflow.evaluation.calibration import LEVEL, Event, Forecast, Tally, forecasts_of
from condflow.evaluation.comparison import METRICS, row_scores, tabulate
from condflow.evaluation.estimates import Estimate, estimate
from condflow.evaluation.verdict import MODEL
from condflow.numerics.arrays import Floats
from condflow.plots.features import Features

MAX_ROWS = 10_000
MAX_JOINT_CELLS = 2000  # rows times targets: each row's marginals take thousands of points
MIN_JOINT_ROWS = 300
MIN_BASELINE_ROWS = 20
FOLDS = 5
DRAWS = 100


@dataclass(frozen=True)
class Evidence:
    model: Any
    X: Any
    y: Floats  # (n,) or (n, d)
    weights: Floats
    groups: NDArray[np.intp] | None
    labels: np.ndarray
    n_given: int  # rows with any weight, of which these may be a sample
    dist: Distribution

    @classmethod
    def gather(
        cls,
        model: Any,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        row_labels: ArrayLike | None,
    ) -> Self:
        X = as_table(X)
        whole = predict_dist(model, X)
        n, d = len(whole), whole.n_targets
        observations = read_observations(y, n, sample_weight=sample_weight, names=whole.names)
        if row_labels is None:
            row_labels = X.index if hasattr(X, "iloc") else np.arange(n)
        labels, codes = np.asarray(row_labels), read_groups(groups, n)
        if labels.shape != (n,):
            raise ValueError(
                f"row_labels must name each of {n:,} rows; it has shape {labels.shape}."
            )
        counted = np.flatnonzero(observations.weights)
        most = MAX_ROWS if d == 1 else max(MAX_JOINT_CELLS // d, MIN_JOINT_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(counted)[:most])
        return cls(
            model,
            _safe_indexing(X, rows),
            observations.y[rows, 0] if d == 1 else observations.y[rows],
            observations.weights[rows] / observations.weights[rows].max(),
            None if codes is None else codes[rows],
            labels[rows],
            len(counted),
            whole[rows],
        )

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def features(self) -> Features:
        return Features.of(self.model, self.X)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        return forecasts_of(self.dist, self.y)

    @cached_property
    def estimator(self) -> Any:
        """The model inside pipelines and searches."""
        model = self.model
        while not hasattr(model, "predict_dist"):
            model = model[-1] if hasattr(model, "steps") else model.best_estimator_
        return model

    @cached_property
    def draws(self) -> Floats:
        """Shape (DRAWS, n, d)."""
        return self.dist.sample(DRAWS, random_state=0).reshape(DRAWS, len(self), -1)

    @cached_property
    def log_density(self) -> Floats:
        return self.dist.logpdf(self.y)

    @cached_property
    def usual_log_density(self) -> Floats:
        """The log density of the model's own draws, for several targets: shape (DRAWS, n)."""
        return self.dist.logpdf(self.draws)

    @cached_property
    def jointly_covered(self) -> Event:
        """Whether the outcome is in the highest-density region, by its rank among the draws."""
        denser = (self.usual_log_density > self.log_density).sum(axis=0)
        tied = (self.usual_log_density == self.log_density).sum(axis=0)
        share = ((LEVEL * (DRAWS + 1) - denser) / (tied + 1)).clip(0, 1)
        return Event(share, np.full(len(self), LEVEL))

    def average(self, values: Floats, rows: Rows = slice(None)) -> Estimate:
        groups = None if self.groups is None else self.groups[rows]
        return estimate(values[rows], self.weights[rows], groups)

    def tally(self, event: Event, rows: Rows = slice(None)) -> Tally:
        groups = None if self.groups is None else self.groups[rows]
        return Event(*(part[rows] for part in event)).tally(self.weights[rows], groups)

    def compare(self, baselines: Mapping[str, Any] | None) -> evaluation.Comparison:
        """Without fitted baselines, the usual two are cross-validated on these rows."""
        if baselines is None:
            rows = self._cross_validated()
        else:
            rows = {
                str(name): row_scores(predict_dist(baseline, self.X), self.y, LEVEL)
                for name, baseline in baselines.items()
            }
        if MODEL in rows:
            raise ValueError(f"A baseline cannot be named {MODEL!r}.")
        rows = {MODEL: row_scores(self.dist, self.y, LEVEL)} | rows
        # An outcome that every model rules out would make all their scores infinite alike.
        possible = np.any([np.isfinite(scores[0]) for scores in rows.values()], axis=0)
        weights = self.weights * possible if possible.any() else self.weights
        return tabulate(rows, weights, self.groups, LEVEL, {})

    def _cross_validated(self) -> dict[str, Floats]:
        units = np.arange(len(self)) if self.groups is None else self.groups
        possible = np.isfinite(self.log_density)
        if possible.sum() < MIN_BASELINE_ROWS or len(np.unique(units[possible])) < FOLDS:
            return {}
        baselines = evaluation.baselines(getattr(self.estimator, "target_", "continuous"))
        X = self.features.table
        X = X if isinstance(X, np.ndarray) else X.to_native()
        rows = {name: np.empty((len(METRICS), len(self))) for name in baselines}
        for train, test in GroupKFold(FOLDS, shuffle=True, random_state=0).split(X, groups=units):
            train = train[possible[train]]
            for name, baseline in baselines.items():
                with warnings.catch_warnings():  # a rare event may be absent from a fold
                    warnings.filterwarnings("ignore", "Target .* is constant")
                    fitted = clone(baseline).fit(
                        _safe_indexing(X, train), self.y[train], self.weights[train]
                    )
                dist = fitted.predict_dist(_safe_indexing(X, test))
                rows[name][:, test] = row_scores(dist, self.y[test], LEVEL)
        return rows

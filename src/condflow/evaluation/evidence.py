"""The rows that a verdict rests on, and what the model says about each."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.utils import _safe_indexing

from condflow.data.observations import read_groups, read_observations
from condflow.distribution.distribution import Distribution
from condflow.distribution.pointwise import Rows
from condflow.estimators.base import predict_dist
from condflow.evaluation.calibration import LEVEL, Event, Tally
from condflow.evaluation.comparison import METRICS, Comparison, row_scores, tabulate
from condflow.evaluation.comparison import baselines as usual_baselines
from condflow.evaluation.estimates import Estimate, estimate
from condflow.evaluation.features import Features
from condflow.evaluation.forecast import Forecast, forecasts_of
from condflow.evaluation.means import Means, compare_means
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.parallel import slices

MODEL = "this model"
MIN_BASELINE_ROWS = 20
FOLDS = 5
DRAWS, ROWS_AT_ONCE = 100, 5000


@dataclass(frozen=True)
class Evidence:
    """A fitted model, and rows with a positive weight that it has not seen."""

    model: Any
    X: Any
    y: Floats  # (n,) or (n, d)
    weights: Floats
    groups: Index | None
    positions: Index  # among the rows that were given
    dist: Distribution

    @classmethod
    def gather(
        cls,
        model: Any,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        dist = predict_dist(model, X)
        n = len(dist)
        read = read_observations(y, n, sample_weight=sample_weight, names=dist.names)
        outcomes = read.y[:, 0] if dist.n_targets == 1 else read.y
        weights = read.weights / read.weights.max()
        whole = cls(model, X, outcomes, weights, read_groups(groups, n), np.arange(n), dist)
        return whole if weights.all() else whole[np.flatnonzero(weights)]

    def __getitem__(self, rows: Index) -> Self:
        return type(self)(
            self.model,
            _safe_indexing(self.X, rows),
            self.y[rows],
            self.weights[rows],
            self._groups(rows),
            self.positions[rows],
            self.dist[rows],
        )

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def features(self) -> Features:
        return Features.of(self.model, self.X)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        return forecasts_of(self.dist, self.y, getattr(self.estimator, "target_", None))

    @cached_property
    def estimator(self) -> Any:
        """The model inside pipelines and searches."""
        model = self.model
        while not hasattr(model, "predict_dist"):
            model = model[-1] if hasattr(model, "steps") else model.best_estimator_
        return model

    @cached_property
    def log_density(self) -> Floats:
        return self.dist.logpdf(self.y)

    @cached_property
    def scores(self) -> Floats:
        """Shape (metrics, n)."""
        return row_scores(self.dist, self.y, LEVEL)

    def usual_log_density(self, rows: Rows, n_draws: int = DRAWS) -> Floats:
        """The log density of the model's own draws, for several targets: shape (n_draws, n)."""
        dist = self.dist[rows]
        return dist.logpdf(dist.sample(n_draws, random_state=int(self.positions[rows][0])))

    @cached_property
    def jointly_covered(self) -> Event:
        """Whether the outcome is in the highest-density region, by its rank among the draws."""
        share = np.empty(len(self))
        for rows in slices(len(self), ROWS_AT_ONCE):
            usual, own = self.usual_log_density(rows), self.log_density[rows]
            denser, tied = (usual > own).sum(axis=0), (usual == own).sum(axis=0)
            share[rows] = ((LEVEL * (DRAWS + 1) - denser) / (tied + 1)).clip(0, 1)
        return Event(share, np.full(len(self), LEVEL))

    def _groups(self, rows: Rows) -> Index | None:
        return None if self.groups is None else self.groups[rows]

    def average(self, values: Floats, rows: Rows = slice(None)) -> Estimate:
        return estimate(values[rows], self.weights[rows], self._groups(rows))

    def tally(self, event: Event, rows: Rows = slice(None)) -> Tally:
        return Event(*(part[rows] for part in event)).tally(self.weights[rows], self._groups(rows))

    def means(self, forecast: Forecast, rows: Rows = slice(None)) -> Means:
        return compare_means(forecast, rows, self.weights[rows], self._groups(rows))

    def compare(self, baselines: Mapping[str, Any] | None) -> Comparison:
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
        rows = {MODEL: self.scores} | rows
        # An outcome that every model rules out would make all their scores infinite alike.
        possible = np.any([np.isfinite(scores[0]) for scores in rows.values()], axis=0)
        weights = self.weights * possible if possible.any() else self.weights
        return tabulate(rows, weights, self.groups, LEVEL, {})

    def _cross_validated(self) -> dict[str, Floats]:
        units = np.arange(len(self)) if self.groups is None else self.groups
        possible = np.isfinite(self.log_density)
        if possible.sum() < MIN_BASELINE_ROWS or len(np.unique(units[possible])) < FOLDS:
            return {}
        baselines = usual_baselines(getattr(self.estimator, "target_", "continuous"))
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

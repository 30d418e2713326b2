"""The rows that a report rests on, and what the model says about each."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.utils import _safe_indexing

from condflow import evaluation
from condflow.data.observations import read_groups, read_observations
from condflow.distribution.distribution import Distribution
from condflow.estimators.base import predict_dist
from condflow.evaluation.comparison import row_scores, tabulate
from condflow.evaluation.estimates import Estimate, estimate
from condflow.evaluation.scores import inside
from condflow.evaluation.verdict import MODEL
from condflow.numerics.arrays import Floats
from condflow.plots.extent import FAINT, Extent
from condflow.plots.features import Features

LEVEL = 0.9
MAX_ROWS = 10_000
MAX_JOINT_CELLS = 2000  # rows times targets: each row's marginals take thousands of points
MIN_JOINT_ROWS = 300
MIN_BASELINE_ROWS = 20
FOLDS = 5
DRAWS = 100

Rows = NDArray[np.intp] | slice


class Event(NamedTuple):
    """For each row, whether something happened, and the probability that the model gave it."""

    happened: Floats
    probability: Floats


class Tally(NamedTuple):
    observed: float
    expected: float
    p_value: float  # of a gap this large, in either direction

    def is_off(self, margin: float, n_tests: int = 1) -> bool:
        """Whether the gap is beyond chance, among so many tests, and large enough to matter."""
        return self.p_value * n_tests < 0.01 and abs(self.observed - self.expected) > margin


@dataclass(frozen=True)
class Forecast:
    """One target: its outcomes and the model's summaries, with one entry for each row."""

    dist: Distribution
    y: Floats
    lower: Floats
    median: Floats
    upper: Floats
    mean: Floats

    @classmethod
    def of(cls, dist: Distribution, y: Floats) -> Self:
        lower, upper = dist.interval(LEVEL)
        return cls(dist, y, lower, dist.median(), upper, dist.mean())

    @property
    def name(self) -> str:
        return self.dist.names[0]

    @cached_property
    def atoms(self) -> list[float]:
        """The values whose mass, predicted or observed, is worth a mention."""
        return [
            value
            for value in Extent.of(self.dist[0]).atoms
            if max(part.mean() for part in self.exactly(value)) >= FAINT
        ]

    def exactly(self, value: float) -> Event:
        return Event((self.y == value).astype(float), self.dist.pmf(value))

    def above(self, limit: Floats) -> Event:
        return Event(1 - inside(self.y, np.array(-np.inf), limit), self.dist.sf(limit))

    def below(self, limit: Floats) -> Event:
        probability = (self.dist.cdf(limit) - self.dist.pmf(limit)).clip(min=0)
        return Event(1 - inside(self.y, limit, np.array(np.inf)), probability)

    @cached_property
    def covered(self) -> Event:
        """A mass on an end of the interval lifts the probability above the interval's level."""
        return Event(*(1 - np.add(self.below(self.lower), self.above(self.upper))))

    @cached_property
    def above_median(self) -> Event:
        return self.above(self.median)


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
        whole = predict_dist(model, X)
        n, d = len(whole), whole.n_targets
        outcomes = read_observations(y, n, sample_weight=sample_weight, names=whole.names)
        if row_labels is None:
            row_labels = X.index if hasattr(X, "iloc") else np.arange(n)
        labels, codes = np.asarray(row_labels), read_groups(groups, n)
        if labels.shape != (n,):
            raise ValueError(
                f"row_labels must name each of {n:,} rows; it has shape {labels.shape}."
            )
        counted = np.flatnonzero(outcomes.weights)
        most = MAX_ROWS if d == 1 else max(MAX_JOINT_CELLS // d, MIN_JOINT_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(counted)[:most])
        return cls(
            model,
            _safe_indexing(X, rows),
            outcomes.y[rows, 0] if d == 1 else outcomes.y[rows],
            outcomes.weights[rows] / outcomes.weights[rows].max(),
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
        columns = self.y.reshape(len(self), -1).T
        return [Forecast.of(self.dist.marginal(j), y) for j, y in enumerate(columns)]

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
        """With several targets, that of the model's own draws: shape (DRAWS, n)."""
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
        """A binomial test, on as many independent rows as the weights and groups are worth."""
        weights = self.weights[rows]
        observed, expected = (float(np.clip(self.average(v, rows).mean, 0, 1)) for v in event)
        n = weights.sum() ** 2 / (weights @ weights)
        if self.groups is not None:
            misses = event.happened - event.probability
            alone, grouped = estimate(misses[rows], weights).se, self.average(misses, rows).se
            n = 1.0 if np.isnan(grouped) else n * (alone / grouped) ** 2 if grouped > alone else n
        hits, share = (observed, expected) if observed > expected else (1 - observed, 1 - expected)
        tail = betainc(hits * n, (1 - hits) * n + 1, share) if hits else 1.0
        return Tally(observed, expected, float(min(2 * tail, 1.0)))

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
        rows = {name: np.empty((4, len(self))) for name in baselines}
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

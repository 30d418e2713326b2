"""The features that matter most, within a bounded amount of work."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.stats import rankdata

from condflow.distribution.distribution import Distribution
from condflow.estimators.base import predict_dist
from condflow.evaluation import Estimate, permutation_importance
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.segments import MAX_STRETCHES, segments_of

MAX_SHUFFLED = 40
PREDICTIONS, JOINT_PREDICTIONS = 20_000, 1200  # rows times features
MIN_ROWS, MAX_ROWS = 50, 2000


class Rank(NamedTuple):
    position: int  # among the model's features
    name: str
    density: Estimate
    center: float
    spread: float


@dataclass(frozen=True)
class _Partial:
    """A model of some columns of `table`, whose other columns stay as they are."""

    model: Any
    table: Any
    columns: list[int]

    def predict_dist(self, X: Any) -> Distribution:
        if isinstance(self.table, np.ndarray):
            whole = self.table.copy()
            whole[_index(whole, self.columns)] = X
            return predict_dist(self.model, whole)
        own = nw.from_native(X, eager_only=True).iter_columns()
        return predict_dist(self.model, self.table.with_columns(own).to_native())


def _index(table: Any, columns: list[int]) -> Any:
    """What selects these columns of a frame, an array or a record array."""
    fields = table.dtype.names if isinstance(table, np.ndarray) else None
    return [fields[j] for j in columns] if fields else (slice(None), columns)


def rank_features(evidence: Evidence) -> tuple[list[Rank], int]:
    """The most important first, and the number of rows that were shuffled."""
    features, columns = evidence.features, _candidates(evidence)
    budget = PREDICTIONS if evidence.dist.n_targets == 1 else JOINT_PREDICTIONS
    rows = np.random.default_rng(0).permutation(len(evidence))
    rows = rows[: np.clip(budget // len(columns), MIN_ROWS, MAX_ROWS)]
    table = features.table[rows]
    found = permutation_importance(
        _Partial(evidence.model, table, columns),
        nw.to_native(table[_index(table, columns)], pass_through=True),
        evidence.y[rows],
        n_repeats=int(np.clip(budget // (len(rows) * len(columns)), 1, 3)),
        max_rows=None,
        sample_weight=evidence.weights[rows],
    )
    densities = map(Estimate, found.density, found.density_se)
    names = (features.each[j].name for j in columns)
    ranks = map(Rank, columns, names, densities, found.center, found.spread)
    return sorted(ranks, key=lambda rank: -rank.density.mean), len(rows)


def _candidates(evidence: Evidence) -> list[int]:
    """Of a wide table, the features whose segments differ most in predicted centre or width."""
    features = evidence.features.each
    if len(features) <= MAX_SHUFFLED:
        return list(range(len(features)))
    summaries = [part for f in evidence.forecasts for part in (f.mean, f.upper - f.lower)]
    ranks = rankdata(summaries, axis=1) - (len(evidence) + 1) / 2
    explained = [
        np.max(
            sum(
                ranks[:, rows].sum(axis=1) ** 2 / len(rows)
                for _, rows in segments_of(feature, MAX_STRETCHES)
            )
        )
        for feature in features
    ]
    return sorted(np.argsort(explained)[-MAX_SHUFFLED:].tolist())

"""The base learners of the stack: cheap regressions whose predictions are inputs of the network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np
from joblib import Parallel, delayed

from condflow.data.examples import Examples
from condflow.data.folds import Fold, holding_each_row_once
from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.features.encoding import Encoder
from condflow.features.forest import Forest
from condflow.features.target_encoding import TargetEncoder, TargetEncoding, has_many_levels
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.ridge import PENALTIES, Ridge, RidgeSolver
from condflow.persistence.registry import stored

RIDGE_ROWS = 20_000
ROWS_PER_SLOPE = 10
QUICK_ROWS, QUICK_WIDTH = 3000, 300  # of a regression that only informs a choice
LEAST_SPREAD_LEVEL = 0.01
MAX_FORESTS = 4
MIN_SPREAD, TYPICAL_LOG_SPREAD = 0.01, -1.0  # of the trees' predictions for a row
N_PREDICTIONS = 3  # the ridge's, and the mean of each half of the forest
TREE_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


class BaseLearner(Protocol):
    def predict(self, x: np.ndarray) -> Floats: ...


Fitted = TypeVar("Fitted", bound=BaseLearner)


def cross_fit(
    fit: Callable[[Index, int], Fitted], x: np.ndarray, parts: list[Fold], parallel: Parallel
) -> tuple[Fitted, Floats]:
    """The learner of all rows, and each row's prediction by one that never saw its fold."""

    def predict_held(number: int, fold: Fold) -> Floats:
        return fit(fold.train, number).predict(x[fold.held])

    final, *predictions = parallel(
        [
            # Dask would keep an array argument on one worker, and lose it if that one dies.
            delayed(lambda: fit(np.arange(len(x)), 0))(),
            *(delayed(predict_held)(number, fold) for number, fold in enumerate(parts, 1)),
        ]
    )
    return final, np.vstack(predictions)[np.argsort(np.concatenate([fold.held for fold in parts]))]


@stored("Votes")
@dataclass(frozen=True)
class ForestFeatures:
    """Of the trees' predictions: the mean of each half, the log spread and a few quantiles."""

    forests: tuple[Forest, ...]
    # All trees agree on a training row, which no row out of fold has taught the networks to expect.
    least_spread: Floats | float = -np.inf

    @classmethod
    def fit(
        cls, x: Floats, y: Floats, weights: Floats, n_trees: int, rng: np.random.Generator
    ) -> Self:
        """Targets that share a forest dilute its splits, so they share only when they are many."""
        shares = np.array_split(y, min(y.shape[1], MAX_FORESTS), axis=1)
        return cls(tuple(Forest.fit(x, share, weights, n_trees, rng) for share in shares))

    def predict(self, x: np.ndarray) -> Floats:
        by_tree = np.concatenate(
            [forest.predictions(x) for forest in self.forests], axis=2, dtype=float
        )
        mean = by_tree.mean(axis=0)
        halves = [half.mean(axis=0) for half in np.array_split(by_tree, 2)]
        spread = np.log(by_tree.std(axis=0) + MIN_SPREAD) - TYPICAL_LOG_SPREAD
        summaries = [*halves, np.maximum(spread, self.least_spread)]
        if by_tree.shape[2] == 1:
            ordered = np.sort(by_tree[..., 0].T.astype(np.float32, order="C"))
            summaries.append(ordered[:, (TREE_QUANTILES * len(by_tree)).astype(int)] - mean)
        return np.hstack(summaries)


@stored("Scouts", encoding="level_means", forest="votes")
@dataclass(frozen=True)
class BaseLearners:
    """Their outputs start with `N_PREDICTIONS` predictions of all targets."""

    encoding: TargetEncoding
    ridge: Ridge
    forest: ForestFeatures

    @staticmethod
    def n_outputs(encoder: Encoder, d: int) -> int:
        return (N_PREDICTIONS + 1 + len(encoder.categories)) * d + len(TREE_QUANTILES) * (d == 1)

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        encoded: Floats,
        train: Examples,
        folds: list[Fold],
        n_trees: int,
        seed: int,
        parallel: Parallel,
        streamed: Floats | float = 0.0,
    ) -> tuple[Self, Floats]:
        """The learners of all rows, and outputs for those rows that are out of fold.

        `streamed` is the levels' tally of further rows.
        """
        levels, y, weights = encoder.levels(train.columns), train.points, train.weights
        folds = holding_each_row_once(folds, train)

        def fit_means(rows: Index, number: int) -> TargetEncoding:
            dense = encoded[rows, : encoder.n_dense]
            return TargetEncoder(encoder, levels[rows], dense, y[rows], weights[rows]).encoding(
                streamed
            )

        def fit_ridge(rows: Index, number: int) -> Ridge:
            rows = rows[subsample(len(rows), max(RIDGE_ROWS, ROWS_PER_SLOPE * encoder.width))]
            return Ridge.fit(encoded[rows], y[rows], weights[rows])

        def fit_forest(rows: Index, number: int) -> ForestFeatures:
            rng = np.random.default_rng([seed, number])
            size = n_trees if number else 2 * n_trees
            return ForestFeatures.fit(for_trees[rows], y[rows], weights[rows], size, rng)

        slow = has_many_levels(encoder).any()
        encoding, means = cross_fit(fit_means, levels, folds, parallel if slow else Parallel(1))
        ridge, linear = cross_fit(fit_ridge, encoded, folds, parallel)
        for_trees = _for_trees(encoder, encoded, means)
        forest, summaries = cross_fit(fit_forest, for_trees, folds, parallel)
        spreads = summaries[:, 2 * y.shape[1] : 3 * y.shape[1]]
        forest = replace(forest, least_spread=np.quantile(spreads, LEAST_SPREAD_LEVEL, axis=0))
        return cls(encoding, ridge, forest), np.hstack([linear, summaries, means])

    def predict(self, encoder: Encoder, columns: Floats, encoded: Floats) -> Floats:
        means = self.encoding.predict(encoder.levels(columns))
        summaries = self.forest.predict(_for_trees(encoder, encoded, means))
        return np.hstack([self.ridge.predict(encoded), summaries, means])


def linear_errors(
    schema: Schema, columns: Floats, weights: Floats, y: Floats
) -> tuple[Index, Floats]:
    """Some of the rows, and on them the leave-one-out error of a ridge regression for each y."""
    rows = np.flatnonzero(weights)
    rows = rows[subsample(len(rows), QUICK_ROWS)]
    encoder, counts = Encoder.fit(schema, columns[rows], weights[rows]), np.ones(len(rows))
    if encoder.width > QUICK_WIDTH:
        return rows, np.full(y.shape[1], np.nan)
    solver = RidgeSolver(encoder.transform(columns[rows]), counts)
    return rows, solver.leave_one_out_errors(y[rows], len(rows) * PENALTIES).min(axis=1)


def _for_trees(encoder: Encoder, encoded: Floats, means: Floats) -> Floats:
    """Trees split a category by its levels' means, which is cheaper and better than indicators."""
    return np.hstack([encoded[:, : encoder.n_dense], means], dtype=np.float32)

"""The base learners of the stack: cheap regressions whose predictions are inputs of the network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np
from joblib import Parallel, delayed

from condflow.data.examples import Examples
from condflow.data.folds import Fold, holding_each_row_once, random_folds
from condflow.data.schema import Schema
from condflow.data.subsampling import subsample
from condflow.features.covariance import Covariance
from condflow.features.encoding import Encoder
from condflow.features.forest import Forest, round_targets
from condflow.features.gaussian_process import (
    N_DISTANCES,
    N_SUMMARIES,
    GaussianProcess,
    with_classes,
)
from condflow.features.seen_rows import SeenRows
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
N_FOLDS, PROCESS_FOLDS = 5, 20  # more folds cost the process next to nothing
SMALL_TABLE = 2000  # rows, below which the other learners can afford twice the folds
MAX_PROCESS_COLUMNS = 64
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
    """Their outputs are the ridge's, the forest's, the target encodings and the process's."""

    encoding: TargetEncoding
    ridge: Ridge
    forest: ForestFeatures
    process: GaussianProcess | None = None
    seen: SeenRows | None = None
    more_processes: tuple[GaussianProcess, ...] = ()

    @staticmethod
    def n_outputs(encoder: Encoder, d: int) -> int:
        forest = 3 * d + len(TREE_QUANTILES) * (d == 1)
        return d + forest + len(encoder.categories) * d + GaussianProcess.n_outputs(d)

    @staticmethod
    def predictions(n_outputs: int, d: int) -> Index:
        """Which outputs predict each target: shape (d, predictions)."""
        process = n_outputs - GaussianProcess.n_outputs(d)
        likeliest = [process + 1 + N_SUMMARIES] if d == 1 else []
        return np.add.outer(np.arange(d), [0, d, 2 * d, process, process + d, *likeliest])

    @staticmethod
    def remoteness(n_outputs: int, d: int) -> Index:
        """Which outputs grow with the distance from the training rows."""
        return np.array([3 * d, *range(n_outputs - N_DISTANCES, n_outputs)])

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        encoded: np.ndarray,
        train: Examples,
        folds: list[Fold] | None,
        n_trees: int,
        rng: np.random.Generator,
        parallel: Parallel,
        streamed: Floats | float | None = None,
        covariance: Covariance | None = None,
        n_processes: int = 1,
    ) -> tuple[Self, Floats]:
        """The learners of all rows, and outputs for those rows that are out of fold.

        Without `folds`, they are random. `streamed` is the levels' tally of further rows. With
        those there is no process, which would see too few of all rows to be worth its time.
        """
        levels, y, weights = encoder.levels(train.columns), train.points, train.weights
        n_folds, seed = N_FOLDS * (2 if len(train) < SMALL_TABLE else 1), int(rng.integers(2**63))
        folds, fine_folds = (
            holding_each_row_once(folds or random_folds(train, count, rng), train)
            for count in (n_folds, PROCESS_FOLDS)
        )

        def fit_encoding(rows: Index, number: int) -> TargetEncoding:
            dense = encoded[rows, : encoder.n_dense]
            tally = TargetEncoder(encoder, levels[rows], dense, y[rows], weights[rows])
            return tally.encoding(0.0 if streamed is None else streamed)

        def fit_ridge(rows: Index, number: int) -> Ridge:
            rows = rows[subsample(len(rows), max(RIDGE_ROWS, ROWS_PER_SLOPE * encoder.width))]
            return Ridge.fit(encoded[rows], y[rows], weights[rows])

        def fit_forest(rows: Index, number: int) -> ForestFeatures:
            rng = np.random.default_rng([seed, number])
            size = n_trees if number else 2 * n_trees
            return ForestFeatures.fit(compact[rows], y[rows], weights[rows], size, rng)

        slow = has_many_levels(encoder).any()
        encoding, means = cross_fit(fit_encoding, levels, folds, parallel if slow else Parallel(1))
        ridge, linear = cross_fit(fit_ridge, encoded, folds, parallel)
        compact = _compact(encoder, encoded, means)
        forest, summaries = cross_fit(fit_forest, compact, folds, parallel)
        spreads = summaries[:, 2 * y.shape[1] : 3 * y.shape[1]]
        forest = replace(forest, least_spread=np.quantile(spreads, LEAST_SPREAD_LEVEL, axis=0))
        if streamed is not None:
            return cls(encoding, ridge, forest), np.hstack([linear, summaries, means])
        y = round_targets(y)
        centred = (indicated := with_classes(y)[1]) - indicated.mean(axis=0)
        processes, local, used = [], [], _most_used(compact, forest)
        for index in range(n_processes):
            learned = covariance or Covariance.fit(
                compact, centred, weights, used, rng, index % 2 == 1
            )
            process, parts = GaussianProcess.cross_fit(
                learned, compact, y, weights, [fine_folds], parallel
            )
            processes.append(process)
            local += parts
        outputs = np.hstack([linear, summaries, means, _averaged(local)])
        seen = SeenRows.fit(train, outputs)
        return cls(encoding, ridge, forest, processes[0], seen, tuple(processes[1:])), outputs

    def predict(self, encoder: Encoder, columns: Floats, encoded: np.ndarray) -> Floats:
        means = self.encoding.predict(encoder.levels(columns))
        compact = _compact(encoder, encoded, means)
        local = []
        if self.process:
            local = [_averaged([p.predict(compact) for p in (self.process, *self.more_processes)])]
        outputs = np.hstack(
            [self.ridge.predict(encoded), self.forest.predict(compact), means, *local]
        )
        return self.seen.restore(columns, outputs) if self.seen else outputs

    def compact_rows(self, encoder: Encoder, encoded: np.ndarray, outputs: np.ndarray) -> Floats:
        """What the trees and the process read of training rows, given their out-of-fold outputs."""
        d = self.ridge.slopes.shape[1]
        end = outputs.shape[1] - GaussianProcess.n_outputs(d)
        return _compact(encoder, encoded, outputs[:, end - len(encoder.categories) * d : end])

    def relevance(self, encoder: Encoder) -> Floats:
        """For each column of the table, its inverse length scale over the largest one."""
        assert self.process
        covariance, relevance = self.process.covariance, np.zeros(encoder.n_columns)
        np.maximum.at(relevance, self._sources(encoder)[covariance.columns], covariance.relevance)
        return relevance

    def log_distances(self, encoder: Encoder, columns: Floats) -> Floats:
        """From each row to the nearest training row."""
        assert self.process
        return self.process.predict(self._compact_of(encoder, columns))[:, -1]

    def farthest_columns(self, encoder: Encoder, columns: Floats) -> Index:
        """For each row, the column of the table in which it differs most from its nearest row."""
        assert self.process
        return self._sources(encoder)[
            self.process.farthest_columns(self._compact_of(encoder, columns))
        ]

    def _compact_of(self, encoder: Encoder, columns: Floats) -> Floats:
        return _compact(
            encoder, encoder.transform(columns), self.encoding.predict(encoder.levels(columns))
        )

    def _sources(self, encoder: Encoder) -> Index:
        """The table's column that each compact one comes from."""
        encodings = encoder.categories.repeat(self.ridge.slopes.shape[1])
        return np.concatenate([encoder.sources[: encoder.n_dense], encodings])


def _averaged(outputs: list[Floats]) -> Floats:
    """Of several processes. The distances stay the first one's, which also measures novelty."""
    for more in outputs[1:]:
        outputs[0][:, :-N_DISTANCES] += more[:, :-N_DISTANCES]
    outputs[0][:, :-N_DISTANCES] /= len(outputs)
    return outputs[0]


def _most_used(compact: np.ndarray, forest: ForestFeatures) -> Index:
    """The columns that vary; of very many, those whose splits in the forest explain the most."""
    usage = sum(each.usage(compact.shape[1]) for each in forest.forests) + (
        np.ptp(compact, axis=0) > 0
    )
    count = np.clip(np.count_nonzero(usage), 1, MAX_PROCESS_COLUMNS)
    return np.sort(np.argsort(-usage, kind="stable")[:count])


def _compact(encoder: Encoder, encoded: np.ndarray, means: Floats) -> Floats:
    """A category as its target encoding, which suits trees and distances better than indicators."""
    return np.hstack([encoded[:, : encoder.n_dense], means], dtype=np.float32)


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

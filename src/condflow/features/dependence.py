"""Finds out whether rows depend on each other: in time, in their order, or in clusters.

Cheap statistics propose ways to hold rows out. One counts if the Gaussian process then errs clearly
more than it does on rows that are held out at random.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import rankdata

from condflow.data.examples import Examples
from condflow.data.folds import (
    Fold,
    block_folds,
    forward_folds,
    holding_each_row_once,
    random_folds,
)
from condflow.data.schema import Schema
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.distinct import distinct_rows
from condflow.persistence.registry import stored

N_FOLDS, MIN_ROWS = 5, 100
MIN_UNITS, MAX_CLUSTER = 20, 60  # times or clusters; and a cluster's average rows
MIN_CLUSTERED = 0.7  # share of the rows that have a companion
MIN_CORRELATION, CHANCE = 0.15, 4.0  # of the errors of related rows; and in standard errors
MIN_RATIO = 1.12  # of the errors, over those of random folds
MAX_UNDATED = 0.05  # the share of rows in which a time may be missing
SORTED = 0.95  # the share of a column's steps that go one way
IN_ORDER = 0.98  # the rank correlation of a time column with the rows' order
MAX_COLUMNS, MAX_KEY = 64, 16  # that are searched for ties: singly, and together


@stored("Dependence")
@dataclass(frozen=True)
class Dependence:
    """How rows depend on each other, and the column that shows it, if there is one."""

    kind: Literal["time", "order", "clusters", "category"]
    column: str | None = None

    @property
    def in_sequence(self) -> bool:
        """Whether new rows come after the training rows, as opposed to in new groups."""
        return self.kind in ("time", "order")

    def __str__(self) -> str:
        return {
            "time": f"rows that are close in {self.column!r} are alike",
            "order": "neighbouring rows are alike",
            "clusters": "rows come in clusters of near copies",
            "category": f"rows with the same {self.column!r} are alike",
        }[self.kind]


class Found(NamedTuple):
    dependence: Dependence
    units: np.ndarray  # each row's time, position or cluster
    position: int | None = None  # of the column
    key: Index = np.empty(0, np.intp)  # the columns in which clusters of rows agree exactly

    @property
    def time_column(self) -> int | None:
        return self.position if self.dependence.kind == "time" else None

    def folds(self, train: Examples) -> list[Fold]:
        """Folds whose held-out rows are as unfamiliar as the future, or a new cluster."""
        if self.dependence.kind == "time":
            return forward_folds(self.units, N_FOLDS)
        if self.dependence.kind == "order":
            return block_folds(len(train), N_FOLDS)
        return random_folds(replace(train, groups=self.units), N_FOLDS, np.random.default_rng(0))


def find_dependence(
    schema: Schema,
    train: Examples,
    residuals: Floats,
    near_copies: Callable[[], Index | None] | None,
    errors: Callable[[list[list[Fold]]], Floats],
) -> Found | None:
    """`residuals` are a linear model's. `errors` gives the process's, for each set of folds.

    Without `near_copies` no clusters are sought: they could only matter if neighbours helped.
    """
    if len(train) < MIN_ROWS:
        return None
    proposals = list(_in_sequence(schema, train, _standard_ranks(residuals)))
    key = np.empty(0, np.intp)
    if near_copies:
        key = _cluster_key(schema, train)
        units = distinct_rows(train.columns[:, key])[1] if len(key) else near_copies()
        if units is not None and _are_clusters(units):
            proposals.append(Found(Dependence("clusters"), units))
    if proposals:
        partitions = [random_folds(train, N_FOLDS, np.random.default_rng(0))]
        partitions += [holding_each_row_once(found.folds(train), train) for found in proposals]
        at_random, *apart = errors(partitions)
        for found, error in zip(proposals, apart, strict=True):
            if error > MIN_RATIO * at_random:
                return found._replace(key=key)
    return _by_category(schema, train)


def _standard_ranks(values: Floats) -> Floats:
    """So that a few huge targets decide nothing."""
    ranks = rankdata(values, axis=0)
    return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0).clip(min=1.0)


def _in_sequence(schema: Schema, train: Examples, scores: Floats) -> Iterator[Found]:
    by_target = any(map(_is_sorted, train.points.T))
    serial = not by_target and _is_clear((scores[1:] * scores[:-1]).mean(axis=0), len(train))
    times = [
        j
        for j, (column, values) in enumerate(zip(schema.columns, train.columns.T, strict=True))
        if column.kind == "date" or (serial and column.kind == "number" and _is_in_order(values))
        if np.isnan(values).mean() < MAX_UNDATED and len(np.unique(values)) >= MIN_UNITS
    ]
    if times:
        # A date before a number, and then the finest.
        j = max(
            times,
            key=lambda j: (schema.columns[j].kind == "date", len(np.unique(train.columns[:, j]))),
        )
        values = train.columns[:, j]
        units = np.where(np.isnan(values), np.nanmedian(values), values)
        yield Found(Dependence("time", schema.columns[j].name), units, j)
    if serial:
        yield Found(Dependence("order"), np.arange(len(train)))


def _cluster_key(schema: Schema, train: Examples) -> Index:
    """Numeric columns in which whole clusters of rows agree, such as a recipe's ingredients."""
    numbers = [j for j, column in enumerate(schema.columns) if column.kind != "category"]
    tied = np.array([j for j in numbers[:MAX_COLUMNS] if _repeats(train.columns[:, j])], np.intp)
    values, best, best_score = np.nan_to_num(train.columns[:, tied]), tied[:0], 0.0
    each = np.eye(len(tied), dtype=bool)
    all_but_one = [*~each, np.ones(len(tied), bool)] if len(tied) <= MAX_KEY else []
    for chosen in (*each, *all_but_one) if len(tied) > 1 else ():
        first, units = distinct_rows(values[:, chosen])
        if _are_clusters(units):
            agreeing = (values == values[first[units]]).all(axis=0)
            # Large clusters that agree in much are the most that a new row may lack.
            if (score := (agreeing.sum() - 1) * np.log(len(units) / len(first))) > best_score:
                best, best_score = tied[agreeing], score
    return best


def _by_category(schema: Schema, train: Examples) -> Found | None:
    """A category of so many small levels that new ones are to be expected, and that matters."""
    scores = _standard_ranks(train.points)
    for j, column in enumerate(schema.columns):
        if column.kind == "category" and len(column.levels) >= MIN_UNITS:
            units = distinct_rows(train.columns[:, [j]])[1]
            if _are_clusters(units) and _is_clear(
                _intraclass(units, scores), len(units) - units.max()
            ):
                return Found(Dependence("category", column.name), units, j)
    return None


def _is_sorted(values: Floats) -> bool:
    steps = np.diff(values)
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rising, falling) > SORTED * (rising + falling))


def _is_in_order(values: Floats) -> bool:
    known = values[~np.isnan(values)]
    if len(known) < MIN_ROWS:
        return False
    scores = _standard_ranks(np.column_stack([known, np.arange(len(known))]))
    return bool(abs(scores.prod(axis=1).mean()) > IN_ORDER)


def _repeats(values: Floats) -> bool:
    """Whether there are as many ties as clusters need: at least, pairs of the clustered rows."""
    return len(np.unique(values)) < (1 - MIN_CLUSTERED / 2) * len(values)


def _are_clusters(units: Index) -> bool:
    sizes = np.bincount(units)
    many = len(sizes) >= max(MIN_UNITS, len(units) / MAX_CLUSTER)
    each_fits_a_fold = sizes.max() < len(units) / N_FOLDS
    return bool(many and each_fits_a_fold and sizes[sizes > 1].sum() >= MIN_CLUSTERED * len(units))


def _intraclass(units: Index, scores: Floats) -> Floats:
    """For each target, the correlation between two rows of one unit."""
    sizes = np.bincount(units)[units]
    sums = np.column_stack([np.bincount(units, column) for column in scores.T])[units]
    return (
        (scores * (sums - scores))[sizes > 1].T @ (1 / (sizes[sizes > 1] - 1)) / (sizes > 1).sum()
    )


def _is_clear(correlations: Floats, n_pairs: int) -> bool:
    return bool(correlations.max() > max(MIN_CORRELATION, CHANCE / np.sqrt(n_pairs)))

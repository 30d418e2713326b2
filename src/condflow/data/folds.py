"""Which rows each network trains on, and which rows validate it."""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from condflow.data.examples import Examples
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.distinct import distinct_rows

# Equal rows are copies only if the features or the targets alone tell this many rows apart.
VARIED_SHARE, MIN_VARIED = 0.8, 20
LEFTOVER_BLOCKS = 3


class Fold(NamedTuple):
    train: Index
    held: Index

    @staticmethod
    def everything(n_rows: int) -> "Fold":
        return Fold(np.arange(n_rows), np.arange(0))


def random_folds(
    examples: Examples, n_folds: int, rng: np.random.Generator, limit: int | None = None
) -> list[Fold]:
    """The first `limit` folds of a partition that splits no group and no copies of a row."""
    units = _copies(examples) if examples.groups is None else examples.groups
    _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise ValueError(
            f"Cannot hold rows out of 1 {'sample' if examples.groups is None else 'group'}: "
            "at least 2 are needed."
        )
    # A group with most of the rows always trains: without it, too little would be left.
    dominant = sizes > len(units) / 2
    n_folds = min(n_folds, int((~dominant).sum()))
    # Dealt out from the largest down, the folds come out about equal.
    order = np.lexsort((rng.random(len(sizes)), -sizes))
    fold_of = np.where(dominant, -1, np.argsort(order) % n_folds)[units]
    return [
        Fold(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k))
        for k in range(n_folds)[:limit]
    ]


def block_folds(n_rows: int, n_folds: int) -> list[Fold]:
    """Each holds out one stretch of neighbouring rows."""
    rows = np.arange(n_rows)
    return [Fold(np.delete(rows, held), held) for held in np.array_split(rows, n_folds)]


def forward_folds(times: np.ndarray, n_folds: int) -> list[Fold]:
    """Each trains on the past and holds out the next stretch. Rows of one time stay together."""
    moments = np.unique(times)
    starts = [*moments[np.arange(1, n_folds + 1) * len(moments) // (n_folds + 1)], np.inf]
    return [
        Fold(np.flatnonzero(times < start), np.flatnonzero((start <= times) & (times < end)))
        for start, end in pairwise(starts)
    ]


def stated_folds(cv: Any, examples: Examples, rng: np.random.Generator) -> list[Fold] | None:
    """The folds of the `cv` setting: a number, a splitter, or (train, test) row numbers."""
    if cv is None or (isinstance(cv, str) and cv == "auto"):
        return None
    if isinstance(cv, Integral) and int(cv) >= 2:
        return random_folds(examples, int(cv), rng)
    kept = examples.kept
    if hasattr(cv, "split") and not isinstance(cv, str):
        # The splitter sees the user's row numbers, rows of zero weight included.
        source = np.maximum(np.cumsum(kept) - 1, 0)
        groups = None if examples.groups is None else examples.groups[source]
        labels = np.unique(examples.points[source, 0], return_inverse=True)[1]  # for strata
        cv = cv.split(source[:, None], labels, groups)
    elif isinstance(cv, str) or not isinstance(cv, Iterable):
        raise ValueError(
            "cv must be 'auto', at least 2 folds, a scikit-learn splitter or a list of "
            f"(train, test) row numbers; got {cv!r}."
        )
    position = np.where(kept, np.cumsum(kept) - 1, -1)
    try:
        pairs = [(position[train], position[held]) for train, held in cv]
    except IndexError as error:
        raise ValueError(f"cv names rows that X does not have: {error}") from error
    folds = [Fold(train[train >= 0], held[held >= 0]) for train, held in pairs]
    if not folds or not all(len(fold.train) and len(fold.held) for fold in folds):
        raise ValueError(
            "cv must give at least one split, each with training and test rows. A generator "
            "serves one fit only."
        )
    if any(np.isin(fold.held, fold.train).any() for fold in folds):
        raise ValueError("cv gives a split whose test rows are also among its training rows.")
    return folds


def holding_each_row_once(folds: list[Fold], examples: Examples) -> list[Fold]:
    """These folds, trimmed where they overlap, and more for the rows that none of them holds."""
    everything, unclaimed, parts = np.arange(len(examples)), np.ones(len(examples), bool), []
    for train, held in folds:
        parts.append(Fold(train, np.unique(held[unclaimed[held]])))
        unclaimed[held] = False
    # Such as the first stretch of a time series. Blocks of neighbours or of groups leak least.
    units = everything if examples.groups is None else examples.groups
    for block in np.array_split(np.unique(units[unclaimed]), LEFTOVER_BLOCKS):
        inside = np.isin(units, block)
        parts.append(
            Fold(
                everything[~(inside & unclaimed) if inside.all() else ~inside],
                everything[inside & unclaimed],
            )
        )
    return [part for part in parts if len(part.held)]


def equal_by_chance(columns: Floats, targets: Floats) -> bool:
    """Whether features and targets both take so few values that rows are bound to repeat."""
    features, outcomes = (distinct_rows(part)[1] for part in (columns, targets))
    rows = distinct_rows(np.column_stack([features, outcomes]))[1]
    few = max(VARIED_SHARE * rows.max(), MIN_VARIED if len(rows) > 2 * rows.max() else 0)
    return bool(max(features.max(), outcomes.max()) < few)


def _copies(examples: Examples) -> Index:
    """One label for all copies of a row.

    Rows that are equal by chance stay apart: holding them out together would hide whole outcomes
    from a network. Weighted rows with equal features are a count of one case's outcomes.
    """
    if equal_by_chance(examples.columns, examples.points):
        return np.arange(len(examples))
    first, features = distinct_rows(examples.columns)
    if np.ptp(examples.weights) and len(first) > VARIED_SHARE * len(examples):
        return features
    return distinct_rows(np.column_stack([features, examples.points]))[1]

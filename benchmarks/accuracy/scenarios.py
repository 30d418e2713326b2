"""Every group of splits: those of `datasets`, and the awkward cases made from the same tables."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from benchmarks import datasets
from benchmarks.datasets import Split

LINEAR = "linear_simulated"  # the linear Gaussian baseline's home ground
INGREDIENTS = ["cement", "slag", "fly_ash", "water", "superplasticizer"]
GROUP_KEYS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "concrete": lambda rows: rows[INGREDIENTS],
    "airfoil": lambda rows: rows[["angle_of_attack", "chord_length", "velocity"]],
    "munich_rent": lambda rows: rows[["district"]],
    "california_housing": lambda rows: rows[["longitude", "latitude"]].round(1),
    "bike_sharing": lambda rows: rows[["dteday"]],
}


def _noise(n: int, width: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n, width))).add_prefix("noise_")


def _sample(table: str, n_train: int, seed: int, linear_width: int = 5) -> Split:
    """n_train rows (at most three quarters of the table), and up to 1,000 others to test on."""
    rng = np.random.default_rng(seed)
    if table == LINEAR:
        X = _noise(n_train + 1_000, linear_width, rng).add_prefix("x_")
        y = X @ rng.normal(0, linear_width**-0.5, linear_width) + rng.normal(0, 0.5, len(X))
        parts = X[:n_train], y[:n_train], X[n_train:], y[n_train:]
        return Split(table, seed, *parts, test_rows=np.arange(1_000) + 1_000 * seed)
    frame = datasets.read(table)
    train, test = datasets.last_rows_test(rng.permutation(len(frame)))
    return datasets.take(table, frame, (train[:n_train], test[:1_000]), seed)


def few_rows(table: str) -> Iterator[Split]:
    return (_sample(table, 30, seed) for seed in range(5))


def noise_only(table: str) -> Iterator[Split]:
    """20 features that say nothing, with 100 rows and with up to 2,000."""
    for seed, n_train in enumerate((100, 2_000)):
        split, rng = _sample(table, n_train, seed), np.random.default_rng([1, seed])
        train, test = (_noise(len(X), 20, rng) for X in (split.X_train, split.X_test))
        yield replace(split, X_train=train, X_test=test)


def wide(table: str) -> Iterator[Split]:
    """500 features: the table's own, filled up with noise. In the linear table all 500 count."""
    split, rng = _sample(table, 1_000, 0, linear_width=500), np.random.default_rng([1, 0])
    train, test = (
        X.join(_noise(len(X), 500 - X.shape[1], rng).set_index(X.index))
        for X in (split.X_train, split.X_test)
    )
    yield replace(split, X_train=train, X_test=test)


def unseen_groups(table: str) -> Iterator[Split]:
    """Test on a quarter of the groups; on each quarter in turn where the table is small."""
    frame = datasets.read(table).sample(frac=1, random_state=0)
    keys = GROUP_KEYS[table](frame)
    groups = keys.groupby(list(keys), observed=True).ngroup().to_numpy()
    folds = list(GroupKFold(4, shuffle=True, random_state=0).split(frame, groups=groups))
    for index, (train, test) in enumerate(folds if len(frame) < 4_000 else folds[:1]):
        split = datasets.take(table, frame, (train[:8_000], test[:3_000]), index)
        yield replace(split, groups=groups[train[:8_000]])


def future(table: str) -> Iterator[Split]:
    frame = datasets.read(table)
    yield datasets.take(table, frame, datasets.last_rows_test(np.arange(len(frame))))


_MIXED = ("concrete", "fish_toxicity", "munich_rent", "auto_claims")
ROBUSTNESS = {
    few_rows: (*_MIXED, "power", "kin8nm", "film_revenue", "ames", LINEAR),
    noise_only: _MIXED,
    wide: (*_MIXED, LINEAR),
    unseen_groups: tuple(GROUP_KEYS),
    future: ("bike_sharing", "fama_french", "seoul_temperature"),
}
MAKERS = {make.__name__: make for make in ROBUSTNESS}
TABLES = datasets.GROUPS | {make.__name__: tables for make, tables in ROBUSTNESS.items()}


def splits(group: str, table: str) -> Iterator[Split]:
    return MAKERS[group](table) if group in MAKERS else datasets.splits(group, table)

"""Long, wide and many-levelled tables, each in a process of its own. Fits use effort="fast"."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.speed.measuring import Cases, Figures, in_new_process, scaled, usage
from benchmarks.speed.tables import generated, true_nll
from condflow import NormalizingFlowNetwork, load

SIZES = (100_000, 1_000_000)
FILE_ROWS, TEST_ROWS = 1_000_000, 2_000
PARQUET = "20 million rows of Parquet, 8 features"


def _network() -> NormalizingFlowNetwork:
    return NormalizingFlowNetwork(effort="fast", random_state=0, verbose=False)


def _fit(n: int, path: Path) -> Figures:
    X, y = generated(n)
    with usage() as figures:
        model = _network().fit(X, y)
    model.save(path)
    return figures


def _predict(n: int, path: Path) -> Figures:
    model, (X, _) = load(path), generated(n, seed=1)
    with usage() as figures:
        model.predict_quantiles(X, [0.05, 0.5, 0.95])
    return figures


def growth(scale: float) -> Cases:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.condflow")
        # Fills the disk cache: compiling would pad the smaller time, and so flatter the ratio.
        in_new_process(_fit, scaled(SIZES[0], scale), path)
        for name, work in (("fit", _fit), ("prediction", _predict)):
            for n in SIZES:
                yield f"{name} {n}", in_new_process(work, scaled(n, scale), path)


def _scores(model: NormalizingFlowNetwork, X: Any, y: np.ndarray, numbers: np.ndarray) -> Figures:
    """A fit only counts if it learns, so its test NLL stands between two yardsticks."""
    blind = 0.5 * np.log(2 * np.pi * np.e * y.var())
    return {"nll": -model.score(X, y), "true nll": true_nll(numbers), "blind nll": float(blind)}


def _fit_parquet(folder: str) -> Figures:
    with usage() as figures:
        model = _network().fit_parquet(folder, "y")
    X, y = generated(TEST_ROWS)
    return figures | _scores(model, pl.DataFrame(X), y, X)


def _fit_table(n: int, n_features: int, n_levels: int) -> Figures:
    numbers, y = generated(n + TEST_ROWS, n_features=n_features)
    X = pl.DataFrame(numbers)
    if n_levels:
        levels = np.arange(len(y)) % n_levels
        X = X.with_columns(shop="shop " + pl.Series(levels).cast(pl.String))
        y = y + np.random.default_rng(1).standard_normal(n_levels)[levels]
    with usage() as figures:
        model = _network().fit(X[:n], y[:n])
    return figures | _scores(model, X[n:], y[n:], numbers[n:])


def limits(scale: float) -> Cases:
    yield (
        "a category with 50,000 levels, 250,000 rows",
        in_new_process(_fit_table, scaled(250_000, scale), 8, scaled(50_000, scale)),
    )
    yield (
        "2,000 columns, 5,000 rows",
        in_new_process(_fit_table, scaled(5_000, scale), scaled(2_000, scale, least=8), 0),
    )
    with TemporaryDirectory() as folder:
        for seed in range(1, 21):
            X, y = generated(scaled(FILE_ROWS, scale), seed)
            pl.DataFrame(X).with_columns(y=y).write_parquet(Path(folder, f"{seed}.parquet"))
        yield PARQUET, in_new_process(_fit_parquet, folder)

"""The real tables, and how each group of them is split into training and test rows."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("CONDFLOW_DATA", Path(__file__).parents[2] / "shared" / "data"))

SUITE = (
    *("concrete", "power", "kin8nm", "protein", "airfoil", "fish_toxicity", "real_estate"),
    *("munich_rent", "film_revenue", "cps1988", "auto_claims", "california_housing", "ames"),
    *("boss_photoz", "fama_french", "bike_sharing"),
)
# No default may be chosen by looking at these.
HELD_OUT = (
    *("abalone", "cpu_act", "dutch_boys_bmi", "king_county_houses", "sdss_photoz", "gss_wages"),
    *("mcycle", "geyser"),
)
UCI = ("boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "yacht")
JOINT = ("nyc_taxi", "enb", "jura", "seoul_temperature")
GROUPS = {"suite": SUITE, "held_out": HELD_OUT, "uci": UCI, "joint": JOINT}

KEPT_IN_ORDER = ("fama_french", "seoul_temperature")
BOUNDS = {"boston": 50.0, "protein": 0.0}  # where a spike in the density would buy likelihood
SMALL_TABLE = 2_000
TAXI_BOX = {"longitude": (-74.04, -73.75), "latitude": (40.62, 40.86)}

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Split:
    """y is a series for one target and a data frame for several."""

    table: str
    index: int
    X_train: pd.DataFrame
    y_train: pd.Series | pd.DataFrame
    X_test: pd.DataFrame
    y_test: pd.Series | pd.DataFrame
    test_rows: np.ndarray  # positions in the table: the splits of a small table share rows
    groups: np.ndarray | None = None  # of the training rows


@cache
def manifest() -> dict[str, dict[str, Any]]:
    return json.loads((DATA / "manifest.json").read_text(encoding="utf-8"))


def read(table: str) -> pd.DataFrame:
    """Every column of the file, also those that would give the target away."""
    entry = manifest()[table]
    frame = pd.read_csv(DATA / entry["file"])
    return frame.astype(dict.fromkeys(entry["categorical"], "category"))


def take(table: str, frame: pd.DataFrame, rows: Rows, index: int = 0) -> Split:
    """The manifest's features and targets, for the given training and test rows."""
    entry = manifest()[table]
    X, y = frame[entry["features"]], frame[entry["targets"]].squeeze("columns")
    X_train, X_test, y_train, y_test = (
        part.iloc[chosen].reset_index(drop=True) for part in (X, y) for chosen in rows
    )
    return Split(table, index, X_train, y_train, X_test, y_test, test_rows=rows[1])


def splits(group: str, table: str) -> Iterator[Split]:
    frame = read(table)
    if group == "uci":
        rows = _uci_rows(table, len(frame))
    elif table == "nyc_taxi":
        rows = _taxi_rows(frame)
    elif table in KEPT_IN_ORDER:
        rows = [last_rows_test(np.arange(len(frame)))]
    else:
        seeds = range(10 if len(frame) < SMALL_TABLE else 1)
        rows = [last_rows_test(np.random.default_rng(s).permutation(len(frame))) for s in seeds]
    for index, pair in enumerate(rows):
        yield take(table, frame, pair, index)


def last_rows_test(order: np.ndarray) -> Rows:
    """Test on the last quarter, at most 3,000 rows, and train on at most 8,000 before them."""
    n_test = min(len(order) // 4, 3_000)
    return order[:-n_test][-8_000:], order[-n_test:]


def _uci_rows(table: str, n: int) -> list[Rows]:
    tests = json.loads((DATA / manifest()[table]["splits"]).read_text(encoding="utf-8"))
    count = 20 if n < SMALL_TABLE else 5
    return [(np.setdiff1d(np.arange(n), test), np.array(test)) for test in tests[:count]]


def _taxi_rows(trips: pd.DataFrame) -> list[Rows]:
    inside = [
        trips[f"{end}_{axis}"].between(*limits)
        for end in ("pickup", "dropoff")
        for axis, limits in TAXI_BOX.items()
    ]
    rows = np.flatnonzero(np.all(inside, axis=0))
    samples = [np.random.default_rng(seed).permutation(rows)[:10_000] for seed in range(5)]
    return [(sample[:8_000], sample[8_000:]) for sample in samples]

"""Fit, score and time the methods, skipping whatever the store already holds."""

import hashlib
import time
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from benchmarks import datasets
from benchmarks.accuracy import scenarios, scores
from benchmarks.accuracy.methods import MAX_SPLITS, METHODS
from benchmarks.accuracy.store import Job, Record, Store, rounded
from benchmarks.datasets import Split

TIMING = "timing"  # a group of its own in the store


def _digest(folder: Path) -> str:
    code = b"".join(file.read_bytes() for file in sorted(folder.rglob("*.py")))
    return hashlib.sha256(code).hexdigest()[:8]


# The version number does not move with each edit, and a stored result must not pass for a new one.
SOURCE = _digest(Path(__file__).parents[2] / "src")


def is_stale(record: Record) -> bool:
    return record.get("source", SOURCE) != SOURCE


class Fitted(NamedTuple):
    method: scores.Method
    three_quantiles: np.ndarray
    seconds: float


def fit_and_predict(name: str, split: Split) -> Fitted:
    start = time.perf_counter()
    method = METHODS[name]().fit(split.X_train, split.y_train, split.groups)
    quantiles = method.quantiles(split.X_test, scores.THREE_LEVELS)
    return Fitted(method, quantiles, time.perf_counter() - start)


@cache
def warm_up(name: str) -> None:
    """Fit a table from outside the suite, so that imports and first calls are not timed."""
    fit_and_predict(name, next(datasets.splits("uci", "boston")))


def cost(fitted: Fitted) -> Record:
    versions = {package: version(package) for package in fitted.method.packages}
    record = {"seconds": rounded(fitted.seconds), "cores": joblib.cpu_count(), "versions": versions}
    return record | {"source": SOURCE} if "condflow" in versions else record


def evaluate(name: str, split: Split) -> tuple[Record, np.ndarray]:
    """The split's scores, and each test row's CRPS."""
    fitted, y = fit_and_predict(name, split), split.y_test.to_numpy()
    row_crps = scores.crps(fitted.method.quantiles(split.X_test, scores.CRPS_LEVELS), y)
    values = scores.nll(fitted.method, split)
    values |= {"crps": row_crps.mean(), "coverage": scores.coverage(fitted.three_quantiles, y)}
    record = {key: rounded(value) for key, value in values.items()}
    return record | {"test_rows": len(y)} | cost(fitted), row_crps


def same_as_default(store: Store, job: Job) -> tuple[Record, np.ndarray] | None:
    """A default fit has an NLL only if it took the target as continuous: it is the same model."""
    if job.method != "continuous":
        return None
    default = job._replace(method="balanced")
    record, row_crps = store.records("balanced").get(default, {}), store.row_crps([default])
    if "nll" in record and not is_stale(record) and row_crps is not None:
        return record, row_crps
    return None


def score_table(store: Store, group: str, table: str, name: str, n_splits: int | None) -> None:
    for split in islice(scenarios.splits(group, table), n_splits or MAX_SPLITS.get(name)):
        job = Job(group, table, split.index, name)
        with store.claim(job) as ours:
            if ours:
                record, row_crps = same_as_default(store, job) or evaluate(name, split)
                store.put(job, record, row_crps)
                shown = [key for key in ("nll", "crps", "coverage", "seconds") if key in record]
                print(*job, *(f"{key} {record[key]:.4g}" for key in shown), flush=True)


def time_table(store: Store, table: str, names: Sequence[str]) -> None:
    """Time the methods one after the other, replacing their earlier times."""
    split = next(datasets.splits("suite", table))
    for name in names:
        warm_up(name)
        record = cost(fit_and_predict(name, split))
        store.put(Job(TIMING, table, split.index, name), record)
        print(table, name, f"{record['seconds']:.2f} s", flush=True)

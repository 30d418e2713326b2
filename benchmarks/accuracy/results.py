"""Means over splits, and paired comparisons of two methods on the splits that both have run."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy import scenarios
from benchmarks.accuracy.store import Job, Record, Store, rounded


class Ratio(NamedTuple):
    value: float
    se: float  # NaN where the rows' scores are no longer at hand

    def __str__(self) -> str:
        return f"{self.value:.3f}" + (f" ± {self.se:.3f}" if np.isfinite(self.se) else "")


def ratio_se(ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray) -> float:
    """The delta method for sum(ours) / sum(theirs). A row that several splits test counts once."""
    residuals = ours - ours.sum() / theirs.sum() * theirs
    return float(np.linalg.norm(np.bincount(rows, residuals)) / theirs.sum())


def geometric_mean(ratios: list[Ratio]) -> Ratio:
    values, ses = np.array(ratios).T
    mean = np.exp(np.log(values).mean())
    return Ratio(mean, mean * np.linalg.norm(ses / values) / len(values))


@cache
def tested_rows(group: str, table: str) -> list[np.ndarray]:
    return [split.test_rows for split in scenarios.splits(group, table)]


class Results:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.by_split: dict[tuple[str, str, str], dict[int, Record]] = defaultdict(dict)
        for job, record in store.records().items():
            self.by_split[job.group, job.table, job.method][job.split] = record
        self._file = store.folder / "paired.json"
        self._stored = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._used: dict[str, Ratio] = {}

    def values(self, group: str, table: str, method: str, key: str) -> dict[int, float]:
        records = self.by_split[group, table, method]
        return {split: record[key] for split, record in records.items() if key in record}

    def mean(self, group: str, table: str, method: str, key: str) -> float | None:
        values = self.values(group, table, method, key)
        return float(np.mean(list(values.values()))) if values else None

    def has_all_splits(self, group: str, table: str, method: str, key: str = "crps") -> bool:
        return len(self.values(group, table, method, key)) == len(tested_rows(group, table))

    def common(self, group: str, table: str, pair: tuple[str, str], key: str) -> dict[int, tuple]:
        ours, theirs = (self.values(group, table, method, key) for method in pair)
        return {split: (ours[split], theirs[split]) for split in sorted(ours.keys() & theirs)}

    def nll_gaps(
        self, group: str, tables: Iterable[str], method: str, others: Iterable[str]
    ) -> list[float]:
        """One for each table and other method that has an NLL; negative where `method` wins."""
        pairs = [self.common(group, t, (method, other), "nll") for t in tables for other in others]
        return [float(np.mean([a - b for a, b in pair.values()])) for pair in pairs if pair]

    def crps_ratio(self, group: str, table: str, method: str, other: str) -> Ratio | None:
        common = self.common(group, table, (method, other), "crps")
        if not common:
            return None
        ours, theirs = np.sum(list(common.values()), axis=0)
        key, value = f"{group}/{table}/{method}/{other}", rounded(ours / theirs)
        our_rows, their_rows = (
            self.store.row_crps([Job(group, table, split, name) for split in common])
            for name in (method, other)
        )
        if our_rows is not None and their_rows is not None:
            positions = np.concatenate([tested_rows(group, table)[split] for split in common])
            se = rounded(ratio_se(our_rows, their_rows, positions))
        else:
            stored = Ratio(*self._stored.get(key, (np.nan, np.nan)))
            se = stored.se if stored.value == value else np.nan
        self._used[key] = Ratio(value, se)
        return self._used[key]

    def over_best(self, group: str, table: str, method: str, others: list[str]) -> Ratio | None:
        ratios = (self.crps_ratio(group, table, method, other) for other in others)
        return max(filter(None, ratios), default=None)

    def keep_standard_errors(self) -> None:
        """Write them beside the results, so that a report without the row cache still has them."""
        known = {key: ratio for key, ratio in sorted(self._used.items()) if np.isfinite(ratio.se)}
        lines = [f"{json.dumps(key)}: {json.dumps(ratio)}" for key, ratio in known.items()]
        self._file.write_text("{\n" + ",\n".join(lines) + "\n}\n")

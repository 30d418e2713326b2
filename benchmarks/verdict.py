"""How often the report's verdict passes a sound model, and flags a segment that is 4 times off.

Each simulated table is judged twice with its true distribution as the model: on outcomes drawn
from it, and on outcomes whose mean is 4 times as high in 4% of the rows. Only the verdict is
computed, without baselines. A few tables are also judged with a fitted network, beside fitted
baselines. A full run rewrites benchmarks/results/verdict.json and the table in docs/report.md.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.accuracy.report import fill
from condflow import Distribution, NormalizingFlowNetwork
from condflow.distribution.density import Rows, Univariate
from condflow.evaluation import baselines
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.verdict import Verdict, judge
from condflow.numerics.arrays import Floats
from condflow.simulators.base import normal
from condflow.simulators.families import Exponentiated, StudentDensity

RESULTS = Path(__file__).parent / "results" / "verdict.json"
PAGE = Path(__file__).parents[1] / "docs" / "report.md"
SHARE, FACTOR, GOAL = 0.04, 4.0, 0.9
ROWS = {  # of each kind of table: the fewest and the most
    "continuous": (1000, 10_000),
    "skewed": (1000, 10_000),
    "counts": (1000, 10_000),
    "claims": (10_000, 40_000),
    "few claims": (1000, 4000),  # under 20 claims in the segment: shown, but outside the goal
}
KINDS = list(ROWS)[:4]


@dataclass(frozen=True)
class Counts(Univariate):
    """Negative binomial."""

    means: Floats
    size: float
    step = 1.0

    def __len__(self) -> int:
        return len(self.means)

    def take(self, rows: Rows) -> Self:
        return replace(self, means=self.means[rows])

    @property
    def _law(self) -> tuple[float, Floats]:
        return self.size, self.size / (self.size + self.means)

    def snap(self, y: Floats) -> Floats:
        return np.round(y)

    def logpdf(self, y: Floats) -> Floats:
        return stats.nbinom.logpmf(y, *self._law)

    def logcdf(self, y: Floats) -> Floats:
        return np.log(stats.nbinom.cdf(y, *self._law))

    def logsf(self, y: Floats) -> Floats:
        return np.log(stats.nbinom.sf(y, *self._law))

    def quantile(self, z: Floats) -> Floats:
        return np.maximum(stats.nbinom.ppf(special.ndtr(z), *self._law), 0)

    def mean(self) -> Floats:
        return self.means


@dataclass(frozen=True)
class Claims(Univariate):
    """Zero, or else a lognormal amount."""

    rates: Floats
    log_medians: Floats
    sigma: float
    atoms = (0.0,)

    def __len__(self) -> int:
        return len(self.rates)

    def take(self, rows: Rows) -> Self:
        return replace(self, rates=self.rates[rows], log_medians=self.log_medians[rows])

    def _score(self, y: Floats) -> Floats:
        return (np.log(np.maximum(y, 0)) - self.log_medians) / self.sigma

    def logpdf(self, y: Floats) -> Floats:
        amount = np.log(self.rates / (self.sigma * y)) + stats.norm.logpdf(self._score(y))
        return np.where(y > 0, amount, np.where(y == 0, np.log1p(-self.rates), -np.inf))

    def logcdf(self, y: Floats) -> Floats:
        return np.log1p(-np.exp(self.logsf(y)))

    def logsf(self, y: Floats) -> Floats:
        return np.where(y < 0, 0.0, np.log(self.rates) + special.log_ndtr(-self._score(y)))

    def quantile(self, z: Floats) -> Floats:
        beyond = np.minimum(special.ndtr(-z) / self.rates, 1)
        return np.exp(self.log_medians - self.sigma * special.ndtri(beyond))

    def mean(self) -> Floats:
        return self.rates * np.exp(self.log_medians + self.sigma**2 / 2)


class Table:
    """A simulated table's law. The faulty segment is a category, a stretch, or missing values."""

    def __init__(self, kind: str, seed: int) -> None:
        rng = np.random.default_rng([seed, list(ROWS).index(kind)])
        self.kind, self.rng, self.is_variant = kind, rng, seed % 2 == 1
        self.n_rows = int(np.exp(rng.uniform(*np.log(ROWS[kind]))))
        self.n_noise, self.size, self.start = (
            rng.integers(0, 25),
            rng.random(),
            rng.uniform(0, 0.96),
        )
        self.column = ("region", "age", "income")[seed % 3]

    def features(self, n: int) -> pd.DataFrame:
        rng = self.rng
        X = pd.DataFrame(rng.normal(size=(n, 2 + self.n_noise))).add_prefix("x")
        return X.assign(
            region=rng.choice([f"r{k}" for k in range(round(1 / SHARE))], n),
            age=rng.random(n),
            income=np.where(rng.random(n) < SHARE, np.nan, rng.lognormal(size=n)),
        )

    def segment(self, X: pd.DataFrame) -> np.ndarray:
        stretch = X["age"].between(self.start, self.start + SHARE)
        masks = {"region": X["region"] == "r7", "age": stretch, "income": X["income"].isna()}
        return masks[self.column].to_numpy()

    def predict_dist(self, X: pd.DataFrame, factor: Any = 1.0) -> Distribution:
        """The truth, with each row's mean multiplied by `factor`."""
        level = np.exp(0.6 * np.sin(2 * X["x0"]) + 0.3 * np.tanh(X["x1"])).to_numpy()
        spread, size = np.exp(0.4 * np.tanh(X["x1"])).to_numpy(), self.size
        if self.kind == "continuous":
            means = (0.5 + 2 * size) * level * factor
            heavy = StudentDensity(means, spread, np.full(len(X), 3.0))
            density = heavy if self.is_variant else normal(means, spread)
        elif self.kind == "skewed":
            density = Exponentiated(normal(np.log(level * factor), (0.4 + 0.8 * size) * spread))
        elif self.kind == "counts":
            density = Counts(0.3 * 30**size * level * factor, 1.5 if self.is_variant else 100.0)
        else:  # claims are more frequent, or else larger
            more, larger = (factor, 1.0) if self.is_variant else (1.0, factor)
            density = Claims(
                (0.05 + 0.05 * size) * level * more, np.log(1000 * spread * larger), 1.2
            )
        return Distribution.of(density, ["y"])

    def outcomes(self, X: pd.DataFrame, faulty: bool = False) -> Floats:
        factor = np.where(self.segment(X) & faulty, FACTOR, 1.0)
        return self.predict_dist(X, factor).sample(1, self.rng)[0]


def measure(kind: str, seed: int, fitted: bool = False) -> dict[str, Any]:
    table = Table(kind, seed)
    model, rivals, X = table, None, table.features(table.n_rows)
    if fitted:
        X_train = table.features(20_000 if kind == "claims" else 5000)
        y_train = table.outcomes(X_train)
        model = NormalizingFlowNetwork(effort="fast", random_state=0).fit(X_train, y_train)
        rivals = {k: m.fit(X_train, y_train) for k, m in baselines(model.target_).items()}

    def verdict(faulty: bool) -> Verdict:
        evidence = Evidence.gather(model, X, table.outcomes(X, faulty))
        return judge(evidence, evidence.compare(rivals) if rivals and not faulty else None)

    sound, inside = verdict(False), table.segment(X)
    # A flag counts only on the right feature, in a segment that overlaps the fault.
    flagged = any(
        check.feature == table.column and inside[check.segment.rows].any()
        for check, _ in verdict(True).scan.faults
    )
    # A fitted model may really be off, which the truth can tell.
    truth, predicted = table.predict_dist(X).mean(), model.predict_dist(X).mean()
    accused = {f"{c.feature}: {c.segment.label}": c.segment.rows for c, _ in sound.scan.faults}
    accused |= {"all rows": np.arange(len(X))} if sound.means[0][1] else {}
    return {
        "kind": kind,
        "seed": seed,
        "fitted": fitted,
        "rows": table.n_rows,
        "passed": sound.status == "good",
        "flagged": flagged,
        "objections": [finding.text for finding in sound.findings if finding.status != "good"],
        "true_over_predicted_mean": {
            name: round(float(truth[rows].mean() / predicted[rows].mean()), 2)
            for name, rows in accused.items()
        },
    }


def summary(records: list[dict[str, Any]]) -> str:
    true = [record for record in records if not record["fitted"]]
    sets = {kind: [record for record in true if record["kind"] == kind] for kind in KINDS}
    sets["all of these"] = [record for record in true if record["kind"] in KINDS]
    sets["few claims"] = [record for record in true if record["kind"] not in KINDS]
    sets["fitted networks, with baselines"] = [record for record in records if record["fitted"]]
    lines = ["| tables | rows | sound model passes | segment is flagged |", "|---|---|---|---|"]
    for name, own in sets.items():
        if own:
            rows = [record["rows"] for record in own]
            counts = (f"{sum(r[key] for r in own)} of {len(own)}" for key in ("passed", "flagged"))
            lines.append(f"| {name} | {min(rows):,} to {max(rows):,} | {' | '.join(counts)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdict", description=__doc__)
    parser.add_argument("--tables", type=int, default=24, help="of each kind")
    parser.add_argument("--fitted", type=int, default=2, help="tables of each kind to fit on")
    options = parser.parse_args()
    jobs = [(kind, seed, False) for kind in ROWS for seed in range(options.tables)]
    jobs += [(kind, seed, True) for kind in KINDS for seed in range(options.fitted)]
    records = []
    for job in jobs:
        records.append(measure(*job))
        print(records[-1], flush=True)
    print(summary(records))
    if options == parser.parse_args([]):
        RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n", encoding="utf-8")
        page = fill(PAGE.read_text(encoding="utf-8"), {"verdict": summary(records)})
        PAGE.write_text(page, encoding="utf-8")
    counted = [r for r in records if r["kind"] in KINDS and not r["fitted"]]
    for key in ("passed", "flagged") if counted else ():
        share = np.mean([record[key] for record in counted])
        print(f"{key}: {share:.0%}, goal {GOAL:.0%}: {'met' if share >= GOAL else 'MISSED'}")


if __name__ == "__main__":
    main()

"""Exposure, truncation and monotone effects, against known truths and on insurance tables.

LightGBM must be installed for the part on data_car. A full run rewrites
benchmarks/results/constraints.json and the table in docs/constraints.md.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold, train_test_split

from benchmarks import datasets
from benchmarks.accuracy.report import fill
from condflow import (
    ExtrapolationWarning,
    KernelMixtureNetwork,
    MixtureDensityNetwork,
    NormalizingFlowNetwork,
)
from condflow.numerics.arrays import Floats

RESULTS = Path(__file__).parent / "results" / "constraints.json"
PAGE = Path(__file__).parents[1] / "docs" / "constraints.md"
NETWORKS = {
    "nfn": NormalizingFlowNetwork,
    "mdn": MixtureDensityNetwork,
    "kmn": KernelMixtureNetwork,
}
EXPOSURES = (0.003, 0.05, 1.0, 3.0)
DEDUCTIBLES, POLICY_LIMIT, LAYER = (250.0, 500.0, 1000.0, 1250.0), 20_000.0, 5000.0


class Figure(NamedTuple):
    part: str
    case: str
    measure: str
    value: float
    goal: tuple[float, float] | None = None  # the range that it should lie in

    @property
    def is_met(self) -> bool:
        return self.goal is None or self.goal[0] <= self.value <= self.goal[1]


def policies(n: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "age": rng.uniform(-1, 1, n),
            "power": rng.normal(size=n),
            "noise": rng.normal(size=n),
            "zone": rng.choice(list("abcd"), n),
        }
    )


def signal(X: pd.DataFrame) -> Floats:
    return (0.5 * X["age"] + 0.4 * np.sin(2 * X["power"]) + 0.3 * (X["zone"] == "a")).to_numpy()


def exposure(network: Callable[..., Any], seed: int) -> Iterator[Figure]:
    rng, n = np.random.default_rng(seed), 10_000
    X, new = policies(n, rng).assign(years=rng.uniform(0.05, 1, n)), policies(2000, rng)
    means = np.exp(signal(X)) * X["years"].to_numpy()
    owners = np.repeat(np.arange(n), rng.poisson(0.5 * means))
    losses = np.bincount(owners, rng.lognormal(7 + 0.3 * X["age"].to_numpy()[owners], 1), n)
    cases = {
        "rare counts": (rng.poisson(0.3 * means * rng.gamma(2, 1 / 2, n)), 0.3),
        "large counts": (rng.poisson(50 * means * rng.gamma(20, 1 / 20, n)), 50.0),
        "losses": (losses, 0.5 * np.exp(7.5 + 0.3 * new["age"].to_numpy())),
    }
    for case, (y, level) in cases.items():
        model, truth = network(exposure="years").fit(X, y), level * np.exp(signal(new))
        each = [model.predict(new.assign(years=years)) / years for years in EXPOSURES]
        worst = max((rates.sum() / truth.sum() for rates in each), key=lambda r: abs(r - 1))
        yield Figure("exposure", case, "mean over the truth, worst exposure", worst, (0.9, 1.1))
        error = max(np.median(np.abs(rates / truth - 1)) for rates in each)
        yield Figure("exposure", case, "median error of a row's mean", error)


def data_car(network: Callable[..., Any], seed: int) -> Iterator[Figure]:
    import lightgbm

    table = datasets.read("data_car")
    labels = ["veh_body", "veh_age", "gender", "area", "agecat"]
    X = table[["veh_value", *labels]].astype(dict.fromkeys(labels, "category"))
    y, years = table["numclaims"].to_numpy(), table["exposure"].to_numpy()
    dummies = pd.get_dummies(X).to_numpy(float)
    means = {name: np.empty(len(y)) for name in ("ours", "a GLM", "LightGBM")}
    for train, test in KFold(3, shuffle=True, random_state=seed).split(X):
        rates = y / years
        glm = PoissonRegressor(alpha=1e-4, solver="newton-cholesky")
        means["a GLM"][test] = glm.fit(dummies[train], rates[train], years[train]).predict(
            dummies[test]
        )
        fit, stop = (
            lightgbm.Dataset(X.iloc[rows], rates[rows], weight=years[rows])
            for rows in train_test_split(train, test_size=0.2, random_state=seed)
        )
        settings = {"objective": "poisson", "learning_rate": 0.03, "num_leaves": 7, "verbose": -1}
        booster = lightgbm.train(
            settings | {"min_data_in_leaf": 200, "num_threads": 1},
            fit,
            2000,
            valid_sets=[stop],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        means["LightGBM"][test] = booster.predict(X.iloc[test])
        model = network(exposure="years").fit(X.assign(years=years).iloc[train], y[train])
        means["ours"][test] = model.predict(X.iloc[test].assign(years=1.0))
    deviances = {name: mean_poisson_deviance(y, rates * years) for name, rates in means.items()}
    for rival in ("a GLM", "LightGBM"):
        ratio = deviances["ours"] / deviances[rival]
        yield Figure("exposure", "data_car", f"Poisson deviance over {rival}'s", ratio, (0, 1))


def truncation(network: Callable[..., Any], seed: int) -> Iterator[Figure]:
    rng, n = np.random.default_rng(seed), 12_000
    X, new = policies(n, rng), policies(1000, rng)
    laws = {
        "lognormal": stats.lognorm(1.0, scale=1000),
        "gamma": stats.gamma(1.5, scale=850),
        "log-logistic": stats.fisk(1.8, scale=1000),  # which no scale of the pilot makes Gaussian
    }
    for case, law in laws.items():
        y, low = law.rvs(n, rng) * np.exp(signal(X)), rng.choice(DEDUCTIBLES, n)
        seen = y > low
        model = network().fit(
            X[seen],
            np.minimum(y, POLICY_LIMIT)[seen],
            y_upper=np.where(y < POLICY_LIMIT, y, np.inf)[seen],
            truncation=(low[seen], None),
        )
        dist, scales = model.predict_dist(new), np.exp(signal(new))
        draws = law.ppf((np.arange(2000)[:, None] + 0.5) / 2000) * scales
        case += f", {1 - seen.mean():.0%} hidden"
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            limited = dist.expect(lambda y: y.clip(0, LAYER))
        for measure, ours, truth in (
            ("median", dist.median(), law.median() * scales),
            ("limited mean", limited, draws.clip(0, LAYER).mean(0)),
        ):
            ratio = ours.sum() / truth.sum()
            yield Figure("truncation", case, f"{measure} over the truth", ratio, (0.93, 1.07))


def monotone(network: Callable[..., Any], seed: int) -> Iterator[Figure]:
    rng, n = np.random.default_rng(seed), 4000
    X, noise = policies(3 * n, rng), rng.normal(size=3 * n)
    X["power"] += X["age"]  # so that another column can stand in for the constrained one
    age, power = X["age"].to_numpy(), X["power"].to_numpy()
    cases = {
        "additive": signal(X) + np.tanh(4 * age) + 0.5 * noise,
        "interaction": signal(X) + age**3 * np.exp(np.tanh(power)) + 0.5 * noise,
        "lognormal": np.exp(signal(X) + 0.6 * noise),
    }
    for case, y in cases.items():
        bound, free = (
            network(monotonic_cst=signs).fit(X[:n], y[:n]).predict_dist(X[n:]).crps(y[n:]).mean()
            for signs in ({"age": 1}, None)
        )
        yield Figure("monotone", case, "CRPS over the free model's", bound / free, (0, 1.01))


def bonus_malus(network: Callable[..., Any], seed: int) -> Iterator[Figure]:
    table, entry = datasets.read("fremtpl2_severity"), datasets.manifest()["fremtpl2_severity"]
    X, new, y, _ = train_test_split(
        table[entry["features"]], table[entry["targets"][0]], test_size=300, random_state=seed
    )
    model = network(monotonic_cst={"BonusMalus": 1}).fit(X, y)
    means = np.array([model.predict(new.assign(BonusMalus=b)) for b in range(40, 300, 10)])
    falls = (np.diff(np.log(means), axis=0) < -1e-4).any(axis=0).mean()  # beyond the quadrature
    yield Figure("monotone", "fremtpl2_severity", "policies whose mean ever falls", falls, (0, 0))


PARTS = {part.__name__: part for part in (exposure, data_car, truncation, monotone, bonus_malus)}
REAL = ("data_car", "bonus_malus")  # these take minutes, and run for the flow network alone


def summary(records: list[dict[str, Any]]) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for record in records:
        row = rows.setdefault((f"{record['part']}: {record['case']}", record["measure"]), {})
        row[record["network"]] = f"{record['value']:.3f}"
    lines = [["case", "measure", *NETWORKS], ["---"] * (2 + len(NETWORKS))]
    lines += [[*key, *(row.get(name, "") for name in NETWORKS)] for key, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.constraints", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--seed", type=int, default=0)
    options, records = parser.parse_args(), []
    for part in options.parts:
        for name in options.networks[: 1 if part in REAL else None]:

            def network(name: str = name, **settings: Any) -> Any:
                return NETWORKS[name](effort=options.effort, random_state=options.seed, **settings)

            for figure in PARTS[part](network, options.seed):
                records.append(figure._asdict() | {"network": name, "met": bool(figure.is_met)})
                print(name, *figure[1:3], f"{figure.value:.4f}", "" if figure.is_met else "MISSED")
    if options == parser.parse_args([]):
        RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n", encoding="utf-8")
        page = fill(PAGE.read_text(encoding="utf-8"), {"constraints": summary(records)})
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

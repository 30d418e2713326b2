"""Totals, features with errors and explanations, each beside its goal.

    python -m benchmarks.applications [total] [scale] [x_error] [explain]

`x_error` needs the real tables, and `explain` needs shap. A run rewrites its parts of
benchmarks/results/applications.json. docs/ quotes these figures.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

import condflow
from benchmarks import datasets
from benchmarks.speed.measuring import timed, usage
from benchmarks.verdict import Claims
from condflow import Distribution, NormalizingFlowNetwork
from condflow.simulators.families import StudentDensity

RESULTS = Path(__file__).parent / "results" / "applications.json"
LEVEL = 0.995
Rows = list[dict[str, Any]]


def _fast(X: Any, y: Any) -> NormalizingFlowNetwork:
    return NormalizingFlowNetwork(effort="fast", random_state=0, n_jobs=1).fit(X, y)


def _claims(n: int, sigma: float, draws: int) -> tuple[Distribution, np.ndarray]:
    """Policies with a mass at zero and lognormal losses, and simulated totals."""
    rng = np.random.default_rng(0)
    rates, log_medians = rng.choice([0.02, 0.05, 0.15], n), rng.normal(7, 0.5, n)
    totals = np.zeros(draws)
    for rate, log_median in zip(rates, log_medians, strict=True):
        hit = rng.choice(draws, rng.binomial(draws, rate), replace=False, shuffle=False)
        totals[hit] += rng.lognormal(log_median, sigma, len(hit))
    return Distribution.of(Claims(rates, log_medians, sigma)), totals


def _cauchy(n: int, draws: int) -> tuple[Distribution, np.ndarray]:
    """Rows without a mean. Their sum is Cauchy too, so its exact quantiles serve as the draws."""
    scales = np.random.default_rng(0).lognormal(0, 1, n)
    totals = scales.sum() * np.tan(np.pi * np.linspace(-0.5, 0.5, draws + 1))
    return Distribution.of(StudentDensity(np.zeros(n), scales, np.ones(n))), totals


def total() -> Rows:
    """The 99.5% quantile against a simulation's. Goal: within 1%."""
    cases = {
        "10 policies, sigma 2": lambda: _claims(10, 2.0, 20_000_000),
        "10,000 policies, sigma 2": lambda: _claims(10_000, 2.0, 500_000),
        "10 Cauchy rows": lambda: _cauchy(10, 200_000),
        "10,000 Cauchy rows": lambda: _cauchy(10_000, 200_000),
    }
    rows = []
    for name, make in cases.items():
        dist, totals = make()
        seconds, found = timed(lambda dist=dist: dist.total().ppf(LEVEL)[0])
        noise = np.sqrt(LEVEL * (1 - LEVEL) / len(totals)) * ("Cauchy" not in name)
        low, truth, high = np.quantile(totals, LEVEL + noise * np.array([-1, 0, 1]))
        error, se = found / truth - 1, (high - low) / 2 / truth
        rows.append(
            {"case": name, "error": error, "se": se, "seconds": seconds, "met": abs(error) < 0.01}
        )
    return rows


def scale() -> Rows:
    """Totals of a network's policies. Goal: 100,000 in seconds, in bounded memory."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 5))
    claimed = rng.random(4000) < 0.1 * np.exp(0.4 * X[:4000, 0])
    model = _fast(X[:4000], claimed * 1000 * np.exp(0.3 * X[:4000, 1]) * rng.pareto(2.0, 4000))
    rows = []
    for n in (10, 10_000, 100_000, 300_000):
        with usage() as used:
            model.predict_dist(X[:n]).total().ppf(LEVEL)
        rows.append({"policies": n, **used, "met": used["seconds"] < max(n, 100_000) / 5000})
    return rows


def x_error() -> Rows:
    """90% intervals on sdss_photoz, with 0.05 magnitudes of noise added. Goal: 87% to 95%."""
    split = next(datasets.splits("held_out", "sdss_photoz"))
    model, clean = _fast(split.X_train, split.y_train), split.X_test
    noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape)
    rows = []
    for name, X, error in [
        ("clean", clean, None),
        ("noisy", noisy, None),
        ("X_error", noisy, 0.05),
    ]:
        dist = model.predict_dist(X, X_error=error)
        seconds, (low, high) = timed(lambda dist=dist: dist.interval(0.9))
        coverage, nll = split.y_test.between(low, high).mean(), -dist.logpdf(split.y_test).mean()
        rows.append({"case": name, "coverage": coverage, "NLL": nll, "seconds": seconds})
    rows[-1]["met"] = 0.87 <= rows[-1]["coverage"] <= 0.95
    return rows


def explain() -> Rows:
    """1,000 rows of 20 features. Goal: a tenth of KernelExplainer's time, at equal error.

    Both explain the mean against the same 100 rows. The error is the RMS distance, on 8 rows, from
    values with 60 times the budget, over their RMS. KernelExplainer works row by row, so its time
    on those rows is scaled up. Its samples double until its error is as small as ours.
    """
    import shap

    rng, few = np.random.default_rng(0), 8
    X = rng.normal(size=(4000, 20))
    mean = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] * np.abs(X[:, 3]) + np.exp(0.25 * X[:, 4:14].sum(1))
    model = _fast(X[:3000], (mean + rng.normal(0, 0.3, len(X)))[:3000])
    background, X = X[:100], X[3000:]
    truth = condflow.explain(
        model, X[:few], background=background, evaluations=240_000, random_state=1
    ).values

    def error(values: np.ndarray) -> float:
        return np.linalg.norm(values[:few] - truth) / np.linalg.norm(truth)

    seconds, why = timed(lambda: condflow.explain(model, X, background=background))
    gap = np.abs(why.base_values + why.values.sum(axis=1) - model.predict(X)).max()
    ours = {"method": "condflow", "error": error(why.values), "seconds": seconds, "sum off by": gap}
    rows, kernel = [ours], shap.KernelExplainer(model.predict, background)
    np.random.seed(0)  # noqa: NPY002  (shap draws from the global generator)
    for samples in 128 * 2 ** np.arange(7):
        options = {"nsamples": int(samples), "l1_reg": False, "silent": True}
        taken, values = timed(lambda options=options: kernel.shap_values(X[:few], **options))
        name = f"KernelExplainer, {samples} samples"
        rows.append({"method": name, "error": error(values), "seconds": taken * len(X) / few})
        if error(values) <= ours["error"]:
            break
    # Against its last run that was still less exact than ours, which favours KernelExplainer.
    worse = [row for row in rows[1:] if row["error"] > ours["error"]] or rows[1:]
    share = seconds / worse[-1]["seconds"]
    ours |= {"share of its time": share, "met": share <= 0.1}
    return rows


PARTS = {part.__name__: part for part in (total, scale, x_error, explain)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}; by default all")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}.")
    for name in chosen:
        rows = PARTS[name]()
        print(name, *(json.dumps(row, default=np.generic.item) for row in rows), sep="\n  ")
        results = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
        text = json.dumps(results | {name: rows}, indent=1, default=np.generic.item)
        RESULTS.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

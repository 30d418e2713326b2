"""Every estimator at its defaults: fit, save, load, and each method of its distributions."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import condflow
from benchmarks.speed.measuring import (
    Cases,
    Figures,
    best_time,
    in_new_process,
    scaled,
    timed,
    usage,
)
from benchmarks.speed.tables import generated

ESTIMATORS = (
    *("NormalizingFlowNetwork", "MixtureDensityNetwork", "KernelMixtureNetwork"),
    *("ConditionalKDE", "NeighborKDE", "LeastSquaresCDE"),
)
SHOWN = (1, 1_000, 1_000_000)
# The seconds that each number of rows may take. The sizes not shown serve to foresee the next.
LADDER = {1: np.inf, 50: np.inf, 1_000: 4.0, 20_000: 1.5, 1_000_000: 4.0}
# The methods that get longer for the largest size, and how long.
COMMON, COMMON_SECONDS = ("logpdf", "ppf", "sample"), 30.0
LARGE_FITS = {"ConditionalKDE": 200_000, "NeighborKDE": 200_000}  # their limit; else a million
Query = Callable[[Any, np.ndarray], Any]


def _call(name: str, *args: Any, **kwargs: Any) -> Query:
    return lambda dist, y: getattr(dist, name)(*args, **kwargs)


def _at_y(name: str) -> Query:
    return lambda dist, y: getattr(dist, name)(y)


AT_Y = ("logpdf", "pdf", "pmf", "log_likelihood", "cdf", "logcdf", "sf", "logsf", "pit", "crps")
SUMMARIES = ("mean", "var", "std", "cov", "skewness", "kurtosis", "entropy", "mode", "uncertainty")
QUERIES: dict[str, Query] = {
    **{name: _at_y(name) for name in AT_Y},
    **{name: _call(name, 0.9) for name in ("ppf", "isf", "interval")},
    **{name: _call(name, 0.99, tail="upper") for name in ("value_at_risk", "expected_shortfall")},
    **{name: _call(name) for name in ("median", *SUMMARIES)},
    "sample": _call("sample", 1, random_state=0),
    "expect": _call("expect", np.tanh),
    "hdr": lambda dist, y: dist.hdr(0.9).size,
    "region_above": lambda dist, y: dist.region_above(-2.0).size,
    "marginal": lambda dist, y: dist.marginal(0).cdf(y),
    "pool": lambda dist, y: dist.pool().cdf(0.0),
    "total": lambda dist, y: dist.total().ppf(0.995),
    "bin_masses": _call("bin_masses", np.linspace(-3, 3, 11)),
}
# What needs the model and its rows, or a further argument of a method above.
CALLS: dict[str, Callable[[Any, np.ndarray], Any]] = {
    "pool(by=)": lambda model, X: model.predict_dist(X).pool(by=np.arange(len(X)) % 100).cdf(0.0),
    "predict(return_std=True)": lambda model, X: model.predict(X, return_std=True),
    "predict_dist(X_error=).ppf": lambda model, X: model.predict_dist(X, X_error=0.1).ppf(0.9),
    "explain": lambda model, X: condflow.explain(model, X, background=generated(100)[0]),
}
METHODS = (*QUERIES, *CALLS)


def _fit(name: str, path: Path, scale: float) -> Figures:
    X, y = generated(scaled(1_000, scale))
    model = getattr(condflow, name)(random_state=0)
    with usage() as cold:
        model.fit(X, y)
    return {
        "fit, cold": cold["seconds"],
        "fit, warm": best_time(lambda: model.fit(X, y), scale),
        "fit MB": cold["peak MB"],
        "save": best_time(lambda: model.save(path), 0.1),
        "file MB": path.stat().st_size / 1e6,
    }


def _fit_large(name: str, scale: float) -> Figures:
    X, y = generated(scaled(LARGE_FITS.get(name, max(SHOWN)), scale**2))
    with usage() as used:
        getattr(condflow, name)(random_state=0).fit(X, y)
    return {"large fit": used["seconds"], "large fit MB": used["peak MB"]}


def _climb(model: Any, method: str, X: np.ndarray, y: np.ndarray, scale: float) -> Figures:
    """Seconds at each size. A key that starts with "about" is foreseen from a smaller size."""
    figures, per_row = {}, 0.0

    def ask(n: int) -> Any:
        if method in CALLS:
            return CALLS[method](model, X[:n])
        return QUERIES[method](model.predict_dist(X[:n]), y[:n])

    for n, allowed in (
        LADDER | {max(LADDER): COMMON_SECONDS} if method in COMMON else LADDER
    ).items():
        if per_row * n > allowed * scale:
            if n in SHOWN:
                figures[f"about {n}"] = per_row * n
            continue
        with usage() as used:
            seconds = best_time(lambda n=n: ask(n), 0.05 * scale)
        per_row = seconds / n
        figures["peak MB"] = max(figures.get("peak MB", 0.0), used["peak MB"])
        if n in SHOWN:
            figures[str(n)] = seconds
    return figures


def _serve(path: Path, scale: float) -> tuple[Figures, dict[str, Figures]]:
    X, y = generated(max(LADDER), seed=1)
    loading, model = timed(lambda: condflow.load(path))
    start = {
        "load, cold": loading,
        "load, warm": best_time(lambda: condflow.load(path), 0.1),
        "first quantile": timed(lambda: model.predict_dist(X[:1]).ppf(0.9))[0],
    }
    methods = {name: _climb(model, name, X, y, scale) for name in METHODS}
    return start | {"query MB": max(each["peak MB"] for each in methods.values())}, methods


def survey(scale: float) -> Cases:
    for name in ESTIMATORS:
        with TemporaryDirectory() as cache:
            path = Path(cache, "model.condflow")
            fitting = in_new_process(_fit, name, path, scale, cache=cache)
            fitting |= in_new_process(_fit_large, name, scale, cache=cache)
            serving, methods = in_new_process(_serve, path, scale)
        yield name, fitting | serving
        yield from ((f"{name}.{method}", figures) for method, figures in methods.items())

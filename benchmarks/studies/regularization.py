"""The noise-regularisation study of arXiv 1907.08982, at a small scale."""

import math
from itertools import islice, product
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from benchmarks.accuracy.report import markdown
from benchmarks.accuracy.store import Job, Record, Store
from benchmarks.studies.common import KERNELS, NETWORKS, PLAIN_TARGET, single_network
from condflow import simulators

STEPS, BATCH = 2000, 64
REGULARIZERS: dict[str, list[dict[str, Any]]] = {
    "none": [{}],
    "noise": [{"x_noise": size, "y_noise": size / 2} for size in (0.03, 0.1, 0.25, 0.5)],
    "rule-of-thumb noise": [{"x_noise": "rule_of_thumb", "y_noise": "rule_of_thumb"}],
    "weight decay": [{"weight_decay": size} for size in (0.05, 0.3, 1.0, 3.0)],
    "L1": [{"l1": size} for size in (2e-4, 1e-3, 5e-3, 2e-2)],
    "Bayesian": [{"bayesian": True}],
}
METHODS = [f"{network}, {way}" for network in NETWORKS for way in REGULARIZERS] + list(KERNELS)
SIMULATORS = {
    "Econ": simulators.Econ(),
    "SkewNormal": simulators.SkewNormal(),
    "GaussianMixture": simulators.GaussianMixture(2, 2),
}
REAL = {"boston": 3, "concrete": 3, "nyc_taxi": 1}  # and the number of splits
SIMULATED = {f"{name} {rows}": 1 for name in SIMULATORS for rows in (200, 1000, 5000)}
TEST_ROWS = 5000

PUBLISHED = {  # the paper's test log likelihoods, in the order of REAL
    "MDN, noise": (-2.49, -2.92, 5.25),
    "MDN, weight decay": (-3.29, -3.33, 5.07),
    "MDN, L1": (-4.01, -3.87, 5.00),
    "MDN, Bayesian": (-3.46, -3.19, 5.08),
}


def jobs() -> list[Job]:
    return [
        Job("regularization", table, split, method)
        for table, splits in (REAL | SIMULATED).items()
        for split, method in product(range(splits), METHODS)
    ]


def rows_of(job: Job) -> list[Any]:
    """X_train, X_test, y_train and y_test."""
    if job.table in SIMULATED:
        name, rows = job.table.split()
        X, y = SIMULATORS[name].sample(int(rows), random_state=job.split)
        X_test, y_test = SIMULATORS[name].sample(TEST_ROWS, random_state=1000 + job.split)
        return [X, X_test, y, y_test]
    if job.table == "nyc_taxi":
        split = next(islice(datasets.splits("joint", job.table), job.split, None))
    else:
        frame = datasets.read(job.table)
        rows = train_test_split(np.arange(len(frame)), test_size=0.2, random_state=job.split)
        split = datasets.take(job.table, frame, rows)
    return [split.X_train, split.X_test, split.y_train, split.y_test]


def fit_network(job: Job, X: Any, y: Any) -> tuple[Any, int]:
    """The strength is chosen on a fifth of the training rows, and then all of them train."""
    network, way = job.method.split(", ")

    def fit(X: Any, y: Any, strength: dict[str, Any]) -> Any:
        flows = {"flows": ["affine", *["radial"] * 10]} if network == "NFN" else {}
        return single_network(
            network,
            hidden_sizes=(32, 32),
            learning_rate=5e-3,
            batch_size=BATCH,
            epochs=math.ceil(STEPS * BATCH / len(y)),
            random_state=job.split,
            **flows | strength,
        ).fit(X, y)

    strengths, best = REGULARIZERS[way], 0
    if len(strengths) > 1:
        X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
        best = int(np.argmax([fit(X_fit, y_fit, each).score(X_held, y_held) for each in strengths]))
    return fit(X, y, strengths[best]), best


def measure(job: Job) -> Record:
    X, X_test, y, y_test = rows_of(job)
    if job.method in KERNELS:
        model, record = KERNELS[job.method](target=PLAIN_TARGET).fit(X, y), {}
    else:
        model, strength = fit_network(job, X, y)
        record = {"strength": strength}
    record["score"] = model.score(X_test, y_test)
    if job.table in SIMULATED:
        truth = SIMULATORS[job.table.split()[0]].predict_dist(X_test).logpdf(y_test).mean()
        record["kl"] = truth - record["score"]
    return record


def sections(store: Store) -> dict[str, str]:
    records = store.records()

    def means(tables: dict[str, int], key: str) -> np.ndarray:
        """Shape (methods, tables), with NaN where a split is missing."""

        def mean(method: str, table: str) -> float:
            runs = [Job("regularization", table, split, method) for split in range(tables[table])]
            return float(np.mean([records.get(job, {}).get(key, np.nan) for job in runs]))

        return np.array([[mean(method, table) for table in tables] for method in METHODS])

    def cells(values: np.ndarray, best: np.ndarray, digits: int) -> list[str]:
        return [
            "" if np.isnan(value) else f"{'**' * bold}{value:.{digits}f}{'**' * bold}"
            for value, bold in zip(values, (values == best).tolist(), strict=True)
        ]

    scores, kl = means(REAL, "score"), means(SIMULATED, "kl")
    real, simulated = [], []
    for method, own_scores, own_kl in zip(METHODS, scores, kl, strict=True):
        row = cells(own_scores, np.fmax.reduce(scores), 2)
        if method in PUBLISHED:
            row = [f"{a} ({b:.2f})" for a, b in zip(row, PUBLISHED[method], strict=True)]
        real.append([method, *row])
        simulated.append([method, *cells(own_kl, np.fmin.reduce(kl), 3)])
    return {
        "regularization real": markdown(["method", *REAL], real),
        "regularization simulated": markdown(["method", *SIMULATED], simulated),
        "regularization claims": markdown(["the paper finds", "here"], claims(scores, kl)),
    }


def claims(scores: np.ndarray, kl: np.ndarray) -> list[list[str]]:
    """The paper's findings, each counted against these results."""
    if np.isnan(scores).any() or np.isnan(kl).any():
        return []
    gains = dict(zip(METHODS, np.hstack([scores, -kl]), strict=True))

    def way(name: str) -> np.ndarray:
        return np.array([gains[f"{network}, {name}"] for network in NETWORKS])

    def tally(won: np.ndarray) -> str:
        real, simulated = np.split(won, [len(REAL)], axis=1)
        return (
            f"in {real.sum()} of {real.size} real cases and "
            f"{simulated.sum()} of {simulated.size} simulated ones"
        )

    rows = [
        [
            f"noise beats {other.replace('none', 'no regularisation')}",
            tally(way("noise") > way(other)),
        ]
        for other in ("none", "weight decay", "L1", "Bayesian")
    ]
    best_kernel = np.max([gains[name] for name in KERNELS], axis=0)
    rows.append(
        ["with noise, a network beats every kernel estimator", tally(way("noise") > best_kernel)]
    )
    for method, published in PUBLISHED.items():
        gaps = gains[method][: len(REAL)] - published
        found = [
            f"{table} {'agrees' if abs(gap) <= 0.1 else f'is {gap:+.2f} off'}"
            for table, gap in zip(REAL, gaps, strict=True)
        ]
        rows.append([f"its figures for {method}, to within 0.1", "; ".join(found)])
    return rows

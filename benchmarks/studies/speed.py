"""Each estimator beside cde's at equal settings: fit, then score as many other rows."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.accuracy.report import markdown
from benchmarks.accuracy.store import Job, Record, Store
from benchmarks.studies.common import (
    BATCH,
    CDE_NETWORKS,
    KERNELS,
    NETWORKS,
    PLAIN_TARGET,
    capped_epochs,
    cde_model,
    single_network,
)

SIZES = (500, 5000)
# cde's defaults in condflow's words, but for its conditional KDE's search, which takes hours.
SETTINGS: dict[str, dict[str, Any]] = {
    "NFN": {"flows": ["affine", *["radial"] * 10], "learning_rate": 1e-2},
    "MDN": {"n_components": 10, "learning_rate": 1e-3},
    "KMN": {"n_centers": 50, "n_widths": 2, "learning_rate": 2e-3},
    "ConditionalKDE": {"bandwidth": "normal_reference"},
    "NeighborKDE": {"epsilon": 0.4, "bandwidth": "normal_reference", "min_neighbors": 5},
    "LeastSquaresCDE": {"bandwidth": 0.5, "regularization": 1.0, "n_centers": 500},
}
CDE_KERNELS = {
    "ConditionalKDE": ("ConditionalKernelDensityEstimation", {"bandwidth": "normal_reference"}),
    "NeighborKDE": ("NeighborKernelDensityEstimation", {}),
    "LeastSquaresCDE": ("LSConditionalDensityEstimation", {}),
}
REPEAT_FOR = 2.0  # seconds, for which a quick fit is repeated


def jobs() -> list[Job]:
    return [
        Job("speed", "protein", n, f"{name} beside cde") for n, name in product(SIZES, SETTINGS)
    ]


def pair(name: str, rows: int, n_features: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    if name in NETWORKS:
        epochs = capped_epochs(rows)
        shared = {
            "hidden_sizes": (16, 16),
            "batch_size": BATCH,
            "epochs": epochs,
            "random_state": 0,
        }
        return (
            partial(single_network, name, **shared | SETTINGS[name]),
            partial(cde_model, CDE_NETWORKS[name], n_features, n_training_epochs=epochs),
        )
    peer, settings = CDE_KERNELS[name]
    return (
        partial(KERNELS[name], compress=False, target=PLAIN_TARGET, **SETTINGS[name]),
        partial(cde_model, peer, n_features, **settings),
    )


def measure(job: Job) -> Record:
    """Processor time, on one thread. Only condflow's networks have a slower first run."""
    frame = datasets.read(job.table).sample(2 * job.split, random_state=0)
    split = datasets.take(job.table, frame, (slice(job.split), slice(job.split, None)))
    X, y, X_test, y_test = (
        part.to_numpy(dtype=float, copy=True)
        for part in (split.X_train, split.y_train, split.X_test, split.y_test)
    )

    def run(make: Callable[[], Any]) -> tuple[float, float]:
        model, start = make(), time.process_time()
        model.fit(X, y)
        score = float(model.score(X_test, y_test))
        return time.process_time() - start, score

    record = {}
    makers = pair(job.method.split()[0], job.split, X.shape[1])
    for library, make in zip(("condflow", "cde"), makers, strict=True):
        with threadpool_limits(1):
            runs = [run(make) for _ in range(2 if library == "condflow" else 1)]
            while sum(seconds for seconds, _ in runs) < REPEAT_FOR:
                runs.append(run(make))
        record[f"{library} first"], record[f"{library} score"] = runs[0]
        record[f"{library} seconds"] = min(runs)[0]
    return record


def sections(store: Store) -> dict[str, str]:
    records, rows = store.records(), []
    for job in jobs():
        if found := records.get(job):
            ours, first, theirs = (
                found[k] for k in ("condflow seconds", "condflow first", "cde seconds")
            )
            times = [f"{theirs:.3g}", f"{ours:.3g}", f"**{theirs / ours:.1f}**", f"{first:.3g}"]
            scores = [f"{found[f'{library} score']:.2f}" for library in ("cde", "condflow")]
            rows.append([job.method.split()[0], f"{job.split:,}", *times, *scores])
    header = ["estimator", "rows", "cde, s", "condflow, s", "times as fast", "first run, s"]
    return {"speed": markdown([*header, "cde's score", "condflow's score"], rows)}

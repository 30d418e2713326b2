"""How far the default NFN and cde's three networks lie from the truth."""

from itertools import product

import numpy as np
from scipy.stats import gmean

import condflow
from benchmarks.accuracy.report import markdown
from benchmarks.accuracy.store import Job, Record, Store
from benchmarks.studies.common import CDE_NETWORKS, capped_epochs, cde_model
from condflow import simulators

SIMULATORS = ("Econ", "ArmaJump", "SkewNormal", "GaussianMixture")
METHODS = (*(f"cde {name}" for name in CDE_NETWORKS), "condflow NFN")
SEEDS = range(5)
ROWS, TEST_ROWS = 1600, 50_000


def measure(job: Job) -> Record:
    """KL as a mean over fresh rows, which needs nothing of a model but its log density."""
    simulator = getattr(simulators, job.table)()
    X, y = simulator.sample(ROWS, random_state=job.split)
    X_test, y_test = simulator.sample(TEST_ROWS, random_state=1000 + job.split)
    library, network = job.method.split()
    if library == "cde":
        model = cde_model(
            CDE_NETWORKS[network], 1, job.split, n_training_epochs=capped_epochs(ROWS)
        )
        model.fit(X, y)
        estimated = model.log_pdf(X_test, y_test).ravel()
    else:
        model = condflow.NormalizingFlowNetwork(random_state=job.split).fit(X, y)
        estimated = model.predict_dist(X_test).logpdf(y_test)
    return {"kl": float(np.mean(simulator.predict_dist(X_test).logpdf(y_test) - estimated))}


def jobs() -> list[Job]:
    return [Job("divergence", t, seed, m) for seed, t, m in product(SEEDS, SIMULATORS, METHODS)]


def sections(store: Store) -> dict[str, str]:
    records, rows, ratios = store.records(), [], []
    for table in SIMULATORS:
        runs = [[Job("divergence", table, seed, method) for seed in SEEDS] for method in METHODS]
        kl = np.array([[records.get(job, {}).get("kl", np.nan) for job in each] for each in runs])
        means, errors = kl.mean(axis=1), kl.std(axis=1, ddof=1) / len(SEEDS) ** 0.5
        ratios.append(means[-1] / means[:-1].min())
        cells = [f"{mean:.4f} ± {error:.4f}" for mean, error in zip(means, errors, strict=True)]
        rows.append([f"`{table}`", *cells, f"{ratios[-1]:.2f}"])
    rows.append(["geometric mean", *[""] * len(METHODS), f"**{gmean(ratios):.2f}**"])
    rows = [["" if "nan" in cell else cell for cell in row] for row in rows]
    return {"divergence": markdown(["simulator", *METHODS, "condflow / best of cde"], rows)}

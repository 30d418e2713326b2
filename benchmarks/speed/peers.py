"""condflow beside cde, NGBoost, quantile-forest and CatBoost."""

from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.accuracy import run
from benchmarks.accuracy.methods import METHODS
from benchmarks.accuracy.scores import THREE_LEVELS
from benchmarks.speed.measuring import Cases, best_time, scaled
from benchmarks.speed.tables import arrays
from benchmarks.studies.common import BATCH, CDE_NETWORKS, cde_model, single_network
from benchmarks.studies.speed import SETTINGS

SPAN = 5  # seconds of repeats for each side: a shared machine has slow spells of a second or two
QUERY_TABLES = ("concrete", "protein")
QUERY_PEERS = ("ngboost", "quantile-forest")
# Each input's rows and kind.
INPUTS = {
    "100,000 rows, array": (100_000, np.asarray),
    "100,000 rows, data frame": (100_000, pd.DataFrame),
    "1 row, array": (1, np.asarray),
    "1 row, data frame": (1, pd.DataFrame),
}


def cde(scale: float) -> Cases:
    """Rows a second. cde gets whichever suits it better: one thread, or one for each core."""
    import torch

    X, y = arrays("protein", scaled(45_730, scale))
    our_epochs, their_epochs = 100, 3
    shape = {"hidden_sizes": (16, 16), "batch_size": BATCH}
    ours = single_network("NFN", epochs=our_epochs, random_state=0, **shape | SETTINGS["NFN"])
    theirs = cde_model(CDE_NETWORKS["NFN"], X.shape[1], n_training_epochs=their_epochs, **shape)

    def their_best(work: Any) -> float:
        times = []
        for threads in {1, joblib.cpu_count()}:
            torch.set_num_threads(threads)
            times.append(best_time(work, SPAN * scale))
        return min(times)

    ours.fit(X, y)  # compiles
    yield (
        "training",
        {
            "condflow": our_epochs * len(X) / best_time(partial(ours.fit, X, y), SPAN * scale),
            "cde": their_epochs * len(X) / their_best(partial(theirs.fit, X, y)),
        },
    )
    few = X[: scaled(100, scale, least=2)]
    queries = {
        "logpdf": (lambda dist: dist.logpdf(y), partial(theirs.log_pdf, Y=y), X),
        "value at risk": (lambda d: d.value_at_risk(0.99, tail="lower"), theirs.value_at_risk, X),
        "mean": (lambda dist: dist.mean(), theirs.mean_, few),
        "expected shortfall": (
            lambda dist: dist.expected_shortfall(0.99, tail="lower"),
            theirs.conditional_value_at_risk,
            few,
        ),
    }
    for name, (ask, ask_cde, rows) in queries.items():
        seconds = best_time(lambda ask=ask: ask(ours.predict_dist(X)), SPAN * scale)
        their_seconds = their_best(partial(ask_cde, rows))
        yield name, {"condflow": len(X) / seconds, "cde": len(rows) / their_seconds}


def queries(scale: float) -> Cases:
    """Seconds for three quantiles. The peers get features that are already encoded."""
    for table in QUERY_TABLES[: scaled(len(QUERY_TABLES), scale, least=1)]:
        split = next(datasets.splits("suite", table))
        kept = scaled(len(split.X_train), scale)
        X, y = split.X_train[:kept], split.y_train[:kept]
        ours = METHODS["balanced"]().fit(X, y).model
        peers: dict[str, Any] = {name: METHODS[name]().fit(X, y) for name in QUERY_PEERS}
        for name, (n, kind) in INPUTS.items():
            rows = split.X_test.sample(scaled(n, scale), replace=True, random_state=0)
            peers["quantile-forest"].model.n_jobs = min(n, joblib.cpu_count())
            asks = {"condflow": partial(ours.predict_quantiles, kind(rows))}
            for peer_name, peer in peers.items():
                asks[peer_name] = partial(peer.z_quantiles, kind(peer.encoder.transform(rows)))
            span = scale * (SPAN if n > 1 else 1)
            times = {who: best_time(partial(ask, THREE_LEVELS), span) for who, ask in asks.items()}
            yield f"{table}, {name}", times


def flights(scale: float) -> Cases:
    frame = datasets.read("flights")
    order = np.random.default_rng(0).permutation(len(frame))[: scaled(len(frame), scale)]
    n_test = len(order) // 10
    split = datasets.take("flights", frame, (order[n_test:], order[:n_test]))
    for name in ("catboost", "fast", "balanced"):
        record, _ = run.evaluate(name, split)
        yield name, {key: record[key] for key in ("crps", "coverage", "seconds")}

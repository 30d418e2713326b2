"""Whether each hand-made shortcut in `condflow.numerics` beats the plain library call.

    python -m benchmarks.speed.shortcuts [REPEATS]

Each variant gets its own process, since the allocator's setting cannot be undone. The processes
take turns, and the fastest repeat counts. A ratio above 1 means that the shortcut pays.
"""

import functools
import importlib
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import special

import condflow
from benchmarks.speed.tables import generated

QUERIES = {
    "ppf": lambda dist, y: dist.ppf([[0.05], [0.5], [0.95]]),
    "logpdf": lambda dist, y: dist.logpdf(y),
    "mean": lambda dist, y: dist.mean(),
    "crps": lambda dist, y: dist.crps(y),
}
CALLS = {100_000: 1, 1000: 8}  # rows, and the calls in each repeat


def one_thread(work, items):
    return [work(item) for item in items]


def standard_pool(work, items):
    from condflow.numerics import parallel

    if len(items) < 2 or threading.current_thread() is not threading.main_thread():
        return one_thread(work, items)
    with (
        parallel._controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(parallel._n_threads()) as pool,
    ):
        return list(pool.map(work, items))


# A module, a name in it, and its plain replacement.
VARIANTS = {
    "as shipped": None,
    "as shipped, again": None,  # shows the noise
    "spread: one thread": ("parallel", "spread", one_thread),
    "spread: standard pool": ("parallel", "spread", standard_pool),
    "cached": ("parallel", "cached", functools.cached_property),
    "keep_freed_memory": ("parallel", "keep_freed_memory", lambda: None),
    "normal_cdf": ("primitives", "normal_cdf", special.ndtr),
    "silu": ("primitives", "silu", lambda x: x * special.expit(x)),
}
_state = {}


def start(path, variant):
    if patch := VARIANTS[variant]:
        assert "condflow.flows" not in sys.modules, "the original is already imported elsewhere"
        setattr(importlib.import_module(f"condflow.numerics.{patch[0]}"), *patch[1:])
    _state.update(model=condflow.load(path), rows={n: generated(n, seed=1) for n in CALLS})


def seconds(query, n):
    """The least wall time and processor time of a few calls."""
    (X, y), times = _state["rows"][n], []
    for _ in range(CALLS[n]):
        before = np.array([time.perf_counter(), time.process_time()])
        QUERIES[query](_state["model"].predict_dist(X), y)
        times.append([time.perf_counter(), time.process_time()] - before)
    return np.min(times, axis=0)


def compare(path, repeats):
    model = condflow.NormalizingFlowNetwork(random_state=0)
    model.fit(*generated(2000)).save(path)
    spawn, names = multiprocessing.get_context("spawn"), list(VARIANTS)
    workers = [ProcessPoolExecutor(1, spawn, start, (path, name)) for name in names]
    cases = [(query, n) for n in CALLS for query in QUERIES]
    times = [
        [[worker.submit(seconds, *case).result() for worker in workers] for case in cases]
        for _ in range(repeats)
    ]
    for worker in workers:
        worker.shutdown()
    best = np.min(times, axis=0).swapaxes(0, 1)
    print("wall/processor time".ljust(24), *(f"{q} {n}".rjust(13) for q, n in cases))
    print("milliseconds".ljust(24), *(f"{w:.0f}/{p:.0f}".rjust(13) for w, p in 1000 * best[0]))
    for name, ratios in zip(names[1:], best[1:] / best[0], strict=True):
        print(name.ljust(24), *(f"{w:.2f}/{p:.2f}".rjust(13) for w, p in ratios), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder, "model.condflow"), int(sys.argv[1]) if sys.argv[1:] else 7)

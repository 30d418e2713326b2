"""This code beside a checkout of an earlier release, table by table in one run.

    git worktree add ../released 5adb057
    python -m benchmarks.speed.release ../released

It times a default fit and three quantiles of 100,000 rows on each table of the suite, and takes the
peak memory of a fit of a million rows. Each side runs in a process of its own, and they take turns.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets

ROOT = Path(__file__).parents[2]
QUERY_ROWS, LARGE_ROWS = 100_000, 1_000_000
GOALS = {"fit": 1.5, "quantiles": 2.0, "memory": 1.25}  # our own: the most over the release's


def measure(table):
    from condflow import NormalizingFlowNetwork

    model = NormalizingFlowNetwork(random_state=0, verbose=False)
    if table == "large":
        rng = np.random.default_rng(0)
        X = rng.normal(size=(LARGE_ROWS, 10))
        model.fit(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=LARGE_ROWS))
        return {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}
    split = next(datasets.splits("suite", table))
    rows = split.X_test.sample(QUERY_ROWS, replace=True, random_state=0)
    seconds = []
    for _ in range(2):  # the first may compile
        start = time.perf_counter()
        model.fit(split.X_train, split.y_train)
        fitted = time.perf_counter()
        model.predict_quantiles(rows, [0.05, 0.5, 0.95])
        seconds.append([fitted - start, time.perf_counter() - fitted])
    return dict(zip(("fit", "quantiles"), np.min(seconds, axis=0).tolist(), strict=True))


def compare(released):
    command = [sys.executable, "-m", __spec__.name]
    workers = [
        subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for checkout in (released, ROOT)
    ]
    results = {}
    for table in (*datasets.SUITE, "large"):
        results[table] = []
        for worker in workers:
            print(table, file=worker.stdin, flush=True)
            results[table].append(json.loads(worker.stdout.readline()))
        print(table, *results[table], flush=True)
    for worker in workers:
        worker.communicate()
    for key, goal in GOALS.items():
        ratios = [now[key] / before[key] for before, now in results.values() if key in now]
        print(f"{key}: {np.exp(np.log(ratios).mean()):.2f} of the release's (goal: {goal})")
    (ROOT / "benchmarks" / "results" / "release.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare(Path(sys.argv[1]))
    else:
        for line in sys.stdin:
            print(json.dumps(measure(line.strip())), flush=True)

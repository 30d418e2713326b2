"""The board: condflow beside the published scores of pretrained models (arXiv 2603.26611).

    python -m benchmarks.accuracy.board [--rows 1000 5000 20000] [--effort balanced] [--redo]

It adds what benchmarks/results/board/scores.jsonl lacks, and writes the tables in docs/accuracy.md.
"""

import argparse
import json
import re
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.datasets import DATA
from condflow import NormalizingFlowNetwork

ROOT = Path(__file__).parents[2]
RESULTS, PAGE = ROOT / "benchmarks/results/board/scores.jsonl", ROOT / "docs" / "accuracy.md"
SIZES, SPLITS = (1000, 5000, 20_000), 5
LEADER, RUNNER_UP = "TabPFN-2.5", "TabICLv2"
GRID_POINTS, GRID_MARGIN = 200, 0.05
# Our own goals: the most CRPS over the leader's, by effort and rows.
GOALS = {"balanced": {1000: 1.02, 5000: 0.99, 20_000: 1.0}, "best": {1000: 1.0, 5000: 0.975}}


@cache
def published():
    return json.loads((DATA / "board" / "published.json").read_text("utf-8"))


def set_aside():
    """Every third table by name. No default may be chosen by looking at these."""
    return sorted(published())[::3]


def grid_crps(cdf, y_train, y):
    """The paper's score: the CRPS of the density on a grid. `cdf` maps (g, 1) values to (g, n)."""
    margin = GRID_MARGIN * np.ptp(y_train)
    grid, step = np.linspace(
        y_train.min() - margin, y_train.max() + margin, GRID_POINTS, retstep=True
    )
    density = np.diff(cdf(np.append(grid - step / 2, grid[-1] + step / 2)[:, None]), axis=0) / step
    density /= np.trapezoid(density, grid, axis=0)
    on_grid = np.cumsum(density * step, axis=0) - (density + density[0]) * step / 2
    return float(np.trapezoid((on_grid - (grid[:, None] >= y)) ** 2, grid, axis=0).mean())


def measure(table, rows, split, effort):
    X = pd.read_csv(DATA / "board" / f"{table}.csv.gz", nrows=rows)
    y = X.pop("target").to_numpy(float)
    X = X.astype({name: "category" for name in X if not pd.api.types.is_numeric_dtype(X[name])})
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, random_state=split)
    start = time.process_time()
    model = NormalizingFlowNetwork(effort=effort, random_state=0, verbose=False).fit(
        X_train, y_train
    )
    seconds = time.process_time() - start
    return {
        "crps": grid_crps(model.predict_dist(X_test).cdf, y_train, y_test),
        "core_seconds": seconds,
    }


def stored():
    lines = RESULTS.read_text("utf-8").splitlines() if RESULTS.exists() else []
    results = map(json.loads, lines)
    return {(r["table"], r["rows"], r["split"], r["effort"]): r for r in results}


def run(sizes, effort, redo):
    results = {k: r for k, r in stored().items() if not (redo and k[1] in sizes and k[3] == effort)}
    for rows in sizes:
        for table in (name for name, entry in published().items() if str(rows) in entry["crps"]):
            for key in ((table, rows, split, effort) for split in range(SPLITS)):
                if key not in results:
                    names = dict(zip(("table", "rows", "split", "effort"), key, strict=True))
                    results[key] = names | measure(*key)
                    RESULTS.write_text("".join(json.dumps(r) + "\n" for r in results.values()))


def ratios():
    """CRPS over the leader's: a row for each table, and a column for each method and size."""
    frame = pd.DataFrame(stored().values())
    means = frame.groupby(["effort", "rows", "table"])["crps"].agg(["mean", "size"])
    columns = {}
    for (effort, rows, table), crps in means["mean"][means["size"] == SPLITS].items():
        theirs = published()[table]["crps"][str(rows)]
        columns.setdefault((effort, rows), {})[table] = crps / theirs[LEADER]
        columns.setdefault((RUNNER_UP, rows), {})[table] = theirs[RUNNER_UP] / theirs[LEADER]
    return pd.DataFrame(columns).sort_index()


def markdown(frame, corner):
    lines = [[corner, *frame.columns], ["---"] * (1 + frame.shape[1])]
    lines += [
        [name, *(f"{v:.3f}" if v == v else "" for v in row)] for name, row in frame.iterrows()
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def report():
    table = ratios()
    table = table.rename(columns=lambda rows: f"{rows:,} rows", level=1)

    def geometric(part):
        return np.exp(np.log(part).mean())

    aside = table["balanced"].index.isin(set_aside())
    summary = {
        "condflow": geometric(table["balanced"]),
        "its tables set aside": geometric(table["balanced"][aside]),
        "its other tables": geometric(table["balanced"][~aside]),
        **({'condflow, `effort="best"`': geometric(table["best"])} if "best" in table else {}),
        RUNNER_UP: geometric(table[RUNNER_UP]),
    }
    by_table = table["balanced"].rename(lambda name: name + " (set aside)" * (name in set_aside()))
    text = markdown(
        pd.DataFrame(summary).T.reindex(columns=by_table.columns), f"CRPS over {LEADER}'s"
    )
    text += "\n" + markdown(by_table, "table")
    page = re.sub(
        r"(?s)(<!-- board -->\n).*?(<!-- /board -->)",
        lambda m: m[1] + text + m[2],
        PAGE.read_text("utf-8"),
    )
    PAGE.write_text(page, "utf-8")
    print(text, "\nGoals:", GOALS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="*", choices=SIZES, default=SIZES)
    parser.add_argument("--effort", default="balanced")
    parser.add_argument("--redo", action="store_true")
    arguments = parser.parse_args()
    run(arguments.rows, arguments.effort, arguments.redo)
    report()

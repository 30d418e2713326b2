"""Time the command line as whole processes, and rewrite the table of docs/command-line.md."""

import argparse
import pickle
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.accuracy.report import fill
from benchmarks.accuracy.tree_peers import NGBoost
from benchmarks.speed.measuring import hardware

PAGE = Path(__file__).parents[1] / "docs" / "command-line.md"
TABLE, LARGE, REPEATS = "power", 5_000_000, 7
CONDFLOW = ("-m", "condflow")
PEER_SCRIPT = """
import pickle
import pandas as pd
with open("ngboost.pickle", "rb") as file:
    model = pickle.load(file)
dist = model.pred_dist(pd.read_csv("few.csv").to_numpy(), max_iter=model.best_val_loss_itr + 1)
pd.DataFrame({q: dist.ppf(q) for q in (0.05, 0.5, 0.95)}).to_csv("peer.csv", index=False)
"""
# A child's peak memory starts from its parent's, so a bare process stands in between.
GAUGE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float


def run(folder: Path, *arguments: str) -> Run:
    command = [sys.executable, "-c", GAUGE, sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, kilobytes = map(float, done.stdout.split())
    return Run(seconds, kilobytes * 1024 / 1e6)


def predict(source: str, output: str) -> tuple[str, ...]:
    return *CONDFLOW, "predict", "model.condflow", source, "-q", "0.05,0.5,0.95", "-o", output


def prepare(folder: Path, rows: int, effort: str) -> None:
    split = next(datasets.splits("suite", TABLE))
    split.X_train.assign(y=split.y_train).to_csv(folder / "train.csv", index=False)
    split.X_test[:100].to_csv(folder / "few.csv", index=False)
    fit = f"fit train.csv -t y --holdout 0 --effort {effort} -o model.condflow"
    run(folder, *CONDFLOW, *fit.split())
    peer = NGBoost()
    peer.train(split.X_train.to_numpy(), split.y_train.to_numpy())
    (folder / "ngboost.pickle").write_bytes(pickle.dumps(peer.model))

    # Jitter makes every row a new one.
    X, rng = split.X_test.to_numpy(), np.random.default_rng(0)
    many = X[rng.integers(len(X), size=rows)] + rng.normal(0, 0.1, (rows, X.shape[1])).round(2)
    pl.from_numpy(many, list(split.X_test)).write_csv(folder / "many.csv", float_precision=2)


def imported_by_help() -> list[str]:
    command = [sys.executable, "-X", "importtime", *CONDFLOW, "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return sorted(modules & {"jax", "sklearn"})


def measure(rows: int, effort: str) -> str:
    commands = {
        "`condflow --help`": (*CONDFLOW, "--help"),
        "`condflow predict`, 100 rows": predict("few.csv", "own.csv"),
        "a script with a pickled NGBoost model, 100 rows": ("-c", PEER_SCRIPT),
    }
    with TemporaryDirectory() as name:
        prepare(folder := Path(name), rows, effort)
        turns = [[run(folder, *command) for command in commands.values()] for _ in range(REPEATS)]
        results = {
            what: Run(*map(statistics.median, zip(*runs, strict=True)))
            for what, runs in zip(commands, zip(*turns, strict=True), strict=True)
        }
        results[f"`condflow predict`, {rows:,} rows"] = run(folder, *predict("many.csv", "o.csv"))
        written = pl.scan_csv(folder / "o.csv").drop_nulls().select(pl.len()).collect().item()
        if written != rows:
            raise RuntimeError(f"{rows:,} rows went in, but {written:,} came out.")

    lines = ["| whole process | seconds | peak MB |", "| --- | --- | --- |"]
    lines += [f"| {what} | {r.seconds:.2f} | {r.megabytes:.0f} |" for what, r in results.items()]
    heavy = " and ".join(imported_by_help()) or "neither JAX nor scikit-learn"
    return "\n".join([*lines, "", f"`--help` imports {heavy}. Measured on {hardware()}."])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command_line", description=__doc__)
    parser.add_argument("--rows", type=int, default=LARGE, help="another number keeps nothing")
    parser.add_argument("--effort", default="balanced", help="so does another effort")
    options = parser.parse_args()
    print(table := measure(options.rows, options.effort))
    if (options.rows, options.effort) == (LARGE, "balanced"):
        page = fill(PAGE.read_text(encoding="utf-8"), {"command line": table})
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

"""Compare condflow with its peers. With no step: run what is missing, then report."""

import argparse
import os

from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.accuracy import run, scenarios
from benchmarks.accuracy.methods import ABLATIONS, METHODS, PLAN, TIMED
from benchmarks.accuracy.report import report
from benchmarks.accuracy.store import Store

STEPS = {
    "run": "score the methods on the real tables, skipping finished results",
    "robustness": "the same for the awkward cases: few rows, noise, width, groups, the future",
    "time": "time the methods side by side on the suite, replacing earlier times",
    "report": "print the figures beside their targets, and rewrite the tables of docs/accuracy.md",
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy",
        description=__doc__,
        epilog="\n".join(f"{step:12}{meaning}" for step, meaning in STEPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    tables = sorted({table for tables in scenarios.TABLES.values() for table in tables})
    parser.add_argument("step", nargs="?", choices=STEPS)
    parser.add_argument("--groups", nargs="+", choices=PLAN)
    parser.add_argument("--tables", nargs="+", choices=tables, metavar="TABLE")
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--splits", type=int, metavar="N", help="only each table's first N splits")
    parser.add_argument("--cores", type=int, metavar="N", help="cores for each fit (default: all)")
    parser.add_argument("--redo", action="store_true", help="first drop the chosen results")
    options = parser.parse_args(argv)
    if options.redo and not options.methods:
        parser.error("--redo needs --methods: it drops their stored results")
    if not datasets.DATA.is_dir():
        parser.error(f"no tables in {datasets.DATA}: set CONDFLOW_DATA to their folder")
    return options


def chosen_tables(options: argparse.Namespace, group: str) -> list[str]:
    return [table for table in scenarios.TABLES[group] if table in (options.tables or [table])]


def score(options: argparse.Namespace, store: Store) -> None:
    groups = options.groups or (
        scenarios.MAKERS if options.step == "robustness" else datasets.GROUPS
    )
    work = [
        (name, group, chosen_tables(options, group))
        for group in groups
        for name in options.methods or PLAN[group]
        # A named method goes to a group that it is not planned for only if that is named too.
        if options.groups or name in PLAN[group] or (group == "suite" and name in ABLATIONS)
    ]
    if not any(tables for _, _, tables in work):
        raise SystemExit("None of these methods and tables is planned together: name --groups.")
    if options.redo:
        for name, group, tables in work:
            store.drop(name, group, tables)
    for name, group, tables in work:
        for table in tables:
            run.score_table(store, group, table, name, options.splits)


def main(argv: list[str] | None = None) -> None:
    options, store = parse(argv), Store()
    if options.cores:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(options.cores)  # what joblib.cpu_count obeys
        threadpool_limits(options.cores)
    if options.step in (None, "run", "robustness"):
        score(options, store)
    if options.step == "time":
        for table in chosen_tables(options, "suite"):
            run.time_table(store, table, options.methods or TIMED)
    if options.step in (None, "report"):
        report(store)


if __name__ == "__main__":
    main()

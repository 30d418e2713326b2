"""Run one study, skipping what is already stored, and rewrite its tables in docs/studies.md."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from benchmarks.accuracy.report import fill
from benchmarks.accuracy.store import rounded
from benchmarks.studies import divergence, regularization, speed
from benchmarks.studies.common import STORE

PAGE = Path(__file__).parents[2] / "docs" / "studies.md"
STUDIES = {"regularization": regularization, "divergence": divergence, "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--only", default="", metavar="TEXT", help="methods whose name has this")
    parser.add_argument("--redo", action="store_true", help="first drop the chosen results")
    options = parser.parse_args()
    study = STUDIES[options.study]
    jobs = [job for job in study.jobs() if options.only in job.method]
    if not jobs:
        parser.error(f"no method's name has {options.only!r}")
    stored = {} if options.redo else STORE.records()
    if not find_spec("cde") and any("cde" in job.method and job not in stored for job in jobs):
        parser.error("this needs cde: use the benchmarks' environment (see docs/accuracy.md)")

    if options.redo:
        for method in {job.method for job in jobs}:
            STORE.drop(method, options.study, [job.table for job in jobs])
    for job in jobs:
        with STORE.claim(job) as ours:
            if ours:
                record = {key: rounded(value) for key, value in study.measure(job).items()}
                STORE.put(job, record)
                print(*job, record, flush=True)
    tables = study.sections(STORE)
    PAGE.write_text(fill(PAGE.read_text(encoding="utf-8"), tables), encoding="utf-8")
    print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    main()

"""Time the parts that have no stored result, and rewrite the tables of docs/performance.md."""

import argparse
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy.run import SOURCE, is_stale
from benchmarks.accuracy.store import Job, Store, rounded
from benchmarks.speed.cold import cold
from benchmarks.speed.large import growth, limits
from benchmarks.speed.measuring import Cases, hardware
from benchmarks.speed.peak import peak
from benchmarks.speed.peers import cde, flights, queries
from benchmarks.speed.report import PAGE, STORE, report
from benchmarks.speed.survey import survey

SMOKE_SCALE = 0.002


def command_line(scale: float) -> Cases:
    """That benchmark keeps its own results and table."""
    if scale == 1:
        subprocess.run([sys.executable, "-m", "benchmarks.command_line"], check=True)
    yield from ()


PARTS: dict[str, Callable[[float], Cases]] = {
    part.__name__: part
    for part in (cde, peak, queries, cold, flights, growth, limits, survey, command_line)
}
WITH_PEERS = {"cde", "queries", "cold", "flights", "command_line"}


def measure(part: str, scale: float, store: Store) -> None:
    cases, start = {}, time.perf_counter()
    for name, figures in PARTS[part](scale):
        cases[name] = {key: rounded(value) for key, value in figures.items()}
        print(f"{part}: {name}: {cases[name]}", flush=True)
    record = {"hardware": hardware(), "source": SOURCE, "cases": cases}
    store.put(Job("speed", "all", 0, part), record)
    print(f"{part} took {time.perf_counter() - start:.0f} s", flush=True)


def run(parts: list[str], scale: float, store: Store, page: Path) -> list[str]:
    """The parts that failed. They cost the others nothing."""
    failed = []
    for part in parts:
        try:
            measure(part, scale, store)
            print(report(store, page).get(part, ""), end="\n\n", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(part)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--redo", action="store_true", help="replace the stored results")
    parser.add_argument("--smoke", action="store_true", help="run on tiny tables, and keep nothing")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    anew = options.redo or options.smoke
    parts = [part for part in options.parts or PARTS if anew or not STORE.records(part)]
    if WITH_PEERS & set(parts) and not find_spec("cde"):
        parser.error("this needs the peers: run `make peers`, then use .venv-peers/bin/python")

    if options.smoke:
        with TemporaryDirectory() as folder:
            failed = run(parts, SMOKE_SCALE, Store(Path(folder)), Path(shutil.copy(PAGE, folder)))
    else:
        failed = run(parts, 1.0, STORE, PAGE)
        report(STORE)
        if stale := [job.method for job, record in STORE.records().items() if is_stale(record)]:
            print(f"Results from another state of src/, which --redo renews: {', '.join(stale)}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

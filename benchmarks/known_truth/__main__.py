"""Run the checks of one part, skipping those that are stored, and rewrite its table in the docs."""

import argparse
import json
import warnings
from pathlib import Path

from benchmarks.accuracy.report import fill
from benchmarks.known_truth import outcomes, situations
from benchmarks.known_truth.figures import Figure, table
from condflow.persistence.model_file import atomic_path

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "known_truth"
PARTS = {
    "outcomes": (outcomes.CHECKS, ROOT / "docs" / "targets.md"),
    "situations": (situations.CHECKS, ROOT / "docs" / "unfamiliar-rows.md"),
}


def run(part: str, only: str, redo: bool) -> None:
    (checks, page), path = PARTS[part], RESULTS / f"{part}.json"
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    results: dict[str, dict[str, list[Figure]]] = {}
    for kind, named in checks.items():
        for name, check in named.items():
            if only in (key := f"{kind}: {name}") and (redo or key not in stored):
                try:
                    figures = [f._replace(value=float(f"{f.value:.4g}")) for f in check()]
                except FileNotFoundError:
                    print(f"skip  {key}: its table is absent")
                    continue
                for figure in figures:
                    print("ok   " if figure.in_range else "WRONG", f"{key}: {figure}", flush=True)
                stored[key] = figures
                lines = (f"{json.dumps(key)}: {json.dumps(each)}" for key, each in stored.items())
                with atomic_path(path) as draft:
                    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
            if key in stored:
                results.setdefault(kind, {})[name] = [Figure(*each) for each in stored[key]]
    if results:
        print(summary := table(results))
        page.write_text(fill(page.read_text(encoding="utf-8"), {part: summary}), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.known_truth", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all")
    parser.add_argument("--only", default="", metavar="TEXT", help="checks whose name has this")
    parser.add_argument("--redo", action="store_true", help="run stored checks again")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    RESULTS.mkdir(exist_ok=True)
    for part in [options.part] if options.part else PARTS:
        run(part, options.only, options.redo)


if __name__ == "__main__":
    main()

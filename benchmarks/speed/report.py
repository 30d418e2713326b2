"""The tables of docs/performance.md."""

import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from benchmarks.accuracy.report import fill, markdown
from benchmarks.accuracy.store import Store
from benchmarks.speed.large import PARQUET, SIZES
from benchmarks.speed.measuring import Figures
from benchmarks.speed.survey import ESTIMATORS, METHODS, SHOWN

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
STORE = Store(Store().folder / "speed")
CDE_GOALS = {
    "training": 50,
    "logpdf": 2,
    "value at risk": 50,
    "mean": 1000,
    "expected shortfall": 1000,
}
RELATIONS = {"at least": operator.ge, "at most": operator.le, "below": operator.lt}
Results: TypeAlias = dict[str, Figures]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


def against(value: float, relation: str, goal: float) -> list[str]:
    """Two cells: the figure, and the goal with its verdict."""
    verdict = "met" if RELATIONS[relation](value, goal) else "**missed**"
    return [number(value), f"{relation} {number(goal)}: {verdict}"]


def cde(results: Results) -> Iterator[Table]:
    rows = []
    for name, goal in CDE_GOALS.items():
        ours, theirs = results[name]["condflow"], results[name]["cde"]
        rows.append([name, number(theirs), number(ours), *against(ours / theirs, "at least", goal)])
    yield Table(["rows a second", "cde", "condflow", "times as fast", "goal"], rows)


def peak(results: Results) -> Iterator[Table]:
    rates, stages = results["GFLOP/s"], results["core seconds"]
    rows = []
    for name, rate in rates.items():
        share, goal = against(rate / rates["machine's peak"], "at least", 0.5)
        rows.append([name, number(rate), share, goal if name == "whole fit" else ""])
    yield Table(["", "GFLOP/s", "share of the peak", "goal"], rows)
    total = sum(stages.values())
    rows = [[name, number(spent), f"{spent / total:.0%}"] for name, spent in stages.items()]
    yield Table(["where the time goes", "core seconds", "share"], rows)


def queries(results: Results) -> Iterator[Table]:
    rows = []
    for name, times in results.items():
        seconds = [times[who] for who in ("ngboost", "quantile-forest", "condflow")]
        lead = against(min(seconds[:2]) / seconds[2], "at least", 5 if ", 1 row" in name else 2)
        rows.append([name, *map(duration, seconds), *lead])
    methods = ["NGBoost", "quantile-forest", "condflow"]
    yield Table(["table and input", *methods, "times as fast as the faster peer", "goal"], rows)


def cold(results: Results) -> Iterator[Table]:
    rows = []
    for name, run in results.items():
        share, goal = against(run["seconds"] / results["cde"]["seconds"], "at most", 0.25)
        times = [duration(run[key]) for key in ("import", "fit", "seconds")]
        rows.append([name, *times, share, goal if "nothing cached" in name else ""])
    yield Table(["", "import", "fit", "together", "share of cde's", "goal"], rows)


def flights(results: Results) -> Iterator[Table]:
    peer, rows = results["catboost"], []
    for name, run in results.items():
        crps, crps_goal = against(run["crps"] / peer["crps"], "below", 1)
        time, time_goal = against(run["seconds"] / peer["seconds"], "at most", 1)
        accuracy = [f"{run['crps']:.3f}", crps, "" if run is peer else crps_goal]
        speed = [duration(run["seconds"]), time, time_goal if name == "fast" else ""]
        rows.append([name, *accuracy, *speed, f"{run['coverage']:.1%}"])
    beside = ["over CatBoost's", "goal"]
    yield Table(["", "CRPS", *beside, "time", *beside, "90% interval covers"], rows)


def growth(results: Results) -> Iterator[Table]:
    rows = []
    for work in ("fit", "prediction"):
        for key in ("seconds", "peak MB", "added MB"):
            small, large = (results[f"{work} {n}"][key] for n in SIZES)
            ratio = against(large / small, "at most", 11)
            rows.append([f"{work}, {key}", number(small), number(large), *ratio])
    yield Table(["", *(f"{n:,} rows" for n in SIZES), "times as much", "goal"], rows)


def limits(results: Results) -> Iterator[Table]:
    rows = []
    for name, run in results.items():
        memory, goal = against(run["peak MB"], "below", 2000)
        scores = [f"{run[key]:.3f}" for key in ("nll", "true nll", "blind nll")]
        rows.append([name, duration(run["seconds"]), memory, goal if name == PARQUET else ""])
        rows[-1] += scores
    scores = ["test NLL", "the truth's", "a Gaussian's, without x"]
    yield Table(["table", "fit", "peak MB", "goal", *scores], rows)


def survey(results: Results) -> Iterator[Table]:
    def cell(times: Figures) -> str:
        return " / ".join(
            duration(times[str(n)]) if str(n) in times else f"*{duration(times[f'about {n}'])}*"
            for n in SHOWN
        )

    rows = [
        [key, *((number if "MB" in key else duration)(results[name][key]) for name in ESTIMATORS)]
        for key in results[ESTIMATORS[0]]
    ]
    yield Table(["", *ESTIMATORS], rows)
    timed = [method for method in METHODS if f"{ESTIMATORS[0]}.{method}" in results]
    rows = [[f"`{q}`", *(cell(results[f"{name}.{q}"]) for name in ESTIMATORS)] for q in timed]
    yield Table([" / ".join(f"{n:,}" for n in SHOWN) + " rows", *ESTIMATORS], rows)


TABLES: dict[str, Callable[[Results], Iterator[Table]]] = {
    part.__name__: part for part in (cde, peak, queries, cold, flights, growth, limits, survey)
}


def report(store: Store, page: Path = PAGE) -> dict[str, str]:
    """Write each part's tables into the page, and return them."""
    records = {job.method: record for job, record in store.records().items()}
    text = dict.fromkeys(TABLES, "Not run.")
    for part in text.keys() & records.keys():
        tables = [markdown(*table) for table in TABLES[part](records[part]["cases"])]
        text[part] = "\n\n".join([*tables, f"Measured on {records[part]['hardware']}."])
    page.write_text(fill(page.read_text(encoding="utf-8"), text), encoding="utf-8")
    return text

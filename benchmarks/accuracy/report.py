"""The Markdown tables, and their places in docs/accuracy.md."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.accuracy.goals import goals, listed, ratios
from benchmarks.accuracy.methods import ABLATIONS, BASELINES, METHODS, PEERS, PLAN
from benchmarks.accuracy.results import Results, geometric_mean
from benchmarks.accuracy.run import TIMING, is_stale
from benchmarks.accuracy.scenarios import TABLES
from benchmarks.accuracy.store import Store

PAGE = Path(__file__).parents[2] / "docs" / "accuracy.md"
FORMATS: dict[str, Callable[[float], str]] = {
    "crps": lambda value: np.format_float_positional(value, 4, fractional=False, trim="-"),
    "nll": "{:.3f}".format,
    "nll_off_bound": "{:.3f}".format,
    "coverage": "{:.1%}".format,
    "seconds": "{:.1f}".format,
}
LOSSES = ("crps", "nll", "nll_off_bound")


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = list(rows)
    if not body:
        return "Not run."
    lines = [header, ["---"] * len(header), *body]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def score_table(
    results: Results, group: str, key: str, methods: Sequence[str], over: Sequence[str] = ()
) -> str:
    """A row a table and a column a method; with `over`, the default's CRPS over their best."""
    tables = TABLES["suite" if group == TIMING else group]
    methods = [m for m in methods if any(results.values(group, t, m, key) for t in tables)]
    lead = ratios(results, group, "balanced", *over) if over else {}
    rows = []
    for table in tables:
        means = {m: v for m in methods if (v := results.mean(group, table, m, key)) is not None}
        cells = {method: FORMATS[key](mean) for method, mean in means.items()}
        partial = [
            m for m in means if group != TIMING and not results.has_all_splits(group, table, m, key)
        ]
        for method in partial:
            cells[method] += "†"
        if key in LOSSES and len(whole := [m for m in means if m not in partial]) > 1:
            best = min(whole, key=means.__getitem__)
            cells[best] = f"**{cells[best]}**"
        if cells:
            last = [lead.get(table, "")] if lead else []
            rows.append([table, *(cells.get(method, "") for method in methods), *last])
    return markdown(["table", *methods, *(["balanced / best other"] if lead else [])], rows)


def head_to_head(results: Results, group: str, others: Iterable[str]) -> str:
    rows = []
    for other in others:
        if found := list(ratios(results, group, "balanced", other).values()):
            ours = "continuous" if other in PEERS else "balanced"
            gaps = results.nll_gaps(group, TABLES[group], ours, [other])
            crps_won = f"{sum(ratio.value < 1 for ratio in found)} of {len(found)}"
            nll_won = f"{sum(gap < 0 for gap in gaps)} of {len(gaps)}" if gaps else ""
            rows.append([other, geometric_mean(found), crps_won, nll_won])
    return markdown(["against", "default's CRPS over theirs", "tables won on CRPS", "on NLL"], rows)


def sections(results: Results) -> dict[str, str]:
    """The text for each marker of the page."""
    goal_rows = [(g.name, g.measured, g.target, g.verdict) for g in goals(results)]
    text = {"goals": markdown(["figure", "measured", "goal", ""], goal_rows)}
    for group in ("suite", "held_out"):
        efforts = [method for method in PLAN[group] if method != "continuous"]
        text[f"{group} peers"] = head_to_head(results, group, PEERS)
        text[f"{group} crps"] = score_table(results, group, "crps", efforts, over=list(PEERS))
        text[f"{group} nll"] = score_table(results, group, "nll", [*PEERS, "continuous"])
        text[f"{group} coverage"] = score_table(results, group, "coverage", efforts)
    text["seconds"] = score_table(results, TIMING, "seconds", list(METHODS))
    text["ablations"] = head_to_head(results, "suite", ABLATIONS)
    for group, key in [("uci", "nll"), ("uci", "nll_off_bound"), ("joint", "nll")]:
        text[f"{group} {key}"] = score_table(results, group, key, PLAN[group])
    for group in ("few_rows", "noise_only", "wide"):
        text[group] = score_table(results, group, "crps", PLAN[group], over=list(BASELINES))
    for group in ("unseen_groups", "future"):
        text[group] = score_table(results, group, "coverage", PLAN[group])
    return text


def fill(page: str, text: dict[str, str]) -> str:
    for name, body in text.items():
        start, end = f"<!-- {name} -->", "<!-- end -->"
        before, found, rest = page.partition(start)
        if not found or end not in rest:
            raise ValueError(f"The page has no {start} ... {end} to write into.")
        page = f"{before}{start}\n{body}\n{end}{rest.partition(end)[2]}"
    return page


def report(store: Store, page: Path = PAGE) -> None:
    results = Results(store)
    text = sections(results)
    page.write_text(fill(page.read_text(encoding="utf-8"), text), encoding="utf-8")
    results.keep_standard_errors()
    for name in ("suite crps", "suite peers", "ablations", "goals"):
        print(f"{name}\n{text[name]}\n")
    stale = Counter(job.method for job, record in store.records().items() if is_stale(record))
    if stale:
        print(f"Results from another state of src/, which --redo renews: {listed(stale)}")

"""A model and its scores in plain words, and as data for scripts. `info` shows both again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from condflow.cli import incomplete
from condflow.cli.terminal import say, show_json, show_table
from condflow.data.schema import Column, Schema
from condflow.data.values import count, listing
from condflow.estimators.base import DensityEstimator
from condflow.estimators.loading import load
from condflow.estimators.neural import NetworkEstimator
from condflow.evaluation.breakdown import By, mean_figures, segment_cells, segment_figures
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.holdout import Holdout
from condflow.evaluation.splitting import why_held_out
from condflow.evaluation.verdict import HEADLINES, judge
from condflow.io.dataset import Dataset
from condflow.io.prediction_file import fit_record
from condflow.progress import progress_bar

LEGEND = (
    "NLL is the model's surprise; CRPS a typical error, in the target's units. Lower is better."
)
MOST_COLUMNS = 200  # of a wider table, only the first and last are listed


def load_model(path: Path) -> Any:
    model = load(path)
    if not isinstance(model, DensityEstimator):
        raise ValueError(f"{path} holds a {type(model).__name__}, which only Python can use.")
    return model


def describe_columns(schema: Schema, data: Dataset, others: dict[str, str]) -> list[dict[str, Any]]:
    numbers = schema.read(data.X)
    features = [_feature(column, numbers[:, k]) for k, column in enumerate(schema.columns)]
    return features + [
        {"name": name, "role": role.partition(":")[0], "why": role.partition(": ")[2]}
        for name, role in others.items()
        if role != "target"
    ]


def _feature(column: Column, numbers: np.ndarray | None = None) -> dict[str, Any]:
    described = {"name": column.name, "role": "feature", "kind": column.kind, "values": ""}
    if column.kind == "category":
        levels = [level[:24] for level in column.levels[:3]]
        described["values"] = f"{len(column.levels):,}: {listing(levels)}"
        described["values"] += ", ..." * (len(column.levels) > 3)
    if numbers is None:
        return described
    known = numbers[~np.isnan(numbers)]
    if len(known) and column.kind == "boolean":
        described["values"] = f"{known.mean():.0%} true"
    elif len(known) and column.kind != "category":
        ends = known.min(), known.max()
        as_dates = (str(np.datetime64(int(np.floor(end)), "D")) for end in ends)
        described["values"] = " to ".join(
            as_dates if column.kind == "date" else (f"{end:.7g}" for end in ends)
        )
    return described | {"missing": len(numbers) - len(known)}


def show_data(record: dict[str, Any], targets: list[str], kinds: Any) -> None:
    for name, kind in zip(targets, np.atleast_1d(kinds), strict=True):
        say(f"Target {name!r}: {kind}.")
    if "rows" in record:
        say(f"{count(record['rows'], 'row')}, read like this:")
    shown = record["columns"]
    if len(shown) > MOST_COLUMNS:
        shown = shown[: MOST_COLUMNS // 2] + shown[-MOST_COLUMNS // 2 :]
    table = [["column", "read as", "missing", ""]]
    for column in shown:
        missing = f"{column['missing']:,}" if column.get("missing") else ""
        detail = column.get("values", column.get("why"))
        table.append([column["name"], column.get("kind", column["role"]), missing, detail])
    show_table(table)
    if hidden := len(record["columns"]) - len(shown):
        say(f"{count(hidden, 'more column')} in the middle: --json lists all.")
    say()


def show_scales(model: Any) -> None:
    """Only a fit chooses a log-like scale, so this comes after the rest of a target's kind."""
    for name, kind in zip(model.target_names_, np.atleast_1d(model.target_), strict=True):
        if kind.warp:
            say(f"{name} was fitted on a log-like scale.")


def show_constraints(model: Any) -> None:
    if not isinstance(model, NetworkEstimator):
        return
    (signs, exposure), columns = model._constraints(model.schema_), model.schema_.columns
    if exposure is not None:
        say(f"The mean is proportional to {columns[exposure].name!r}.")
    for sign, moves in ((1, "rises"), (-1, "falls")):
        if names := [columns[j].name for j in signs if signs[j] == sign]:
            say(f"Every quantile {moves} with {listing(names)}.")


def describe_split(split: Holdout) -> str:
    train, test, dependence = split
    unit = test.unit if not dependence else "time" if dependence.in_sequence else "group"
    rest = {"row": "the other", "time": "the latest", "group": "other groups'"}[unit]
    why = f"{why_held_out(dependence)} " if dependence else ""
    return f"{why}Fitted on {count(len(train), 'row')} and scored on {rest} {len(test):,}"


def score(
    model: Any, baselines: dict[str, Any], data: Dataset, heading: str, by: Sequence[By] = ()
) -> dict[str, Any]:
    """The scores of fitted models on `data`, as numbers, as tables and in words."""
    if data.incomplete_by:
        return incomplete.score(model, data, heading)
    with progress_bar("Scoring"):
        evidence = Evidence.gather(model, data.X, data.y, data.weights, data.groups)
        extra = None if data.extra is None else data.extra[evidence.positions]
        breakdowns = {str(each): each.split(extra) for each in by}
        result = evidence.compare(baselines)
        verdict = judge(evidence, result, list(breakdowns.values()))
    means = zip(evidence.forecasts, verdict.means, strict=True)
    scores = result.to_dict() | {
        "table": result.cells(),
        "heading": heading,
        "status": verdict.status,
        "verdict": [finding.text for finding in verdict.findings],
        "means": {forecast.name: mean_figures(own) for forecast, (own, _) in means},
    }
    if by:
        scores["by"] = {
            name: segment_figures(evidence, verdict.scan, each) for name, each in breakdowns.items()
        }
    return scores


def show_scores(scores: dict[str, Any]) -> None:
    say(f"{scores['heading']}:")
    show_table(scores["table"])
    say(LEGEND if "nll" not in scores else "NLL is the model's surprise. Lower is better.")
    say()
    for name, segments in scores.get("by", {}).items():
        show_table(segment_cells(name, segments))
        say()
    if "status" in scores:  # incomplete targets and the files of earlier releases have none
        say(f"{HEADLINES[scores['status']]}.")
    for sentence in scores["verdict"]:
        say(sentence)


def for_scripts(scores: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in scores.items() if key != "table"}


def describe(model: Any) -> dict[str, Any]:
    record = fit_record(model)
    settings = {
        name: value if isinstance(value, str | int | float | None) else repr(value)
        for name, value in model.get_params(deep=False).items()
        if name not in ("target", "verbose")
        and not (name in ("exposure", "monotonic_cst") and value is None)
    }
    kinds = zip(model.target_names_, np.atleast_1d(model.target_), strict=True)
    return {
        "estimator": type(model).__name__,
        "settings": settings,
        "targets": [{"name": name, "kind": str(kind)} | vars(kind) for name, kind in kinds],
        "rows": record.get("rows"),
        "columns": record.get("columns") or [_feature(c) for c in model.schema_.columns],
        "check": for_scripts(record["check"]) if "check" in record else None,
    }


def info(path: Path, as_json: bool) -> None:
    model = load_model(path)
    described, record = describe(model), fit_record(model)
    if as_json:
        show_json(described)
        return
    chosen = [key for key in ("effort", "random_state") if key in described["settings"]]
    say(", ".join([described["estimator"], *(f"{k} {described['settings'][k]}" for k in chosen)]))
    show_data(record or {"columns": described["columns"]}, model.target_names_, model.target_)
    show_constraints(model)
    if "check" in record:
        show_scores(record["check"])
    else:
        say("It has no held-out scores. `condflow evaluate` gives some.")

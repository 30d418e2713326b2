"""`evaluate` and `report`. A model is only ever judged on rows that it has not seen."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from condflow import evaluation
from condflow.cli import summary
from condflow.cli.datasets import Dataset, fit_record, load_model, read_known
from condflow.cli.options import Reading
from condflow.cli.sinks import check_output, open_output
from condflow.cli.terminal import count, note, progress, show_json
from condflow.evaluation.verdict import MODEL

MIN_ROWS = 20
MAX_HELD_OUT = 5_000  # more would cost time, and tell no more


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset] | None:
    """Rows to fit on and rows to test on: the latest, or whole groups, or else any."""
    units = np.unique(data.units, return_inverse=True)[1]
    if len(data) < MIN_ROWS:
        return None
    if not units.any():
        raise ValueError(f"All rows have the same {data.unit}, so none can be held out.")
    if data.times is None:
        units = np.random.default_rng(seed).permutation(units.max() + 1)[units]
    wanted = min(max(1, round(share * len(data))), MAX_HELD_OUT)
    tested = units >= max(1, np.sort(units)[-wanted])
    return data[np.flatnonzero(~tested)], data[np.flatnonzero(tested)]


def fit_on(model: Any, data: Dataset) -> Any:
    return model.fit(data.X, data.y, data.weights, groups=data.groups)


def fit_baselines(target: Any, data: Dataset) -> dict[str, Any]:
    return {name: fit_on(model, data) for name, model in evaluation.baselines(target).items()}


def score(models: dict[str, Any], data: Dataset) -> evaluation.Comparison:
    with progress("Scoring"):
        return evaluation.compare_fitted(
            models, data.X, data.y, sample_weight=data.weights, groups=data.groups
        )


def _unseen_by(
    path: Path, file: Path, weight: str | None, reading: Reading
) -> tuple[Any, dict[str, Any], Dataset, str]:
    """The model, its baselines, rows that they have not seen, and what these rows are."""
    model = load_model(path)
    data, record = read_known(model, file, reading, weight), fit_record(model)
    if not record:
        note("The model was fitted in Python, so its file holds no baselines.")
    if record.get("fingerprint") != data.fingerprint(model.schema_):
        return model, record.get("baselines", {}), data, f"Scores on {count(len(data), 'row')}"
    split = hold_out(data, record.get("holdout") or 0.2, model.random_state)
    if split is None:
        raise ValueError(
            "The model was fitted on these rows, and they are too few to hold any out."
        )
    note(
        "The model was fitted on these very rows, which would flatter it. "
        "A copy is fitted on part of them, and judged on the rest."
    )
    train, test = split
    copy = fit_on(clone(model).set_params(target=model.target_), train)
    return copy, fit_baselines(model.target_, train), test, summary.describe_split(train, test)


def evaluate(path: Path, file: Path, weight: str | None, as_json: bool, reading: Reading) -> None:
    model, baselines, data, heading = _unseen_by(path, file, weight, reading)
    scores = summary.describe_scores(score({MODEL: model} | baselines, data), model.target_)
    scores["heading"] = heading
    show_json(summary.for_scripts(scores)) if as_json else summary.show_scores(scores)


def report(
    path: Path,
    file: Path,
    output: Path,
    title: str | None,
    weight: str | None,
    as_json: bool,
    reading: Reading,
) -> None:
    check_output(output, path, file)
    from condflow.report import render_report

    model, baselines, data, heading = _unseen_by(path, file, weight, reading)
    with progress("Drawing"):
        page = render_report(
            model,
            data.X,
            data.y,
            sample_weight=data.weights,
            title=title or f"Predicting {' and '.join(model.target_names_)}",
            baselines=baselines or None,
            groups=data.groups,
            row_labels=data.rows,
            note=f"{heading}, from {'standard input' if str(file) == '-' else file.name}.",
        )
    with open_output(output) as written:
        written.write(page.encode())
    if as_json:
        show_json({"report": str(output), "n_rows": len(data)})
    note(f"Wrote the report on {count(len(data), 'row')} to {output}.")

"""`evaluate` and `report`. A model is only ever judged on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import clone

from condflow.cli import incomplete, summary
from condflow.cli.terminal import note, show_json
from condflow.data.values import count
from condflow.evaluation.breakdown import By
from condflow.evaluation.holdout import fit_baselines, fit_on, hold_out
from condflow.io.dataset import Dataset
from condflow.io.options import ReadOptions
from condflow.io.prediction_file import fit_record, read_known
from condflow.io.writers import check_output, open_output
from condflow.progress import progress_bar

DEFAULT_HOLDOUT = 0.2  # for a model that was fitted with --holdout 0


def _unseen_by(
    path: Path,
    file: Path,
    weight: str | None,
    reading: ReadOptions,
    extra: Sequence[str] = (),
    needs_exact: str = "",
) -> tuple[Any, dict[str, Any], Dataset, str]:
    """The model, its baselines, rows that they have not seen, and what these rows are.

    `needs_exact` names a request that censored or truncated rows cannot serve.
    """
    model = summary.load_model(path)
    data, record = read_known(model, file, reading, weight, extra), fit_record(model)
    if needs_exact:
        incomplete.refuse(data, needs_exact)
    if not record:
        note("The model was fitted in Python, so its file holds no baselines.")
    if record.get("fingerprint") != data.fingerprint(model.schema_):
        return model, record.get("baselines", {}), data, f"Scores on {count(len(data), 'row')}"
    share = record.get("holdout") or DEFAULT_HOLDOUT
    split = hold_out(data, share, model.random_state, model.target)
    if split is None:
        raise ValueError(
            "The model was fitted on these rows, and they are too few to hold any out."
        )
    note(
        "The model was fitted on these very rows, which would flatter it. "
        "A copy is fitted on part of them, and judged on the rest."
    )
    train, test, dependence = split
    if not dependence and (fitted := getattr(model, "dependence_", None)):
        note(
            f"In fitting, {fitted}. This file does not show it, perhaps since its order differs, "
            "so the scores may flatter."
        )
    # The warp is chosen anew, as the model's was, along with any guessed bound.
    kinds = [replace(kind, warp="auto") for kind in model.target_space_.targets]
    copy = fit_on(clone(model).set_params(target=kinds), train)
    return copy, fit_baselines(model.target_, train), test, summary.describe_split(split)


def evaluate(
    path: Path,
    file: Path,
    weight: str | None,
    by: list[str],
    as_json: bool,
    reading: ReadOptions,
    needs_verdict: bool = False,
) -> str | None:
    """Shows the scores, and returns the verdict's status."""
    wanted = [By.parse(part) for text in by for part in text.split(",") if part.strip()]
    columns = list(dict.fromkeys(each.column for each in wanted))
    needs_exact = "--fail-on" if needs_verdict else "--by" if wanted else ""
    model, baselines, data, heading = _unseen_by(path, file, weight, reading, columns, needs_exact)
    scores = summary.score(model, baselines, data, heading, wanted)
    show_json(summary.for_scripts(scores)) if as_json else summary.show_scores(scores)
    return scores.get("status")


def report(
    path: Path,
    file: Path,
    output: Path,
    title: str | None,
    weight: str | None,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    check_output(output, path, file)
    from condflow.report import render_report

    model, baselines, data, heading = _unseen_by(path, file, weight, reading, (), "report")
    with progress_bar("Drawing"):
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

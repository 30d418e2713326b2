"""`demo`: two simulated tables, whose true distributions are known."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from condflow import evaluation, plots
from condflow.cli.terminal import note, say, show_json, show_table
from condflow.data.values import count
from condflow.estimators.networks import NormalizingFlowNetwork
from condflow.evaluation.estimates import estimate
from condflow.persistence.model_file import atomic_path
from condflow.simulators import RotatingMoons, Salaries

TEST_ROWS = 5_000
ANGLES = (0.1, 0.75, 1.4)


def run(folder: Path, rows: int, effort: str, as_json: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for name, title, truth, draw in (
        ("salaries", "Salaries by job title", Salaries(), _draw_salaries),
        ("moons", "Two moons that turn with an angle", RotatingMoons(), _draw_moons),
    ):
        note(f"{title}: fitting on {count(rows, 'row')}.")
        X, y = _table(truth, rows, seed=0)
        model = NormalizingFlowNetwork(effort=effort, random_state=0).fit(X, y)
        rivals = {name: b.fit(X, y) for name, b in evaluation.baselines(model.target_).items()}
        X, y = _table(truth, TEST_ROWS, seed=1)
        scores = {
            name: estimate(evaluation.nll(each.predict_dist(X), y, per_row=True), np.ones(len(y)))
            for name, each in ({"the truth": truth, "flow network": model} | rivals).items()
        }

        picture = folder / f"{name}.png"
        with atomic_path(picture) as temporary:
            draw(model, truth).savefig(temporary, dpi=130)
        results[name] = {
            "nll": {name: score._asdict() for name, score in scores.items()},
            "picture": str(picture),
        }
        if not as_json:
            say(f"{title}, scored on {count(TEST_ROWS, 'new row')}:")
            header = ["model", "negative log likelihood (lower is better)"]
            show_table([header, *([name, str(score)] for name, score in scores.items())])
            say(f"See {picture}.")
            say()
    if as_json:
        show_json(results)


def _table(truth: Any, rows: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    X, y = truth.sample(rows, random_state=seed)
    features = pl.DataFrame(dict(zip(truth.feature_names, X.T, strict=True)))
    return features, pl.from_numpy(y.reshape(rows, -1), truth.target_names, orient="row")


def _draw_salaries(model: Any, truth: Any) -> Figure:
    figure = Figure(figsize=(8, 8), layout="constrained")
    figure.suptitle("The predicted distribution of salary, for each job")
    for job, ax in zip(truth.jobs, figure.subplots(len(truth.jobs), sharex=True), strict=True):
        pair = model.predict_dist([[job]]), truth.predict_dist([[job]])
        plots.against_truth(*pair, labels=job, limits=(0, 350_000), ax=ax)
        ax.set_yticks([])
        ax.label_outer()
    return figure


def _draw_moons(model: Any, truth: Any) -> Figure:
    figure = Figure(figsize=(11, 7.6), layout="constrained")
    figure.suptitle("The smallest regions that hold 50%, 80% and 95% of the outcomes")
    panels = figure.subplots(2, len(ANGLES), sharex=True, sharey=True)
    for row, (name, source) in enumerate({"predicted": model, "true": truth}.items()):
        for angle, ax in zip(ANGLES, panels[row], strict=True):
            dist = source.predict_dist(np.array([[angle]]))
            plots.contours(dist, limits=((-1.5, 2.3), (-1.4, 2.4)), ax=ax)
            ax.set(title=f"{name}, at angle {angle}", aspect="equal")
            ax.label_outer()
            if ax is not panels[0, 0]:
                ax.legend().remove()
    return figure

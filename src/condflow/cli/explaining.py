"""`explain`: one row of Shapley values for each row of a file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from condflow.cli.predicting import Batches, Frames, beside
from condflow.estimators.base import DensityEstimator
from condflow.evaluation.explanation import What, explanation, query_for
from condflow.io.options import ReadOptions
from condflow.io.prediction_file import open_features
from condflow.progress import progress_bar


def chosen_answer(asked: dict[str, list[float]]) -> What:
    """What the options ask for. The mean, if they ask for nothing."""
    answers = [(name, number) for name, given in asked.items() for number in given]
    if len(answers) > 1:
        raise ValueError("Explain one answer at a time: one --quantile, --above or --below.")
    return answers[0] if answers else "mean"


def explain_batches(
    what: What,
    target: str | None,
    background: Path | None,
    max_background: int,
    evaluations: int,
    seed: int,
    reading: ReadOptions,
    model: DensityEstimator,
    batches: Batches,
) -> Frames:
    query, names = query_for(what, target), [column.name for column in model.schema_.columns]
    if target is None and len(model.target_names_) > 1:
        raise ValueError(f"Choose a --target to explain, among {', '.join(model.target_names_)}.")
    if background is None:
        # A pipe cannot be read twice, and any file that can be explained in a day fits in memory.
        held = list(batches)
        if sum(len(batch.X) for batch in held) == 1:
            raise ValueError("One row cannot be compared with itself. Give --background FILE.")
        others, batches = _sample((batch.X for batch in held), max_background, seed), iter(held)
    else:
        with open_features(model, background, reading) as features:
            tables = map(features.read, features.reader.source.batches(features.columns))
            others = _sample(tables, max_background, seed)

    for X, kept, _ in batches:
        with progress_bar("Explaining", "auto") as advance:
            why = explanation(model, X, others, query, max_background, evaluations, seed, advance)
        label = what if isinstance(what, str) else _label(*what)  # type: ignore[misc]
        columns = {label: why.base_values + why.values.sum(axis=1), "base": why.base_values}
        yield beside(
            kept, columns | {f"shap_{name}": why.values[:, j] for j, name in enumerate(names)}
        )


def _label(name: str, number: float) -> str:
    """As `predict` calls the same answer."""
    return f"q{number:.12g}" if name == "quantile" else f"p_{name}_{number:.12g}"


def _sample(tables: Iterable[pl.DataFrame], size: int, seed: int) -> pl.DataFrame:
    """A uniform sample in bounded memory: the rows that drew the smallest random keys."""
    rng, keys = np.random.default_rng(seed), np.empty(0)
    kept: list[pl.DataFrame] = []
    for table in tables:
        keys = np.concatenate([keys, rng.random(len(table))])
        best = np.sort(np.argsort(keys)[:size])
        kept, keys = [pl.concat([*kept, table], how="vertical_relaxed")[best]], keys[best]
    if not kept:
        raise ValueError("There are no rows to compare with.")
    return kept[0]

"""`predict` and `sample`: batches go from the file through the model to the output."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from condflow.cli.feature_errors import ErrorOptions
from condflow.cli.options import Names
from condflow.cli.summary import load_model
from condflow.cli.terminal import note
from condflow.cli.unfamiliar import UnfamiliarRows
from condflow.data.values import count
from condflow.estimators.answers import Answers, answer, check_kept
from condflow.estimators.base import DensityEstimator
from condflow.io.dataset import mentioned, resolve
from condflow.io.options import ReadOptions
from condflow.io.prediction_file import open_features
from condflow.io.writers import check_output, write_frames
from condflow.io.xlsx_writer import check_sheet
from condflow.progress import progress_bar

DRAWS_AT_ONCE = 500_000
CONNECT_SECONDS = 10
MAX_PENDING = 64  # batches on a cluster at once


class InputRows(NamedTuple):
    X: pl.DataFrame
    kept: dict[str, pl.Series]  # columns to copy to the output
    X_error: dict[str, Any] | None


Batches = Iterator[InputRows]
Frames = Generator[pl.DataFrame]  # rows of the output


def answer_batches(
    answers: Answers, scheduler: str | None, model: DensityEstimator, batches: Batches
) -> Frames:
    if scheduler:
        return _on_cluster(scheduler, model, batches, answers)
    return (beside(kept, answer(model, X, answers, errors)) for X, kept, errors in batches)


def sample_batches(draws: int, seed: int, model: DensityEstimator, batches: Batches) -> Frames:
    rng, done, step = np.random.default_rng(seed), 0, max(1, DRAWS_AT_ONCE // draws)
    check_kept(["row", "draw"], model.target_names_)
    for X, kept, errors in batches:
        dist = model.predict_dist(X, errors)
        for start in range(0, len(X), step):
            part = dist[start : start + step]
            values = part.sample(draws, random_state=rng).reshape(draws, len(part), -1).T
            row, draw = np.divmod(np.arange(len(part) * draws), draws)
            columns = {"row": done + start + row + 1, "draw": draw + 1}
            columns |= zip(model.target_names_, values.reshape(len(values), -1), strict=True)
            yield beside({name: series[start + row] for name, series in kept.items()}, columns)
        done += len(X)


def beside(kept: dict[str, pl.Series], columns: dict[str, np.ndarray]) -> pl.DataFrame:
    check_kept(list(kept), list(columns))
    return pl.DataFrame(kept | columns)


def stream(
    work: Callable[[DensityEstimator, Batches], Frames],
    path: Path,
    file: Path,
    output: Path | None,
    keep: Names,
    as_json: bool,
    reading: ReadOptions,
    results_per_row: int = 1,
    error: Names = None,
    shows_progress: bool = True,
) -> None:
    check_output(output, path, file)
    model, n_rows, errors = load_model(path), 0, ErrorOptions(error)
    unfamiliar = UnfamiliarRows(model)
    with (
        open_features(model, file, reading, [*mentioned(keep), *errors.names]) as features,
        progress_bar("Predicting", "auto" if output and shows_progress else False) as advance,
    ):
        source = features.reader.source
        kept = resolve(keep, source)
        if output and output.suffix.lower() == ".xlsx":
            check_sheet((source.n_rows or 0) * results_per_row, len(kept))

        def batches() -> Batches:
            nonlocal n_rows
            wanted = features.columns + kept + errors.columns(features)
            for batch in source.batches(list(dict.fromkeys(wanted))):
                X = features.read(batch)
                unfamiliar.add(X)
                copied = {name: batch[name].raw for name in kept}
                yield InputRows(X, copied, errors.read(features, batch))
                n_rows += len(X)
                advance(source.progress())

        with closing(work(model, batches())) as frames:
            write_frames(frames, output, as_json)
    if message := unfamiliar.message():
        note(message)
    if output and str(output) != "-":
        note(f"Wrote the results for {count(n_rows, 'row')} to {output}.")


def _on_cluster(
    address: str, model: DensityEstimator, batches: Batches, answers: Answers
) -> Frames:
    """The file is read here, so the workers need not see it. Few batches are under way at once."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError("--scheduler needs Dask: install condflow with its dask extra.") from None

    if address.startswith(("http://", "https://")):
        raise ValueError(
            f"{address} looks like the dashboard. The scheduler's address is like tcp://host:8786."
        )
    with Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            note("The cluster has no worker yet. Waiting for one.")
        # As a task, and not as scattered data, the model outlives the worker that holds it.
        shared = client.submit(copy, model, pure=False)
        pending: deque = deque()

        def finished(leave: int) -> Iterator[pl.DataFrame]:
            while len(pending) > leave:
                kept, future = pending.popleft()
                try:
                    yield beside(kept, future.result())
                except KilledWorker as error:
                    raise OSError(f"The cluster's workers keep dying: {error}") from None

        for X, kept, errors in batches:
            pending.append((kept, client.submit(answer, shared, X, answers, errors, pure=False)))
            yield from finished(leave=min(2 * sum(client.nthreads().values()), MAX_PENDING))
        yield from finished(leave=0)

"""The commands and their help. Each imports its work when it runs, so that --help is quick."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from condflow import __version__
from condflow.cli.options import (
    ESTIMATORS,
    Names,
    Reading,
    Roles,
    Settings,
    grouped,
    numbers,
    option,
)
from condflow.cli.terminal import note, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

File = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV (or .gz), Parquet or xlsx. - reads a pipe.")
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that fit wrote.")]
Results = Annotated[
    Path | None,
    option("PATH", "A .csv, .tsv (or .gz), .parquet, .xlsx or .json file.", "--output", "-o"),
]
Keep = Annotated[Names, option("COL,...", "Copy these input columns to the output.")]
Errors = Annotated[
    Names, option("COL=SD,...", "A feature's known error: a number, or a column of the file.")
]
Weight = Annotated[str | None, option("COL", "How much each row counts. Default: as in fitting.")]
Json = Annotated[bool, option(None, "Give the result as JSON.", "--json")]
Seed = Annotated[int, option("N", "The same seed gives the same result.", min=0, max=2**32 - 1)]
INTERRUPTED, BROKEN_PIPE = 130, 141  # the exit statuses that shells give these signals
FAILED_CHECK = 3  # 1 is an error, and 2 a wrong option
KINDS = ", ".join(ESTIMATORS)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files go
    app(prog_name="condflow")


def command(*examples: str) -> Callable[[Callable[..., None]], None]:
    """Register a command whose warnings and errors are one line each."""

    def register(function: Callable[..., None]) -> None:
        flat = grouped(function)

        @wraps(flat)
        def run(**values: Any) -> None:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("default", UserWarning)
                    warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
                    flat(**values)
            except BrokenPipeError:  # the reader has what it wanted, as with `| head`
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise typer.Exit(BROKEN_PIPE) from None
            except (ValueError, OSError, MemoryError) as error:
                note(f"Error: {_cause(error)}")
                raise typer.Exit(1) from None
            except KeyboardInterrupt:
                note("Interrupted.")
                raise typer.Exit(INTERRUPTED) from None

        app.command(epilog=_examples(*examples))(run)

    return register


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return " ".join(str(error).splitlines()) or "There is not enough memory."


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  condflow {line}" for line in lines)


def _version(asked: bool) -> None:
    if asked:
        say(f"condflow {__version__}")
        raise typer.Exit


@app.callback(
    epilog=_examples(
        "fit wages.csv --target wage -o wages.condflow",
        "predict wages.condflow applicants.csv --quantiles 0.05,0.5,0.95 -o offers.csv",
        "report wages.condflow wages.csv -o report.html",
    )
)
def condflow(
    version: Annotated[
        bool, option(None, "Show the version.", "--version", callback=_version, is_eager=True)
    ] = False,
) -> None:
    """Predict the whole distribution of a column from the other columns of a table."""


@command(
    "fit wages.csv --target wage -o wages.condflow",
    "fit claims.xlsx -t cost --exposure years --increasing mileage -o claims.condflow",
    "fit losses.csv -t loss --truncated-below deductible --right-censored capped -o m.condflow",
    "fit trips.parquet -t latitude,longitude --time pickup --effort fast -o trips.condflow",
)
def fit(
    file: File,
    output: Annotated[Path, option("PATH", "The model file to write.", "--output", "-o")],
    roles: Roles,
    *,
    estimator: Annotated[str, option("NAME", f"One of {KINDS}.")] = "nfn",
    settings: Settings,
    holdout: Annotated[
        float, option("SHARE", "Rows held out for the check. 0 skips it.", min=0, max=0.9)
    ] = 0.2,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Learn a model from a table.

    A first model is scored on rows that it has not seen. The saved one then learns from all rows.
    """
    from condflow.cli import fitting

    fitting.fit(file, output, roles, estimator, settings, holdout, as_json, reading.parsed())


@command(
    "predict wages.condflow applicants.csv --keep name -o offers.xlsx",
    "predict wages.condflow applicants.csv --mean --interval 0.9 --above 100000",
    "predict returns.condflow today.csv --value-at-risk 0.99 --tail lower --json",
)
def predict(
    model: Model,
    file: File,
    output: Results = None,
    mean: Annotated[bool, option(None, "The expected value.", "--mean")] = False,
    std: Annotated[bool, option(None, "The standard deviation.", "--std")] = False,
    mode: Annotated[bool, option(None, "The most likely value.", "--mode")] = False,
    quantiles: Annotated[Names, option("P,...", "Quantiles.", "--quantiles", "-q")] = None,
    interval: Annotated[Names, option("P,...", "Central intervals of this coverage.")] = None,
    above: Annotated[Names, option("T,...", "The probability of exceeding T.")] = None,
    below: Annotated[Names, option("T,...", "The probability of T or less.")] = None,
    value_at_risk: Annotated[Names, option("P,...", "0.99: where the worst 1% begins.")] = None,
    expected_shortfall: Annotated[Names, option("P,...", "0.99: the mean of the worst 1%.")] = None,
    tail: Annotated[Literal["lower", "upper"] | None, option(None, "Which end is worst.")] = None,
    novelty: Annotated[
        bool, option(None, "Also how unfamiliar each row is, from 0 to 1.", "--novelty")
    ] = False,
    keep: Keep = None,
    error: Errors = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Compute on this Dask cluster.")] = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Give one row of answers for each row of a table.

    With none asked for: the mean, the standard deviation and the 5%, 50% and 95% quantiles.
    """
    from condflow.cli import predicting
    from condflow.estimators.answers import Answers

    answers = Answers(
        mean=mean,
        std=std,
        mode=mode,
        quantiles=numbers(quantiles, "--quantiles"),
        intervals=numbers(interval, "--interval"),
        above=numbers(above, "--above"),
        below=numbers(below, "--below"),
        value_at_risk=numbers(value_at_risk, "--value-at-risk"),
        expected_shortfall=numbers(expected_shortfall, "--expected-shortfall"),
        tail=tail,
        novelty=novelty,
    )
    work = partial(predicting.answer_batches, answers, scheduler)
    predicting.stream(work, model, file, output, keep, as_json, reading.parsed(), error=error)


@command("sample wages.condflow applicants.csv -n 1000 --keep name -o draws.parquet")
def sample(
    model: Model,
    file: File,
    output: Results = None,
    draws: Annotated[
        int, option("N", "Draws for each row.", "--draws", "-n", min=1, max=10_000_000)
    ] = 100,
    keep: Keep = None,
    error: Errors = None,
    seed: Seed = 0,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Draw possible values for each row of a table."""
    from condflow.cli import predicting

    work = partial(predicting.sample_batches, draws, seed)
    predicting.stream(work, model, file, output, keep, as_json, reading.parsed(), draws, error)


@command(
    "explain wages.condflow applicants.csv --background wages.csv --keep name -o why.xlsx",
    "explain wages.condflow applicants.csv --above 100000",
)
def explain(
    model: Model,
    file: File,
    output: Results = None,
    quantile: Annotated[Names, option("P", "Explain this quantile.", "--quantile", "-q")] = None,
    above: Annotated[Names, option("T", "Explain the probability of exceeding T.")] = None,
    below: Annotated[Names, option("T", "Explain the probability of T or less.")] = None,
    target: Annotated[str | None, option("COL", "Of several targets.", "--target", "-t")] = None,
    background: Annotated[
        Path | None, option("PATH", "Rows to compare with. Default: those of FILE.")
    ] = None,
    max_background: Annotated[int, option("N", "Use a sample of so many of them.", min=1)] = 100,
    evaluations: Annotated[int, option("N", "Predictions to spend on a row.", min=1)] = 4000,
    keep: Keep = None,
    seed: Seed = 0,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Show how much each column adds to each row's mean, quantile or probability.

    The base and a row's Shapley values add up to its answer, which by default is the mean.
    """
    from condflow.cli import explaining, predicting
    from condflow.io.writers import check_output

    asked = {"quantile": quantile, "above": above, "below": below}
    what = explaining.chosen_answer({k: numbers(v, f"--{k}") for k, v in asked.items()})
    if background:
        check_output(output, background)
    options = reading.parsed()
    settings = (what, target, background, max_background, evaluations, seed, options)
    work = partial(explaining.explain_batches, *settings)
    predicting.stream(work, model, file, output, keep, as_json, options, shows_progress=False)


@command(
    "evaluate wages.condflow next_year.csv",
    "evaluate wages.condflow next_year.csv --by city --by hired:month --json",
    "evaluate wages.condflow last_week.csv --fail-on bad",
)
def evaluate(
    model: Model,
    file: File,
    weight: Weight = None,
    by: Annotated[
        Names,
        option("COL,...", "Figures by segment. For dates: COL:year, quarter, month, week or day."),
    ] = None,
    fail_on: Annotated[
        Literal["caution", "bad"] | None,
        option(None, f"Exit with status {FAILED_CHECK} if the verdict is this or worse."),
    ] = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Score a model on known targets, beside simple baselines."""
    from condflow.cli import judging

    status = judging.evaluate(
        model, file, weight, by or [], as_json, reading.parsed(), bool(fail_on)
    )
    if fail_on and status in (fail_on, "bad"):
        note(f"The verdict is {status!r}, so the exit status is {FAILED_CHECK}.")
        raise typer.Exit(FAILED_CHECK)


@command(
    "compare wages.csv --target wage",
    "compare wages.csv --target wage --estimators nfn,kmn,nkde --folds 3 --effort fast",
)
def compare(
    file: File,
    roles: Roles,
    *,
    estimators: Annotated[str, option("NAME,...", f"Among {KINDS}.")] = "nfn,mdn,ckde",
    folds: Annotated[int, option("N", "How many times each is fitted.", min=2)] = 5,
    settings: Settings,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Cross-validate several estimators on one table."""
    from condflow.cli import fitting

    fitting.compare(file, roles, estimators.split(","), folds, settings, as_json, reading.parsed())


@command("report wages.condflow next_year.csv -o report.html")
def report(
    model: Model,
    file: File,
    output: Annotated[Path, option("PATH", "The page to write.", "--output", "-o")],
    title: Annotated[str | None, option("TEXT", "The page's heading.")] = None,
    weight: Weight = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Write one HTML page that shows whether to trust a model."""
    from condflow.cli import judging

    judging.report(model, file, output, title, weight, as_json, reading.parsed())


@command("info wages.condflow", "info wages.condflow --json")
def info(model: Model, as_json: Json = False) -> None:
    """Show a model's target, columns and scores."""
    from condflow.cli import summary

    summary.info(model, as_json)


@command("demo", "demo -o pictures --effort fast")
def demo(
    output: Annotated[Path, option("FOLDER", "For the pictures.", "--output", "-o")] = Path("demo"),
    rows: Annotated[int, option("N", "Rows to learn from.", min=100)] = 4000,
    effort: Annotated[Literal["fast", "balanced", "best"], option(None, "As in fit.")] = "balanced",
    as_json: Json = False,
) -> None:
    """Fit two simulated tables, and draw the results beside the truth."""
    from condflow.cli import demo

    demo.run(output, rows, effort, as_json)

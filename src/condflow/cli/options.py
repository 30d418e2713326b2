"""Groups of options that several commands share. Nothing heavy is imported here."""

import codecs
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

from condflow.cli.terminal import note
from condflow.io import options
from condflow.progress import progress_bar

ESTIMATORS = {
    "nfn": "NormalizingFlowNetwork",
    "mdn": "MixtureDensityNetwork",
    "kmn": "KernelMixtureNetwork",
    "ckde": "ConditionalKDE",
    "nkde": "NeighborKDE",
    "lscde": "LeastSquaresCDE",
}
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
Names = list[str] | None


def option(metavar: str | None, text: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, metavar=metavar, help=text, **more)


def numbers(texts: list[str] | None, flag: str) -> list[float]:
    """The values of an option that may be repeated, or hold several with commas between."""
    parts = [part.strip() for text in texts or () for part in text.split(",")]
    try:
        if any(len(part) == 3 and part.isdigit() and part[0] == "0" for part in parts):
            raise ValueError  # 100,000 is not 100 and 0
        return [float(p[:-1]) / 100 if p.endswith("%") else float(p) for p in parts]
    except ValueError:
        raise ValueError(
            f"{flag} takes plain numbers such as 0.95 or 100000, with commas only between them, "
            f"not {','.join(parts)!r}."
        ) from None


@dataclass
class Reading:
    """How to read the input file. Most files need none of this."""

    separator: Annotated[str | None, option("CHAR", "Between fields, such as ';' or tab.")] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, option(None, "The decimal mark, if 1,234 is unclear.")
    ] = None
    dates: Annotated[
        Literal["day-first", "month-first"] | None, option(None, "If 01/02/2024 is unclear.")
    ] = None
    missing: Annotated[Names, option("TEXT", "Also means no value, as -999 may. Repeatable.")] = (
        None
    )
    unreadable_as_missing: Annotated[
        bool,
        option(None, "Count text among numbers or dates as empty.", "--unreadable-as-missing"),
    ] = False
    header_row: Annotated[int | None, option("N", "The row of the column names.", min=1)] = None
    skip_rows: Annotated[Names, option("N,...", "Rows to leave out, by their numbers.")] = None
    keep_totals: Annotated[
        bool, option(None, "Read a last row of totals as data.", "--keep-totals")
    ] = False
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook.")] = None
    encoding: Annotated[str, option("NAME", "Of a text file, such as cp1252.")] = "utf-8-sig"

    def parsed(self) -> options.ReadOptions:
        """The checked values, with remarks and progress going to the terminal."""
        separator = self.separator and SEPARATORS.get(self.separator.lower(), self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"--separator takes one character, not {separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(f"There is no text encoding named {self.encoding!r}.") from None
        values: dict[str, Any] = vars(self) | {"separator": separator}
        values["skip_rows"] = numbers(self.skip_rows, "--skip-rows")
        values["missing"] = [text.strip() for text in self.missing or ()]
        return options.ReadOptions(**values, remark=note, progress=progress_bar)


@dataclass
class Roles(options.Roles):
    """What each column is for."""

    target: Annotated[list[str], option("COL,...", "What to predict.", "--target", "-t")]
    features: Annotated[Names, option("COL,...", "Use only these. Default: all others.")] = None
    drop: Annotated[Names, option("COL,...", "Leave these out.")] = None
    categorical: Annotated[Names, option("COL,...", "Read these as categories.")] = None
    weight: Annotated[str | None, option("COL", "How much each row counts.")] = None
    time: Annotated[str | None, option("COL", "Learn from the past, test on later rows.")] = None
    group: Annotated[str | None, option("COL", "Test on groups that were not seen.")] = None
    exposure: Annotated[str | None, option("COL", "The mean is proportional to this.")] = None
    increasing: Annotated[Names, option("COL,...", "Every quantile rises with these.")] = None
    decreasing: Annotated[Names, option("COL,...", "Every quantile falls with these.")] = None
    right_censored: Annotated[
        str | None, option("COL", "True where the target is at least its value.")
    ] = None
    left_censored: Annotated[
        str | None, option("COL", "True where the target is at most its value.")
    ] = None
    interval_end: Annotated[
        str | None, option("COL", "The target lies between its value and this.")
    ] = None
    truncated_below: Annotated[
        str | None, option("COL|N", "Rows with a target up to this are not in the file.")
    ] = None
    truncated_above: Annotated[
        str | None, option("COL|N", "Rows with a target from this up are not in the file.")
    ] = None

    def __post_init__(self) -> None:
        if self.time and self.group:
            raise ValueError(
                "Give --time to predict later rows or --group for new groups, not both."
            )


@dataclass
class Settings:
    """What to fit."""

    effort: Annotated[
        Literal["fast", "balanced", "best"], option(None, "Time for accuracy, in networks.")
    ] = "balanced"
    lower: Annotated[Names, option("[COL=]N", "The target is never below this.")] = None
    upper: Annotated[Names, option("[COL=]N", "The target is never above this.")] = None
    step: Annotated[Names, option("[COL=]N", "The target's grid: 1 for counts.")] = None
    continuous: Annotated[bool, option(None, "Guess no grid, bound or mass.", "--continuous")] = (
        False
    )
    seed: Annotated[
        int, option("N", "The same seed gives the same model.", min=0, max=2**32 - 1)
    ] = 0


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass argument as options, and put them together again."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        field.replace(kind=field.KEYWORD_ONLY)
        for parameter in own
        for field in fields.get(parameter.name, {"": parameter}).values()
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**values, **built)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run

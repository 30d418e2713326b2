"""What the caller says about a file. Nothing heavy is imported here, so that --help is quick."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from condflow.progress import progress_bar


@dataclass
class ReadOptions:
    """How to read a file: see docs/files.md. What is None is detected.

    `remark` is called with each sentence that the user should see, such as that a row was left
    out. `progress` opens a progress bar for a named task. By default, both show nothing.
    """

    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    unreadable_as_missing: bool = False
    header_row: int | None = None
    skip_rows: Sequence[float] = ()
    keep_totals: bool = False
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    remark: Callable[[str], None] = lambda text: None
    progress: Callable[[str], AbstractContextManager] = lambda task: progress_bar(task, False)


@dataclass
class Roles:
    """What each column is for. An entry of a list may name several, with commas between."""

    target: list[str]
    features: list[str] | None = None
    drop: list[str] | None = None
    categorical: list[str] | None = None
    weight: str | None = None
    time: str | None = None
    group: str | None = None
    exposure: str | None = None
    increasing: list[str] | None = None
    decreasing: list[str] | None = None
    right_censored: str | None = None
    left_censored: str | None = None
    interval_end: str | None = None
    truncated_below: str | None = None
    truncated_above: str | None = None

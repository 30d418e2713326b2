"""A file's rows as features, targets, weights, groups and times."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from condflow.data.observations import Observations, RowError, read_groups, read_observations
from condflow.data.schema import Schema
from condflow.data.truncation import truncated
from condflow.data.values import Matcher, count, listing, locate
from condflow.io.incomplete import CENSORING, TRUNCATION, read_ends, read_limits
from condflow.io.raw import Batch, RawColumn, Source
from condflow.io.reader import Reader, kind_of

MEMORY_CELLS = 50_000_000  # a Parquet file with more is never held in memory
SAMPLE_ROWS, SAMPLE_CELLS = 200_000, 8_000_000
PERIOD = r"^\d{4}-(\d\d|Q\d|W\d\d)$"  # months, quarters and weeks, which sort correctly as text
GOLDEN_RATIO = (1 + 5**0.5) / 2  # sampling by its multiples cannot alias with periodic rows


@dataclass(frozen=True)
class Dataset:
    X: pl.DataFrame
    y: pl.DataFrame
    rows: np.ndarray  # their numbers in the file
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # ascending
    # The columns for weight, time, group, censoring and truncation. A limit may be a number.
    roles: dict[str, Any] = field(default_factory=dict)
    extra: pl.DataFrame | None = None  # columns to break the scores down by
    ends: np.ndarray | None = None  # (n, 2): with censoring, the interval that holds the target
    limits: np.ndarray | None = None  # (n, 2): of truncation

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        parts = {name: part for name, part in vars(self).items() if name != "roles"}
        return replace(self, **{k: part[rows] for k, part in parts.items() if part is not None})

    @property
    def unit(self) -> str:
        """What a train/test split must not divide: a "time", a "group" or a "row"."""
        return next((role for role in ("time", "group") if role in self.roles), "row")

    @property
    def units(self) -> np.ndarray:
        return next(part for part in (self.times, self.groups, self.rows) if part is not None)

    @property
    def incomplete_by(self) -> str | None:
        """A role by which the targets are censored or truncated, if there is one."""
        return next((role for role in (*CENSORING, *TRUNCATION) if role in self.roles), None)

    @property
    def targets(self) -> dict[str, Any]:
        """`y`, and any `y_upper` and `truncation`, as `fit` takes them."""
        given: dict[str, Any] = {"y": self.y}
        if self.ends is not None:
            given = {"y": pl.Series(self.y.columns[0], self.ends[:, 0]), "y_upper": self.ends[:, 1]}
        return given if self.limits is None else given | {"truncation": tuple(self.limits.T)}

    def observations(self) -> Observations:
        given = self.targets
        limits = given.pop("truncation", None)
        with self.naming_file_rows():
            return truncated(read_observations(**given, sample_weight=self.weights), limits)

    def fingerprint(self, schema: Schema) -> str:
        """A hash of the values, whatever the order of the rows and the file's format."""
        numbers = np.sort(np.hstack([schema.read(self.X), self.y.to_numpy()]), axis=0)
        return hashlib.sha256(np.nan_to_num(numbers.astype(np.float32) + 0).tobytes()).hexdigest()

    @contextmanager
    def naming_file_rows(self) -> Iterator[None]:
        """Give errors the file's row numbers. The library counts its own rows from 0."""
        try:
            yield
        except RowError as error:
            before, row, after = error.args
            raise RowError(before, self.rows[row], after) from None


def mentioned(*options: list[str] | None) -> list[str]:
    """Every name that these options may mean, before the file's columns are known."""
    texts = [text for names in options for text in names or ()]
    return [name for text in texts for name in {text, *text.split(",")} if name.strip()]


def resolve(texts: list[str] | None, source: Source) -> list[str]:
    """The columns that an option names. Commas separate names, unless a column has them."""
    find = Matcher(source.columns)
    names = [
        name for text in texts or () for name in (text.split(",") if find(text) < 0 else [text])
    ]
    return list(dict.fromkeys(find_columns([name for name in names if name.strip()], source)))


def find_columns(names: Sequence[str], source: Source) -> list[str]:
    try:
        return [source.columns[j] for j in locate(names, source.columns, list_names=True)]
    except ValueError as error:
        raise ValueError(f"{source.name}: {error}") from None


def is_large(source: Source, names: list[str]) -> bool:
    return (source.n_rows or 0) * len(set(names)) > MEMORY_CELLS


def each_batch(reader: Reader, names: list[str]) -> Iterator[Batch]:
    with reader.options.progress("Reading") as advance:
        for batch in reader.source.batches(list(dict.fromkeys(names))):
            yield batch
            advance(reader.source.progress())


def with_targets(reader: Reader, batch: Batch, targets: list[str]) -> np.ndarray:
    return np.all([reader.has_target(batch[name]).to_numpy() for name in targets], axis=0)


def read_all(reader: Reader, names: list[str], targets: list[str], sampled: bool) -> Batch:
    """The rows that have all their targets; if `sampled`, some from all over the file."""
    source, batches = reader.source, []
    for batch in each_batch(reader, names):
        if sampled:
            share = min(SAMPLE_ROWS, SAMPLE_CELLS / len(source.columns)) / (source.n_rows or 1)
            chosen = batch[names[0]].rows * GOLDEN_RATIO % 1 < share
            batch = {name: cells.filter(chosen) for name, cells in batch.items()}
        batches.append(batch)
    cells = {name: RawColumn.join([batch[name] for batch in batches]) for name in batches[0]}
    known = with_targets(reader, cells, targets)
    if not known.any():
        raise ValueError(f"No row of {reader.source.name} has a value for {listing(targets)}.")
    if not known.all():
        first = cells[targets[0]].rows[known.argmin()]
        skipped = count((~known).sum(), "sampled row" if sampled else "row")
        reader.options.remark(f"Skipped {skipped} without a target, first row {first}.")
        cells = {name: column.filter(known) for name, column in cells.items()}
    for name in targets:
        if (kind := kind_of(cells[name], target=True)) not in ("number", "boolean"):
            what = "text" if kind == "category" else "dates"
            raise ValueError(
                f"The target {name!r} holds {what}, such as {cells[name].text[0][:60]!r} in row "
                f"{cells[name].rows[0]}. A target must hold numbers."
            )
    return cells


def assemble(
    reader: Reader, cells: Batch, X: pl.DataFrame, targets: dict[str, str], roles: dict[str, Any]
) -> Dataset:
    """Join X with the targets and the columns of other roles. Both dicts give file columns."""

    def read(name: str, kind: str, role: str) -> pl.Series:
        series = reader.read(cells, {name: kind})[name]
        if series.has_nulls():
            row = cells[name].rows[series.is_null().arg_max()]
            raise ValueError(f"The {role} column {name!r} has no value in row {row}.")
        return series

    y = {name: read(at, kind_of(cells[at], target=True), "target") for name, at in targets.items()}
    rows = next(iter(cells.values())).rows
    data = Dataset(X, pl.DataFrame(y).cast(pl.Float64), rows, roles=roles)
    if name := roles.get("weight"):
        data = replace(data, weights=read(name, "number", "weight").to_numpy())
        with data.naming_file_rows():
            read_observations(data.y, sample_weight=data.weights)
    if data.incomplete_by:
        if len(targets) > 1:
            raise ValueError(f"--{data.incomplete_by} needs a single target.")
        with data.naming_file_rows():
            ends = read_ends(reader, cells, data.y.to_numpy()[:, 0], roles)
        data = replace(data, ends=ends, limits=read_limits(reader, cells, len(data), roles))
        data.observations()  # which checks them
    if name := roles.get("group"):
        labels = read(name, "category", "group").alias("").cast(pl.String).str.to_lowercase()
        data = replace(data, groups=read_groups(labels, len(data)))
    if name := roles.get("time"):
        kind = kind_of(cells[name])
        if kind != "number" and not cells[name].text.str.contains(PERIOD).all():
            kind = "date"
        times = read(name, kind, "time").alias("")
        ranks = (times.cast(pl.String) if kind == "category" else times).rank("dense").to_numpy()
        data = replace(data, times=ranks)[np.argsort(ranks, kind="stable")]
    return data

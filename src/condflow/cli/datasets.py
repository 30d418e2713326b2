"""A file as features and targets: to learn from, or as a fitted model expects them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from condflow.cli.options import Names, Reading
from condflow.cli.reader import Reader, kind_of
from condflow.cli.sources import Batch, Source, open_source, read_again
from condflow.cli.spelling import Cells
from condflow.cli.terminal import count, note, progress
from condflow.data.observations import read_groups, read_observations
from condflow.data.schema import Schema
from condflow.data.values import Matcher, listing, locate
from condflow.estimators.base import DensityEstimator, load

MEMORY_CELLS = 50_000_000  # a Parquet file with more is never held in memory
SAMPLE_ROWS, SAMPLE_CELLS = 200_000, 8_000_000
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples follow no period that a file may have


@dataclass(frozen=True)
class Dataset:
    X: pl.DataFrame
    y: pl.DataFrame
    rows: np.ndarray  # their numbers in the file
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # ascending
    roles: dict[str, str] = field(default_factory=dict)  # the weight, time and group columns

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        parts = {name: part for name, part in vars(self).items() if name != "roles"}
        return replace(self, **{k: part[rows] for k, part in parts.items() if part is not None})

    @property
    def unit(self) -> str:
        """What a split keeps whole."""
        return next((role for role in ("time", "group") if role in self.roles), "row")

    @property
    def units(self) -> np.ndarray:
        return next(part for part in (self.times, self.groups, self.rows) if part is not None)

    def fingerprint(self, schema: Schema) -> str:
        """The same for the same rows, in any order and spelling."""
        numbers = np.sort(np.hstack([schema.read(self.X), self.y.to_numpy()]), axis=0)
        return hashlib.sha256(np.nan_to_num(numbers.astype(np.float32) + 0).tobytes()).hexdigest()

    @contextmanager
    def naming_file_rows(self) -> Iterator[None]:
        """The library counts rows from 0, among those it was given."""
        try:
            yield
        except ValueError as error:
            found = re.sub(r"(?<=\brow )\d+(?= [(i]|\.$)", self._file_row, str(error))
            raise ValueError(found) from None

    def _file_row(self, match: re.Match[str]) -> str:
        return str(self.rows[int(match[0])])


def mentioned(*options: Names) -> list[str]:
    """Every name that these options may mean, before the file's columns are known."""
    texts = [text for names in options for text in names or ()]
    return [name for text in texts for name in {text, *text.split(",")} if name.strip()]


def resolve(texts: Names, source: Source) -> list[str]:
    """The columns that an option names. Commas separate names, unless a column has them."""
    find = Matcher(source.columns)
    names = [
        name for text in texts or () for name in (text.split(",") if find(text) < 0 else [text])
    ]
    return list(dict.fromkeys(find_columns([name for name in names if name.strip()], source)))


def find_columns(names: Sequence[str], source: Source) -> list[str]:
    try:
        return [source.columns[j] for j in locate(names, source.columns)]
    except ValueError as error:
        has = "" if "Did you" in str(error) else f" It has {listing(source.columns)}."
        raise ValueError(f"{source.name}: {error}{has}") from None


def is_large(source: Source, names: list[str]) -> bool:
    return (source.n_rows or 0) * len(set(names)) > MEMORY_CELLS


def each_batch(reader: Reader, names: list[str]) -> Iterator[Batch]:
    with progress("Reading") as advance:
        for batch in reader.source.batches(list(dict.fromkeys(names))):
            yield reader.prepare(batch)
            advance(reader.source.progress())


def with_targets(batch: Batch, targets: list[str]) -> np.ndarray:
    return np.all([batch[name].values.is_not_null().to_numpy() for name in targets], axis=0)


def read_all(reader: Reader, names: list[str], targets: list[str], sampled: bool) -> Batch:
    """The rows that have all their targets; if `sampled`, some from all over the file."""
    source, batches = reader.source, []
    for batch in each_batch(reader, names):
        if sampled:
            share = min(SAMPLE_ROWS, SAMPLE_CELLS / len(source.columns)) / (source.n_rows or 1)
            chosen = batch[names[0]].rows * GOLDEN_RATIO % 1 < share
            batch = {name: cells.filter(chosen) for name, cells in batch.items()}
        batches.append(batch)
    cells = {name: Cells.join([batch[name] for batch in batches]) for name in batches[0]}
    known = with_targets(cells, targets)
    if not known.any():
        raise ValueError(f"No row of {reader.source.name} has a value for {listing(targets)}.")
    if not known.all():
        first = cells[targets[0]].rows[known.argmin()]
        skipped = count((~known).sum(), "sampled row" if sampled else "row")
        note(f"Skipped {skipped} without a target, first row {first}.")
        cells = {name: column.filter(known) for name, column in cells.items()}
    for name in targets:
        if (kind := kind_of(cells[name])) not in ("number", "boolean"):
            what = "text" if kind == "category" else "dates"
            raise ValueError(
                f"The target {name!r} holds {what}, such as {cells[name].text[0][:60]!r} in row "
                f"{cells[name].rows[0]}. A target must hold numbers."
            )
    return cells


def assemble(
    reader: Reader, cells: Batch, X: pl.DataFrame, targets: dict[str, str], roles: dict[str, str]
) -> Dataset:
    """Add the targets, under the names that map to their columns, and the columns with a role."""

    def read(name: str, kind: str, role: str) -> pl.Series:
        series = reader.read(cells, {name: kind})[name]
        if series.has_nulls():
            row = cells[name].rows[series.is_null().arg_max()]
            raise ValueError(f"The {role} column {name!r} has no value in row {row}.")
        return series

    y = {name: read(at, kind_of(cells[at]), "target") for name, at in targets.items()}
    rows = next(iter(cells.values())).rows
    data = Dataset(X, pl.DataFrame(y).cast(pl.Float64), rows, roles=roles)
    if name := roles.get("weight"):
        data = replace(data, weights=read(name, "number", "weight").to_numpy())
        with data.naming_file_rows():
            read_observations(data.y, sample_weight=data.weights)
    if name := roles.get("group"):
        labels = read(name, "category", "group").alias("").cast(pl.String).str.to_lowercase()
        data = replace(data, groups=read_groups(labels, len(data)))
    if name := roles.get("time"):
        kind = kind_of(cells[name])
        if (
            kind != "number"
            and not cells[name].text.str.contains(r"^\d{4}-(\d\d|Q\d|W\d\d)$").all()
        ):
            kind = "date"  # months, quarters and weeks sort rightly as text
        times = read(name, kind, "time").alias("")
        ranks = (times.cast(pl.String) if kind == "category" else times).rank("dense").to_numpy()
        data = replace(data, times=ranks)[np.argsort(ranks, kind="stable")]
    return data


class Features:
    """Reads a file's columns as a model's schema says, and counts the unseen categories."""

    def __init__(self, model: Any, source: Source, reading: Reading) -> None:
        self.schema: Schema = model.schema_
        self.reader = Reader(source, reading, fit_record(model).get("spelling"))
        self.unseen: Counter[str] = Counter()
        names = [column.name for column in self.schema.columns]
        by_position = not self.schema.named and not set(names) & set(source.columns)
        if by_position and len(names) != len(source.columns):
            raise ValueError(
                f"The model was fitted without column names. Give it a file of exactly "
                f"{count(len(names), 'column')}, or name them {listing(names, 3)}."
            )
        self.columns = source.columns if by_position else find_columns(names, source)
        self.kinds = {at: c.kind for at, c in zip(self.columns, self.schema.columns, strict=True)}

    def read(self, batch: Batch) -> pl.DataFrame:
        fitted = dict(zip(self.columns, self.schema.columns, strict=True))
        zones = {at: column.zone for at, column in fitted.items()}
        columns = self.reader.read(batch, self.kinds, zones)
        X = pl.DataFrame([columns[at].alias(column.name) for at, column in fitted.items()])
        if categories := tuple(c for c in self.schema.columns if c.kind == "category"):
            self.unseen.update(Schema(categories, True).count_unseen(X))
        for at, column in fitted.items():
            if len(X) > 9 and columns[at].null_count() == len(X) and column.name not in self.unseen:
                note(
                    f"Column {at!r} is empty from row {batch[at].rows[0]} to {batch[at].rows[-1]}."
                )
                self.unseen[column.name] = 0
        return X

    def report_unseen(self) -> None:
        for name, number in self.unseen.items():
            if number:
                note(
                    f"Column {name!r}: {count(number, 'row')} with a category not seen in fitting."
                )


def load_model(path: Path) -> Any:
    model = load(path)
    if not isinstance(model, DensityEstimator):
        raise ValueError(f"{path} holds a {type(model).__name__}, which only Python can use.")
    return model


def fit_record(model: Any) -> dict[str, Any]:
    """What `condflow fit` noted. A model that was fitted in Python has none."""
    return getattr(model, "fit_record_", {})


@contextmanager
def open_features(
    model: Any, path: Path, reading: Reading, more: Sequence[str] = ()
) -> Iterator[Features]:
    columns = model.schema_.columns
    if any({"Total", "total", "TOTAL"}.intersection(column.levels) for column in columns):
        reading = replace(reading, keep_totals=True)
    wanted = [*(column.name for column in columns), *more]
    with open_source(path, reading, wanted) as source:
        features = Features(model, source, reading)
        with closing(read_again(path, reading, wanted, features.columns)) as again:
            features.reader.look_ahead(again, features.kinds)
            yield features
        features.report_unseen()


def read_known(model: Any, path: Path, reading: Reading, weight: str | None) -> Dataset:
    """Rows with their targets, and with those of the fit's other roles that the file has."""
    with open_features(model, path, reading, model.target_names_) as features:
        source, names = features.reader.source, model.target_names_
        targets = dict(zip(names, find_columns(names, source), strict=True))
        roles = {"weight": find_columns([weight], source)[0]} if weight else {}
        for role, name in fit_record(model).get("roles", {}).items():
            if (index := Matcher(source.columns)(name)) >= 0:
                roles.setdefault(role, source.columns[index])
            elif role not in roles:
                note(f"The {role} column {name!r} is absent, so the scores do without it.")
        wanted = [*features.columns, *targets.values(), *roles.values()]
        sampled = is_large(source, wanted) or source.n_rows == fit_record(model).get("sampled", 0)
        if sampled:
            note(f"The file has {source.n_rows:,} rows, so a sample of them is scored.")
        cells = read_all(features.reader, wanted, list(targets.values()), sampled)
        return assemble(features.reader, cells, features.read(cells), targets, roles)

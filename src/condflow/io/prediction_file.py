"""Reads a file for a fitted model: the columns that it expects, as the kinds that it knows."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from condflow.data.exposures import check_exposures
from condflow.data.schema import Schema
from condflow.data.values import Matcher, count, listing
from condflow.io.dataset import Dataset, assemble, find_columns, is_large, read_all
from condflow.io.options import ReadOptions
from condflow.io.raw import Batch, Source
from condflow.io.reader import Reader, kind_of
from condflow.io.sources import open_source

MIN_EMPTY_ROWS = 10  # a column that is empty in a smaller batch is not worth a remark


class FeatureReader:
    """Reads a file's columns as a model's schema says, and counts the unseen categories."""

    def __init__(self, model: Any, source: Source, options: ReadOptions) -> None:
        self.schema: Schema = model.schema_
        self.reader = Reader(source, options, fit_record(model).get("spelling", {}))
        self.exposure: int | None = getattr(model, "exposure_", None)
        self.unseen: Counter[str] = Counter()
        names = [column.name for column in self.schema.columns]
        by_position = not self.schema.named and not set(names) & set(source.columns)
        if by_position and len(names) != len(source.columns):
            raise ValueError(
                f"The model was fitted without column names. Give it a file of exactly "
                f"{count(len(names), 'column')}, or name them {listing(names, 3)}."
            )
        # A column that was empty in fitting is not read, so it may hold anything or be absent.
        empty = _empty_in_fitting(model)
        used = [j for j, name in enumerate(names) if name not in empty]
        if by_position:
            found = [source.columns[j] for j in used]
        else:
            found = find_columns([names[j] for j in used], source)
        self.fitted = {at: self.schema.columns[j] for at, j in zip(found, used, strict=True)}
        self.kinds = {at: column.kind for at, column in self.fitted.items()}
        self.columns = found or source.columns[:1]  # it takes one to count the rows

    def read(self, batch: Batch) -> pl.DataFrame:
        zones = {at: column.zone for at, column in self.fitted.items()}
        columns = self.reader.read(batch, self.kinds, zones)
        named = {column.name: columns[at] for at, column in self.fitted.items()}
        nothing = pl.Series(dtype=pl.Float64).clear(len(batch[self.columns[0]].rows))
        X = pl.DataFrame([named.get(c.name, nothing).alias(c.name) for c in self.schema.columns])
        if self.exposure is not None:
            exposures = X.to_series(self.exposure)
            check_exposures(
                exposures.name, exposures.to_numpy(), numbers=batch[self.columns[0]].rows
            )
        if categories := tuple(c for c in self.schema.columns if c.kind == "category"):
            self.unseen.update(Schema(categories, True).count_unseen(X))
        for at, column in self.fitted.items():
            rows, empty = batch[at].rows, columns[at].null_count() == len(X) >= MIN_EMPTY_ROWS
            if empty and column.name not in self.unseen:
                self.reader.options.remark(
                    f"Column {at!r} is empty from row {rows[0]} to {rows[-1]}."
                )
                self.unseen[column.name] = 0
        return X


def fit_record(model: Any) -> dict[str, Any]:
    """What `condflow fit` noted. A model that was fitted in Python has none."""
    return getattr(model, "fit_record_", {})


def _empty_in_fitting(model: Any) -> set[str]:
    """By the schema, or by the record of a stored model whose schema does not say."""
    record = fit_record(model)
    noted = {c["name"] for c in record.get("columns", ()) if c.get("missing") == record["rows"]}
    return noted | {c.name for c in model.schema_.columns if c.empty}


@contextmanager
def open_features(
    model: Any, path: Path, options: ReadOptions, more: Sequence[str] = ()
) -> Iterator[FeatureReader]:
    columns = model.schema_.columns
    if any({"Total", "total", "TOTAL"}.intersection(column.levels) for column in columns):
        options = replace(options, keep_totals=True)
    fitted = fit_record(model).get("spelling", {}).get("missing", ())
    if remembered := [text for text in fitted if text not in options.missing]:
        options.remark(f"As in fitting, --missing applies to {listing(remembered)}.")
        options = replace(options, missing=[*options.missing, *remembered])
    wanted = [*(column.name for column in columns), *more]

    def second_pass(names: list[str]) -> Generator[Batch]:
        """The file once more, without remarks. A pipe cannot be read twice, and gives nothing."""
        if str(path) != "-" and (path.is_file() or path.is_dir()):
            with open_source(path, replace(options, remark=lambda text: None), wanted) as source:
                yield from source.batches(names)

    with open_source(path, options, wanted) as source:
        features = FeatureReader(model, source, options)
        with closing(second_pass(features.columns)) as again:
            features.reader.look_ahead(again, features.kinds)
            yield features
    features.reader.remark_on_unreadable()
    for name, n in features.unseen.items():
        if n:
            options.remark(
                f"Column {name!r}: {count(n, 'row')} with a category not seen in fitting."
            )


def read_known(
    model: Any, path: Path, options: ReadOptions, weight: str | None, extra: Sequence[str] = ()
) -> Dataset:
    """Rows with their targets, the fit's other roles that the file has, and the `extra` columns."""
    with open_features(model, path, options, model.target_names_) as features:
        source, names = features.reader.source, model.target_names_
        targets = dict(zip(names, find_columns(names, source), strict=True))
        more = dict(zip(extra, find_columns(extra, source), strict=True))
        roles: dict[str, Any] = {"weight": find_columns([weight], source)[0]} if weight else {}
        for role, name in fit_record(model).get("roles", {}).items():
            if not isinstance(name, str):  # one limit for all rows
                roles[role] = name
            elif (index := Matcher(source.columns)(name)) >= 0:
                roles.setdefault(role, source.columns[index])
            elif role not in roles:
                options.remark(
                    f"The {role} column {name!r} is absent, so the scores do without it."
                )
        special = [name for name in roles.values() if isinstance(name, str)]
        wanted = [*features.columns, *targets.values(), *special, *more.values()]
        sampled = is_large(source, wanted) or source.n_rows == fit_record(model).get("sampled", 0)
        if sampled:
            options.remark(f"The file has {source.n_rows:,} rows, so a sample of them is scored.")
        cells = read_all(features.reader, wanted, list(targets.values()), sampled)
        data = assemble(features.reader, cells, features.read(cells), targets, roles)
        if not more:
            return data
        kinds = {at: features.kinds.get(at) or kind_of(cells[at]) for at in more.values()}
        zones = {at: column.zone for at, column in features.fitted.items()}
        columns = features.reader.read(cells, kinds, zones)
        table = pl.DataFrame([columns[at].alias(name) for name, at in more.items()])
        order = np.searchsorted(cells[wanted[0]].rows, data.rows)  # `data` may be sorted by time
        return replace(data, extra=table[order])

"""Reads a file to learn from, and decides which columns are features, and of what kind."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from condflow.data.schema import check_width
from condflow.data.values import Matcher, count
from condflow.io import dataset
from condflow.io.dataset import Dataset, find_columns, mentioned, resolve
from condflow.io.incomplete import CENSORING, TRUNCATION
from condflow.io.layout import TOTALS_LEFT_OUT
from condflow.io.options import ReadOptions, Roles
from condflow.io.raw import RawColumn, Source
from condflow.io.reader import Reader, kind_of
from condflow.io.sources import open_source

AS_CATEGORIES = "read the column with --categorical, "
IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key|no|nr|num|number|code|index|idx)\.?|(id|key)[\W_].*|#"
    r"|row_?names?|unnamed: \d+|column \d+|__index_level_\d+__)|.*(ID|[a-z]Id|[a-z]No)"
)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
TIMELINE = re.compile(r".*(year|quarter|month|week|day|date|hour|minute|time|period).*|age|t", re.I)
SERIAL_DATES = 36_526, 49_310  # 2000 to 2035, as a spreadsheet counts days
MIN_DISTINCT = 10  # fewer values are no evidence of an identifier, a code or a date
MIN_SUM_ROWS = 6  # among fewer rows, the last may be the others' sum by chance
UNIQUE_SHARE = 0.95  # of an identifier's values, at least this share are distinct
COUNTING_SHARE = 0.8  # a row counter rises by one in at least this share of the rows


@dataclass
class TrainingFile:
    data: Dataset
    others: dict[str, str]  # the other columns, each with its role or the reason to leave it out
    reader: Reader
    kinds: dict[str, str]  # of the features and the targets
    sampled: bool  # the file is too large for memory, and `data` is a sample
    n_rows: int
    constraints: dict[str, Any]  # the networks' settings that name columns

    def all_rows(self) -> Iterator[pl.DataFrame]:
        """The whole of a sampled file, batch by batch, read as the sample was."""
        kinds = self.kinds | dict.fromkeys(self.data.roles.values(), "number")
        hints, targets = dict.fromkeys(self.data.X.columns, AS_CATEGORIES), self.data.y.columns
        self.n_rows = 0
        for batch in dataset.each_batch(self.reader, list(kinds)):
            known = dataset.with_targets(self.reader, batch, targets)
            batch = {name: cells.filter(known) for name, cells in batch.items()}
            self.n_rows += int(known.sum())
            if known.any():
                yield pl.DataFrame(self.reader.read(batch, kinds, hints=hints))
        self.reader.remark_on_unreadable()
        if skipped := (self.reader.source.n_rows or 0) - self.n_rows:
            self.reader.options.remark(
                f"In the whole file, skipped {count(skipped, 'row')} without a target."
            )


def read_training(
    path: Path, options: ReadOptions, roles: Roles, can_sample: bool = True
) -> TrainingFile:
    with open_source(path, options, mentioned(roles.target, roles.features)) as source:
        reader = Reader(source, options)
        targets, chosen, dropped, categorical = (
            resolve(names, source)
            for names in (roles.target, roles.features, roles.drop, roles.categorical)
        )
        special, constants = _special_columns(roles, source)
        constrained, constraints = _constraints(roles, source)
        if both := set(constrained) & {*dropped, *categorical}:
            raise ValueError(
                f"{min(both)!r} is an exposure or a monotone column, so it cannot be dropped or "
                "read as categories."
            )
        chosen += [name for name in constrained if chosen and name not in chosen]
        if not targets:
            raise ValueError("--target names no column.")
        if twice := set(targets) & {
            *chosen,
            *dropped,
            *categorical,
            *constrained,
            *special.values(),
        }:
            raise ValueError(f"The target {min(twice)!r} cannot have another role as well.")
        others = dict.fromkeys(targets, "target") | dict.fromkeys(dropped, "left out: as asked")
        named = {*chosen, *constrained}
        others |= {at: role for role, at in special.items() if role != "time" and at not in named}
        features = [name for name in chosen or source.columns if name not in others]
        check_width(len(features))
        wanted = [*targets, *features, *special.values()]
        sampled = dataset.is_large(source, wanted)
        if sampled and (roles.time or roles.group or not can_sample):
            raise ValueError(
                f"{source.name} has over {dataset.MEMORY_CELLS:,} cells to read. Only a network "
                "with no --time or --group can learn from so many. Use fewer rows or columns."
            )
        if sampled and (constraints or {*special, *constants} & {*CENSORING, *TRUNCATION}):
            raise ValueError(
                f"{source.name} has over {dataset.MEMORY_CELLS:,} cells to read, which is too many "
                "for an exposure, monotone columns, censoring or truncation. Use fewer rows."
            )
        cells = dataset.read_all(reader, wanted, targets, sampled)

    for name in set(features) - {*named, *categorical}:
        if name == special.get("time"):
            if kind_of(cells[name]) == "category":  # later labels would all be unseen
                others[name] = "time"
        elif why := _why_useless(cells[name]):
            others[name] = f"left out: {why}"
    features = [name for name in features if name not in others]
    blank = [f"column {j + 1}" for j in range(len(source.columns))]
    others = {name: others[name] for name in source.columns if name in others}
    others = {n: why for n, why in others.items() if not (why.endswith("empty") and n in blank)}
    if not features:
        why = "; ".join(f"{name!r}: {reason}" for name, reason in list(others.items())[:6])
        raise ValueError(f"No column is left to predict from ({why}). Name some with --features.")

    # The targets are read too, since they may show how the features are spelled.
    kinds = {n: "category" if n in categorical else kind_of(cells[n]) for n in features}
    kinds |= {name: kind_of(cells[name], target=True) for name in targets}
    columns = reader.read(cells, kinds, hints=dict.fromkeys(features, AS_CATEGORIES))
    reader.remark_on_unreadable()
    for name in features:
        if kinds[name] == "category" and name not in categorical and not sampled:
            columns[name] = _merge_cases(columns[name], options.remark)
        elif columns[name].dtype.is_float():
            _remark_on_numbers(columns[name], options.remark)
    X = pl.DataFrame([columns[name] for name in features])
    data = dataset.assemble(reader, cells, X, {name: name for name in targets}, special | constants)
    if not options.keep_totals and _ends_in_sum(data):
        last = data.rows.argmax()
        options.remark(TOTALS_LEFT_OUT.format(data.rows[last]))
        data = data[np.delete(np.arange(len(data)), last)]
    if sampled:
        options.remark(
            f"The columns and the check go by a sample of the file's {source.n_rows:,} rows."
        )
    return TrainingFile(data, others, reader, kinds, sampled, len(data), constraints)


def _special_columns(roles: Roles, source: Source) -> tuple[dict[str, str], dict[str, float]]:
    """The column of each role that has one, and the limits that were given as numbers."""
    columns, constants = {}, {}
    for role in ("weight", "time", "group", *CENSORING, *TRUNCATION):
        if not (name := getattr(roles, role.replace("-", "_"))):
            continue
        if role in TRUNCATION and NUMBER.fullmatch(name) and Matcher(source.columns)(name) < 0:
            constants[role] = float(name)
        else:
            columns[role] = find_columns([name], source)[0]
    return columns, constants


def _constraints(roles: Roles, source: Source) -> tuple[list[str], dict[str, Any]]:
    """The exposure and the monotone columns, and the settings that say so."""
    rising, falling = resolve(roles.increasing, source), resolve(roles.decreasing, source)
    if both := set(rising) & set(falling):
        raise ValueError(f"{min(both)!r} cannot be both --increasing and --decreasing.")
    signs = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    settings: dict[str, Any] = {"monotonic_cst": signs} if signs else {}
    exposures = find_columns([roles.exposure], source) if roles.exposure else []
    return [*signs, *exposures], settings | dict(zip(["exposure"], exposures, strict=False))


def _ends_in_sum(data: Dataset) -> bool:
    """Whether the last row's targets are the sums of all the others."""
    y = data.y.to_numpy()[np.argsort(data.rows)]
    sums = np.allclose(y[-1], y[:-1].sum(axis=0), rtol=1e-4, atol=0)
    return sums and len(y) >= MIN_SUM_ROWS and bool((abs(y[-1]) > abs(y[:-1]).max(axis=0)).all())


def _why_useless(cells: RawColumn) -> str | None:
    """Why a column can tell nothing about a new row, if that is so."""
    text = cells.text.drop_nulls()
    distinct = text.n_unique()
    if distinct < 2 and cells.values.is_null().all():
        return "it is empty"
    if distinct < 2 and not cells.text.has_nulls():
        return "it never varies"
    if len(text) < MIN_DISTINCT or distinct < UNIQUE_SHARE * len(text):
        return None
    suffix = r"\.0+$|\p{L}$" if IDENTIFIER.fullmatch(cells.name) else r"\.0+$"  # 1001A has no unit
    kind, whole = kind_of(cells), text.str.replace(suffix, "").cast(pl.Int128, strict=False)
    if kind == "number" and whole.null_count() < 0.5 * len(whole):
        counts_rows = (whole.diff() == 1).sum() > COUNTING_SHARE * len(whole)
        if IDENTIFIER.fullmatch(cells.name) or (counts_rows and not TIMELINE.fullmatch(cells.name)):
            kind = "category"
    return "it only identifies a row" if kind == "category" else None


def _remark_on_numbers(series: pl.Series, remark: Callable[[str], None]) -> None:
    """Point out whole numbers that may be dates or labels. They are still read as numbers."""
    known = series.alias("").drop_nulls()
    if known.n_unique() < MIN_DISTINCT or (known != known.round()).any():
        return
    if known.is_between(*SERIAL_DATES).all():
        remark(
            f"Column {series.name!r} was read as numbers. If they are dates, format them as dates."
        )
    elif re.fullmatch(r"(?i:.*[\W_](id|code)|zip.*|post.*code)|.*[a-z]I[Dd]", series.name):
        remark(
            f"Column {series.name!r} was read as numbers. If they are labels, use --categorical."
        )


def _merge_cases(categories: pl.Series, remark: Callable[[str], None]) -> pl.Series:
    """Give categories that differ only in letter case their most frequent spelling."""
    name = categories.name
    text = categories.alias("text").cast(pl.String)
    usual = (
        text.drop_nulls()
        .value_counts()
        .sort("count", "text", descending=[True, False])
        .with_columns(usual=pl.col("text").first().over(pl.col("text").str.to_lowercase()))
        .filter(pl.col("text") != pl.col("usual"))
    )
    if usual.is_empty():
        return categories
    rare, _, common = usual.row(0)
    remark(
        f"Column {name!r}: {count(len(usual), 'spelling')} merged, such as {rare!r} with "
        f"{common!r}. --categorical keeps them apart."
    )
    return text.replace(usual["text"], usual["usual"]).cast(pl.Categorical).alias(name)

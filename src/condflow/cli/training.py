"""A file to learn from: which columns are features, and of what kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from condflow.cli import datasets
from condflow.cli.datasets import Dataset, find_columns, mentioned, resolve
from condflow.cli.options import Reading, Roles
from condflow.cli.reader import Reader, kind_of, merge_cases, remark_on_numbers, why_useless
from condflow.cli.sources import TOTALS_LEFT_OUT, open_source
from condflow.cli.terminal import count, note
from condflow.data.schema import check_width

AS_CATEGORIES = "read the column with --categorical, "


@dataclass
class Training:
    data: Dataset
    others: dict[str, str]  # why each column that is no feature is not one
    reader: Reader
    kinds: dict[str, str]  # of the features and the targets
    sampled: bool  # the file is too large for memory, and `data` is a sample
    n_rows: int

    def all_rows(self) -> Iterator[pl.DataFrame]:
        """The whole of a sampled file, batch by batch, read as the sample was."""
        kinds = self.kinds | dict.fromkeys(self.data.roles.values(), "number")
        hints, targets = dict.fromkeys(self.data.X.columns, AS_CATEGORIES), self.data.y.columns
        self.n_rows = 0
        for batch in datasets.each_batch(self.reader, list(kinds)):
            known = datasets.with_targets(batch, targets)
            batch = {name: cells.filter(known) for name, cells in batch.items()}
            self.n_rows += int(known.sum())
            if known.any():
                yield pl.DataFrame(self.reader.read(batch, kinds, hints=hints))
        if skipped := (self.reader.source.n_rows or 0) - self.n_rows:
            note(f"In the whole file, skipped {count(skipped, 'row')} without a target.")


def read_training(path: Path, reading: Reading, roles: Roles, can_sample: bool = True) -> Training:
    with open_source(path, reading, mentioned(roles.target, roles.features)) as source:
        reader = Reader(source, reading)
        targets, chosen, dropped, categorical = (
            resolve(names, source)
            for names in (roles.target, roles.features, roles.drop, roles.categorical)
        )
        special = {
            role: find_columns([name], source)[0]
            for role in ("weight", "time", "group")
            if (name := getattr(roles, role))
        }
        if not targets:
            raise ValueError("--target names no column.")
        if twice := set(targets) & {*chosen, *dropped, *categorical, *special.values()}:
            raise ValueError(f"The target {min(twice)!r} cannot have another role as well.")
        others = dict.fromkeys(targets, "target") | dict.fromkeys(dropped, "left out: as asked")
        others |= {at: role for role, at in special.items() if role != "time" and at not in chosen}
        features = [name for name in chosen or source.columns if name not in others]
        check_width(len(features))
        wanted = [*targets, *features, *special.values()]
        sampled = datasets.is_large(source, wanted)
        if sampled and (roles.time or roles.group or not can_sample):
            raise ValueError(
                f"{source.name} has over {datasets.MEMORY_CELLS:,} cells to read. Only a network "
                "with no --time or --group can learn from so many. Use fewer rows or columns."
            )
        cells = datasets.read_all(reader, wanted, targets, sampled)

    for name in set(features) - {*chosen, *categorical}:
        if name == special.get("time"):
            if kind_of(cells[name]) == "category":  # later labels would all be unseen
                others[name] = "time"
        elif why := why_useless(cells[name]):
            others[name] = f"left out: {why}"
    features = [name for name in features if name not in others]
    blank = [f"column {j + 1}" for j in range(len(source.columns))]
    others = {name: others[name] for name in source.columns if name in others}
    others = {n: why for n, why in others.items() if not (why.endswith("empty") and n in blank)}
    if not features:
        why = "; ".join(f"{name!r}: {reason}" for name, reason in list(others.items())[:6])
        raise ValueError(f"No column is left to predict from ({why}). Name some with --features.")

    # The targets are read too, since they may show how the features are spelled.
    kinds = {n: "category" if n in categorical else kind_of(cells[n]) for n in features + targets}
    columns = reader.read(cells, kinds, hints=dict.fromkeys(features, AS_CATEGORIES))
    for name in features:
        if kinds[name] == "category" and name not in categorical and not sampled:
            columns[name] = merge_cases(columns[name])
        elif columns[name].dtype.is_float():
            remark_on_numbers(columns[name])
    X = pl.DataFrame([columns[name] for name in features])
    data = datasets.assemble(reader, cells, X, {name: name for name in targets}, special)
    if not reading.keep_totals and _ends_in_sum(data):
        last = data.rows.argmax()
        note(TOTALS_LEFT_OUT.format(data.rows[last]))
        data = data[np.delete(np.arange(len(data)), last)]
    if sampled:
        note(f"The columns and the check go by a sample of the file's {source.n_rows:,} rows.")
    return Training(data, others, reader, kinds, sampled, len(data))


def _ends_in_sum(data: Dataset) -> bool:
    y = data.y.to_numpy()[np.argsort(data.rows)]
    sums = np.allclose(y[-1], y[:-1].sum(axis=0), rtol=1e-4, atol=0)
    return sums and len(y) > 5 and bool((abs(y[-1]) > abs(y[:-1]).max(axis=0)).all())

"""Parquet files that do not fit in memory, as a sample and shuffled chunks of the other rows."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from condflow.numerics.arrays import Floats
from condflow.tables.examples import Examples, Stream
from condflow.tables.outcomes import Outcomes, read_outcomes
from condflow.tables.schema import Schema
from condflow.tables.strays import pull_in_strays
from condflow.tables.target import TargetSpace
from condflow.tables.values import locate

CHUNK_ROWS, CHUNK_CELLS = 250_000, 8_000_000  # what is in memory at once: the lesser
ODD_ROWS = 20  # from each chunk, that the sample's kind of target would rule out

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


class Read(NamedTuple):
    schema: Schema
    columns: Floats
    outcomes: Outcomes


def _files(paths: Paths) -> list[Path]:
    """A folder stands for its Parquet files, so that checksums and markers do no harm."""
    listed = [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))
    return [file for path in listed for file in sorted(path.rglob("[!._]*.parquet")) or [path]]


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).split("hint:")[0].strip(" ,\n")
        raise ValueError(
            f"Cannot read the files as Parquet with one set of columns: {cause}"
        ) from None


@contextmanager
def _counting_from(start: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Counting from row {start:,}: {error}" if start else error) from None


class ParquetRows:
    """Two passes read the files. The second deals the rows out at random to files in `scratch`,
    so that no order in the source reaches the training."""

    def __init__(
        self,
        paths: Paths,
        targets: Sequence[str],
        features: Sequence[str] | None,
        weight: str | None,
        scratch: Path,
        rng: np.random.Generator,
    ) -> None:
        self.frame = pl.scan_parquet(
            _files(paths),
            glob=False,
            hive_partitioning=True,
            cast_options=pl.ScanCastOptions(
                integer_cast=["upcast", "allow-float"], float_cast="upcast"
            ),
        )
        with _readable():
            names = self.frame.collect_schema().names()
            self.n_rows = int(self.frame.select(pl.len()).collect().item())

        def found(wanted: Sequence[str]) -> list[str]:
            wanted = [wanted] if isinstance(wanted, str) else wanted
            return [names[index] for index in locate(wanted, names)]

        self.targets, self.weight = found(targets), found([weight] if weight else [])
        # pandas stores an index under such a name, and reads it back as no column.
        others = [name for name in names if not re.fullmatch(r"__index_level_\d+__", name)]
        others = [name for name in others if name not in (*self.targets, *self.weight)]
        self.features = others if features is None else found(features)
        if twice := set(self.targets) & set(self.features):
            raise ValueError(f"The target {min(twice)!r} cannot be a feature as well.")
        self.used = list(dict.fromkeys([*self.features, *self.targets, *self.weight]))
        self.size = min(CHUNK_ROWS, CHUNK_CELLS // len(self.used))
        self.piles = [scratch / str(pile) for pile in range(math.ceil(self.n_rows / self.size) - 1)]
        self.rng, self.seed, self.n_piled = rng, int(rng.integers(2**63)), 0

    def sample(self, target: object) -> Read:
        """The sample, which includes rows that contradict a guess made from the rest of it."""
        parts = []
        for start, batch, pile in self._batches():
            with _counting_from(start):  # here, an error can name the row in the files
                self._outcomes(batch)
            parts.append(batch.filter(pile == 0))
        chosen = pl.concat(parts)
        self.schema = Schema.infer(chosen.select(self.features))
        if not self.piles:
            return Read(self.schema, *self._unpack(self._pack(chosen)))
        packed = [self._pack(chosen)]
        space = TargetSpace.fit(target, self._unpack(packed[0])[1])
        for start, batch, pile in self._batches():
            with _counting_from(start):
                rows = self._pack(batch)
            odd = (pile > 0) & space.rules_out(rows[:, len(self.features) : -1])
            odd = self.rng.permutation(np.flatnonzero(odd))[:ODD_ROWS]
            packed.append(rows[odd])
            pile[odd] = 0
            order = np.argsort(pile, kind="stable")
            ends = np.searchsorted(pile[order], np.arange(1, len(self.piles) + 1))
            for path, dealt in zip(self.piles, np.split(rows[order], ends)[1:], strict=True):
                with path.open("ab") as file:
                    dealt.tofile(file)
                self.n_piled += len(dealt)
        return Read(self.schema, *self._unpack(np.vstack(packed)))

    def rest(self, space: TargetSpace) -> Stream | None:
        def chunks() -> Iterator[Examples]:
            for pile in self.rng.permutation(len(self.piles)):
                rows = np.fromfile(self.piles[pile]).reshape(
                    -1, len(self.features) + len(self.targets) + 1
                )
                if rows[:, -1].any():
                    columns, outcomes = self._unpack(rows)
                    yield Examples.of(columns, pull_in_strays(outcomes, warn=False), space)

        return Stream(chunks, self.n_piled) if self.n_piled else None

    def _batches(self) -> Iterator[tuple[int, pl.DataFrame, np.ndarray]]:
        """Each batch's first row, its columns, and its rows' piles: 0 is the sample."""
        rng, frame = np.random.default_rng(self.seed), self.frame.select(self.used)
        for start in range(0, max(self.n_rows, 1), self.size):
            with _readable():
                batch = frame.slice(start, self.size).collect()
            yield start, batch, rng.integers(len(self.piles) + 1, size=len(batch))

    def _outcomes(self, batch: pl.DataFrame) -> Outcomes:
        weights = batch[self.weight[0]] if self.weight else None
        if weights is not None and (weights.to_numpy() == 0).all():  # other batches count
            return replace(read_outcomes(batch.select(self.targets)), weights=np.zeros(len(batch)))
        return read_outcomes(batch.select(self.targets), sample_weight=weights)

    def _pack(self, batch: pl.DataFrame) -> Floats:
        outcomes = self._outcomes(batch)
        return np.column_stack([self.schema.read(batch), outcomes.y, outcomes.weights])

    def _unpack(self, rows: Floats) -> tuple[Floats, Outcomes]:
        columns, y = np.split(rows[:, :-1], [len(self.features)], axis=1)
        return columns, Outcomes(y, y, rows[:, -1], tuple(self.targets))

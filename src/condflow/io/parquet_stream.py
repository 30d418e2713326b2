"""Parquet files that do not fit in memory, as a sample and shuffled chunks of the other rows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from condflow.data.examples import Examples, Stream
from condflow.data.observations import Observations, read_observations
from condflow.data.schema import MAX_LEVELS, Schema, check_width
from condflow.data.values import locate
from condflow.features.encoding import MAX_INDICATORS, MAX_TOTAL_INDICATORS
from condflow.io.parquet import ParquetFiles, Paths
from condflow.numerics.arrays import Floats
from condflow.targets.outliers import clip_outliers
from condflow.targets.target import TargetSpace

# What is in memory at once: the least of these. A category's indicators count as inputs.
CHUNK_ROWS, CHUNK_CELLS, CHUNK_INPUTS = 250_000, 8_000_000, 50_000_000
ODD_ROWS = 20  # from each batch, that the sample's kind of target would rule out


class Read(NamedTuple):
    schema: Schema
    columns: Floats
    observations: Observations


@contextmanager
def _counting_from(start: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Counting from row {start:,}: {error}" if start else error) from None


def _columns(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    return pl.DataFrame([frame[name] for name in names])  # `select` takes some names for patterns


class ParquetRows:
    """One pass draws the sample, and one finds all levels of the categories. The last deals the
    other rows out at random to files in `scratch`, so that no order reaches the training."""

    def __init__(
        self,
        paths: Paths,
        targets: Sequence[str],
        features: Sequence[str] | None,
        weight: str | None,
        scratch: Path,
        rng: np.random.Generator,
    ) -> None:
        self.files = files = ParquetFiles(paths)
        if not files.n_rows:
            raise ValueError("The Parquet files have no rows.")

        def found(wanted: Sequence[str]) -> list[str]:
            wanted = [wanted] if isinstance(wanted, str) else wanted
            return [files.columns[index] for index in locate(wanted, files.columns)]

        self.targets, self.weight = found(targets), found([weight] if weight else [])
        taken = {*self.targets, *self.weight, *files.index}
        others = [name for name in files.columns if name not in taken]
        self.features = others if features is None else found(features)
        if not (self.features and self.targets):
            raise ValueError("A fit needs at least one feature and one target.")
        [(name, count)] = Counter([*self.features, *self.targets]).most_common(1)
        if count > 1:
            raise ValueError(f"The column {name!r} is named twice among the targets and features.")
        check_width(len(self.features))
        self.used = list(dict.fromkeys([*self.features, *self.targets, *self.weight]))
        self.size = min(CHUNK_ROWS, CHUNK_CELLS // len(self.used))
        self.scratch, self.rng, self.seed = scratch, rng, int(rng.integers(2**63))
        self.piles: list[Path] = []
        self.n_piled = 0

    def sample(self, target: object) -> Read:
        """The sample, which includes rows that contradict a guess made from the rest of it."""
        chosen, numbers, lots = self._draw(math.ceil(self.files.n_rows / self.size))
        self.schema = Schema.infer(_columns(chosen, self.features))
        if len(chosen) < self.files.n_rows:
            self.schema = self._with_all_levels(self.schema)
        indicators = sum(min(len(column.levels), MAX_INDICATORS) for column in self.schema.columns)
        n_inputs = len(self.features) + min(indicators, MAX_TOTAL_INDICATORS)
        n_shares = math.ceil(self.files.n_rows / min(self.size, CHUNK_INPUTS // n_inputs))
        self.piles = [self.scratch / str(pile) for pile in range(1, n_shares)]
        packed = self._pack(chosen, numbers)[lots * n_shares < 1]
        if self.piles:
            space = TargetSpace.fit(target, self._unpack(packed)[1])
            packed = np.vstack([packed, *self._deal(space)])
        return Read(self.schema, *self._unpack(packed))

    def rest(self, space: TargetSpace) -> Stream | None:
        unread = set(self.piles)

        def chunks() -> Iterator[Examples]:
            for pile in self.rng.permutation(len(self.piles)):
                rows = np.fromfile(path := self.piles[pile])
                columns, observations = self._unpack(rows)
                if observations.weights.any():
                    yield space.examples(columns, clip_outliers(observations, path in unread))
                unread.discard(path)

        return Stream(chunks, self.n_piled) if self.n_piled else None

    def _batches(self) -> Iterator[tuple[pl.DataFrame, np.ndarray, Floats]]:
        """Each batch, its rows' numbers, and their lots in [0, 1), the same in every pass."""
        rng, start = np.random.default_rng(self.seed), 0
        for batch in self.files.batches(self.used, self.size):
            yield batch, np.arange(start, start := start + len(batch)), rng.random(len(batch))

    def _draw(self, n_shares: int) -> tuple[pl.DataFrame, np.ndarray, Floats]:
        """The first of so many shares of the rows, with their numbers and lots."""
        parts = []
        for batch, numbers, lots in self._batches():
            with _counting_from(numbers[0]):  # here, an error can name the row in the files
                self._outcomes(batch)
            drawn = lots * n_shares < 1
            parts.append((batch.filter(drawn), numbers[drawn], lots[drawn]))
        frames, *others = zip(*parts, strict=True)
        return pl.concat(frames), np.concatenate(others[0]), np.concatenate(others[1])

    def _with_all_levels(self, schema: Schema) -> Schema:
        columns = {column.name: column for column in schema.columns}
        names = [name for name, column in columns.items() if column.kind == "category"]
        seen = {name: set(columns[name].levels) for name in names}
        for batch in self.files.batches(names, self.size) if names else ():
            for series in batch:
                seen[series.name].update(series.alias("").unique().to_list())
            if max(map(len, seen.values())) > MAX_LEVELS + 1:  # one may be the missing value
                break
        for name, values in seen.items():
            columns[name] = columns[name].with_levels(values)
        return replace(schema, columns=tuple(columns.values()))

    def _deal(self, space: TargetSpace) -> Iterator[Floats]:
        """Fills the piles, and gives the odd rows that join the sample instead."""
        for batch, numbers, lots in self._batches():
            with _counting_from(numbers[0]):
                rows = self._pack(batch, numbers)
            pile = (lots * (len(self.piles) + 1)).astype(int)
            odd = (pile > 0) & space.rules_out(self._unpack(rows)[1].y)
            odd = self.rng.permutation(np.flatnonzero(odd))[:ODD_ROWS]
            yield rows[odd]
            pile[odd] = 0
            order = np.argsort(pile, kind="stable")
            ends = np.searchsorted(pile[order], np.arange(1, len(self.piles) + 1))
            for path, dealt in zip(self.piles, np.split(rows[order], ends)[1:], strict=True):
                with path.open("ab") as file:
                    dealt.tofile(file)
                self.n_piled += len(dealt)

    def _outcomes(self, batch: pl.DataFrame) -> Observations:
        weights = batch[self.weight[0]] if self.weight else None
        if weights is not None and (weights.to_numpy() == 0).all():  # other batches count
            return replace(
                read_observations(_columns(batch, self.targets)), weights=np.zeros(len(batch))
            )
        return read_observations(_columns(batch, self.targets), sample_weight=weights)

    def _pack(self, batch: pl.DataFrame, numbers: np.ndarray) -> Floats:
        observations = self._outcomes(batch)
        return np.column_stack(
            [self.schema.read(batch), observations.y, observations.weights, numbers]
        )

    def _unpack(self, rows: Floats) -> tuple[Floats, Observations]:
        rows = rows.reshape(-1, len(self.features) + len(self.targets) + 2)
        columns, y = np.split(rows[:, :-2], [len(self.features)], axis=1)
        return columns, Observations(
            y, y, rows[:, -2], tuple(self.targets), rows[:, -1].astype(int)
        )

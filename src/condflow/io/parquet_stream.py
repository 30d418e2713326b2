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
from condflow.io.parquet import ParquetFiles, ParquetPaths
from condflow.numerics.arrays import Floats
from condflow.targets.outliers import clip_outliers
from condflow.targets.target import TargetSpace

# A chunk in memory stays within all three limits. A category's indicators count as inputs.
CHUNK_ROWS, CHUNK_CELLS, CHUNK_INPUTS = 250_000, 8_000_000, 50_000_000
MAX_CONTRADICTING = 20  # rows a batch that join the sample, as its inferred Target excludes them


class Sample(NamedTuple):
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
    """An external shuffle in three passes over the files.

    The first draws the sample, and the second finds all levels of the categories. The third writes
    each other row to a random shard in `scratch`, so that training never sees the files' order.
    """

    def __init__(
        self,
        paths: ParquetPaths,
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
        self.shards: list[Path] = []
        self.n_sharded = 0

    def sample(self, target: object) -> Sample:
        """A random sample, and some rows that contradict the kind of target inferred from it."""
        chosen, numbers, uniforms = self._draw(math.ceil(self.files.n_rows / self.size))
        self.schema = Schema.infer(_columns(chosen, self.features))
        if len(chosen) < self.files.n_rows:
            self.schema = self._with_all_levels(self.schema)
        indicators = sum(min(len(column.levels), MAX_INDICATORS) for column in self.schema.columns)
        n_inputs = len(self.features) + min(indicators, MAX_TOTAL_INDICATORS)
        n_shares = math.ceil(self.files.n_rows / min(self.size, CHUNK_INPUTS // n_inputs))
        self.shards = [self.scratch / str(shard) for shard in range(1, n_shares)]
        packed = self._pack(chosen, numbers)[uniforms * n_shares < 1]
        if self.shards:
            space = TargetSpace.fit(target, self._unpack(packed)[1])
            packed = np.vstack([packed, *self._write_shards(space)])
        return Sample(self.schema, *self._unpack(packed))

    def rest(self, space: TargetSpace) -> Stream | None:
        unread = set(self.shards)

        def chunks() -> Iterator[Examples]:
            for shard in self.rng.permutation(len(self.shards)):
                rows = np.fromfile(path := self.shards[shard])
                columns, observations = self._unpack(rows)
                if observations.weights.any():
                    yield space.examples(columns, clip_outliers(observations, path in unread))
                unread.discard(path)

        return Stream(chunks, self.n_sharded) if self.n_sharded else None

    def _batches(self) -> Iterator[tuple[pl.DataFrame, np.ndarray, Floats]]:
        """Each batch, its row numbers, and a uniform draw a row that is the same in every pass."""
        rng, start = np.random.default_rng(self.seed), 0
        for batch in self.files.batches(self.used, self.size):
            yield batch, np.arange(start, start := start + len(batch)), rng.random(len(batch))

    def _draw(self, n_shares: int) -> tuple[pl.DataFrame, np.ndarray, Floats]:
        """A random 1 / n_shares of the rows, with their numbers and uniform draws."""
        parts = []
        for batch, numbers, uniforms in self._batches():
            with _counting_from(numbers[0]):  # here, an error can name the row in the files
                self._observations(batch)
            drawn = uniforms * n_shares < 1
            parts.append((batch.filter(drawn), numbers[drawn], uniforms[drawn]))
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

    def _write_shards(self, space: TargetSpace) -> Iterator[Floats]:
        """Write the shards, and yield rows that `space` rules out: they join the sample."""
        for batch, numbers, uniforms in self._batches():
            with _counting_from(numbers[0]):
                rows = self._pack(batch, numbers)
            shard = (uniforms * (len(self.shards) + 1)).astype(int)
            contradicting = (shard > 0) & space.rules_out(self._unpack(rows)[1].y)
            contradicting = self.rng.permutation(np.flatnonzero(contradicting))[:MAX_CONTRADICTING]
            yield rows[contradicting]
            shard[contradicting] = 0
            order = np.argsort(shard, kind="stable")
            ends = np.searchsorted(shard[order], np.arange(1, len(self.shards) + 1))
            for path, dealt in zip(self.shards, np.split(rows[order], ends)[1:], strict=True):
                with path.open("ab") as file:
                    dealt.tofile(file)
                self.n_sharded += len(dealt)

    def _observations(self, batch: pl.DataFrame) -> Observations:
        weights = batch[self.weight[0]] if self.weight else None
        if weights is not None and (weights.to_numpy() == 0).all():  # other batches count
            return replace(
                read_observations(_columns(batch, self.targets)), weights=np.zeros(len(batch))
            )
        return read_observations(_columns(batch, self.targets), sample_weight=weights)

    def _pack(self, batch: pl.DataFrame, numbers: np.ndarray) -> Floats:
        observations = self._observations(batch)
        return np.column_stack(
            [self.schema.read(batch), observations.y, observations.weights, numbers]
        )

    def _unpack(self, rows: Floats) -> tuple[Floats, Observations]:
        rows = rows.reshape(-1, len(self.features) + len(self.targets) + 2)
        columns, y = np.split(rows[:, :-2], [len(self.features)], axis=1)
        return columns, Observations(
            y, y, rows[:, -2], tuple(self.targets), rows[:, -1].astype(int)
        )

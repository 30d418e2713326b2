"""Lazy evaluation: rows are built in chunks that bound memory, and queried in smaller blocks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from condflow.distribution.density import N_POINTS, Marginals, Rows, Univariate
from condflow.numerics.arrays import Index
from condflow.numerics.parallel import BLOCK, keep_freed_memory, shares, slices, spread

Result = TypeVar("Result")

CHUNK = 2**22  # floats of a density that is built in one go
MIN_CHUNK = 2**18  # the fewest floats that are worth a thread
# Values in a block, over all components. Threads gain only if each NumPy call is long.
LEAST_VALUES, MOST_VALUES = BLOCK // 4, 6 * BLOCK
KEPT = 2**24  # 128 MB: if all the chunks fit in this, they are built only once
MARGINAL_FLOATS = 128  # of one target's marginal, for each row


@dataclass
class Chunks:
    """`build(rows)` gives the `Density` or `Marginals` of a slice or an index array of n rows."""

    build: Callable[[Rows], Any]
    n: int
    floats_per_row: int
    scratch: int = 0  # further floats that a row needs only while it is built
    _built: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        size = max(self.floats_per_row + self.scratch, 1)
        self.spans = shares(self.n, MIN_CHUNK // size, CHUNK // size)

    def _build(self, rows: Rows) -> Any:
        with np.errstate(all="ignore"):
            return self.build(rows)

    def chunk(self, span: slice) -> Any:
        if (density := self._built.get(span.start)) is None:
            density = self._build(span)
            if self.n * self.floats_per_row <= KEPT:
                self._built[span.start] = density
        return density

    @cached_property
    def first(self) -> Any:
        """The first row, for what all rows share, such as the grid step and the atoms."""
        return self.take(np.zeros(1, dtype=np.intp))

    def take(self, rows: Rows) -> Any:
        """The density of these rows. It reuses a chunk that holds them all, if there is one."""
        index = np.arange(*rows.indices(self.n)) if isinstance(rows, slice) else rows
        first, last = index.min(), index.max()
        span = self.spans[((first + 1) * len(self.spans) - 1) // self.n]
        if last < span.stop and (span.start in self._built or len(self.spans) == 1):
            return self.chunk(span).take(index - span.start)
        return self._build(rows)

    def select(self, rows: Index) -> "Chunks":
        return Chunks(partial(self._among, rows), len(rows), self.floats_per_row, self.scratch)

    def _among(self, chosen: Index, rows: Rows) -> Any:
        return self.take(chosen[rows])

    def marginals(self, n_targets: int) -> "Chunks":
        size = self.floats_per_row + MARGINAL_FLOATS * n_targets
        return Chunks(self._marginals, self.n, size, N_POINTS * n_targets)

    def _marginals(self, rows: Rows) -> Marginals:
        density = self.take(rows)
        return Marginals([density.marginal(j) for j in range(density.n_targets)])

    def marginal(self, target: int) -> "Chunks":
        """One target's share of `marginals`."""
        return Chunks(partial(self._marginal, target), self.n, self.floats_per_row, self.scratch)

    def _marginal(self, target: int, rows: Rows) -> Univariate:
        if isinstance(rows, slice) and rows in self.spans:
            return self.chunk(rows).marginal(target)
        return self.take(rows).marginal(target)

    def map(
        self,
        work: Callable[[Any, slice], Result],
        values: int,
        combine: Callable[[list[Result]], Result] = lambda results: results[0],
    ) -> Result:
        """Combines `work(block, its rows)` over all blocks. `values` is evaluations per row."""

        def in_chunk(span: slice) -> Result:
            density = self.chunk(span)
            size = max(values, 1) * density.width
            least = LEAST_VALUES // size if len(self.spans) == 1 else len(density)
            parts = shares(len(density), least, MOST_VALUES // size)

            def in_block(part: slice) -> Result:
                rows = slice(span.start + part.start, span.start + part.stop)
                with np.errstate(all="ignore"):
                    # Always a new density, so that what it caches does not pile up in the chunk.
                    return work(density.take(part), rows)

            return combine(spread(in_block, parts))

        keep_freed_memory()
        return combine(spread(in_chunk, self.spans))

    def gather(
        self, query: Callable[..., np.ndarray], *args: np.ndarray, values: int, shape: tuple = ()
    ) -> np.ndarray:
        """`query(block, *its arguments)` in one array (G, n, *shape), for arguments (G, n or 1)."""
        size = len(args[0]) if args else 1
        answers = np.empty((size, self.n, *shape))

        def work(density: Any, rows: slice) -> None:
            block_args = [arg if arg.shape[1] == 1 else arg[:, rows] for arg in args]
            for part in slices(size, MOST_VALUES // (values * density.width)):
                answers[part, rows] = query(density, *(arg[part] for arg in block_args))

        if answers.size:
            self.map(work, size * values)
        return answers

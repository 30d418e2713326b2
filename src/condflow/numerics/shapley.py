"""Interventional Shapley values of any function of a table's rows.

A coalition's worth is the function's average over the background rows, with the coalition's
features taken from the explained row. With few features every coalition is evaluated. Otherwise
each background row gets its own random orders of the features, each walked forward and backward.
That is exact for interactions of two features, and higher ones average out over the background.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from condflow.numerics.arrays import Floats, Index
from condflow.numerics.parallel import slices

MIXED_ROWS = 2**17  # that are held at once
CELLS = 2**21  # of the rows that one call of the function gets
MAX_EXACT = 20  # features, whatever the budget

# The function at new rows, whose every cell is given as the table row that it comes from.
Evaluate = Callable[[Index], Floats]


class _Coalitions:
    """Every coalition, as the bits of its number."""

    def __init__(self, p: int, n_background: int) -> None:
        self.owners, self.length = np.arange(n_background), 2**p
        self.members = (np.arange(2**p)[:, None] >> np.arange(p) & 1).astype(bool)
        shares = np.array([1 / (p * comb(p - 1, size)) for size in range(p)] + [0.0])
        sizes = self.members.sum(axis=1)[:, None]
        self.weights = np.where(self.members, shares[sizes - 1], -shares[sizes])

    def holds(self, paths: Index, steps: Index) -> np.ndarray:
        return self.members[steps]

    def equivalents(self, differs: np.ndarray) -> Index:
        """For each step, the first one that gives the same row."""
        return (differs @ (1 << np.arange(differs.shape[-1])))[..., None] & np.arange(self.length)

    def attribute(self, worth: Floats) -> Floats:
        return worth.mean(axis=1) @ self.weights


class _Orders:
    """Paths from a background row to the explained row, which change one feature at a time."""

    def __init__(self, p: int, n_background: int, pairs: int, rng: np.random.Generator) -> None:
        forward = rng.permuted(np.tile(np.arange(p), (n_background * pairs, 1)), axis=1)
        self.orders, self.length = np.concatenate([forward, forward[:, ::-1]]), p + 1
        self.ranks, self.owners = self.orders.argsort(axis=1), np.arange(2 * len(forward))
        self.owners %= n_background

    def holds(self, paths: Index, steps: Index) -> np.ndarray:
        return self.ranks[paths] < steps[:, None]

    def equivalents(self, differs: np.ndarray) -> Index:
        changes = np.take_along_axis(differs, self.orders[None], axis=2) * np.arange(1, self.length)
        return np.maximum.accumulate(np.pad(changes, [(0, 0), (0, 0), (1, 0)]), axis=2)

    def attribute(self, worth: Floats) -> Floats:
        return np.take_along_axis(np.diff(worth, axis=2), self.ranks[None], axis=2).mean(axis=1)


def shapley_values(
    evaluate: Evaluate,
    table: Floats,
    n: int,
    evaluations: int,
    rng: np.random.Generator,
    advance: Callable[[float], None] = lambda share: None,
) -> tuple[Floats, float]:
    """The values (n, p) of the table's first n rows, and the base value of the other rows.

    `table` serves only to tell equal cells, and `evaluations` is the budget for each row.
    """
    n_background, p = len(table) - n, table.shape[1]
    pairs = max(evaluations // (2 * n_background * max(p - 1, 1)), 1)
    is_exact = p <= MAX_EXACT and 2**p - 2 <= max(evaluations // n_background, 2 * (p - 1))
    plan = _Coalitions(p, n_background) if is_exact else _Orders(p, n_background, pairs, rng)

    def in_parts(count: int, sources: Callable[[slice], Index]) -> Floats:
        return np.concatenate([[], *(evaluate(sources(at)) for at in slices(count, CELLS // p))])

    ends = in_parts(len(table), lambda at: np.arange(at.start, at.stop)[:, None].repeat(p, axis=1))

    def explained(rows: slice) -> Floats:
        own, other = table[rows, None], table[n + plan.owners]
        same_as = plan.equivalents((own != other) & ~(np.isnan(own) & np.isnan(other)))
        # The ends of a path are known, and a step that changes no cell needs no evaluation.
        worth = np.where(same_as == 0, ends[n + plan.owners, None], ends[rows, None, None])
        is_new = (same_as == np.arange(plan.length)) & (same_as > 0) & (same_as < same_as[..., -1:])
        row, path, step = np.nonzero(is_new)

        def sources(at: slice) -> Index:
            mine, theirs = rows.start + row[at, None], n + plan.owners[path[at], None]
            return np.where(plan.holds(path[at], step[at]), mine, theirs)

        worth[is_new] = in_parts(len(row), sources)
        values = plan.attribute(np.take_along_axis(worth, same_as, axis=2))
        advance(rows.stop / n)
        return values

    parts = slices(n, MIXED_ROWS // (len(plan.owners) * plan.length))
    return np.concatenate([explained(rows) for rows in parts]), float(ends[n:].mean())

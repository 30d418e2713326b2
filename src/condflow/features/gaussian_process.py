"""A Gaussian process as a base learner, in overlapping patches so that its cost is linear.

The rows are split into cells. Each cell has an exact process on its patch, the rows nearest to its
centre, and a new row is predicted by the patch of the nearest centre.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from condflow.data.folds import Fold
from condflow.data.subsampling import subsample
from condflow.features.covariance import CONSTANT, Covariance, Terms
from condflow.numerics.arrays import Floats, Index
from condflow.numerics.centers import choose_centers
from condflow.numerics.parallel import slices
from condflow.persistence.registry import DropsCaches, stored

ONE_PATCH, PATCH, CELL = 800, 400, 200  # rows: the most of an only patch; of a patch; of its cell
MAX_ROWS = 32_000  # that are kept, which bounds the model's size
NEIGHBOURS, NEAR_COPY = 16, 0.2  # a near copy is at most so far, beside the last of so many rows
PAIRS = 2**16  # at once, so that they stay in the cache
MIN_SPREAD = 0.02
FARTHEST = 50.0  # in length scales
SHARPNESS = 8.0  # how quickly a neighbour's weight falls, for each nearest distance further away
TYPICAL_SHARE, LOWEST = (
    0.25,
    -60.0,
)  # of the mean distance, added to the nearest; the least log weight
N_DISTANCES = 3  # to the nearest row: in each term of the covariance, and in both
MAX_CLASSES, N_OF_CLASSES = 16, 3  # values of a target, and the outputs about them
MODE_POWER = 4  # of the classes' scores, in the average that stands for the likeliest
N_SUMMARIES = 3  # beside the mean, for each target


@stored("GaussianProcess")
@dataclass(frozen=True)
class GaussianProcess(DropsCaches):
    """Its outputs for a row are, in order:

    - each target's mean;
    - of the nearest rows, each target's mean and spread, and the size of the process's errors;
    - if the target has few values, the likeliest, the spread about it, and its lead;
    - the log distances to the nearest row.
    """

    covariance: Covariance
    points: NDArray[np.float32]  # (2, n, p), the coordinates of the training rows
    targets: NDArray[np.float32]  # (n, d)
    centres: Floats  # (cells, p)
    patches: NDArray[np.int32]  # (cells, rows of a patch)
    duals: NDArray[np.float32]  # (cells, rows of a patch, d + classes)
    errors: NDArray[np.float32]  # (cells, rows of a patch, d): each row's, when it is left out
    classes: Floats  # the values of a single target that has few

    @staticmethod
    def n_outputs(d: int) -> int:
        return (1 + N_SUMMARIES) * d + N_OF_CLASSES * (d == 1) + N_DISTANCES

    @classmethod
    def cross_fit(
        cls,
        covariance: Covariance,
        x: np.ndarray,
        y: Floats,
        weights: Floats,
        partitions: list[list[Fold]],
        parallel: Parallel,
    ) -> tuple[Self, list[Floats]]:
        """The process, and for each partition into folds all rows' outputs out of fold."""
        kept = np.arange(len(x))[subsample(len(x), MAX_ROWS)]
        points = covariance.coordinates(x[kept]).astype(np.float32)
        centres, patches = _patches(points[1].astype(float))
        everywhere = covariance.coordinates(x)
        cells = _rows_by_cell(everywhere[1], centres)
        (classes, indicated), d = with_classes(y), y.shape[1]
        plans = [_as_masks(folds, len(x), kept) for folds in partitions]

        def fit_patch(patch: Index, rows: Index) -> tuple[Floats, Floats, list[Floats]]:
            near, targets = points[:, patch].astype(float), y[kept[patch]]
            precision = covariance.precision(
                covariance.terms(near, near, np.float64), weights[kept[patch]]
            )
            dual, outputs = precision @ indicated[kept[patch]], []
            for fold_of, unseen in plans:
                folds, codes = np.unique(fold_of[rows], return_inverse=True)
                hidden = unseen[folds][:, patch]
                pairs = np.array([_without(precision, dual, mask) for mask in hidden], np.float32)
                parts = [
                    _outputs(
                        covariance.terms(everywhere[:, rows[part]], near),
                        targets.astype(np.float32),
                        pairs[codes[part], 0],
                        pairs[codes[part], 1, :, :d],
                        classes,
                        hidden[codes[part]],
                    )
                    for part in slices(len(rows), PAIRS // len(patch))
                ]
                outputs.append(np.vstack([np.empty((0, cls.n_outputs(y.shape[1]))), *parts]))
            return dual, np.abs(dual[:, :d]) / precision.diagonal()[:, None], outputs

        # Dask would keep an array argument on one worker, and lose it if that one dies.
        fitted = parallel(
            delayed(lambda c: fit_patch(patches[c], cells[c]))(c) for c in range(len(cells))
        )
        duals, errors, outputs = zip(*fitted, strict=True)
        order = np.argsort(np.concatenate(cells))
        process = cls(
            covariance,
            points,
            y[kept].astype(np.float32),
            centres,
            patches.astype(np.int32),
            np.array(duals, np.float32),
            np.array(errors, np.float32),
            classes,
        )
        return process, [np.vstack(parts)[order] for parts in zip(*outputs, strict=True)]

    @cached_property
    def _points(self) -> Floats:
        return self.points.astype(float)

    def predict(self, x: np.ndarray) -> Floats:
        points = self.covariance.coordinates(x)
        outputs = np.empty((len(x), self.n_outputs(self.targets.shape[1])))
        for rows, cell, terms in self._by_patch(points):
            targets = self.targets[self.patches[cell]]
            outputs[rows] = _outputs(
                terms, targets, self.duals[cell], self.errors[cell], self.classes
            )
        return outputs

    def farthest_columns(self, x: np.ndarray) -> Index:
        """For each row, the column of x in which it differs most from the nearest training row."""
        points, found = self.covariance.coordinates(x), np.empty(len(x), np.intp)
        for rows, cell, terms in self._by_patch(points):
            nearest = self.patches[cell, terms.distance.argmin(axis=1)]
            found[rows] = (
                ((points[:, rows] - self._points[:, nearest]) ** 2).sum(axis=0).argmax(axis=1)
            )
        return self.covariance.columns[found]

    def near_copies(self) -> Index:
        """Labels the training rows by cluster. Two are linked if far closer than is usual there."""
        links = []
        for rows, cell, terms in self._by_patch(self._points):
            patch = self.patches[cell]
            distances, last = terms.distance, min(NEIGHBOURS, len(patch) - 1)
            usual = np.partition(distances, last, axis=1)[:, [last]]
            row, other = np.nonzero(distances < NEAR_COPY * usual)
            links.append(np.stack([rows[row], patch[other]]))
        pairs, n = np.hstack(links), len(self.targets)
        graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(n, n))
        return connected_components(graph, directed=False)[1].astype(np.intp)

    def _by_patch(self, points: Floats) -> Iterator[tuple[Index, int, Terms]]:
        for cell, rows in enumerate(_rows_by_cell(points[1], self.centres)):
            patch = self.patches[cell]
            for part in slices(len(rows), PAIRS // len(patch)):
                yield (
                    rows[part],
                    cell,
                    self.covariance.terms(points[:, rows[part]], self._points[:, patch]),
                )


def _outputs(
    terms: Terms,
    targets: np.ndarray,
    dual: np.ndarray,
    errors: np.ndarray,
    classes: Floats,
    hidden: np.ndarray | None = None,
) -> Floats:
    """For some rows and one patch, of which each row may have some `hidden`."""

    def weighted(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Not by BLAS's matrix product, which would round a row's answer by its place in the batch.
        return np.vecdot(weights[:, None], np.ascontiguousarray(values.mT))

    similarity = terms.smooth + terms.local
    mean = weighted(similarity, dual) + CONSTANT * dual.sum(axis=-2)
    apart: tuple[np.ndarray, ...] = terms.smooth_distance, terms.local_distance, terms.distance
    if hidden is not None:
        apart = tuple(np.where(hidden, np.float32(FARTHEST), part) for part in apart)
    least = np.column_stack([part.min(axis=1) for part in apart])
    distances, nearest = apart[-1], least[:, -1:]
    typical = np.minimum(distances, FARTHEST).mean(axis=1, keepdims=True)
    weights = np.exp(
        np.maximum(
            (nearest - distances) * (SHARPNESS / (nearest + TYPICAL_SHARE * typical)), LOWEST
        )
    )
    if hidden is not None:
        weights[hidden] = 0.0
    total = weights.sum(axis=1, keepdims=True) + np.exp(np.float32(LOWEST))
    first, second = weighted(weights, targets) / total, weighted(weights, targets**2) / total
    spreads = np.sqrt(np.maximum(second - first**2, 0.0)), weighted(weights, errors) / total
    d, distances = targets.shape[1], _log(np.minimum(least, FARTHEST))
    of_classes = [_of_classes(mean[:, 1:], classes)] if d == 1 else []
    return np.hstack([mean[:, :d], first, *map(_log, spreads), *of_classes, distances])


def _log(spread: np.ndarray) -> np.ndarray:
    """About zero for a typical one."""
    return np.log(spread + MIN_SPREAD) + 1


def with_classes(y: Floats) -> tuple[Floats, Floats]:
    """The values of a target that has few, and y beside an indicator of each, of variance about 1.

    Where the values are labels more than amounts, the mean says little, but the indicators do.
    """
    values, codes = np.unique(y[:, 0], return_inverse=True)
    if y.shape[1] > 1 or not 2 < len(values) <= MAX_CLASSES:
        return np.zeros(0), y
    return values, np.hstack([y, np.eye(len(values))[codes] * np.sqrt(len(values))])


def _of_classes(scores: np.ndarray, classes: Floats) -> Floats:
    if not len(classes):
        return np.zeros((len(scores), N_OF_CLASSES))
    scores = scores.clip(min=MIN_SPREAD)
    second, first = np.sort(scores, axis=1)[:, -2:].T
    shares = (scores / first[:, None]) ** MODE_POWER
    shares /= shares.sum(axis=1, keepdims=True)
    mode = np.vecdot(shares, classes)
    spread = np.sqrt(np.vecdot(shares, (classes - mode[:, None]) ** 2))
    return np.column_stack([mode, _log(spread), first - second])


def _without(precision: Floats, dual: Floats, hidden: np.ndarray) -> tuple[Floats, Floats]:
    """The dual weights and the leave-one-out errors of the process that lacks the hidden rows."""
    across = precision[hidden]
    steps = np.linalg.solve(across[:, hidden], across) if hidden.any() else across
    dual, diagonal = (
        dual - steps.T @ dual[hidden],
        precision.diagonal() - np.vecdot(steps.T, across.T),
    )
    dual[hidden], diagonal[hidden] = 0.0, 1.0
    return dual, np.abs(dual) / diagonal[:, None]


def _as_masks(folds: list[Fold], n_rows: int, kept: Index) -> tuple[Index, np.ndarray]:
    """The fold that holds each row, and for each fold the kept rows that it does not train on."""
    fold_of, unseen = np.zeros(n_rows, np.intp), np.ones((len(folds), n_rows), bool)
    for number, (train, held) in enumerate(folds):
        fold_of[held], unseen[number, train] = number, False
    return fold_of, unseen[:, kept]


def _patches(points: Floats) -> tuple[Floats, Index]:
    """The centres of cells of about equal size, and the rows nearest to each."""
    if len(points) <= ONE_PATCH:
        return points.mean(axis=0, keepdims=True), np.arange(len(points))[None]

    centres = choose_centers(
        points,
        np.ones(len(points)),
        len(points) // CELL,
        "k_means",
        False,
        np.random.default_rng(0),
    )
    squares = np.vecdot(points, points)
    nearest = [np.argpartition(squares - 2 * points @ centre, PATCH)[:PATCH] for centre in centres]
    return centres, np.sort(nearest, axis=1)


def _rows_by_cell(points: Floats, centres: Floats) -> list[Index]:
    squares = np.vecdot(centres, centres)
    blocks = slices(len(points), PAIRS // len(centres))
    cells = np.concatenate(
        [(squares - 2 * points[rows] @ centres.T).argmin(axis=1) for rows in blocks]
    )
    order = np.argsort(cells, kind="stable")
    return np.split(order, np.searchsorted(cells[order], np.arange(1, len(centres))))

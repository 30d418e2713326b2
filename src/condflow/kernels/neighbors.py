"""The neighbourhood and the bandwidth of the neighbour KDE, from a grid of candidates."""

import numpy as np

from condflow.kernels.points import (
    Points,
    held_out,
    normal_reference,
    normalize,
    relative,
    target_kernel,
)
from condflow.kernels.smoother import Kernels, NeighborWindow, mean_squared_distances
from condflow.numerics.arrays import Floats

_BANDWIDTHS = np.geomspace(0.004, 1.5, 14)
_FEWEST = 5  # neighbours, in the smallest candidate
_PROBES = 100  # rows around which typical distances are measured


def fit_neighbors(
    train: Points,
    validation: Points | None,
    *,
    bandwidth: str | Floats,
    epsilon: float | None,
    min_neighbors: int | None,
    weighted: bool,
    rng: np.random.Generator,
) -> Kernels:
    """Whichever of `epsilon` and `min_neighbors` is None is chosen, as is a "cv_ml" bandwidth."""
    d = train.y.shape[1]
    # For each count, each probe's distance to that many rows.
    counts = _FEWEST * 2 ** np.arange(np.ceil(np.log2(max(len(train) / _FEWEST, 1))) + 1).astype(
        int
    )
    probes = mean_squared_distances(train.sample(_PROBES, rng).x, train.x)
    probes.sort(axis=1)
    radii = np.sqrt(np.median(probes[:, counts.clip(max=len(train) - 1)], axis=0))
    windows = list(
        dict.fromkeys(
            NeighborWindow(
                float(radius) if epsilon is None else epsilon,
                min_neighbors or max(int(count) // 2, _FEWEST),
                weighted,
            )
            for radius, count in zip(radii, counts, strict=True)
        )
    )

    def reference(window: NeighborWindow) -> Floats:
        inside = (probes <= window.epsilon**2).sum(axis=1).clip(min=window.min_neighbors).mean()
        return np.full(d, normal_reference(min(inside, len(train)), d))

    if not isinstance(bandwidth, str):
        widths = bandwidth[None]
    elif bandwidth == "normal_reference":
        widths = np.array([reference(window) for window in windows])
    else:
        widths = np.repeat(_BANDWIDTHS[:, None], d, axis=1)

    queries = held_out(train, validation, rng) if len(windows) * len(widths) > 1 else None
    if queries is None:
        window = windows[-1]
        width = reference(window) if isinstance(bandwidth, str) else bandwidth
    else:
        scores = _log_likelihoods(train, queries, windows, widths)
        if isinstance(bandwidth, str) and bandwidth == "normal_reference":
            scores = np.where(np.eye(len(windows)), scores, -np.inf)
        best = np.unravel_index(scores.argmax(), scores.shape)
        window, width = windows[best[0]], widths[best[1]]
    return Kernels(train.x, train.y, np.log(train.weights), window, width)


def _log_likelihoods(
    train: Points, queries: Points, windows: list[NeighborWindow], widths: Floats
) -> Floats:
    """The held-out score of each window with each bandwidth."""
    scores, log_weights = np.zeros((len(windows), len(widths))), np.log(train.weights)
    for block in queries.blocks(4 * len(train)):
        distances = mean_squared_distances(block.x, train.x)
        barred = np.where(block.groups[:, None] == train.groups, np.inf, 0.0)
        distances += barred
        ordered = np.sort(distances, axis=1)
        others = np.isfinite(ordered).sum(axis=1, keepdims=True)
        shares = []
        for window in windows:
            last = np.take_along_axis(ordered, np.minimum(window.min_neighbors, others) - 1, axis=1)
            shares.append(normalize(window.log_weights(distances, last) + log_weights)[0])
        kernels = [relative(target_kernel(block, train.y, width)[0] - barred) for width in widths]
        heights, log_scales = (np.stack(part, axis=1) for part in zip(*kernels, strict=True))
        each = np.log(np.stack(shares, axis=1) @ heights.mT) + log_scales[:, None]
        scores += np.tensordot(block.weights, each, 1)
    return scores

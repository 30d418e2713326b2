"""Ways to choose a few centres that stand for many points."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from condflow.numerics.arrays import Floats
from condflow.numerics.distinct import distinct_rows
from condflow.numerics.thread_limits import one_openmp_thread

METHODS = ("k_means", "random", "farthest", "agglomerative", "all")
_CLUSTERED_ROWS = 4000  # clustering sees a sample of this size, or of four rows for each centre
_K_MEANS_STEPS = 5


def choose_centers(
    points: Floats,
    weights: Floats,
    count: int,
    method: str,
    keep_extremes: bool,
    rng: np.random.Generator,
) -> Floats:
    """At most `count` centres for points of shape (n, d); with "all", every distinct point.

    `keep_extremes` spends up to half of them on the points that are outermost along an axis.
    """
    if method not in METHODS:
        raise ValueError(f"center_method must be one of {METHODS}, not {method!r}.")
    first, codes = distinct_rows(points)
    points, weights = points[first], np.bincount(codes, weights).astype(float)
    if method == "all" or len(points) <= count:
        return points

    # Last axis first: where points hold features and then targets, the targets matter most.
    ends = np.stack([points.argmin(axis=0), points.argmax(axis=0)], axis=1)[::-1].ravel()
    extremes = np.unique(ends[: count // 2 if keep_extremes else 0])
    count -= len(extremes)
    # Exponential keys give a weighted order without replacement.
    order = np.argsort(rng.exponential(size=len(points)) / weights)
    order = order[~np.isin(order, extremes)]
    sample = order[: max(_CLUSTERED_ROWS, 4 * count)]
    if method == "random":
        centers = points[order[:count]]
    elif method == "farthest":
        centers = _farthest_first(points[order], points[extremes], count)
    elif method == "k_means":
        centers = _k_means(points[sample], weights[sample], count)
    else:
        labels = fcluster(ward(points[sample]), count, "maxclust")
        centers = cluster_means(points[sample], weights[sample], labels)
    return np.concatenate([points[extremes], centers])


def cluster_means(points: Floats, weights: Floats, labels: np.ndarray) -> Floats:
    """The weighted mean for each label that occurs, in the labels' order."""
    totals = np.bincount(labels, weights)
    sums = np.stack([np.bincount(labels, weights * column) for column in points.T], axis=1)
    return sums[totals > 0] / totals[totals > 0, None]


def _k_means(points: Floats, weights: Floats, count: int) -> Floats:
    from sklearn.cluster import KMeans

    search = KMeans(count, init=points[:count], n_init=1, max_iter=_K_MEANS_STEPS)
    # On one thread, so that the number of cores changes no centre.
    with one_openmp_thread():
        return search.fit(points, sample_weight=weights).cluster_centers_


def _farthest_first(points: Floats, taken: Floats, count: int) -> Floats:
    centers = list(taken)
    distances = np.full(len(points), np.inf)
    for step in range(len(taken) + count):
        if step == len(centers):
            centers.append(points[distances.argmax()])
        distances = np.minimum(distances, ((points - centers[step]) ** 2).sum(axis=1))
    return np.array(centers[len(taken) :])

"""Redshifts from five magnitudes: which estimates to trust, and how many objects lie how far.

    python examples/redshifts.py DATA_FOLDER

The folder holds sdss_photoz.csv.gz: galaxies and quasars of the Sloan Digital Sky Survey, with
their magnitudes u, g, r, i and z, and the redshift that a spectrum gave.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from condflow import NormalizingFlowNetwork

BANDS = "ugriz"
MISS = 0.15  # an estimate fails if it is off by more than this share of 1 + redshift
EDGES = np.array([-np.inf, 0.1, 0.3, 1, 2, 3, np.inf])


def colours(objects: pd.DataFrame) -> pd.DataFrame:
    """One magnitude, and the differences between neighbouring bands."""
    return objects[["r"]].assign(
        **{f"{a}-{b}": objects[a] - objects[b] for a, b in pairwise(BANDS)}
    )


def study(
    folder: Path, effort: str = "balanced", rows: int = 8000
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Failures by the model's own risk, and the number of objects in each range of redshift."""
    objects = pd.read_csv(folder / "sdss_photoz.csv.gz")
    train, test = train_test_split(objects, train_size=rows, test_size=rows, random_state=0)
    model = NormalizingFlowNetwork(effort=effort, random_state=0)
    dist = model.fit(colours(train), train["redshift"]).predict_dist(colours(test))
    truth, estimate = test["redshift"].to_numpy(), dist.median()

    # The estimate fails exactly when the truth lies outside these limits.
    low, high = (estimate - MISS) / (1 + MISS), (estimate + MISS) / (1 - MISS)
    risk = dist.cdf(low) + dist.sf(high)
    outcomes = pd.DataFrame(
        {"objects": 1, "expected": risk, "failed": (truth < low) | (truth > high)}
    )
    classes = pd.cut(
        risk, [0, 0.01, 0.1, 1], include_lowest=True, labels=["under 1%", "1% to 10%", "over 10%"]
    )
    failures = outcomes.groupby(classes, observed=False).sum().rename_axis("risk")

    counts = {
        "observed": pd.cut(truth, EDGES).value_counts(),
        "from distributions": len(test) * np.diff(dist.pool().cdf(EDGES)),
        "from medians": pd.cut(estimate, EDGES).value_counts(),
    }
    return failures, pd.DataFrame(counts).rename_axis("redshift")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with sdss_photoz.csv.gz")
    parser.add_argument("--effort", default="balanced", choices=["fast", "balanced", "best"])
    parser.add_argument("--rows", type=int, default=8000, help="rows to learn from, and to test on")
    for table in study(**vars(parser.parse_args())):
        print(table.to_string(float_format="{:.0f}".format), end="\n\n")

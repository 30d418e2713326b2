"""What education does to the whole distribution of weekly wages, not only to its mean.

    python examples/wages.py DATA_FOLDER

The folder holds cps1988.csv.gz: men in the US Current Population Survey of March 1988, as in the
R package AER (Bierens and Ginther 2001). Wages are in dollars a week.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from condflow import NormalizingFlowNetwork, evaluation

FEATURES = ["education", "experience", "ethnicity", "smsa", "region", "parttime"]
YEARS = (8, 12, 16, 18)
HIGH_WAGE = 1000
POPULATION = 1000


def study(
    folder: Path, effort: str = "balanced", rows: int = 8000
) -> tuple[evaluation.Comparison, pd.DataFrame]:
    """Held-out scores, and the wages of the same men at each length of education."""
    men = pd.read_csv(folder / "cps1988.csv.gz")
    train, test = train_test_split(men, train_size=rows, test_size=rows // 2, random_state=0)

    model = NormalizingFlowNetwork(effort=effort, random_state=0)
    model.fit(train[FEATURES], train["wage"])
    rivals = evaluation.baselines(model.target_)
    for rival in rivals.values():
        rival.fit(train[FEATURES], train["wage"])
    scores = evaluation.compare_fitted({"condflow": model} | rivals, test[FEATURES], test["wage"])

    summaries = {}
    for years in YEARS:
        wages = model.predict_dist(test[:POPULATION].assign(education=years)).pool()
        low, median, high = wages.ppf([0.1, 0.5, 0.9])
        summaries[years] = {
            "10%": low,
            "median": median,
            "90%": high,
            "mean": wages.mean()[0],
            f"% above {HIGH_WAGE}": 100 * wages.sf(HIGH_WAGE)[0],
        }
    return scores, pd.DataFrame(summaries).T.rename_axis("education")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with cps1988.csv.gz")
    parser.add_argument("--effort", default="balanced", choices=["fast", "balanced", "best"])
    parser.add_argument("--rows", type=int, default=8000, help="rows to learn from")
    scores, wages = study(**vars(parser.parse_args()))
    print(scores, wages.to_string(float_format="{:.0f}".format), sep="\n\n")

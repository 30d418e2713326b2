"""Model files of every released format open whole, and predict what they did then.

`python -m tests.test_released_models` adds the files of a new format. It never replaces any.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import condflow
from condflow.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "models"
NEW_ROWS = pd.DataFrame(
    {
        "a": [0.3, np.nan, 9.0],
        "b": [0.2, -1.0, np.nan],
        "town": ["Ely", "Hay", None],
        "day": pd.to_datetime(["2020-01-04", "2020-02-11", None]),
    }
)


def answers(model):
    if isinstance(model, condflow.Conformal):
        return model.predict_interval(NEW_ROWS).ravel().tolist()
    dist = model.predict_dist(NEW_ROWS)
    value = 2.0 if dist.n_targets == 1 else np.array([2.0, 2.0])
    exact = [dist.cdf(1.5), dist.mean()] if dist.n_targets == 1 else []
    return np.concatenate([dist.logpdf(value), *exact]).tolist()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.condflow")), ids=lambda path: path.stem)
def test_predictions_are_unchanged(path):
    expected = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem]
    np.testing.assert_allclose(answers(condflow.load(path)), expected, rtol=1e-4, atol=1e-6)


def test_the_current_format_has_files():
    assert list((FOLDER / str(FORMAT_VERSION)).glob("*.condflow"))


def fitted_models():
    rng, n = np.random.default_rng(0), 60
    a, noise = rng.normal(size=(2, n))
    X = pd.DataFrame(
        {"a": a, "b": a + 0.1 * rng.normal(size=n), "town": rng.choice(["Ely", "Rye"], n)}
    )
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n), unit="D")
    X.loc[::7, "b"] = np.nan
    y, two = a + noise, np.column_stack([a + noise, a - noise])
    small = {"effort": "fast", "hidden_sizes": [4], "random_state": 0}
    plain = small | {"features": "plain", "n_members": 1, "epochs": 50}
    flows = ["affine", "triangular", "planar", "radial", condflow.flows.Autoregressive(hidden=2)]
    counts, skewed = np.rint(np.exp(y / 2)), np.maximum(np.exp(2 * y) - 0.5, 0)
    kde = condflow.ConditionalKDE().fit(X, y)
    return {
        "flow": condflow.NormalizingFlowNetwork(**small).fit(X, skewed),
        "joint-flow": condflow.NormalizingFlowNetwork(flows, **plain).fit(X, two),
        "mixture": condflow.MixtureDensityNetwork(2, bayesian=True, **plain).fit(X, two),
        "kernel-mixture": condflow.KernelMixtureNetwork(5, **plain).fit(X, counts),
        "kde": kde,
        "neighbors": condflow.NeighborKDE().fit(X, y),
        "least-squares": condflow.LeastSquaresCDE(n_centers=20, random_state=0).fit(X, y),
        "linear": condflow.evaluation.LinearBaseline().fit(X, y),
        "no-features": condflow.evaluation.NoFeaturesBaseline().fit(X, y),
        "conformal": condflow.Conformal(kde).fit(X, y + 0.1),
    }


if __name__ == "__main__":
    folder, models = FOLDER / str(FORMAT_VERSION), fitted_models()
    folder.mkdir()
    for name, model in models.items():
        model.save(folder / f"{name}.condflow")
    expected = {name: answers(model) for name, model in models.items()}
    (folder / "answers.json").write_text(json.dumps(expected, indent=1) + "\n", "utf-8")

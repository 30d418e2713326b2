"""Model files of every released format open whole, and predict what they did then.

`python -m tests.test_released_models` adds the files that the current format lacks. It never
replaces any.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

import condflow
from condflow.persistence.migrations import FORMAT_VERSION

FOLDER = Path(__file__).parent / "models"
NEW_ROWS = pd.DataFrame(
    {
        "a": [0.3, np.nan, 9.0],
        "b": [0.2, -1.0, np.nan],
        "town": ["Ely", "Hay", None],
        "day": pd.to_datetime(["2020-01-04", "2020-02-11", None]),
        "member": ["yes", "no", None],
    }
)


def answers(model):
    if isinstance(model, condflow.Conformal):
        return model.predict_interval(NEW_ROWS).ravel().tolist()
    dist = model.predict_dist(NEW_ROWS)
    value = 2.0 if dist.n_targets == 1 else np.array([2.0, 2.0])
    exact = [dist.cdf(1.5), dist.mean()] if dist.n_targets == 1 else []
    return np.concatenate([dist.logpdf(value), *exact]).tolist()


def command(*arguments):
    line = [sys.executable, "-m", "condflow", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


@pytest.mark.filterwarnings("ignore:Censoring hid every value")  # rightly said of its mean
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.condflow")), ids=lambda path: path.stem)
def test_predictions_are_unchanged(path):
    expected = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem]
    np.testing.assert_allclose(answers(condflow.load(path)), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/command-line.condflow")))
def test_the_command_line_opens_its_own_files_whole(path, tmp_path):
    stored = json.loads((path.parent / "command-line.json").read_text("utf-8"))
    shown = json.loads(command("info", path, "--json"))
    assert {key: shown[key] for key in stored} == stored
    rows = NEW_ROWS.assign(y=[0.0, 1.0, 3.0], member=["yes", "no", None])
    pd.concat([rows] * 10).to_csv(tmp_path / "new.csv", index=False)
    assert "linear" in command("evaluate", path, tmp_path / "new.csv")  # a stored baseline


def test_the_current_format_has_files():
    assert list((FOLDER / str(FORMAT_VERSION)).glob("*.condflow"))


def features_and_noise(n):
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, n))
    X = pd.DataFrame(
        {"a": a, "b": a + 0.1 * rng.normal(size=n), "town": rng.choice(["Ely", "Rye"], n)}
    )
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n), unit="D")
    X.loc[::7, "b"] = np.nan
    return X, a, noise


def fitted_models():
    X, a, noise = features_and_noise(60)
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


def models_of_other_targets():
    """With enough rows for a grid to be guessed, and with a column of yes and no."""
    X, a, noise = features_and_noise(150)
    X["member"], y = np.where(noise > 0, "yes", "no"), a + noise
    small = {"effort": "fast", "hidden_sizes": [4], "random_state": 0}
    plain = small | {"features": "plain", "n_members": 2, "epochs": 50}
    network, counts = condflow.NormalizingFlowNetwork, np.floor(np.exp(y / 2))
    bounded = network(target=condflow.Target(lower=-1, upper=2.5), **plain)
    with TemporaryDirectory() as folder:
        X.assign(y=counts).to_csv(table := Path(folder, "rows.csv"), index=False)
        command("fit", table, "--target", "y", "--effort", "fast", "-o", path := Path(folder, "m"))
        from_command_line = path.read_bytes()
    return {
        "counts": network(**plain).fit(X, counts),
        "censored": network(**plain).fit(X, np.minimum(y, 1), y_upper=np.where(y > 1, np.inf, y)),
        "bounded": bounded.fit(X, y.clip(-1, 2.5)),
        "bayesian": network(bayesian="learned_prior", **plain).fit(X, y),
        "command-line": from_command_line,
    }


if __name__ == "__main__":
    (folder := FOLDER / str(FORMAT_VERSION)).mkdir(exist_ok=True)
    stored = folder / "answers.json"
    expected = json.loads(stored.read_text("utf-8")) if stored.exists() else {}
    for name, model in (fitted_models() | models_of_other_targets()).items():
        if (path := folder / f"{name}.condflow").exists():
            continue
        if isinstance(model, bytes):
            path.write_bytes(model)
            path.with_suffix(".json").write_text(command("info", path, "--json"), "utf-8")
        else:
            model.save(path)
        expected[name] = answers(condflow.load(path))
    stored.write_text(json.dumps(expected, indent=1) + "\n", "utf-8")

"""Settings are honoured, held-out rows stay held out, and every way of running agrees."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit

from condflow import NormalizingFlowNetwork, simulators
from condflow.training import batches, compilation

X, Y = simulators.HeteroscedasticSine().sample(256, random_state=0)
SMALL = {"flows": ["affine"], "hidden_sizes": (8,), "features": "plain", "n_members": 1}


def network(**settings):
    return NormalizingFlowNetwork(effort="fast", random_state=0).set_params(**settings)


@pytest.fixture
def fed(monkeypatch):
    """Every batch that training is given, as (inputs, targets)."""
    seen, original = [], batches.BatchLoader.batches

    def spy(self, data, n_steps):
        made = original(self, data, n_steps)
        seen.extend(zip(made.x[:n_steps].copy(), made.y[:n_steps].copy(), strict=True))
        return made

    monkeypatch.setattr(batches.BatchLoader, "batches", spy)
    return seen


def test_epochs_and_batch_size_are_exact(fed):
    model = network(**SMALL, epochs=7, batch_size=32, x_noise=0, y_noise=0).fit(X, Y)
    assert [len(y) for _, y in fed] == [32] * (7 * 8)
    _, visits = np.unique([y for _, y in fed], return_counts=True)
    assert visits.tolist() == [7] * 256
    assert model.history_[-1].epoch == model.recipes_[0].epochs == 7
    assert model.history_[-1].train_nll < model.history_[1].train_nll


@pytest.mark.parametrize(("rows", "batch_size"), [(256, 10_000), (40, "auto")])
def test_an_epoch_is_at_least_one_step(fed, rows, batch_size):
    model = network(**SMALL, epochs=20, batch_size=batch_size).fit(X[:rows], Y[:rows])
    assert len(fed) == model.history_[-1].epoch == 20


def test_stratified_folds():
    model = network(cv=StratifiedKFold(2)).fit(X, X[:, 0] > 0)
    assert_allclose(model.predict([[-2.0], [2.0]]), [0, 1], atol=0.1)


def test_l1_reaches_the_linear_path():
    model = network(**SMALL, l1=100.0, epochs=300).fit(X, X[:, 0] + 0.1 * Y)
    assert np.ptp(model.predict(X)) < 0.05


@pytest.mark.parametrize(
    ("setting", "size"),
    [(0.05, 0.05), ("rule_of_thumb", 1.06 * 2 ** (-1 / 6)), ((0.1, 1), 0.1 * 2 ** (-1 / 3))],
)
def test_noise_is_redrawn_at_every_step(fed, setting, size):
    twins = np.array([[-1.0], [1.0]])
    network(**SMALL, epochs=40, x_noise=setting, y_noise=setting).fit(twins, twins[:, 0])
    for values in (np.array([x[:, 1] for x, _ in fed]), np.array([y[:, 0] for _, y in fed])):
        assert len(np.unique(values)) > 0.99 * values.size
        spread = np.abs(values) - 1 if size < 0.1 else values
        assert np.sqrt(spread.var() - (size > 0.1)) == pytest.approx(size, rel=0.06)


@pytest.mark.parametrize(("name", "strong"), [("weight_decay", 20.0), ("l1", 1.0)])
def test_penalties_shrink_the_weights(name, strong):
    def size(value):
        ensemble = network(**SMALL, epochs=200, **{name: value}).fit(X, Y).ensemble_
        return np.abs(ensemble.network.parts(ensemble.stack[0]).layers[0][:, 1:]).sum()

    assert size(strong) < 0.2 * size(0.0)


def test_dropout_acts_in_training_only():
    plain, dropped = (network(**SMALL, epochs=300, dropout=rate).fit(X, Y) for rate in (0.0, 0.6))
    assert dropped.history_[-1].train_nll > plain.history_[-1].train_nll + 0.1
    assert dropped.score(X, Y) == dropped.score(X, Y)


def test_stated_settings_reach_every_recipe_and_the_member_count_is_exact():
    model = network(weight_decay=0.25, learning_rate=0.004, n_members=3).fit(X, Y)
    recipes = [outcome.recipe for outcome in model.recipes_]
    assert {(recipe.weight_decay, recipe.learning_rate) for recipe in recipes} == {(0.25, 0.004)}
    assert len(model.ensemble_.stack) == model.settings_["n_members"] == 3


def test_the_validation_set_is_the_one_used():
    def epochs(y_val):
        model = network(**SMALL).fit(X, Y, X_val=X[:100], y_val=y_val)
        chosen = max(model.recipes_, key=lambda outcome: outcome.weight)
        latent = (y_val - Y.mean()) / Y.std()  # as in training, before calibration shifts the axis
        scores = model.ensemble_.density(X[:100]).logpdf(latent[None])
        assert -scores.mean() == pytest.approx(chosen.validation_nll, abs=1e-3)
        return chosen.epochs

    assert 10 * epochs(-Y[:100]) < epochs(Y[:100])


def test_unseen_groups_are_covered():
    rng = np.random.default_rng(0)
    groups = np.arange(4000) // 10
    features, effects = rng.normal(size=(400, 3)), rng.normal(size=400)
    x, y = features[groups], features[groups, 0] + effects[groups] + 0.1 * rng.normal(size=4000)
    model = network().fit(x[:1000], y[:1000], groups=groups[:1000])
    low, high = model.predict_interval(x[1000:]).T
    assert 0.85 < np.mean((low <= y[1000:]) & (y[1000:] <= high)) < 0.95


def test_copies_of_a_row_do_not_leak():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2200, 3)), rng.normal(size=2200)
    model = network().fit(x[:200].repeat(5, axis=0), y[:200].repeat(5))
    assert model.score(x[200:], y[200:]) > -1.42 - 0.1


def test_a_time_series_is_refitted_on_its_newest_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    y = np.where(np.arange(600) >= 450, 5.0, 0.0) + rng.normal(size=600)
    model = network(cv=TimeSeriesSplit(3)).fit(x, y)
    assert model.predict_dist(x).sf(3.5).mean() > 0.1


def test_members_batched_into_one_program_give_the_same_model(monkeypatch):
    settings = SMALL | {"n_members": 3, "epochs": 40}
    one_by_one = network(**settings).fit(X, Y).predict(X)
    monkeypatch.setattr(compilation, "on_accelerator", lambda: True)
    assert_allclose(network(**settings).fit(X, Y).predict(X), one_by_one, atol=1e-3)


def test_a_new_table_needs_no_compilation():
    network().fit(X, Y)
    before = compilation._compile.cache_info().misses
    rng = np.random.default_rng(0)
    network(weight_decay=0.3).fit(rng.normal(size=(333, 7)), rng.normal(size=333))
    assert compilation._compile.cache_info().misses == before


def test_float64_mode_of_jax_changes_nothing():
    expected = network(**SMALL, epochs=20, n_jobs=1).fit(X, Y).predict(X)
    with jax.enable_x64():
        assert_allclose(
            network(**SMALL, epochs=20, n_jobs=1).fit(X, Y).predict(X), expected, atol=1e-4
        )


def test_programs_are_kept_on_disk_and_no_setting_of_jax_changes(tmp_path):
    script = f"""
import jax, numpy as np
before = dict(jax.config.values), np.geterr()
from condflow import NormalizingFlowNetwork
NormalizingFlowNetwork(epochs=1, **{SMALL}).fit(np.eye(9), np.sqrt(np.arange(9) + 1))
changed = {{name for name, value in before[0].items() if jax.config.values[name] != value}}
assert not changed and np.geterr() == before[1], changed
"""
    environment = os.environ | {"CONDFLOW_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        assert len(list(tmp_path.glob("*-cache"))) == 1


@pytest.mark.parametrize("verbose", ["auto", True])
def test_progress_bar(verbose, capsys):
    network(**SMALL, epochs=2, verbose=verbose).fit(X, Y)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("100%" in printed.err) == (verbose is True)


@pytest.mark.parametrize(
    "setting",
    [
        {"effort": "hard"},
        {"hidden_sizes": 64},
        {"hidden_sizes": [0]},
        {"activation": "gelu"},
        {"x_noise": -1},
        {"y_noise": np.nan},
        {"dropout": 1.0},
        {"learning_rate": 0},
        {"epochs": 2.5},
        {"n_members": 0},
        {"random_state": -1},
        {"cv": 1},
        {"cv": "time"},
        {"cv": [([0, 1], [1, 2])]},
        {"cv": [([0, 1], [999])]},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        network(**setting).fit(X, Y)

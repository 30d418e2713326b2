"""The examples, on small invented files with the real ones' columns."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from examples import digits, draw_figures, redshifts, value_at_risk, wages

ROWS = 300


def test_wages_rise_with_education(tmp_path):
    rng = np.random.default_rng(0)
    men = pd.DataFrame({name: rng.choice(["yes", "no"], 2 * ROWS) for name in wages.FEATURES})
    men["education"], men["experience"] = rng.integers(6, 19, (2, len(men)))
    men["wage"] = 40 * men["education"] * rng.lognormal(0, 0.2, len(men))
    men.to_csv(tmp_path / "cps1988.csv.gz")

    scores, table = wages.study(tmp_path, "fast", ROWS)
    assert scores.gaps["no features"]["nll"].mean > 0.3
    np.testing.assert_allclose(table["median"], 40 * np.array(wages.YEARS), rtol=0.15)


def test_redshifts_count_every_object(tmp_path):
    rng = np.random.default_rng(0)
    objects = pd.DataFrame(rng.normal(19, 1, (2 * ROWS, 5)), columns=[*redshifts.BANDS])
    objects["redshift"] = np.exp(objects["r"] - 21 + rng.normal(0, 0.5, len(objects)))
    objects.to_csv(tmp_path / "sdss_photoz.csv.gz")

    failures, counts = redshifts.study(tmp_path, "fast", ROWS)
    np.testing.assert_allclose([failures["objects"].sum(), *counts.sum()], ROWS)
    assert failures["expected"].sum() == pytest.approx(failures["failed"].sum(), abs=20)
    np.testing.assert_allclose(counts["from distributions"], counts["observed"], atol=25)


def test_value_at_risk_is_breached_as_often_as_promised(tmp_path):
    rng = np.random.default_rng(0)
    volatility = rng.uniform(0.5, 2, 2000 + value_at_risk.TEST_DAYS)
    days = pd.DataFrame({"Mkt_RF_rms22": volatility, "Mkt_RF": rng.normal(0, volatility)})
    days.to_csv(tmp_path / "fama_french.csv.gz")

    table = value_at_risk.backtest(tmp_path, "fast")
    assert table.loc[(0.95, "condflow"), "breached"] == pytest.approx(0.05, abs=0.02)


def test_figures_are_drawn_and_small(tmp_path):
    draw_figures.draw_figures(tmp_path, ["flows", "heteroscedastic"], ROWS, "fast")
    for path in (tmp_path / "flows.png", tmp_path / "heteroscedastic.png"):
        assert imread(path).std() > 0.05
        assert path.stat().st_size < 200_000


def test_a_convolutional_network_learns_both_readings_of_a_turned_digit():
    scores = digits.study(n_steps=500)
    assert scores["log likelihood"] > scores["without the image"] + 0.7
    assert 0.8 < scores["coverage of 90% regions"] < 0.97

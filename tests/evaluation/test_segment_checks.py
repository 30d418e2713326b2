"""Faults in the mean and the masses of rare events, and no alarms where there are none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets
from benchmarks.verdict import KINDS, Claims, Table, measure
from condflow import Distribution
from condflow.evaluation import NoFeaturesBaseline
from condflow.evaluation.calibration import Tally
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.segments import Segment
from condflow.evaluation.verdict import judge


class Insurer:
    def __init__(self, rate=0.07, sigma=1.2):
        self.rate, self.sigma = rate, sigma

    def predict_dist(self, X):
        return Distribution.of(Claims(np.full(len(X), self.rate), np.full(len(X), 7.0), self.sigma))


def policies(model, n=20_000, seed=0):
    X = pd.DataFrame({"band": np.arange(n) % 6})
    return X, model.predict_dist(X).sample(1, seed)[0], X["band"].to_numpy() == 2


def faults(verdict):
    return {check.segment.label: str(fault) for check, fault in verdict.scan.faults}


@pytest.mark.parametrize("kind", KINDS)
def test_the_truth_passes_and_a_small_segment_that_is_4_times_off_is_flagged(kind):
    record = measure(kind, seed=1)
    assert record["objections"] == []
    assert record["flagged"]


@pytest.mark.parametrize(("factor", "problem"), [(7, "too low"), (0, "too high")])
def test_a_band_far_off_its_predicted_cost_is_not_to_be_relied_on(factor, problem):
    X, y, band = policies(model := Insurer())
    verdict = judge(Evidence.gather(model, X, np.where(band, factor * y, y)), None)
    assert verdict.status == "bad"
    assert faults(verdict) == {"2": f"predictions {problem}"}


@pytest.mark.parametrize("factor", [7, 0])
def test_so_is_an_age_band_of_data_car(factor):
    if not (datasets.DATA / "data_car.csv.gz").exists():
        pytest.skip("data_car is absent")
    frame = datasets.read("data_car").sample(30_000, random_state=0)
    X, y = frame[["agecat", "area"]], frame["claimcst0"]
    model = NoFeaturesBaseline().fit(X[10_000:], y[10_000:])
    y = y.where(X["agecat"] != 4, factor * y)
    first = judge(Evidence.gather(model, X[:10_000], y[:10_000]), None).findings[0]
    assert first.status == "bad"
    assert "where 'agecat' is 4, predictions are too" in first.text


def test_more_claims_of_less_each_show_in_the_mass():
    X, y, band = policies(model := Insurer())
    y[band] = policies(Insurer(0.14))[1][band] / 2
    assert faults(judge(Evidence.gather(model, X, y), None)) == {
        "2": "outcomes exactly 0 too rarely"
    }


def test_huge_claims_that_winsorising_hides_show_in_the_t_test():
    X, y, band = policies(model := Insurer(0.5, 0.5), 60_000)
    y[np.flatnonzero(band)[:40]] = 1e6
    assert faults(judge(Evidence.gather(model, X, y), None)) == {"2": "predictions too low"}


@pytest.mark.parametrize(("rate", "sigma"), [(0.005, 1.0), (0.07, 2.5), (0.9, 2.0)])
def test_the_p_value_of_a_mean_holds_in_small_samples_of_heavy_tails(rate, sigma):
    X, y, _ = policies(model := Insurer(rate, sigma), 50_000)
    evidence = Evidence.gather(model, X, y)
    p_values = [
        evidence.means(evidence.forecasts[0], slice(k, None, 500)).p_value for k in range(500)
    ]
    assert np.mean(np.less(p_values, 0.01)) <= 0.01


def test_one_huge_claim_is_no_fault():
    X, y, _ = policies(model := Insurer())
    y[8] = 1e7
    verdict = judge(Evidence.gather(model, X, y), None)
    assert verdict.status == "good"
    assert "the gap may be chance" in verdict.findings[0].text
    check = replace(verdict.scan.furthest[0], segment=Segment("first rows", np.arange(999)))
    assert verdict.scan.word_on(check) == "unclear"


def test_few_events_are_said_to_be_few():
    X, y, _ = policies(model := Insurer(0.01), 1000)
    first = judge(Evidence.gather(model, X, y), None).findings[0]
    assert first.text.startswith(f"Outcomes other than 0 are in only {np.count_nonzero(y)} rows")


def test_rows_in_several_parts_give_the_same_forecast(monkeypatch):
    table = Table("claims", 0)
    y = table.outcomes(X := table.features(300))
    [whole] = Evidence.gather(table, X, y).forecasts
    halves = [slice(0, 100), slice(100, None)]
    monkeypatch.setattr(Distribution, "_parts", lambda self: ((s, self[s]) for s in halves))
    np.testing.assert_equal(vars(Evidence.gather(table, X, y).forecasts[0]), vars(whole))


@pytest.mark.parametrize(
    ("observed", "expected", "is_off"),
    [(0.985, 0.99, True), (0.989, 0.99, False), (0.012, 0.008, False), (0.0, 0.005, True)],
)
def test_a_mass_has_a_margin_that_suits_its_rarity(observed, expected, is_off):
    tally = Tally(observed, expected, 0.0)
    assert tally.is_off(tally.margin(0.08, 0.25)) == is_off

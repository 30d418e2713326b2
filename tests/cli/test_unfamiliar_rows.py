import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import condflow
from condflow import evaluation
from condflow.evaluation.holdout import hold_out
from condflow.io.options import ReadOptions, Roles
from condflow.io.training_file import read_training

UNFAMILIAR = "unlike the training rows"


def walk():
    """Not in the order of its dates."""
    rng, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=300)
    frame = pd.DataFrame(
        {"day": days, "x": rng.normal(size=300), "y": rng.normal(size=300).cumsum()}
    )
    return frame.sample(frac=1, random_state=0)


def batches():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 4)).repeat(5, axis=0) + [0, 0, 0, 0.1] * rng.normal(size=(300, 4))
    return pd.DataFrame(rows, columns=[*"abcy"]).sample(frac=1, random_state=0)


def test_predict_adds_the_novelty_to_its_usual_answers(staff, model, results):
    found = results("predict m.condflow staff.csv --novelty")
    assert list(found) == ["mean", "std", "q0.05", "q0.5", "q0.95", "novelty"]
    assert_allclose(found["novelty"], condflow.load(model).novelty(staff), rtol=1e-5)


@pytest.mark.parametrize("command", ["predict", "sample -n 1"])
def test_unfamiliar_rows_are_counted_with_their_columns(command, staff, model, run):
    assert UNFAMILIAR not in run(f"{command} m.condflow staff.csv").stderr
    usual = staff[10:60]
    pd.concat([usual, usual[:20].assign(hours=80)]).to_csv("new.csv", index=False)
    said = run(f"{command} m.condflow new.csv").stderr
    assert re.search(f"2[01] of 70 rows are {UNFAMILIAR}, (mostly )?because of 'hours'[.]", said)


def test_one_absurd_value_is_no_chance(staff, model, run):
    staff.assign(bonus=staff["bonus"].where(staff.index != 7, 10**7)).to_csv("new.csv", index=False)
    assert re.search(f"{UNFAMILIAR}, .*'bonus'", run("predict m.condflow new.csv").stderr)


def test_a_large_file_is_counted_by_a_sample(staff, model, run):
    pd.concat([staff] * 20 + [staff.assign(hours=70)] * 20).to_csv("new.csv", index=False)
    assert re.search(r"About 2,4\d\d of 4,800 rows", run("predict m.condflow new.csv").stderr)


def test_a_model_without_novelty_still_predicts(model, run, refused):
    old = condflow.load(model)
    del old.novelty_
    old.save(model)
    assert UNFAMILIAR not in run("predict m.condflow staff.csv").stderr
    assert "Fit it again" in refused("predict m.condflow staff.csv --novelty")


@pytest.mark.parametrize(("make", "tested"), [(walk, "later rows"), (batches, "unseen groups")])
def test_every_check_respects_a_dependence_and_says_so(make, tested, run):
    make().to_csv("rows.csv", index=False)
    said = f"so the scores are on {tested}"
    assert said in run("fit rows.csv -t y --estimator nkde -o m.condflow").stdout
    assert said in run("compare rows.csv -t y --estimators nkde --folds 2").stdout
    check = json.loads(run("info m.condflow --json").stdout)["check"]
    assert json.loads(run("evaluate m.condflow rows.csv --json").stdout) == check
    run("report m.condflow rows.csv -o report.html")
    assert said in Path("report.html").read_text(encoding="utf-8")


def test_found_times_and_groups_split_the_rows_but_do_not_reach_the_fit(tmp_path):
    def split(frame, **roles):
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        return hold_out(read_training(path, ReadOptions(), Roles(["y"], **roles)).data, 0.2, 0)

    train, test, _ = split(walk())
    assert train.X["day"].max() < test.X["day"].min()
    train, test, _ = split(batches())
    assert not set(train.X["a"]) & set(test.X["a"])
    assert train.groups is None
    assert len(set(test.groups)) == 12
    assert split(walk(), time="x").dependence is None


def test_compare_respects_a_dependence_unless_it_is_told_how_to_split():
    frame, model = batches(), condflow.ConditionalKDE(0.1)
    X, y, weights = frame[[*"abc"]], frame["y"], np.arange(300) % 30 > 0
    found = evaluation.compare(model, X, y, sample_weight=weights, baselines=False)
    told = evaluation.compare(model, X, y, cv=5, baselines=False)
    assert found.to_dict()["dependence"] == {"kind": "clusters", "column": None}
    assert "unseen groups" in str(found)
    assert told.dependence is None
    crps = [each.scores["ConditionalKDE"]["crps"].mean for each in (found, told)]
    assert crps[0] > 3 * crps[1]


def test_compare_shuffles_independent_rows():
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(200, 3)), [2])
    assert evaluation.compare([], X, y).scores == evaluation.compare([], X, y, cv=5).scores

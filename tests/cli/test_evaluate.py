"""`evaluate` as a monitor: its exit status, and its figures by segment."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from condflow import evaluation
from condflow.cli.app import app


def sales(n, seed):
    rng = np.random.default_rng(seed)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 91, n), "D")
    frame = pd.DataFrame({"price": rng.normal(size=n), "shop": rng.choice([*"abc"], n), "day": day})
    return frame.assign(sold=10 + 3 * frame["price"] + rng.normal(size=n))


@pytest.fixture
def line(run):
    train = sales(3000, 0)
    model = evaluation.LinearBaseline().fit(train[["price"]], train["sold"])
    model.save("line.condflow")
    return model


@pytest.mark.parametrize(
    ("n", "shift", "status", "codes"),
    [(600, 0, "good", [0, 0, 0]), (50, 0, "caution", [0, 3, 0]), (600, 3, "bad", [0, 3, 3])],
)
def test_the_exit_status_follows_the_verdict_on_request(n, shift, status, codes, line):
    new = sales(n, 1)
    new.assign(sold=new["sold"] + shift).to_csv("new.csv", index=False)
    for flag, code in zip(["", "--fail-on caution", "--fail-on bad"], codes, strict=True):
        result = CliRunner().invoke(app, f"evaluate line.condflow new.csv --json {flag}")
        assert (result.exit_code, json.loads(result.stdout)["status"]) == (code, status)


def test_figures_by_month_and_by_a_column_that_is_no_feature(line, run):
    new = sales(900, 1).assign(share=np.arange(900) % 3)
    new["sold"] += 2.5 * (new["day"].dt.month == 3)
    new.to_csv("new.csv", index=False)
    command = "evaluate line.condflow new.csv --weight share --by day:month,shop"
    scores = json.loads(run(f"{command} --json").stdout)
    new = new[new["share"] > 0]
    for by, labels in (("day:month", new["day"].dt.strftime("%Y-%m")), ("shop", new["shop"])):
        for own, (label, rows) in zip(scores["by"][by], new.groupby(labels), strict=True):
            sold, weights, dist = own["targets"]["sold"], rows["share"], line.predict_dist(rows)
            assert (own["segment"], own["n_rows"]) == (label, len(rows))
            assert sold["observed"] == pytest.approx(np.average(rows["sold"], weights=weights))
            assert sold["predicted"] == pytest.approx(np.average(dist.mean(), weights=weights))
            crps = evaluation.crps(dist, rows["sold"], sample_weight=weights)
            assert own["crps"]["mean"] == pytest.approx(crps)
    faults = [own["targets"]["sold"]["is_off"] for own in scores["by"]["day:month"]]
    assert faults == [False, False, True]
    text = run(command).stdout
    assert "where 'day' is 2024-03, predictions are too low" in text
    months = [row for row in text.splitlines() if row.startswith("2024-")]
    assert [row.endswith("too low") for row in months] == faults


def test_segments_stay_with_their_rows_when_these_are_sorted_by_time(run):
    sales(200, 0).to_csv("old.csv", index=False)
    run("fit old.csv -t sold --time day --drop shop --estimator nkde --holdout 0 -o m.condflow")
    (new := sales(150, 1)).to_csv("new.csv", index=False)
    shops = json.loads(run("evaluate m.condflow new.csv --by shop --json").stdout)["by"]["shop"]
    observed = [own["targets"]["sold"]["observed"] for own in shops]
    assert observed == pytest.approx(new.groupby("shop")["sold"].mean().tolist())
    assert "day:week" in run("evaluate m.condflow old.csv --by day:week").stdout


def test_a_wrong_column_or_period_is_named(line, refused):
    sales(50, 1).to_csv("new.csv", index=False)
    assert "'town'" in refused("evaluate line.condflow new.csv --by town --fail-on bad")
    assert "need dates, but 'shop'" in refused("evaluate line.condflow new.csv --by shop:month")


def test_the_terminal_and_the_report_give_one_verdict(staff, model, run):
    staff.assign(wage=staff["wage"] + 300).to_csv("new.csv", index=False)
    verdict = json.loads(run("evaluate m.condflow new.csv --json").stdout)["verdict"]
    run("report m.condflow new.csv -o r.html")
    page = html.unescape(Path("r.html").read_text(encoding="utf-8"))
    assert [
        item.partition('">')[2].partition("</li>")[0] for item in page.split("<li ")[1:]
    ] == verdict

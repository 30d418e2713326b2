import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import condflow
from condflow import evaluation
from condflow.cli import fitting, predicting
from condflow.cli.app import app
from condflow.data import schema
from condflow.evaluation.holdout import hold_out
from condflow.io import dataset, raw, writers, xlsx_writer
from condflow.io.options import ReadOptions, Roles
from condflow.io.training_file import read_training

FIT = "fit staff.csv --estimator nkde -o new.condflow"
TRICKY = ["<script>alert(1)</script>", "$x^$", "=1+1", "[red]x[/]", "\x1b[2J", "^.*$", "@a", "-b"]


def test_fit_says_how_it_read_each_column_and_how_well_it_did(fitted):
    lines = [" ".join(line.split()) for line in fitted[1].stdout.splitlines()]
    assert "city category 3: 'Oslo, N', 'São Paulo', 'Zürich'" in lines
    assert "id left out it only identifies a row" in lines
    assert "Fitted on 96 rows and scored on the other 24:" in lines
    assert any(line.startswith("hours number 1 ") for line in lines)
    assert "Saved the model, fitted on all 120 rows" in fitted[1].stderr


def test_the_saved_model_is_the_librarys_on_all_rows(staff, model):
    direct = condflow.NeighborKDE().fit(staff.drop(columns=["id", "wage"]), staff["wage"])
    assert_allclose(condflow.load(model).predict(staff), direct.predict(staff))


def test_the_check_is_on_unseen_rows_and_evaluate_never_flatters(staff, model, run):
    data = read_training(Path("staff.csv"), ReadOptions(), Roles(["wage"])).data
    train, test, _ = hold_out(data, 0.2, 0)
    assert sorted([*train.rows, *test.rows]) == list(range(2, 122))
    expected = -condflow.NeighborKDE().fit(train.X, train.y).score(test.X, test.y)
    check = json.loads(run("info m.condflow --json").stdout)["check"]
    assert check["models"]["this model"]["nll"]["mean"] == pytest.approx(expected)

    staff.to_excel("same.xlsx", index=False)
    again = run("evaluate m.condflow same.xlsx --json")
    assert "fitted on these very rows" in again.stderr
    assert json.loads(again.stdout) == check


def test_evaluate_scores_new_rows_beside_the_baselines(staff, model, run):
    new = staff.assign(wage=staff["wage"] + 30, share=np.arange(120.0))
    new.to_csv("new.csv", index=False)
    scores = json.loads(run("evaluate m.condflow new.csv --weight share --json").stdout)["models"]
    assert set(scores) == {"this model", "linear Gaussian", "no features"}
    expected = evaluation.crps(
        condflow.load(model).predict_dist(new), new["wage"], sample_weight=new["share"]
    )
    assert scores["this model"]["crps"]["mean"] == pytest.approx(expected)
    new.assign(wage=new["wage"] + 2000).to_csv("new.csv", index=False)
    assert "too narrow" in run("evaluate m.condflow new.csv").stdout


@pytest.mark.parametrize("role", ["time", "group"])
def test_held_out_rows_are_the_latest_or_whole_groups(role, staff, model, run):
    staff.assign(month=staff["hired"].dt.strftime("%Y-%m")).to_csv("staff.csv", index=False)
    data = read_training(Path("staff.csv"), ReadOptions(), Roles(["wage"], **{role: "month"})).data
    train, test = (
        staff["hired"][part.rows - 2].dt.to_period("M") for part in hold_out(data, 0.2, 0)[:2]
    )
    assert not set(train) & set(test)
    assert (train.max() < test.min()) == (role == "time")
    assert "month" not in data.X.columns  # later months and other groups would all be unseen
    result = json.loads(
        run(f"compare staff.csv -t wage --{role} month --estimators nkde --json").stdout
    )
    assert (result["n_rows"] < 120) == (role == "time")


def test_fit_honours_roles_and_bounds(staff, model, run):
    options = (
        "-t WAGE,bonus --drop city --categorical remote --weight id --lower wage=0 --step bonus=1"
    )
    described = json.loads(run(f"{FIT} {options} --holdout 0 --json").stdout)
    assert described == json.loads(run("info new.condflow --json").stdout)
    wage, bonus = described["targets"]
    assert (wage["name"], wage["lower"], bonus["lower"], bonus["step"]) == ("wage", 0, None, 1)
    saved = condflow.load("new.condflow")
    X = staff[["hired", "hours", "remote"]].astype({"remote": "category"})
    direct = condflow.NeighborKDE(target=saved.target_).fit(
        X, staff[["wage", "bonus"]], staff["id"]
    )
    assert_allclose(saved.predict(staff), direct.predict(staff))
    header = run("predict new.condflow staff.csv -q 0.5").stdout.splitlines()[0]
    assert header == "wage_q0.5,bonus_q0.5"


def test_rows_without_a_target_are_skipped_and_counted(staff, model, run):
    staff.assign(wage=staff["wage"].mask(staff.index % 40 == 3)).to_csv("staff.csv", na_rep="n/a")
    result = run(f"{FIT} -t wage --holdout 0")
    assert "Skipped 3 rows without a target, first row 5" in result.stderr
    assert "117 rows" in result.stdout


def test_predict_gives_what_the_distribution_does(staff, model, results):
    got = results(
        "predict m.condflow staff.csv --keep ID,city --mean --std --mode -q 0.1,90% --interval 0.5 "
        "--above 2000 --below 1500 --value-at-risk 0.99 --expected-shortfall 0.9 --tail lower"
    )
    dist = condflow.load(model).predict_dist(staff)
    expected = {
        "mean": dist.mean(),
        "std": dist.std(),
        "mode": dist.mode(),
        "q0.1": dist.ppf(0.1),
        "q0.9": dist.ppf(0.9),
        "lower_0.5": dist.ppf(0.25),
        "upper_0.5": dist.ppf(0.75),
        "p_above_2000": dist.sf(2000),
        "p_below_1500": dist.cdf(1500),
        "value_at_risk_0.99": dist.ppf(0.01),
        "expected_shortfall_0.9": dist.expected_shortfall(0.9, tail="lower"),
    }
    pd.testing.assert_frame_equal(got, staff[["id", "city"]].assign(**expected))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.csv.gz", pd.read_csv),
        ("o.TSV", pd.read_table),
        ("o.parquet", pd.read_parquet),
        ("o.xlsx", lambda name: pd.read_excel(name, engine="openpyxl")),
        ("o.json", pd.read_json),
        ("o.jsonl", lambda name: pd.read_json(name, lines=True)),
    ],
)
def test_every_output_format_holds_the_same(name, read, model, run, results, monkeypatch):
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    command = "predict m.condflow staff.csv --mean --keep city"
    assert run(f"{command} -o {name}").stdout == ""
    pd.testing.assert_frame_equal(read(name), results(command))


def test_unseen_categories_are_counted(staff, model, run):
    staff.assign(city=["Rome", " ZÜRICH", None] * 40).to_csv("new.csv")
    result = run("predict m.condflow new.csv --mean --json")
    unseen, unfamiliar = result.stderr.splitlines()
    assert unseen == "Column 'city': 40 rows with a category not seen in fitting."
    assert unfamiliar.startswith("80 of 120 rows are unlike")  # no training row lacked a city
    assert len(json.loads(result.stdout)) == 120


def test_a_model_from_python_without_names_goes_by_position(run, results, refused):
    model = condflow.NeighborKDE().fit(np.arange(30.0)[:, None], np.sin(np.arange(30)))
    model.save("m.condflow")
    Path("one.csv").write_text("size\n1\n\n3\n\n")
    assert_allclose(
        results("predict m.condflow one.csv")["mean"], model.predict([[1], [None], [3]])
    )
    Path("two.csv").write_text("x0,y\n1,0.5\n2,1\n")
    assert "no baselines" in run("evaluate m.condflow two.csv").stderr
    assert "no held-out scores" in run("info m.condflow").stdout
    Path("two.csv").write_text("a,b\n1,0.5\n")
    assert "exactly 1 column" in refused("predict m.condflow two.csv")


def test_samples_follow_each_rows_distribution(staff, model, run, results, monkeypatch):
    monkeypatch.setattr(predicting, "DRAWS_AT_ONCE", 350)
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    draws = results("sample m.condflow staff.csv -n 20 --keep id")
    assert list(draws["id"]) == list(staff["id"].repeat(20))
    assert list(draws["row"]) == list(np.arange(1, 121).repeat(20))
    levels = (
        condflow.load(model).predict_dist(staff).cdf(draws["wage"].to_numpy().reshape(120, 20).T)
    )
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.01
    seeded = [run(f"sample m.condflow staff.csv -n 1 --seed {seed}").stdout for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{FIT} -t wages", "no column 'wages'. Did you mean 'wage'?"),
        (f"{FIT} -t city", "The target 'city' holds text"),
        (f"{FIT} -t wage --features wage", "another role"),
        (f"{FIT} -t wage --weight hours", "'hours' has no value in row 7"),
        (f"{FIT} -t wage --weight bonus", "not negative, but row"),
        (f"{FIT} -t wage --upper 100", "upper bound 100.0 in row 2 "),
        (f"{FIT} -t wage --lower pay=0", "--lower takes one number"),
        (f"{FIT} -t wage --estimator forest", "no estimator 'forest'"),
        (f"{FIT} -t wage --drop city,hired,hours,bonus,remote", "No column is left"),
        (f"{FIT} -t wage --encoding klingon", "no text encoding"),
        ("fit empty.csv -t wage -o x", "empty.csv is empty"),
        ("fit absent.csv -t wage -o x", "absent.csv: No such file"),
        ("fit staff.csv -t wage -o staff.csv", "overwrite an input"),
        ("fit staff.csv -t wage -o other.csv", "a file of its own"),
        ("predict m.condflow narrow.csv", "no column 'hired'"),
        ("predict m.condflow staff.csv -o link.csv", "overwrite an input"),
        ("predict m.condflow staff.csv -o ./m.condflow", "overwrite an input"),
        ("report m.condflow staff.csv -o staff.csv", "overwrite an input"),
        ("predict m.condflow staff.csv -o no/o.csv", "there is no folder no"),
        ("predict m.condflow staff.csv -o .", "it is a folder"),
        ("predict m.condflow staff.csv -o o.xls", "Cannot write .xls"),
        ("predict m.condflow staff.csv -q 95", "between 0 and 1"),
        ("predict m.condflow staff.csv --above 100,000", "--above takes plain numbers"),
        ("predict m.condflow staff.csv --value-at-risk 0.99", "need a tail"),
        ("predict cut.condflow staff.csv", "truncated"),
        ("predict staff.csv m.condflow", "staff.csv is not a condflow model"),
        ("info empty.csv", "not a condflow model"),
        ("compare staff.csv -t wage --group city --estimators nkde", "too many for 3 groups"),
    ],
)
def test_a_mistake_gets_one_clear_line_and_changes_nothing(command, cause, model, refused):
    Path("empty.csv").touch()
    Path("narrow.csv").write_text("city\nRome\n")
    Path("cut.condflow").write_bytes(model.read_bytes()[:-50])
    Path("link.csv").hardlink_to("staff.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refused(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_a_late_failure_leaves_the_output_as_it_was(name, staff, model, refused, monkeypatch):
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    staff.assign(bonus=[*staff["bonus"][:-1], "much"]).to_csv("bad.csv")
    Path(name).write_text("precious")
    assert "row 121: 'much'" in refused(f"predict m.condflow bad.csv --mean -o {name}")
    assert Path(name).read_text() == "precious"
    assert not list(Path().glob(".*"))


def test_results_are_never_appended_to_the_input(model, monkeypatch):
    with Path("staff.csv").open("a") as appended, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", appended)
        with pytest.raises(ValueError, match="goes to an input"):
            writers.check_output(None, Path("staff.csv"))


def test_too_many_rows_for_a_sheet_are_refused(model, refused, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "SHEET_ROWS", 120)
    assert "do not fit" in refused("predict m.condflow staff.csv --mean -o o.xlsx")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_a_full_disk_is_one_line(name, model, refused):
    Path(name).symlink_to("/dev/full")
    assert "No space left" in refused(f"predict m.condflow staff.csv --mean -o {name}")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_interrupt_leaves_the_output_as_it_was(model):
    Path("o.csv").write_text("precious")
    header, _, rows = Path("staff.csv").read_bytes().partition(b"\n")
    command = [sys.executable, "-m", "condflow", "predict", "m.condflow", "-", "-o", "o.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(header + b"\n" + rows * 100)  # returns once most of it has been read
        assert list(Path().glob(".*o.csv"))
        process.send_signal(signal.SIGTERM)
        assert process.communicate()[1] == b"Interrupted.\n"
    assert process.returncode == 130
    assert Path("o.csv").read_text() == "precious"
    assert not list(Path().glob(".*"))


def test_users_text_stays_text(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(TRICKY, 60) for name in TRICKY})
    frame.assign(**{"=y": rng.normal(size=60), "debt": "-1,5"}).to_csv("t.csv", index=False)
    shown = run("fit t.csv -t =y --estimator nkde --holdout 0 -o m.condflow").stdout
    assert all(name.replace("\x1b", r"\x1b") in shown for name in TRICKY)
    assert "\x1b" not in shown

    keep = f"--keep '{','.join(TRICKY)},debt'"
    for name in ("o.csv", "o.xlsx", "o.parquet"):
        run(f"predict m.condflow t.csv --mean {keep} -o {name}")
    written = pd.read_csv("o.csv", header=None)
    defused = {"'" * (text[0] in "=@-") + text for text in TRICKY}
    assert set(written.iloc[:, : len(TRICKY)].to_numpy().ravel()) == defused
    assert written.iloc[1, len(TRICKY)] == "-1,5"
    cells = [cell for row in openpyxl.load_workbook("o.xlsx").active for cell in row[:-1]]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "=1+1" in {cell.value for cell in cells}
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet")[TRICKY], frame)

    run(f"fit t.csv -t =y --features '{TRICKY[0]},^.*$' --estimator nkde -o m.condflow")
    run("report m.condflow t.csv -o r.html --title '<b>'")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    assert "&lt;b&gt;" in page
    assert "Fitted on 48 rows and scored on the other 12" in page


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "condflow", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imports_of("fit", "--help")
    assert "typer" in modules
    assert not modules & {"jax", "sklearn", "numpy", "polars"}


@pytest.mark.parametrize("name", [c.callback.__name__ for c in app.registered_commands])
def test_help_shows_examples(name, run):
    assert f"Examples:\n    condflow {name}" in run(f"{name} --help").stdout


def test_a_network_checks_itself_in_time_order_too(model, run, monkeypatch):
    def stop(network, data):
        raise ValueError(f"{type(network.cv).__name__} on {data.X['hired'].is_sorted()}.")

    monkeypatch.setattr(fitting, "fit_on", stop)
    result = CliRunner().invoke(app, "fit staff.csv -t wage --time hired -o nfn.condflow")
    assert result.stderr == "Error: TimeSeriesSplit on True.\n"


def test_a_large_parquet_file_is_sampled_and_then_streamed(staff, run, refused, monkeypatch):
    for name, value in {"MEMORY_CELLS": 500, "SAMPLE_ROWS": 60}.items():
        monkeypatch.setattr(dataset, name, value)
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    wage, city = staff["wage"].mask(staff.index < 2), staff["city"].mask(staff.index == 5, "Rare")
    staff.assign(wage=wage, city=city).to_parquet("big.parquet")
    command = "fit big.parquet -t wage --effort fast --holdout 0 -o big.condflow"
    result = run(command)
    assert "Rare" not in result.stdout
    assert "skipped 2 rows without a target" in result.stderr
    assert "fitted on all 118 rows" in result.stderr
    assert "Rare" in condflow.load("big.condflow").schema_.columns[0].levels
    for more in ("--time hired", "--estimator ckde"):
        assert "over 500 cells" in refused(f"{command} {more}")

    modules = imports_of("predict", "big.condflow", "big.parquet", "-o", "o.csv")
    assert not modules & {"jax", "matplotlib"}
    assert pd.read_csv("o.csv").notna().sum().to_list() == [120] * 5


def test_the_names_of_partition_folders_are_columns(staff, model, run, results):
    staff.to_parquet("parts", partition_cols=["city", "remote"])
    parted = results("predict m.condflow parts --keep id -q 0.5").sort_values("id")
    assert_allclose(
        parted, results("predict m.condflow staff.csv --keep id -q 0.5").sort_values("id")
    )


def test_limits_are_refused_before_any_work(staff, model, refused, run, monkeypatch):
    monkeypatch.setattr(fitting, "fit_on", lambda *_: pytest.fail("it began to fit"))
    monkeypatch.setattr(predicting, "answer", lambda *_: pytest.fail("it began to predict"))
    monkeypatch.setattr(condflow.ConditionalKDE, "_max_rows", 110)
    assert "not 120" in refused("fit staff.csv -t wage --estimator ckde -o o.condflow")
    staff.to_parquet("staff.parquet")
    monkeypatch.setattr(xlsx_writer, "SHEET_ROWS", 120)
    assert "do not fit" in refused("predict m.condflow staff.parquet -o o.xlsx")
    assert "dashboard" in refused("predict m.condflow staff.csv --scheduler http://127.0.0.1:8787")


def test_the_limit_on_columns_counts_only_features(model, refused, run, monkeypatch):
    monkeypatch.setattr(schema, "MAX_COLUMNS", 2)
    command = "fit staff.csv -t wage --estimator nkde --holdout 0 -o o.condflow"
    assert "6 feature columns; the limit is 2" in refused(command)
    run(f"{command} --features city,hours")


def test_demo_comes_near_the_truth_and_draws(run):
    results = json.loads(run("demo --rows 500 --effort fast --json").stdout)
    assert list(results) == ["salaries", "moons"]
    for result in results.values():
        nll = {name: score["mean"] for name, score in result["nll"].items()}
        assert nll["the truth"] < nll["flow network"] < nll["linear Gaussian"]
        assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")

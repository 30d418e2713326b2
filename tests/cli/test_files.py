"""One table, saved in the ways that people and spreadsheets save it."""

import gzip
import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import condflow
from condflow.data.schema import Schema
from condflow.io import layout, raw
from condflow.io.options import ReadOptions, Roles
from condflow.io.training_file import read_training


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def at_line(text, index, line):
    lines = text.splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def grouped(frame, marks):
    """Numbers as text, with these marks for thousands and decimals."""
    table = str.maketrans(",.", marks)
    numbers = frame[["hours", "bonus", "wage"]]
    return frame.assign(**numbers.map(lambda v: f"{v:,}".translate(table), na_action="ignore"))


def dated(frame, form):
    return frame.assign(hired=frame["hired"].dt.strftime(form))


def bonus(frame, spell):
    return frame.assign(bonus=frame["bonus"].map(spell))


def with_totals(frame, label):
    totals = {"id": label, **frame[["hours", "bonus", "wage"]].sum()}
    return pd.concat([frame.astype(object), pd.DataFrame([totals])])


# Changes to the cells, which are tried both as CSV and as xlsx.
CELLS = {
    "clean": lambda f: f,
    "thousands commas": lambda f: grouped(f, ",."),
    "thousands points": lambda f: grouped(f, ".,"),
    "thousands spaces": lambda f: grouped(f, "\N{NARROW NO-BREAK SPACE},"),
    "thousands apostrophes": lambda f: grouped(f, "'."),
    "numbers as text": lambda f: f.astype({"hours": str, "bonus": str, "wage": str}),
    "currency": lambda f: bonus(f, lambda v: f"-${-v:,.2f}" if v < 0 else f"${v:,.2f}"),
    "brackets": lambda f: bonus(f, lambda v: f"({-v})" if v < 0 else v),
    "trailing minus": lambda f: bonus(f, lambda v: f"{-v}-" if v < 0 else v),
    "minus sign": lambda f: bonus(f, lambda v: str(v).replace("-", "\N{MINUS SIGN}")),
    "percent": lambda f: bonus(f, lambda v: f"{100 * v} %"),
    "exponents": lambda f: bonus(f, "{:.6E}".format),
    "error cell": lambda f: f.assign(hours=f["hours"].astype(object).fillna("#N/A")),
    "day first": lambda f: dated(f, "%d/%m/%Y"),
    "month first": lambda f: dated(f, "%m/%d/%y 12:00:00 AM"),
    "dotted dates": lambda f: dated(f, "%d.%m.%Y 00:00"),
    "short month": lambda f: dated(f, "%d-%b-%y"),
    "long month": lambda f: dated(f, "%B %d, %Y"),
    "UTC": lambda f: dated(f, "%Y-%m-%dT00:00:00.000Z"),
    "true and false": lambda f: f.assign(remote=np.where(f["remote"], "TRUE", "false")),
    "outer spaces": lambda f: f.assign(city=" " + f["city"] + " ").add_suffix(" "),
    "letter case": lambda f: f.assign(city=f["city"].mask(f.index % 9 == 0, f["city"].str.upper())),
    "capital names": lambda f: f.rename(columns=str.upper),
    "loose accents": lambda f: f.assign(city=[unicodedata.normalize("NFD", c) for c in f["city"]]),
    "no-break spaces": lambda f: f.assign(city=f["city"].str.replace(" ", "\N{NO-BREAK SPACE}")),
    "other order": lambda f: f[f.columns[::-1]].assign(remark="checked", empty=None),
    "empty rows": lambda f: f.astype(object).reindex([0, 1, -1, *f.index[2:], -2, -3]),
    "totals": lambda f: with_totals(f, "Total"),
}

TEXTS = {
    "semicolons": lambda f: csv(f, sep=";", decimal=","),
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "Windows": lambda f: "\ufeff" + csv(f, lineterminator="\r\n"),
    "old Mac": lambda f: csv(f, lineterminator="\r"),
    "mixed line ends": lambda f: csv(f).replace("\n", "\r\n", 9).rstrip(),
    "all quoted": lambda f: csv(f, quoting=1),
    "spaced": lambda f: csv(f, sep=";", quoting=1).replace(";", "; "),
    "index": lambda f: csv(f, index=True),
    "title": lambda f: "Staff; wages, by city\n\n" + csv(f),
    "padded title": lambda f: "wage,,,,,,\nExported:,2024-01-31,,,,,\n,,,,,,\n" + csv(f),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "two-row header": lambda f: "Person,,,Pay,,,\n" + csv(f),
    "units": lambda f: at_line(csv(f), 1, ",,,(h),[USD],,-"),
    "line of spaces": lambda f: at_line(csv(f), 3, "   "),
    "joined files": lambda f: csv(f[:50]) + csv(f[50:]),
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "trailing separator in rows": lambda f: csv(f).replace("\n", ",\n").replace(",\n", "\n", 1),
}


def second_sheet(frame, path):
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        pd.DataFrame({"Notes": ["wage", "is in USD"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
        book.sheets["Data"].write(0, 0, "Staff in 2024")


def parts(frame, path):
    path.mkdir()
    frame[:50].to_parquet(path / "0.parquet")
    frame[50:].to_parquet(path / "1.parquet")


def as_xlsx(frame, path, **options):
    frame.to_excel(path, index=False, engine="xlsxwriter", engine_kwargs={"options": options})


FORMS = {
    **{f"{n}.csv": lambda f, p, c=c: p.write_bytes(csv(c(f)).encode()) for n, c in CELLS.items()},
    **{f"{n}.xlsx": lambda f, p, c=c: as_xlsx(c(f), p) for n, c in CELLS.items()},
    **{f"{n}.csv": lambda f, p, t=t: p.write_bytes(t(f).encode()) for n, t in TEXTS.items()},
    "old Mac.xlsx": lambda f, p: as_xlsx(f, p, date_1904=True),
    "second sheet.xlsx": second_sheet,
    "packed.TSV.gz": lambda f, p: p.write_bytes(gzip.compress(csv(f, sep="\t").encode())),
    "typed [1].parquet": lambda f, p: f.astype({"city": "category"}).to_parquet(p),
    "text.parquet": lambda f, p: grouped(f, ".,").astype(str).to_parquet(p),
    "folder": parts,
}
FEATURES = ["city", "hired", "hours", "bonus", "remote"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_table(form, staff, model, results):
    FORMS[form](staff, Path(form))

    data = read_training(Path(form), ReadOptions(), Roles(["wage"])).data
    clean = Schema.infer(staff[FEATURES])
    found = {(c.name.lower(), c.kind, c.levels) for c in Schema.infer(data.X).columns}
    assert found == {(c.name, c.kind, c.levels) for c in clean.columns}
    assert_allclose(clean.read(data.X), clean.read(staff))
    assert_allclose(data.y.to_series(), staff["wage"])

    predicted = results(f"predict m.condflow '{form}' --above 2000")
    assert_allclose(predicted["p_above_2000"], condflow.load(model).predict_dist(staff).sf(2000))


@pytest.mark.parametrize("form", ["Windows.csv", "packed.TSV.gz", "clean.xlsx", "text.parquet"])
def test_standard_input_takes_every_format(form, staff, model, run):
    FORMS[form](staff, Path(form))
    piped = run("predict m.condflow - --mean", input=Path(form).read_bytes())
    assert piped.stdout == run("predict m.condflow staff.csv --mean").stdout


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(encoding, staff, model, run, refused):
    Path("old.csv").write_bytes(csv(staff).encode(encoding))
    assert "--encoding" in refused("predict m.condflow old.csv")
    named = run(f"predict m.condflow old.csv --mean --encoding {encoding}")
    assert named.stdout == run("predict m.condflow staff.csv --mean").stdout


def test_one_new_row_is_read_as_the_training_file_was(staff, run, results, refused):
    Path("de.csv").write_bytes(csv(dated(grouped(staff, ".,"), "%d/%m/%Y"), sep=";").encode())
    run("fit de.csv -t wage --features bonus,hired --estimator nkde --holdout 0 -o de.condflow")
    Path("new.csv").write_text("bonus;hired\n20.500;01/12/2021\n")
    Path("elsewhere.csv").write_text("bonus,hired\n20.500,01/12/2021\n")
    meant = pl.DataFrame({"bonus": [20_500], "hired": ["2021-12-01"]})
    expected = condflow.load("de.condflow").predict(meant)
    assert_allclose(results("predict de.condflow new.csv")["mean"], expected)
    assert "--dates" in refused("predict de.condflow elsewhere.csv")


def test_batches_change_nothing(staff, model, run, monkeypatch):
    FORMS["totals.csv"](staff.astype(object).reindex([*range(99), -1, *range(99, 120)]), Path("t"))
    whole = run("predict m.condflow t --above 2000 --keep id")
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    monkeypatch.setattr(raw, "MIN_BATCH_ROWS", 11)
    monkeypatch.setattr(layout, "HEAD_ROWS", 11)
    parts = run("predict m.condflow t --above 2000 --keep id")
    assert_allclose(*(pd.read_csv(io.StringIO(result.stdout)) for result in (parts, whole)))
    assert parts.stderr == whole.stderr
    assert "1 empty row" in whole.stderr
    assert "Row 123 holds totals" in whole.stderr


@pytest.mark.parametrize(
    "column",
    [{"bonus": ["1.234"] * 119 + ["2,5"]}, {"hired": ["02/01/2022"] * 119 + ["31/01/2022"]}],
    ids=["number", "date"],
)
def test_a_later_batch_settles_a_doubt_as_in_a_small_file(column, staff, model, run, monkeypatch):
    Path("t.csv").write_bytes(("Staff\n" + csv(staff.assign(**column))).encode())
    whole = run("predict m.condflow t.csv -q 0.5")
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    batched = run("predict m.condflow t.csv -q 0.5")
    assert_allclose(*(np.array(each.stdout.split()[1:], float) for each in (batched, whole)))
    assert batched.stderr == whole.stderr


def test_a_later_batch_that_overturns_a_pipes_reading_stops_it(staff, model, refused, monkeypatch):
    monkeypatch.setattr(raw, "BATCH_CELLS", 1)
    piped = csv(staff.assign(bonus=["1.234"] * 119 + ["2,5"])).encode()
    error = refused("predict m.condflow - -o o.csv", piped)
    assert "'bonus', row 121: '2,5' is spelled unlike" in error
    assert not Path("o.csv").exists()


@pytest.mark.parametrize(
    ("name", "values", "outcome"),
    [
        ("wait", pd.to_timedelta(np.arange(120) % 7, "h"), "wait number 0 to 0.25"),
        ("at", pd.date_range("2020-01-01 12:00", periods=120, tz="+05:30"), "at date 2020-01-01"),
        ("", np.arange(120) % 3, "column 3 number 0 to 2"),
        ("month", pd.period_range("2020-01", periods=120, freq="M"), "Error: Column 'month' holds"),
        ("tags", [[1]] * 120, "Error: Column 'tags' holds List"),
    ],
    ids=["duration", "offset", "unnamed", "period", "list"],
)
def test_parquet_types_are_read_or_named(name, values, outcome, staff, run, refused):
    staff[["hours", "wage"]].assign(**{name: values}).to_parquet("t.parquet")
    command = "fit t.parquet -t wage --estimator nkde --holdout 0 -o o.condflow"
    said = refused(command) if outcome.startswith("Error") else run(command).stdout
    assert outcome in " ".join(said.split())
    run(f"{command} --features hours")


@pytest.mark.parametrize("form", ["packed.TSV.gz", "clean.xlsx", "text.parquet"])
def test_a_truncated_file_is_called_damaged(form, staff, model, refused):
    FORMS[form](staff, Path(form))
    Path(form).write_bytes(Path(form).read_bytes()[:-200])
    assert "damaged" in refused(f"predict m.condflow {form}")


def test_a_named_separator_and_skipped_rows_reach_the_reader(staff, model, run):
    Path("t.csv").write_text(at_line(csv(staff, sep="\t"), 2, "see below"), encoding="utf-8")
    tabbed = run("predict m.condflow t.csv --mean --separator tab --skip-rows 3")
    assert tabbed.stdout == run("predict m.condflow staff.csv --mean").stdout


def test_yes_and_no_are_read_as_in_python(staff, model, run, results):
    words = staff.assign(remote=np.where(staff["remote"], "YES", "no"))
    words.to_csv("words.csv", index=False)
    run("fit words.csv -t wage --features remote,bonus --estimator nkde -o w.condflow")
    assert condflow.load("w.condflow").schema_ == Schema.infer(words[["remote", "bonus"]])
    for name in ("m", "w"):  # whichever it was fitted on, either spelling gives the same answers
        means = [results(f"predict {name}.condflow {t}.csv --mean") for t in ("words", "staff")]
        assert_allclose(*means)
    words.assign(remote="maybe").to_csv("new.csv")
    assert "120 rows with a category not seen" in run("predict w.condflow new.csv --mean").stderr


QUICK = "-t wage --estimator nkde --holdout 0 -o q.condflow"


def test_missing_values_of_the_fit_hold_at_prediction(staff, run, results):
    staff.fillna({"hours": -200}).to_csv("t.csv", index=False)
    run(f"fit t.csv --missing -200 {QUICK}")
    expected = condflow.load("q.condflow").predict(staff)
    assert_allclose(results("predict q.condflow t.csv --mean")["mean"], expected)


def test_the_unit_of_the_fit_holds_at_prediction(staff, model, run, results, refused):
    for unit in ("kg", "lb", "k"):
        bonus(staff, f"{{}} {unit}".format).to_csv(f"{unit}.csv", index=False)
    run(f"fit kg.csv {QUICK}")
    expected = results("predict m.condflow staff.csv --mean")
    for name in ("kg", "staff"):
        assert_allclose(results(f"predict q.condflow {name}.csv --mean"), expected)
    assert "with the unit 'kg'" in refused("predict q.condflow lb.csv")
    assert "is not a finite number" in refused("predict m.condflow kg.csv")
    run(f"fit k.csv {QUICK}")
    assert "with the unit 'k'" in refused("predict q.condflow staff.csv")


def test_unreadable_cells_can_count_as_empty_at_prediction(staff, model, run, results):
    staff.assign(hours=staff["hours"].astype(object).fillna("ask")).to_csv("t.csv", index=False)
    lenient = run("predict m.condflow t.csv --mean --unreadable-as-missing")
    assert lenient.stdout == run("predict m.condflow staff.csv --mean").stdout
    assert "1 unreadable cell" in lenient.stderr


@pytest.mark.parametrize("content", ["text", "2024-01-31", 1.5, True])
def test_a_column_that_was_empty_in_fitting_is_ignored(content, staff, run):
    staff.assign(note=None).to_csv("t.csv", index=False)
    staff.assign(note=content).to_csv("new.csv", index=False)
    run(f"fit t.csv --features hours,note {QUICK}")
    filled, empty = (run(f"predict q.condflow {name}.csv --mean") for name in ("new", "t"))
    assert filled.stdout == empty.stdout
    assert filled.stderr == empty.stderr == ""
    assert run("predict q.condflow - --mean", csv(staff)).stdout == empty.stdout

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
from condflow.cli import sources
from condflow.cli.options import Reading, Roles
from condflow.cli.training import read_training
from condflow.data.schema import Schema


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
    "yes and no": lambda f: f.assign(remote=np.where(f["remote"], "YES", "no")),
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

    data = read_training(Path(form), Reading(), Roles(["wage"])).data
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


def read(text, tmp_path, **options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_training(tmp_path / "t.csv", Reading(**options), Roles(["y"], ["x"])).data.X["x"]


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("x;y\n1.234;1\n5;2\n", "'x', row 2: '1.234'.*--decimal", {"decimal": "comma"}, [1234, 5]),
        ("x;y\n5;1\n1,234;2\n", "'x', row 3: '1,234'.*--decimal", {"decimal": "comma"}, [5, 1.234]),
        ('x,y\n"1,234",1\n5,2\n', "row 2: '1,234'.*--decimal", {"decimal": "point"}, [1234, 5]),
        ("x\ty\n12.500\t1\n980\t2\n", "'12.500'.*--decimal", {"decimal": "comma"}, [12500, 980]),
        (
            "x,y\n1.5,1\ntbd,2\n2.5,3\n",
            "row 3: 'tbd'.*--missing",
            {"missing": ["tbd"]},
            [1.5, None, 2.5],
        ),
        (
            "x,y\n1,1\n2,5,2\n3,3\n",
            "Row 3 has 3 fields.*--skip-rows 3",
            {"skip_rows": ["3"]},
            [1, 3],
        ),
        ("x,y\n1,1\n2,2\nSource\n", "Row 4 has 1 field.*--skip-rows", {"skip_rows": ["4"]}, [1, 2]),
        ("x,y\n1,1\n1e999,2\n", "row 3: '1e999' is not a finite", {"skip_rows": ["3"]}, [1]),
        ("x y\n1 1\n2 2\n", "no column 'y'", {"separator": "space"}, [1, 2]),
    ],
)
def test_doubt_is_refused_and_the_option_settles_it(text, message, options, expected, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)
    assert read(text, tmp_path, **options).to_list() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n5%,1\n7,2\n", "row 3: '7' stands among values in '%'"),
        ("x,y\n$5,1\n€7,2\n", "row 3: '€7' stands among"),
        ("x;y\n1,5;1\n2.5;2\n1,234;3\n", "row 4: '1,234' can be read in two ways"),
        ("x,y\n2024-01-31,1\n2024-02-30,2\n", "row 3: '2024-02-30' is not a date"),
        ("x,y\n13/01/2024,1\n01/13/2024,2\n01/02/2024,3\n", "row 4.*two ways"),
        ("x,y\n" + "".join(f"24-01-{d},{d}\n" for d in range(10, 29)), "start with its year"),
        ('x,y\n"open,1\n2,2\n', "unclosed quote"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("1,2\n3,4\n", "no column names in row 1"),
        ("x,y\n1,1\n2,2\n3,5,\n", "Row 4 has 3 fields"),
    ],
)
def test_what_cannot_be_read_names_its_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.234,1\n5,2\n", [1.234, 5]),
        ("x;y\n1.234;1,5\n5;2\n", [1234, 5]),
        ("x;y\n0,125;1\n1,234;2\n", [0.125, 1.234]),
        ('x,y\n"12,34,567",1\n.5,2\n', [1234567, 0.5]),
        ("x,y\n06:00,1\n36:00:00,2\n", [0.25, 1.5]),
        ("x,y\n\uff11\uff12.\uff15,1\nNULL,2\n", [12.5, None]),
        ("x,y\n,1\nn/a,2\n", [None, None]),
        ("x,y\n05,1\n117,2\n", [5, 117]),
        ("x,y\n02134,1\n10001,2\n", ["02134", "10001"]),
        ("x,y\nNA,1\nEU,2\n#N/A,3\n", ["NA", "EU", None]),
        ("x,y\n4,1\n5more,2\n", ["4", "5more"]),
        ("x,y\nTotal,1\nPartial,2\nTotal,3\n", ["Total", "Partial", "Total"]),
        ("x,y\n1,1\n2,2\n3,3\n4,4\n5,5\n15,15\n", [1, 2, 3, 4, 5]),
    ],
)
def test_values_that_need_no_option(text, expected, tmp_path):
    assert read(text, tmp_path).to_list() == expected


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    text = "x,y\n01/02/2024 1:30 PM,1\n03/03/2024,2\n"
    with pytest.raises(ValueError, match=r"row 2: '01/02/2024 1:30 PM'.*--dates day-first"):
        read(text, tmp_path)
    assert str(read(text, tmp_path, dates="day-first")[0]) == "2024-02-01 13:30:00"
    assert str(read(text, tmp_path, dates="month-first")[0]) == "2024-01-02 13:30:00"
    with pytest.raises(ValueError, match=r"row 4: '13/02/2024' is spelled unlike"):
        read(text + "13/02/2024,3\n", tmp_path, dates="month-first")


def test_a_workbooks_own_numbers_are_beyond_doubt(tmp_path):
    as_xlsx(pd.DataFrame({"x": [1.234, "2,5", "1.234"], "y": [1, 2, 3]}), tmp_path / "t.xlsx")
    data = read_training(tmp_path / "t.xlsx", Reading(), Roles(["y"])).data
    assert data.X["x"].to_list() == [1.234, 2.5, 1234]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    frame = pd.DataFrame({"x": ["a", "a", "b"], "z": [1, 2, 3], "y": [4, 5, 7]})
    frame.set_index(["x", "z"]).to_excel(tmp_path / "t.xlsx", engine="xlsxwriter")
    data = read_training(tmp_path / "t.xlsx", Reading(), Roles(["y"])).data
    assert data.X["x"].to_list() == ["a", "a", "b"]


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
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
    monkeypatch.setattr(sources, "HEAD_ROWS", 11)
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
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
    batched = run("predict m.condflow t.csv -q 0.5")
    assert_allclose(*(np.array(each.stdout.split()[1:], float) for each in (batched, whole)))
    assert batched.stderr == whole.stderr


def test_a_later_batch_that_overturns_a_pipes_reading_stops_it(staff, model, refused, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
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

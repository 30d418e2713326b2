"""Missing values, units, durations and formulas, in each format that can hold them."""

import datetime as dt
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from condflow.io.options import ReadOptions, Roles
from condflow.io.training_file import read_training


def read(path, features=("x",), **options):
    return read_training(path, ReadOptions(**options), Roles(["y"], list(features))).data


@pytest.fixture
def saved(tmp_path):
    def saved(x, y=None, ending="csv"):
        frame, path = pl.DataFrame({"x": x, "y": y or range(len(x))}), tmp_path / f"t.{ending}"
        if ending == "xlsx":
            frame.to_pandas().to_excel(path, index=False)
        else:
            getattr(frame, f"write_{ending}")(path)
        return path

    return saved


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("missing", ["-200", "-200.00", "-2e2", "-200,0"])
def test_a_missing_number_matches_by_value(missing, ending, saved):
    path = saved([1.234, -200.0, 3.0, -200.5], [1.5, 2.5, -200.0, 4.5], ending)
    data = read(path, missing=[missing])
    assert data.X["x"].to_list() == [1.234, None, -200.5]
    assert data.y["y"].to_list() == [1.5, 2.5, 4.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-200,0", "-200.000"], [1.5, None, -200_000]),
        (["0.125", "-200.000", "-2.0E+02"], [0.125, None, None]),
        (["$5", "($200.00)", "\N{MINUS SIGN}200"], [5, None, None]),
        (["5 kg", "-200 kg", "-200.0"], [5, None, None]),
    ],
)
def test_a_missing_number_matches_in_every_spelling(cells, expected, saved):
    assert read(saved(cells), missing=["-200"]).X["x"].to_list() == expected
    targets = read(saved([1, 2, 3], cells), missing=["-200"]).y["y"]
    assert targets.to_list() == [value for value in expected if value]


@pytest.mark.parametrize(
    ("x", "missing"),
    [
        (pl.Series([0.5, -999.9], dtype=pl.Float32), "-999.9"),
        (pl.Series([0.5, 99_999_999], dtype=pl.Float32), "99999999"),
        (pl.Series([Decimal("0.500"), Decimal("-200.000")]), "-200"),
        (pl.Series([dt.timedelta(hours=36), None]), "-200"),
        (pl.Series([dt.datetime(2024, 1, 31), dt.datetime(9999, 12, 31)]), "9999-12-31"),
    ],
)
def test_missing_leaves_parquets_types_as_they_are(x, missing, saved):
    found = read(saved(x, ending="parquet"), missing=[missing], decimal="comma").X["x"]
    assert found.to_list() == [x[0], None]


def test_a_code_with_leading_zeros_is_not_a_missing_number(saved):
    assert read(saved(["099", "100"]), missing=["99"]).X["x"].to_list() == ["099", "100"]


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_do_not_wrap(store_schema, tmp_path):
    moments = [
        dt.datetime(9999, 12, 31),
        dt.datetime(1, 1, 1),
        dt.datetime(2024, 1, 31, 1, 2, 3, 4),
    ]
    table, path = pa.table({"x": moments, "y": [1, 2, 3]}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert read(path).X["x"].to_list() == moments


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64])
def test_integers_beyond_a_floats_precision_are_numbers(dtype, saved):
    x = pl.Series([2**53 + 1, 2**62 + 1], dtype=dtype)
    assert read(saved(x, ending="parquet")).X["x"].to_list() == [2.0**53, 2.0**62]


@pytest.mark.parametrize(
    ("form", "days"),
    [("[h]:mm:ss", [0.25, 1, 1.5, 400.125, -0.25]), ("h:mm", [0.25, 1, 1.5, 12.75])],
)
def test_a_workbooks_long_durations_are_days(form, days, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 0, days, book.add_format({"num_format": form}))
        sheet.write_column(1, 1, range(len(days)))
    assert read(tmp_path / "t.xlsx").X["x"].to_list() == days


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["998 CC", "1197 cc", "1498CC", "0", None], [998, 1197, 1498, 0, None]),
        (["1.234,5 km/h", "-2,5 km/h"], [1234.5, -2.5]),
        (["21.5 °C", "\N{MINUS SIGN}3 °C"], [21.5, -3]),
        (["1 year", "2 years"], [1, 2]),
        (["45m", "90m"], [45, 90]),
        (["80 m2", "95 m2"], [80, 95]),
        (["1h 30m", "45m", "36h", "1d 6h"], [1.5 / 24, 0.75 / 24, 1.5, 1.25]),
        (["2 hours 15 mins", "90 sec"], [2.25 / 24, 90 / 86_400]),
        (["PT6H", "P1DT12H"], [0.25, 1.5]),
        (pd.to_timedelta([36, -6], "h").astype(str).tolist(), [1.5, -0.25]),
        (["1e2", "2e3"], [100, 2000]),
    ],
)
def test_one_unit_throughout_is_a_number(cells, expected, saved):
    assert read(saved(cells)).X["x"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["12A", "14A", "15A", "12B"],
        ["4th", "5th"],
        ["1d", "3m", "6m"],
        ["007A", "012A"],
        ["5 pm", "6 pm"],
        ["1 year", "2 years", "10+ years"],
    ],
)
def test_labels_that_start_with_a_number_stay_categories(cells, saved):
    assert read(saved(cells)).X["x"].to_list() == cells


@pytest.mark.parametrize("other", ["3.5 lb", "3.5"])
def test_another_unit_is_refused(other, saved):
    with pytest.raises(ValueError, match=rf"row 4: '{other}' is not a number with the unit 'kg'"):
        read(saved(["1.5 kg", "2.5 kg", other]))


@pytest.mark.parametrize(
    ("row", "is_units"),
    [
        ("-,-,$", True),
        (",kg,", True),
        ("text,m/s,%", True),
        ("-,-,widgets", True),
        (",knots,fathoms", True),
        ("Oslo,-,-", False),
        ("Rome,NA,", False),
        (",3,$", False),
        ("Rome,,tbd", False),
        (",,tbd", False),
    ],
)
def test_a_row_of_units_needs_no_brackets(row, is_units, tmp_path):
    (tmp_path / "t.csv").write_text(f"city,x,z,y\n{row},\nOslo,1,2,3\nBonn,4,5,6\n")
    remarks = []
    assert read(tmp_path / "t.csv", remark=remarks.append).X["x"].to_list() == [1, 4]
    assert ("Row 2 holds units, and was left out." in remarks) == is_units


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_without_saved_values_are_refused_where_they_are_read(engine, tmp_path):
    frame = pd.DataFrame({"z": [1, 2], "y": [3, 4], "x": ["=A2*2", "=A3*2"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, engine=engine)
    with pytest.raises(ValueError, match=r"'x', row 2: the formula '=A2\*2' has no saved value"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", ["z"]).X["z"].to_list() == [1, 2]


def test_saved_values_and_totals_of_formulas_are_no_obstacle(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "saved.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        for row, value in enumerate([0, 2], 1):
            sheet.write_formula(row, 0, f"=B{row + 1}*2", None, value)
            sheet.write(row, 1, row - 1)
    assert read(tmp_path / "saved.xlsx").X["x"].to_list() == [0, 2]
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4], ["Total", "=SUM(B2:B3)"]):
        book.active.append(row)
    book.save(tmp_path / "totals.xlsx")
    assert read(tmp_path / "totals.xlsx").X["x"].to_list() == [1, 3]


def test_a_very_long_field_is_read(saved):
    cells = ["a, b\n" * 40_000 + "c", "d"]
    assert read(saved(cells)).X["x"].to_list() == cells


def test_many_unreadable_cells_are_counted_and_one_option_empties_them(saved):
    cells = [f"{k}.5" for k in range(300)] + [f"ask {k % 222}" for k in range(247)]
    with pytest.raises(ValueError, match=r"247 such cells, in 222 spellings.*--unreadable-as-miss"):
        read(saved(cells))
    remarks = []
    data = read(saved(cells), unreadable_as_missing=True, remark=remarks.append)
    assert data.X["x"].to_list() == [k + 0.5 for k in range(300)] + [None] * 247
    assert remarks == ["Column 'x': 247 unreadable cells counted as empty."]
    assert len(read(saved(range(547), cells), unreadable_as_missing=True)) == 300

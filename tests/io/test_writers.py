"""Kept columns come out as they went in."""

import datetime as dt
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from condflow.io.writers import write_frames

HOUR = dt.timedelta(hours=1)


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ([2**63 - 1, 10**15, 10**15 - 1, None], [str(2**63 - 1), str(10**15), 10**15 - 1, None]),
        ([Decimal("1234567890123456.78"), Decimal("1.50")], ["1234567890123456.78", 1.5]),
        (["123456789012345.123456"], ["123456789012345.123456"]),
        (pl.Series([0.1], dtype=pl.Float32), [0.1]),
        ([2400 * HOUR, 0 * HOUR, -6 * HOUR], [2400 * HOUR, 0 * HOUR, "-1 day, 18:00:00"]),
        ([dt.date(1850, 1, 2), dt.date(2024, 1, 2)], ["1850-01-02", dt.datetime(2024, 1, 2)]),
        (
            [dt.datetime(1900, 1, 1, 12), dt.datetime(9999, 12, 31), None],
            ["1900-01-01 12:00:00", dt.datetime(9999, 12, 31), None],
        ),
        ([dt.time(6, 30)], [dt.time(6, 30)]),
        (["x" * 32_767, "=1+1", "<r>a</r>"], ["x" * 32_767, "=1+1", "<r>a</r>"]),
    ],
    ids=["ids", "decimals", "digits", "float32", "durations", "dates", "moments", "time", "text"],
)
def test_xlsx_changes_no_kept_value(kept, expected, tmp_path):
    frame = pl.DataFrame({"kept": kept}).with_columns(mean=1.5)
    write_frames([frame], tmp_path / "o.xlsx", False)
    rows = list(openpyxl.load_workbook(tmp_path / "o.xlsx").active.values)
    assert rows == [("kept", "mean"), *((value, 1.5) for value in expected)]


def test_a_text_too_long_for_a_cell_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'note', row 3 .* 32,767 characters"):
        write_frames([pl.DataFrame({"note": ["a", "x" * 32_768]})], tmp_path / "o.xlsx", False)
    assert not list(tmp_path.iterdir())


def test_a_kept_duration_is_written_to_csv(tmp_path):
    write_frames([pl.DataFrame({"wait": [36 * HOUR]})], tmp_path / "o.csv", False)
    assert (tmp_path / "o.csv").read_text() == "wait\nP1DT12H\n"


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx"])
def test_a_kept_list_is_refused_by_name(name, tmp_path):
    with pytest.raises(ValueError, match="'tags' holds List"):
        write_frames([pl.DataFrame({"tags": [[1]]})], tmp_path / name, False)

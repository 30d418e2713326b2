import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condflow.io.parquet import ParquetFiles


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)
    return path


def read(paths, names=None):
    files = ParquetFiles(paths)
    return pl.concat(files.batches(names or files.columns, 3))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.integers(1, 20))
def test_batches_are_full_and_in_order(tmp_path_factory, sizes, size):
    folder, ends = tmp_path_factory.mktemp("parts"), np.cumsum(sizes)
    for number, (count, end) in enumerate(zip(sizes, ends, strict=True)):
        write(folder / f"part.{number}.parquet", x=np.arange(end - count, end))
    batches = [batch["x"].to_list() for batch in ParquetFiles(folder).batches(["x"], size)]
    rows = list(range(ends[-1]))
    assert batches == [rows[start : start + size] for start in range(0, len(rows), size)]


def test_only_folders_below_the_given_paths_are_columns(tmp_path):
    folder = tmp_path / "x=1" / "run=3"
    first = write(folder / "region=S%C3%A3o" / "a.parquet", x=[5.0])
    second = write(folder / "region=__HIVE_DEFAULT_PARTITION__" / "a.parquet", x=[6.0])
    for paths in (folder, [first, second], [first.parent, second.parent]):
        assert read(paths).to_dict(as_series=False) == {"x": [5, 6], "region": ["São", None]}
    assert read(first).columns == ["x"]
    assert read(folder, ["region"])["region"].to_list() == ["São", None]
    assert read(tmp_path)["x"].to_list() == [5, 6], "a file's own column comes first"


def test_hidden_files_and_unfinished_work_are_left_out(tmp_path):
    folder = tmp_path / "_data"
    write(folder / "t.parquet" / "part-0.parquet", x=[1])
    write(folder / "_temporary" / "0" / "part-0.parquet", x=[2])
    (folder / "._a.parquet").write_text("from macOS")
    assert read(folder)["x"].to_list() == [1]


MOMENT = dt.datetime(2024, 1, 31, 12)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pl.Series([1]), pl.Series([1.5])),
        (pl.Series([1], dtype=pl.Int32), pl.Series([2**40])),
        (pl.Series([0.5], dtype=pl.Float32), pl.Series([0.1])),
        (pl.Series([None]), pl.Series([0.1])),
        (pl.Series([None], dtype=pl.Float64), pl.Series(["a"])),
        (pl.Series(["a"]), pl.Series(["b"], dtype=pl.Categorical)),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Enum(["b"]))),
        (pl.Series([MOMENT], dtype=pl.Datetime("ns")), pl.Series([MOMENT])),
    ],
    ids=lambda series: str(series.dtype.base_type()),
)
def test_types_may_differ_between_files(one, other, order, tmp_path):
    both = [one, other][::order]
    paths = [write(tmp_path / f"{k}.parquet", x=series) for k, series in enumerate(both)]
    assert read(paths)["x"].to_list() == [series[0] for series in both]


def test_files_that_disagree_are_named(tmp_path):
    write(tmp_path / "a.parquet", x=[1.0], y=[1.0])
    write(tmp_path / "b.parquet", y=[2.0], x=["one"], extra=[0])
    assert read(tmp_path, ["y"])["y"].to_list() == [1, 2]
    with pytest.raises(ValueError, match=r"'x' holds numbers in .*a\.parquet, but text in another"):
        read(tmp_path, ["x"])
    with pytest.raises(ValueError, match=r"a\.parquet has no column 'extra'"):
        read(tmp_path)
    (tmp_path / "c.parquet").write_text("PAR1 and no more")
    with pytest.raises(ValueError, match=r"c\.parquet is damaged"):
        read(tmp_path)


def test_an_index_that_only_some_files_store_is_no_column(tmp_path):
    pd.DataFrame({"x": [1, 2, 3]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [4, 5, 6]}, index=[7, 1, 2]).to_parquet(tmp_path / "b.parquet")
    assert read(tmp_path).to_dict(as_series=False) == {"x": [1, 2, 3, 4, 5, 6]}


def test_a_folder_without_files_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"holds no \.parquet file"):
        ParquetFiles(tmp_path)

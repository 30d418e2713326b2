import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from condflow.data import schema as module
from condflow.data.schema import Column, Schema

nan = np.nan

LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas, Arrow": lambda data: pl.DataFrame(data).to_pandas(use_pyarrow_extension_array=True),
    "pandas, objects": lambda data: pd.DataFrame(data, dtype=object),
    "Polars": pl.DataFrame,
    "Arrow": lambda data: pl.DataFrame(data).to_arrow(),
    "objects": lambda data: np.array(list(data.values()), dtype=object).T,
    "lists": lambda data: [list(row) for row in zip(*data.values(), strict=True)],
}

COLUMNS = {
    "float": ([1.5, None, -2.0], "number", [1.5, nan, -2]),
    "integer": ([1, None, 3], "number", [1, nan, 3]),
    "decimal": ([Decimal("1.25"), None, Decimal(2)], "number", [1.25, nan, 2]),
    "duration": ([timedelta(hours=36), None, timedelta(0)], "number", [1.5, nan, 0]),
    "time": ([time(6), None, time(18)], "number", [0.25, nan, 0.75]),
    "nothing": ([None, None, None], "number", [nan, nan, nan]),
    "boolean": ([True, None, False], "boolean", [1, nan, 0]),
    "date": ([date(1970, 1, 11), None, date(1969, 12, 31)], "date", [10, nan, -1]),
    "moment": ([datetime(1970, 1, 2, 12), None, datetime(1970, 1, 1)], "date", [1.5, nan, 0]),
    "text": (["b", None, "a"], "category", [1, nan, 0]),
    "digits": (["1.5", "", "2e1"], "number", [1.5, nan, 20]),
    "ISO": (["1970-01-02 06:00", None, "1970-01-03"], "date", [1.25, nan, 2]),
    "postcodes": (["02134", None, "10001"], "category", [0, nan, 1]),
}


@pytest.mark.parametrize("repeats", [1, 30])
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_kinds_and_numbers(library, repeats):
    X = LIBRARIES[library]({name: cells * repeats for name, (cells, _, _) in COLUMNS.items()})
    schema = Schema.infer(X)
    assert [column.kind for column in schema.columns] == [kind for _, kind, _ in COLUMNS.values()]
    assert schema.named == (library not in ("objects", "lists"))
    assert_allclose(schema.read(X).T, [numbers * repeats for _, _, numbers in COLUMNS.values()])


@given(
    st.lists(st.none() | st.text("abAB =", max_size=3).map("x".__add__), min_size=1, max_size=90)
)
def test_categories_are_the_sorted_labels_that_occur(cells):
    levels = sorted({cell for cell in cells if cell is not None})
    expected = [nan if cell is None else levels.index(cell) for cell in cells]
    for X in (
        pd.DataFrame({"c": pd.Categorical(cells, categories=["unused", *levels[::-1]])}),
        pl.DataFrame({"c": cells}, schema={"c": pl.Categorical}),
        pl.DataFrame({"c": cells}, schema={"c": pl.Enum(["unused", *levels[::-1]])}),
    ):
        schema = Schema.infer(X)
        assert schema.columns == (Column("c", "category", tuple(levels), empty=not levels),)
        assert_array_equal(schema.read(X)[:, 0], expected)
        assert_array_equal(schema.read(np.array(cells, dtype=object)[:, None])[:, 0], expected)


@pytest.mark.parametrize("dtype", [str, bytes, np.dtypes.StringDType()])
def test_an_array_of_strings_keeps_its_numbers(dtype):
    X = np.array([[1.5, "b"], [nan, "a"]]).astype(dtype)
    assert Schema.infer(X).columns[1].levels == ("a", "b")
    assert_array_equal(Schema.infer(X).read(X), [[1.5, 1], [nan, 0]])


def test_masked_values_are_missing_and_the_input_is_copied():
    X = np.ma.masked_equal([[1.0, 9.0]], 9.0)
    assert_array_equal(Schema.infer(X).read(X), [[1, nan]])
    assert not np.shares_memory(Schema.infer(X.data).read(X.data), X.data)


def test_columns_are_matched_by_name():
    schema = Schema.infer(pd.DataFrame({"Age": [1], 7: [2]}))
    assert_array_equal(schema.read(pl.DataFrame({"7": [5], "x": [[]], " age ": [4]})), [[4, 5]])
    assert_array_equal(schema.read(pd.DataFrame({"age": [0], 7: [5], "Age": [4]})), [[4, 5]])
    assert_array_equal(schema.read([[4, 5]]), [[4, 5]])
    with pytest.raises(ValueError, match=r"no column 'Age'\. Did you mean 'ages'"):
        schema.read(pd.DataFrame({"ages": [1], 7: [2]}))
    with pytest.raises(ValueError, match="X has 3 features, but condflow is expecting 2"):
        schema.read([[1, 2, 3]])


def test_one_column_never_stands_in_for_two():
    with pytest.raises(ValueError, match="no column 'B'"):
        Schema.infer(pd.DataFrame({"b": [1], "B": [2]})).read(pd.DataFrame({"b": [1]}))


@pytest.mark.parametrize("name", ["^a.*$", "*", "", "$x^$"])
def test_a_name_is_no_pattern(name):
    X = pl.DataFrame({name: ["p", "q"] * 40, "ab": [True, None] * 40})
    assert_array_equal(Schema.infer(X).read(X)[:2], [[0, 1], [1, nan]])


def test_categories_match_exactly_first_and_then_loosely():
    schema = Schema.infer([["AB"], ["Zürich"], ["ab"]])
    X = [["ab"], ["AB "], ["Ab"], [" ZU\u0308RICH"], ["new"], [None]]
    assert_array_equal(schema.read(X)[:, 0], [2, 0, -1, 1, -1, nan])
    assert schema.count_unseen(X) == {"x0": 2}
    assert pickle.loads(pickle.dumps(schema)) == schema


@pytest.mark.parametrize("cells", [[1, 2], [1.0, 2.0], ["1", "2"], ["1.0", " 2"], [Decimal(1), 2]])
@pytest.mark.parametrize("frame", [pd.DataFrame, lambda data: pl.DataFrame(data, strict=False)])
def test_a_numeric_category_matches_in_any_type(frame, cells):
    schema = Schema.infer(pd.DataFrame({"c": pd.Categorical([2, 1])}))
    assert_array_equal(schema.read(frame({"c": cells})), [[0], [1]])


@pytest.mark.parametrize("empty", [[None], [nan], [pd.NaT], [pd.NA], [""]])
def test_an_empty_column_of_any_type_is_missing(empty):
    fitted = pd.DataFrame({name: cells for name, (cells, _, _) in COLUMNS.items()})
    assert np.isnan(Schema.infer(fitted).read(pd.DataFrame(dict.fromkeys(COLUMNS, empty)))).all()


def test_types_may_differ_at_prediction():
    schema = Schema.infer(pd.DataFrame({"n": [1.5], "b": [True], "d": [date(2020, 1, 1)]}))
    X = pd.DataFrame({"n": pd.Categorical(["2"]), "b": ["No"], "d": ["1970-01-05"]})
    assert_array_equal(schema.read(X), [[2, 0, 4]])
    with pytest.raises(ValueError, match="'n': Row 1 holds 'many', which is not a number"):
        schema.read(pd.concat([X, X.assign(n="many")]))
    with pytest.raises(ValueError, match="'d': It holds numbers, but was fitted as dates"):
        schema.read(X.assign(d=44_000))


def test_dates_go_by_the_clock_of_the_fitted_zone():
    noon = pd.DataFrame({"t": pd.to_datetime(["1970-01-02 12:00"]).tz_localize("Asia/Tokyo")})
    schema = Schema.infer(noon)
    assert schema == Schema.infer(pl.from_pandas(noon)) == Schema.infer(noon.astype(object))
    for same in (
        datetime(1970, 1, 2, 3, tzinfo=UTC),
        datetime(1970, 1, 2, 12),
        "1970-01-02T04:00+01:00",
    ):
        assert schema.read(pd.DataFrame({"t": [same]})) == 1.5
        assert schema.read(pl.DataFrame({"t": [same]})) == 1.5


def test_a_fixed_offset_is_a_zone_too():
    X = pd.DataFrame({"t": pd.to_datetime(["1970-01-02 12:00+05:30"])})
    assert Schema.infer(X).read(X) == 1.5
    assert Schema.infer(X).read([["1970-01-02 06:30Z"]]) == 1.5


def test_periods_are_dates():
    X = pd.DataFrame({"month": pd.period_range("1970-01", periods=2, freq="M")})
    assert_array_equal(Schema.infer(X).read(X), [[0], [31]])


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        (["1.5", "2", "#N/A"], 2),
        (["1", "2,5", "3,25"], 1),
        (["900", "1,200", "15"], 1),
        ([1.5, 2.5, "oops"], 2),
        (["$5", "$7"], 0),
        (["01", "1.5", "?"], 2),
        ([*map(str, range(20)), "about 7"], 20),
        (["2020-01-01", "2020-02-30"], 1),
        (["03/04/2020", "05/06/2020"], 0),
    ],
)
def test_numbers_and_dates_never_become_categories_silently(cells, row):
    X = pd.DataFrame({"size": cells})
    with pytest.raises(ValueError, match=f"'size'.* row {row} holds") as error:
        Schema.infer(X)
    assert repr(cells[row]) in str(error.value)
    assert Schema.infer(X.astype("category")).columns[0].kind == "category"


@pytest.mark.parametrize("cells", [["2", "3", "4", "5more"], ["NA", "EU"], ["None"], [1, "a"]])
def test_codes_are_categories(cells):
    assert len(Schema.infer(pd.DataFrame({"c": cells})).columns[0].levels) == len(cells)


@pytest.mark.parametrize(
    ("X", "kind", "message"),
    [
        ([[1.0], [np.inf]], ValueError, "'x0': Row 1 holds inf"),
        (sparse.coo_array((10**9, 10**4)), ValueError, "80,000.0 GB as a dense table"),
        (np.ones((2, 2), dtype=complex), ValueError, "Complex data not supported"),
        ([[1j, "a"]], ValueError, "Complex data not supported"),
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (np.ones((3, 0)), ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "2 columns named 'a'"),
        (pd.DataFrame({"a": [{}, 1]}), TypeError, "'a'.*argument must be .* string.* number"),
        (pl.DataFrame({"a": [[1]]}), TypeError, "'a'.*List"),
        (pl.LazyFrame({"a": [1]}), TypeError, "lazy"),
        (np.ones((1, 10_001)), ValueError, "the limit is 10,000"),
    ],
)
def test_bad_input_names_its_cause(X, kind, message):
    with pytest.raises(kind, match=message):
        Schema.infer(X).read(X)


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_LEVELS", 2)
    with pytest.raises(ValueError, match="'x0': It has at least 3 categories; the limit is 2"):
        Schema.infer([["a"], ["b"], ["c"]])


def test_yes_and_no_are_categories_that_booleans_match():
    schema = Schema.infer([["Yes"], ["No"]])
    assert schema.columns[0].levels == ("No", "Yes")
    X = [["yes"], [True], ["false"], ["0"], ["maybe"], [None]]
    assert_array_equal(schema.read(X)[:, 0], [1, 1, 0, 0, -1, nan])
    assert Schema.infer([["no"], ["some"]]).read([[False]]) == -1

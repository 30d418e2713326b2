"""Every form of a table gives the same numbers."""

import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from condflow.data.schema import Schema

COLUMNS = {"age": [31.0, nan, 44.0], "job": ["cook", "judge", "cook"], "kids": [0, 2, 1]}
FRAME = pd.DataFrame(COLUMNS)
NUMBERS = [[31, 0, 0], [nan, 1, 2], [44, 0, 1]]
FORMS = {
    "lists": COLUMNS,
    "arrays": {name: np.array(cells) for name, cells in COLUMNS.items()},
    "pandas": COLUMNS | {"age": FRAME.age.set_axis([2, 1, 0]), "job": FRAME.job},
    "polars": COLUMNS | {"job": pl.Series(COLUMNS["job"])},
    "arrow": COLUMNS | {"job": pa.array(COLUMNS["job"])},
    "masked column": COLUMNS | {"age": np.ma.masked_equal([31, -1, 44], -1)},
    "records": [{k: v for k, v in row.items() if v == v} for row in FRAME.to_dict("records")],
    "record array": FRAME.to_records(index=False),
    "masked records": np.ma.array(
        FRAME.fillna(9).to_records(index=False), mask=[(0, 0, 0), (1, 0, 0), (0, 0, 0)]
    ),
}


@pytest.mark.parametrize("X", FORMS.values(), ids=FORMS)
def test_dicts_and_records_are_tables(X):
    assert Schema.infer(X) == Schema.infer(FRAME)
    assert_array_equal(Schema.infer(FRAME).read(X), NUMBERS)


@pytest.mark.parametrize(
    "row", [FRAME.iloc[2], FRAME.iloc[2][::-1], FRAME.iloc[2].to_dict(), FRAME.to_records()[2]]
)
def test_one_row_is_a_table(row):
    assert_array_equal(Schema.infer(FRAME).read(row), NUMBERS[2:])


@pytest.mark.parametrize(
    "codes", [pd.Categorical([1, 2]), pd.Series([1, 2], dtype="category"), pa.array([1, 2])]
)
def test_a_dict_keeps_categorical_types(codes):
    codes = codes.dictionary_encode() if isinstance(codes, pa.Array) else codes
    assert Schema.infer({"code": codes, "fixed": 3}).columns[0].levels == ("1", "2")


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="'b' has 1, and the longest 2"):
        Schema.infer({"a": [1, 2], "b": [1]})


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_a_sparse_matrix_is_a_table(form):
    assert_array_equal(Schema.infer(form(np.eye(3))).read(form(np.eye(3))), np.eye(3))


@pytest.mark.parametrize("form", [np.array, list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(("n_features", "shape"), [(1, (3, 1)), (3, (1, 3))])
def test_the_advice_to_reshape_works(form, n_features, shape):
    schema, X = Schema.infer(np.eye(n_features)), form([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="Reshape") as error:
        schema.read(X)
    reshaped = eval(re.search("with (.*) if", str(error.value))[1], {"X": X, "np": np})
    assert_array_equal(schema.read(reshaped), np.reshape([1, 2, 3], shape))


@pytest.mark.parametrize("X", [np.ones(3), np.ones((2, 2, 2)), "rows.csv", None])
def test_no_reshape_is_advised_where_none_would_work(X):
    with pytest.raises(ValueError, match="must be a table") as error:
        Schema.infer(np.eye(2)).read(X)
    assert "Reshape" not in str(error.value)


@pytest.mark.parametrize("dtype", ["f4", "i8", "bool", "U1", "M8[ns]", "m8[ns]"])
@pytest.mark.parametrize("as_rows", [False, True])
def test_masked_features_are_missing(dtype, as_rows):
    plain = np.array([[0], [1], [1]]).astype(dtype)
    X = np.ma.array(plain, mask=[[0], [1], [0]])
    schema, X = Schema.infer(plain), list(X) if as_rows else X
    assert Schema.infer(X) == schema
    assert_array_equal(schema.read(X), schema.read(plain) * [[1], [nan], [1]])


@pytest.mark.parametrize(
    ("zone", "name", "hour"),
    [
        (tz.tzutc(), "UTC", 12),
        (tz.tzoffset(None, 19_800), "+0530", 17.5),
        (tz.gettz("Europe/Oslo"), "Europe/Oslo", 14),
    ],
)
@pytest.mark.parametrize("dtype", [None, object])
def test_dateutil_zones_are_kept(zone, name, hour, dtype):
    schema = Schema.infer(pd.DataFrame({"t": [datetime(2024, 1, 1, tzinfo=zone)]}, dtype=dtype))
    assert schema.columns[0].zone == name
    later = pd.DataFrame({"t": [datetime(2024, 7, 1, 12, tzinfo=UTC)]})
    assert_allclose(schema.read(later) % 1 * 24, hour)


@pytest.mark.parametrize("empty", [nan, None, "", pd.NaT, pd.Categorical([None] * 2)])
@pytest.mark.parametrize("later", ["text", np.inf, datetime(2024, 1, 1), [1, 2]])
def test_a_column_that_was_empty_is_ignored(empty, later):
    schema = Schema.infer(pd.DataFrame({"a": [1, 2], "note": empty}))
    assert_array_equal(schema.read([{"a": 3, "note": later}]), [[3, nan]])
    assert_array_equal(schema.read({"a": 3}), [[3, nan]])
    assert Schema.infer([[1, nan]]).read([[3, "text"]])[0, 0] == 3


@pytest.mark.parametrize("last", [1, None])
@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64()])
def test_arrow_integers_above_2_to_the_53_are_numbers(last, kind):
    table = pa.table({"id": pa.array([2**60 + 1] * 99 + [last], kind)})
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(Schema.infer(X).read(X)[-2:, 0], [2.0**60, last or nan])

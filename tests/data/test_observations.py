import numpy as np
import pandas as pd
import polars as pl
import pytest

from condflow.data.observations import MAX_TARGETS, read_groups, read_observations

VALUES = [1, 0, 3]


@pytest.mark.parametrize(
    ("y", "name"),
    [
        (VALUES, "y"),
        (np.array(VALUES, dtype=np.float32)[:, None], "y"),
        (np.array(VALUES, dtype=object), "y"),
        (pd.Series(VALUES, index=[7, 5, 6]), "y"),
        (pd.Series(VALUES, name="rings", dtype="Int64"), "rings"),
        (pd.Series(VALUES, name="rings", dtype="category"), "rings"),
        (pd.DataFrame({0: VALUES}), "y"),
        (pl.Series(VALUES), "y"),
        (pl.DataFrame({"rings": VALUES}), "rings"),
    ],
)
def test_every_container_gives_the_same_numbers(y, name):
    outcomes = read_observations(y, 3)
    assert outcomes.y.dtype == np.float64
    assert outcomes.y.tolist() == outcomes.y_upper.tolist() == [[1], [0], [3]]
    assert outcomes.weights.tolist() == [1, 1, 1]
    assert outcomes.names == (name,)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    y = frame({"note": ["text"], "b": [2.0], "a": [1.0]})
    assert read_observations(y, 1, names=("a", "b")).y.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="no column 'c'"):
        read_observations(y, 1, names=("a", "c"))


def test_censoring_may_have_open_ends():
    outcomes = read_observations(
        pd.Series([-np.inf, 1, 2], name="from"), y_upper=pd.Series([0, np.inf, 2], name="to")
    )
    assert outcomes.y_upper[:, 0].tolist() == [0, np.inf, 2]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "requires y to be passed"),
        ([1, 2], {}, "y has 2 rows, but 3"),
        (pd.DataFrame({"a": VALUES, "b": [1, 2, np.nan]}), {}, "'b' contains NaN.* row 2"),
        (pd.Series([True, None, False], dtype="boolean"), {}, "NaN.* row 1"),
        (pl.Series("pay", [1, None, 3]), {}, "'pay' contains NaN.* row 1"),
        ([1, 2, -np.inf], {}, "infinity in row 2"),
        (pd.Series(["1", "n/a", "2"], name="pay"), {}, "'pay' must hold numbers.* row 1 is 'n/a'"),
        (pd.Series(pd.to_datetime(VALUES)), {}, "dates"),
        (np.ones(3) * 1j, {}, "Complex"),
        (np.ones((3, 2, 2)), {}, r"shape \(3, 2, 2\)"),
        (np.ones((3, MAX_TARGETS + 1)), {}, "1 to 64 targets"),
        (np.ones((3, 2)), {"names": ("a",)}, "2 columns"),
        (VALUES, {"y_upper": [1, -1, 3]}, "y_upper below y in row 1"),
        (VALUES, {"y_upper": [1, np.nan, 3]}, "NaN in y_upper.* row 1"),
        (VALUES, {"y_upper": [1]}, "y_upper has 1 rows"),
        (VALUES, {"sample_weight": [1, -1, 1]}, "row 1 is -1"),
        (VALUES, {"sample_weight": [1, 1, np.nan]}, "row 2 is nan"),
        (VALUES, {"sample_weight": [0, 0, 0]}, "non-zero"),
        (VALUES, {"sample_weight": np.ones((3, 2))}, "one column"),
    ],
)
def test_errors_name_the_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        read_observations(y, 3, **options)


@pytest.mark.parametrize("groups", [[9, 2, 9], pd.Series(list("bab")), pl.Series(list("bab"))])
def test_groups_become_codes(groups):
    assert read_groups(groups, 3).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "groups", [[1, np.nan], ["a", None], pd.Series(["a", None], dtype="string")]
)
def test_a_missing_group_is_named(groups):
    with pytest.raises(ValueError, match="missing value in row 1"):
        read_groups(groups, 2)

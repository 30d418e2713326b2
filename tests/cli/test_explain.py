"""`explain`, and the known errors of features in `predict` and `sample`."""

import pytest
from numpy.testing import assert_allclose

from condflow import explain, load

pytestmark = pytest.mark.usefixtures("model")


@pytest.fixture
def few(staff, model):
    rows = staff[:4].assign(spread=[0, 1, 2, 8])
    rows.to_csv("few.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("option", "name"), [("", "mean"), ("-q 90%", "q0.9"), ("--above 2000", "p_above_2000")]
)
def test_values_add_up_to_what_predict_gives(option, name, few, results):
    why = results(f"explain m.condflow few.csv {option} --keep id")
    expected = results(f"predict m.condflow few.csv {option}")[name]
    assert list(why.columns[:3]) == ["id", name, "base"]
    assert_allclose(why["base"] + why.filter(like="shap_").sum(axis=1), expected, rtol=1e-5)
    assert_allclose(why[name], expected, rtol=1e-5)


def test_a_background_file_gives_the_librarys_values(few, staff, results):
    why = results("explain m.condflow few.csv --background staff.csv --max-background 120")
    own = explain(load("m.condflow"), few, background=staff, max_background=120)
    assert_allclose(why[[f"shap_{name}" for name in own.feature_names]], own.values, atol=0.01)
    assert why.filter(like="shap_").abs().mean().idxmax() == "shap_city"


def test_errors_come_from_numbers_or_columns(few, results):
    found = results("predict m.condflow few.csv --std --error hours=spread,bonus=100")
    dist = load("m.condflow").predict_dist(few, {"hours": few["spread"], "bonus": 100})
    assert_allclose(found["std"], dist.std(), rtol=1e-5)
    draws = results("sample m.condflow few.csv -n 4000 --error hours=spread,bonus=100")
    assert_allclose(draws.groupby("row")["wage"].std(), dist.std(), rtol=0.06)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain m.condflow few.csv -q 0.1,0.9", "one answer at a time"),
        ("explain m.condflow few.csv -q 90", "between 0 and 1"),
        ("explain m.condflow few.csv -t pay", "no target 'pay'"),
        ("explain m.condflow one.csv", "--background"),
        ("explain m.condflow few.csv --background absent.csv", "absent.csv"),
        ("explain m.condflow few.csv --background one.csv -o one.csv", "one.csv"),
        ("predict m.condflow few.csv --error hours", "FEATURE=NUMBER"),
        ("predict m.condflow few.csv --error hours=spred", "Did you mean 'spread'"),
        ("predict m.condflow few.csv --error city=1", "'city', which is a category"),
    ],
)
def test_mistakes_are_named(command, message, few, refused):
    few[:1].to_csv("one.csv", index=False)
    assert message in refused(command)

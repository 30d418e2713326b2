import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import dates
from scipy import stats

from condflow import plots, simulators
from condflow.evaluation import LinearBaseline


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "price": rng.uniform(1, 9, 300),
            "town": rng.choice(["Aa", "Bb", "Cc"], 300, p=[0.2, 0.6, 0.2]),
            "day": pd.date_range("2020-01-01", periods=300),
            "sale": rng.random(300) < 0.3,
        },
        index=rng.permutation(300) // 2,
    )
    y = (10 - X["price"] + 3 * (X["town"] == "Cc") + rng.normal(size=300)).rename("sold")
    return LinearBaseline().fit(X, y), X, y


def test_a_fan_has_the_true_median_and_bands(ax):
    X, y = simulators.Econ().sample(500, 0)
    plots.fan(simulators.Econ(), X, y, levels=[0.9], ax=ax)
    x, median = ax.lines[0].get_data()
    np.testing.assert_allclose(median, x**2, atol=1e-9)
    x, edge = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(edge - x**2), stats.norm.ppf(0.95) * (1 + x))
    np.testing.assert_array_equal(ax.collections[1].get_offsets()[:, 1], y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("row", [None, -7])
def test_other_features_stay_at_a_row_or_at_usual_values(ax, shop, row, library):
    model, X, _ = shop
    given = X.assign(unused=[{}] * len(X)).iloc[:, ::-1]
    if library == "polars":
        given = pl.DataFrame({name: X[name].tolist() for name in X})
    price, median = plots.fan(model, given, feature="Price", row=row, ax=ax).lines[0].get_data()
    usual = {"town": "Bb", "day": X["day"].iloc[150], "sale": False}
    rows = pd.DataFrame((usual if row is None else X.iloc[row].to_dict()) | {"price": price})
    np.testing.assert_allclose(median, model.predict_dist(rows).median())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("price", "sold")


def test_categories_and_dates_keep_their_own_labels(ax, shop):
    plots.fan(*shop, feature="town", ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["Aa", "Bb", "Cc"]
    medians = ax.lines[0].get_ydata()[::3]
    assert medians[2] - medians[1] == pytest.approx(3, abs=0.5)

    ax.clear()
    days = dates.num2date(plots.fan(*shop, feature=2, ax=ax).lines[0].get_xdata())
    assert [day.date() for day in days] == list(shop[1]["day"].iloc[150 % 7 :: 7].dt.date)


def test_the_quantiles_of_a_grid_never_pass_between_its_values(ax, ratings):
    x, median = plots.fan(*ratings, ax=ax).lines[0].get_data()
    assert set(median) == {0, 1, 2}
    assert not (np.diff(x) * np.diff(median)).any()


@pytest.mark.parametrize("kind", ["tobit", "ratings"])
def test_each_column_of_a_heat_map_holds_all_the_probability(ax, request, kind):
    model, X, _ = request.getfixturevalue(kind)
    X = np.sort(X[:20], axis=0)[[0, 10, -1]]
    mesh = plots.heatmap(model, X, limits=(-1, 9), ax=ax).collections[-1]
    total = np.diff(mesh.get_coordinates()[:, 0, 1].data) @ mesh.get_array().data
    ribbon = model.predict_dist(X).pmf(0) if kind == "tobit" else 0
    np.testing.assert_allclose(total + ribbon, 1, atol=1e-6)
    if kind == "tobit":
        assert ax.get_legend().get_texts()[0].get_text().startswith("exactly 0: ")


@pytest.mark.parametrize("plot", [plots.fan, plots.heatmap])
def test_a_constant_feature_is_one_bar(ax, tobit, plot):
    assert plot(tobit[0], np.ones((5, 1)), ax=ax).get_xlim() == (0.5, 1.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "feature=: 'price', 'town'"),
        ({"feature": "prize"}, "Did you mean 'price'"),
        ({"feature": 0, "row": 300}, "among the 300 rows"),
        ({"feature": 0, "levels": [90]}, "between 0 and 1"),
    ],
)
def test_bad_input_is_named(ax, shop, settings, message):
    with pytest.raises(ValueError, match=message):
        plots.fan(*shop, ax=ax, **settings)

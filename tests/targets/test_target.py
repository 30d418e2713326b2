import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import cross_val_score

from condflow import Target
from condflow.data.observations import read_observations
from condflow.estimators.baselines import LinearBaseline
from condflow.persistence import model_file
from condflow.targets.target import TargetSpace

rng = np.random.default_rng(0)
normal = rng.standard_normal(2000)
chance = rng.random(2000)

# Each with the fields that its settled kind has.
SAMPLES = {
    "normal": (normal, {}),
    "log-normal": (np.exp(1.5 * normal), {"warp": True}),
    "reflected": (-np.exp(1.5 * normal), {"warp": True}),
    "cauchy": (rng.standard_cauchy(2000), {"warp": True}),
    "cents": (np.round(100 + 20 * normal, 2), {}),
    "counts": (rng.poisson(2, 2000), {"lower": 0, "step": 1, "origin": 0}),
    "tenths": (np.round(normal, 1).astype(np.float32), {"step": 0.1, "origin": 0}),
    "sums of tenths": (np.round(normal, 1) + np.round(chance, 1), {"step": 0.1, "origin": 0}),
    "odd": (2 * np.rint(normal) + 1, {"step": 2, "origin": 1}),
    "yes or no": (chance < 0.3, {"lower": 0, "step": 1, "origin": 0}),
    "rain": (np.maximum(normal, 0), {"lower": 0, "masses": (0,)}),
    "capped": (np.minimum(normal, 1.5), {"masses": (1.5,)}),
    "floored": (np.maximum(normal, -2), {"masses": (-2,)}),
    "heaped": (np.where(chance < 0.2, 0.0, normal), {"masses": (0,)}),
    "rare claims": (np.r_[np.zeros(1997), 500, 1000, 1500], {"lower": 0, "masses": (0,)}),
    "a handful": ([0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3], {}),
}


def kind(**found):
    return Target(
        **dict.fromkeys(["lower", "upper", "step", "masses", "origin"]) | {"warp": False} | found
    )


def settled(**found):
    return kind(**{"warp": "auto"} | found)


def space_of(y, target="auto", **options):
    return TargetSpace.fit(target, read_observations(y, **options))


def cells(space, y):
    return np.array(space.axes[0].finite_cell(np.asarray(y, dtype=float)))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_kind_is_found_and_the_latent_values_are_standard(name):
    y, found = SAMPLES[name]
    space = space_of(y)
    assert space.targets == (kind(**found),)
    lower, upper = cells(space, y)
    spread = lower + (upper - lower) * np.random.default_rng(1).random(len(y))
    assert abs(spread.mean()) < 0.15
    assert 0.8 < spread.std() < 1.5
    np.testing.assert_allclose(space.axes[0].value(spread), y, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_settled_kind_is_kept_on_a_part_of_the_rows(name):
    y = np.asarray(SAMPLES[name][0])
    whole = Target.settle(y)
    assert Target.settle(y[-40:], whole) == whole


@pytest.mark.parametrize("name", ["normal", "log-normal", "cauchy", "odd", "capped", "heaped"])
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-200, 0), (1, 1e9)])
def test_units_do_not_matter(name, factor, shift):
    y = SAMPLES[name][0]
    if shift and name == "log-normal":
        y = y + 1000  # away from zero, which would be guessed as a bound
    moved = y * factor + shift
    np.testing.assert_allclose(cells(space_of(moved), moved), cells(space_of(y), y), atol=1e-4)


@pytest.mark.parametrize("name", ["log-normal", "reflected", "cauchy"])
def test_the_warp_makes_the_values_about_gaussian(name):
    y = SAMPLES[name][0]
    latent = cells(space_of(y), y)[0]
    assert stats.kstest(latent, "norm").statistic < 0.07
    assert np.abs(latent).max() < 6


def test_a_tie_at_the_minimum_is_not_stretched():
    y = np.where(chance < 0.3, 0, np.exp(normal))
    assert cells(space_of(y, "continuous"), 0)[0] > -1.5


def test_the_tail_beside_a_large_mass_lies_where_a_normal_one_would():
    # Further out, it would be beyond a spline's reach, and the mean would come out too high.
    y = np.r_[np.zeros(28_000), np.full(300, 200), 200 + np.exp(6.5 + 1.3 * normal)]
    levels = np.array([0.95, 0.99, 0.999])
    latent = cells(space_of(y), np.quantile(y, levels))[0]
    np.testing.assert_allclose(latent, stats.norm.ppf(levels), atol=0.35)


def test_a_remote_mass_leaves_room_for_the_other_values():
    space = space_of(np.where(chance < 0.1, -9999, normal))
    assert cells(space, normal)[0].std() > 0.05


def test_continuous_keeps_only_the_warp():
    y = np.rint(np.exp(2 + 1.5 * normal))
    assert space_of(y, "continuous").targets == (kind(warp=True),)
    assert Target.settle(y, "continuous") == settled()
    assert Target.settle(y, "continuous").is_continuous
    assert not Target.settle(y).is_continuous
    assert Target.settle(y, Target(warp=False)).warp is False


def test_what_is_stated_overrides_a_guess():
    rain, counts = SAMPLES["rain"][0], SAMPLES["counts"][0]
    assert Target.settle(rain, Target(lower=None)) == settled(masses=[0])
    assert Target.settle(SAMPLES["capped"][0], Target(upper=1.5)) == settled(
        upper=1.5, masses=[1.5]
    )
    assert Target.settle(counts, Target(step=0.5, masses=None)) == settled(
        lower=0, step=0.5, origin=0
    )
    assert Target.settle(counts, Target(upper=20.5)).upper == 20
    assert Target.settle([1.5, 2.5], Target(step=1)) == settled(step=1, origin=0.5)


def test_several_targets_are_stated_by_position_or_by_name():
    y = pd.DataFrame({"rain": SAMPLES["rain"][0], "calls": SAMPLES["counts"][0]})
    expected = (settled(), settled(lower=0, step=1, origin=0))
    assert Target.settle(y, ["continuous", "auto"]) == expected
    assert Target.settle(y, {"rain": "continuous"}) == expected
    ends = space_of(y).encode(y.to_numpy(), y.to_numpy())
    assert np.isfinite(ends).all()


def test_weights_reach_the_scaling():
    weights = np.random.default_rng(0).integers(0, 4, len(normal)) * (normal > -1)
    weighted, repeated = space_of(normal, sample_weight=weights), space_of(normal.repeat(weights))
    np.testing.assert_allclose(cells(weighted, normal), cells(repeated, normal), atol=1e-12)


def test_censored_rows_span_the_cells_of_both_ends():
    space = space_of(SAMPLES["counts"][0])
    lower, upper = space.encode(*np.array([[2, 3, 2, 2, -np.inf], [2, 3, 3, np.inf, 3]])[..., None])
    assert upper[0] == lower[1]
    assert lower[2:, 0].tolist() == [lower[0, 0], lower[0, 0], -np.inf]
    assert upper[2:, 0].tolist() == [upper[1, 0], np.inf, upper[1, 0]]


def test_a_censoring_time_is_no_mass():
    y = np.minimum(normal, 0.5)
    assert Target.settle(y, y_upper=np.where(y == 0.5, np.inf, y)) == settled()
    assert Target.settle(np.floor(normal), y_upper=np.ceil(normal)) == settled()


def test_a_value_that_is_ruled_out_is_encoded_as_the_nearest():
    space, odd, near = space_of(SAMPLES["counts"][0]), np.c_[[-3, 2.4]], np.c_[[0.0, 2.0]]
    np.testing.assert_array_equal(space.encode(odd, odd), space.encode(near, near))


@pytest.mark.parametrize("target", ["auto", "continuous"])
@pytest.mark.parametrize("value", [0.0, 7.5])
def test_a_constant_target_is_narrow(value, target):
    with pytest.warns(UserWarning, match="'y' is constant"):
        space = space_of(np.full(100, value), target)
    np.testing.assert_allclose(space.axes[0].value(np.array([-8.0, 8.0])), value, atol=1e-4)


@given(
    st.lists(
        st.sampled_from([0, 0, 1, 2, 2.5]) | st.floats(-1e6, 1e6),
        min_size=2,
        max_size=12,
        unique=True,
    ),
    st.integers(1, 30),
)
def test_any_values_own_ordered_intervals(values, repeats):
    values = np.unique(np.round(values, 3))
    if len(values) > 1:
        axis = space_of(values.repeat(repeats)).axes[0]
        ends = np.column_stack(axis.finite_cell(values))
        assert np.isfinite(ends).all()
        assert (np.diff(ends.ravel()) >= 0).all()
        np.testing.assert_allclose(axis.value(ends.mean(axis=1)), values, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Target(step=0), "positive"),
        (lambda: Target(lower=1, upper=0), "below its upper"),
        (lambda: Target(lower="zero"), "finite number"),
        (lambda: Target(warp="log"), "True, False"),
        (lambda: Target(lower=0, masses=[-1]), "within its bounds"),
        (lambda: space_of([1, 2], "counts"), "'continuous' or a Target"),
        (lambda: space_of([1, 2], ["auto", "auto"]), "2 entries"),
        (lambda: space_of([1, 2], {"z": "auto"}), "names"),
        (lambda: space_of([1, -2], Target(lower=0)), "'y' is below its lower bound 0.0 in row 1"),
        (lambda: space_of([1, 2], Target(upper=1)), "above its upper bound 1.0 in row 1"),
        (lambda: space_of([1, 1, 2.5], Target(step=1)), "off its grid of step 1 in row 2"),
        (lambda: space_of([1, 2], Target(step=1, masses=[0.5])), "off the grid"),
        (lambda: space_of([-np.inf], y_upper=[np.inf]), "no finite value"),
        (lambda: space_of([[1, 2]], y_upper=[[1, 3]]), "Censoring needs a single target"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_kind_reads_as_code_and_as_words():
    assert repr(Target(lower=0, masses=None)) == "Target(lower=0.0, masses=None)"
    assert str(Target.settle(SAMPLES["counts"][0])) == "whole numbers; never below 0"
    assert str(Target.settle(SAMPLES["capped"][0])) == "continuous; a mass at 1.5"


def test_a_space_survives_the_model_file(tmp_path):
    y = np.column_stack([SAMPLES[name][0] for name in ("counts", "capped", "log-normal")])
    space = space_of(y)
    model_file.write(space, tmp_path / "space")
    loaded = model_file.read(tmp_path / "space")
    assert loaded.targets == space.targets
    np.testing.assert_array_equal(loaded.encode(y, y), space.encode(y, y))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("wine", "whole numbers"),
        ("concrete", "continuous"),
        ("california_housing", "continuous; a mass at 500001; fitted on a log-like scale"),
        ("auto_claims", "continuous; fitted on a log-like scale"),
        ("protein", "continuous; never below 0; a mass at 0"),
    ],
)
def test_real_targets(table, name, words):
    assert str(space_of(table(name)[1]).targets[0]) == words


def test_a_settled_kind_keeps_a_search_comparable():
    # Only the last fold's test rows show that the grid has half steps.
    y = np.r_[np.rint(normal[:299]), 0.5]
    X = normal[:300, None]
    guessed = cross_val_score(LinearBaseline(), X, y, cv=3)
    fixed = cross_val_score(LinearBaseline(target=Target.settle(y)), X, y, cv=3)
    assert guessed[-1] == -np.inf
    assert np.isfinite(fixed).all()


def test_a_long_tail_that_ends_just_short_of_100_is_no_percentage():
    long, percent = np.exp(1.5 * normal), 100 * chance
    assert [b.at for b in space_of(99.9 * long / long.max()).axes[0].warp.bounds] == [0]
    assert len(space_of(percent).axes[0].warp.bounds) == 2


def test_outliers_count_toward_the_kind():
    counts = SAMPLES["counts"][0]
    assert Target.settle(np.r_[counts, -999]).lower is None
    assert Target.settle(np.r_[1000 + normal, np.zeros(8)]).masses == (0,)
    with pytest.raises(ValueError, match=r"below its lower bound 0\.0 in row 2000"):
        Target.settle(np.r_[counts, -999], Target(lower=0))


def test_a_target_stated_to_be_plain_gets_no_soft_bound():
    assert space_of(chance, Target.settle(chance)).axes[0].warp.bounds
    assert space_of(chance, Target(None, None, None, None, warp=False)).axes[0].is_linear

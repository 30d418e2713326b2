import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from condflow.data import folds
from condflow.data.examples import Examples


def examples(x, y, groups=None):
    return Examples(x, y, y, np.ones(len(x)), groups, np.ones(len(x), bool))


@given(st.lists(st.integers(0, 12), min_size=2, max_size=60).filter(lambda g: len(set(g)) > 1))
def test_folds_partition_the_rows_and_keep_groups_whole(groups):
    groups, x = np.array(groups), np.zeros((len(groups), 1))
    parts = folds.random_folds(examples(x, x, groups), 5, np.random.default_rng(0))
    ordinary = np.flatnonzero(np.bincount(groups)[groups] <= len(x) / 2)
    assert_array_equal(np.sort(np.concatenate([part.held for part in parts])), ordinary)
    assert not any(set(groups[train]) & set(groups[held]) for train, held in parts)


def test_rows_that_are_equal_by_chance_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    x, y = rng.integers(6, size=(2, 3000, 1)).astype(float)
    for train, _ in folds.random_folds(examples(x, y), 5, rng):
        assert len(np.unique(np.c_[x, y][train], axis=0)) == 36


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(4, random_state=0)], ids=str)
def test_base_learners_hold_each_row_out_once(cv):
    x = np.arange(40.0)[:, None]
    parts = folds.holding_each_row_once(
        folds.stated_folds(cv, examples(x, x), None), examples(x, x)
    )
    assert_array_equal(np.sort(np.concatenate([part.held for part in parts])), np.arange(40))
    assert not any(set(train) & set(held) for train, held in parts)

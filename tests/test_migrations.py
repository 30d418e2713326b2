from dataclasses import replace

import numpy as np

from condflow import Target
from condflow.data.observations import read_observations
from condflow.persistence.migrations import FORMAT_VERSION, migrate
from condflow.targets.target import TargetSpace


def test_format_1_gets_the_masses_of_its_bounds_listed():
    rng = np.random.default_rng(0)
    y = np.c_[rng.normal(size=300).clip(0, 1), rng.poisson(1, 300), rng.normal(size=300)]
    space = TargetSpace.fit([Target(0, 1), "auto", "auto"], read_observations(y))
    old = {"targets": tuple(replace(t, masses=None) for t in space.targets), "axes": space.axes}
    assert [t.masses for t in migrate("TargetSpace", old, 1)["targets"]] == [(0, 1), None, None]
    assert migrate("TargetSpace", old, FORMAT_VERSION)["targets"] == old["targets"]


def test_format_1_gets_the_new_names_of_its_inputs():
    fields = migrate("Recipe", {"name": "sharp", "reads": ("numbers", "scouts", "ramps")}, 1)
    assert fields == {"name": "sharp", "reads": ("numbers", "base_learners", "piecewise_linear")}

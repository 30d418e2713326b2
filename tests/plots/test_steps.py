"""The plots that look inside a network."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from condflow import NormalizingFlowNetwork, plots, simulators


@pytest.fixture(scope="module")
def network():
    X, y = simulators.Econ().sample(300, random_state=0)
    return NormalizingFlowNetwork(effort="fast", random_state=0).fit(X, y)


def test_an_affine_flow_moves_and_scales_the_normal():
    axes = plots.flow_stack(["affine"], [[3, np.log(2)]], n_targets=1, axes=Figure().subplots(1, 2))
    for ax, expected in zip(axes, [stats.norm(), stats.norm(3, 2)], strict=True):
        y, heights = ax.lines[0].get_data()
        np.testing.assert_allclose(heights, expected.pdf(y))


def test_every_step_in_two_dimensions_is_a_density():
    flows, raw = ["radial", "planar"], [[0, -1, 0, 0], [-1, 0, 0, 0, 0]]
    axes = plots.flow_stack(flows, raw, axes=Figure().subplots(1, 3))
    assert [ax.get_title() for ax in axes] == ["normal", "1: planar", "2: radial"]
    for ax in axes:
        mesh = ax.collections[0]
        cell = np.prod(mesh.get_coordinates()[1, 1] - mesh.get_coordinates()[0, 0])
        assert mesh.get_array().sum() * cell == pytest.approx(1, abs=0.01)


def test_a_networks_steps_end_in_its_prediction(network):
    count = len(network.settings_["flows"]) + 2
    *steps, last = plots.flow_steps(
        network, [[0.1], [1.5]], row=1, axes=Figure().subplots(1, count)
    )
    for ax in steps:
        z, heights = ax.lines[0].get_data()
        assert np.trapezoid(heights, z) == pytest.approx(0.995, abs=0.002)
    y, heights = last.lines[0].get_data()
    np.testing.assert_allclose(heights, network.predict_dist([[1.5]]).pdf(y[:, None])[:, 0])


def test_training_curves_hold_the_whole_history(ax, network):
    lines = plots.training(network, ax=ax).lines
    drawn = {(line.get_label(), *point) for line in lines[:-1:2] for point in line.get_xydata()}
    assert drawn == {(p.recipe, p.epoch, p.validation_nll) for p in network.history_}


def test_bad_input_is_named(ax, tobit):
    with pytest.raises(ValueError, match="no training history"):
        plots.training(tobit[0], ax=ax)
    with pytest.raises(ValueError, match="Only a fitted NormalizingFlowNetwork"):
        plots.flow_steps(tobit[0], [[0]])
    with pytest.raises(ValueError, match=r"take \[5\] raw parameters, not \[1\]"):
        plots.flow_stack(["planar"], [[0]])
    with pytest.raises(ValueError, match="need 2 axes, not 1"):
        plots.flow_stack(["planar"], [np.zeros(5)], axes=[ax])

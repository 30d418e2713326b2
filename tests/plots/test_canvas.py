from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

from condflow import plots
from condflow.evaluation import LinearBaseline
from condflow.evaluation.formatting import number


def texts_of(ax):
    """What a reader sees. A formula would come apart into single letters."""
    image = BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    nodes = ElementTree.fromstring(image.getvalue()).findall(".//{*}text")
    return [(node.text or "").lstrip("\N{ZERO WIDTH SPACE}") for node in nodes]


@pytest.mark.parametrize("name", ["$x^$", "_x", r"\$5 to $9$", "<script>&"])
def test_names_stay_text(name):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({name: [name, "b"] * 20}), pd.Series(rng.normal(size=40), name=name)
    model = LinearBaseline().fit(X, y)
    dist = model.predict_dist(X)
    curve, fan, pit = Figure().subplots(3)
    plots.density(dist[0], labels=[name], ax=curve)  # the axis and the legend
    plots.fan(model, X, ax=fan)  # both axes and a tick
    plots.pit(dist, y, ax=pit)  # the legend
    assert texts_of(pit).count(name) == 6


def test_ticks_are_in_the_targets_own_units(ax, gaussians):
    texts = texts_of(plots.density(gaussians([1e9], 300.0), ax=ax))
    assert "1,000,000,000" in texts
    assert not any("e9" in text for text in texts)


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.0, "0"), (2019, "2019"), (123456.7, "123,457"), (0.012345678, "0.01235"), (3e-9, "3e-09")],
)
def test_number(value, text):
    assert number(value) == text

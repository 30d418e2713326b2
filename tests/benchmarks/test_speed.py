import shutil
from pathlib import Path

import pytest

from benchmarks.accuracy.store import Job, Store
from benchmarks.speed import report, survey
from condflow import Distribution
from condflow.data import observations as outcomes
from condflow.data import schema
from condflow.estimators import kernels, networks
from condflow.evaluation import LinearBaseline


@pytest.fixture
def page(tmp_path):
    return Path(shutil.copy(report.PAGE, tmp_path))


def test_the_page_shows_each_figure_with_its_goal_and_keeps_its_prose(tmp_path, page):
    store = Store(tmp_path)
    cases = {name: {"condflow": 1_234_567.0, "cde": 20_000.0} for name in report.CDE_GOALS}
    store.put(Job("speed", "all", 0, "cde"), {"hardware": "an abacus", "cases": cases})
    text = report.report(store, page)
    written = page.read_text(encoding="utf-8")
    assert "| training | 20,000 | 1,230,000 | 61.7 | at least 50: met |" in written
    assert "| mean | 20,000 | 1,230,000 | 61.7 | at least 1,000: **missed** |" in written
    assert "Measured on an abacus." in written
    assert text["flights"] == "Not run."
    assert "## Limits" in written


def test_the_page_agrees_with_the_stored_results(page):
    report.report(report.STORE, page)
    assert page.read_bytes() == report.PAGE.read_bytes()


def test_the_survey_covers_every_method():
    methods = {name for name, value in vars(Distribution).items() if callable(value)}
    assert {name for name in methods if not name.startswith("_")} == set(survey.QUERIES)


@pytest.mark.parametrize("method", ["total", "bin_masses", *survey.CALLS])
def test_the_survey_times_a_method_at_each_size(method):
    X, y = survey.generated(60)
    figures = survey._climb(LinearBaseline().fit(X, y), method, X, y, scale=1e-6)
    assert {key.removeprefix("about ") for key in figures} == {"peak MB", *map(str, survey.SHOWN)}


def test_the_stated_limits_are_the_real_ones():
    limits = {
        "feature columns": schema.MAX_COLUMNS,
        "one category": schema.MAX_LEVELS,
        "targets": outcomes.MAX_TARGETS,
        "`NeighborKDE`": kernels.MAX_ROWS,
        "`LeastSquaresCDE`": kernels.MAX_CENTERS,
        "`KernelMixtureNetwork`": networks.MAX_CENTERS,
    }
    text = report.PAGE.read_text(encoding="utf-8")
    assert [name for name, limit in limits.items() if f"{name} | {limit:,} |" not in text] == []

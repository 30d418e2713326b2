from pathlib import Path

import pytest

from benchmarks.accuracy.report import fill
from benchmarks.accuracy.store import Job
from benchmarks.studies import divergence, regularization, speed

PAGE = Path(__file__).parents[2] / "docs" / "studies.md"


class Stored:
    def __init__(self, study, record):
        self.records = lambda: {job: found for job in study.jobs() if (found := record(job))}


@pytest.mark.parametrize("study", [divergence, regularization, speed])
def test_an_empty_store_fills_the_page_with_no_figures(study):
    tables = study.sections(Stored(study, lambda job: None))
    assert "nan" not in "".join(tables.values())
    assert all(table in fill(PAGE.read_text(encoding="utf-8"), tables) for table in tables.values())


def test_divergence_is_set_against_the_best_of_cde():
    kl = {"cde NFN": 0.4, "cde MDN": 0.2, "cde KMN": 0.8, "condflow NFN": 0.05}
    tables = divergence.sections(Stored(divergence, lambda job: {"kl": kl[job.method]}))
    assert tables["divergence"].endswith("**0.25** |")


def test_the_papers_findings_are_counted():
    def record(job):
        won = job.method.endswith(", noise") and job.table == "boston"
        return {"score": -2.5 if won else -3.5, "kl": 0.1}

    claims = regularization.sections(Stored(regularization, record))["regularization claims"]
    assert "| noise beats L1 | in 3 of 9 real cases and 0 of 27 simulated ones |" in claims
    assert "boston agrees; concrete is -0.58 off" in claims


def test_a_kernel_estimator_is_measured_against_the_truth():
    record = regularization.measure(Job("regularization", "SkewNormal 200", 0, "ConditionalKDE"))
    assert 0 < record["kl"] < 0.5

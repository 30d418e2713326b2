import pytest

from condflow.evaluation import Comparison, Estimate
from condflow.evaluation.verdict import MODEL, against_baselines


@pytest.mark.parametrize(
    ("lead", "errors", "status", "words"),
    [
        (0.3, (1.0, 4.0), "good", "75% below 'line'"),
        (0.1, (0.0, 0.0), "caution", "level with 'line'"),
        (-0.1, (3.0, 2.0), "caution", "50% above 'line'"),
        (-0.3, (5.0, 0.0), "bad", "over 10 times that of 'line'"),
    ],
)
def test_a_lead_counts_beyond_two_standard_errors(lead, errors, status, words):
    models = [(MODEL, errors[0]), ("line", errors[1])][:: 1 if lead > 0 else -1]
    scores = {name: {"crps": Estimate(error, 0.0)} for name, error in models}
    gaps = [{"nll": Estimate(0.0, 0.0)}, {"nll": Estimate(abs(lead), 0.1)}]
    finding = against_baselines(Comparison(scores, dict(zip(scores, gaps, strict=True)), 0.9, 100))
    assert finding.status == status
    assert words in finding.text

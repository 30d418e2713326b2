import numpy as np
import pytest

from condflow.evaluation import Comparison, Estimate
from condflow.evaluation.calibration import Event
from condflow.evaluation.evidence import MODEL
from condflow.evaluation.verdict import against_baselines, on_intervals


@pytest.mark.parametrize(
    ("lead", "errors", "status", "words"),
    [
        (0.3, (1.0, 4.0), "good", "75% below 'line'"),
        (0.3, (1.0, 1.0), "good", "(NLL) than the simple baseline, while its typical error"),
        (0.3, (2.0, 1.0), "caution", "while its typical error (CRPS) is 100% above"),
        (-0.3, (1.0, 2.0), "bad", "though this model's typical error (CRPS) is 50% below"),
        (0.1, (0.0, 0.0), "caution", "level with 'line'"),
        (-0.1, (3.0, 2.0), "caution", "50% above 'line'"),
        (-0.3, (5.0, 0.0), "bad", "over 10 times that of 'line'"),
    ],
)
def test_a_lead_counts_beyond_two_standard_errors(lead, errors, status, words):
    models = [(MODEL, errors[0]), ("line", errors[1])][:: 1 if lead > 0 else -1]
    scores = {name: {"crps": Estimate(error, 0.0)} for name, error in models}
    behind = {"nll": Estimate(abs(lead), 0.1), "crps": Estimate(models[1][1] - models[0][1], 0.1)}
    gaps = [dict.fromkeys(behind, Estimate(0.0, 0.0)), behind]
    finding = against_baselines(Comparison(scores, dict(zip(scores, gaps, strict=True)), 0.9, 100))
    assert finding.status == status
    assert words in finding.text
    assert ("clearly better" in finding.text) == (lead * (errors[1] - errors[0]) > 0.5)


def covered(hits, n, expected=0.9):
    return Event((np.arange(n) < hits) * 1.0, np.full(n, expected)).tally(np.ones(n), None)


@pytest.mark.parametrize(
    ("tally", "status", "words"),
    [
        (covered(8_800, 10_000), "good", "held 88% of the outcomes: about right"),
        (covered(83, 100), "good", "within chance of right"),
        (covered(7, 10), "caution", "cannot prove it"),
        (covered(850, 1000), "caution", "too narrow"),
        (covered(700, 1000), "bad", "too narrow"),
        (covered(970, 1000), "caution", "wider than they need be"),
        (covered(970, 1000, expected=0.97), "good", "97% is expected"),
        (covered(900, 1000, expected=0.97), "caution", "too narrow"),
    ],
)
def test_coverage_is_off_only_beyond_both_chance_and_a_margin(tally, status, words):
    [finding] = on_intervals({"y": tally})
    assert finding.status == status
    assert words in finding.text


def test_many_targets_that_are_right_share_a_sentence():
    right, off = on_intervals(dict.fromkeys("abc", covered(90, 100)) | {"d": covered(50, 100)})
    assert right.text.startswith("For 3 of 4 targets")
    assert off.text.startswith("Its 90% intervals of 'd' held 50%")

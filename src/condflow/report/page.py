"""Puts the checks and the charts into the template."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike

from condflow import __version__
from condflow.estimators.base import predict_dist
from condflow.evaluation.calibration import LEVEL
from condflow.evaluation.verdict import MODEL, is_clear, percent
from condflow.plots.along import LEVELS, Sweep, draw_fan
from condflow.plots.canvas import number
from condflow.plots.checks import draw_coverage, draw_pit
from condflow.report import charts
from condflow.report.charts import THIRD, chart
from condflow.report.evidence import Evidence
from condflow.report.findings import HEADLINES, calibration_checks, digits_for, findings
from condflow.report.ranking import Rank, rank_features
from condflow.report.segments import Check, check_segments

MAIN_FEATURES, LISTED_FEATURES = 8, 4  # drawn in panels; listed beside a single row
DRAWN_TARGETS = 4
MAX_CHART_PAIRS = 12
N_EXAMPLES, N_SURPRISES = 6, 10
EXAMPLE_RANGE = 0.03, 0.97  # quantiles of the predicted mean


def render_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    title: str | None = None,
    baselines: Mapping[str, Any] | None = None,
    groups: ArrayLike | None = None,
    row_labels: ArrayLike | None = None,
    note: str = "",
) -> str:
    """A page that judges a fitted model on rows that it has not seen. Save it as UTF-8.

    Parameters
    ----------
    baselines : fitted models to beat, by name. By default, a linear Gaussian model and one
        without features are cross-validated on these rows.
    groups : rows of one group are not independent, which widens the standard errors.
    row_labels : what to call each row; by default its pandas index, or its position from 0.
    note : a sentence for the top of the page, such as where the rows come from.
    """
    evidence = Evidence.gather(model, X, y, sample_weight, groups, row_labels)
    forecasts, features = evidence.forecasts, evidence.features.each
    scores = evidence.compare(baselines)
    ranks, n_shuffled = rank_features(evidence)
    n_drawn = min(len(forecasts), DRAWN_TARGETS)
    main = ranks[: min(MAIN_FEATURES, MAX_CHART_PAIRS // n_drawn)]

    frequencies = [calibration_checks(evidence, forecast) for forecast in forecasts]
    checks = [[check_segments(evidence, features[r.position], f) for f in forecasts] for r in main]
    every = [check for of_feature in checks for of_target in of_feature for check in of_target]
    faults = [(check, fault) for check in every if (fault := check.fault(len(every)))]
    faults.sort(key=lambda pair: min(pair[0].covered.p_value, pair[0].above_median.p_value))
    found = findings(evidence, scores, frequencies, faults)
    kinds = getattr(evidence.estimator, "target_", ())

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": "{:z.1%}".format, "count": "{:,}".format}
    return environment.get_template("page.html").render(
        title=title or f"Predicting {' and '.join(evidence.dist.names)}",
        note=note,
        version=__version__,
        evidence=evidence,
        estimator=type(evidence.estimator).__name__,
        kinds=dict(zip(evidence.dist.names, np.atleast_1d(kinds), strict=False)),
        weighted=sample_weight is not None,
        level=percent(LEVEL),
        headline=HEADLINES[found[0].status],
        findings=found,
        scores=scores,
        model=MODEL,
        cross_validated=baselines is None,
        forecasts=forecasts,
        n_drawn=n_drawn,
        digits={forecast.name: digits_for(forecast) for forecast in forecasts},
        widths=[evidence.average(f.upper - f.lower).mean for f in forecasts],
        frequencies=frequencies,
        calibration=_calibration(evidence),
        faults=faults,
        n_checks=len(every),
        ranks=ranks,
        n_shuffled=n_shuffled,
        is_clear=is_clear,
        panels=[_panel(evidence, rank, own) for rank, own in zip(main, checks, strict=True)],
        shown=[features[rank.position] for rank in main[:LISTED_FEATURES]],
        examples=_examples(evidence),
        surprises=_surprises(evidence),
    )


def _calibration(evidence: Evidence) -> tuple[str, str]:
    ranks = {f.name: f.dist.pit(f.y) for f in evidence.forecasts[:DRAWN_TARGETS]}
    return chart(draw_coverage, ranks, evidence.weights), chart(
        draw_pit, ranks, evidence.weights, 10
    )


def _panel(evidence: Evidence, rank: Rank, checks: list[list[Check]]) -> dict[str, Any]:
    """One feature's charts for each target: box plots by segment, and a what-if fan chart."""
    feature, what_if = evidence.features.each[rank.position], None
    if not np.isnan(feature.values).all():
        varied, shown = evidence.features.vary(rank.position, None)
        what_if = predict_dist(evidence.model, varied)
    targets = []
    for j, (forecast, own) in enumerate(
        zip(evidence.forecasts[:DRAWN_TARGETS], checks, strict=False)
    ):
        boxes = chart(charts.boxes, own, evidence.draws[..., j], forecast.y, evidence.weights)
        fan = None
        if what_if is not None:
            fan = chart(draw_fan, Sweep(what_if.marginal(j), feature, shown, None), LEVELS, None)
        targets.append({"name": forecast.name, "boxes": boxes, "fan": fan, "checks": own})
    return {"name": feature.name, "targets": targets}


def _examples(evidence: Evidence) -> list[tuple[int, str]]:
    """Rows from low to high predictions, chosen without a look at their outcomes."""
    order = np.argsort(evidence.forecasts[0].mean, kind="stable")
    places = np.unique(np.linspace(*EXAMPLE_RANGE, N_EXAMPLES) * len(order) // 1).astype(int)
    return [
        (row, chart(charts.example, evidence.dist[row], evidence.y[[row]], size=THIRD))
        for row in order[places]
    ]


def _surprises(evidence: Evidence) -> list[tuple[int, str]]:
    """The rows with the least likely outcomes, each with its odds in words."""
    if evidence.dist.n_targets == 1:
        dist, y = evidence.dist, evidence.y
        at_least = np.logaddexp(
            dist.logsf(y), np.where(dist.pmf(y) > 0, evidence.log_density, -np.inf)
        )
        log_rarity = np.minimum(dist.logcdf(y), at_least)
    else:
        log_rarity = evidence.log_density - np.median(evidence.usual_log_density, axis=0)
    log_rarity[np.isneginf(evidence.log_density)] = -np.inf
    return [(row, _odds(log_rarity[row])) for row in np.argsort(log_rarity)[:N_SURPRISES]]


def _odds(log_probability: float) -> str:
    if np.isneginf(log_probability):
        return "ruled out"
    if log_probability < np.log(1e-9):
        return "under 1 in a billion"
    return f"1 in {float(f'{np.exp(-log_probability):.2g}'):,.0f}"

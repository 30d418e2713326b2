"""Puts the checks and the charts into the template."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike

from condflow import __version__
from condflow.estimators.base import predict_dist
from condflow.evaluation.calibration import LEVEL
from condflow.evaluation.evidence import MODEL, Evidence
from condflow.evaluation.formatting import number, percent
from condflow.evaluation.segment_checks import Check, Scan
from condflow.evaluation.segments import segments_of
from condflow.evaluation.verdict import HEADLINES, MEAN_MARGIN, is_clear, judge
from condflow.numerics.arrays import Floats
from condflow.plots.along import LEVELS, Sweep, draw_fan
from condflow.plots.checks import draw_coverage, draw_pit
from condflow.report import charts
from condflow.report.charts import THIRD, chart
from condflow.report.ranking import rank_features
from condflow.report.reasons import explain_rows
from condflow.report.surprises import find_surprises

MAX_ROWS = 100_000
MAX_CELLS, MIN_WIDE_ROWS = 20_000_000, 10_000  # rows times features
MAX_JOINT_CELLS = 2000  # rows times targets: each row's marginals take thousands of points
MIN_JOINT_ROWS = 300
MAX_DRAWS, DRAWS_PER_ROW = 300_000, (3, 100)  # for the box plots
MAIN_FEATURES, LISTED_FEATURES = 8, 4  # drawn in panels; listed beside a single row
FAULTY_FEATURES = 3  # further panels, for features with a segment that is off
DRAWN_TARGETS = 4
MAX_CHART_PAIRS = 12
N_EXAMPLES = 6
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
    given = Evidence.gather(model, X, y, sample_weight, groups)
    labels, evidence = _labels(X, len(y), row_labels), _sample(given)
    forecasts, features = evidence.forecasts, evidence.features.each
    scores = evidence.compare(baselines)
    verdict = judge(evidence, scores)
    ranks, n_shuffled = rank_features(evidence)
    n_drawn = min(len(forecasts), DRAWN_TARGETS)
    main = [rank.position for rank in ranks[: min(MAIN_FEATURES, MAX_CHART_PAIRS // n_drawn)]]
    positions = {feature.name: j for j, feature in enumerate(features)}
    faulty = list(dict.fromkeys(positions[check.feature] for check, _ in verdict.scan.faults))
    paneled = main + [j for j in faulty[:FAULTY_FEATURES] if j not in main]
    n_draws = int(np.clip(MAX_DRAWS // len(evidence), *DRAWS_PER_ROW))
    draws = evidence.dist.sample(n_draws, random_state=0).reshape(n_draws, len(evidence), -1)
    surprising, odds = find_surprises(given)
    examples = _examples(evidence)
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
        n_given=len(given),
        labels=labels,
        headline=HEADLINES[verdict.status],
        verdict=verdict,
        mean_margin=MEAN_MARGIN,
        scores=scores,
        model=MODEL,
        cross_validated=baselines is None,
        forecasts=forecasts,
        n_drawn=n_drawn,
        widths=[evidence.average(f.upper - f.lower).mean for f in forecasts],
        calibration=_calibration(evidence),
        ranks=ranks,
        n_shuffled=n_shuffled,
        is_clear=is_clear,
        panels=[_panel(evidence, j, draws, verdict.scan) for j in paneled],
        listed=main[:LISTED_FEATURES],
        examples=examples,
        reasons=explain_rows(evidence, [row for row, _ in examples]),
        surprising=surprising,
        odds=odds,
    )


def _labels(X: Any, n: int, row_labels: ArrayLike | None) -> np.ndarray:
    if row_labels is None:
        row_labels = X.index if hasattr(X, "iloc") else np.arange(n)
    if (labels := np.asarray(row_labels)).shape != (n,):
        raise ValueError(f"row_labels must name each of {n:,} rows; it has shape {labels.shape}.")
    return labels


def _sample(evidence: Evidence) -> Evidence:
    """As many rows as can be checked in reasonable time."""
    if (d := evidence.dist.n_targets) > 1:
        most = max(MAX_JOINT_CELLS // d, MIN_JOINT_ROWS)
    else:
        n_features = int(np.prod(np.shape(evidence.X)[1:]))
        most = min(MAX_ROWS, max(MAX_CELLS // n_features, MIN_WIDE_ROWS))
    if len(evidence) <= most:
        return evidence
    return evidence[np.sort(np.random.default_rng(0).permutation(len(evidence))[:most])]


def _calibration(evidence: Evidence) -> tuple[str, str]:
    drawn = evidence.forecasts[:DRAWN_TARGETS]
    ranks = {f.name: evidence.dist.marginal(j).pit(f.y) for j, f in enumerate(drawn)}
    return chart(draw_coverage, ranks, evidence.weights), chart(
        draw_pit, ranks, evidence.weights, 10
    )


def _panel(evidence: Evidence, position: int, draws: Floats, scan: Scan) -> dict[str, Any]:
    """One feature's charts for each target: box plots by segment, and a what-if fan chart."""
    feature, what_if = evidence.features.each[position], None
    if not np.isnan(feature.values).all():
        varied, shown = evidence.features.vary(position, None)
        what_if = predict_dist(evidence.model, varied)
    targets, segments = [], segments_of(feature)
    for j, forecast in enumerate(evidence.forecasts[:DRAWN_TARGETS]):
        own = [Check(evidence, forecast, feature.name, segment) for segment in segments]
        boxes = chart(charts.boxes, own, draws[..., j], forecast.y, evidence.weights)
        keys = {check.key for check in own}
        own += [c for c, _ in scan.faults if c.key[:2] == own[0].key[:2] and c.key not in keys]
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

"""A model's figures by period or by segment, as plain data and as a table."""

import math
from typing import Any, NamedTuple, Self

from condflow.evaluation.calibration import LEVEL
from condflow.evaluation.estimates import Estimate
from condflow.evaluation.evidence import Evidence
from condflow.evaluation.features import Features
from condflow.evaluation.formatting import percent
from condflow.evaluation.means import Means
from condflow.evaluation.segment_checks import Breakdown, Check, Scan
from condflow.evaluation.segments import PERIODS, periods_of, segments_of

MAX_CATEGORIES, MAX_VALUES = 1000, 60  # a column of numbers with more values is cut into stretches


class By(NamedTuple):
    """A column to break figures down by, and for dates perhaps a calendar period."""

    column: str
    period: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """From "city" or "day:month"."""
        column, _, period = text.rpartition(":")
        return cls(column, period.lower()) if column and period.lower() in PERIODS else cls(text)

    def __str__(self) -> str:
        return f"{self.column}:{self.period}" if self.period else self.column

    def split(self, table: Any) -> Breakdown:
        [feature] = Features.of(None, table[[self.column]]).each
        if not self.period:
            return self.column, segments_of(feature, MAX_CATEGORIES, MAX_VALUES)
        if feature.kind != "date":
            raise ValueError(f"Figures by {self.period} need dates, but {self.column!r} has none.")
        return self.column, periods_of(feature, self.period)


def _finite(**figures: float) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}


def mean_figures(means: Means) -> dict[str, float | None]:
    """Plain data for JSON, with None for a number that is not finite."""
    return _finite(predicted=means.predicted, observed=means.observed, se=means.se)


def segment_figures(evidence: Evidence, scan: Scan, breakdown: Breakdown) -> list[dict[str, Any]]:
    """For each segment, the scores, and each target's means, coverage and verdict."""
    figures, (name, segments) = [], breakdown
    for segment in segments:
        nll, crps = (evidence.average(scores, segment.rows) for scores in evidence.scores[:2])
        checks = [Check(evidence, forecast, name, segment) for forecast in evidence.forecasts]
        targets = {
            check.forecast.name: mean_figures(check.means)
            | _finite(coverage=check.covered.observed, expected_coverage=check.covered.expected)
            | {"is_off": scan.fault_of(check) is not None, "verdict": scan.word_on(check)}
            for check in checks
        }
        figures.append(
            {
                "segment": segment.label,
                "n_rows": len(segment.rows),
                "nll": _finite(**nll._asdict()),
                "crps": _finite(**crps._asdict()),
                "targets": targets,
            }
        )
    return figures


def segment_cells(name: str, figures: list[dict[str, Any]]) -> list[list[str]]:
    """`segment_figures` as text, with the header first and a line for each segment and target."""

    def text(mean: float | None, se: float | None) -> str:
        return "not finite" if mean is None else str(Estimate(mean, se or math.nan))

    rows = [[name, "target", "rows", "NLL", "CRPS", f"{percent(LEVEL)} coverage"]]
    rows[0] += ["predicted mean", "observed mean", "verdict"]
    for segment in figures:
        shared = [f"{segment['n_rows']:,}", text(**segment["nll"]), text(**segment["crps"])]
        for target, own in segment["targets"].items():
            predicted = text(own["predicted"], own["se"]).partition(" ± ")[0]
            observed, verdict = text(own["observed"], own["se"]), own["verdict"]
            figures_of_target = [f"{own['coverage']:.1%}", predicted, observed, verdict]
            rows.append([segment["segment"], target, *shared, *figures_of_target])
    return rows if len(figures[0]["targets"]) > 1 else [[row[0], *row[2:]] for row in rows]

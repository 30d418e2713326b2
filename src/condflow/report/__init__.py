"""One HTML page that says whether to trust a model."""

from condflow.report.page import render_report

__all__ = ["render_report"]

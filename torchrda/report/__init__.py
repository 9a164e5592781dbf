"""A run's saved results as one self-contained page."""

from torchrda.report.data import ReportData
from torchrda.report.page import render_report

__all__ = ["ReportData", "render_report"]

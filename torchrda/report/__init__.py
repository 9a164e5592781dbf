"""A run's saved results as one self-contained page."""

from .data import ReportData
from .page import render_report

__all__ = ["ReportData", "render_report"]

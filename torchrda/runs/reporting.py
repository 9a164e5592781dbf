"""A run's report, at its fit and after each audit."""

from pathlib import Path
from typing import Any

from torchrda.bounds.regression import loss_name
from torchrda.report import ReportData
from torchrda.report.page import render_page, row_sections
from torchrda.runs.checkpoints import checkpoint_id
from torchrda.runs.folder import MODEL, REPORT, check_ours, saved_metrics, write_text
from torchrda.runs.record import Record, Saved


def report_data(record: Record, metrics: dict[str, Any], **rows: Any) -> ReportData:
    """`rows` is what only a fit has at hand."""
    return ReportData(
        metrics=metrics,
        classes=record.scorer.classes or (),
        source_name=record.source_name,
        target_name=record.target_name,
        **{name: metrics[name] for name in ("adapted", "decisions", "warnings")},
        **rows,
    )


def own_metrics(saved: Saved) -> dict[str, Any] | None:
    """The folder's metrics, if it has any and they are this model's: its checkpoint repeats two figures."""
    metrics, batch = saved_metrics(saved.folder), saved.record.batch
    if metrics is None or ((bound := metrics["bound"]) is None) != (saved.record.target_name is None):
        return None
    if bound is None:  # without a target there are no such figures
        model = saved.folder / MODEL
        return metrics if model.is_file() and checkpoint_id(model) == saved.model_id else None
    if batch is None:  # format 1 repeats none
        return metrics if saved.path.name == MODEL else None
    return metrics if (bound["value"], bound["estimate"]) == (batch["bound"], batch["estimate"]) else None


def loss_of(record: Record) -> str:
    """What the run's errors measure, in words."""
    return loss_name(clip) if (clip := record.bound.max_loss) else "error rate"


def figures(saved: Saved) -> dict[str, Any]:
    """The run's metrics or, for a checkpoint alone, the part of them that says what its errors mean."""
    return own_metrics(saved) or {"bound": {"loss": loss_of(saved.record)}}


def renew_report(record: Record, folder: Path, metrics: dict[str, Any]) -> None:
    """Write the report for new `metrics`. The sections that were drawn from rows are kept as they are."""
    check_ours(path := folder / REPORT)
    old = path.read_text(encoding="utf-8") if path.exists() else ""
    write_text(path, render_page(report_data(record, metrics), row_sections(old)))

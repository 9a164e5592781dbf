"""A run's report, at its fit and after each audit."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torchrda.bounds.regression import loss_name
from torchrda.report import ReportData
from torchrda.report.advice import Names
from torchrda.report.page import render_page, row_sections
from torchrda.report.wording import standing_decisions
from torchrda.runs.checkpoints import checkpoint_id
from torchrda.runs.folder import MODEL, REPORT, check_ours, saved_metrics, write_text
from torchrda.runs.names import from_here
from torchrda.runs.record import Record, Saved
from torchrda.runs.scorer import ModelScorer


def report_data(record: Record, metrics: dict[str, Any], names: Names, **rows: Any) -> ReportData:
    """`rows` is what only a fit has at hand."""
    return ReportData(
        metrics=metrics,
        classes=record.scorer.classes or (),
        source_name=record.source_name,
        target_name=record.target_name,
        names=names,
        decisions=standing_decisions(metrics),
        **{name: metrics[name] for name in ("adapted", "warnings")},
        **rows,
    )


def names_of(
    run: Path,
    sheet: Any = None,
    batch: Any = None,
    gates: Sequence[str] = (),
    spell: Callable[[Any], str] = from_here,
) -> Names:
    """For the next commands, with each path as `spell` writes it. New files get names that are free."""

    def free(stem: str, suffix: str = "") -> str:
        names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in itertools.count(1))
        return next(name for name in names if not Path(name).exists())

    stem = spell(run.parent if run.is_file() else run)
    stem = "runs/run" if Path(stem).name in ("", "..") else stem
    return Names(
        run=spell(run),
        sheet=spell(sheet) if isinstance(sheet, str | Path) else "SHEET",
        batch=batch and spell(batch),
        gates=tuple(gates),
        new_sheet=free("sheet", ".csv"),
        new_run=free(f"{re.sub(r'-improved(-[0-9]+)?$', '', stem)}-improved"),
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
    kind = {} if isinstance(saved.record.scorer, ModelScorer) else {"method": {"name": "assessed"}}
    return own_metrics(saved) or {"bound": {"loss": loss_of(saved.record)}, **kind}


def renew_report(record: Record, folder: Path, metrics: dict[str, Any], names: Names) -> None:
    """Write the report for new `metrics`. The sections that were drawn from rows are kept as they are."""
    check_ours(path := folder / REPORT)
    old = path.read_text(encoding="utf-8") if path.exists() else ""
    write_text(path, render_page(report_data(record, metrics, names), row_sections(old)))

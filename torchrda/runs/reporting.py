"""A run's report, at its fit and after each audit."""

from pathlib import Path
from typing import Any

from torchrda.report import ReportData
from torchrda.report.page import render_page, row_sections
from torchrda.runs.folder import check_ours, saved_settings, write_text
from torchrda.runs.run import Run


def short_name(name: str) -> str:
    """A report gets passed on, so it names a path by its last two parts."""
    return " + ".join("/".join(Path(each).parts[-2:]) for each in name.split(" + "))


def report_data(run: Run, metrics: dict[str, Any], names: dict[str, str], **rows: Any) -> ReportData:
    """`names` has those of the source and the target, and `rows` what only a fit has at hand."""
    return ReportData(
        metrics=metrics,
        classes=run._classes or (),
        source_name=short_name(names["source"]),
        target_name=short_name(names["target"]),
        **{name: metrics[name] for name in ("adapted", "decisions", "warnings")},
        **rows,
    )


def renew_report(run: Run, metrics: dict[str, Any]) -> None:
    """Write the report for new `metrics`. The sections that were drawn from rows are kept as they are."""
    check_ours(path := run.folder / "report.html")
    old = path.read_text(encoding="utf-8") if path.exists() else ""
    data = (saved_settings(run.folder) or {}).get("data", {})
    names = {
        part: " + ".join(x) if isinstance(x := data.get(part, part), list) else x
        for part in ("source", "target")
    }
    write_text(path, render_page(report_data(run, metrics, run._names or names), row_sections(old)))

"""Fill the page's template."""

import re
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from torchrda.report import figures, wording
from torchrda.report.advice import advise
from torchrda.report.data import ReportData
from torchrda.report.doubtful import doubtful_rows

_MOST_CURVES, _COLUMNS = 9, 8
_SUMMED = "source_rows", "target_rows", "source_mass", "target_mass"
_TOLERANCES = 0.1, 0.2, 0.3, 0.5, 0.75  # as shares of the largest loss


def render_report(data: ReportData) -> str:
    """One HTML page for a reader who has not read the papers. Save it as UTF-8.

    It runs no script and loads nothing. Its size does not grow with the number of rows, and all text from
    the user's data is escaped.
    """
    return render_page(data, {})


def render_page(data: ReportData, kept: Mapping[str, str]) -> str:
    """`kept` holds the `row_sections` of an earlier page, for `data` that has no rows to draw them from."""
    metrics = data.metrics
    if "bound" not in metrics:
        raise ValueError("metrics has no 'bound'; put the result of Certificate.to_dict() there.")
    bound, measure = metrics["bound"], wording.measure_of(metrics)
    classification = measure["loss"] == "error rate"
    reason, rows = doubtful_rows(data, classification=classification)
    mapped = all(x is not None and x.shape[0] for x in (data.source_features, data.target_features))
    curves = [(name, points) for name, points in data.curves.items() if len(points[0])][:_MOST_CURVES]
    regions = bound["regions"] if bound else []
    split = [region for region in regions if region["predicted"] is not None]
    if history := metrics.get("history"):
        history = [*history[:-1], history[-1] | {"audit": metrics.get("audit")}]
    return fill(
        "report.html",
        lambda value, side=None: wording.amount(value, measure, side),
        advice=advise(metrics, data.names),
        say=wording,
        metrics=metrics,
        unit=measure,
        improved="improved" in metrics,
        columns=_shown_columns(metrics.get("columns") or []),
        alarms=bound and bound.get("alarms"),
        audit=metrics.get("audit"),
        batches=list(metrics.get("batch_audits", {}).values()),
        held_out=metrics.get("held_out"),
        assessed=wording.is_assessed(metrics),
        new=metrics.get("new_rows"),
        embed=figures.embed,
        kept=kept,
        data=data,
        bound=bound,
        classification=classification,
        source_error=metrics.get("source_error"),
        line=bound and figures.bound_line(bound, percent=classification),
        history=history,
        batch_lines=history and figures.batch_lines(history, bound["max_loss"], percent=classification),
        tolerances=bound and _tolerances(bound),
        ranges=_pooled(regions, "region"),
        predicted=_pooled(sorted(split, key=itemgetter("predicted")), "predicted"),
        map=figures.domain_map(data.source_features, data.target_features) if mapped else None,
        curves={name: figures.curve(*points) for name, points in curves},
        reason=reason,
        rows=rows,
        oracle=_oracle_rows(metrics.get("oracle") or {}, classification),
    )


def row_sections(page: str) -> dict[str, str]:
    """The sections of a `page` that show rows or training, by their ids. Users' text in them is escaped."""
    found = re.finditer(r'<section id="(new|map|curves|rows)">.*?</section>', page, re.DOTALL)
    return {each[1]: each[0] for each in found}


def fill(template: str, amount: Any = None, **values: Any) -> str:
    """A page, with all `values` escaped. The filter `amount` writes a loss."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    layout: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    environment = Environment(loader=PackageLoader(__package__, "templates"), autoescape=True, **layout)
    environment.filters.update(amount=amount, share=lambda value: f"{100 * value:.4g}%", count="{:,}".format)
    environment.tests["poor"] = wording.is_poor
    page = environment.get_template(template).render(**values)
    return page.encode(errors="replace").decode()  # a file name may hold bytes that are no text


def _shown_columns(columns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The most shifted, and further ones whose share of gaps has changed."""
    return [*columns[:_COLUMNS], *[x for x in columns[_COLUMNS:] if wording.gaps_changed(x)][:_COLUMNS]]


def _tolerances(bound: Mapping[str, Any]) -> list[tuple[float, float | None]]:
    """Some tolerances, each with the largest λ of the saved line at which it holds."""
    line = list(zip(bound["line"]["lam"], bound["line"]["value"], strict=True))
    tolerances = [share * bound["max_loss"] for share in _TOLERANCES]
    return [(most, max((lam for lam, value in line if value <= most), default=None)) for most in tolerances]


def _pooled(regions: list[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """Add up neighbouring rows of the region table that agree in `key`."""
    pooled = []
    for name, group in groupby(regions, itemgetter(key)):
        rows = list(group)
        sums = {column: sum(row[column] for row in rows) for column in _SUMMED}
        losses = sum(row["source_rows"] * (row["source_error"] or 0) for row in rows)
        error = losses / sums["source_rows"] if sums["source_rows"] else None
        pooled.append({"name": name, "source_error": error, **sums})
    return pooled


def _oracle_rows(oracle: Mapping[str, Any], classification: bool) -> list[tuple[str, str, str]]:
    """Each figure's name and value, beside that of the source-only model."""

    def written(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float):
            is_share = classification and name.endswith(("accuracy", "error", "recall", "harmonic_mean"))
            return f"{value:.1%}" if is_share else f"{value:.4g}"
        return "" if value is None else str(value)

    return [
        (name.replace("_", " "), written(name, value), written(name, oracle.get(f"source_only_{name}")))
        for name, value in oracle.items()
        if not (name.startswith("source_only_") and name.removeprefix("source_only_") in oracle)
    ]

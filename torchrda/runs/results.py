"""What a new run writes: the model, the predictions, the metrics and the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchrda.bounds.auditing import share_interval
from torchrda.data import Domain
from torchrda.data.media import FILE_KINDS
from torchrda.data.predictions import write_predictions
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.report import ReportData, render_report
from torchrda.report.cards import picture_of
from torchrda.runs import folder as folders
from torchrda.runs import oracle
from torchrda.runs.alarms import new_rows
from torchrda.runs.certifying import certify
from torchrda.runs.checkpoints import checkpoint_id
from torchrda.runs.columns import moved_columns
from torchrda.runs.history import batch_entry
from torchrda.runs.names import short_name
from torchrda.runs.new_rows import describe_new_rows
from torchrda.runs.record import Record, Saved
from torchrda.runs.reporting import loss_of, names_of, report_data
from torchrda.runs.storing import save


def write_results(
    record: Record,
    folder: Path,
    target: Domain,
    facts: dict[str, Any],
    settings: dict[str, Any] | None = None,
    *,
    probabilities: bool = False,
    gates: Sequence[str] = (),
    **pictures: Any,
) -> Saved:
    """Write a whole run into a `folder` that is claimed.

    Args:
        target: With any labels that it came with.
        facts, pictures: For the metrics, and for the report.
        settings: Those of a fit, for `config.yaml`.
        gates: The flags that its first audit is to get.
    """
    scorer = record.scorer
    outputs = scorer.outputs(target.unlabelled())
    certificate = certify(record, target.unlabelled(), outputs)
    columns = scorer.columns(target, outputs, probabilities)
    record = replace(record, batch=batch_entry(short_name(target.name), len(target), certificate))
    ids = target.ids
    if target.kind in FILE_KINDS:  # a list may name them by their whole paths
        ids = np.array([short_name(each) if Path(each).is_absolute() else each for each in ids])
    metrics = {
        "format_version": FORMAT_VERSION,
        **facts,
        "source_error": certificate.source_error,
        "estimated_target_error": certificate.estimate,
        "alarms": certificate.alarms,
        "held_out": _held_out(record),
        "bound": certificate.to_dict(),
        "columns": moved_columns(record.columns, target),
        **_question(record),
    }
    if record.earlier is not None:
        metrics["history"] = [*record.earlier, record.batch]
    if (new := new_rows(scorer, outputs)) is not None:
        nearest = np.array(scorer.classes, object)[scorer.known(outputs).model.argmax(1).numpy()]
        found = describe_new_rows(new, outputs.groups, ids, nearest, certificate)  # type: ignore[arg-type]
        metrics["new_rows"] = {"label": scorer.unknown, **found}
    if scores := oracle.score(record, target, outputs, certificate):
        metrics["oracle"] = scores
    plain = scorer.predictions(scorer.baseline(outputs)) if scorer.has_baseline else None
    report = report_data(
        record,
        metrics,
        names_of(folder, gates=gates),
        ids=ids,
        predictions=columns["prediction"],
        confidence=None if scorer.classes is None else columns["confidence"],
        reference_predictions=plain,
        thumbnail=picture_of(target),
        excerpts=target.inputs if target.kind == "text" else None,
        **pictures,
    )
    return _write(record, folder, report, columns, settings)


def write_without_target(
    record: Record, folder: Path, facts: dict[str, Any], settings: dict[str, Any], curves: Any
) -> Saved:
    """The same for a source-only fit that has no target yet, and so no predictions and no bound."""
    source = record.held_out
    groups = None if source.groups is None else {"held_out": len(source.groups.unique())}
    measure = {"loss": loss_of(record), "delta": record.bound.delta, "groups": groups}
    metrics = {
        "format_version": FORMAT_VERSION,
        **facts,
        "source_error": float(source.losses.double().mean()),
        "estimated_target_error": None,
        "alarms": [],
        "held_out": _held_out(record) | measure,
        "bound": None,
        "can_adapt": record.stand_in is not None,
        "columns": [],
        **_question(record),
    }
    return _write(
        record, folder, report_data(record, metrics, names_of(folder), curves=curves), None, settings
    )


def _write(
    record: Record,
    folder: Path,
    report: ReportData,
    predictions: dict[str, Any] | None,
    settings: dict[str, Any] | None,
) -> Saved:
    page = render_report(report)
    with folders.replacing(folder) as new_folder:
        save(record, new_folder / folders.MODEL)
        if predictions is not None:
            write_predictions(new_folder / folders.PREDICTIONS, predictions)
        folders.write_text(new_folder / folders.REPORT, page)
        folders.write_json(new_folder / folders.METRICS, report.metrics)
        if settings:
            folders.write_settings(new_folder, settings)
    return Saved(record, path := folder / folders.MODEL, checkpoint_id(path))


def _question(record: Record) -> dict[str, Any]:
    """What is predicted, and by which rule."""
    scorer, classes = record.scorer, record.scorer.classes
    rule = scorer.rule.describe(classes) if scorer.rule and classes else None
    names = classes and [*map(str, classes)]
    return {
        "predicts": {"column": scorer.options.label, "classes": names, "unit": scorer.label_unit},
        "rule": rule,
    }


def _held_out(record: Record) -> dict[str, Any]:
    """On the held-out source rows: the error of the best constant guess, and each class's recall."""
    source, names = record.held_out, record.scorer.classes
    if names is None or source.labels is None:
        return {"guess_error": source.guess_error}
    count = len(names) - (record.scorer.unknown is not None)
    rows = source.labels, source.labels[~source.losses]
    sizes, hits = (each.bincount(minlength=count)[:count].tolist() for each in rows)
    classes = [
        {"label": label, "recall": share_interval(hit, size - hit, 0, 0, record.bound.delta)}
        for label, hit, size in zip(names[:count], hits, sizes, strict=True)
    ]
    return {"guess_error": source.guess_error, "commonest": names[int(np.argmax(sizes))], "classes": classes}

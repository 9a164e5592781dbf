"""What a fit writes: the model, the predictions, the metrics and the report."""

from pathlib import Path
from typing import Any

import numpy as np

from torchrda._sentences import describe
from torchrda.data import Domain, write_predictions
from torchrda.lightning import DomainDataModule
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.report import ReportData, render_report
from torchrda.runs import oracle
from torchrda.runs.folder import finish_folder, write_text
from torchrda.runs.run import Outputs, Run
from torchrda.shift.findings import finding

_MAP_ROWS = 1000  # of each domain, for the report's map


def write_results(
    run: Run, settings: dict, data: DomainDataModule, target: Domain, curves: dict, notes: list
) -> None:
    """`target` is that of `data`, with any labels that it came with."""
    outputs = run._outputs(data.target)
    outcome: Any = run.predictor.outcome
    certificate, columns = (
        run._certify(outputs),
        run._columns(target, outputs.model, settings["probabilities"]),
    )
    findings = list(outcome.findings)
    if run._reference and run.predictor.tuned:
        findings.insert(1, finding("frozen_reference"))
    metrics = {
        "format_version": FORMAT_VERSION,
        "task": data.task,
        "adapted": outcome.adapted,
        "method": {"name": outcome.method, "lam": outcome.lam, "geometry": outcome.geometry},
        "rows": {"source": len(data.source), "held_out": len(data.held_out), "target": len(target)},
        "source_error": certificate.source_error,
        "estimated_target_error": certificate.estimate,
        "bound": certificate.to_dict(),
        "decisions": describe(findings, data.classes),
        "findings": [{"code": code, **values} for code, values in findings],
        "warnings": notes,
    }
    both = Outputs(outputs.model, outputs.model) if run._reference and not outcome.adapted else outputs
    if scores := oracle.score(target.labels, data, both, certificate):
        metrics["oracle"] = scores
    plain = None if outputs.reference is None else run._columns(target, outputs.reference)["prediction"]
    report = ReportData(
        metrics=metrics,
        source_name=_short(data.source.name),
        target_name=_short(target.name),
        classes=data.classes or (),
        **{name: metrics[name] for name in ("adapted", "decisions", "warnings")},
        ids=target.ids,
        predictions=columns["prediction"],
        confidence=None if data.classes is None else columns["confidence"],
        reference_predictions=plain,
        thumbnail=target.inputs.thumbnail if target.kind == "images" else None,
        excerpts=target.inputs if target.kind == "text" else None,
        source_features=_some_features(run, data.source),
        target_features=_some_features(run, data.target),
        curves=curves,
    )
    page = render_report(report)
    run._save()
    write_predictions(run.folder / "predictions.csv", columns)
    write_text(run.folder / "report.html", page)
    finish_folder(run.folder, settings, metrics)


def _some_features(run: Run, domain: Domain) -> Any:
    rows = np.sort(np.random.default_rng(0).permutation(len(domain))[:_MAP_ROWS])
    return run.predictor.encoder.encode(domain.take(rows).inputs)


def _short(name: str) -> str:
    """A report gets passed on, so it names a path by its last two parts."""
    return " + ".join("/".join(Path(each).parts[-2:]) for each in name.split(" + "))

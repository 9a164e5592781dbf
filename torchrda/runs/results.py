"""What a new run writes: the model, the predictions, the metrics and the report."""

from typing import Any

import numpy as np
import torch

from torchrda.bounds.verdict import share_interval
from torchrda.data import Domain, write_predictions
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.report import render_report
from torchrda.report.labelling import picture_of
from torchrda.runs import oracle
from torchrda.runs.alarms import new_rows
from torchrda.runs.folder import discard_audits, finish_folder, write_text
from torchrda.runs.history import batch_entry
from torchrda.runs.new_rows import describe_new_rows
from torchrda.runs.reporting import report_data
from torchrda.runs.run import Outputs, Run
from torchrda.runs.storing import save


def write_results(
    run: Run,
    target: Domain,
    facts: dict[str, Any],
    settings: dict[str, Any] | None,
    *,
    probabilities: bool = False,
    **pictures: Any,
) -> None:
    """`target` has any labels that it came with. `facts` are for the metrics, `pictures` for the report."""
    outputs = run._outputs(target.unlabelled())
    certificate = run._certify(target.unlabelled(), outputs)
    columns = run._columns(target, outputs, probabilities)
    run._batch = batch_entry(target.name, len(target), certificate)
    metrics = {
        "format_version": FORMAT_VERSION,
        **facts,
        "source_error": certificate.source_error,
        "estimated_target_error": certificate.estimate,
        "alarms": certificate.alarms,
        "held_out": _held_out(run),
        "bound": certificate.to_dict(),
    }
    if run._earlier:
        metrics["history"] = [*run._earlier, run._batch]
    if (new := new_rows(run, outputs)) is not None:
        nearest = np.array(run._classes, object)[run._known(outputs).model.argmax(1).numpy()]
        found = describe_new_rows(new, outputs.groups, target.ids, nearest, certificate)  # type: ignore[arg-type]
        metrics["new_rows"] = {"label": run._unknown, **found}
    both = Outputs(outputs.model, outputs.model) if run._reference and not facts["adapted"] else outputs
    if scores := oracle.score(run, target, both, certificate):
        metrics["oracle"] = scores
    plain = None
    if outputs.reference is not None:
        plain = run._columns(target, Outputs(outputs.reference, None))["prediction"]
    report = report_data(
        run,
        metrics,
        run._names,
        ids=target.ids,
        predictions=columns["prediction"],
        confidence=None if run._classes is None else columns["confidence"],
        reference_predictions=plain,
        thumbnail=picture_of(target),
        excerpts=target.inputs if target.kind == "text" else None,
        **pictures,
    )
    page = render_report(report)
    discard_audits(run.folder)  # they were of another model
    save(run)
    write_predictions(run.folder / "predictions.csv", columns)
    write_text(run.folder / "report.html", page)
    finish_folder(run.folder, settings, metrics)


def _held_out(run: Run) -> dict[str, Any]:
    """On the held-out source rows: the error of the best constant guess, and each class's recall."""
    labels = run._labels
    if run._classes is None:
        return {
            "guess_error": float((labels - labels.median()).abs().clamp(max=run._bound["max_loss"]).mean())
        }
    right, count = torch.eq(run._held_out.model.argmax(1), labels), run._held_out.model.shape[1]
    sizes, hits = (each.bincount(minlength=count).tolist() for each in (labels, labels[right]))
    classes = [
        {"label": label, "recall": share_interval(hit, size - hit, 0, 0, run._bound["delta"])}
        for label, hit, size in zip(run._classes[:count], hits, sizes, strict=True)
    ]
    commonest = run._classes[int(np.argmax(sizes))]
    return {"guess_error": 1 - max(sizes) / len(labels), "commonest": commonest, "classes": classes}

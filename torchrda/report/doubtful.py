"""The target rows most worth checking."""

from dataclasses import dataclass

import numpy as np

from torchrda.report.data import ReportData
from torchrda.report.figures import embed

_SHOWN = 20


@dataclass(frozen=True)
class Row:
    """A target row as the page shows it. `reference` is None where the source-only model agrees."""

    id: str
    prediction: str
    confidence: float | None
    reference: str | None
    image: str | None
    excerpt: str | None


def doubtful_rows(data: ReportData, *, classification: bool) -> tuple[str, list[Row]]:
    """A sentence on how the rows were picked, and the rows, the most doubtful first."""
    if data.predictions is None or not len(data.predictions):
        return "", []
    predictions = np.asarray(data.predictions)
    reference = predictions if data.reference_predictions is None else np.asarray(data.reference_predictions)
    confidence = None if data.confidence is None else np.asarray(data.confidence, dtype=float)
    if classification:
        differs = predictions != reference
    else:  # rounding is no change
        differs = np.abs(predictions - reference) > 1e-3 * predictions.std()
    if classification:
        doubt = 2.0 * differs - (0 if confidence is None else confidence)
        reason = "The least confident predictions"
        if differs.any():
            reason = f"Adapting changed {differs.sum():,} predictions. The least confident of them come first"
    elif differs.any():
        doubt, reason = np.abs(predictions - reference), "The predictions that adapting moved the most"
    else:
        doubt, reason = np.abs(predictions - np.median(predictions)), "The most extreme predictions"
    written = "{!s}" if classification else "{:.5g}"
    ids = range(len(predictions)) if data.ids is None else np.asarray(data.ids)
    return reason, [
        Row(
            id=str(ids[row]),
            prediction=written.format(predictions[row]),
            confidence=None if confidence is None else confidence[row],
            reference=written.format(reference[row]) if differs[row] else None,
            image=None if data.thumbnail is None else embed(data.thumbnail(row)),
            excerpt=None if data.excerpts is None else str(data.excerpts[row]),
        )
        for row in np.argsort(-doubt, kind="stable")[:_SHOWN].tolist()
    ]

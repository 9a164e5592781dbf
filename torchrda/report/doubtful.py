"""The target rows most worth checking."""

from typing import Any

import numpy as np

from torchrda.report.data import ReportData
from torchrda.report.figures import embed

_SHOWN = 20


def doubtful_rows(data: ReportData, *, classification: bool) -> tuple[str, list[dict[str, Any]]]:
    """A sentence on how the rows were picked, and the rows, the most doubtful first.

    A row's `reference` is None where the source-only model agrees.
    """
    if data.predictions is None or not len(data.predictions):
        return "", []
    predictions = np.asarray(data.predictions)
    reference = predictions if data.reference_predictions is None else np.asarray(data.reference_predictions)
    confidence = None if data.confidence is None else np.asarray(data.confidence, dtype=float)
    moved = None if classification else np.abs(predictions - reference)
    differs = predictions != reference if moved is None else moved > 1e-3 * predictions.std()  # not rounding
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
        {
            "id": str(ids[row]),
            "prediction": written.format(predictions[row]),
            "confidence": None if confidence is None else confidence[row],
            "reference": written.format(reference[row]) if differs[row] else None,
            "image": None if data.thumbnail is None else _image(data.thumbnail(row)),
            "excerpt": None if data.excerpts is None else str(data.excerpts[row]),
        }
        for row in np.argsort(-doubt, kind="stable")[:_SHOWN].tolist()
    ]


def _image(content: bytes) -> str:
    return embed(content, "png" if content.startswith(b"\x89PNG") else "jpeg")

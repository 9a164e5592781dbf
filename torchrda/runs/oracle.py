"""Scores from the target's labels. They are computed last, for benchmarks, and influence nothing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds import Certificate
from torchrda.data import Domain, label_indices
from torchrda.data.labels import is_missing
from torchrda.encoders.inputs import content_keys
from torchrda.lightning import DomainDataModule
from torchrda.runs.run import Outputs


def score(
    labels: np.ndarray | None, data: DomainDataModule, outputs: Outputs, bound: Certificate
) -> dict[str, Any]:
    """The model's scores beside its source-only reference's. Empty if the target has no usable labels.

    Rows without a label, and rows that were also handed over as labelled, are left out. A class that the
    source lacks counts as an error.
    """
    if labels is None:
        return {}
    truth = torch.tensor(labels if data.classes is None else label_indices(labels, data.classes))
    scored = ~is_missing(labels)
    if data.labelled_target is not None:
        seen = set(_row_keys(data.labelled_target))
        scored &= np.array([key not in seen for key in _row_keys(data.target)])
    truth = truth[scored]
    if not len(truth) or (data.classes is not None and (truth < 0).all()):  # folders that are no classes
        return {}
    scores: dict[str, Any] = {"rows": len(truth)}
    for prefix, output in ("", outputs.model), ("source_only_", outputs.reference):
        if output is not None:
            found = (
                _errors(output[scored], truth, bound)
                if data.classes is None
                else _accuracies(output[scored], truth)
            )
            scores |= {prefix + name: float(value) for name, value in found.items()}
    loss = scores["clipped_error"] if data.classes is None else 1 - scores["accuracy"]
    return scores | {"bound_holds": loss <= bound.value}


def _accuracies(logits: Tensor, truth: Tensor) -> dict[str, Tensor]:
    right, classes = (logits.argmax(1) == truth).double(), truth.unique(return_inverse=True)[1]
    return {
        "accuracy": right.mean(),
        "balanced_accuracy": (classes.bincount(right) / classes.bincount()).mean(),
    }


def _errors(predictions: Tensor, truth: Tensor, bound: Certificate) -> dict[str, Tensor]:
    errors = (predictions - truth).abs()
    return {"rmse": errors.square().mean().sqrt(), "clipped_error": errors.clamp(max=bound.max_loss).mean()}


def _row_keys(domain: Domain) -> list[Any]:
    """Values that are equal for rows of equal content."""
    inputs = domain.inputs
    if domain.kind == "table":
        return [repr(row) for row in inputs.itertuples(index=False, name=None)]
    if domain.kind == "sparse":
        return [(row.indices.tobytes(), row.data.astype(np.float32).tobytes()) for row in inputs]
    return content_keys(inputs) or [hash(np.asarray(row, np.float32).tobytes()) for row in inputs]

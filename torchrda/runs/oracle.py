"""Scores from the target's labels. They are computed last, for benchmarks, and influence nothing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds import Certificate
from torchrda.data import label_indices
from torchrda.data.content import row_keys
from torchrda.data.labels import is_missing, label_key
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
        seen = set(row_keys(data.labelled_target))
        scored &= np.array([key not in seen for key in row_keys(data.target)])
    truth = truth[scored]
    if not len(truth) or (data.classes is not None and (truth < 0).all()):  # folders that are no classes
        return {}
    scores: dict[str, Any] = {"rows": len(truth)}
    for prefix, output in ("", outputs.model), ("source_only_", outputs.reference):
        if output is not None:
            pair = output[scored], truth
            found = _errors(*pair, bound) if data.classes is None else _accuracies(*pair, labels[scored])
            scores |= {prefix + name: float(value) for name, value in found.items()}
    loss = scores["clipped_error"] if data.classes is None else 1 - scores["accuracy"]
    return scores | {"bound_holds": loss <= bound.value}


def _accuracies(logits: Tensor, truth: Tensor, labels: np.ndarray) -> dict[str, Tensor]:
    """In the balanced accuracy each class of the target counts equally, also one that the source lacks."""
    right = (logits.argmax(1) == truth).double()
    classes = torch.tensor(np.unique([label_key(each) for each in labels.tolist()], return_inverse=True)[1])
    recalls = classes.bincount(right) / classes.bincount()
    return {"accuracy": right.mean(), "balanced_accuracy": recalls.mean()}


def _errors(predictions: Tensor, truth: Tensor, bound: Certificate) -> dict[str, Tensor]:
    errors = (predictions - truth).abs()
    return {"rmse": errors.square().mean().sqrt(), "clipped_error": errors.clamp(max=bound.max_loss).mean()}

"""The certificate of a regressor, for a clipped loss."""

from dataclasses import replace

from torchrda.bounds._inputs import Array, as_vector, check_not_empty, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Certificate, Scope, check_settings
from torchrda.bounds.groups import as_groups
from torchrda.bounds.scores import certify_scores


def certify_regression(
    source_predictions: Array,
    source_labels: Array,
    target_predictions: Array,
    *,
    max_loss: float,
    lam: float = DEFAULT_LAM,
    delta: float = DEFAULT_DELTA,
    rows: Scope = "in_hand",
    looks: int = 1,
    source_groups: Array | None = None,
    target_groups: Array | None = None,
) -> Certificate:
    """Bound the target's mean clipped absolute error, min(|prediction − label|, max_loss).

    No finite sample can bound an unbounded loss, hence the clip. Regions are ranges of the prediction.
    See `Certificate` for the assumption and the proof, and `certify` for the other arguments.

    Args:
        source_predictions: (N,), on source rows that the model was not trained on.
        source_labels: (N,).
        target_predictions: (M,).
        max_loss: The clip, in the labels' unit. Choose it without these source rows; twice the standard
            deviation of the training labels suits most tasks.

    >>> import torch
    >>> labels = torch.randn(5000)
    >>> predictions = labels + 0.1 * torch.randn(5000)
    >>> c = certify_regression(predictions[:1000], labels[:1000], predictions[1000:], max_loss=2, lam=0)
    >>> 0.07 < c.estimate < 0.09, 0.08 < c.value < 0.2  # the true error is 0.08
    (True, True)
    """
    settings = check_settings(lam, delta, rows, looks, max_loss)
    source = as_vector(source_predictions, "source_predictions").double()
    target = as_vector(target_predictions, "target_predictions").double()
    labels = as_vector(source_labels, "source_labels").to(source)
    check_same_rows(source_predictions=source, source_labels=labels)
    check_not_empty(source, target)
    losses = (source - labels).abs().clamp(max=max_loss)
    groups = as_groups(source_groups, target_groups, len(source), len(target))
    certificate = certify_scores(losses, (source, target), "prediction", groups=groups, **settings)
    return replace(certificate, loss=f"mean absolute error (clipped at {max_loss:.3g})")

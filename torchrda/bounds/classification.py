"""The certificate of a classifier, from its logits."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchrda.bounds._inputs import Array, as_indices, as_logits, check_not_empty, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Certificate, Scope, check_settings
from torchrda.bounds.estimate import Calibration, estimate_error
from torchrda.bounds.groups import as_groups, group_indices
from torchrda.bounds.held_out import HeldOut
from torchrda.bounds.scores import FEW_CLASSES, certify_scores
from torchrda.bounds.shares import ClassCounts, Rows

_CHUNK = 1 << 20  # numbers, so that a chunk stays in the cache


def certify(
    source_logits: Array,
    source_labels: Array,
    target_logits: Array,
    *,
    lam: float = DEFAULT_LAM,
    delta: float = DEFAULT_DELTA,
    reference_source_logits: Array | None = None,
    reference_target_logits: Array | None = None,
    rows: Scope = "in_hand",
    looks: int = 1,
    source_groups: Array | None = None,
    target_groups: Array | None = None,
    class_shares: bool = True,
    calibrated: bool = False,
    unknown_rows: Array | None = None,
) -> Certificate:
    """Bound the target error of any classifier, without target labels.

    Rows are grouped into regions by their margin and, up to 10 classes, by the predicted class. If, in each
    region, the target is a λ-shift of the source in whether the model is right, then with probability 1 − δ

        target error  ≤  λ + (1−λ) Σ_i T_i e_i  +  sampling terms,

    where T_i is the region's share of the target and e_i its source error. See `Certificate` for the proof.
    Up to 10 classes, the bound is raised where need be to cover a change of class shares as well.

    A model that was adapted to the target is overconfident there, and its own margins mislead. Give it a
    reference that was trained on the source alone: a row's margin is then the reference's, for the label
    that the adapted model predicts.

    Args:
        source_logits: (N, V), on source rows that neither model was trained on. (N,) for a binary logit.
            Log-probabilities serve too, with −∞ for a probability of 0.
        source_labels: Indices in [0, V), (N,).
        target_logits: (M, V).
        lam: The assumed λ. It is a setting apart from the λ of training.
        delta: The chance that the bound may fail although the assumption holds.
        reference_source_logits: The reference's logits on the same source rows, (N, V).
        reference_target_logits: The reference's logits on the same target rows, (M, V).
        rows: "in_hand" bounds the error on these target rows. "future" bounds the expected error on new
            ones; the target rows must then be ones that neither model has seen.
        looks: If these source rows chose the model, the number of candidates, fixed before the first look.
        source_groups, target_groups: The subject of each row, (N,) and (M,), if a subject has several. The
            models must have seen no row of the source's subjects. Without `target_groups`, the target's are
            taken to be no larger than the source's.
        class_shares: Whether to cover a change of class shares.
        calibrated: Whether the target's logits are calibrated there already. It affects only the estimate.
        unknown_rows: Which target rows seem to be of none of the V classes, (M,). They count as errors.

    >>> labels = torch.arange(5000) % 2
    >>> logits = torch.randn(5000, 2) + 3 * torch.eye(2)[labels]
    >>> certificate = certify(logits[:1000], labels[:1000], logits[1000:], lam=0.1)
    >>> certificate.estimate < 0.05, 0.1 < certificate.value < 0.2
    (True, True)
    """
    settings = check_settings(lam, delta, rows, looks)
    if (reference_source_logits is None) != (reference_target_logits is None):
        raise ValueError("Give both reference_source_logits and reference_target_logits, or neither.")
    source, target = as_logits(source_logits, "source_logits"), as_logits(target_logits, "target_logits")
    check_not_empty(source, target)
    if source.shape[1] != target.shape[1]:
        raise ValueError(
            f"source_logits has {source.shape[1]} classes and target_logits {target.shape[1]}; "
            "both must come from one model."
        )
    labels = as_indices(source_labels, "source_labels", source.shape[1])
    check_same_rows(source_logits=source, source_labels=labels)
    reference = _reference(reference_source_logits, source, "source")
    held_out = classifier_held_out(source, labels, reference, source_groups)
    options: Any = {"class_shares": class_shares, "calibrated": calibrated, "unknown_rows": unknown_rows}
    return certify_classifier(held_out, target, reference_target_logits, target_groups, **options, **settings)


def classifier_held_out(
    logits: Tensor,
    labels: Tensor,
    reference: Tensor | None = None,
    groups: Array | None = None,
    decided: Tensor | None = None,
) -> HeldOut:
    """From a model's `logits` (N, V), and any reference's. The label V is a class that the model lacks."""
    predicted, scores = margins(logits, logits if reference is None else reference, decided)
    labels = labels.to(predicted.device)
    known, indices = labels < logits.shape[1], group_indices(groups, len(labels))
    guess_error = 1 - int(labels[known].bincount().max()) / len(labels)
    calibration = Calibration.of(*((logits, labels) if known.all() else (logits[known], labels[known])))
    return HeldOut(scores, predicted != labels, indices, guess_error, labels, predicted, calibration)


def certify_classifier(
    source: HeldOut,
    logits: Tensor,
    reference: Array | None,
    target_groups: Array | None,
    *,
    class_shares: bool,
    calibrated: bool,
    unknown_rows: Array | None,
    decided: Tensor | None = None,
    **settings: Any,
) -> Certificate:
    """`certify`, from the target's `logits` and from `settings` that have been checked."""
    assert source.labels is not None and source.predicted is not None and source.calibration
    predicted, target_margins = margins(logits, _reference(reference, logits, "target"), decided)
    scores, classes = _finite(source.scores, target_margins), (source.predicted, predicted)
    count, groups = logits.shape[1], as_groups(source.groups, target_groups, len(logits))
    unknown = (
        torch.zeros(len(logits)) if unknown_rows is None else as_indices(unknown_rows, "unknown_rows", 2)
    )
    check_same_rows(target_logits=logits, unknown_rows=unknown)
    bound = certify_scores(source.losses, scores, "margin", classes, count, groups, unknown > 0, **settings)
    if not (known := unknown.to(logits.device) == 0).any():
        return replace(bound, _guess=1.0)
    if not known.all():
        logits, predicted, target_margins = (x[known] for x in (logits, predicted, target_margins))
    counts, labels = None, source.labels.cpu()
    if class_shares and count <= FEW_CLASSES:
        size = max(count, int(labels.max()) + 1)
        block = groups[0].largest_by(labels, size) if groups else torch.ones(size)
        pairs = (source.predicted, scores[0]), (predicted, scores[1][known])
        before, after = (Rows(*(x.cpu().numpy() for x in pair)) for pair in pairs)
        counts = ClassCounts.of(labels.numpy(), before, after, block.double().numpy())
    contradicted = None if reference is None else float((target_margins < 0).double().mean())
    guess = estimate_error(
        source.calibration, logits, predicted, contradicted=contradicted, calibrated=calibrated
    )
    lost = max(float(each.double().mean()) for each in (~known, labels == count))  # of classes that it lacks
    return replace(bound, _guess=guess + (1 - guess) * lost, _classes=counts)


def margins(logits: Tensor, reference: Tensor, decided: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The label that `logits` predict, and by how much `reference` prefers it to any other, each (N,).

    A model that need not choose its likeliest class gives the labels that it has `decided` on.
    """
    step = max(1, _CHUNK // logits.shape[1])
    predicted, gaps = logits.argmax(1) if decided is None else decided, []
    for label, scores in zip(predicted[:, None].split(step), reference.split(step), strict=True):
        scores = scores.to(label.device, torch.promote_types(scores.dtype, torch.float32))
        rival = scores.scatter(1, label, -torch.inf).amax(1)
        gaps.append(scores.gather(1, label)[:, 0].double() - rival.double())
    return predicted, torch.cat(gaps)


def _finite(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Infinite margins become one value just beyond all others, which keeps the order of the rows."""
    largest = max(float(each.nan_to_num(0, 0, 0).abs().max()) for each in (source, target))
    beyond = 1.01 * largest or 1.0
    return source.nan_to_num(0, beyond, -beyond), target.nan_to_num(0, beyond, -beyond)


def _reference(values: Array | None, logits: Tensor, domain: str) -> Tensor:
    if values is None:
        return logits
    reference = as_logits(values, f"reference_{domain}_logits")
    if reference.shape != logits.shape:
        raise ValueError(
            f"reference_{domain}_logits has shape {tuple(reference.shape)} and {domain}_logits "
            f"{tuple(logits.shape)}; they must cover the same rows and classes."
        )
    return reference

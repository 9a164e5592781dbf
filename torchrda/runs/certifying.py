"""A run's bound on some rows."""

from dataclasses import replace
from typing import Any

from torchrda.bounds import Certificate
from torchrda.bounds._inputs import as_logits, as_vector
from torchrda.bounds.certificate import check_settings
from torchrda.bounds.classification import certify_classifier
from torchrda.bounds.regression import certify_regressor
from torchrda.data import Domain
from torchrda.runs.alarms import new_rows, with_alarms
from torchrda.runs.record import Record
from torchrda.runs.scorer import Outputs


def certify(
    record: Record, domain: Domain, outputs: Outputs, rows: str = "in_hand", **changes: float
) -> Certificate:
    """With its alarms, from the `outputs` for this `domain`. The `changes` replace λ or δ."""
    found = _certify(record, domain, outputs.earlier or outputs, rows, changes)
    if outputs.earlier is None:
        return found
    guess, lesson = found.estimate, record.scorer.lesson
    if lesson and lesson.error is not None:
        guess = lesson.error
    elif record.scorer.classes:
        guess = 1 - float(outputs.model.softmax(1).gather(1, outputs.predicted[:, None]).mean())
    changed = outputs.distances(outputs.earlier, record.bound.max_loss)
    return replace(found, _changed=float(changed.mean()), _guess=guess)


def _certify(record: Record, domain: Domain, outputs: Outputs, rows: str, changes: Any) -> Certificate:
    """For the model that the held-out rows scored."""
    bound, source, scorer = record.bound._replace(**changes), record.held_out, record.scorer
    known = scorer.known(outputs, scorer.first_rule)
    settings: Any = check_settings(bound.lam, bound.delta, rows, max_loss=bound.max_loss or 1)
    groups = None if source.groups is None else domain.groups
    if bound.max_loss:
        found = certify_regressor(source, as_vector(known.model, "The model's output"), groups, **settings)
    else:
        settings |= {"class_shares": bound.class_shares, "calibrated": bound.calibrated}
        logits, new = as_logits(known.model, "The model's output"), new_rows(scorer, outputs)
        settings["decided"] = known.decided
        found = certify_classifier(source, logits, known.reference, groups, unknown_rows=new, **settings)
    found = replace(found, _by_reference=record.from_summary)
    if scorer.unknown is not None and outputs.odds is not None and outputs.groups is not None:
        # The guess credits the label in the groups that the fit found. Other rows may just be broken.
        right = float((outputs.odds.sigmoid() * (outputs.groups >= 0)).double().mean())
        found = replace(found, _guess=max(found.estimate - right, 0))
    return with_alarms(found, record, domain, outputs)

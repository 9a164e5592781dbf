"""Reasons to distrust a run's bound on some rows.

A sign must stand out from chance, and must concern enough rows to matter. The *room* is the share of rows
that may go wrong beyond the estimate before the bound breaks.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from torchrda._sentences import alarm
from torchrda.bounds import Certificate
from torchrda.data import Domain
from torchrda.methods import Predictor
from torchrda.runs.record import Record
from torchrda.runs.scorer import ModelScorer, Outputs, Scorer
from torchrda.runs.watch import LEVEL, MOST, Watch, excess, some_rows
from torchrda.shift.evidence import BEYOND_CHANCE, excess_chi_square
from torchrda.shift.novelty import STRAYS

Alarms = Iterator[dict[str, str]]

_OUTSIDE = 0.25  # so many rows count in any case, lest a loose bound hide a broken input
_MOVED, _DISAGREEMENT = 0.2, 0.5  # fewer never count
_DRIFT = 0.25  # standard deviations
_COST = 2.0  # a factor on the squared error
_GROUPED, _STRAYED = 0.02, 0.1  # fewer new rows never count: in the fit's groups, and anywhere


def with_alarms(certificate: Certificate, record: Record, domain: Domain, outputs: Outputs) -> Certificate:
    """The `certificate` of a run for these rows, on which it gave these `outputs`."""
    found, scorer, groups = [], record.scorer, outputs.groups
    model = scorer.predictor if isinstance(scorer, ModelScorer) else None
    if scorer.unknown is None and (new := new_rows(scorer, outputs)) is not None:
        found.append(alarm("new_classes", share=float(new.double().mean())))
    elif scorer.unknown is not None and groups is not None and (others := groups < 0).any():
        domain, outputs = domain.take(others.numpy()), outputs.take(others)  # the fit has shown its groups
    kept, watch, block = some_rows(domain), record.watch, certificate._block("target")
    sample, outputs = domain.take(kept), scorer.known(outputs)
    room = max(certificate.value - certificate.estimate, 0) / certificate.max_loss
    if watch and model:
        rows = watch.rows_of(model, sample)
        found += [*watch.standing, *_input_alarms(watch, rows, sample, min(room, _OUTSIDE), block)]
        noise = (block / watch.profile.rows[0] + block / len(rows)) ** 0.5
        moved = watch.profile.drift(rows) > max(_DRIFT, -special.ndtri(LEVEL / 2 / rows.shape[1]) * noise)
    else:  # the run knows nothing of the source but its outputs
        counts = (torch.from_numpy(x) / block for x in (certificate._source_rows, certificate._target_rows))
        moved = bool(excess_chi_square(*counts) > BEYOND_CHANCE[0])
    found += _weight_alarms(model) if model and record.from_summary else []
    if scorer.classes:
        found += _share_alarms(certificate, scorer.classes, room) if moved else []
        if outputs.reference is not None:
            share = float((outputs.reference[kept].argmax(1) != outputs.model[kept].argmax(1)).float().mean())
            if excess(share, len(kept) / block) > _DISAGREEMENT:
                found.append(alarm("candidates_disagree", share=share))
    return replace(certificate, _alarms=tuple(found))


def _weight_alarms(model: Predictor) -> Alarms:
    """After `adapt`, the held-out errors are those of a model whose trees have their whole merit."""
    far = dict(model.outcome.findings).get("far_target") if model.outcome else None
    if far and model.flexible and (cost := model.flexible.cost(far["weight"])) > _COST:
        yield alarm("source_error_outdated", cost=cost)


def new_rows(scorer: Scorer, outputs: Outputs) -> Tensor | None:
    """Which rows count as of no known class, if any. Without a label for them, they must be many."""
    if outputs.odds is None or not (new := outputs.odds > 0).any():
        return None
    if scorer.unknown is not None:
        return new
    assert isinstance(scorer, ModelScorer) and outputs.groups is not None
    grouped, strayed = outputs.groups >= 0, scorer.predictor.body.novelty.beyond_shift(outputs.odds)
    shares = (excess(float(x.double().mean()), len(new), STRAYS) for x in (grouped, strayed))
    return grouped | strayed if next(shares) > _GROUPED or next(shares) > _STRAYED else None


def _input_alarms(watch: Watch, rows: Tensor, sample: Domain, room: float, block: int) -> Alarms:
    profile = watch.profile
    count, held, (outside, unrelated, shuffled) = len(rows) / block, profile.rows[1] / block, profile.usual
    far = profile.outside(rows)
    if excess(share := float(far.float().mean()), count, outside, held) > room:
        worst = int(profile.beyond(rows[far]).argmax(1).mode().values)
        name: Any = watch.columns[worst] if watch.columns else worst
        where = f", mostly in the column {(sample.headers or {}).get(name, name)!r}"
        named = isinstance(name, str) or sample.kind == "features"
        yield alarm("out_of_range", share=share, where=where * named)
    elif profile.rows[0] > rows.shape[1]:  # fewer rows cannot show how the columns fit together
        share = float(profile.unrelated(rows).float().mean())
        if excess(share, count, unrelated, held) > max(MOST * (shuffled - unrelated), room / 2):
            yield alarm("columns_do_not_fit", share=share)


def _share_alarms(certificate: Certificate, classes: list[Any], room: float) -> Alarms:
    """The bound reads the class shares off the predictions, which fails if the rows have moved otherwise."""
    if (counts := certificate._classes) is None:
        return
    sizes = counts.confusion.sum(1)
    errors = (sizes - counts.confusion.diagonal()) / (sizes + 1)
    worst, lam = int(errors[: len(classes)].argmax()), certificate.lam
    if lam + (1 - lam) * errors[worst] > certificate.value - certificate.terms["class_shares"]:
        yield alarm(
            "weak_model", label=classes[worst], error=1 - counts.confusion[worst, worst] / sizes[worst]
        )
    before, after = counts.confusion.sum(0) / sizes.sum(), counts.predicted / counts.predicted.sum()
    if np.abs(after - before).sum() / 2 > max(room, _MOVED):
        most = int((after - before).argmax())
        yield alarm("predictions_moved", label=classes[most], before=before[most], after=after[most])

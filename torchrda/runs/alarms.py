"""Reasons to distrust a run's bound on some rows.

A sign counts if the rows that it concerns could break the bound. The *room* is the share of rows that may all
be wrong, with the others as estimated, before that happens. An alarm also needs the sign to stand out from
chance. In a small batch hardly any does, so there it is reported as too little evidence.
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
from torchrda.data.columns import listed
from torchrda.methods import Predictor
from torchrda.runs.record import Record
from torchrda.runs.scorer import ModelScorer, Outputs, Scorer
from torchrda.runs.watch import LEVEL, MOST, Watch, excess, some_rows
from torchrda.shift.evidence import BEYOND_CHANCE, excess_chi_square
from torchrda.shift.novelty import STRAYS

Alarms = Iterator[dict[str, str]]
Sign = tuple[dict[str, str], bool]  # an alarm, and whether it stands out from chance

_DRIFT = 0.25  # standard deviations
_FEW_ROWS = 100  # among fewer, even a sign in a tenth of the rows may be chance
_NAMED, _NEARLY_ALL = 3, 0.9  # columns, and the share of the rows that they must account for
_COST = 2.0  # a factor on the squared error
_GROUPED, _STRAYED = 0.02, 0.1  # fewer new rows never count: in the fit's groups, and anywhere


def with_alarms(certificate: Certificate, record: Record, domain: Domain, outputs: Outputs) -> Certificate:
    """The `certificate` of a run for these rows, on which it gave these `outputs`."""
    found, scorer, groups = [], record.scorer, outputs.groups
    model = scorer.predictor if isinstance(scorer, ModelScorer) else None
    if scorer.unknown is None and (new := new_rows(scorer, outputs)) is not None:
        found.append(alarm("new_classes", share=float(new.double().mean())))
    elif scorer.unknown is not None and groups is not None and (others := groups < 0).any():
        domain = domain.take(others.numpy())  # the fit has shown its groups
    sample, watch, block = domain.take(some_rows(domain)), record.watch, certificate._block("target")
    # What the bound pays for a small batch's luck is no room, lest a bad one lose its alarm.
    few = len(sample) / block < _FEW_ROWS
    limit = certificate.value - few * certificate.terms["target_sampling"]
    room = max(limit - certificate.estimate, 0) / max(certificate.max_loss - certificate.estimate, 1e-12)
    signs: list[Sign] = []
    if watch and model:
        found += watch.standing
        # Most rows count in any case, lest a loose bound hide a broken input.
        signs += _input_signs(watch, rows := watch.rows_of(model, sample), sample, min(room, MOST), block)
        noise, drift = (block / watch.profile.rows[0] + block / len(rows)) ** 0.5, watch.profile.drift(rows)
        moved, surely = drift > _DRIFT, drift > -special.ndtri(LEVEL / 2 / rows.shape[1]) * noise
    else:  # the run knows nothing of the source but its outputs
        counts = (torch.from_numpy(x) / block for x in (certificate._source_rows, certificate._target_rows))
        beyond = float(excess_chi_square(*counts))
        moved, surely = beyond > 0, beyond > BEYOND_CHANCE[0]
    found += _weight_alarms(model) if model and record.from_summary else []
    if scorer.classes and moved:
        signs += [(each, surely) for each in _share_alarms(certificate, scorer, limit, room)]
    found += [each for each, sure in signs if sure]
    if signs and not found and few:
        found.append(alarm("too_few_rows", sign=signs[0][0]["text"]))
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


def _input_signs(watch: Watch, rows: Tensor, sample: Domain, room: float, block: int) -> Iterator[Sign]:
    profile = watch.profile
    count, held, (outside, unrelated, shuffled) = len(rows) / block, profile.rows[1] / block, profile.usual
    far = profile.outside(rows)
    if (share := float(far.float().mean())) - outside > room:
        where = _columns_outside(watch, rows[far], sample)
        yield alarm("out_of_range", share=share, where=where), bool(excess(share, count, outside, held))
    elif profile.rows[0] > rows.shape[1]:  # fewer rows cannot show how the columns fit together
        share = float(profile.unrelated(rows).float().mean())
        if share - unrelated > max(MOST * (shuffled - unrelated), room / 2):
            yield alarm("columns_do_not_fit", share=share), bool(excess(share, count, unrelated, held))


def _columns_outside(watch: Watch, far: Tensor, sample: Domain) -> str:
    """The few columns in which nearly all of those rows lie furthest out, if a few are enough."""
    counts = watch.profile.beyond(far).argmax(1).bincount().sort(descending=True, stable=True)
    needed = int((counts.values.cumsum(0) < _NEARLY_ALL * len(far)).sum()) + 1
    names: Any = [watch.columns[x] if watch.columns else x for x in counts.indices[:needed].tolist()]
    if not (isinstance(names[0], str) or sample.kind == "features"):
        return ""
    names = [(sample.headers or {}).get(x, x) if isinstance(x, str) else f"feature_{x}" for x in names]
    return f", in {listed(names) if needed <= _NAMED else 'several columns'}"


def _share_alarms(certificate: Certificate, scorer: Scorer, limit: float, room: float) -> Alarms:
    """The bound reads the class shares off the predictions, which fails if the rows have moved otherwise."""
    if certificate._classes is None:
        return
    confusion, predicted = certificate._classes.by_class()
    classes, model = scorer.classes or [], "The model before improving" if scorer.lesson else "The model"
    sizes = confusion.sum(1)
    errors = (sizes - confusion.diagonal()) / (sizes + 1)
    if errors[worst := int(errors[: len(classes)].argmax())] > limit:
        error = 1 - confusion[worst, worst] / sizes[worst]
        yield alarm("weak_model", model=model, label=classes[worst], error=error)
    before, after = confusion.sum(0) / sizes.sum(), predicted / predicted.sum()
    beyond = excess_chi_square(*(torch.from_numpy(x) for x in (confusion.sum(0), predicted)))
    if np.abs(after - before).sum() / 2 > room and beyond > BEYOND_CHANCE[0]:
        most = int((after - before).argmax())
        shares = {"before": before[most], "after": after[most]}
        yield alarm("predictions_moved", model=model, label=classes[most], **shares)

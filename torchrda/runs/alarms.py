"""Reasons to distrust a run's bound on some rows.

A sign must stand out from chance, and must concern enough rows to matter. The *room* is the share of rows
that may go wrong beyond the estimate before the bound breaks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from torchrda._matrix import is_sparse, map_rows, read
from torchrda._modules import evaluating
from torchrda._precision import device_of
from torchrda._sentences import alarm
from torchrda.bounds import Certificate
from torchrda.bounds.limits import mean_limit
from torchrda.bounds.scores import FEW_CLASSES
from torchrda.data import Domain
from torchrda.methods import Predictor
from torchrda.methods.candidates import Candidates
from torchrda.shift.duplicates import have_twins
from torchrda.shift.evidence import BEYOND_CHANCE, excess_chi_square
from torchrda.shift.novelty import STRAYS
from torchrda.shift.profile import Profile

Alarms = Iterator[dict[str, str]]

_ROWS, _SOURCE_ROWS, _SPARSE_COLUMNS = 1000, 20_000, 512  # the most that are looked at
_LEVEL = 0.002  # of each test
_OUTSIDE = 0.25  # so many rows count in any case, lest a loose bound hide a broken input
_MOVED, _DISAGREEMENT = 0.2, 0.5  # fewer never count
_DRIFT = 0.25  # standard deviations
_MOST = 0.5
_GROUPED, _STRAYED = 0.02, 0.1  # fewer new rows never count: in the fit's groups, and anywhere
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Watch:
    """What a run keeps of its source, to judge any rows by.

    Attributes:
        columns: The names of a table's columns of numbers, the places of sparse features, or None for all.
        standing: Alarms about the source itself, which stand for every batch.
    """

    profile: Profile
    columns: list[Any] | None
    standing: list[dict[str, str]]

    @classmethod
    def of(
        cls, model: Predictor, source: Domain, labels: Tensor, held_out: Domain, target: Domain
    ) -> "Watch":
        kept, judged = some_rows(source, _SOURCE_ROWS), 0 < len(model.classes or ()) <= FEW_CLASSES
        source, classes = source.take(kept), labels[kept] if judged else torch.zeros(len(kept)).long()
        numbers = model.encoder.spec()
        numbers = numbers.get("front", numbers).get("numbers", {})  # but dates, which always move on
        columns: Any = [name for name in numbers if name not in source.inputs.attrs.get("dates", ())] or None
        features = _features(model, source, columns)
        if is_sparse(features):
            columns = np.argsort(-features.getnnz(0), kind="stable")[:_SPARSE_COLUMNS].tolist()
        others = (_features(model, each.take(some_rows(each)), columns) for each in (held_out, target))
        trained, held, new = (_dense(each, columns) for each in (features, *others))
        few = some_rows(source, 4 * _ROWS)
        profile = Profile.of(trained[few], classes[few], held)
        points = profile.points(trained)
        inside, outside = (
            have_twins(profile.points(each), points, len(model.classes or [0])).float()
            for each in (held, new)
        )
        shares = {"share": float(inside.mean()), "target": float(outside.mean())}
        twinned = _excess(shares["share"], len(held), shares["target"], len(new)) > _MOST
        return cls(profile, columns, [alarm("near_duplicates", **shares)] * twinned)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"profile": self.profile._asdict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Watch":
        return cls(Profile(**saved["profile"]), saved["columns"], saved["standing"])


def with_alarms(certificate: Certificate, run: Any, domain: Domain, outputs: Any) -> Certificate:
    """The `certificate` of a `run` for these rows, on which it gave these `outputs`."""
    found = []
    if run._unknown is None and (new := new_rows(run, outputs)) is not None:
        found.append(alarm("new_classes", share=float(new.double().mean())))
    elif run._unknown is not None and (others := outputs.groups < 0).any():  # the fit has shown those groups
        domain, outputs = domain.take(others.numpy()), outputs.take(others)
    kept, watch, block = some_rows(domain), run._watch, certificate._block("target")
    sample, outputs = domain.take(kept), run._known(outputs)
    room = max(certificate.value - certificate.estimate, 0) / certificate.max_loss
    if watch:
        rows = _dense(_features(run.predictor, sample, watch.columns), watch.columns)
        found += [*watch.standing, *_input_alarms(watch, rows, sample, min(room, _OUTSIDE), block)]
        noise = (block / watch.profile.rows[0] + block / len(rows)) ** 0.5
        moved = watch.profile.drift(rows) > max(_DRIFT, -special.ndtri(_LEVEL / 2 / rows.shape[1]) * noise)
    else:  # the run knows nothing of the source but its outputs
        counts = (torch.from_numpy(x) / block for x in (certificate._source_rows, certificate._target_rows))
        moved = excess_chi_square(*counts) > BEYOND_CHANCE[0]
    if run._classes:
        found += _share_alarms(certificate, run._classes, room) if moved else []
        rivals = [] if outputs.reference is None else [outputs.reference[kept].argmax(1)]
        rivals += _candidates(run.predictor, sample)
        predicted = outputs.model[kept].argmax(1)
        share = max((float((each != predicted).float().mean()) for each in rivals), default=0)
        if _excess(share, len(kept) / block) > _DISAGREEMENT:
            found.append(alarm("candidates_disagree", share=share))
    return replace(certificate, _alarms=tuple(found))


def new_rows(run: Any, outputs: Any) -> Tensor | None:
    """Which rows count as of no known class, if any. Without a label for them, they must be many."""
    if outputs.odds is None or not (new := outputs.odds > 0).any():
        return None
    if run._unknown is not None:
        return new
    grouped, strayed = outputs.groups >= 0, run.predictor.body.novelty.beyond_shift(outputs.odds)
    shares = (_excess(float(x.double().mean()), len(new), STRAYS) for x in (grouped, strayed))
    return grouped | strayed if next(shares) > _GROUPED or next(shares) > _STRAYED else None


def _input_alarms(watch: Watch, rows: Tensor, sample: Domain, room: float, block: int) -> Alarms:
    profile = watch.profile
    count, held, (outside, unrelated, shuffled) = len(rows) / block, profile.rows[1] / block, profile.usual
    far = profile.outside(rows)
    if _excess(share := float(far.float().mean()), count, outside, held) > room:
        worst = int(profile.beyond(rows[far]).argmax(1).mode().values)
        name: Any = watch.columns[worst] if watch.columns else worst
        where = f", mostly in the column {(sample.headers or {}).get(name, name)!r}"
        named = isinstance(name, str) or sample.kind == "features"
        yield alarm("out_of_range", share=share, where=where * named)
    elif profile.rows[0] > rows.shape[1]:  # fewer rows cannot show how the columns fit together
        share = float(profile.unrelated(rows).float().mean())
        if _excess(share, count, unrelated, held) > max(_MOST * (shuffled - unrelated), room / 2):
            yield alarm("columns_do_not_fit", share=share)


def _share_alarms(certificate: Certificate, classes: list[Any], room: float) -> Alarms:
    """The bound reads the class shares off the predictions, which fails if the rows have moved otherwise."""
    if (counts := certificate._classes) is None:
        return
    sizes = counts.confusion.sum(1)
    errors = (sizes - counts.confusion.diagonal()) / (sizes + 1)
    worst, lam = int(errors.argmax()), certificate.lam
    if lam + (1 - lam) * errors[worst] > certificate.value - certificate.terms["class_shares"]:
        yield alarm(
            "weak_model", label=classes[worst], error=1 - counts.confusion[worst, worst] / sizes[worst]
        )
    before, after = counts.confusion.sum(0) / sizes.sum(), counts.predicted / counts.predicted.sum()
    if np.abs(after - before).sum() / 2 > max(room, _MOVED):
        most = int((after - before).argmax())
        yield alarm("predictions_moved", label=classes[most], before=before[most], after=after[most])


def _candidates(model: Predictor | None, sample: Domain) -> list[Tensor]:
    """What each of the candidates that the model mixes would predict alone."""
    if model is None or not isinstance(model.body, Candidates) or model.alignment is not None:
        return []

    def alone(features: Tensor) -> Tensor:
        return torch.stack([scores.argmax(1) for _, scores in model.body.candidates(features)], 1).cpu()

    with evaluating(model):
        return list(map_rows(alone, model.encoder.encode(sample.inputs), device_of(model)).T)


def _excess(share: float, count: float, usual: float = 0.0, usual_count: float = np.inf) -> float:
    """By how much a `share` of `count` rows exceeds the `usual` one, or 0 if chance can explain that."""
    low = 1 - mean_limit((1 - share) * count, count, _LEVEL, binary=True)
    high = usual if usual_count == np.inf else mean_limit(usual * usual_count, usual_count, 0.1, binary=True)
    return (share - usual) * bool(low > high)


def some_rows(domain: Domain, most: int = _ROWS) -> np.ndarray:
    """The places, in order, of a fixed random sample."""
    return np.sort(np.random.default_rng(0).permutation(len(domain))[:most])


def _features(model: Predictor, domain: Domain, columns: list[Any] | None) -> Any:
    """A table's numbers as they were read, since its encoder caps them."""
    if columns and isinstance(columns[0], str):
        return torch.tensor(domain.inputs[columns].to_numpy(np.float64))
    return model.encoder.encode(domain.inputs)


def _dense(features: Any, columns: list[Any] | None) -> Tensor:
    if isinstance(features, Tensor):
        return features
    dense = read(features[:, columns] if columns else features, slice(None), _CPU)
    return dense.to_dense()

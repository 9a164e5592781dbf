"""The two rules by which a candidate classifies: the source model, and regions that follow clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchrda._statistics import best_scale, bias_toward, sum_by, thinned
from torchrda.regions.clusters import ClusterRegions
from torchrda.shift.class_shares import estimate_class_shares
from torchrda.shift.evidence import nearest_mean_kappa, ramp
from torchrda.shift.source_model import SourceModel

_OVERLAP = 0.06, 0.11  # of Gaussian classes that lie 3.1 and 2.5 standard deviations apart
_ROUND = 0.7, 1.0  # Cohen's κ of the nearest class mean
_RIDGE, _SMOOTHING = 0.1, 0.65
_LEAD, _CLASS_ROWS = 0.5, 100
_HANDICAP = 4.0  # the most that the logit of a missing class loses


class Known(NamedTuple):
    """Labelled rows."""

    rows: Tensor
    labels: Tensor
    weights: Tensor


def blur(model: SourceModel) -> float:
    """0 if the classes are clusters, rising to 1 where they overlap too much to be."""
    return float(ramp(torch.tensor(model.overlap), *_OVERLAP))


@dataclass
class Rules:
    """Fits rules from a logistic `model`.

    The more often that model takes one class for another, the more the regions lean on it, and the more
    firmly they are held to its estimate of the class shares. Without the `guard` they do neither.
    """

    table: bool
    cosine: float  # as in `ClusterRegions`
    explained: float  # as in `Setting`
    guard: bool
    generator: Generator
    missing: Tensor  # the classes that the target lacks, (V,)

    def source_rule(self, model: SourceModel, known: Known, target: Tensor) -> ClusterRegions:
        """For a table the `model` itself, and else regions around the classes. `target` only calibrates."""
        if self.table:
            return ClusterRegions(model.weight.T, model.bias + self._handicap(model.logits, known))
        return self._regions(model, known, target[:0], target if len(target) else known.rows)

    def cluster_rule(self, model: SourceModel, known: Known, target: Tensor) -> ClusterRegions:
        return self._regions(model, known, target, target)

    def _regions(self, model: SourceModel, known: Known, target: Tensor, scored: Tensor) -> ClusterRegions:
        confusion, blurred = (model.error / (len(model.bias) - 1), blur(model)) if self.guard else (0.0, 0.0)
        lean = min(20 * confusion, 1.0)
        if self.table and self.guard:  # a class may be long and thin, so that its mean says little about it
            counts = known.labels.bincount()
            means = sum_by(known.labels, known.rows, len(counts)) / counts[:, None]
            lean = max(
                lean, 1 - float(ramp(nearest_mean_kappa(known.rows, known.labels, means, counts), *_ROUND))
            )
        scored = thinned(scored)
        logits = model.logits(scored)
        # EM moves more slowly the more the classes overlap. In a table any other shift would lead it astray.
        present = logits - _HANDICAP * self.missing
        near, far = (estimate_class_shares(present, model.class_shares, steps=steps) for steps in (1, 8))
        shares = near.lerp(far, blurred * (self.explained if self.table else 1))
        regions = ClusterRegions(lean * model.weight.T, lean * model.bias, cosine=self.cosine).fit(
            known.rows,
            known.labels,
            target,
            weights=known.weights,
            ridge=_RIDGE + 4 * confusion,
            smoothing=_SMOOTHING * max(1 - confusion / 0.16, 0) * (1 - blurred),
            balance=lambda scores: bias_toward(scores, shares, 20 * confusion) if len(scores) else 0 * shares,
            generator=self.generator,
            missing=self.missing,
        )
        # The scores become as confident, on average, as the calibrated model.
        wanted, scores = _confidence(logits), regions.embed(scored)
        scale = best_scale(scores, lambda x: (_confidence(x) - wanted).abs(), -3, 0.5)
        regions.scaled(scale)
        handicap = self._handicap(regions.embed, known)
        regions.bias += handicap
        if self.table:  # a weak model's scores shrink far, and must keep their prior
            regions.bias += blurred * bias_toward(scale * scores + handicap, shares)
        return regions

    def _handicap(self, score: Callable[[Tensor], Tensor], known: Known) -> Tensor:
        """A bias against each missing class, (V,). A row as clear as most of its source rows overcomes it."""
        bias = known.rows.new_zeros(len(self.missing))
        for label in self.missing.nonzero()[:, 0].tolist():
            scores = score(known.rows[known.labels == label][:_CLASS_ROWS])
            lead = (scores[:, label] - scores[:, ~self.missing].amax(1)).median()
            bias[label] = -(_LEAD * lead).clamp(0, _HANDICAP)
        return bias


def _confidence(logits: Tensor) -> Tensor:
    """That which the rows themselves give, whatever the class shares."""
    return (logits - logits.mean(0)).softmax(1).amax(1).mean()

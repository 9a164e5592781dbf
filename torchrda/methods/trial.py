"""Whether a flexible model earns a place beside the smooth one, by a trial on held-out source rows.

That shows only how they do on rows like the source's. The methods then lower its weight by the target.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import one_hot

from torchrda._matrix import pick
from torchrda._statistics import best_scale, sum_by
from torchrda.methods.base import Domains, sample
from torchrda.methods.flexible import Flexible
from torchrda.shift.labelled import Known
from torchrda.shift.source_model import held_out_folds, platt_losses
from torchrda.space.trees import Trees

_MOST_CLASSES, _FEWEST_ROWS = 40, 100  # for trees
_TRIAL_ROWS = 10_000
_ROUNDS, _TRIAL_ROUNDS = 120, 30  # fewer rounds take larger steps

Smooth = Callable[[Tensor, Tensor], Tensor]  # the places of rows to learn from, and to score → their scores


class _HeldOut(NamedTuple):
    """Rows on which models are judged. A classifier's scores lack the `prior`, its log class shares."""

    labels: Tensor
    weights: Tensor
    prior: Tensor | None

    def errors(self, scores: Tensor) -> Tensor:
        """The squared errors, weighted so that they add up to the mean. For classes, they lie below 1."""
        if self.prior is None:
            return self.weights * (scores[:, 0] - self.labels).square()
        gaps = (scores + self.prior).softmax(1) - one_hot(self.labels, len(self.prior))
        return self.weights * gaps.square().sum(1) / 2

    def calibrated(self, scores: Tensor, surest: float) -> tuple[Tensor, Tensor]:
        """The `scores` as `errors` takes them, and the factor, up to 10^`surest`, that gave those."""
        if (prior := self.prior) is None:
            return scores, scores.new_ones(())
        losses = platt_losses(self.labels)
        scale = best_scale(scores - prior, lambda x: losses(x + prior) @ self.weights, -2, surest)
        return scale * (scores - prior), scale

    def merit(self, smooth: Tensor, flexible: Tensor, usual: int) -> Tensor:
        """The weight of `flexible` in the best mixture, if that gains clearly over the `usual` one, 0 or 1.

        It must gain a standard error and, with classes, one more right row.
        """
        shares = torch.linspace(0, 1, 21).to(smooth)
        found = torch.stack([self.errors(smooth.lerp(flexible, share)) for share in shares])
        gains = found[-usual] - found[best := int(found.sum(1).argmin())]
        noise = (gains - self.weights * gains.sum()).norm() + (self.prior is not None) / len(gains)
        return shares[best if gains.sum() > noise else -usual]


def flexible_model(
    domains: Domains, places: Tensor, source: Known, smooth: Smooth, seed: int, *, trees: bool
) -> Flexible | None:
    """The flexible model, if there is one that counts.

    Args:
        places, source: Some of the source's rows, as features. Each class occurs among them.
        trees: Whether to try those, unless the `domains` bring a model or its scores.
    """
    rows, labels, weights = source
    if domains.flexible is not None:
        return deepcopy(domains.flexible).to(rows.device)
    count = 1 if labels.is_floating_point() else int(labels.max()) + 1
    given = domains.given("source", places, rows.device)
    if given is None and not (trees and count <= _MOST_CLASSES and len(rows) >= _FEWEST_ROWS):
        return None
    generator, flexible = torch.Generator().manual_seed(seed), Flexible().to(rows.device)
    some = sample(labels, generator, _TRIAL_ROWS)
    if found := _cross_validate(source, some, smooth, given, generator, seed):
        tested, plain, scores = found
        prior = None if count == 1 else sum_by(labels, weights, count).log().log_softmax(0)
        held = _HeldOut(labels[tested], weights[tested] / weights[tested].sum(), prior)
        # A frozen model may have learned from these very rows, so none is made surer than it is.
        scores, flexible.scale = held.calibrated(scores, 0)
        flexible.merit = held.merit(held.calibrated(plain, 1.25)[0], scores, int(given is not None)).clone()
    if given is None:
        if not flexible.merit:
            return None
        flexible.trees.fit(*source, _ROUNDS, seed)
    rows = pick(rows, some)
    flexible.reach.fit(rows, flexible.trees(rows) if given is None else given[some], generator)
    return flexible


def _cross_validate(
    source: Known, some: Tensor, smooth: Smooth, given: Tensor | None, generator: Generator, seed: int
) -> list[Tensor]:
    """The places of the rows that were held out, their smooth scores, and their flexible ones."""
    (rows, labels, weights), found = source, []
    for held in held_out_folds(0 * some if labels.is_floating_point() else labels[some], generator):
        learnt, tested = some[~held], some[held]
        if given is None:
            known = pick(rows, learnt), labels[learnt], weights[learnt]
            scores = Trees().fit(*known, _TRIAL_ROUNDS, seed)(pick(rows, tested))
        found.append([tested, smooth(learnt, tested), scores if given is None else given[tested]])
    return [*map(torch.cat, zip(*found, strict=True))]

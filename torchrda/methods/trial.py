"""Whether a flexible model earns a place beside the smooth one, by a trial on held-out source rows.

That shows only how they do on rows like the source's. The methods then lower its weight by the target.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import one_hot

from torchrda._matrix import pick
from torchrda._statistics import best_scale, log_shares
from torchrda.methods.base import Domains, sample
from torchrda.methods.flexible import Flexible
from torchrda.shift.labelled import Known
from torchrda.shift.source_model import held_out_folds, platt_losses
from torchrda.space.trees import Trees

_MOST_CLASSES, _FEWEST_ROWS = 40, 100  # for trees
_TRIAL_ROWS = 10_000
_ROUNDS, _TRIAL_ROUNDS = 120, 30  # fewer rounds take larger steps
_SHARES = torch.linspace(0, 1, 21)  # of the flexible model, in the mixtures that are tried

Smooth = Callable[[Tensor, Tensor], Tensor]  # the places of rows to learn from, and to score → their scores


class _HeldOut(NamedTuple):
    """Rows on which models are judged. With classes, the `prior` is the source's log class shares."""

    labels: Tensor
    weights: Tensor
    prior: Tensor | None

    def scale(self, scores: Tensor, surest: float) -> Tensor:
        """The factor, up to 10^`surest`, that calibrates what a classifier's `scores` add to the prior."""
        if (prior := self.prior) is None:
            return scores.new_ones(())
        losses = platt_losses(self.labels)
        return best_scale(scores - prior, lambda x: losses(x + prior) @ self.weights, -2, surest).clone()

    def merit(self, errors: Tensor, usual: int | None) -> Tensor:
        """The flexible model's weight in the mixture with the least `errors`.

        If there is a `usual` weight, 0 or 1, it stays unless the best gains a standard error over it, and
        with classes one more right row.
        """
        best = int(errors.sum(1).argmin())
        kept = best if usual is None else -usual
        gains = errors[kept] - errors[best]
        noise = (gains - self.weights * gains.sum()).norm() + (self.prior is not None) / len(gains)
        return _SHARES[best if gains.sum() > noise else kept].to(errors, copy=True)

    def errors(self, smooth: Tensor, flexible: Tensor) -> Tensor:
        """Those of each row, times its weight, in the mixture of each of the `_SHARES`."""
        return torch.stack([self.weights * self._errors(smooth.lerp(flexible, x)) for x in _SHARES.tolist()])

    def _errors(self, scores: Tensor) -> Tensor:
        """Squared. For classes, they lie from 0 to 1."""
        if self.prior is None:
            return (scores[:, 0] - self.labels).square()
        return (scores.softmax(1) - one_hot(self.labels, len(self.prior))).square().sum(1) / 2


def _scaled(scores: Tensor, factor: Tensor, prior: Tensor | None) -> Tensor:
    """Logits with the mean 0, and that `factor` on what they add to the `prior`. Numbers stay as they are."""
    if prior is None:
        return scores
    logits = factor * (scores - prior) + prior
    return logits - logits.mean(1, keepdim=True)


def flexible_model(
    domains: Domains, places: Tensor, known: Known, smooth: Smooth, seed: int, *, trees: bool
) -> Flexible | None:
    """The flexible model, if there is one that counts.

    Args:
        places, known: Some of the source's rows as features, and beyond their weights any labelled target
            rows. Those do not train it, but may lower its merit.
        trees: Whether to try those, unless the `domains` bring a model or its scores.
    """
    if domains.flexible is not None:
        return deepcopy(domains.flexible).to(known.rows.device)
    own, few = torch.arange(len(known.labels), device=known.rows.device).tensor_split([len(known.weights)])
    rows, labels, weights = source = Known(pick(known.rows, own), known.labels[own], known.weights)
    count = 1 if labels.is_floating_point() else int(known.labels.max()) + 1
    prior = None if count == 1 else log_shares(labels, weights, count)
    given = domains.given("source", places, rows.device)
    every_class = prior is None or prior.isfinite().all()
    if given is None and not (trees and every_class and count <= _MOST_CLASSES and len(rows) >= _FEWEST_ROWS):
        return None
    generator, flexible = torch.Generator().manual_seed(seed), Flexible().to(rows.device)
    some, sure = sample(labels, generator, _TRIAL_ROWS), weights.new_ones(())
    subjects = None if domains.subjects is None else domains.subjects[places.cpu()].to(some)[some]
    folds = _folds(labels[some], subjects, generator)
    if found := _cross_validate(source, some, folds, smooth, given, seed):
        tested, plain, scores = found
        held = _HeldOut(labels[tested], weights[tested] / weights[tested].sum(), prior)
        # A frozen model may have learned from these very rows, so it is never made surer than it is.
        sure, flexible.scale = held.scale(plain, 1.25), held.scale(scores, 0)
        plain, scores = _scaled(plain, sure, prior), _scaled(scores, flexible.scale, prior)
        errors = held.errors(plain, scores)
        flexible.merit = held.merit(errors, usual=0 if given is None else None)
        flexible.errors = errors.sum(1)
        flexible.edge = ((scores - plain).var(0).sum() / scores.var(0).sum()).nan_to_num(1).clamp(1e-6, 1)
    if given is None:
        if not flexible.merit:
            return None
        flexible.trees.fit(*source, _ROUNDS, seed)
    plain, others = _scaled(smooth(some, torch.cat([some, few])), sure, prior).tensor_split([len(some)])
    if len(few):
        scores = flexible.scores(pick(known.rows, few), domains.given("labelled", slice(None), rows.device))
        held = _HeldOut(known.labels[few], weights.new_full(few.shape, 1 / len(few)), prior)
        merit = held.merit(held.errors(others, _scaled(scores, flexible.scale, prior)), usual=1)
        flexible.merit = flexible.merit.minimum(merit)
    # Where both models follow a column alike, a move in it is no reason to prefer the smooth one.
    rows = pick(rows, some)
    scores = flexible.trees(rows) if given is None else given[some]
    flexible.reach.fit(rows, _scaled(scores, flexible.scale, prior) - plain, generator, unseen=domains.unseen)
    return flexible


def _folds(labels: Tensor, subjects: Tensor | None, generator: Generator) -> Iterator[Tensor]:
    """Masks of the rows to hold out. They are whole `subjects`, if the others have every class."""
    classes = 0 * labels.long() if labels.is_floating_point() else labels
    if subjects is not None:
        names, index = subjects.unique(return_inverse=True)
        folds = [held[index] for held in held_out_folds(0 * names, generator)]
        if folds := [held for held in folds if len(classes[~held].unique()) == len(classes.unique())]:
            return iter(folds)
    return held_out_folds(classes, generator)


def _cross_validate(
    source: Known, some: Tensor, folds: Iterator[Tensor], smooth: Smooth, given: Tensor | None, seed: int
) -> list[Tensor]:
    """The places of the rows that were held out, their smooth scores, and their flexible ones."""
    (rows, labels, weights), found = source, []
    for held in folds:
        learnt, tested = some[~held], some[held]
        if given is None:
            known = pick(rows, learnt), labels[learnt], weights[learnt]
            scores = Trees().fit(*known, _TRIAL_ROUNDS, seed)(pick(rows, tested))
        found.append([tested, smooth(learnt, tested), scores if given is None else given[tested]])
    return [*map(torch.cat, zip(*found, strict=True))]

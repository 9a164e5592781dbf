"""The guard of learned regions: how far to trust the target's clusters, decided without target labels."""

from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from torchrda.functional import region_mass
from torchrda.regions.logistic import SourceModel
from torchrda.regions.neighbours import Neighbours

_CLUSTERS_BELOW = 0.08  # two Gaussian classes with this overlap lie 2.8 standard deviations apart
_SMOOTHING, _RIDGE = 0.65, 0.1  # where classes do not overlap
_VOICE, _PULL, _MORE_RIDGE = 20.0, 20.0, 4.0  # for each unit of overlap
_FAR = 5.0  # between the domains' means, in root-mean-square radii of the source
_TEST_ROWS, _TEST_NEIGHBOURS = 1500, 5


@dataclass(frozen=True)
class Plan:
    """What the guard allows. The defaults are no guard at all.

    Attributes:
        metric: Whether to learn a metric. If not, the source model decides alone.
        adapt: Whether target rows join the regions.
        smoothing: How far a target row moves toward its neighbours. At 0, clusters are not sought either.
        ridge: Added to the covariance within classes, in units of its mean variance.
        voice: The weight of the source model's logits in the regions' scores.
        pull: How firmly the regions' target mass is held to `class_shares`.
        class_shares: Their estimate for the target, (V,).
        decisions: The above in plain words.
    """

    metric: bool = True
    adapt: bool = True
    smoothing: float = _SMOOTHING
    ridge: float = _RIDGE
    voice: float = 0.0
    pull: float = 0.0
    class_shares: Tensor | None = None
    decisions: tuple[str, ...] = ()

    def bias(self, logits: Tensor) -> Tensor:
        """The bias b = pull · log(class_shares / mean softmax(logits + b)), as in unbalanced transport."""
        bias = logits.new_zeros(logits.shape[1])
        if self.class_shares is None:
            return bias
        floor, damping = 0.01 / len(bias), self.pull / (1 + self.pull)
        for _ in range(10):
            found = (logits + bias).softmax(1).mean(0)
            bias = damping * (bias + ((self.class_shares + floor) / (found + floor)).log())
        return bias


def estimate_class_shares(logits: Tensor, source_shares: Tensor, *, steps: int = 1) -> Tensor:
    """The target's class shares from the source model's `logits` there, by `steps` of Saerens et al.'s EM.

    At convergence, EM would read every error of the source model as a change of shares.
    """
    shares = logits.softmax(1).mean(0)
    for _ in range(steps):
        shares = (logits + (shares / source_shares).log()).softmax(1).mean(0)
    return shares


def domains_differ(source: Tensor, target: Tensor, *, cosine: bool, generator: torch.Generator) -> bool:
    """Schilling's test: do rows have more neighbours in their own domain than chance would give them?"""
    parts = [rows[torch.randperm(len(rows), generator=generator)[:_TEST_ROWS]] for rows in (source, target)]
    left, right = map(len, parts)
    total = left + right
    count = min(_TEST_NEIGHBOURS, total - 1)
    nearest = Neighbours(torch.cat(parts), count, cosine=cosine, generator=generator).nearest
    # Only the smaller domain's rows are asked, as the larger one's neighbours are mostly its own anyway.
    own = nearest[:left] < left if left <= right else nearest[left:] >= left
    chance = (min(left, right) - 1) / (total - 1)
    # Links are often mutual, which at most doubles the variance.
    return float(own.float().mean()) - chance > 3 * (2 * chance * (1 - chance) / own.numel()) ** 0.5


def make_plan(
    model: SourceModel, source: Tensor, target: Tensor, *, is_table: bool, generator: torch.Generator
) -> Plan:
    """Judge the source `model` and the `target` rows, of which there may be none.

    The *overlap* is the model's held-out error divided among the wrong classes: how often one class is
    taken for a given other. The larger it is, the less the target's clusters say about where a class ends.
    """
    classes = len(model.bias)
    overlap = model.error / (classes - 1)
    clustered = overlap < _CLUSTERS_BELOW
    finding = f"On held-out source rows a logistic model gets {model.error:.0%} of the average class wrong"
    if model.error > 0.85 * (1 - 1 / classes):
        return _fall_back(f"{finding}, which is little better than guessing.")
    if is_table and not clustered:
        return _fall_back(
            f"{finding}, so the classes are not clusters. With so few columns, adapting could only move "
            "the threshold blindly."
        )

    if len(target) and (target.mean(0) - source.mean(0)).norm() > _FAR * source.var(0).sum().sqrt():
        return _fall_back("The domains do not overlap: check that both use the same units and encoding.")

    plan = Plan(ridge=_RIDGE + _MORE_RIDGE * overlap, voice=min(_VOICE * overlap, 1.0))
    if not len(target) or not domains_differ(source, target, cosine=not is_table, generator=generator):
        return replace(plan, adapt=False, decisions=("Did not adapt: the two domains cannot be told apart.",))

    logits = model.logits(target)
    # EM moves more slowly the more the classes overlap.
    estimates = [estimate_class_shares(logits, model.class_shares, steps=1 if clustered else 3)]
    if not clustered:  # being held to the estimate must not undo a change that the source model already sees
        estimates.append(region_mass(logits.argmax(1), classes, dtype=logits.dtype))
    moved, shares = max(
        ((float((x - model.class_shares).abs().sum() / 2), x) for x in estimates), key=itemgetter(0)
    )
    estimate = (
        f"estimate of the target's class shares, which differs from the source's in {moved:.0%} of the rows."
    )
    if clustered:
        decisions = (
            f"Followed the target's clusters. {finding}, so any two classes lie mostly apart.",
            f"Drew the regions gently toward an {estimate}",
        )
    else:
        decisions = (
            f"Adapted with caution, without seeking clusters. {finding}, so the classes are not clusters.",
            f"Held the regions to an {estimate}",
        )
    smoothing = _SMOOTHING * (1 - overlap / (2 * _CLUSTERS_BELOW)) if clustered else 0.0
    return replace(plan, smoothing=smoothing, pull=_PULL * overlap, class_shares=shares, decisions=decisions)


def _fall_back(reason: str) -> Plan:
    return Plan(
        metric=False, adapt=False, voice=1.0, decisions=(f"Did not adapt; kept the source model. {reason}",)
    )
